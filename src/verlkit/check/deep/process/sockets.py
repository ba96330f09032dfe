"""The kernel keeps this process and its children from making a socket, so no library can start Ray or reach a host."""

import ctypes
import errno
import os

# From <seccomp.h>.
_ALLOW = 0x7FFF0000
_ERRNO = 0x00050000


def forbid_sockets() -> None:
    """Call it before any thread starts: only later threads inherit the filter."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ctypes.c_uint32(_ALLOW)))
    for name in (b"socket", b"socketpair"):
        number = library.seccomp_syscall_resolve_name(name)
        _check(library.seccomp_rule_add_array(context, ctypes.c_uint32(_ERRNO | errno.EPERM), number, 0, None))
    _check(library.seccomp_load(context))


def _check(status: int) -> None:
    if status:
        raise OSError(-status, f"the kernel refuses a seccomp filter: {os.strerror(-status)}")
