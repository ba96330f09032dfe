"""`verlkit new`: a recipe as one file to carry to a cluster."""

import shlex
from pathlib import Path

import click

from verlkit.catalogue import find_recipe
from verlkit.errors import VerlkitError
from verlkit.files import write_atomically
from verlkit.standalone import standalone_launcher


@click.command()
@click.argument("recipe")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace an existing DIR/run.sh.")
def command(recipe: str, folder: Path, force: bool) -> None:
    """Write RECIPE as DIR/run.sh: one file to edit and run, which needs only Bash and verl.

    RECIPE is a name from `verlkit list`, or a recipe's folder.
    """
    launcher = standalone_launcher(find_recipe(recipe))
    target = folder / "run.sh"
    if target.exists() and not force:
        raise VerlkitError(f"{target} exists and may hold your edits. Choose another folder, or pass --force")
    write_atomically(target, launcher)
    target.chmod(0o755)
    path = shlex.quote(str(target))
    click.echo(f"Wrote {target}. Next:\n  verlkit check {path}\n  DEVICE=cpu bash {path}\n  MODEL_PATH=... bash {path}")
