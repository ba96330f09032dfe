"""Removing secrets from a large log: Hyperscan finds the places at which the forms of credentials/ are tried."""

import string
from collections.abc import Iterator
from functools import cache

from verlkit.credentials.bare import TOKEN, bare_keys
from verlkit.credentials.find import FORMS, without
from verlkit.credentials.form import Span, run_start
from verlkit.credentials.named import NAME_END, named_values
from verlkit.runs.scan import Scanner

_NAME_INDEX = len(FORMS)
_TOKEN_CHARACTERS = f"{string.ascii_letters}{string.digits}_+/-".encode()
_STEP_BACK = 200

# A random token has pairs of characters that plain words lack, or else a very long run in one case.
# Each of these has a scanner of its own: together in one they take Hyperscan half as long again.
_ODD_PAIR = rb"(?:\d[A-Za-z]|[A-Za-z]\d|[A-Z][a-z][A-Z]|[a-z][A-Z][A-Z]|[A-Z][A-Z][a-z])"
_ODD_TOKEN = b"|".join(
    [
        _ODD_PAIR + rb"[\w+/-]{14}",
        _ODD_PAIR + rb"[\w+/-]*" + _ODD_PAIR,
        rb"[a-z]\d[a-z]{4}|[A-Z]\d[A-Z]{4}|[A-Z]{4}\d\d|[A-Z](?:[a-z]+[A-Z]){4}",
    ]
)
_SIGNS_OF_RANDOMNESS = (
    rb"(?:%s)[\w+/-]*(?:[^\w+/-]|\z)" % _ODD_TOKEN,
    rb"[a-z]{16}",
    rb"[A-Z]{16}",
)


def remove_secrets(block: bytes) -> tuple[bytes, set[bytes]]:
    """The block without its secrets, and those of them that their place gave away.

    Such a secret may stand elsewhere with nothing to show what it is.
    """
    spans = list(_given_away(block))
    secrets = {block[start:end] for start, end in spans}
    for scanner in _token_scanners():
        for start in _token_starts(block, scanner):
            spans += bare_keys(block, start)
    return without(block, spans), secrets


def _given_away(block: bytes) -> Iterator[Span]:
    tried = set()
    for start, index, end in _form_scanner().scan(block):
        if index == _NAME_INDEX:
            yield from named_values(block, end)
        elif (start, index) not in tried:
            tried.add((start, index))
            yield from FORMS[index].find(block, start)


def _token_starts(block: bytes, scanner: Scanner) -> Iterator[int]:
    """A hit ends inside its token, or one character after it."""
    token_end = 0
    for _, _, hit_end in scanner.scan(block):
        if hit_end <= token_end:
            continue
        start = hit_end - 1
        steps = _STEP_BACK
        while steps == _STEP_BACK:
            steps = start - run_start(block, start, _TOKEN_CHARACTERS, _STEP_BACK)
            start -= steps
        token = TOKEN.match(block, start)
        if token:
            token_end = token.end()
            yield start


@cache
def _form_scanner() -> Scanner:
    triggers = [*(form.trigger for form in FORMS), NAME_END]
    return Scanner(dict(enumerate(triggers)), with_starts=True, except_for=[_NAME_INDEX])


@cache
def _token_scanners() -> list[Scanner]:
    return [Scanner({0: sign}) for sign in _SIGNS_OF_RANDOMNESS]
