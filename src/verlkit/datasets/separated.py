"""Rows from CSV and TSV.

The parser is Python's, because pyarrow's has no strict mode: it reads `"Go" she said` as `Go she said`, and a quote
that is never closed takes the rest of the file into one cell.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Literal, TextIO

from verlkit.datasets.cells import Row, Wanted
from verlkit.datasets.grids import find_header, no_header, opening_rows, rows_below_header, titles_of
from verlkit.errors import InputError

MAX_CELL_CHARACTERS = 10_000_000
SEPARATORS = ",\t;|"
LONG_SUSPECT_WEIGHT = 20  # three lines that look like rows are rarely chance; two often are

_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
_BRACKETS = re.compile(r"[(\[{][^()\[\]{}\n]*[)\]}]")

# Whether a quote at the start of a cell encloses it (csv) or belongs to it (text).
Quotes = Literal["auto", "csv", "text"]
TextLine = tuple[int, list[str]]


def _split(file: TextIO, separator: str, quotes: Quotes, *, strict: bool) -> Iterator[TextLine]:
    file.seek(0)
    reader = csv.reader(
        file,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quotes == "text" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"the row at line {number} cannot be split: {error}. "
            'A cell that starts with " must end with one, and every " inside it must be doubled. '
            "If the quotes in this file are part of the text, pass --quotes text"
        ) from error


def _is_unquoted_tsv(file: TextIO, header: list[str]) -> bool:
    """Whether the quotes can only be text: every line is a whole row, and some quote does not enclose its cell."""
    file.seek(0)
    for line in file:
        if titles_of(line.split("\t")) == header:
            break
    has_stray_quote = False
    for line in file:
        if line.count("\t") != len(header) - 1 and not line.isspace():
            return False
        if '"' not in line:
            continue
        for cell in line.split("\t"):
            cell = cell.strip()
            if _QUOTED_CELL.fullmatch(cell):
                if '""' in cell[1:-1]:  # only a writer that quotes would double them
                    return False
            elif cell.startswith('"'):
                has_stray_quote = True
    return has_stray_quote


def _hides_rows(cells: Sequence[str], separator: str, width: int, *, spaced: bool) -> bool:
    """Whether `cells` would be whole rows of the table if the quotes around one of them were text."""
    parts = []
    for cell in cells:
        could_be_merged = "\n" in cell or len(cells) < width
        if could_be_merged and '"' in cell:  # it was doubled, so the writer meant the quoting
            return False
        parts.append(cell if could_be_merged else "cell")
    lines = separator.join(parts).split("\n")

    def is_row(line: str) -> bool:
        if separator != "\t":  # leave out the commas of (1,2) and of sentences
            line = _BRACKETS.sub("", line)
            line = line if spaced else line.replace(f"{separator} ", "")
        return line.count(separator) == width - 1

    if not is_row(lines[0]):
        return False
    verdicts = [is_row(line) for line in lines if line.strip()]
    return 2 * sum(verdicts) > len(verdicts)


def _stray_quote(number: int, cells: Sequence[str], separator: str) -> InputError:
    cell = max(cells, key=lambda cell: (cell.count("\n"), cell.count(separator)))
    return InputError(
        f'a " at line {number} opens a cell that looks like several cells or rows: {cell[:80]!r}. '
        'If the " is part of the text, put its cell in quotes and double it, or pass --quotes text. '
        "If this is really one cell, pass --quotes csv"
    )


def _refusing_stray_quotes(lines: Iterator[TextLine], separator: str, width: int, spaced: bool) -> Iterator[TextLine]:
    """Two stray quotes are valid CSV for one long cell, so the parser does not object to them."""
    suspects: list[TextLine] = []
    doubt = 0
    plainly_quoted = 0
    for line in lines:
        _, cells = line
        text = "".join(cells)
        if "\n" in text or (len(cells) < width and separator in text):
            if _hides_rows(cells, separator, width, spaced=spaced):
                suspects.append(line)
                doubt += LONG_SUSPECT_WEIGHT if text.count("\n") > 1 else 1
            else:
                plainly_quoted += 1
        yield line
    # Where cells of several lines are common, a few will look like rows by chance: each line may hold a $1,000.
    if doubt > plainly_quoted:
        raise _stray_quote(*suspects[0], separator)


def _has_space_after_separators(file: TextIO, separator: str, header: list[str]) -> bool:
    file.seek(0)
    return f"{separator} ".join(header) in file.read(1 << 16)


def separated_rows(file: TextIO, wanted: Wanted, quotes: Quotes = "auto") -> Iterator[Row]:
    """The separator is the one that reveals the wanted columns, so nothing is guessed."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    openings = []
    for separator in SEPARATORS:
        opening = opening_rows(_split(file, separator, quotes, strict=False))
        header = find_header(opening, wanted.columns)
        if header is not None:
            break
        openings.append(opening)
    else:
        raise no_header(openings, wanted.columns)
    if len(header) == 1:
        separator = "\t"  # with one column, a comma is part of the prompt
    elif quotes == "auto" and separator == "\t" and _is_unquoted_tsv(file, header):
        quotes = "text"
    spaced = _has_space_after_separators(file, separator, header)
    lines = _split(file, separator, quotes, strict=True)
    if quotes == "auto":
        lines = _refusing_stray_quotes(lines, separator, len(header), spaced)
    return rows_below_header(lines, wanted, can_spill=True)
