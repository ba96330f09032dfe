"""One launch at a time in a run folder, and in a folder of checkpoints."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from verlkit.errors import InputError
from verlkit.launch.context import LaunchContext
from verlkit.launch.log import Terminal

LOCK_NAME = ".lock"

_LOCK_WAIT_SECONDS = 3  # lets the guard of a killed launch finish


@contextmanager
def locked(context: LaunchContext, terminal: Terminal) -> Iterator[list[int]]:
    """Both folders, since several run folders can name one folder of checkpoints. Yields the locks' descriptors."""
    folders = {folder.resolve(): folder for folder in (context.request.run_dir, context.folder.path)}
    with ExitStack() as stack:
        descriptors = []
        for folder in folders.values():
            if context.config.evaluates_only and not os.access(folder / LOCK_NAME, os.W_OK):
                continue  # it makes no file, and may read another user's checkpoints
            try:
                folder.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context((folder / LOCK_NAME).open("ab"))
            except OSError as error:
                raise InputError(f"cannot write to {folder}. Set RUN_DIR to a folder that you can write to.") from error
            _take_lock(lock.fileno(), folder, terminal)
            descriptors.append(lock.fileno())
        yield descriptors


def _take_lock(descriptor: int, folder: Path, terminal: Terminal) -> None:
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                terminal.say(f"the file system of {folder} has no locks: take care not to launch into it twice")
                return
        time.sleep(0.1)
    raise InputError(f"{folder} is in use by another launch. Wait for it or stop it, or choose another RUN_DIR.")
