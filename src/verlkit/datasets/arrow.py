"""Rows from Parquet and Arrow, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from verlkit.datasets.cells import Cell, Column, Row, Wanted, find_columns, missing_columns, to_cell, to_text

BATCH_ROWS = 4096


def open_parquet(path: Path) -> pq.ParquetFile:
    # Buffered reads keep memory flat in a file that is one huge row group.
    return pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType)


def member_type(kind: pa.DataType, name: str) -> pa.DataType:
    """The null type where there is no such field."""
    return kind.field(name).type if pa.types.is_struct(kind) and kind.get_field_index(name) >= 0 else pa.null()


def member(structs: pa.StructArray, name: str) -> pa.Array:
    """One field of each struct; null where the struct is, or has no such field."""
    if member_type(structs.type, name) == pa.null():
        return pa.nulls(len(structs))
    return structs.flatten()[structs.type.get_field_index(name)]


def _paths(schema: pa.Schema, columns: Sequence[Column]) -> list[tuple[str, ...]]:
    """The wanted columns, where `a.b` also names field b of the struct column a."""
    paths: list[tuple[str, ...]] = [(field.name,) for field in schema]
    paths += [(field.name, inner.name) for field in schema if pa.types.is_struct(field.type) for inner in field.type]
    header = [".".join(path) for path in paths]
    if (places := find_columns(header, columns)) is None:
        raise missing_columns(header, columns)
    return [paths[place] for place in places]


def lone_user_texts(chats: pa.Array) -> pa.Array | None:
    """The contents, if every chat is one user message: the usual case, and it needs no dict for each row."""
    if (
        is_list(chats.type)
        and all(is_text(member_type(chats.type.value_type, name)) for name in ("role", "content"))
        and chats.value_lengths().unique().to_pylist() == [1]
        and member(chats.flatten(), "role").unique().to_pylist() == ["user"]
    ):
        return member(chats.flatten(), "content")
    return None


def _is_plain(values: pa.Array) -> bool:
    """Whether `str` is all that each value needs."""
    return not values.null_count and (is_text(values.type) or pa.types.is_integer(values.type))


def _python_values(values: pa.Array) -> list[Any]:
    if values.type == pa.float32():  # widened as it is, 0.1 would become 0.10000000149
        values = values.cast(pa.string()).cast(pa.float64())
    return list(values.to_pylist())


def _cells(values: pa.Array) -> Iterable[Cell]:
    if (texts := lone_user_texts(values)) is not None:
        values = texts
    if _is_plain(values):
        return list(map(str, values.to_pylist()))
    return map(to_cell, _python_values(values))


def _holds_bytes(kind: pa.DataType) -> bool:
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return True
    if pa.types.is_dictionary(kind):
        return _holds_bytes(kind.value_type)
    return any(_holds_bytes(kind.field(place).type) for place in range(kind.num_fields))


def _other_places(schema: pa.Schema, wanted: Wanted) -> list[int]:
    """Columns of bytes, such as images, have no text to pass on."""
    paths = _paths(schema, wanted.columns)
    taken = [schema.names.index(path[0]) for path in paths if len(path) == 1]
    places = wanted.other_places(schema.names, taken)
    return [place for place in places if not _holds_bytes(schema.types[place])]


def _texts(values: pa.Array) -> list[str]:
    if _is_plain(values):
        return list(map(str, values.to_pylist()))
    return [to_text(value) for value in _python_values(values)]


def _batch_rows(batches: Iterable[pa.RecordBatch], wanted: Wanted) -> Iterator[Row]:
    first = 1
    for batch in batches:
        paths = _paths(batch.schema, wanted.columns)
        arrays = [member(batch[top], *inner) if inner else batch[top] for top, *inner in paths]
        cells = zip(*map(_cells, arrays), strict=True)
        places = _other_places(batch.schema, wanted)
        names = tuple(batch.schema.names[place] for place in places)
        other_columns = [_texts(batch.column(place)) for place in places]
        others = zip(*other_columns, strict=True) if places else repeat(())
        yield from zip(count(first), cells, repeat(names), others)
        first += len(batch)


def parquet_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    with open_parquet(path) as file:
        schema = file.schema_arrow
        needed = {top for top, *_ in _paths(schema, wanted.columns)}
        needed.update(schema.names[place] for place in _other_places(schema, wanted))
        in_order = sorted(needed, key=schema.names.index)
        yield from _batch_rows(file.iter_batches(BATCH_ROWS, columns=in_order), wanted)


def arrow_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    """The format of `datasets`' own cache and of its save_to_disk."""
    with pa.OSFile(str(path)) as file:
        yield from _batch_rows(pa.ipc.open_stream(file), wanted)
