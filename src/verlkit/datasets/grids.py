"""What separated text and workbooks share: a grid of cells whose header need not come first."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from verlkit.datasets.cells import BYTE_ORDER_MARK, Cell, Column, Row, Unreadable, Wanted, find_columns, missing_columns
from verlkit.errors import InputError

HEADER_WITHIN_ROWS = 50
_BLANK = re.compile(r"|[:-]{6,}|```")  # an empty row, or a rule or closing fence of Markdown
_SPILLED = Unreadable("more cells than the header has; quote text that holds the separator")

Line = tuple[int, Sequence[Cell]]


def titles_of(cells: Sequence[Cell]) -> list[str]:
    return [cell.removeprefix(BYTE_ORDER_MARK).strip() if isinstance(cell, str) else "" for cell in cells]


def opening_rows(lines: Iterable[Line]) -> list[list[str]]:
    """The rows that could be the header."""
    rows = (titles_of(cells) for _, cells in lines)
    return list(islice(filter(any, rows), HEADER_WITHIN_ROWS))


def find_header(opening: Iterable[list[str]], columns: Sequence[Column]) -> list[str] | None:
    for titles in opening:
        if find_columns(titles, columns) is not None:
            return titles
    return None


def no_header(openings: Iterable[list[list[str]]], columns: Sequence[Column]) -> InputError:
    """The error quotes the row that is most like a header."""

    def likeness(titles: list[str]) -> tuple[int, int]:
        found = sum(find_columns(titles, [column]) is not None for column in columns)
        return found, sum(map(bool, titles)) > 1

    candidates = sorted((row for opening in openings for row in enumerate(opening[:5])), key=lambda row: row[0])
    return missing_columns(max((titles for _, titles in candidates), key=likeness, default=[]), columns)


def _picker(places: Sequence[int]) -> Callable[[Sequence[Cell]], tuple[Any, ...]]:
    """Like `itemgetter`, which gives a tuple only for two places or more."""
    if len(places) > 1:
        return itemgetter(*places)
    if places:
        place = places[0]
        return lambda cells: (cells[place],)
    return lambda cells: ()


def _is_filler(cells: Sequence[Cell], header: list[str]) -> bool:
    """An empty row, or the header again, as in files that were joined."""
    if any(isinstance(cell, Unreadable) for cell in cells):
        return False
    titles = titles_of(cells)
    return titles == header or bool(_BLANK.fullmatch("".join(titles)))


def rows_below_header(lines: Iterator[Line], wanted: Wanted, *, can_spill: bool) -> Iterator[Row]:
    for _, cells in lines:
        header = titles_of(cells)
        places = find_columns(header, wanted.columns)
        if places is not None:
            break
    else:
        raise InputError("the header is inside a quoted cell")
    other_places = wanted.other_places(header, places)
    other_names = tuple(header[place] for place in other_places)
    pick, pick_others = _picker(places), _picker(other_places)
    width, prompt_place = len(header), places[0]
    # A row can be filler only if its prompt is one of these, which spares most rows the full test.
    padding = f" \t\n\xa0\u3000:-`{BYTE_ORDER_MARK}"
    filler_prompts = ("", header[prompt_place].strip(padding))
    # A stray separator shifts the later cells, which shows only as an empty extra one where the last column is empty.
    last_is_wanted = max(places) == width - 1
    usual_width = None  # some writers end every row with a separator
    for number, cells in lines:
        found_width = len(cells)
        prompt = cells[prompt_place] if prompt_place < found_width else ""
        if isinstance(prompt, str) and prompt.strip(padding) in filler_prompts and _is_filler(cells, header):
            continue
        if found_width > width and can_spill:
            shifted = usual_width is not None and found_width > usual_width and not last_is_wanted
            if shifted or any(titles_of(cells[width:])):
                yield number, (_SPILLED,), (), ()
                continue
        elif found_width < width:
            cells = [*cells, *[""] * (width - found_width)]
        if usual_width is None:
            usual_width = len(cells)
        yield number, pick(cells), other_names, pick_others(cells)
