"""`verlkit report`: reward and throughput from logs."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import click

from verlkit.catalogue import find_recipe
from verlkit.errors import InputError, VerlkitError
from verlkit.runs import render
from verlkit.runs.follow import follow
from verlkit.runs.marks import Outcome, judge_gain, judge_run, marks_of
from verlkit.runs.parse import read_run
from verlkit.runs.plot import check_plot_path, write_plot
from verlkit.runs.summary import Summary, summarize


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--format", "style", type=click.Choice(["text", "markdown", "json", "csv"]), default="text")
@click.option("--plot", type=click.Path(path_type=Path), help="Also draw the curves into this .png or .svg file.")
@click.option("--join", is_flag=True, help="The logs are attempts of one run, oldest first.")
@click.option("--follow", "live", is_flag=True, help="Show steps as they come, and report when the run ends.")
@click.option("--metric", metavar="KEY", help="Take this key as the reward.")
@click.option("--min-gain", type=float, help="Exit 1 unless the last mean reward is this much above the first.")
@click.option("--recipe", metavar="NAME", help="Exit 1 unless the run meets this recipe's pass marks.")
def command(
    logs: tuple[Path, ...],
    style: str,
    plot: Path | None,
    join: bool,
    live: bool,
    metric: str | None,
    min_gain: float | None,
    recipe: str | None,
) -> None:
    """Summarize reward, validation, throughput, time and memory.

    Each of LOGS is a console log (plain or gzip), the JSON lines of verl's file logger, a CSV export of a curve,
    or a run folder, whose attempts are joined into one curve.
    """
    marks = marks_of(find_recipe(recipe)) if recipe else None
    if plot:
        check_plot_path(plot, logs)
    if live:
        _show_live(logs, metric, to_stderr=style != "text")

    def judge(summary: Summary) -> list[Outcome]:
        outcomes = {outcome.mark: outcome for outcome in (judge_run(summary, marks) if marks else [])}
        if min_gain is not None:
            outcomes["min_gain"] = judge_gain(summary, min_gain)
        return list(outcomes.values())

    runs = [read_run(logs, metric)] if join else [read_run([log], metric) for log in logs]
    summaries = [summarize(run) for run in runs]
    outcomes = [judge(summary) for summary in summaries]
    judged = list(zip(summaries, outcomes, strict=True))
    if style == "json":
        entries = [asdict(summary) | {"marks": list(map(asdict, marked))} for summary, marked in judged]
        click.echo(json.dumps({"runs": entries}, indent=2))
    elif style == "csv":
        click.echo(render.summaries_csv(summaries))
    elif style == "markdown":
        click.echo("\n\n".join(render.summary_markdown(*pair) for pair in judged))
    else:
        click.echo("\n\n".join(map(render.summary_text, summaries, runs, outcomes)))

    if empty := [summary.path for summary in summaries if not summary.steps and not summary.validation]:
        raise InputError(
            f"no step is logged in {', '.join(empty)}. If the run failed, `verlkit explain` names the cause; "
            "if it did not, trainer.logger must include console or file"
        )
    if plot:
        write_plot(plot, [(run.path, run) for run in runs])
    if missed := [summary.path for summary, marked in judged if not all(outcome.passed for outcome in marked)]:
        raise InputError(f"pass marks missed by {', '.join(missed)}")


def _show_live(logs: tuple[Path, ...], metric: str | None, to_stderr: bool) -> None:
    if len(logs) > 1:
        raise VerlkitError("--follow takes one log or run folder")
    with suppress(KeyboardInterrupt):  # Ctrl-C ends the watching, and the report follows
        for line in follow(logs[0], metric):
            click.echo(line, err=to_stderr)
