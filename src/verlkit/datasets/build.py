"""Arrow arrays made from buffers. `pyarrow.array` imports pandas, which takes longer than converting all of GSM8K."""

from array import array
from collections.abc import Iterable, Sequence, Sized
from itertools import accumulate

import pyarrow as pa


def _offsets(items: Iterable[Sized]) -> pa.Buffer:
    return pa.py_buffer(array("i", accumulate(map(len, items), initial=0)))


def integers(values: Sequence[int]) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(array("q", values))])


def blobs(values: Sequence[bytes]) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(values), [None, _offsets(values), pa.py_buffer(b"".join(values))])


def texts(values: Iterable[str]) -> pa.Array:
    values = list(values)
    try:
        encoded = list(map(str.encode, values))
    except UnicodeEncodeError:  # JSON can spell half of a character, and UTF-8 cannot
        encoded = [value.encode(errors="backslashreplace") for value in values]
    return blobs(encoded).view(pa.string())


def structs(**fields: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))


def lists(groups: Sequence[Sized], items: pa.Array) -> pa.Array:
    """`items`, cut into lists as long as each of `groups`."""
    return pa.Array.from_buffers(pa.list_(items.type), len(groups), [None, _offsets(groups)], children=[items])
