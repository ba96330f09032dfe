"""Runs the probe on every node of a Ray cluster that is already up."""

import json
import socket
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from verlkit.doctor import probe
from verlkit.doctor.probe import Facts
from verlkit.errors import VerlkitError

CONNECT_SECONDS = 5
START_SECONDS = 60  # for importing Ray, joining, and starting a worker on each node
PROBE_ROUNDS = 4  # a small node runs its probes a few at a time

# Ray retries a dead address for minutes and ends the process on some faults, so it too runs in a child.
_DRIVER = """
import json, sys
from verlkit.doctor.cluster import probe_nodes
answer = json.dumps(probe_nodes(*json.loads(sys.argv[1])))
"""


def _require_listener(address: str) -> None:
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port) or parts.scheme not in ("", "ray"):  # "local" would start a cluster
        raise VerlkitError(f"{address!r} is not a running cluster's address. Give HOST:PORT, ray://HOST:PORT or auto")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise VerlkitError(f"no Ray head answers at {address}: {error}. Check the address, and the firewall") from error


def probe_nodes(address: str, arguments: Sequence[Any], seconds: float) -> dict[str, Facts]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Nested, so that Ray sends its code instead of its name.
    def on_node(source: str, arguments: Sequence[Any]) -> Any:
        import os

        for name in [name for name, value in os.environ.items() if name.endswith("_VISIBLE_DEVICES") and not value]:
            del os.environ[name]  # Ray hides every device from a task that asks for none
        namespace: dict[str, Any] = {"__name__": "verlkit_probe"}
        exec(source, namespace)
        return namespace["gather"](*arguments)

    ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    nodes = sorted(ray.nodes(), key=lambda node: (node["NodeManagerHostname"], node["NodeManagerAddress"]))
    living = {node["NodeManagerAddress"] for node in nodes if node["Alive"]}
    nodes = [node for node in nodes if node["Alive"] or node["NodeManagerAddress"] not in living]  # some came back
    names = {node["NodeID"]: f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})" for node in nodes}
    shared = Counter(names.values())
    task = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(on_node)  # no resources, so a busy node answers too
    source = Path(probe.__file__).read_text()
    pending = {
        node["NodeID"]: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(source, arguments)
        for node in nodes
        if node["Alive"]
    }
    deadline, found = time.monotonic() + seconds, {}
    for node_id, name in names.items():
        try:
            waiting = max(0.1, deadline - time.monotonic())
            facts = (
                ray.get(pending[node_id], timeout=waiting) if node_id in pending else {"error": "Ray lists it as dead"}
            )
        except ray.exceptions.RayError as error:
            facts = {"error": str(error).strip().splitlines()[-1]}
        found[name if shared[name] == 1 else f"{name} {node_id[:8]}"] = facts
    ray.shutdown()
    return found


def gather_cluster(address: str, packages: Sequence[str], seconds: float, try_imports: bool) -> dict[str, Facts]:
    """The facts of each node by its name, or `error` for one that gave none."""
    _require_listener(address)
    node_seconds = START_SECONDS + seconds * (PROBE_ROUNDS if try_imports else 1)
    request = json.dumps([address, [packages, seconds, try_imports], node_seconds])
    result = probe.ask_python(_DRIVER, [request], node_seconds + START_SECONDS, {"RAY_USAGE_STATS_ENABLED": "0"})
    if "error" in result:
        raise VerlkitError(
            f"cannot join the Ray cluster at {address}: {result['error']}\n"
            "Run this on one of its nodes, with the same Ray and Python. If a recipe started the cluster, also set "
            "RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$RUN_DIR/.ray-token"
        )
    return dict(json.loads(result["answer"]))
