"""`verlkit sanitize`: a log that is fit to publish."""

import shutil
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from verlkit.errors import InputError, VerlkitError
from verlkit.runs.sanitize import local_redactor, sanitize_files, unsanitized_lines
from verlkit.tables import printable

_LINES_SHOWN = 5


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Where to write. Default: standard output.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if any of LOGS is not sanitized.")
@click.option("--name", "names", metavar="WORD", multiple=True, help="Also remove this name. May be repeated.")
def command(logs: tuple[Path, ...], output: Path | None, check: bool, names: tuple[str, ...]) -> None:
    """Replace addresses, host and user names, paths, e-mail addresses and credentials with placeholders.

    The same text always gets the same placeholder, so nodes can still be told apart. The input is never changed.
    """
    if check and output:
        raise VerlkitError("--check writes nothing, so it takes no --output")
    if check:
        _check(logs, names)
    elif len(logs) > 1:
        raise VerlkitError("sanitize one log at a time; only --check takes several")
    elif output and output != Path("-"):
        sanitize_files([(logs[0], output)], local_redactor(names))
    else:
        with TemporaryDirectory() as folder:  # nothing is shown until every name in the log is known
            sanitize_files([(logs[0], copy := Path(folder, "log"))], local_redactor(names))
            with copy.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)


def _check(logs: tuple[Path, ...], names: tuple[str, ...]) -> None:
    refused = []
    for log in logs:
        lines = list(islice(unsanitized_lines(log, local_redactor(names)), _LINES_SHOWN))
        for number, line in lines:
            click.echo(f"{log}:{number}: should read: {printable(line)[:300]}")
        if lines:
            refused.append(str(log))
    if refused:
        raise InputError(f"not sanitized: {', '.join(refused)}. Run `verlkit sanitize LOG -o OUT` and keep OUT")
