"""Finding logs, and reading them in blocks of whole lines so that memory does not grow with the file."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from verlkit.errors import VerlkitError

BLOCK_BYTES = 1 << 19  # small enough to stay in the processor's cache between reading and scanning
MAX_LINE_BYTES = 1 << 24
EXCERPT_BYTES = 1 << 16
COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")

_GZIP = b"\x1f\x8b"
_UNREADABLE = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text: convert it with `iconv -f UTF-16 -t UTF-8`",
    (b"PK\x03\x04", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd", _GZIP): "is an archive: unpack it, or use plain gzip",
}
_HEAD_BYTES, _MAX_CONTROL_RUNS = 2048, 16
_CONTROL_RUN = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]+")  # a crash can leave one long run of zeros in a log
_LOG_NAMES = (("*.log", "*.log.gz"), ("*.jsonl", "*.jsonl.gz"), ("*.out", "*.out.gz"))


def attempt_logs(path: Path) -> list[Path]:
    """The logs of one run, oldest first: a file by itself, or those of a run folder."""
    if not path.is_dir():
        return [path]
    for folder in (path / "logs", path):
        for patterns in _LOG_NAMES:
            if logs := [log for pattern in patterns for log in folder.glob(pattern) if log.is_file()]:
                return sorted(logs, key=_natural_order)
    raise VerlkitError(f"{path} holds no *.log file, and neither does {path / 'logs'}")


def training_logs(path: Path) -> list[Path]:
    """The attempts that make up a run's curve. Evaluations count only where there is nothing else."""
    logs = attempt_logs(path)
    if len(logs) == 1:  # it may be a pipe, which can be read only once
        return logs
    return [log for log in logs if not is_evaluation(log)] or logs


def is_evaluation(log: Path) -> bool:
    """Whether a launcher wrote this log for `trainer.val_only`."""
    first_block = next(read_blocks(log), b"")
    first_line = first_block.partition(b"\n")[0]
    return b"verlkit launch: " in first_line and b"mode=evaluation" in first_line.split()


def _natural_order(path: Path) -> list[str]:
    """Puts attempt-2 before attempt-10."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path.name.partition(".log")[0])]


def read_blocks(path: Path) -> Iterator[bytes]:
    """The bytes of a plain or gzipped log. Every block but the last ends at the end of a line."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            _refuse_other_formats(path, stream.peek(_HEAD_BYTES)[:_HEAD_BYTES])
            carried = b""
            while block := stream.read(BLOCK_BYTES):
                rest = stream.readline(MAX_LINE_BYTES)
                block, carried = b"".join((carried, block, rest)), b""
                if len(rest) == MAX_LINE_BYTES:  # progress bars redraw with \r alone
                    block, line_end, carried = block.rpartition(b"\r")
                    if len(carried) >= MAX_LINE_BYTES:
                        raise VerlkitError(f"{path} has a line longer than {MAX_LINE_BYTES >> 20} MiB: is it a log?")
                    block += line_end
                yield block
            if carried:
                yield carried
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise VerlkitError(f"{path} is a damaged gzip file ({error}): `zcat` recovers what is left") from error
    except OSError as error:
        raise VerlkitError(f"cannot read {path}: {error.strerror}") from error


def _refuse_other_formats(path: Path, head: bytes) -> None:
    for signatures, problem in _UNREADABLE.items():
        if head.startswith(signatures):
            raise VerlkitError(f"{path} {problem}")
    if len(_CONTROL_RUN.findall(head)) > _MAX_CONTROL_RUNS:
        raise VerlkitError(f"{path} is not text, so it is not a log")


class Excerpt:
    """The lines from some place in a log on, gathered from as many blocks as they span."""

    def __init__(self, block: bytes, offset: int) -> None:
        start = line_around(block, offset)[0]
        self.text = block[start : offset + EXCERPT_BYTES]

    def extend(self, block: bytes) -> None:
        missing = EXCERPT_BYTES - len(self.text)
        if missing > 0:
            self.text += block[:missing]


def line_around(block: bytes, offset: int) -> tuple[int, int]:
    """Start and end of the line that holds `offset`, without its newline."""
    end = block.find(b"\n", offset)
    return block.rfind(b"\n", 0, offset) + 1, len(block) if end < 0 else end
