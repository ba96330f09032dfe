"""`# verlkit: ignore[rule, ...]` comments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from verlkit.job.capture.script import Script

_COMMENT = re.compile(r"#\s*verlkit:?\s*(?:ignore|disable)(-file)?\s*[\[=: ]\s*([\w-]+(?:\s*,\s*[\w-]+)*)")


@dataclass(frozen=True)
class Suppression:
    rule: str
    line: int  # of the comment
    covers: range


def suppressions(script: Script) -> Iterator[Suppression]:
    """A comment covers its own line or, on a line by itself, all of the next command or array element."""
    if b"verlkit" not in script.content:
        return
    for number, text in enumerate(script.lines, 1):
        if not (comment := _COMMENT.search(text)):
            continue
        first = last = number
        if comment[1]:
            first, last = 1, len(script.lines)
        elif not text[: comment.start()].strip():
            following = range(number + 1, len(script.lines) + 1)
            start = next((line for line in following if not re.match(r"\s*(#|$)", script.line(line))), number)
            last = script.end_of_statement_from(start)
        for rule in comment[2].split(","):
            yield Suppression(rule.strip(), number, range(first, last + 1))
