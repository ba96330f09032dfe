"""A plain GRPO job for a model that has no launcher yet."""

from verlkit.errors import VerlkitError
from verlkit.hydra_text import hydra_value
from verlkit.job import keys
from verlkit.job.view import ACTOR, MODEL, ROLLOUT, Cluster
from verlkit.specs.devices import Device
from verlkit.specs.model_configs import builtin_configs, find_config
from verlkit.specs.models import model_name, shape_from_config

MIN_PROMPTS = 256
RESPONSES, PROMPT_LENGTH, RESPONSE_LENGTH = 8, 1024, 2048


def starter_arguments(model_path: str, engine: str, cluster: Cluster, device: Device) -> list[str]:
    """`engine` is megatron, fsdp or fsdp2."""
    if (config := find_config(model_path)) is None:
        known = ", ".join(name for name in builtin_configs() if name.endswith("B"))
        raise VerlkitError(f"{model_path} is neither a folder with a config.json nor a built-in model: {known}")
    model = shape_from_config(model_name(model_path), config)
    prompts = cluster.world * -(-MIN_PROMPTS // cluster.world)  # so that every layout can share them out
    settings: dict[str, object] = {
        "model_engine" if engine == "megatron" else f"{ACTOR}.strategy": engine,
        f"{MODEL}.path": model_path,
        "algorithm.adv_estimator": "grpo",
        f"{ACTOR}.use_kl_loss": True,
        f"{ROLLOUT}.name": "vllm",
        keys.NODES: cluster.nodes,
        keys.DEVICES_PER_NODE: cluster.devices_per_node,
        keys.PROMPTS: prompts,
        f"{ACTOR}.ppo_mini_batch_size": prompts,
        keys.RESPONSES: RESPONSES,
        "data.max_prompt_length": min(PROMPT_LENGTH, model.max_positions // 2),
        "data.max_response_length": min(RESPONSE_LENGTH, model.max_positions // 2),
        f"{ACTOR}.use_dynamic_bsz": True,
    }
    if engine == "megatron" and device.kind == "npu":
        settings[f"+{ACTOR}.megatron.{keys.TRANSFORMER}.use_flash_attn"] = True
    return [f"{key}={hydra_value(value)}" for key, value in settings.items()]
