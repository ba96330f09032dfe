"""How Megatron deals a model's layers to pipeline stages, and why it may refuse to."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from verlkit.job.reason import Reason
from verlkit.job.view import MegatronLayout

MAX_LAYOUT_LENGTH = 10_000  # once repeats are written out
SPLIT_FIELDS = ("first_stage_layers", "last_stage_layers", "embedding_counts_as_layer", "loss_counts_as_layer")


def layers_per_virtual_stage(layout: MegatronLayout, layers: int) -> tuple[tuple[int, ...], ...]:
    """Decoder layers by [pipeline rank][virtual stage], for a layout that has no `pipeline_reasons`."""
    pp, vpp = layout.pp, layout.vpp or 1
    if layout.pipeline_layout is not None:
        chunks = [chunk.count("t") for chunk in _chunks(layout.pipeline_layout)]
        return tuple(tuple(chunks[rank::pp]) for rank in range(pp))
    left, stages = _middle(layout, layers)
    counts = [left // stages if stages > 0 else 0] * pp
    counts[0] = layout.first_stage_layers or counts[0]
    counts[-1] = layout.last_stage_layers or counts[-1]
    dealt = [[count // vpp] * vpp for count in counts]
    dealt[0][0] -= layout.embedding_counts_as_layer
    dealt[-1][-1] -= layout.loss_counts_as_layer
    return tuple(map(tuple, dealt))


def with_even_stages(layout: MegatronLayout, layers: int) -> MegatronLayout | None:
    """`layout` with the most even split of layers that Megatron accepts; None if there is none."""
    plain = replace(
        layout,
        first_stage_layers=None,
        last_stage_layers=None,
        embedding_counts_as_layer=False,
        loss_counts_as_layer=False,
        pipeline_layout=None,
    )
    vpp = layout.vpp or 1
    if layers % (layout.pp * vpp) == 0:
        return plain
    if layers % vpp or layers < layout.pp * vpp:
        return None
    units = layers // vpp
    middle = -(-units // layout.pp)
    if units - middle * (layout.pp - 2) < 2:
        middle -= 1
    ends = units - middle * (layout.pp - 2)
    return replace(plain, first_stage_layers=(ends - ends // 2) * vpp, last_stage_layers=ends // 2 * vpp)


def pipeline_reasons(layout: MegatronLayout, layers: int | None) -> Iterator[Reason]:
    """`layers` is None for a model whose shape is not known."""
    if layout.vpp is not None and layout.pp == 1:
        yield Reason(
            "virtual-pipeline", f"VPP {layout.vpp} needs more than one pipeline stage, and PP is 1", ("vpp", "pp")
        )
        return
    ends = {name: count for name in SPLIT_FIELDS[:2] if (count := getattr(layout, name)) is not None}
    flags = tuple(name for name in SPLIT_FIELDS[2:] if getattr(layout, name))
    custom = ("pipeline_layout",) if layout.pipeline_layout is not None else ()
    if bool(ends) + bool(flags) + bool(custom) > 1:
        message = "stage counts, the account_for_* flags and a pipeline layout exclude one another"
        yield Reason("pipeline-split", message, (*flags, *ends, *custom))
    elif any(count <= 0 for count in ends.values()):
        yield Reason("pipeline-split", "the first and the last stage need at least one layer each", tuple(ends))
    elif layout.pipeline_layout is not None:
        if problem := _custom_layout_problem(layout, _chunks(layout.pipeline_layout), layers):
            yield Reason("pipeline-split", f"the pipeline layout {problem}", ("pipeline_layout", "pp", "vpp"))
    elif layers is not None:
        yield from _count_reasons(layout, layers, ends, flags)


def _middle(layout: MegatronLayout, layers: int) -> tuple[int, int]:
    """Layers to share out evenly, and the stages that share them."""
    ends = [count for count in (layout.first_stage_layers, layout.last_stage_layers) if count is not None]
    return layers + layout.embedding_counts_as_layer + layout.loss_counts_as_layer - sum(ends), layout.pp - len(ends)


def _count_reasons(
    layout: MegatronLayout, layers: int, ends: dict[str, int], flags: tuple[str, ...]
) -> Iterator[Reason]:
    left, stages = _middle(layout, layers)
    if left < 0 or stages < 0 or bool(left) != bool(stages) or (stages and left % stages):
        message = f"{layers} layers (num_hidden_layers)"
        if ends:
            message += f" - {' - '.join(map(str, ends.values()))} leave {left} for the other {max(stages, 0)} stages"
            message += f" of PP {layout.pp}, which cannot share them evenly"
        else:
            message += f" + {len(flags)} for embedding or loss = {left}" if flags else ""
            message += f" are not a multiple of PP {layout.pp}"
        yield Reason("pipeline-split", message, (*ends, "pp", *flags))
    elif layout.vpp:
        counts = [*ends.values(), *([left // stages] if stages else [])]
        if odd := next((count for count in counts if count % layout.vpp), None):
            message = f"a stage of PP {layout.pp} has {odd} of the {layers} layers, not a multiple of VPP {layout.vpp}"
            yield Reason("virtual-pipeline", message, ("vpp", "pp", *ends, *flags))


@lru_cache(maxsize=16)
def _chunks(notation: str) -> tuple[str, ...]:
    """One string for each virtual stage, with a letter for each layer; empty when it is too long to be meant."""
    text = notation.replace(",", "")
    for pattern in (r"\(([^()]+)\)\*(\d{1,9})", r"(.)\*(\d{1,9})"):
        if sum(len(part) * int(times) for part, times in re.findall(pattern, text)) > MAX_LAYOUT_LENGTH:
            return ()
        text = re.sub(pattern, lambda match: match[1] * int(match[2]), text)
    return tuple(text.split("|"))


def _custom_layout_problem(layout: MegatronLayout, chunks: tuple[str, ...], layers: int | None) -> str | None:
    letters = "".join(chunks)
    if not chunks:
        return f"has more than {MAX_LAYOUT_LENGTH} entries"
    if not re.fullmatch("Et*m*L", letters):
        return "must be one embedding (E), the decoder layers (t), any MTP layers (m) and one loss (L), in that order"
    if len(chunks) % layout.pp:
        return f"has {len(chunks)} stages, not a multiple of PP {layout.pp}"
    if layout.vpp is not None and len(chunks) != layout.pp * layout.vpp:
        return f"has {len(chunks)} stages, and PP {layout.pp} x VPP {layout.vpp} = {layout.pp * layout.vpp}"
    if layers is not None and letters.count("t") != layers:
        return f"has {letters.count('t')} decoder layers, and the model has {layers}"
    return None
