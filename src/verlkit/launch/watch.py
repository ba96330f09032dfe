"""Watching a trainer for the faults that verl itself would outlive: a dead worker, and prompts that are lost."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from verlkit.launch.cluster import Cluster, last_line, ray_call_command
from verlkit.launch.config import TrainerConfig
from verlkit.launch.processes import Process, Processes, session_members
from verlkit.launch.progress import Progress
from verlkit.launch.ray_calls import WATCHING
from verlkit.launch.request import Request

# After a death, the trainer gets this long to fail by itself and print why.
DEATH_GRACE_SECONDS = 20
# Where Ray cannot be asked, its message may be of a harmless task, so a step gets longer to finish.
REPORTED_DEATH_SECONDS = 90
LOSING_STEPS = 3
# A trainer that replaces lost prompts never finishes a step if all are lost.
LOST_BATCHES_IN_ONE_STEP = 10


@dataclass(frozen=True)
class Stop:
    """Why the launcher ends an attempt."""

    reason: str
    is_death: bool = False


def _address_of_own_ray(session: int) -> str | None:
    """The trainer's own Ray takes a free port, and tells it to each process that it starts."""
    for member in session_members(session):
        with suppress(OSError):
            for word in Path(f"/proc/{member}/cmdline").read_bytes().split(b"\0"):
                if word.startswith(b"--gcs-address="):
                    return os.fsdecode(word.partition(b"=")[2])
    return None


class DeathWatch:
    """Asks Ray whether the job's workers live. Time alone never counts, so a slow step is safe."""

    def __init__(self, cluster: Cluster, processes: Processes, trainer: Process, stall_seconds: int) -> None:
        self._cluster = cluster
        self._processes = processes
        self._trainer = trainer
        self._patience = min(stall_seconds, REPORTED_DEATH_SECONDS)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._watcher: Process | None = None
        self._sought_at = 0.0
        self._noticed_at: float | None = None

    def death(self) -> str | None:
        """What Ray says has died."""
        has_answered = self._watcher is not None and self._watcher.poll() == 0
        return last_line(self._output) if has_answered else None

    def verdict(self, progress: Progress) -> Stop | None:
        if not self._watcher:
            self._start_watcher()
        is_watched = self._watcher is not None and self._watcher.poll() is None and last_line(self._output) == WATCHING
        death, seconds = self.death(), min(self._patience, DEATH_GRACE_SECONDS)
        if not death and progress.reported_death and not is_watched:
            death, seconds = "Ray reports that a worker has died, and no step has followed", self._patience
        if not death or progress.reached_end:  # workers often crash while Ray shuts them down
            self._noticed_at = None
            return None
        self._noticed_at = self._noticed_at or time.monotonic()
        if time.monotonic() - self._noticed_at < seconds:
            return None
        return Stop(f"{death}. verl would wait for it for ever, so this attempt ends.", is_death=True)

    def close(self) -> None:
        if self._watcher:
            self._processes.end(self._watcher, grace_seconds=0)
        self._output.close()

    def _start_watcher(self) -> None:
        if time.monotonic() - self._sought_at < 2:
            return
        self._sought_at = time.monotonic()
        cluster = self._cluster
        address = _address_of_own_ray(self._trainer.pid) if cluster.role == "alone" else cluster.address
        if address:
            whose_nodes = "ours" if cluster.role == "head" else "others"
            command = ray_call_command("watch", address, self._trainer.pid, whose_nodes)
            self._watcher = self._processes.start(command, cluster.environment, self._output, subprocess.DEVNULL)


class LossWatch:
    """verl logs the error of a prompt whose reward function or tool raises, and trains on without it."""

    def __init__(self, request: Request, config: TrainerConfig, say: Callable[[str], None]) -> None:
        self._say = say
        self._share = request.max_lost_share
        self._batch = config.whole_number("data.train_batch_size", 1)
        is_asynchronous = config.get("trainer.v1.trainer_mode", "sync") != "sync"
        refilling_keys = ("algorithm.filter_groups.enable", "trainer.v1.sampler.sync_refill_failed_groups")
        self._replaces_lost_prompts = is_asynchronous or any(map(config.get, refilling_keys))
        self._has_announced = False
        self._has_announced_tool = False

    def announce(self, progress: Progress, is_over: bool = False) -> None:
        """Waits for the first traceback, but for no longer than its step."""
        is_due = progress.first_loss or any(progress.lost_by_step) or (is_over and progress.lost_prompts)
        if is_due and not self._has_announced:
            self._has_announced = True
            cause = progress.first_loss or "an error; search the log for _run_prompt"
            self._say(f"warning: a prompt was lost to {cause}. verl goes on without it.")
        if progress.first_tool_error and not self._has_announced_tool:
            self._has_announced_tool = True
            self._say(f"warning: a tool raised, and the model got the error as its answer: {progress.first_tool_error}")

    def verdict(self, progress: Progress) -> Stop | None:
        self.announce(progress)
        if self._share >= 1:
            return None
        recent = progress.lost_by_step[-LOSING_STEPS:]
        if len(recent) == LOSING_STEPS and min(recent) > self._share * self._batch:
            losses = f"{LOSING_STEPS} steps in a row each lost at least {min(recent)} of {self._batch} prompts"
        elif self._replaces_lost_prompts and progress.lost_now > LOST_BATCHES_IN_ONE_STEP * self._batch:
            losses = f"one step has lost {progress.lost_now} prompts"
        else:
            return None
        cause = f" The first was lost to {progress.first_loss}." if progress.first_loss else ""
        return Stop(f"{losses}, so the run stops.{cause} Fix that, or raise MAX_LOST_SHARE (1 never stops a run).")


class StallWatch:
    """Only warns."""

    def __init__(self, seconds: int, say: Callable[[str], None]) -> None:
        self._seconds = seconds
        self._say = say
        self._step: int | None = None
        self._since = time.monotonic()

    def look(self, progress: Progress) -> None:
        if progress.step != self._step:
            self._step = progress.step
            self._since = time.monotonic()
        elif time.monotonic() - self._since >= self._seconds:
            self._since = time.monotonic()
            self._say(
                f"warning: no progress for {self._seconds} s (STALL_SECONDS): "
                "no step has finished, and the run may be hung"
            )
