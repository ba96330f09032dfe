"""Removing secrets from a large log: Hyperscan finds the places at which the forms of credentials/ are tried."""

from functools import cache

from verlkit.credentials.bare import TOKEN_END, bare_keys, token_start
from verlkit.credentials.find import FORMS, without
from verlkit.credentials.form import Span
from verlkit.credentials.named import NAME_END, named_values
from verlkit.runs.scan import Scanner


@cache
def _form_scanner() -> Scanner:
    return Scanner({index: form.trigger for index, form in enumerate(FORMS)}, with_starts=True)


@cache
def _token_scanner() -> Scanner:
    return Scanner({0: TOKEN_END})


@cache
def _name_scanner() -> Scanner:
    return Scanner({0: NAME_END})


def remove_secrets(block: bytes) -> tuple[bytes, set[bytes]]:
    """The block without its secrets, and those of them that only their place gave away.

    Such a secret may stand elsewhere with nothing to show what it is.
    """
    spans: list[Span] = []
    for start, index in {(start, index) for start, index, _ in _form_scanner().scan(block)}:
        spans += FORMS[index].find(block, start)
    for _, _, end in _name_scanner().scan(block):
        spans += named_values(block, end)
    given_away = {block[start:end] for start, end in spans}
    for _, _, end in _token_scanner().scan(block):
        spans += bare_keys(block, token_start(block, end))
    return without(block, spans), given_away
