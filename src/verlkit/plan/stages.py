"""What each of Megatron's pipeline stages holds."""

from functools import lru_cache
from typing import NamedTuple

from verlkit.job.pipeline import layers_per_virtual_stage
from verlkit.job.view import FsdpLayout, MegatronLayout
from verlkit.plan import parameters
from verlkit.plan.parameters import LayerKind, LayerMix, Parameters
from verlkit.specs.models import ModelShape


class Stage(NamedTuple):
    rank: int
    chunks: tuple[int, ...]  # layers in each virtual stage
    mix: LayerMix
    parameters: Parameters
    vocabulary_parameters: Parameters  # those of the embedding and the output layer
    is_first: bool
    is_last: bool

    @property
    def layers(self) -> int:
        return sum(self.chunks)


def build_stages(
    model: ModelShape, layout: MegatronLayout | FsdpLayout, *, values: bool, mtp: bool
) -> tuple[Stage, ...]:
    """FSDP has one stage, with the whole model."""
    layers = model.layers
    dealt = layers_per_virtual_stage(layout, layers) if isinstance(layout, MegatronLayout) else ((layers,),)
    return _stages(model, dealt, values, mtp)


@lru_cache(maxsize=256)
def _stages(model: ModelShape, dealt: tuple[tuple[int, ...], ...], values: bool, mtp: bool) -> tuple[Stage, ...]:
    indices: list[list[int]] = [[] for _ in dealt]
    start = 0
    for chunk in zip(*dealt, strict=True):  # layers go round the ranks once for each virtual stage
        for held, count in zip(indices, chunk, strict=True):
            held += range(start, start + count)
            start += count
    stages = []
    for rank, held in enumerate(indices):
        is_first, is_last = rank == 0, rank == len(dealt) - 1
        mix = parameters.layer_mix(model, held)
        body, ends = parameters.layers(model, mix), Parameters()
        if is_first:
            body += parameters.vision_tower(model)
            ends += parameters.embedding(model)
        if is_last:
            ends += parameters.head(model, values=values, beside_embedding=is_first)
        if is_last and mtp and model.mtp_layers:
            mix += ((LayerKind(False, model.experts is not None), model.mtp_layers),)
            body += parameters.mtp_layers(model)
            ends += parameters.embedding(model) * (not is_first and not model.tied_embeddings)
        stages.append(Stage(rank, dealt[rank], mix, body + ends, ends, is_first, is_last))
    return tuple(stages)


def distinct_stages(stages: tuple[Stage, ...]) -> list[Stage]:
    """Those that can have the highest peak: of stages with equal contents, the earliest keeps most micro-batches."""
    return list({(stage.mix, stage.is_first, stage.is_last): stage for stage in reversed(stages)}.values())
