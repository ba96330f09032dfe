"""Makes a rehearsal's materials and runs verl's own trainer on them, in one process that imports torch once."""

import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from verlkit.errors import InputError, require_extra
from verlkit.hydra_text import hydra_value
from verlkit.job.load import job_from_arguments
from verlkit.job.view import MODEL, RAY_VARIABLES, Job
from verlkit.platforms.cpu import node
from verlkit.platforms.cpu.environment import WORKER_VARIABLES
from verlkit.platforms.cpu.fork_server import WORKER_COMMAND
from verlkit.rehearse.handover import SCRIPT_VARIABLES
from verlkit.rehearse.materials import Materials


def has_vision(materials: Materials) -> bool:
    return "vision_config" in (materials.architecture or {})


def require_packages(materials: Materials) -> None:
    require_extra("cpu", "torch", "verl", "ray", "transfer_queue")
    if has_vision(materials):
        require_extra("vision", "torchvision", "qwen_vl_utils")


def _make(materials: Materials, job: Job) -> None:
    from verl.utils import hf_processor

    from verlkit.rehearse import miniature, toy_data

    trusted = job.config.get(f"{MODEL}.trust_remote_code", False)
    if not materials.model:
        miniature.write_miniature(materials, trusted)
    if has_vision(materials) and hf_processor(materials.model_folder, trust_remote_code=trusted) is None:
        raise InputError(
            f"verl finds no image processor in {materials.tokenizer}, and would only warn of it. "
            "Add the model's preprocessor_config.json and video_preprocessor_config.json."
        )
    columns = {name: job.config.get(f"data.{name}") for name in ("prompt_key", "reward_fn_key", "image_key")}
    for split in ("train", "val"):
        targets = materials.data_files(split)
        if not materials.data:
            toy_data.write_toy_task(targets[0], split, columns, has_vision(materials))
            continue
        for source, target in zip(materials.data[split], targets, strict=True):
            if source != target:
                toy_data.write_sample(source, target, split, columns["reward_fn_key"])


def train(materials: Materials, arguments: Sequence[str]) -> None:
    job = job_from_arguments(arguments)
    ray_options: dict[str, object] = {}
    own_ray = os.environ.get("RAY_ADDRESS", "local") == "local"
    if own_ray:
        ray_options |= {"include_dashboard": False, "num_gpus": job.cluster.world, **node.RESOURCES}
    if own_ray or os.environ.get("VERLKIT_NODES_FORK"):
        ray_options["runtime_env.py_executable"] = WORKER_COMMAND
    overrides = [f"++ray_kwargs.ray_init.{name}={hydra_value(value)}" for name, value in ray_options.items()]
    overrides += [f"++{RAY_VARIABLES}.{name}='{value}'" for name, value in WORKER_VARIABLES.items()]
    # The workers are forked with their modules imported, too late for Ray to set what an import reads.
    os.environ.update(job.worker_variables | json.loads(os.environ.get(SCRIPT_VARIABLES, "{}")))
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    with node.new_node(loopback_only=True) if own_ray else node.driver_only():
        _make(materials, job)
        sys.argv = ["main_ppo", *arguments, *overrides]
        import_module("verl.trainer.main_ppo").main()
