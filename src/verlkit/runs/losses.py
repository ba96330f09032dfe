"""Prompts that verl dropped because a reward function or a tool raised.

verl logs `Error in _run_prompt for uid=...` once for each failed rollout of a prompt, in training and in validation
alike, and goes on. A failure outside the rollouts is logged once for the prompt, without a uid.
"""

import math
import re
from dataclasses import dataclass, field

LOSS_LINE = rb"Error in _run_prompt(?::| for uid=)"

_FOLDED = re.compile(rb"\[repeated (\d{1,12})x across cluster\]")
_UID = re.compile(rb"[^\s\x1b]*")


@dataclass
class Losses:
    by_step: dict[int, int] = field(default_factory=dict)  # under the first step line that follows them
    after_last_step: int = 0
    is_estimate: bool = False  # Ray folded some lines, and their uids with them
    first_error: bytes = b""  # the log from the first loss on

    @property
    def total(self) -> int:
        return sum(self.by_step.values()) + self.after_last_step

    def before(self, step: int) -> "Losses":
        """Those of the steps that a later attempt did not make again."""
        kept = {earlier: count for earlier, count in self.by_step.items() if earlier < step}
        return Losses(kept, 0, self.is_estimate, self.first_error) if kept else Losses()

    def joined_with(self, later: "Losses") -> "Losses":
        by_step = dict(self.by_step)
        for step, count in later.by_step.items():
            by_step[step] = by_step.get(step, 0) + count
        after_last_step = self.after_last_step + later.after_last_step
        is_estimate = self.is_estimate or later.is_estimate
        return Losses(by_step, after_last_step, is_estimate, self.first_error or later.first_error)


class LossCounter:
    """Counts the prompts behind the error lines of one attempt."""

    def __init__(self) -> None:
        self.losses = Losses()
        # A step line can fall among the lines of one prompt, so the uids of the step before are kept too.
        self._uids: set[bytes] = set()
        self._earlier_uids: set[bytes] = set()
        self._shown_rollouts = 0
        self._shown_prompts = 0

    def read_error(self, rest_of_line: bytes, has_uid: bool) -> None:
        folded = _FOLDED.search(rest_of_line)
        if not has_uid:
            self.losses.after_last_step += int(folded[1]) if folded else 1
        elif folded:
            self._read_folded(int(folded[1]))
        else:
            self._read_rollout(rest_of_line)

    def end_step(self, step: int) -> None:
        losses = self.losses
        if losses.after_last_step:
            losses.by_step[step] = losses.by_step.get(step, 0) + losses.after_last_step
            losses.after_last_step = 0
            self._earlier_uids, self._uids = self._uids, set()

    def _read_rollout(self, rest_of_line: bytes) -> None:
        uid = _UID.findall(rest_of_line)[0]
        self._shown_rollouts += 1
        if uid not in self._uids and uid not in self._earlier_uids:
            self._uids.add(uid)
            self._shown_prompts += 1
            self.losses.after_last_step += 1

    def _read_folded(self, rollouts: int) -> None:
        """The line stands for this many, itself included. They are taken to fail as often a prompt as those shown."""
        rollouts_per_prompt = self._shown_rollouts / self._shown_prompts if self._shown_prompts else 1
        self.losses.after_last_step += math.ceil(rollouts / rollouts_per_prompt)
        self.losses.is_estimate = True
