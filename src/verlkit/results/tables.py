"""The Markdown of the results page, and of each recipe's results. Figures of different status never share a table."""

import os
from collections.abc import Sequence
from pathlib import Path

from verlkit.catalogue import Recipe, all_recipes, recipes_root
from verlkit.errors import InputError
from verlkit.results.publish import PLOT_NAME
from verlkit.results.reported import Reported, read_reported
from verlkit.results.status import RECIPE_COLUMNS, Record, published, recipe_rows
from verlkit.runs.parse import read_run
from verlkit.runs.render import reward_span, reward_windows
from verlkit.runs.summary import Summary, summarize
from verlkit.specs.stacks import all_stacks
from verlkit.tables import UNKNOWN, Markup, escape_markdown, markdown_table, number

_REWARD = "Reward, first to last 10 steps"
_THROUGHPUT = "Tokens/s per device"
_SOURCE = "[verl-ascend-recipe](https://github.com/verl-project/verl-ascend-recipe)"
_REHEARSAL_NOTE = (
    "A rehearsal trains a miniature on a CPU. It shows that the launcher runs from start to end, "
    "and says nothing of reward or speed on an accelerator."
)


def repository_root() -> Path:
    return recipes_root().parent


def recipes_block(page: Path) -> str:
    rows = [(_link(name, recipes_root() / name, page), *rest) for name, *rest in recipe_rows()]
    return markdown_table(RECIPE_COLUMNS, rows)


def ascend_stack_block() -> str:
    stacks = [stack for stack in all_stacks().values() if stack.kind == "npu"]
    rows = [["CANN", *(stack.cann or "" for stack in stacks)]]
    for package in dict.fromkeys(name for stack in stacks for name in stack.packages):
        rows.append([package, *(Markup(stack.packages.get(package, "").removeprefix("==")) for stack in stacks)])
    return markdown_table(["Component", *(Markup(f"`{stack.name}`") for stack in stacks)], rows)


def recipe_results_block(page: Path) -> str:
    """For the README that stands beside a recipe.toml."""
    recipes = [recipe for recipe in all_recipes() if recipe.folder == page.parent]
    if not recipes:
        raise InputError(f"{page}: the block 'results' belongs in a recipe's README")
    reported = [run for run in read_reported(repository_root()) if run.recipe == recipes[0].name]
    parts = []
    if measured := _records(recipes, "measured"):
        parts += ["**Measured.**", _evidence_table(measured, page), *_plots(measured, page)]
    else:
        parts.append("**Not measured.** No run of this launcher on an accelerator is published here.")
    if reported:
        parts += [f"**Reported** in {_SOURCE}, and not reproduced here.", *_reported_tables(reported)]
    if rehearsed := _records(recipes, "rehearsed"):
        parts += [f"**Rehearsed.** {_REHEARSAL_NOTE}", _evidence_table(rehearsed, page), *_plots(rehearsed, page)]
    return "\n\n".join(parts)


def results_page(page: Path) -> str:
    measured, rehearsed = (_records(all_recipes(), status) for status in ("measured", "rehearsed"))
    parts = [
        "# Results",
        "`make results` writes this page from the logs in `recipes/*/logs` and from [reported.toml](reported.toml). "
        "[The manual](../docs/results.md) defines the figures and says how to add a run.",
        "Every recipe is at least *checked*: it passes [`verlkit check --deep`](../docs/check.md#asking-the-libraries) "
        "on its stack, which `make test-slow` tests.",
        "## Measured on accelerators",
        _evidence_table(measured, page) if measured else "No run on an accelerator is published yet.",
        *_plots(measured, page),
        "## Reported by others",
        f"These Ascend runs were published in {_SOURCE}. None was reproduced here, none is a run of stock verl 0.9.1, "
        "and their logs are not in this repository, so they have no plots. Throughput marked *mean* is the mean of "
        "`perf/throughput`; *weighted* is all tokens over all step time.",
        *_reported_tables(read_reported(repository_root())),
        "## Rehearsed on a CPU",
        _REHEARSAL_NOTE,
        _evidence_table(rehearsed, page) if rehearsed else "No rehearsal is published yet.",
        *_plots(rehearsed, page),
    ]
    return "\n\n".join(parts) + "\n"


def _records(recipes: Sequence[Recipe], status: str) -> list[Record]:
    return [record for recipe in recipes for record in published(recipe) if record.status == status]


def _summary(record: Record) -> Summary:
    """Figures are read from the logs each time, so a table cannot say more than they do."""
    summary = summarize(read_run([record.folder]))
    claimed = (_recipe_name(record), record.status, record.device, True)
    if (summary.recipe, summary.status, summary.device, summary.finished) != claimed:
        raise InputError(f"the logs in {record.folder} do not bear out its summary: publish the run again")
    return summary


def _recipe_name(record: Record) -> str:
    return record.folder.parents[1].name


def _evidence_table(records: Sequence[Record], page: Path) -> str:
    header = ("Logs", "Status", "Devices", "Date", "Steps", "Reward", _THROUGHPUT, "Step, s")
    rows = [
        (
            _link(_recipe_name(record), record.folder, page),
            record.status,
            f"{record.devices} x {record.device}",
            record.date or UNKNOWN,
            str(summary.steps),
            _reward(summary),
            number(summary.throughput_per_device, ".1f"),
            number(summary.step_seconds, ".2f"),
        )
        for record, summary in zip(records, map(_summary, records), strict=True)
    ]
    return markdown_table(header, rows)


def _reward(summary: Summary) -> str:
    if summary.reward_first is None:
        return UNKNOWN
    return f"{reward_span(summary)} ({reward_windows(summary)})"


def _plots(records: Sequence[Record], page: Path) -> list[str]:
    return [
        "!" + _link(f"{_recipe_name(record)}, {record.status}", record.folder / PLOT_NAME, page) for record in records
    ]


def _reported_tables(runs: Sequence[Reported]) -> list[str]:
    figures = [
        (
            f"{run.model}, {run.method}",
            "reported",
            run.hardware,
            str(run.steps),
            " to ".join(map(str, run.reward)) if run.reward else UNKNOWN,
            f"{run.throughput}" + (f" ({run.throughput_basis})" if run.throughput_basis else ""),
            f"{run.step_seconds}",
        )
        for run in runs
    ]
    settings = [(f"{run.model}, {run.method}", run.engine, run.data, run.stack, run.source, run.note) for run in runs]
    return [
        markdown_table(("Run", "Status", "Devices", "Steps", _REWARD, _THROUGHPUT, "Step, s"), figures),
        markdown_table(("Run", "Engine", "Data; batch; lengths", "Stack", "Source", "Note"), settings),
    ]


def _link(text: str, target: Path, page: Path) -> Markup:
    return Markup(f"[{escape_markdown(text)}]({Path(os.path.relpath(target, page.parent)).as_posix()})")
