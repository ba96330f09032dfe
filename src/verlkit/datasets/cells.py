"""What every table reader shares: finding columns by name, and turning values into text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from verlkit.errors import InputError

BYTE_ORDER_MARK = "\ufeff"  # files joined with `cat` have one at the start of each part

Column = tuple[str, ...]  # the names that one column may go by, likeliest first


class Message(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a cell whose meaning is lost."""

    reason: str


Cell = str | tuple[Message, ...] | tuple[bytes, ...] | Unreadable  # text, a chat, or images
Row = tuple[int, tuple[Cell, ...]]  # the number by which the user finds the row, and the wanted cells


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


def find_columns(header: Sequence[str], columns: Sequence[Column]) -> list[int] | None:
    """Where each column is in `header`, or None if one is absent. Letter case and spacing only break ties."""
    places = []
    for names in columns:
        for name in names:
            matches = [place for place, title in enumerate(header) if title == name] or [
                place for place, title in enumerate(header) if _fold(title) == _fold(name)
            ]
            if len(matches) > 1:
                raise InputError(f"{len(matches)} columns are called {name!r}. Rename all but one")
            if matches and matches[0] in places:
                raise InputError(f"the column {name!r} cannot be both the prompt and the answer")
            if matches:
                places += matches
                break
        else:
            return None
    return places


def missing_columns(header: Iterable[str], columns: Sequence[Column]) -> InputError:
    titles = [title for title in header if title.strip()]
    if not titles:
        return InputError("it is empty, or has no named columns")
    if "\0" in titles[0]:
        return InputError("it is not UTF-8 text. If it is UTF-16, pass --encoding utf-16")
    absent = (" or ".join(map(repr, names)) for names in columns if find_columns(titles, [names]) is None)
    found = ", ".join(repr(title[:40]) for title in titles[:20])
    return InputError(f"no column is called {', and none '.join(absent)}. Its columns are {found}")


def to_cell(value: Any) -> Cell:
    match value:
        case str():
            return value
        case None | []:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if math.isnan(value) else format(Decimal(repr(value)), "f").removesuffix(".0")
        case Decimal():
            return format(value, "f")
        case [{"role": "user", "content": str(text)}]:
            return text
        case list() if all(isinstance(item, Mapping) and isinstance(item.get("bytes"), bytes) for item in value):
            return tuple(image["bytes"] for image in value)
        case list() if all(map(_is_message, value)):
            return tuple(Message(message["role"], message["content"]) for message in value)
        case list() | dict() | bytes():
            return Unreadable("a list or an object where text belongs")
    return str(value)


def _is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and isinstance(item.get("role"), str) and isinstance(item.get("content"), str)
