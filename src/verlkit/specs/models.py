"""The shape of a model: what layout rules, the planner and miniatures need from a `config.json`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    ffn_size: int
    shared_ffn_size: int = 0
    dense_layers: frozenset[int] = frozenset()  # layers that keep a plain MLP


@dataclass(frozen=True)
class LinearAttention:
    """Gated DeltaNet layers, as in Qwen3.5."""

    layers: frozenset[int]
    key_heads: int
    value_heads: int
    key_head_size: int
    value_head_size: int
    conv_kernel: int


@dataclass(frozen=True)
class VisionTower:
    layers: int
    hidden_size: int
    ffn_size: int
    heads: int


@dataclass(frozen=True)
class ModelShape:
    name: str
    model_type: str
    layers: int
    hidden_size: int
    ffn_size: int
    heads: int
    kv_heads: int
    head_size: int
    vocab_size: int
    max_positions: int
    tied_embeddings: bool
    mtp_layers: int = 0
    experts: Experts | None = None
    linear_attention: LinearAttention | None = None
    vision: VisionTower | None = None
