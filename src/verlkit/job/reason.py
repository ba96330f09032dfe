"""Why settings do not work together: what the layout and batch arithmetic hands to the checker and the planner."""

from typing import NamedTuple


class Reason(NamedTuple):
    rule: str  # the name that `verlkit check` reports it under
    message: str  # the arithmetic, with real values
    settings: tuple[str, ...]  # what it rests on, likeliest culprit first: fields of a layout, or config keys
