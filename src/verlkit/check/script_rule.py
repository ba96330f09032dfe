"""Rules that look at the script itself, and not at the Job that it launches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from verlkit.check.rule import Fault, Severity, Skipped


@dataclass(frozen=True)
class Unchecked(Skipped):
    """So much could not be examined that the launcher may not be called fine."""


@dataclass(frozen=True)
class ScriptRule:
    name: str
    severity: Severity
    check: Callable[..., Iterable[Fault | Skipped]]


SCRIPT_RULES: list[ScriptRule] = []  # called with the Capture and its Jobs
FAILURE_RULES: list[ScriptRule] = []  # called with the error that left nothing more to check
DEEP_RULES: list[ScriptRule] = []  # called with a Job, its Target and the session of `--deep`

Check = TypeVar("Check", bound=Callable[..., Any])


def script_rule(
    name: str, severity: Severity = "error", among: list[ScriptRule] = SCRIPT_RULES
) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        among.append(ScriptRule(name, severity, check))
        return check

    return register


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
