"""Choosing the root cause among the errors of a log."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from verlkit.errors import VerlkitError
from verlkit.runs.evidence import COMPLAINT, OWN_ERROR, VAGUE_ERROR, Evidence, Sighting, collect_evidence
from verlkit.runs.failures import known_failures
from verlkit.runs.logfile import attempt_logs, read_blocks
from verlkit.tables import printable

_INTERRUPTED_STATUS = 130
_UNKNOWN_REMEDY = "Start from the first error: later ones usually follow from it. `verlkit check` may find its reason."


@dataclass(frozen=True)
class Explanation:
    path: str
    outcome: Literal["finished", "no-error", "failed"]
    meaning: str
    cause: str | None = None  # an id of failures.toml; None for a healthy log and for an unknown failure
    line: int | None = None
    text: str | None = None
    place: str | None = None
    remedy: str | None = None
    restart_helps: bool | None = None
    source: str | None = None
    other_errors: list[Sighting] = field(default_factory=list)


def explain(path: Path) -> Explanation:
    """Why the run of a log, or the last attempt of a run folder, failed."""
    log = attempt_logs(path)[-1]
    if log.is_file() and not any(block.strip() for block in read_blocks(log)):
        raise VerlkitError(f"{log} is empty")
    evidence = collect_evidence(log)
    seen = sorted(evidence.sightings.values(), key=lambda sighting: sighting.line)
    errors = [sighting for sighting in seen if sighting.kind != COMPLAINT]
    # Workers often crash while Ray shuts them down, after the work is done.
    finished = evidence.exit_status == 0 or (evidence.reached_end and not evidence.exit_status and not evidence.fatal)

    if evidence.exit_status == _INTERRUPTED_STATUS:
        return _failure(log, "interrupted", evidence.sightings.get("interrupted"), errors)
    if culprit := evidence.divergence() if finished else _culprit(errors, evidence):
        return _failure(log, culprit.kind, culprit, [] if finished else errors)
    lost = [evidence.lost_rollout] if evidence.lost_rollout else []
    if finished:
        return Explanation(str(log), "finished", "The run finished.", restart_helps=False, other_errors=lost)
    if evidence.exit_status or evidence.fatal:
        culprit = evidence.lost_rollout or evidence.sightings.get(COMPLAINT)
        return _failure(log, culprit.kind if culprit else COMPLAINT, culprit, [])
    # Our launchers write their exit line unless they are killed.
    meaning = "The log shows no error and no end: the run is still going, or it was killed from outside."
    return Explanation(str(log), "no-error", meaning, restart_helps=evidence.launched or None, other_errors=lost)


def _culprit(errors: list[Sighting], evidence: Evidence) -> Sighting | None:
    """A known root; else an error that has a reason of its own; else the first consequence."""
    roles = {name: failure.role for name, failure in known_failures().items()}
    telling = [error for error in errors if error.kind != VAGUE_ERROR]
    roots = [
        error
        for error in telling
        if roles.get(error.kind) == "root" or (roles.get(error.kind) == "root-if-first" and error is telling[0])
    ]
    ranked = (
        [root for root in roots if root.steps_before == evidence.steps] or roots,
        [divergence] if (divergence := evidence.divergence()) else [],
        [error for error in errors if error.kind == OWN_ERROR],
        [error for error in telling if evidence.fatal or error.steps_before == evidence.steps],
        [error for error in errors if error.kind == VAGUE_ERROR],
    )
    return next((candidates[0] for candidates in ranked if candidates), None)


def _failure(log: Path, kind: str, culprit: Sighting | None, errors: list[Sighting]) -> Explanation:
    known = known_failures().get(kind)
    unknown = f"The failure is of an unknown kind; {'this is its first' if culprit else 'the log shows no'} error."
    return Explanation(
        path=str(log),
        outcome="failed",
        meaning=known.meaning if known else unknown,
        cause=known.id if known else None,
        line=culprit.line if culprit else None,
        text=culprit.text if culprit else None,
        place=culprit.place if culprit else None,
        remedy=known.remedy if known else _UNKNOWN_REMEDY,
        restart_helps=known.restart_helps if known else None,
        source=known.source if known else None,
        other_errors=[error for error in errors if error is not culprit and error.kind != VAGUE_ERROR],
    )


def describe(explanation: Explanation) -> str:
    """The explanation as a few lines of text."""
    where = f"{explanation.path}:{explanation.line}" if explanation.line else explanation.path
    if explanation.outcome != "failed":
        losses = (
            f"  warning: rollouts were lost to {lost.text} (line {lost.line})" for lost in explanation.other_errors
        )
        return "\n".join(map(printable, [f"{where}: no cause of failure. {explanation.meaning}", *losses]))
    details = {
        "error": explanation.text,
        "raised at": explanation.place,
        "remedy": explanation.remedy,
        "restart": {True: "can help", False: "will not help", None: "unknown"}[explanation.restart_helps],
        "also seen": ", ".join(
            f"{other.text[:60] if other.kind == OWN_ERROR else other.kind} (line {other.line})"
            for other in explanation.other_errors
        ),
        "see": explanation.source,
    }
    lines = [
        f"{where}: {explanation.cause or 'unknown'}: {explanation.meaning}",
        *(f"  {label:9}  {value}" for label, value in details.items() if value),
    ]
    return "\n".join(map(printable, lines))
