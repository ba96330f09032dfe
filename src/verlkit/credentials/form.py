"""What every way of writing a credential has in common."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

HIDDEN = "<secret>"

Span = tuple[int, int]  # start and end

WORD_START = rb"(?:(?<![A-Za-z0-9])|(?<=\dm)|(?<=\\[nrt]))"  # also after a colour code or an escaped line end
COLOUR = rb"(?:\x1b\[[\d;]*m)*"


@dataclass(frozen=True)
class Form:
    """`find` is given the text and the offset at which `trigger` starts to match.

    Both Python and Hyperscan search for the trigger, so it has no look-around and no back-reference.
    """

    trigger: bytes
    find: Callable[[bytes, int], Iterable[Span]]


def pattern_form(trigger: bytes, pattern: bytes, accept: Callable[[bytes], bool] = bool) -> Form:
    """A form whose secret is group 1 of `pattern`, which is matched at the start of the trigger."""

    def find(text: bytes, start: int) -> Iterator[Span]:
        match = re.compile(pattern, re.MULTILINE).match(text, start)  # compiled on first use: check starts sooner
        if match and accept(match[1]):
            yield match.span(1)

    return Form(trigger, find)


def run_start(text: bytes, offset: int, characters: bytes, longest: int) -> int:
    """Where the run of `characters` that reaches `offset` starts."""
    earliest = max(0, offset - longest)
    return earliest + len(text[earliest:offset].rstrip(characters))
