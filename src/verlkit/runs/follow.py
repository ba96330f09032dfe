"""Watching a run while it is being written."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from verlkit.errors import VerlkitError
from verlkit.runs.export import is_export
from verlkit.runs.logfile import MAX_LINE_BYTES, training_logs
from verlkit.runs.parse import LogParser
from verlkit.runs.run import Run
from verlkit.runs.summary import WINDOW, finite, mean
from verlkit.tables import number


def follow(path: Path, metric: str | None = None, wait: Callable[[], object] = lambda: time.sleep(1)) -> Iterator[str]:
    """A line for each new step of a log, or of a run folder's newest log, until the run ends."""
    if is_export(path) or path.suffix == ".gz" or not (path.is_file() or path.is_dir()):
        raise VerlkitError(f"cannot follow {path}: give a plain log or a run folder that exists")
    log, offset, shown = None, 0, -1
    while True:
        newest = training_logs(path)[-1]
        if newest != log or newest.stat().st_size < offset:  # the next attempt, or a log written anew
            log, offset, shown, parser = newest, 0, -1, LogParser(newest, metric)
        with newest.open("rb") as file:
            file.seek(offset)
            while lines := _whole_lines(file.read(MAX_LINE_BYTES)):
                parser.feed(lines)
                offset = file.seek(offset + len(lines))
        run = parser.result()
        for step in [step for step in run.training_steps() if step > shown][-WINDOW:]:
            yield _progress(run, step)
            shown = step
        if run.exit_status is None and not run.finished():
            wait()
        elif not (run.exit_status and path.is_dir() and _restarts(path, newest, wait)):
            return


def _whole_lines(data: bytes) -> bytes:
    return data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]


def _restarts(folder: Path, failed: Path, wait: Callable[[], object]) -> bool:
    """A launcher that restarts opens its next log within seconds."""
    for _ in range(5):
        if training_logs(folder)[-1] != failed:
            return True
        wait()
    return False


def _progress(run: Run, step: int) -> str:
    reward = finite(run.reward())
    recent = mean([value for earlier, value in reward.items() if earlier <= step][-WINDOW:])
    return "  ".join(
        [
            f"step {step}" + (f"/{run.planned_steps}" if run.planned_steps else ""),
            f"reward {number(reward.get(step), '.4f')}",
            f"last {WINDOW}: {number(recent, '.4f')}",
            number(run.metrics.curve("perf/throughput").get(step), ".1f", " tokens/s per device"),
            number(run.metrics.curve("timing_s/step").get(step), ".1f", " s"),
        ]
    )
