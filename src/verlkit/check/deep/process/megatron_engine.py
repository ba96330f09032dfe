"""verl's Megatron engine, as rank 0 of the whole cluster, up to where it would build the model."""

import os
import sys
import typing
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch
import typing_extensions
from packaging.version import Version

from verlkit.check.deep.messages import Setup
from verlkit.check.deep.process.stand_ins import stand_in_for

TRANSFORMER_ENGINE = Version("2.17")  # later than any version that megatron-core's config asks for
# megatron-core's config refuses a fusion whose kernel is None, and every stack has these.
FUSED_KERNELS = {
    "megatron.core.models.common.embeddings.rope_utils": "fused_apply_rotary_pos_emb fused_apply_rotary_pos_emb_thd",
    "megatron.core.transformer.moe.moe_utils": (
        "fused_permute fused_permute_with_probs fused_unpermute "
        "fused_sort_chunks_by_index fused_sort_chunks_by_index_with_probs"
    ),
}

_left_to_mindspeed: list[str] = []


def start(setup: Setup) -> Callable[[Any, int], list[str]]:
    if not setup.is_installed:
        _load_fetched_libraries(setup)
    # On Ascend's image this also brings in MindSpeed, which must come before Megatron.
    import verl.workers.engine  # noqa: I001
    import verl.workers.engine.megatron
    import verl.models.mcore.bridge
    import verl.utils.megatron.optimizer
    import verl.workers.config.megatron_peft  # noqa: F401
    import torch.testing._internal.distributed.fake_pg  # noqa: F401

    return _check_engine


def _load_fetched_libraries(setup: Setup) -> None:
    if not hasattr(typing, "override"):  # the wheels are written for Python 3.12
        vars(typing)["override"] = typing_extensions.override

    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # megatron-core's decorators would load torch's compiler

    # These come before the stand-ins, so that each takes its own path for a machine without them.
    import torch._dynamo  # noqa: F401
    import transformers.modeling_utils  # noqa: F401

    stand_in_for(["triton"])  # megatron-core needs it, and a CPU build of torch comes without it
    vars(import_module("triton")).setdefault("__version__", "3.2.0")
    import megatron.core.distributed
    import megatron.core.models.gpt
    import verl.workers.engine  # noqa: F401

    stand_in_for(setup.stand_ins)
    megatron.core.utils._te_version = TRANSFORMER_ENGINE
    vars(import_module("transformer_engine.pytorch.optimizers"))["FusedAdam"] = _fused_adam
    for module, kernels in FUSED_KERNELS.items():
        for kernel in kernels.split():
            setattr(sys.modules[module], kernel, object())

    if setup.device_kind == "npu":
        from megatron.bridge.models.model_provider import ModelProviderMixin

        original = ModelProviderMixin.apply_overrides_and_finalize
        ModelProviderMixin.apply_overrides_and_finalize = _without_mindspeed_keys(original)


def _fused_adam(master_weight_dtype: Any, exp_avg_dtype: Any, exp_avg_sq_dtype: Any, use_decoupled_grad: Any) -> None:
    """Never called: the config of the precision-aware optimizer looks for these parameters."""


def _without_mindspeed_keys(apply_overrides: Callable[..., Any]) -> Callable[..., Any]:
    """MindSpeed adds any key that it is given to the provider, so on Ascend an unknown key is no refusal."""

    def apply_known_overrides(provider: Any, dtype: Any, overrides: Mapping[str, Any]) -> Any:
        known = {name: value for name, value in overrides.items() if hasattr(provider, name)}
        _left_to_mindspeed[:] = [name for name in overrides if name not in known]
        return apply_overrides(provider, dtype=dtype, overrides=known)

    return apply_known_overrides


def _check_engine(worker_config: Any, world_size: int) -> list[str]:
    from verl.workers.engine import EngineRegistry

    _join_imaginary_cluster(world_size)
    model_config = worker_config.model_config
    engine_config = worker_config.engine_config
    # verl's TrainingWorker copies these before it makes the engine.
    model_config.model_type = worker_config.model_type
    engine_config.use_remove_padding = model_config.use_remove_padding
    engine_config.use_fused_kernels = model_config.use_fused_kernels
    engine = EngineRegistry.new(
        model_type=worker_config.model_type,
        backend="megatron",
        model_config=model_config,
        engine_config=engine_config,
        optimizer_config=worker_config.optimizer_config,
        checkpoint_config=worker_config.checkpoint_config,
    )
    engine._build_tf_config()
    engine.tf_config = engine.provider or engine.tf_config  # a built model's config is its provider
    _split_layers(engine.tf_config)
    if not engine_config.forward_only:
        _configure_optimizer(engine)
        _finish_a_micro_batch(engine)
    return list(_left_to_mindspeed)


def _join_imaginary_cluster(world_size: int) -> None:
    """torch's `fake` backend makes process groups of any size, with no peer and no socket."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if torch.distributed.is_initialized():
        return
    torch.distributed.init_process_group("fake", rank=0, world_size=world_size, store=FakeStore())
    new_group = torch.distributed.new_group

    def new_fake_group(ranks: list[int] | None = None, *_: Any, **__: Any) -> Any:
        return new_group(ranks, backend="fake")

    torch.distributed.new_group = new_fake_group


def _split_layers(transformer_config: Any) -> None:
    from megatron.core.transformer.transformer_block import get_num_layers_to_build

    chunks = transformer_config.virtual_pipeline_model_parallel_size
    for stage in range(transformer_config.pipeline_model_parallel_size):
        get_num_layers_to_build(transformer_config, vp_stage=0 if chunks else None, pp_rank=stage)


def _configure_optimizer(engine: Any) -> None:
    from verl.utils.megatron.optimizer import init_megatron_optim_config

    init_megatron_optim_config(
        engine.optimizer_config,
        use_distributed_optimizer=engine.engine_config.use_distributed_optimizer,
        fp16=engine.param_dtype == torch.float16,
        bf16=engine.param_dtype == torch.bfloat16,
    )


def _finish_a_micro_batch(engine: Any) -> None:
    """verl holds some settings against the finished provider only at its first update, after a whole rollout."""
    from verl.utils import tensordict_utils

    tokens = torch.ones(1, 1, dtype=torch.long)
    batch = tensordict_utils.get_tensordict(
        {"input_ids": tokens, "attention_mask": tokens, "loss_mask": tokens}, {"num_micro_batch": 1}
    )
    engine.postprocess_micro_batch_func({}, batch, forward_only=False, loss_function=lambda **_: (torch.zeros(()), {}))
