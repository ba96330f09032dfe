"""Telling random characters from the names that programmers write.

letter_pairs.txt says how many bits each character costs after each other one in such names. A text is random when
it costs more that way than as characters drawn evenly from its alphabet.
"""

import math
import string
from functools import cache
from itertools import pairwise
from pathlib import Path

# All digits count as 0, and every other character that is no letter as _.
SYMBOLS = f"{string.ascii_letters}0_"
_DIGIT = SYMBOLS.index("0")
_SEPARATOR = SYMBOLS.index("_")
_SCORED_LENGTH = 200  # more would not change the verdict


def _symbol(byte: int) -> int:
    character = chr(byte)
    if character in string.digits:
        return _DIGIT
    return SYMBOLS.index(character) if character in SYMBOLS else _SEPARATOR


_TO_SYMBOLS = bytes(map(_symbol, range(256)))


def symbol_pairs(text: bytes) -> list[tuple[int, int]]:
    """Each symbol with the one before it. A separator stands before the first."""
    return list(pairwise((b"_" + text).translate(_TO_SYMBOLS)))


@cache
def _pair_costs() -> list[list[int]]:
    lines = Path(__file__).with_name("letter_pairs.txt").read_text(encoding="ascii").splitlines()
    rows = [line.split()[1] for line in lines if not line.startswith("#")]
    return [[int(digit, 16) for digit in row] for row in rows]


def randomness(text: bytes) -> float:
    """In bits: at 10, random characters are a thousand times likelier than a name to give `text`."""
    text = text[:_SCORED_LENGTH]
    costs = _pair_costs()
    digits = sum(map(text.count, string.digits.encode()))
    cost_as_name = sum(costs[before][symbol] for before, symbol in symbol_pairs(text)) + digits * math.log2(10)
    return cost_as_name - len(text) * math.log2(_alphabet_size(text, has_digits=digits > 0))


def _alphabet_size(text: bytes, has_digits: bool) -> int:
    if not text.isalnum():
        return 64
    letters = 26 if text.islower() or text.isupper() else 52
    return letters + 10 if has_digits else letters
