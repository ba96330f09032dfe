"""One training run: the metrics of its steps, and what its logs say about how it began and ended."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

Curve = dict[int, float]  # by step, in ascending order

REWARD_KEYS = ("critic/rewards/mean", "critic/score/mean")
# A step that logs none of these only validated.
_TRAINING_KEYS = (*REWARD_KEYS, "timing_s/step", "perf/throughput", "actor/pg_loss", "actor/grad_norm", "train/loss")


class Metrics:
    """Values by key and step, in packed arrays: a long run has millions. The last value given for a step wins."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[array[int], array[float]]] = defaultdict(lambda: (array("q"), array("d")))

    def add(self, step: int, values: Iterable[tuple[str, float]]) -> None:
        for key, value in values:
            steps, column = self._columns[key]
            steps.append(step)
            column.append(value)

    def names(self) -> list[str]:
        return list(self._columns)

    def curve(self, key: str) -> Curve:
        if key not in self._columns:
            return {}
        by_step = dict(zip(*self._columns[key], strict=True))
        return {step: by_step[step] for step in sorted(by_step)}

    def steps(self, keys: Iterable[str]) -> list[int]:
        return sorted({step for key in keys if key in self._columns for step in self._columns[key][0]})

    def drop_from(self, first_dropped: int) -> None:
        for key, (steps, column) in list(self._columns.items()):
            del self._columns[key]
            for step, value in zip(steps, column, strict=True):
                if step < first_dropped:
                    self.add(step, [(key, value)])

    def extend(self, later: "Metrics") -> None:
        for key, (steps, column) in later._columns.items():
            self._columns[key][0].extend(steps)
            self._columns[key][1].extend(column)


@dataclass(frozen=True)
class Launch:
    """What the first line of a verlkit launcher's log states."""

    recipe: str
    device: str
    devices: int | None

    @property
    def status(self) -> str:
        return "rehearsed" if self.device == "cpu" else "measured"


@dataclass
class Run:
    path: str
    metrics: Metrics = field(default_factory=Metrics)
    chosen_reward: str | None = None  # a key to use in place of REWARD_KEYS
    launch: Launch | None = None
    planned_steps: int | None = None
    exit_status: int | None = None
    reached_end: bool = False  # the trainer printed its closing line
    crashed: bool = False  # a traceback follows the last step
    attempts: int = 1
    warnings: list[str] = field(default_factory=list)

    @property
    def reward_key(self) -> str | None:
        wanted = (self.chosen_reward,) if self.chosen_reward else REWARD_KEYS
        return next((key for key in wanted if key in self.metrics.names()), None)

    def reward(self) -> Curve:
        return self.metrics.curve(self.reward_key or "")

    def training_steps(self) -> list[int]:
        return self.metrics.steps(_TRAINING_KEYS) or self.metrics.steps([self.chosen_reward or ""])

    def finished(self) -> bool | None:
        """Whether the run did all that it planned; None when the log does not tell."""
        if self.exit_status or (self.launch and self.exit_status is None):
            return False
        if self.reached_end or self.exit_status == 0:
            return True
        if self.planned_steps is None:
            return False if self.crashed else None
        steps = self.training_steps()
        return bool(steps) and max(steps[-1], len(steps)) >= self.planned_steps

    def resume_with(self, later: "Run") -> None:
        """Join the next attempt. What this one did after the checkpoint was lost, so it is dropped."""
        earlier_steps, later_steps = self.training_steps(), later.training_steps()
        if earlier_steps and later_steps:
            if later_steps[0] <= earlier_steps[0]:
                self.warnings = [f"{later.path} starts over at step {later_steps[0]}: the logs before it are left out"]
            self.metrics.drop_from(later_steps[0])
        self.metrics.extend(later.metrics)
        if later_steps or not earlier_steps:  # an attempt that trained nothing says nothing of where the steps ran
            self.launch = later.launch
        self.planned_steps = later.planned_steps or self.planned_steps
        self.exit_status, self.reached_end, self.crashed = later.exit_status, later.reached_end, later.crashed
        self.attempts += later.attempts
        self.warnings += later.warnings
