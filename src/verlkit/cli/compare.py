"""`verlkit compare`: a verdict on a run, against a baseline."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from verlkit.catalogue import all_recipes, find_recipe
from verlkit.errors import InputError
from verlkit.runs import render
from verlkit.runs.compare import compare_runs
from verlkit.runs.marks import Marks, marks_of, parse_marks
from verlkit.runs.parse import read_run
from verlkit.runs.plot import check_plot_path, write_plot
from verlkit.runs.run import Run


@click.command()
@click.argument("baseline", type=click.Path(path_type=Path))
@click.argument("candidate", type=click.Path(path_type=Path))
@click.option("--recipe", metavar="NAME", help="Whose pass marks apply. Default: the recipe that CANDIDATE names.")
@click.option("--min-steps", type=int, help="Steps that the candidate must have done.")
@click.option("--min-gain", type=float, help="Least rise from the first to the last mean reward.")
@click.option("--max-reward-error", type=float, help="Largest mean absolute error of the smoothed reward.")
@click.option("--min-throughput-ratio", type=float, help="Least throughput per device, as a share of the baseline's.")
@click.option("--metric", metavar="KEY", help="Take this key, or column of an export, as the reward.")
@click.option("--format", "style", type=click.Choice(["text", "markdown", "json"]), default="text")
@click.option("--plot", type=click.Path(path_type=Path), help="Also overlay the curves in this .png or .svg file.")
def command(
    baseline: Path,
    candidate: Path,
    recipe: str | None,
    metric: str | None,
    style: str,
    plot: Path | None,
    **given_marks: float | None,
) -> None:
    """Judge CANDIDATE against BASELINE; exit 1 if it misses a pass mark.

    Each is a log, a run folder, or a CSV export of a curve (W&B, SwanLab). Without a recipe's own marks, the
    candidate must finish 100 steps with a rising reward that stays within 0.04 of the baseline's, both smoothed.
    """
    if plot:
        check_plot_path(plot, [baseline, candidate])
    before, after = read_run([baseline], metric), read_run([candidate], metric)
    table = asdict(_recipe_marks(recipe, after)) | {name: v for name, v in given_marks.items() if v is not None}
    marks = parse_marks({name: value for name, value in table.items() if value is not None}, "options")
    comparison = compare_runs(before, after, marks)
    if plot:
        write_plot(plot, [(f"baseline: {baseline}", before), (f"candidate: {candidate}", after)])
    if style == "json":
        click.echo(json.dumps({"passed": comparison.passed} | asdict(comparison), indent=2))
    elif style == "markdown":
        click.echo(render.comparison_markdown(comparison))
    else:
        click.echo(render.comparison_text(comparison, before, after))
    click.get_current_context().exit(0 if comparison.passed else InputError.exit_status)


def _recipe_marks(name: str | None, candidate: Run) -> Marks:
    if name:
        return marks_of(find_recipe(name))
    launched = candidate.launch.recipe if candidate.launch else None
    return next((marks_of(recipe) for recipe in all_recipes() if recipe.name == launched), Marks())
