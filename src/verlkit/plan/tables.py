"""An estimate as rows of cells and short sentences, for the terminal and for Markdown alike."""

from itertools import groupby

from verlkit.plan import words
from verlkit.plan.estimate import PHASES, Estimate
from verlkit.plan.usage import GIB, gib

Table = tuple[list[str], list[list[str]]]  # headers and rows


def phase_table(result: Estimate) -> Table:
    """A row for each phase, on the stage that is fullest in it."""
    staged = len(result.stages) > 1
    rows = []
    for phase in map(result.fullest, PHASES):
        sizes = (gib(size) if size >= GIB / 20 else "-" for size in phase.usage)
        rows.append([phase.name, *[str(phase.stage)] * staged, *sizes, gib(phase.total)])
    return ["phase", *["stage"] * staged, *words.PART_NAMES, "total"], rows


def stage_table(result: Estimate) -> Table:
    """A row for each stage, or for each run of stages with the same figures."""
    figures = [
        [str(stage.stage.layers), *(gib(phase.total) for phase in stage.phases.values()), gib(stage.trainer_peak)]
        for stage in result.stages
    ]
    rows = []
    for cells, run in groupby(range(len(figures)), key=figures.__getitem__):
        first, *rest = run
        rows.append([f"{first}-{rest[-1]}" if rest else str(first), *cells])
    return ["stage", "layers", *PHASES, "trainer peak"], rows


def verdict_sentence(result: Estimate) -> str:
    engine, peak = result.engine, result.peak
    if engine.needed > engine.share:
        return (
            f"Does not fit: the rollout engine needs {gib(engine.needed)} GiB (weights {gib(engine.weights)}, KV cache "
            f"of one longest sequence {gib(engine.longest)}, work {gib(engine.working)}), and its share is "
            f"{gib(engine.share)}."
        )
    stage = f" on stage {peak.stage}" if len(result.stages) > 1 else ""
    return (
        f"{result.verdict.capitalize()}: the peak is {gib(peak.total)} of {gib(result.workload.capacity)} GiB, "
        f"in the {peak.name} phase{stage}."
    )


def other_sizes(result: Estimate) -> list[str]:
    length = result.workload.batches.sequence_length
    return [
        f"The KV cache holds {words.counted(result.engine.sequences, 'sequence')} of {length:,} tokens.",
        f"Host memory: {gib(result.host)} GiB on the fullest node.",
        f"A checkpoint: {gib(result.checkpoint)} GiB on disk.",
    ]
