"""Running one command under the filter, and answering its requests until it ends."""

import errno
import os
import resource
import select
import signal
import socket
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NoReturn, Protocol

from verlkit.job.capture.overlay import Changed, Overlay
from verlkit.job.capture.seccomp import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_SYMLINK_NOFOLLOW,
    NoConfinementError,
    Request,
    adopt_orphans,
    the_filter,
)
from verlkit.job.capture.trace import LimitError

MAX_SECONDS = 15
MAX_PROCESSES = 5_000
LIMITS = {
    resource.RLIMIT_AS: 1 << 30,
    resource.RLIMIT_FSIZE: 16 << 20,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_CPU: MAX_SECONDS,  # ends a busy loop even if this process is killed
}
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Every confined process inherits these. They are above the numbers that scripts choose.
RECORDS_DESCRIPTOR, ALIVE_DESCRIPTOR = 230, 231
PAGE = 4096


class World(Protocol):
    """What the confined processes see in place of the real one."""

    output: Path  # for standard output and standard error
    records: Path  # for RECORDS_DESCRIPTOR
    overlay: Overlay

    def file_to_write(self, pid: int, path: str, *, truncates: bool) -> Path: ...

    def file_to_read(self, pid: int, path: str) -> Changed | None:
        """None means the real file."""

    def runs_python(self, pid: int) -> bool:
        """Python opens every file with O_CLOEXEC, which the other programs use only for their libraries."""

    def may_run(self, pid: int, path: str, words: list[str], environment: dict[str, str]) -> bool:
        """If not, the shell takes the program for a script, and asks to read it."""


def run_confined(command: Sequence[str], environment: Mapping[str, str], directory: Path, world: World) -> int:
    """Returns the exit status, once the command and everything that it started have ended."""
    the_filter()
    with ExitStack() as cleanup:
        ours, theirs = map(cleanup.enter_context, socket.socketpair())
        alive, held = os.pipe()
        cleanup.callback(os.close, alive)
        adopt_orphans(True)
        cleanup.callback(adopt_orphans, False)
        if (leader := os.fork()) == 0:
            _become(command, environment, directory, world, theirs, held)
        try:
            os.close(held)
            theirs.close()
            complaint, listeners, *_ = socket.recv_fds(ours, PAGE, 1)
            if not listeners:
                raise NoConfinementError(complaint.decode())
            cleanup.callback(os.close, listeners[0])
            _supervise(listeners[0], alive, world)
        finally:
            status = _end_group(leader)
    return status


def _become(
    command: Sequence[str],
    environment: Mapping[str, str],
    directory: Path,
    world: World,
    channel: socket.socket,
    held: int,
) -> NoReturn:
    try:
        os.setsid()  # no terminal, and a process group that the filter lets nothing leave
        os.chdir(directory)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(world.output, os.O_WRONLY | os.O_APPEND), 1)
        os.dup2(1, 2)
        for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
            if int(name) > 2:
                with suppress(OSError):  # the listing's own descriptor
                    os.set_inheritable(int(name), False)
        os.dup2(os.open(world.records, os.O_WRONLY | os.O_APPEND), RECORDS_DESCRIPTOR)
        os.dup2(held, ALIVE_DESCRIPTOR)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores these two, and that is inherited
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        for kind, limit in LIMITS.items():
            with suppress(ValueError):  # it is lower already
                resource.setrlimit(kind, (limit, limit))
        socket.send_fds(channel, [b"confined"], [the_filter().enter()])
        os.execve(command[0], list(command), environment)
    except Exception as error:
        channel.sendmsg([str(error).encode()])
    finally:
        os._exit(127)


def _end_group(leader: int) -> int:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(leader, 0)[1])
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-leader, 0)
    return status


def _supervise(listener: int, alive: int, world: World) -> None:
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    poller.register(alive, select.POLLIN)
    deadline, processes = time.monotonic() + MAX_SECONDS, 0
    while (remaining := deadline - time.monotonic()) > 0:
        events = dict(poller.poll(remaining * 1000))
        if not events.get(listener, 0) & select.POLLIN:
            if events:
                return
            continue
        try:
            request = the_filter().receive(listener)
            if request.name == "execve":
                _answer_exec(request, world)
            elif request.name.startswith("open"):
                _answer_open(request, world)
            elif request.name.startswith(("rename", "unlink", "mkdir")):
                _answer_change(request, world)
            elif "stat" in request.name or "access" in request.name:
                _answer_lookup(request, world)
            elif (processes := processes + 1) > MAX_PROCESSES:
                raise LimitError(f"it starts more than {MAX_PROCESSES:,} processes")
            else:
                request.proceed()
        except (FileNotFoundError, ProcessLookupError):
            continue  # a signal took the request back
        except OSError as error:
            if error.errno != errno.EIO:  # reading a process that has just died
                raise NoConfinementError(f"supervising it failed: {error.strerror}") from error
    raise LimitError(f"it is still running after {MAX_SECONDS} s")


def _path(request: Request, folder: int, address: int) -> str:
    with closing(_Memory(request.pid)) as memory:
        path = memory.string(address)
    if not path.startswith("/"):
        base = "cwd" if folder & 0xFFFFFFFF == AT_FDCWD & 0xFFFFFFFF else f"fd/{folder}"
        path = f"{Path(f'/proc/{request.pid}/{base}').readlink()}/{path}"
    return os.path.normpath(path)


def _as_at_call(request: Request) -> tuple[int, ...]:
    """The arguments of an older call, such as `open`, in the order of its successor `openat`."""
    first, second, *rest = request.arguments
    if request.name == "rename":
        return AT_FDCWD, first, AT_FDCWD, second
    if request.name in ("stat", "lstat"):
        return AT_FDCWD, first, second, AT_SYMLINK_NOFOLLOW if request.name == "lstat" else 0
    if request.name in ("open", "access", "unlink", "mkdir"):
        return AT_FDCWD, first, second, *rest
    return request.arguments


def _answer_open(request: Request, world: World) -> None:
    folder, address, flags, *_ = _as_at_call(request)
    closes_on_exec = bool(flags & os.O_CLOEXEC)
    if closes_on_exec and not flags & WRITING and not world.runs_python(request.pid):
        return request.proceed()  # libraries and locales, which are most of the requests
    path = _path(request, folder, address)
    if flags & WRITING:
        seen: Changed | None = Changed(world.file_to_write(request.pid, path, truncates=bool(flags & os.O_TRUNC)))
    else:
        seen = world.file_to_read(request.pid, path)
    if seen is None:
        return request.proceed()  # the flags are in a register, so they cannot change after this look
    if seen.content is None:
        return request.fail(errno.ENOENT)
    descriptor = os.open(seen.content, flags & (WRITING | os.O_APPEND), 0o600)
    try:
        return request.give(descriptor, closes_on_exec)
    finally:
        os.close(descriptor)


def _answer_lookup(request: Request, world: World) -> None:
    """`stat` and `access`, which are behind tests such as `[ -f FILE ]`."""
    if not world.overlay.has_changes:
        return request.proceed()
    folder, address, *rest = _as_at_call(request)
    if "access" in request.name:
        flags, buffer = 0, None
    elif request.name == "statx":
        flags, buffer = rest[0], rest[2]
    else:
        flags, buffer = rest[1], rest[0]
    if flags & AT_EMPTY_PATH:
        return request.proceed()  # about a descriptor
    path = _path(request, folder, address)
    changed = world.overlay.find(path, follow_link=not flags & AT_SYMLINK_NOFOLLOW)
    if changed is None:
        return request.proceed()
    if changed.content is None:
        return request.fail(errno.ENOENT)
    if buffer is not None:
        with closing(_Memory(request.pid, os.O_WRONLY)) as memory:
            memory.write(buffer, the_filter().file_status(request.name, changed.content))
    return request.succeed()


def _answer_change(request: Request, world: World) -> None:
    """`rename`, `unlink` and `mkdir` never reach the real files."""
    folder, address, *rest = _as_at_call(request)
    path = _path(request, folder, address)
    if request.name.startswith("rename"):
        world.overlay.rename(path, _path(request, rest[0], rest[1]))
    elif request.name.startswith("unlink"):
        world.overlay.remove(path)
    else:
        world.overlay.make_folder(path)
    request.succeed()


def _answer_exec(request: Request, world: World) -> None:
    with closing(_Memory(request.pid)) as memory:
        path = memory.string(request.arguments[0])
        words, variables = (list(memory.strings(address)) for address in request.arguments[1:3])
    environment = {name: value for name, _, value in (variable.partition("=") for variable in variables)}
    if world.may_run(request.pid, path, words, environment):
        request.proceed()
    else:
        request.fail(errno.ENOEXEC)


class _Memory:
    """The memory of a process that waits for its answer."""

    def __init__(self, pid: int, flags: int = os.O_RDONLY) -> None:
        self._descriptor = os.open(f"/proc/{pid}/mem", flags)

    def close(self) -> None:
        os.close(self._descriptor)

    def write(self, address: int, content: bytes) -> None:
        os.pwrite(self._descriptor, content, address)

    def string(self, address: int) -> str:
        chunks: list[bytes] = []
        while not chunks or (chunks[-1] and b"\0" not in chunks[-1]):
            chunks.append(os.pread(self._descriptor, PAGE - address % PAGE, address))
            address += len(chunks[-1])
        return os.fsdecode(b"".join(chunks).partition(b"\0")[0])

    def strings(self, address: int) -> Iterator[str]:
        size = struct.calcsize("P")
        while address and (
            pointer := struct.unpack("P", os.pread(self._descriptor, size, address).ljust(size, b"\0"))[0]
        ):
            yield self.string(pointer)
            address += size
