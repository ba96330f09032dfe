"""Writing files whole or not at all, and where derived data is cached."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield an empty scratch file beside `target`, whose content `target` gets when the block succeeds.

    An existing file keeps its owner, group, mode, access list and hard links. The scratch file is renamed over it,
    which is atomic. Only where a rename would lose one of these is the finished content copied into the file instead.
    """
    target = target.resolve()  # write through a link rather than over it
    scratch = target.with_name(f".partial-{os.getpid()}-{target.name}")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {target}: it is not a regular file")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.unlink(missing_ok=True)
        # The old file may be private, so nobody else may read its successor until that has the same mode.
        scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    try:
        yield scratch
        if not _rename_over(scratch, target):
            _copy_into(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(target: Path, content: str | bytes) -> None:
    with atomic_path(target) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _rename_over(scratch: Path, target: Path) -> bool:
    """False where the new file cannot take the place of the old one."""
    if target.exists():
        old = target.stat()
        if old.st_nlink > 1 or not _take_owner(scratch, old):
            return False
        _copy_attributes(target, scratch)
        scratch.chmod(stat.S_IMODE(old.st_mode))  # last, since a change of owner clears the set-id bits
    try:
        scratch.replace(target)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False  # the file is mounted by itself, as `docker run -v FILE:FILE` does
    return True


def _take_owner(scratch: Path, old: os.stat_result) -> bool:
    new = scratch.stat()
    if (new.st_uid, new.st_gid) == (old.st_uid, old.st_gid):
        return True
    try:
        os.chown(scratch, old.st_uid, old.st_gid)
    except OSError:  # only root may give a file away
        return False
    return True


def _copy_attributes(source: Path, destination: Path) -> None:
    """Linux keeps an access list in an extended attribute. Many file systems have none."""
    if hasattr(os, "listxattr"):
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(destination, name, os.getxattr(source, name))


def _copy_into(scratch: Path, target: Path) -> None:
    try:
        with scratch.open("rb") as source, target.open("r+b") as destination:
            _reserve(destination.fileno(), scratch.stat().st_size)
            shutil.copyfileobj(source, destination)
            destination.truncate()
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from error


def _reserve(descriptor: int, size: int) -> None:
    """Grow the file first, so that a full disk shows while its old content is still whole."""
    old_size = os.fstat(descriptor).st_size
    if size > old_size and hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(descriptor, old_size, size - old_size)
        except OSError:
            os.ftruncate(descriptor, old_size)
            raise


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verlkit"
