"""How large a share of its prompts a run lost, and where the first error was raised."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from verlkit.runs.parse import EXIT_LINE, LAUNCH_LINE, STEP_LINE
from verlkit.runs.run import REPLACED_PROMPT_KEYS, Run

MAX_LOST_SHARE = 0.1
MAX_LOST_PER_STEP = 0.1  # where the log does not tell the batch size

_STARTS_ANEW = re.compile(b"|".join((STEP_LINE, LAUNCH_LINE, EXIT_LINE)))


@dataclass(frozen=True)
class LostPrompts:
    count: int
    prompts: int | None  # all that were tried, if the log tells
    steps: int

    @property
    def is_large(self) -> bool:
        if self.prompts:
            return self.count / self.prompts > MAX_LOST_SHARE
        return self.count / max(self.steps, 1) > MAX_LOST_PER_STEP

    def __str__(self) -> str:
        if self.prompts:
            return f"{self.count} of {self.prompts} prompts ({self.count / self.prompts:.1%})"
        prompts = "1 prompt" if self.count == 1 else f"{self.count} prompts"
        return f"{prompts} in 1 step" if self.steps == 1 else f"{prompts} in {self.steps} steps"


def lost_in_all(run: Run) -> LostPrompts:
    """Of training and validation together: verl logs their errors alike."""
    steps = run.training_steps()
    prompts = _training_prompts(run, steps)
    if prompts is not None:
        prompts += len(run.validation_steps()) * (run.validation_size or 0)
    count = run.losses.total
    if prompts is not None and count > prompts:  # those of a step that never ended
        prompts = None
    return LostPrompts(count, prompts, len(steps))


def lost_in_training(run: Run) -> LostPrompts:
    """Of the steps that did not validate. A large validation set would otherwise hide what training lost."""
    steps = sorted(set(run.training_steps()) - set(run.validation_steps()))
    count = sum(run.losses.by_step.get(step, 0) for step in steps)
    return LostPrompts(count, _training_prompts(run, steps), len(steps))


def loss_warning(run: Run) -> str:
    about = "about " if run.losses.is_estimate else ""
    return f"a reward function or tool raised, and the run lost {about}{lost_in_all(run)}{_first_error(run)}"


def _training_prompts(run: Run, steps: list[int]) -> int | None:
    if not run.batch_size:
        return None
    prompts = len(steps) * run.batch_size
    for key in REPLACED_PROMPT_KEYS:
        curve = run.metrics.curve(key)
        replaced = (curve.get(step, 0) for step in steps)
        prompts += sum(int(count) for count in replaced if math.isfinite(count))
    return prompts


def _first_error(run: Run) -> str:
    from verlkit.runs.evidence import VAGUE_ERROR, collect_evidence  # slow to load, and most runs lose nothing

    # Only the lines around the first error are searched: a log of a million tracebacks would take minutes.
    lines = run.losses.first_error.splitlines(keepends=True)
    with NamedTemporaryFile(suffix=".log") as excerpt:
        excerpt.writelines(line for line in lines if not _STARTS_ANEW.search(line))
        excerpt.flush()
        evidence = collect_evidence(Path(excerpt.name))
    error = evidence.lost_rollout or evidence.sightings.get(VAGUE_ERROR)
    if error is None:
        return ": search the log for 'Error in _run_prompt'"
    if error.place is None:
        return f". The first error: {error.text}"
    return f". The first error, at {error.place}: {error.text}"
