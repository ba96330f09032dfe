"""What a rule is. Its docstring is its page in the reference."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from verlkit.job.launch import Origin
from verlkit.job.view import Job
from verlkit.specs.devices import Device
from verlkit.specs.stacks import Stack

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Target:
    """Where the job is meant to run."""

    stack: Stack
    device: Device
    is_this_machine: bool = False  # true in a preflight, where a file that cannot be seen is an error


@dataclass(frozen=True)
class Fault:
    """What a rule yields. The checker adds the rule's name and finds the line."""

    message: str  # with the real values, and the keys as the user would type them
    fix: str
    keys: tuple[str, ...] = ()  # config keys it rests on, likeliest culprit first
    variable: str | None = None  # or the environment variable at fault
    origin: Origin | None = None  # or the place itself
    severity: Severity | None = None  # where it differs from the rule's


@dataclass(frozen=True)
class Skipped:
    """Something a rule could not examine here, such as a file on the cluster."""

    reason: str


JobCheck = Callable[[Job, Target], Iterable[Fault | Skipped]]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    check: JobCheck


JOB_RULES: list[Rule] = []


def rule(name: str, severity: Severity = "error") -> Callable[[JobCheck], JobCheck]:
    def register(check: JobCheck) -> JobCheck:
        JOB_RULES.append(Rule(name, severity, check))
        return check

    return register
