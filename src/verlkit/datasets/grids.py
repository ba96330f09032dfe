"""Rows from what spreadsheets save: separated text and workbooks, where the header need not come first."""

import csv
import datetime
import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TextIO

from verlkit.datasets.cells import (
    BYTE_ORDER_MARK,
    Cell,
    Column,
    Row,
    Unreadable,
    find_columns,
    missing_columns,
    to_cell,
)
from verlkit.errors import InputError, require_extra

HEADER_WITHIN_ROWS = 50
MAX_CELL_CHARACTERS = 10_000_000
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked
SEPARATORS = ",\t;|"
_BLANK = re.compile(r"|[:-]{6,}")  # an empty row, or the rule below the header of a Markdown table

Line = tuple[int, Sequence[Cell]]


def _titles(cells: Sequence[Cell]) -> list[str]:
    return [cell.removeprefix(BYTE_ORDER_MARK).strip() if isinstance(cell, str) else "" for cell in cells]


def _opening(lines: Iterable[Line]) -> list[list[str]]:
    """The rows that could be the header."""
    return list(islice(filter(any, (_titles(cells) for _, cells in lines)), HEADER_WITHIN_ROWS))


def _has_header(opening: Iterable[list[str]], columns: Sequence[Column]) -> bool:
    return any(find_columns(titles, columns) is not None for titles in opening)


def _no_header(openings: Iterable[list[list[str]]], columns: Sequence[Column]) -> InputError:
    def likeness(titles: list[str]) -> tuple[int, int]:
        found = sum(find_columns(titles, [column]) is not None for column in columns)
        return found, sum(map(bool, titles)) > 1

    candidates = sorted((row for opening in openings for row in enumerate(opening[:5])), key=lambda row: row[0])
    return missing_columns(max((titles for _, titles in candidates), key=likeness, default=[]), columns)


def _rows_below_header(lines: Iterator[Line], columns: Sequence[Column], *, can_spill: bool) -> Iterator[Row]:
    for _, cells in lines:
        if (places := find_columns(header := _titles(cells), columns)) is not None:
            break
    assert places is not None, "the caller has seen the header"
    # A stray separator shifts the later cells, which shows only as an empty extra one where the last column is empty.
    width = None if max(places) < len(header) - 1 else math.inf
    pick = itemgetter(*places)
    for number, cells in lines:
        titles = _titles(cells)
        is_blank = _BLANK.fullmatch("".join(titles)) and not any(isinstance(cell, Unreadable) for cell in cells)
        if is_blank or titles == header:
            continue
        spills = any(titles[len(header) :])
        if width is None and not spills:
            width = max(len(header), len(cells))  # some writers end every row with a separator
        if can_spill and (spills or len(cells) > (width or math.inf)):
            yield number, (Unreadable("more cells than the header has; quote text that holds the separator"),) * 2
        else:
            yield number, pick(cells if len(cells) >= len(header) else [*cells, *[""] * len(header)])


def _split(file: TextIO, separator: str, *, strict: bool) -> Iterator[Line]:
    file.seek(0)
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"the row at line {number} cannot be split: {error}. "
            'A cell that starts with " must end with one, and every " inside it must be doubled'
        ) from error


def separated_rows(file: TextIO, columns: Sequence[Column]) -> Iterator[Row]:
    """The separator is the one that reveals the wanted columns, so nothing is guessed."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    openings = []
    for separator in SEPARATORS:
        openings.append(_opening(_split(file, separator, strict=False)))
        if _has_header(openings[-1], columns):
            return _rows_below_header(_split(file, separator, strict=True), columns, can_spill=True)
    raise _no_header(openings, columns)


def _shown(cell: Any) -> Cell:
    """A cell as it was typed. A spreadsheet stores 007, 1/2 and 50% as numbers, and their look as a format."""
    value = cell.value
    if cell.data_type == "e":
        return Unreadable("a cell holds a formula error")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return Unreadable("the spreadsheet turned a cell into a date; format the column as Text and type it again")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return to_cell(value)
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # a spreadsheet shows 15 digits
    if re.fullmatch(r"(#[\\ ]+)?\?+/\?+", cell.number_format):
        fraction = Fraction(number).limit_denominator(10_000)
        return str(fraction) if abs(fraction - Fraction(number)) < 1e-12 else to_cell(number)
    if not (look := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        return to_cell(number)
    whole, _, decimals = format(abs(number * 100 if look[3] else number).normalize(), "f").partition(".")
    decimals = decimals.ljust(len(look[2] or ""), "0")  # padded as shown, but never rounded
    return f"{'-' * (number < 0)}{whole.zfill(len(look[1]))}{'.' * bool(decimals)}{decimals}{look[3]}"


def _sheet_lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some writers state a wrong size
    return enumerate(([_shown(cell) for cell in cells] for cells in sheet.iter_rows()), 1)


def workbook_rows(path: Path, columns: Sequence[Column], sheet_name: str | None) -> Iterator[Row]:
    require_extra("data", "openpyxl")
    import openpyxl

    try:
        with path.open("rb") as file:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"it unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB. Save it as CSV")
            everything = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            if not (sheets := [sheet for sheet in everything if sheet_name in (None, sheet.title)]):
                raise InputError(f"no sheet is called {sheet_name!r}. It has {[sheet.title for sheet in everything]}")
            openings = {sheet: _opening(_sheet_lines(sheet)) for sheet in sheets}
            if not (fitting := [sheet for sheet in sheets if _has_header(openings[sheet], columns)]):
                raise _no_header(openings.values(), columns)
            if len(fitting) > 1:
                raise InputError(f"sheets {[sheet.title for sheet in fitting]} all fit. Choose one with --sheet")
            yield from _rows_below_header(_sheet_lines(fitting[0]), columns, can_spill=False)
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:  # XML errors are SyntaxErrors
        raise InputError(f"it is damaged, has a password, or is not an .xlsx workbook ({error})") from error
