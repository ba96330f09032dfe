"""`verlkit new`: a recipe as a folder to edit, and to carry to a cluster."""

import shlex
from pathlib import Path

import click

from verlkit.catalogue import find_recipe
from verlkit.errors import VerlkitError
from verlkit.files import write_atomically
from verlkit.standalone import files_of_copy


@click.command()
@click.argument("recipe")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace an earlier copy in DIR, and your edits to it.")
def command(recipe: str, folder: Path, force: bool) -> None:
    """Copy RECIPE to DIR: a run.sh to edit, with all that it needs beside Bash and verl.

    RECIPE is a name from `verlkit list`, or a recipe's folder. The run folder and the experiment are named after DIR.
    """
    files = files_of_copy(find_recipe(recipe))
    for name, content in reversed(files.items()):
        existing = folder / name
        if existing.exists() and not force and existing.read_bytes() != content:
            raise VerlkitError(f"{existing} exists and may hold your edits. Choose another folder, or pass --force")
    for name, content in files.items():
        write_atomically(folder / name, content)
    target = folder / "run.sh"
    target.chmod(0o755)
    path = shlex.quote(str(target))
    click.echo(f"Wrote {target}. Next:\n  verlkit check {path}\n  DEVICE=cpu bash {path}\n  MODEL_PATH=... bash {path}")
