"""Starts two Ray nodes in the folder given, and prints the doctor's report. Run it in a network namespace."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.doctor.stand_ins import A2_BUSY, A3_IDLE, add_package, add_tool

ADDRESS = "127.0.0.1:6399"


def start_node(folder, table, mindspeed, *options):
    folder.mkdir()
    add_tool(folder, "npu-smi", table)
    add_package(folder, "mindspeed", mindspeed)
    (folder / "verlkit.py").write_text("raise ImportError('verlkit is not installed on this node')")
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": str(folder)}
    ray = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=0", "--object-store-memory=80000000"]
    node = subprocess.Popen([*ray, *options], env=environment, cwd=folder, stdout=subprocess.PIPE, text=True)
    nodes.append(psutil.Process(node.pid))
    assert any("Ray runtime started" in line for line in node.stdout)


if __name__ == "__main__":
    scratch, nodes = Path(sys.argv[1]), []
    os.environ |= {
        "RAY_TMPDIR": str(scratch),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.urandom(32).hex(),
        "RAY_ADDRESS": ADDRESS,
        "PYTHONUNBUFFERED": "1",
    }
    try:
        head = ["--head", "--port=6399", "--include-dashboard=false", "--node-ip-address=127.0.0.1"]
        start_node(scratch / "head", A3_IDLE, "0.18.0", *head)
        start_node(scratch / "worker", A2_BUSY, "0.16.0", f"--address={ADDRESS}", "--node-ip-address=127.0.0.2")
        doctor = [sys.executable, "-m", "verlkit", "doctor", "--cluster", "--quick", *sys.argv[2:]]
        status = subprocess.run(doctor, cwd=scratch).returncode
    finally:
        for process in [process for node in nodes for process in (node, *node.children(recursive=True))]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    sys.exit(status)
