"""A recipe and the launch mechanics as one file."""

import re
import shlex

from verlkit.catalogue import Recipe, recipes_root
from verlkit.errors import VerlkitError

_DIVIDER = "# Launch mechanics, copied from verlkit. The experiment is all above this line."
_SOURCES_LIBRARY = re.compile(r"^(# shellcheck source=.*\n)?source .*/lib/launch\.sh.*$", re.MULTILINE)


def _library(recipe_name: str) -> str:
    folder = recipes_root() / "lib"
    text = (folder / "launch.sh").read_text()
    for pattern, replace in {
        r"^lib_dir=.*\n": lambda _: "",
        r"^recipe_name=.*$": lambda _: f"recipe_name={shlex.quote(recipe_name)}",
        r'^source "\$lib_dir/(.+)"$': lambda line: (folder / line[1]).read_text(),
        r'^(\w+)=\$\(<"\$lib_dir/(.+)"\)$': lambda line: f"{line[1]}={shlex.quote((folder / line[2]).read_text())}",
        r"^# shellcheck .*\n": lambda _: "",
    }.items():
        text = re.sub(pattern, replace, text, flags=re.MULTILINE)
    return text


def standalone_launcher(recipe: Recipe) -> str:
    """The mechanics go last, so that the file still opens on the settings that people edit."""
    load = f"""set +x && eval "$(sed '1,/^{_DIVIDER.partition(",")[0]}/d' -- "$0")" # from the end of this file"""
    experiment, found = _SOURCES_LIBRARY.subn(lambda _: load, recipe.launcher.read_text())
    if not found:
        raise VerlkitError(f"{recipe.launcher} does not source recipes/lib, so it stands alone already")
    return f"{experiment}exit\n\n{_DIVIDER}\n{_library(recipe.name)}"
