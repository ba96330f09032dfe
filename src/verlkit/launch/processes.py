"""Starting programs and ending them.

Each program gets a Linux session of its own. Whatever is in that session is ours to end, and nothing else is: no
process is ever found by name. Run as a file, this module is the guard that ends those sessions if the launcher is
killed, so it imports only the standard library.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
GRACE_SECONDS = 10
_GIVE_UP_SECONDS = 30  # a process that is stuck in a driver outlives SIGKILL

Process = subprocess.Popen[bytes]


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def raise_on_signals() -> None:
    """The first signal raises Interrupted. Later ones do nothing, so that the clean-up can finish."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise Interrupted(number)

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)


def exit_status(process: Process) -> int:
    """As a shell gives it: 128 and the signal's number for a process that was killed."""
    code = process.wait()
    return 128 - code if code < 0 else code


def session_members(session: int) -> list[int]:
    members = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            status = (folder / "stat").read_bytes()
        except OSError:  # it has ended since the listing
            continue
        state, _, _, its_session = status.rpartition(b") ")[2].split()[:4]
        if int(its_session) == session and state != b"Z":
            members.append(int(folder.name))
    return members


def _signal_session(session: int, number: int) -> bool:
    """Returns whether anything was left to signal."""
    members = session_members(session)
    for member in members:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(member, number)
    return bool(members)


def end_session(session: int, grace_seconds: float) -> None:
    kill_at = time.monotonic() + grace_seconds
    if grace_seconds and _signal_session(session, signal.SIGTERM):
        while session_members(session) and time.monotonic() < kill_at:
            time.sleep(0.1)
    while _signal_session(session, signal.SIGKILL) and time.monotonic() < kill_at + _GIVE_UP_SECONDS:
        time.sleep(0.1)


class Processes:
    """The programs of one launch. Leaving the `with` block ends those that still run."""

    def __init__(self, locks: Sequence[int] = ()) -> None:
        # The guard shares the locks, so that no new launch gets them while a killed one's trainer still writes.
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=locks,
            start_new_session=True,
        )
        self._running: list[Process] = []

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for process in reversed(self._running.copy()):
                self.end(process)
        finally:
            self._guard.communicate()

    def start(
        self, command: Sequence[str], environment: Mapping[str, str], output: int | IO[Any], errors: int | IO[Any]
    ) -> Process:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
        self._tell_guard(f"start {process.pid}")
        self._running.append(process)
        return process

    def end(self, process: Process, grace_seconds: float = GRACE_SECONDS) -> None:
        """Ends the process, and all that it started."""
        if process in self._running:
            end_session(process.pid, grace_seconds)
            process.poll()
            self._running.remove(process)
            self._tell_guard(f"end {process.pid}")

    def _tell_guard(self, line: str) -> None:
        assert self._guard.stdin
        with suppress(BrokenPipeError):  # someone has killed the guard, which is no reason to stop training
            self._guard.stdin.write(f"{line}\n".encode())


def _guard() -> None:
    """A launcher that gets SIGKILL cleans up nothing, but the kernel closes its end of our input."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sessions = set()
    for line in sys.stdin:
        event, session = line.split()
        if event == "start":
            sessions.add(int(session))
        else:
            sessions.discard(int(session))
    for running in sessions:
        end_session(running, grace_seconds=0)


if __name__ == "__main__":
    _guard()
