"""Rows from JSON Lines, or from a JSON list of records.

The parser is Python's, because pyarrow's reads 1.50 as 1.5 and refuses a column that holds both 18 and "1/2".
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TextIO

from verlkit.datasets.cells import (
    BYTE_ORDER_MARK,
    JsonNumber,
    Row,
    Unreadable,
    Wanted,
    find_columns,
    missing_columns,
    to_cell,
    to_text,
)
from verlkit.errors import InputError

_VERBATIM = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber)
_INCOMPLETE = Unreadable("the record lacks the prompt or the answer")


def _filled_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    file.seek(0)
    for number, line in enumerate(file, 1):
        text = line.removeprefix(BYTE_ORDER_MARK).strip()
        if text:
            yield number, text


def is_json_lines(file: TextIO) -> bool:
    starts = [text[0] for _, text in islice(_filled_lines(file), 2)]
    file.seek(0)
    return starts == ["{", "{"]


def json_records(file: TextIO, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Each line of JSON Lines with its line number, or each record of a list with its position."""
    number = 1
    try:
        if is_json_lines(file):
            for number, text in _filled_lines(file):
                yield number, decoder.decode(text)
            return
        text = file.read()
        if not text or text.isspace():
            return
        document = decoder.decode(text)
        del text  # as large as the records themselves
        yield from enumerate(document if isinstance(document, list) else [document], 1)
    except json.JSONDecodeError as error:
        line = number + error.lineno - 1
        excerpt = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise InputError(f"line {line} is not JSON: {error.msg} (column {error.colno}, near {excerpt!r})") from error


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    """`record`, and after its own keys `a.b` for field b of the object a."""
    fields = dict(record)
    for name, value in record.items():
        if isinstance(value, dict):
            for inner, item in value.items():
                fields[f"{name}.{inner}"] = item
    return fields


@dataclass(frozen=True)
class _Keys:
    """Where the records that have one set of keys hold their cells."""

    wanted: tuple[str, ...]
    others: tuple[str, ...]


def _find_keys(header: list[str], own_keys: int, wanted: Wanted) -> _Keys | None:
    places = find_columns(header, wanted.columns)
    if places is None:
        return None
    other_places = wanted.other_places(header[:own_keys], places)
    return _Keys(tuple(header[place] for place in places), tuple(header[place] for place in other_places))


def _not_records(document: dict[str, Any]) -> InputError:
    keys = ", ".join(repr(key[:40]) for key in islice(document, 8))
    return InputError(
        f"it is one object, with the keys {keys}. Save the problems as a list of records, or one record a line. "
        "pandas does that with to_json(orient='records'), and `jq .KEY` takes out a list that is under a key"
    )


def json_rows(file: TextIO, wanted: Wanted) -> Iterator[Row]:
    keys_by_header: dict[tuple[str, ...], _Keys | None] = {}
    has_nested_column = any("." in name for names in wanted.columns for name in names)
    count = 0
    record: Any = None
    first_record: Any = None
    row: Row = (0, (), (), ())
    for count, (number, record) in enumerate(json_records(file, _VERBATIM), 1):
        if not isinstance(record, dict):
            record = {}
        if count == 1:
            first_record = record
        fields = _flatten(record) if has_nested_column else record
        header = tuple(fields)
        if header not in keys_by_header:
            keys_by_header[header] = _find_keys(list(header), len(record), wanted)
        keys = keys_by_header[header]
        if keys is None:
            row = (number, (_INCOMPLETE,), (), ())
        else:
            cells = tuple([to_cell(fields[key]) for key in keys.wanted])
            others = tuple([to_text(fields[key]) for key in keys.others])
            row = (number, cells, keys.others, others)
        yield row
    if count == 1 and isinstance(row[1][0], Unreadable):
        holds_collections = any(isinstance(value, list | dict) for value in record.values())
        if holds_collections:
            raise _not_records(record)
    if not any(keys_by_header.values()):
        raise missing_columns(_flatten(first_record or {}), wanted.columns)
