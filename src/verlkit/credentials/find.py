"""Finding the secrets in a text."""

import re
from collections.abc import Iterable

from verlkit.credentials.bare import TOKEN, bare_keys
from verlkit.credentials.clients import CLIENT_FORMS
from verlkit.credentials.form import HIDDEN, Span
from verlkit.credentials.named import AFTER_NAME, MAX_NAME, NAME_END, named_values
from verlkit.credentials.phrases import PHRASE_FORMS

FORMS = (*CLIENT_FORMS, *PHRASE_FORMS)
_NAME_AND_SEPARATOR = re.compile(rb"(?<![\w.-])[\w.-]++" + AFTER_NAME)


def find_secrets(text: bytes) -> list[Span]:
    """For short texts. runs/secret_scan.py applies the same forms to a large log, with Hyperscan."""
    spans: list[Span] = []
    for form in FORMS:
        search = re.compile(form.trigger).search
        trigger = search(text)
        while trigger:
            spans += form.find(text, trigger.start())
            trigger = search(text, trigger.start() + 1)  # triggers may overlap
    for name in _NAME_AND_SEPARATOR.finditer(text):
        if re.search(NAME_END, name[0][-MAX_NAME:]):
            spans += named_values(text, name.end())
    for token in TOKEN.finditer(text):
        spans += bare_keys(text, token.start())
    return merged(spans)


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap or touch made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            earlier_start, earlier_end = result.pop()
            result.append((earlier_start, max(earlier_end, end)))
        else:
            result.append((start, end))
    return result


def without(text: bytes, spans: Iterable[Span]) -> bytes:
    kept = []
    position = 0
    for start, end in merged(spans):
        kept.append(text[position:start])
        position = end
    kept.append(text[position:])
    return HIDDEN.encode().join(kept)
