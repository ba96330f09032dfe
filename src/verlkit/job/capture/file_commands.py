"""What a program that is not run would have done to the launcher's files."""

import os
import re
from pathlib import Path

from verlkit.job.capture.overlay import Overlay
from verlkit.job.capture.trace import Call

# They do not change the text of a file that they are given.
READ_ONLY = frozenset(
    """
    chgrp chmod chown cmp df diff docker dos2unix du file flock less mkfifo more ray realpath rmdir sbatch shellcheck
    ssh sync
    """.split()  # noqa: SIM905
)
# They write to their last argument.
COPIERS = frozenset({"cp", "install", "ln", "mv", "rsync", "scp"})
# With any other option, such as -n or -u, the result depends on more than the two files.
_PLAIN_OPTION = re.compile(r"-[afprRvL]+|--(?:force|verbose|recursive|archive)?")
_PATH_IN_TEXT = re.compile(r"[\w./+@-]+")
_MAX_NAMES = 200


def apply_to_files(call: Call, overlay: Overlay, script: Path) -> None:
    program = Path(call.words[0]).name
    options = [word for word in call.words[1:] if word.startswith("-")]
    operands = [word for word in call.words[1:] if word and not word.startswith("-")]
    paths = [_absolute(call, operand) for operand in operands]
    reason = f"`{program}` may change it, and was not run"
    if program == "mkdir":
        for path in paths:
            overlay.make_folder(path)
    elif program == "touch":
        _touch(paths, options, overlay)
    elif program in ("rm", "unlink"):
        _remove(paths, options, overlay, script)
    elif program in COPIERS and len(operands) > 1 and not _names_target_first(options):
        is_plain = program in ("cp", "mv") and all(map(_PLAIN_OPTION.fullmatch, options))
        for operand, source in zip(operands[:-1], paths, strict=False):
            destination = _destination(operand, paths[-1], overlay)
            if not is_plain or not overlay.is_file(source):
                overlay.suspect(destination, reason)
            elif program == "cp":
                overlay.copy(source, destination)
            else:
                overlay.rename(source, destination)
    elif program not in READ_ONLY:
        for path in _named_files(call, operands):
            if not overlay.is_folder(path):
                overlay.suspect(path, reason)


def _absolute(call: Call, name: str) -> str:
    return os.path.normpath(call.directory / name)


def _names_target_first(options: list[str]) -> bool:
    return any(option == "-t" or option.startswith("--target-directory") for option in options)


def _destination(source: str, target: str, overlay: Overlay) -> str:
    if not overlay.is_folder(target):
        return target
    name = source.rpartition("/")[2] if source.endswith("/.") else Path(source).name
    return os.path.normpath(f"{target}/{name}")


def _touch(paths: list[str], options: list[str], overlay: Overlay) -> None:
    if "-c" in options or "--no-create" in options:
        return
    for path in paths:
        if not overlay.is_file(path):
            overlay.open_to_write(path, truncates=False)


def _remove(paths: list[str], options: list[str], overlay: Overlay, script: Path) -> None:
    is_recursive = any(re.fullmatch(r"-\w*[rR]\w*|--recursive", option) for option in options)
    for path in paths:
        overlay.remove(path)
        # `rm -rf $DIR/*` names the folders of the system, and the launcher's own, when DIR is only set on the cluster.
        is_meant = path.count("/") > 1 and not script.absolute().is_relative_to(path)
        if is_recursive and is_meant:
            overlay.remove_folder(path)


def _named_files(call: Call, operands: list[str]) -> list[str]:
    """A name may be part of a word, as in `of=env.sh` or in a line of Python."""
    parts = _PATH_IN_TEXT.findall(" ".join(call.words[1:]))
    names = list(dict.fromkeys([*operands, *parts]))
    return [_absolute(call, name) for name in names[:_MAX_NAMES]]
