"""Keeping credentials, and terminal control codes, out of what is printed about a launch."""

import re
from collections.abc import Iterable, Mapping

HIDDEN = "<secret>"
LONG = 24
MIN_LENGTH = 6  # shorter values are everywhere in ordinary text

_NAME = (
    r"(?i:(?<!eos_)(?<!bos_)(?<!pad_)(?<!per_)(?<!stop_)token|(?:api|access|secret|private|auth|license)[_-]?key(?:_id)?"
    r"|secrets?|passw(?:or)?d|passphrase|credentials?|cookie|authorization|webhook(?:_url)?)"
    r"|[A-Z](?<!PROMPT)(?<!IMAGE)(?<!VIDEO)(?<!_FN)(?<!RESPONSE)(?<!METRIC)_KEY|[A-Z]_(?:PASS|PWD|PAT|AK|SK|AUTH|DSN)"
)
_SECRET_NAME = re.compile(rf"(?:{_NAME})$|(?i:secret|password|_token_\d)")
# `NAME=value`, `NAME: value` and `${NAME:-value}`, but not a value that is itself a variable.
_ASSIGNED = re.compile(rf"(?:{_NAME})[\"']?(?::-|:=|=|: )[\"'\\]*+(?![$<])([^\s\"'\\,;}}]+)")
_ELSEWHERE = re.compile(
    r"(?:://[^\s/:@]*:|(?i:bearer) |(?:wandb|swanlab) login (?:--relogin |-k )?|--(?:token|password|api-key)[ =])"
    r"(?![$<-])([^\s\"'@]+)|\b((?:hf_|gh[pousr]_|sk-|wandb_v1_)(?=\w*[A-Z\d])[\w-]{16,})"
)
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Secrets:
    """Learns secret values from wherever they are named, and hides them wherever they turn up."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._seen: set[tuple[str, str]] = set()

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        news = variables.items() - self._seen
        self._seen |= news
        self._add(value for name, value in news if _SECRET_NAME.search(name))
        self.learn_text("\n".join(value for _, value in news))

    def learn_text(self, text: str) -> None:
        self._add(_ASSIGNED.findall(text))
        self._add(map("".join, _ELSEWHERE.findall(text)))

    def _add(self, values: Iterable[str]) -> None:
        self._values.update(
            value
            for value in values
            if len(value) >= MIN_LENGTH and not re.fullmatch(r"\d{,7}|(?i:disabled|prompt)", value)
        )

    def hide_values(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            text = text.replace(value, HIDDEN)
            if len(value) > LONG and value[:LONG] in text:  # a message may have cut it short
                text = re.sub(rf"{re.escape(value[:LONG])}[^\s'\"]*", HIDDEN, text)
        return text

    def hide(self, text: str) -> str:
        return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], self.hide_values(text))
