"""Rows from a file of any supported kind. Nothing is parsed as a number, so `007` stays `007`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from verlkit.datasets.arrow import arrow_rows, parquet_rows
from verlkit.datasets.cells import Row, Wanted
from verlkit.datasets.damage import mark_damage
from verlkit.datasets.records import json_rows
from verlkit.datasets.separated import Quotes, separated_rows
from verlkit.datasets.workbooks import workbook_rows
from verlkit.errors import InputError, VerlkitError

SUFFIXES = (".parquet", ".arrow", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".txt")  # best first


@contextmanager
def naming(path: Path, encoding_advice: str = "Save it as UTF-8") -> Iterator[None]:
    """Turn whatever goes wrong in reading `path` into an error that names it."""
    try:
        yield
    except (InputError, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: {error}. {encoding_advice}") from error
    except (OverflowError, ValueError) as error:  # such as a date after the year 9999
        raise InputError(f"{path} holds a value that cannot be read: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a table") from error
    except OSError as error:
        kind = VerlkitError if error.errno else InputError  # Arrow reports damage as an OSError without a number
        raise kind(f"cannot read {path}: {error.strerror or error}") from error


@dataclass(frozen=True)
class Table:
    path: Path
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    quotes: Quotes = "auto"
    trust_answers: bool = False  # keep those that look like a spreadsheet's damage

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        suffix = self.path.suffix.lower()
        with naming(self.path, "Save it as UTF-8, or name its encoding, as in --encoding gb18030, cp1252 or utf-16"):
            if suffix not in SUFFIXES:
                raise InputError(f"expected a file whose name ends in one of {', '.join(SUFFIXES)}")
            if suffix == ".parquet":
                yield from parquet_rows(self.path, wanted)
            elif suffix == ".arrow":
                yield from arrow_rows(self.path, wanted)
            elif suffix == ".xlsx":
                yield from workbook_rows(self.path, wanted, self.sheet)
            elif "json" in suffix:
                with self.path.open(encoding=self.encoding) as file:
                    yield from json_rows(file, wanted)
            else:
                with self.path.open(encoding=self.encoding) as file:
                    rows = separated_rows(file, wanted, self.quotes)
                    yield from rows if self.trust_answers else mark_damage(rows)
