"""Real trainings of the other engines and axes. The sampler is plain transformers, so it is the oracle for each."""

import sys
from importlib.util import find_spec

import pytest

from tests.support.launching import ROOT, logs, metric, run
from tests.support.network import loopback_only
from verlkit.catalogue import find_recipe

pytestmark = pytest.mark.slow


def rehearse(name, folder, *overrides, **knobs):
    command = loopback_only("bash", find_recipe(name).launcher, *overrides)
    result = run(command, folder, DEVICE="cpu", RUN_DIR=folder / "run", **{"TOTAL_TRAINING_STEPS": 2} | knobs)
    assert result.returncode == 0, result.stdout + result.stderr
    log = logs(folder / "run")[-1]
    assert min(metric(log, "actor/grad_norm").values()) > 0
    # The mean, since BF16 rounding now and then sends a token to another expert.
    assert max(metric(log, "training/rollout_probs_diff_mean").values()) < 0.003
    assert (folder / "run/checkpoints/global_step_2/data.pt").exists()
    return log


def test_moe_trains_saves_and_resumes_with_three_parallel_axes(tmp_path):
    whole_distribution = ["actor_rollout_ref.rollout.top_p=1", "actor_rollout_ref.rollout.top_k=-1"]
    log = rehearse("qwen3-235b-grpo-64card", tmp_path, *whole_distribution)
    for size in ("tensor_model_parallel_size=2", "pipeline_model_parallel_size=2", "expert_model_parallel_size=2"):
        assert size in log
    resumed = rehearse(
        "qwen3-235b-grpo-64card", tmp_path, *whole_distribution, TOTAL_TRAINING_STEPS=4, KEEP_CHECKPOINTS=2
    )
    assert list(metric(resumed, "critic/rewards/mean")) == [3, 4]


def test_megatron_context_parallelism_with_a_critic(tmp_path):
    critic = ["algorithm.adv_estimator=gae", "critic.model.path=${actor_rollout_ref.model.path}"]
    log = rehearse("qwen2.5-0.5b-cispo", tmp_path, *critic, TP=1, CP=2)
    assert "context_parallel_size=2" in log
    assert min(metric(log, "critic/grad_norm").values()) > 0


def test_ulysses_trains_and_verls_merger_turns_the_checkpoint_into_hugging_face_weights(tmp_path):
    from safetensors.torch import load_file

    assert "'ulysses_sequence_parallel_size': 2" in rehearse("qwen3-8b-grpo", tmp_path)
    [documented] = [
        line for line in (ROOT / "docs/checkpoints.md").read_text().splitlines() if "verl.model_merger" in line
    ]
    command = documented.replace("python3", sys.executable).replace("global_step_100", "global_step_2")
    result = run(["bash", "-c", command], tmp_path, RUN_DIR=tmp_path / "run")
    assert result.returncode == 0, result.stderr
    merged, initial = (
        load_file(tmp_path / folder / "model.safetensors") for folder in ("hf-weights", "run/miniature/model")
    )
    assert merged.keys() == initial.keys()
    for name, weight in merged.items():  # two small steps from where it began
        assert (weight - initial[name]).abs().max() < 0.02
    assert (merged["lm_head.weight"] != initial["lm_head.weight"].bfloat16()).any()


@pytest.mark.skipif(not find_spec("torchvision"), reason="needs the vision extra")
def test_pixels_reach_a_vision_model_and_train_its_tower(tmp_path):
    from safetensors.torch import load_file

    saves_weights = "actor_rollout_ref.actor.checkpoint.save_contents=[model,optimizer,extra,hf_model]"
    assert "image patches reached the vision tower" in rehearse("qwen2.5-vl-7b-grpo", tmp_path, saves_weights)
    before, after = (
        next(
            weight
            for name, weight in load_file(tmp_path / "run" / folder / "model.safetensors").items()
            if "patch_embed" in name
        )
        for folder in ("miniature/model", "checkpoints/global_step_2/actor/huggingface")
    )
    assert (after - before).abs().max() > 1e-3  # a blank image would give this layer no gradient
