"""`verlkit explain`: the root cause of a failed run."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from verlkit.errors import InputError
from verlkit.runs.explain import describe, explain


@click.command()
@click.argument("log", type=click.Path(path_type=Path))
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
@click.option("--restartable", is_flag=True, help="Exit 0 only if a restart can help.")
def command(log: Path, style: str, restartable: bool) -> None:
    """Name the first root cause in LOG, its remedy, and whether a restart can help.

    LOG may be a run folder, whose last attempt is read. Exits 1 if the run failed.
    """
    explanation = explain(log)
    click.echo(json.dumps(asdict(explanation), indent=2) if style == "json" else describe(explanation))
    fine = explanation.restart_helps if restartable else explanation.outcome != "failed"
    click.get_current_context().exit(0 if fine else InputError.exit_status)
