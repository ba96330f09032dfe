"""What a launch prints: its own messages, and the log of each attempt."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from verlkit.launch.config import TrainerConfig
from verlkit.secret_names import is_secret_name

LAUNCH_FORMAT = 1
EVALUATION_FIELD = "mode=evaluation"
# verl prints its whole config, keys included, so nobody else may read what an attempt leaves.
PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700

_BLOCK_BYTES = 1 << 20
_SHORTEST_SECRET = 4  # hiding a shorter text everywhere would garble the output
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s]+)@")


def write_all(descriptor: int, content: bytes) -> None:
    """A closed terminal or a full disk loses the text, and never stops a training."""
    with suppress(OSError):
        while content:
            content = content[os.write(descriptor, content) :]


def open_private(path: Path, flags: int = 0) -> int:
    """For appending and reading. The file is made if it is missing."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | flags, PRIVATE_FILE)


@dataclass(frozen=True)
class Terminal:
    output: int
    errors: int

    def say(self, message: str) -> None:
        self.show_error(f"verlkit: {message}")

    def show_error(self, line: str) -> None:
        write_all(self.errors, os.fsencode(f"{line}\n"))

    def show(self, text: str) -> None:
        write_all(self.output, os.fsencode(text))


def secrets_in(config: TrainerConfig) -> list[str]:
    """The longest first, since one may hold another."""
    secrets = set()
    for key in config.values:
        for text in config.entries(key):
            secrets.update(_PASSWORD_IN_URL.findall(text))
            if is_secret_name(key) and not isinstance(config.get(key), bool):
                secrets.add(text)
    return sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)


class LogReader:
    """Reads a growing log through its descriptor, so that moving or deleting the file changes nothing."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._offset = 0
        self._unfinished_line = b""

    def new_lines(self) -> Iterator[str]:
        """Each with its line end. A progress bar's carriage return ends a line too."""
        while block := self._next_block():
            lines = (self._unfinished_line + block).splitlines(keepends=True)
            is_finished = lines[-1].endswith((b"\n", b"\r")) or len(lines[-1]) > _BLOCK_BYTES
            self._unfinished_line = b"" if is_finished else lines.pop()
            yield from map(os.fsdecode, lines)

    def _next_block(self) -> bytes:
        try:
            if os.fstat(self._descriptor).st_size < self._offset:  # someone has emptied the file
                self._offset = 0
            block = os.pread(self._descriptor, _BLOCK_BYTES, self._offset)
        except OSError:  # on NFS, another machine has deleted it
            return b""
        self._offset += len(block)
        return block


class AttemptLog:
    """The trainer writes to the file itself, so a closed terminal or pipe can neither block it nor cost a line."""

    def __init__(self, folder: Path, header: str, show_line: Callable[[str], None]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.stamp = _free_stamp(folder)
        self.path = folder / f"{self.stamp}.log"
        self.descriptor = open_private(self.path, os.O_EXCL)
        self._write_line(f"verlkit launch: format={LAUNCH_FORMAT} {header}")
        self._has_ended = threading.Event()
        self._echo = threading.Thread(target=self._show_lines, args=(show_line,), daemon=True)
        self._echo.start()

    def say(self, message: str) -> None:
        self._write_line(f"verlkit: {message}")

    def close(self, status: int, wait_seconds: float | None = None) -> None:
        """`wait_seconds` limits the wait for a terminal that takes no more output."""
        self._write_line(f"verlkit exit: status={status}")
        with suppress(OSError):
            self._find_again()
        self._has_ended.set()
        self._echo.join(wait_seconds)

    def _write_line(self, line: str) -> None:
        """On a line of its own, also after a progress bar."""
        with suppress(OSError):
            size = os.fstat(self.descriptor).st_size
            if size and os.pread(self.descriptor, 1, size - 1) != b"\n":
                line = f"\n{line}"
        write_all(self.descriptor, os.fsencode(f"{line}\n"))

    def _show_lines(self, show_line: Callable[[str], None]) -> None:
        reader = LogReader(self.descriptor)
        is_last_round = False
        while not is_last_round:
            is_last_round = self._has_ended.wait(0.1)
            for line in reader.new_lines():
                show_line(line)
        os.close(self.descriptor)

    def _find_again(self) -> None:
        """Follows a log that was moved. One that was compressed or deleted lacks its end, so it is written again."""
        if self.path.exists():
            return
        if os.fstat(self.descriptor).st_nlink:
            self.path = Path(f"/proc/self/fd/{self.descriptor}").resolve()
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(open_private(self.path), "wb") as copy:
            for line in LogReader(self.descriptor).new_lines():
                copy.write(os.fsencode(line))


def _free_stamp(folder: Path) -> str:
    while True:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        if not any(folder.glob(f"{stamp}.log*")):
            return stamp
        time.sleep(0.1)
