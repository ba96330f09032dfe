"""Side-by-side timing of whole commands, for `make bench`."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float


def measure(command: Sequence[object], runs: int = 3, before: Callable[[], object] = lambda: None) -> Timing:
    """Median wall time, and the peak memory of the largest process. A command that fails is an error."""
    seconds, peaks = [], []
    for _ in range(runs):
        before()
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdout  # a pipe, because grep stops at the first match when it writes to /dev/null
        while process.stdout.read(1 << 20):
            pass
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss / 1024)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return Timing(statistics.median(seconds), max(peaks))


def show(case: str, ours: Timing, other_name: str, other: Timing, target: str) -> None:
    print(
        f"{case}: {ours.seconds:.2f} s, {ours.peak_mib:.0f} MiB | {other_name}: {other.seconds:.2f} s, "
        f"{other.peak_mib:.0f} MiB | {other.seconds / ours.seconds:.1f}x (target: {target})",
        flush=True,
    )
