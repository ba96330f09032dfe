"""`python -m verlkit.cli.results`, behind `make results`: for work on the repository, so not a verlkit command."""

import click

from verlkit.errors import InputError, VerlkitError
from verlkit.results.generate import stale_files


@click.command()
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if a file is stale.")
def command(check: bool) -> None:
    """Regenerate results/ and the generated tables of the README, the docs and the recipes."""
    try:
        stale = list(stale_files())
        for path, renew in stale:
            if not check:
                renew()
            click.echo(f"{'stale' if check else 'wrote'}: {path}")
        if check and stale:
            raise InputError("run `make results`, and commit what it writes")
    except VerlkitError as error:
        click.echo(f"verlkit: {error}", err=True)
        click.get_current_context().exit(error.exit_status)


if __name__ == "__main__":
    command()
