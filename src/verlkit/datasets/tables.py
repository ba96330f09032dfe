"""Rows from a file of any supported kind. Nothing is parsed as a number, so `007` stays `007`."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from verlkit.datasets.arrow import arrow_rows, parquet_rows
from verlkit.datasets.cells import Column, Row, Unreadable, find_columns, missing_columns, to_cell
from verlkit.errors import InputError, VerlkitError

SUFFIXES = (".parquet", ".arrow", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".txt")
HEADER_WITHIN_ROWS = 50
MAX_CELL_CHARACTERS = 10_000_000
SEPARATORS = ",\t;|"

_VERBATIM_JSON = json.JSONDecoder(parse_int=str, parse_float=str)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading `path` into an error that names it."""
    try:
        yield
    except (InputError, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "the expected").upper()
        raise InputError(f"{path} is not {encoding} text. Save it as UTF-8") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a table") from error
    except OSError as error:
        raise VerlkitError(f"cannot read {path}: {error.strerror or error}") from error


def read_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    suffix = path.suffix.lower()
    with naming(path):
        if suffix not in SUFFIXES:
            raise InputError(f"cannot read this kind of file. Save it as one of {', '.join(SUFFIXES)}")
        if suffix == ".parquet":
            yield from parquet_rows(path, columns)
        elif suffix == ".arrow":
            yield from arrow_rows(path, columns)
        else:
            with path.open(encoding="utf-8-sig") as file:
                yield from (_json_rows if "json" in suffix else _separated_rows)(file, columns)


def json_records(file: TextIO, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Numbered records of JSON Lines, or of one document that is, or wraps, a list."""
    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    opening = list(islice(lines, 2))
    number = 1
    try:
        if len(opening) == 2 and opening[0][1].strip()[0] + opening[0][1].strip()[-1] == "{}":
            for number, line in chain(opening, lines):
                yield number, decoder.decode(line.rstrip())
        elif opening:
            file.seek(0)
            yield from enumerate(_unwrap(decoder.decode(file.read())), 1)
    except json.JSONDecodeError as error:
        line_number = number + error.lineno - 1
        raise InputError(f"line {line_number} is not JSON: {error.msg} (column {error.colno})") from error


def _unwrap(document: Any) -> list[Any]:
    return document if isinstance(document, list) else [document]


def _json_rows(file: TextIO, columns: Sequence[Column]) -> Iterator[Row]:
    for number, record in json_records(file, _VERBATIM_JSON):
        header = list(record)
        if (places := find_columns(header, columns)) is None:
            raise missing_columns(header, columns)
        yield number, tuple(to_cell(record[header[place]]) for place in places)


def _separated_rows(file: TextIO, columns: Sequence[Column]) -> Iterator[Row]:
    raise InputError("only JSON, Parquet and Arrow files can be read")
