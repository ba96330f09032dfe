"""`verlkit list`: the recipes."""

import json

import click
from tabulate import tabulate

from verlkit.results.status import RECIPE_COLUMNS, recipe_rows


@click.command()
@click.option("--format", "style", type=click.Choice(["text", "json"]), default="text")
def command(style: str) -> None:
    """Show each recipe's model, algorithm, engine, hardware and status.

    A recipe is `checked` when it passes `verlkit check`, `rehearsed` once it has trained in miniature on a CPU, and
    `measured` once it has run on its own hardware.
    """
    if style == "json":
        keys = ("name", *map(str.lower, RECIPE_COLUMNS[1:]))
        click.echo(json.dumps({"recipes": [dict(zip(keys, row, strict=True)) for row in recipe_rows()]}, indent=2))
    else:
        click.echo(tabulate(recipe_rows(), RECIPE_COLUMNS))
