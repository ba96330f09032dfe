"""Rows from JSON and JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, TextIO

from verlkit.datasets.cells import BYTE_ORDER_MARK, Column, Row, Unreadable, find_columns, missing_columns, to_cell
from verlkit.errors import InputError

_VERBATIM = json.JSONDecoder(parse_int=str, parse_float=str)  # 1.50 stays 1.50


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict) for item in value)


def _records_in(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    match document:
        case {"columns": list(names), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            # pandas' "split", and W&B's tables
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    values = list(document.values())
    if len(values) > 1 and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(row.isdigit() for row in values[0]):  # pandas' default: column -> row number -> value
            return [{name: column[row] for name, column in document.items()} for row in values[0]]
        return values  # id -> record
    if values and all(_is_column(value) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    # One list of records under a name such as "data". A list of messages or images belongs to a single record.
    lists = [
        name
        for name, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and not value[0].keys() & {"role", "bytes"}
    ]
    if len(lists) > 1:
        raise InputError(f"it holds several lists of records ({', '.join(lists)}). Save each in a file of its own")
    return list(document[lists[0]]) if lists else [document]


def json_records(file: TextIO, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Each line of JSON Lines with its line number, or each record of one document with its position."""
    texts = (line.removeprefix(BYTE_ORDER_MARK).strip() for line in file)
    lines = ((number, text) for number, text in enumerate(texts, 1) if text)
    opening = list(islice(lines, 2))
    number = 1
    try:
        if len(opening) == 2 and all(text.startswith("{") for _, text in opening):
            for number, text in chain(opening, lines):
                yield number, decoder.decode(text)
        elif opening:
            file.seek(0)
            yield from enumerate(_records_in(decoder.decode(file.read())), 1)
    except json.JSONDecodeError as error:
        raise InputError(f"line {number + error.lineno - 1} is not JSON: {error.msg} (column {error.colno})") from error


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    nested = ((name, value) for name, value in record.items() if isinstance(value, dict))
    return record | {f"{name}.{inner}": item for name, value in nested for inner, item in value.items()}


def json_rows(file: TextIO, columns: Sequence[Column]) -> Iterator[Row]:
    places_by_header: dict[tuple[str, ...], list[int] | None] = {}
    for number, record in json_records(file, _VERBATIM):
        fields = _flatten(record) if isinstance(record, dict) else {}
        if (header := tuple(fields)) not in places_by_header:
            places_by_header[header] = find_columns(header, columns)
        if (places := places_by_header[header]) is None:
            yield number, (Unreadable("the record lacks the prompt or the answer"),) * 2
        else:
            yield number, tuple(to_cell(fields[header[place]]) for place in places)
    if not any(places_by_header.values()):
        raise missing_columns(next(iter(places_by_header), ()), columns)
