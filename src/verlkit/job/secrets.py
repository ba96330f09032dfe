"""Keeping credentials, and terminal control codes, out of what is printed about a launch."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from verlkit.credentials.find import find_secrets, without
from verlkit.credentials.form import HIDDEN
from verlkit.credentials.named import value_at
from verlkit.secret_names import is_secret_name

LONG = 24
MIN_LENGTH = 6  # shorter values are everywhere in ordinary text

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@lru_cache(1 << 10)  # a script is read more than once, and recipes share their library
def secrets_in(text: str) -> tuple[str, ...]:
    content = _encoded(text)
    return tuple(_decoded(content[start:end]) for start, end in find_secrets(content))


class Secrets:
    """Hides what `sanitize` would remove. It also learns secret values, and hides them wherever they turn up."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._seen: set[tuple[str, str]] = set()

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        news = variables.items() - self._seen
        self._seen |= news
        self._add(value for name, value in news if is_secret_name(name) and value_at(_encoded(value), 0))
        self.learn_text("\n".join(f"{name}={value}" for name, value in news))

    def learn_text(self, text: str) -> None:
        self._add(secrets_in(text))

    def _add(self, values: Iterable[str]) -> None:
        for value in values:
            is_small_number = value.isdecimal() and len(value) < 8
            if len(value) >= MIN_LENGTH and not is_small_number:
                self._values.add(value)

    def hide_values(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            if value.isalpha() and value.islower():  # a plain word may also be part of a setting's name
                text = re.sub(rf"(?<![\w.]){re.escape(value)}(?!\w)", HIDDEN, text)
            else:
                text = text.replace(value, HIDDEN)
            if len(value) > LONG and value[:LONG] in text:  # a message may have cut it short
                text = re.sub(rf"{re.escape(value[:LONG])}[^\s'\"]*", HIDDEN, text)
        content = _encoded(text)
        return _decoded(without(content, find_secrets(content)))

    def hide(self, text: str) -> str:
        return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], self.hide_values(text))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _decoded(content: bytes) -> str:
    return content.decode(errors="surrogateescape")
