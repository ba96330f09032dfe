"""A plan for the terminal."""

from collections.abc import Iterator
from textwrap import indent

from tabulate import tabulate

from verlkit.plan import tables, words
from verlkit.plan.estimate import PHASES, Estimate
from verlkit.plan.report import Entry, Plan
from verlkit.plan.search import MAX_DEVICES
from verlkit.plan.usage import GIB, Usage, gib

BAR_WIDTH = 24  # characters for the device's capacity
BAR_LETTERS = "WGOALKB"  # one for each field of Usage
MAX_OVERFLOW = 8


def bar(usage: Usage, capacity: float) -> str:
    cells, filled = "", 0.0
    for letter, size in zip(BAR_LETTERS, usage, strict=True):
        filled += size
        cells = cells.ljust(min(round(BAR_WIDTH * filled / capacity), BAR_WIDTH + MAX_OVERFLOW + 1), letter)
    beyond = cells[BAR_WIDTH:] if len(cells) <= BAR_WIDTH + MAX_OVERFLOW else f"{cells[BAR_WIDTH:-1]}>"
    return f"[{cells[:BAR_WIDTH].ljust(BAR_WIDTH, '.')}]{beyond}"


def _table(headers: list[str], rows: list[list[str]], last: str = "right") -> str:
    align = ["left", *["right"] * (len(headers) - 2), last]
    return indent(tabulate(rows, headers, "plain", disable_numparse=True, colalign=align), "  ")


def _estimate(result: Estimate) -> Iterator[str]:
    workload = result.workload
    yield f"Training: {words.training_layout(workload)}; {words.memory_settings(workload)}"
    yield f"Rollout: {words.rollout_layout(workload.rollout)}\n"
    headers, rows = tables.phase_table(result)
    bars = [bar(result.fullest(name).usage, workload.capacity) for name in PHASES]
    rows = [[*row, drawn] for row, drawn in zip(rows, bars, strict=True)]
    yield _table([*headers, f"of {gib(workload.capacity)} GiB"], rows, last="left") + "\n"
    if len(result.stages) > 1:
        yield _table(*tables.stage_table(result)) + "\n"
    yield tables.verdict_sentence(result)
    yield " ".join(tables.other_sizes(result))


def _alternative(plan: Plan, label: str, entry: Entry) -> Iterator[str]:
    workload, result = entry.workload, entry.estimate
    yield f"\n{label} {words.training_layout(workload)}; rollout {words.rollout_layout(workload.rollout)}"
    yield f"   {words.memory_settings(workload)}"
    yield (
        f"   step time {plan.relative_time(entry):.2f}, trainer peak "
        f"{gib(max(stage.trainer_peak for stage in result.stages))} GiB, device peak {gib(result.peak.total)}, "
        f"host {gib(result.host)}"
    )
    yield f"   {entry.reason}"
    yield indent(words.to_paste(text for text in entry.overrides if text not in plan.lead), "     ")


def _alternatives(plan: Plan) -> Iterator[str]:
    if plan.alternatives:
        base = "the launcher's" if plan.current and plan.current.estimate.fits else "the first one's"
        yield f"\nLayouts that fit, cheapest first. Step time is the cost model's, with {base} as 1."
        for number, entry in enumerate(plan.alternatives, 1):
            yield from _alternative(plan, f"{number}.", entry)
        yield "\nRollout layouts that fit beside the first"
        best = plan.rollouts[0].cost
        rows = [
            [words.rollout_layout(o.rollout), f"{o.engine.sequences:,}", f"{o.cost / best:.2f}"] for o in plan.rollouts
        ]
        yield _table(["layout", "sequences cached", "rollout time"], rows)
        return
    yield f"\nThe search found no layout for {words.cluster_size(plan.workload)} with {plan.host_gib:,g} GiB a host."
    if plan.smallest:
        yield from _alternative(
            plan, f"The smallest cluster is {words.cluster_size(plan.smallest.workload)}:", plan.smallest
        )
    elif not (plan.current and plan.current.estimate.fits):
        yield f"Nor is there one for up to {MAX_DEVICES:,} devices: see the lengths, batch sizes and host memory."


def _lines(plan: Plan) -> Iterator[str]:
    model = plan.workload.actor.model
    yield f"{model.name} ({words.model_size(model)}) on {words.cluster_size(plan.workload)}. All figures are estimated."
    yield from (f"Approximate: {doubt}." for doubt in plan.workload.doubts)
    yield from (f"Cannot run as it is: {problem}." for problem in plan.problems)
    if subject := plan.subject:
        best = f"The best layout on {words.cluster_size(subject.workload)}"
        yield f"\n{'The launcher' if plan.current else best}, in GiB for each device"
        yield from _estimate(subject.estimate)
        if subject.estimate.host > plan.host_gib * GIB:
            yield f"That is more host memory than the {plan.host_gib:,g} GiB of --host-memory."
        yield "\nBatches"
        yield from (f"  {sentence}" for sentence in plan.batch_arithmetic())
    if plan.lead and (plan.alternatives or plan.smallest):
        yield "\nEach list of overrides below goes after these"
        yield indent(words.to_paste(plan.lead), "     ")
    yield from _alternatives(plan)
    yield "\nAssumptions"
    yield from (f"  {sentence}" for sentence in words.assumptions(plan.workload))


def plan_text(plan: Plan) -> str:
    return "\n".join(_lines(plan))
