"""The settings of one model that decide its memory and that `Job` does not carry."""

from dataclasses import dataclass
from typing import Any

from verlkit.job.keys import TRANSFORMER
from verlkit.job.view import ACTOR, ROLLOUT, FsdpLayout, Job, Role
from verlkit.plan.usage import BF16, FP32

OPTIMIZER = "optim.override_optimizer_config"
# Megatron-Bridge turns on the fused SwiGLU for these, and verl's NPU patch of transformers for every Qwen.
_FUSED_BY_BRIDGE = ("llama", "deepseek_v3", "qwen3_vl", "qwen3_5")


@dataclass(frozen=True)
class Kernels:
    fused_norm: bool = True
    fused_swiglu: bool = False


@dataclass(frozen=True)
class Loss:
    """How logits become log-probabilities and entropy."""

    fused: bool = False
    compiled: bool = True
    entropy_chunk: int | None = None
    entropy_in_inference: bool = False
    entropy_in_update: bool = False


@dataclass(frozen=True)
class Settings:
    kernels: Kernels = Kernels()
    loss: Loss = Loss()
    weight_bytes: int = BF16
    gradient_bytes: int = FP32
    moment_bytes: int = 2 * FP32
    saves: frozenset[str] = frozenset({"model", "optimizer"})
    # Megatron
    precision_aware: bool = False
    muon: bool = False
    optimizer_by_layer: bool = False
    mtp: bool = False
    # FSDP
    streams_from_host: bool = False
    reshards: bool = True
    keeps_whole_gradients: bool = False
    offloads_activations: bool = False
    gathers_whole_model: bool = False  # to find the adapters for a weight sync


def dtype_bytes(name: Any, default: int = FP32) -> int:
    text = str(name)
    return next((bits // 8 for bits in (32, 16, 8) if str(bits) in text), default)


def read_settings(job: Job, role: Role, device_kind: str) -> Settings:
    return _fsdp(job, role, device_kind) if isinstance(role.layout, FsdpLayout) else _megatron(job, role)


def _loss(job: Job, role: Role, compiled: bool) -> Loss:
    get, is_actor = job.config.get, role.name == "actor"
    variables = job.worker_variables
    chunk = get(f"{role.layout_section}.entropy_from_logits_chunk_size", 2048)
    return Loss(
        fused=bool(get(f"{role.model_section}.use_fused_kernels")),
        compiled=compiled and "1" not in (variables.get("TORCHDYNAMO_DISABLE"), variables.get("TORCH_COMPILE_DISABLE")),
        entropy_chunk=chunk if get(f"{role.layout_section}.entropy_from_logits_with_chunking") else None,
        entropy_in_inference=is_actor and not get("algorithm.rollout_correction.bypass_mode"),
        entropy_in_update=is_actor and bool(get(f"{ACTOR}.calculate_entropy") or get(f"{ACTOR}.entropy_coeff")),
    )


def _saves(job: Job, role: Role) -> frozenset[str]:
    contents = job.config.get(f"{role.section}.checkpoint.save_contents", [])
    return frozenset(map(str, contents if isinstance(contents, list) else [contents]))


def _megatron(job: Job, role: Role) -> Settings:
    get, engine = job.config.get, role.layout_section

    def optimizer(name: str) -> Any:
        return get(f"{role.section}.{OPTIMIZER}.{name}", get(f"{role.section}.optim.{name}"))

    half_precision = get(f"{engine}.dtype") == "float16"
    # Only the typed key, not its twin among the overrides, reaches the gradient buffer and the moments.
    typed = bool(get(f"{role.section}.optim.use_precision_aware_optimizer"))
    wide = not typed or dtype_bytes(get(f"{role.section}.optim.main_grads_dtype")) == FP32
    fused = bool(
        get(f"{engine}.vanilla_mbridge") or (role.model and role.model.model_type.startswith(_FUSED_BY_BRIDGE))
    )
    fused = get(f"{engine}.{TRANSFORMER}.use_fused_swiglu") or get(
        f"{engine}.{TRANSFORMER}.bias_activation_fusion", fused
    )
    return Settings(
        kernels=Kernels(fused_swiglu=bool(fused)),
        loss=_loss(job, role, compiled=True),
        weight_bytes=dtype_bytes(get(f"{engine}.dtype"), BF16),
        gradient_bytes=FP32 if get(f"{engine}.override_ddp_config.grad_reduce_in_fp32", wide) else BF16,
        moment_bytes=sum(dtype_bytes(optimizer(f"{m}_dtype")) if typed else FP32 for m in ("exp_avg", "exp_avg_sq")),
        saves=_saves(job, role),
        precision_aware=half_precision or bool(optimizer("use_precision_aware_optimizer")),
        muon="muon" in str(optimizer("optimizer")).lower(),
        optimizer_by_layer=bool(optimizer("use_layer_wise_distributed_optimizer")),
        mtp=role.name == "actor" and bool(get(f"{role.model_section}.mtp.enable")),
    )


def _fsdp(job: Job, role: Role, device_kind: str) -> Settings:
    assert isinstance(role.layout, FsdpLayout)
    get, engine, first_version = job.config.get, role.layout_section, role.layout.strategy == "fsdp"
    patched = device_kind == "npu" and role.model is not None and role.model.model_type.startswith("qwen")
    fused = patched or bool(get(f"{role.model_section}.use_liger"))
    weight_bytes = dtype_bytes(get(f"{engine}.model_dtype"))
    adapters_apart = role.lora_rank > 0 and not get(f"{role.model_section}.lora.merge")
    return Settings(
        kernels=Kernels(fused, fused),
        # Padded batches take a path that neither compiles nor chunks.
        loss=_loss(job, role, compiled=role.remove_padding and bool(get(f"{engine}.use_torch_compile"))),
        weight_bytes=weight_bytes,
        gradient_bytes=weight_bytes,
        moment_bytes=2 * weight_bytes,
        saves=_saves(job, role),
        streams_from_host=role.update is None or (not first_version and bool(get(f"{engine}.offload_policy"))),
        reshards=bool(get(f"{engine}.reshard_after_forward", True)),
        keeps_whole_gradients=bool(get(f"{engine}.use_no_sync_for_gradient_accumulation")),
        offloads_activations=bool(get(f"{role.model_section}.enable_activation_offload")),
        gathers_whole_model=first_version and adapters_apart and not get(f"{ROLLOUT}.layered_summon"),
    )
