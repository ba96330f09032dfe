"""Sanitizing whole files, and finding what sanitizing would change."""

import getpass
import gzip
import socket
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from verlkit.credentials.phrases import MAX_KEY_FILE_BYTES
from verlkit.errors import VerlkitError
from verlkit.files import atomic_path
from verlkit.runs.logfile import read_blocks
from verlkit.runs.redact import Redactor

_OPENING_BLOCKS = 8  # a log names its hosts and users early, so one pass over the rest is usually enough
_MAX_JOINED_BLOCKS = 4


def local_redactor(names: Iterable[str] = ()) -> Redactor:
    """A redactor that knows this machine's and this user's names, and any others to be removed."""
    redactor = Redactor()
    host = socket.gethostname().encode()
    for name in (host, host.partition(b".")[0]):
        redactor.host(name)
    with suppress(KeyError, OSError):  # a container's user may have no name
        redactor.user(getpass.getuser().encode())
    for user in names:
        redactor.user(user.encode())
    return redactor


def sanitize_files(sources_and_targets: Sequence[tuple[Path, Path]], redactor: Redactor) -> None:
    """Write sanitized copies that share their placeholders. A target that ends in .gz is compressed."""
    for source, target in sources_and_targets:
        if target.exists() and not target.is_file():
            raise VerlkitError(f"{target} is not a regular file")
        if target.exists() and source.exists() and target.samefile(source):
            raise VerlkitError(f"{target} is the input itself: write the sanitized copy under another name")
        _learn_from(islice(_blocks(source), _OPENING_BLOCKS), redactor)
    for source, target in sources_and_targets:
        # A draft may hold a secret that is learned only later, so it lies in a folder that only the user can open.
        with atomic_path(target) as scratch, TemporaryDirectory(dir=scratch.parent, prefix=".partial-") as private:
            draft = Path(private, target.name)
            _write(source, draft, redactor)
            while redactor.hunt_learned_names():  # a name given late may stand bare in earlier lines
                _write(source, draft, redactor)
            draft.replace(scratch)


def learn_names(sources: Iterable[Path], redactor: Redactor) -> None:
    for source in sources:
        _learn_from(_blocks(source), redactor)


def unsanitized_lines(source: Path, redactor: Redactor) -> Iterator[tuple[int, str]]:
    """The number of each line that sanitizing changes, and the line as it should be."""
    learn_names([source], redactor)
    first = 1
    for block, redacted in redactor.redact(_blocks(source)):
        if redacted != block:
            pairs = zip(block.split(b"\n"), redacted.split(b"\n"), strict=True)
            for number, (before, after) in enumerate(pairs, first):
                if before != after:
                    yield number, after.decode(errors="replace")
        first += block.count(b"\n")


def _learn_from(blocks: Iterator[bytes], redactor: Redactor) -> None:
    for _ in redactor.redact(blocks):
        pass
    redactor.hunt_learned_names()


def _write(source: Path, target: Path, redactor: Redactor) -> None:
    with (
        target.open("wb") as file,
        # Without a name or a time, the same log gives the same bytes.
        gzip.GzipFile("", "wb", 6, file, mtime=0) if target.suffix == ".gz" else file as stream,
        ThreadPoolExecutor(1) as writer,  # one block is written while the next is searched
    ):
        written = writer.submit(stream.write, b"")
        for _, redacted in redactor.redact(_blocks(source)):
            written.result()
            written = writer.submit(stream.write, redacted)
        written.result()


def _blocks(source: Path) -> Iterator[bytes]:
    """Blocks that do not end inside a private key or a command of several lines."""
    if source.exists() and not source.is_file():
        raise VerlkitError(f"{source} is not a regular file; a pipe must be saved first, because it is read twice")
    blocks = read_blocks(source)
    for block in blocks:
        for _ in range(_MAX_JOINED_BLOCKS):
            if not _ends_too_soon(block):
                break
            block += next(blocks, b"")
        yield block


def _ends_too_soon(block: bytes) -> bool:
    key_start = block.rfind(b"-----BEGIN", -MAX_KEY_FILE_BYTES)
    ends_inside_key = key_start >= 0 and block.find(b"-----END", key_start) < 0
    return ends_inside_key or block.endswith((b"\\\n", b"\\\r\n"))
