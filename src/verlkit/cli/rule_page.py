"""`python -m verlkit.cli.rule_page docs/rules.md` writes the reference page of the rules."""

from pathlib import Path

import click

from verlkit.check.reference import reference_page
from verlkit.files import write_atomically


@click.command()
@click.argument("page", type=click.Path(dir_okay=False, path_type=Path))
def command(page: Path) -> None:
    write_atomically(page, reference_page())


if __name__ == "__main__":
    command()
