"""A copy of a recipe that runs anywhere: its short run.sh, and the launch mechanics in a folder beside it."""

import re
import shlex
from pathlib import Path

from verlkit.catalogue import Recipe, recipes_root
from verlkit.errors import VerlkitError

MECHANICS_FOLDER = "verlkit_lib"

# What verlkit.launch imports from the rest of the package.
_SHARED_MODULES = ("__init__.py", "errors.py", "files.py", "hydra_text.py", "secret_names.py")
_SOURCES_LIBRARY = re.compile(r"^(?:# shellcheck source=.*\n)?source .*lib/launch\.sh.*$", re.MULTILINE)


def _launcher(recipe: Recipe) -> str:
    text = recipe.launcher.read_text(encoding="utf-8")
    lines = [
        f"# shellcheck source={MECHANICS_FOLDER}/launch.sh",
        f'source "$(dirname -- "$0")/{MECHANICS_FOLDER}/launch.sh" || '
        f'{{ echo "This file needs the folder {MECHANICS_FOLDER} beside it." >&2 && exit 2; }}',
    ]
    if not re.search(r"^copy_of=", text, re.MULTILINE):  # a copy of a copy has it
        lines.insert(0, f"copy_of={shlex.quote(recipe.name)} # the recipe that the logs name, for `verlkit publish`")
    launcher, found = _SOURCES_LIBRARY.subn(lambda _: "\n".join(lines), text)
    if not found:
        raise VerlkitError(f"{recipe.launcher} does not source the launch mechanics, so it stands alone already")
    return launcher


def files_of_copy(recipe: Recipe) -> dict[Path, bytes]:
    """By their path in the copy. run.sh comes last, so that it is never there without what it needs."""
    package = Path(__file__).parent
    mechanics = Path(MECHANICS_FOLDER)
    files = {mechanics / script.name: script.read_bytes() for script in (recipes_root() / "lib").glob("*.sh")}
    for module in (*(package / name for name in _SHARED_MODULES), *(package / "launch").rglob("*.py")):
        files[mechanics / package.name / module.relative_to(package)] = module.read_bytes()
    files[Path("recipe.toml")] = (recipe.folder / "recipe.toml").read_bytes()  # tells `check` the hardware
    files[Path("run.sh")] = _launcher(recipe).encode()
    return files
