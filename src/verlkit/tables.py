"""Markdown and CSV tables in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

UNKNOWN = "-"


class Markup(str):
    """A cell that is Markdown already."""


def number(value: float | None, spec: str, unit: str = "") -> str:
    return UNKNOWN if value is None else f"{value:{spec}}{unit}"


def printable(text: str) -> str:
    """Without the control characters by which a log could steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def escape_markdown(text: str) -> str:
    if isinstance(text, Markup):
        return text
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, figures: bool = False) -> str:
    """Unpadded, so that one changed cell changes one line of a diff. `figures` sets all but the first column right."""
    lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---|" + ("---:|" if figures else "---|") * (len(header) - 1))
    return "\n".join(lines)


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in (header, *rows))
    return text.getvalue().removesuffix("\n")


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
