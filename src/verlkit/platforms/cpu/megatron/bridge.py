"""Megatron-Bridge needs Transformer Engine, so mbridge maps the weights. It knows only Transformer Engine's names."""

import re
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

from mbridge.core import llm_bridge
from mbridge.core.bridge import Bridge
from mbridge.core.util import ModelType, unwrap_model

from verlkit.platforms.cpu.megatron.layers import decoder_spec


def _grouped_name(name: str) -> str:
    return re.sub(r"local_experts\.(\d+)\.(linear_fc\d\.weight)", r"\2\1", name)


def _with_grouped_experts(model: Any, without: str | None = None) -> Any:
    """The model as mbridge would see it if its experts were one grouped layer, over the same tensors."""
    model = unwrap_model(model)
    state = {_grouped_name(name): tensor for name, tensor in model.state_dict().items() if name != without}
    return SimpleNamespace(decoder=model.decoder, state_dict=lambda: state)


def _value_head(model: Any) -> str | None:
    """A critic's head starts fresh, but mbridge first looks for an `lm_head`, which tied weights do not have."""
    head = unwrap_model(model).state_dict().get("output_layer.weight")
    return "output_layer.weight" if head is not None and len(head) == 1 else None


def _map_separate_experts() -> None:
    load, to_global = Bridge.load_weights, Bridge._weight_name_mapping_mcore_local_to_global

    def load_weights(bridge: Any, models: list[Any], *args: Any, **kwargs: Any) -> None:
        views = [_with_grouped_experts(model, without=_value_head(model)) for model in models]
        load(bridge, views, *args, **kwargs)

    def global_names(bridge: Any, model: Any, consider_ep: bool = True) -> dict[str, str]:
        names = to_global(bridge, _with_grouped_experts(model), consider_ep)
        return {
            name: names[_grouped_name(name)]
            for name in unwrap_model(model).state_dict()
            if _grouped_name(name) in names
        }

    Bridge.load_weights, Bridge._weight_name_mapping_mcore_local_to_global = load_weights, global_names


def _map_separate_norms() -> None:
    """Transformer Engine folds each norm into the linear layer after it, except before experts."""
    to_hugging_face = Bridge._weight_name_mapping_mcore_to_hf

    def hugging_face_names(bridge: Any, name: str) -> Any:
        name = name.replace("input_layernorm.weight", "self_attention.linear_qkv.layer_norm_weight")
        if not bridge.config.num_moe_experts:
            name = name.replace("pre_mlp_layernorm.weight", "mlp.linear_fc1.layer_norm_weight")
        return to_hugging_face(bridge, name)

    Bridge._weight_name_mapping_mcore_to_hf = hugging_face_names


def _keep_value_head_apart() -> None:
    """With tied weights, mbridge would save a critic's head under the name of the embeddings, in their place."""
    export = Bridge.export_weights

    def export_weights(bridge: Any, models: list[Any]) -> Iterator[tuple[str, Any]]:
        has_value_head = any(map(_value_head, models))
        for name, weight in export(bridge, models):
            if not (has_value_head and name.endswith("embed_tokens.weight") and len(weight) <= bridge.mpu.tp_size):
                yield name, weight

    Bridge.export_weights = export_weights


@cache
def _adapt_classes() -> None:
    llm_bridge.get_gpt_decoder_block_spec = decoder_spec
    _map_separate_experts()
    _map_separate_norms()
    _keep_value_head_apart()
    if not hasattr(ModelType, "encoder_and_decoder"):  # mbridge compares with it; megatron-core 0.18 dropped it
        ModelType.encoder_and_decoder = object()


def adapt(hf_config: Any) -> None:
    _adapt_classes()
    hf_config.rope_theta = hf_config.rope_parameters["rope_theta"]  # where transformers 4 had it, and mbridge looks
