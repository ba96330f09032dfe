"""Ray workers forked from a process that has already imported torch and verl.

A job starts some ten workers, mostly one after another, and each would spend seconds on the same imports.
"""

import gc
import json
import os
import runpy
import shlex
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import NoReturn

# For Ray's `runtime_env.py_executable`.
WORKER_COMMAND = shlex.join([sys.executable, "-S", "-P", str(Path(__file__).with_name("fork_client.py"))])


def start(private_folder: Path) -> None:
    """Fork the server off this process, which must not have started Ray yet. Ray nodes started later will use it."""
    address = os.environ["VERLKIT_FORK_SERVER"] = str(private_folder / "fork.sock")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        gc.freeze()  # verl collects garbage often; this spares it the modules, and keeps their pages shared
        sys.stdout.flush()
        if os.fork():
            return
        client = _fork_for_each_client(listener)
    _become_worker(client)


def _fork_for_each_client(listener: socket.socket) -> socket.socket:
    """Returns in each new worker, never in the server, which ends when its parent has."""
    parent = os.getppid()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    while os.getppid() == parent:
        try:
            client, _ = listener.accept()
        except TimeoutError:
            continue
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return client
        client.close()
    os._exit(0)


def _become_worker(client: socket.socket) -> NoReturn:
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    request = json.loads(client.makefile().readline())
    os.environ.update(request["environment"])
    os.chdir(request["directory"])
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = request["arguments"]
    threading.Thread(target=_end_with, args=(client,), daemon=True).start()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)  # the stack above belongs to the process that this one was forked from


def _end_with(client: socket.socket) -> NoReturn:
    """Ray may end a worker by ending the process that it started."""
    client.recv(1)
    os._exit(1)
