import pytest

from tests.plan.support import MEGATRON, OFFLOAD, REAL_CONFIGS, RECOMPUTE, job, model_folder
from verlkit.check.rule import Fault, Skipped, Target
from verlkit.check.rules import memory
from verlkit.specs.devices import find_device
from verlkit.specs.stacks import find_stack

RULES = {"training": memory.training_memory, "rollout": memory.rollout_memory, "tight": memory.tight_memory}
TP2 = MEGATRON + "{megatron}.tensor_model_parallel_size=2 "
ONE_STAGE_EACH = (
    MEGATRON + OFFLOAD + RECOMPUTE + "trainer.n_gpus_per_node=4 {megatron}.pipeline_model_parallel_size=4 "
    "{rollout}.tensor_model_parallel_size=4 +{megatron}.override_ddp_config.grad_reduce_in_fp32=False "
)
FIXED_SIZE = "{actor}.use_dynamic_bsz=False {actor}.ppo_micro_batch_size_per_gpu="
PARTLY_ON_CPU = "+{optimizer}.optimizer_cpu_offload=True +{optimizer}.optimizer_offload_fraction=0.4"


def results(model, text, device="910B3"):
    target = Target(find_stack(), find_device(device))
    return [(name, found) for name, rule in RULES.items() for found in rule(job(model, text), target)]


def verdicts(*launch):
    return [
        (name, found.severity or ("warning" if name == "tight" else "error"))
        for name, found in results(*launch)
        if isinstance(found, Fault)
    ]


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (("Qwen3-8B", ""), []),
        (("Qwen3-8B", "trainer.n_gpus_per_node=2"), [("training", "error")]),
        (("Qwen3-8B", "trainer.n_gpus_per_node=2", "H200"), []),
        (("Qwen3-8B", "trainer.n_gpus_per_node=2 {actor}.strategy=fsdp2 {fsdp}.offload_policy=True"), []),
        (("Qwen3-8B", "{rollout}.gpu_memory_utilization=0.9"), [("training", "error")]),
        (
            (
                "Qwen3-8B",
                "{rollout}.gpu_memory_utilization=0.9 {fsdp}.param_offload=True {fsdp}.optimizer_offload=True",
            ),
            [],
        ),
        (("Qwen3-8B", "{rollout}.gpu_memory_utilization=0.1"), [("rollout", "error")]),
        (("Qwen3-8B", "{rollout}.gpu_memory_utilization=0.19"), [("rollout", "warning")]),
        (("Qwen3-8B", TP2 + OFFLOAD + "{actor}.ppo_max_token_len_per_gpu=32768"), [("tight", "warning")]),
        (("Qwen3-8B", FIXED_SIZE + "16"), []),
        (("Qwen3-8B", FIXED_SIZE + "16 {model}.use_remove_padding=False"), [("tight", "warning")]),
        (("Qwen3-8B", FIXED_SIZE + "32"), [("tight", "warning")]),
        (("Qwen3-30B-A3B", ONE_STAGE_EACH), [("training", "error")]),
        (("Qwen3-30B-A3B", ONE_STAGE_EACH + PARTLY_ON_CPU), [("tight", "warning")]),
        (("Qwen3-30B-A3B", ONE_STAGE_EACH + PARTLY_ON_CPU, "H100"), [("training", "error")]),
        (("Qwen3-235B-A22B", ""), [("training", "error"), ("rollout", "error")]),
    ],
)
def test_only_what_cannot_fit_is_an_error(launch, expected):
    assert verdicts(*launch) == expected


@pytest.mark.parametrize(
    "text",
    [
        "{rollout}.gpu_memory_utilization=0.1",
        "{rollout}.gpu_memory_utilization=0.3 {rollout}.tensor_model_parallel_size=1",
        "{rollout}.gpu_memory_utilization=0.35 {rollout}.tensor_model_parallel_size=1",
    ],
)
def test_each_setting_that_a_rollout_finding_offers_mends_it(text):
    ((_, fault),) = results("Qwen3-8B", text)
    offers = fault.fix.removeprefix("Set ").partition(". ")[0].split(", or ")
    assert len(offers) > 1
    for offer in offers:
        assert verdicts("Qwen3-8B", f"{text} {offer}") == []


@pytest.mark.parametrize("change", [{"model_type": "novel"}, {"quantization_config": {"bits": 4}}])
def test_a_model_that_is_only_approximated_gets_no_error(tmp_path, change):
    launch = (model_folder(tmp_path, REAL_CONFIGS["Qwen3-235B-A22B"] | change), "")
    assert verdicts(*launch) == [("training", "warning"), ("rollout", "warning")]


@pytest.mark.parametrize(
    "launch",
    [
        ("/models/unheard-of", ""),
        ("Qwen3-8B", MEGATRON + "{megatron}.tensor_model_parallel_size=3"),
        ("Qwen3-8B", "trainer.nnodes=0"),
        ("Qwen3-8B", "{rollout}.gpu_memory_utilization=inf"),
        ("Qwen3-8B", "+{model}.override_config.num_hidden_layers=2000000000"),
        ("Qwen3-0.6B", MEGATRON + "{megatron}.use_megatron_fsdp=True"),
    ],
)
def test_what_cannot_be_estimated_is_listed_as_skipped(launch):
    assert [type(found) for _, found in results(*launch)] == [Skipped]
