"""The validation before and after training in verl 0.1, which prints it with pprint and never logs it.

From 0.2 on the same scores are in a step line too, and their keys begin with `val`.
"""

import re

from verlkit.runs.logfile import COLOUR

PRINTED_SCORES = rb"(?:Initial|Final) validation metrics: \{'test_score/"

# pprint breaks a long text into a string literal a line. Ray puts its prefix before each.
_LITERAL = re.compile(r"""(.*?)[ (]?(["'])(.*)\2\)?\s*$""")
_SCORE = re.compile(r"'(test_score/[^']*)': (?:[\w.]+\()?([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))\)?[,}]")


def printed_scores(excerpt: bytes) -> dict[str, float]:
    """From the lines that begin with the printed one. The keys are those that verl 0.1 gives its other validations."""
    lines = COLOUR.sub(b"", excerpt).decode(errors="replace").splitlines()
    text = ""
    process = None
    for line in lines:
        literal = _LITERAL.match(line)
        if literal is None:
            continue
        prefix = re.findall(r"pid=\d+", literal[1])
        if process is None:
            process = prefix
        if prefix == process:
            text += literal[3]
        if "}" in text:
            break
    return {f"val/{key}": float(value) for key, value in _SCORE.findall(text)}
