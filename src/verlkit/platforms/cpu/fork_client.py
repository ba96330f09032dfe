"""What Ray runs in place of a new Python worker: asks the fork server for one, and lives as long as it does.

Run as a file with `python -S`, so it imports next to nothing.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ["VERLKIT_FORK_SERVER"])
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        request = {"arguments": sys.argv[1:], "environment": dict(os.environ), "directory": os.getcwd()}  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")
        server.recv(1)
