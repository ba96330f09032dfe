"""Rows from an .xlsx workbook."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

from verlkit.datasets.cells import Cell, Row, Unreadable, Wanted, to_cell
from verlkit.datasets.damage import DATE, FORMULA_ERROR, ROUNDED
from verlkit.datasets.grids import Line, find_header, no_header, opening_rows, rows_below_header
from verlkit.errors import InputError, require_extra

MAX_WORKBOOK_BYTES = 2 << 30  # unpacked
EXACT_DIGITS = 15  # a spreadsheet keeps no more

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_FRACTION_FORMAT = re.compile(r"(#[\\ ]+)?\?+/\?+")
_PADDED_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")
_QUOTED_OR_BRACKETED = re.compile(r'"[^"]*"|\[[^]]*]|\\.')
_UNCLEAR = "the cell's number format shows another value than it holds; format the column as Text and type it again"


def _unescaped(text: str) -> str:
    """A workbook spells what XML cannot hold as _xHHHH_. Line ends become those of the other formats."""
    if "_x" in text:
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
        # An emoji comes as two escapes.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _shown_number(value: float, number_format: str) -> Cell:
    """A spreadsheet stores 007, 1/2 and 50% as numbers, and their look as a format."""
    number = Decimal(value if isinstance(value, int) else f"{value:.{EXACT_DIGITS}g}")
    plain = format(number, "f")
    if not number.is_finite() or abs(number) >= 10**EXACT_DIGITS:
        return Unreadable(ROUNDED, plain)
    if number_format == "General":
        return plain
    if _FRACTION_FORMAT.fullmatch(number_format):
        fraction = Fraction(number).limit_denominator(10_000)
        is_exact = abs(fraction - Fraction(number)) < 1e-12
        return str(fraction) if is_exact else Unreadable(_UNCLEAR, plain)
    padded = _PADDED_FORMAT.fullmatch(number_format)
    if padded is None:
        codes = _QUOTED_OR_BRACKETED.sub("", number_format)
        return Unreadable(_UNCLEAR, plain) if "%" in codes or "/" in codes else plain
    whole_zeros, decimal_zeros, percent = padded.groups("")
    size = abs(number * 100 if percent else number)
    whole, _, decimals = format(size.normalize(), "f").partition(".")
    decimals = decimals.ljust(len(decimal_zeros), "0")  # padded as shown, but never rounded
    sign = "-" if number < 0 else ""
    point = "." if decimals else ""
    return f"{sign}{whole.zfill(len(whole_zeros))}{point}{decimals}{percent}"


def _shown(cell: Any) -> Cell:
    """A cell as it was typed."""
    value = cell.value
    if cell.data_type == "e":
        return Unreadable(FORMULA_ERROR, value or "")
    if isinstance(value, str):
        return _unescaped(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return Unreadable(DATE, str(value).removesuffix(" 00:00:00"))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _shown_number(value, cell.number_format)
    return to_cell(value)


def _sheet_lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some writers state a wrong size
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield number, list(map(_shown, cells))


def _worksheets(file: BinaryIO) -> list[Any]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            """openpyxl deletes the x005F_ that tells a typed _x000D_ from an escape."""
            part = self.package.find(SHARED_STRINGS)  # type: ignore[no-untyped-call]
            if part is None:
                return
            strings = []
            with self.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        runs = [node, *node.findall(f"{{{SHEET_MAIN_NS}}}r")]
                        strings.append("".join(run.findtext(f"{{{SHEET_MAIN_NS}}}t", "") for run in runs))
                        node.clear()
            self.shared_strings = strings

    reader = Reader(file, read_only=True, data_only=True)
    reader.read()
    return list(reader.wb.worksheets)


def _choose_sheet(sheets: list[Any], wanted: Wanted, name: str | None) -> Any:
    named = [sheet for sheet in sheets if name in (None, sheet.title)]
    if not named:
        raise InputError(f"no sheet is called {name!r}. It has {[sheet.title for sheet in sheets]}")
    openings = {sheet: opening_rows(_sheet_lines(sheet)) for sheet in named}
    fitting = [sheet for sheet in named if find_header(openings[sheet], wanted.columns)]
    if not fitting:
        raise no_header(openings.values(), wanted.columns)
    if len(fitting) > 1:
        raise InputError(f"sheets {[sheet.title for sheet in fitting]} all fit. Choose one with --sheet")
    return fitting[0]


def _as_text(cell: Cell) -> str:
    """Outside the prompt and the answer, a date is likely to be a date, and is no reason to drop the row."""
    return cell.shown if isinstance(cell, Unreadable) else str(cell)


def workbook_rows(path: Path, wanted: Wanted, sheet_name: str | None) -> Iterator[Row]:
    require_extra("data", "openpyxl")
    try:
        with path.open("rb") as file:
            unpacked_bytes = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            if unpacked_bytes > MAX_WORKBOOK_BYTES:
                raise InputError(f"it unpacks to over {MAX_WORKBOOK_BYTES >> 30} GiB. Save it as CSV")
            sheet = _choose_sheet(_worksheets(file), wanted, sheet_name)
            for number, cells, names, others in rows_below_header(_sheet_lines(sheet), wanted, can_spill=False):
                yield number, cells, names, tuple(map(_as_text, others))
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:  # XML errors are SyntaxErrors
        raise InputError(f"it is damaged, has a password, or is not an .xlsx workbook ({error})") from error
