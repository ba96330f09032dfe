"""The parts of cluster start-up that must talk to Ray. Needs only what verl installs; cluster.sh calls it."""

import hashlib
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

RESULT_KEY = b"verlkit_result"
RANK_RESOURCE = "verlkit_rank_"


def fail(message: str) -> NoReturn:
    sys.exit(f"verlkit: error: {message}")


def wait_until(ready: Callable[[], object], deadline: float) -> bool:
    while not ready():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=2).close()
    except OSError:
        return False
    return True


def locate(master: str) -> None:
    """Prints the head's address, this node's address on the route to it, and that address's interface."""
    import psutil

    try:
        head = socket.gethostbyname(master)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((head, 1))  # sends nothing
            own = route.getsockname()[0]
    except OSError as error:
        fail(f"MASTER_ADDR ({master}) cannot be reached from this node: {error}. Give the IPv4 address of node 0.")
    interfaces = psutil.net_if_addrs()
    print(head, own, next(name for name in interfaces if any(entry.address == own for entry in interfaces[name])))


def run_ray(*arguments: str) -> None:
    """Ray's command line, less the client server: a door for remote code on a fixed port, which no option shuts."""
    from ray._private.node import Node
    from ray.scripts.scripts import cli

    Node.start_ray_client_server = lambda _: None
    cli(arguments)


def await_head(address: str, seconds: str, token: str) -> None:
    deadline = time.monotonic() + int(seconds)
    if not wait_until(lambda: is_listening(address), deadline):
        fail(f"no head answered at {address} in {seconds} s (JOIN_SECONDS). Is node 0 launched, and the port open?")
    if token and not wait_until(Path(token).exists, min(deadline, time.monotonic() + 90)):
        fail(f"the head is up, but this node does not see {token}. RUN_DIR must be one folder that all nodes share.")


def fingerprint(name: str) -> str:
    """Cheap, yet different for another model or data set: sizes, and both ends of each file."""
    path = Path(name)
    if not path.exists():
        return "missing"
    digest = hashlib.sha256()
    for file in sorted(entry for entry in path.iterdir() if entry.is_file()) if path.is_dir() else [path]:
        with file.open("rb") as stream:
            size = file.stat().st_size
            digest.update(f"{file.name} {size}".encode() + stream.read(4096))
            stream.seek(max(0, size - 4096))
            digest.update(stream.read())
    return digest.hexdigest()


def look_from_each(nodes: list[Any], paths: tuple[str, ...]) -> list[Any] | None:
    """What each node sees at the paths, or None if one does not answer: Ray lists a dead node for a while."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    look = ray.remote(num_cpus=0, max_retries=0)(lambda: [fingerprint(path) for path in paths])
    strategies = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    try:
        return list(
            ray.get([look.options(scheduling_strategy=strategy).remote() for strategy in strategies], timeout=20)
        )
    except ray.exceptions.RayError:
        return None


def name_of(node: Any) -> str:
    ranks = [name.removeprefix(RANK_RESOURCE) for name in node["Resources"] if name.startswith(RANK_RESOURCE)]
    return f"node {''.join(ranks) or node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def describe_shortfall(nodes: list[Any], resource: str, node_count: int, per_node: int, free: float) -> str:
    joined = {name for node in nodes for name in node["Resources"]}
    absent = [str(rank) for rank in range(node_count) if f"{RANK_RESOURCE}{rank}" not in joined]
    who = f"Missing: NODE_RANK {', '.join(absent)}. " if 0 < len(absent) < node_count else ""
    return (
        f"{len(nodes)} of {node_count} nodes with {per_node} {resource} devices each have joined, and {free:g} of "
        f"{node_count * per_node} devices are free. {who}Launch the same command on every node, with a RUN_DIR that "
        "they share, and see what those nodes print."
    )


def gather(address: str, head: str, seconds: str, resource: str, node_count: str, per_node: str, *paths: str) -> None:
    """Waits until every device is there and free, then confirms that all nodes see the same files."""
    import psutil
    import ray

    def head_answers() -> bool:
        if not psutil.pid_exists(int(head)):
            fail("Ray's head stopped as it was starting; its output is in RUN_DIR/nodes/0.log.")
        return ":" not in address or is_listening(address)

    deadline = time.monotonic() + int(seconds)
    if not wait_until(head_answers, deadline):
        fail(f"no Ray head answered at {address} in {seconds} s (JOIN_SECONDS).")
    while not ray.is_initialized():
        try:
            ray.init(address, log_to_driver=False, logging_level="error")
        except (ConnectionError, RuntimeError) as error:  # this machine's own node may still be starting
            if time.monotonic() > deadline or not head_answers():
                fail(f"cannot join Ray at {address}: {error}")
            ray.shutdown()
            time.sleep(1)
    while True:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource, 0) >= int(per_node)]
        free = ray.available_resources().get(resource, 0)
        complete = len(nodes) >= int(node_count) and free >= int(node_count) * int(per_node)
        if complete and (views := look_from_each(nodes, paths)):
            break
        if time.monotonic() > deadline:
            shortfall = describe_shortfall(nodes, resource, int(node_count), int(per_node), free)
            fail(f"gave up after {seconds} s (JOIN_SECONDS): {shortfall}")
        time.sleep(1)
    expected = [fingerprint(path) for path in paths]
    if differences := [
        f"{path} is {'missing' if seen == 'missing' else 'different'} on {name_of(node)}"
        for node, view in zip(nodes, views, strict=True)
        for path, seen, wanted in zip(paths, view, expected, strict=True)
        if seen != wanted
    ]:
        fail(f"{'; '.join(differences)}. All nodes must share RUN_DIR, and have the same model and data at one path.")
    print(f"verlkit: all {len(nodes)} nodes have joined, and see the same RUN_DIR, model and data")


def await_loss(address: str, resource: str) -> None:
    """Returns once a node with devices is lost. If it held verl's rollout workers, the trainer would wait for ever."""
    import ray

    def living() -> dict[str, Any]:
        return {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and resource in node["Resources"]}

    ray.init(address, log_to_driver=False, logging_level="error")
    at_start = living()
    while not (lost := at_start.keys() - living().keys()):
        time.sleep(2)
    print(f"\nverlkit: {name_of(at_start[min(lost)])} has been marked dead because it stopped answering", flush=True)


def roll_call(address: str, since: str) -> None:
    """Exits with 0 if a node has died since a Unix time, or does not answer now."""
    import ray
    from ray._raylet import GcsClient

    ray.init(address, log_to_driver=False, logging_level="error")
    silent = look_from_each([node for node in ray.nodes() if node["Alive"]], ()) is None
    ends = [node.end_time_ms / 1000 for node in GcsClient(address=address).get_all_node_info().values()]
    sys.exit(0 if silent or max(ends) > int(since) else 1)


def announce(address: str, status: str) -> None:
    """Leaves the job's result for the workers, and gives them time to read it before the head stops."""
    from ray._raylet import GcsClient

    control = GcsClient(address=address)
    control.internal_kv_put(RESULT_KEY, status.encode(), overwrite=True)
    wait_until(lambda: not control.internal_kv_keys(b"verlkit_follower_"), time.monotonic() + 10)


def follow(address: str, ray_process: str, result_file: str) -> None:
    """Waits for the job's result and writes it down; returns without one if the head or this node's Ray ends."""
    import psutil
    from ray._raylet import GcsClient

    control = GcsClient(address=address)
    follower = f"verlkit_follower_{Path(result_file).stem}".encode()
    control.internal_kv_put(follower, b"", overwrite=True)
    while psutil.pid_exists(int(ray_process)):
        try:
            result = control.internal_kv_get(RESULT_KEY, timeout=60)
        except Exception:  # Ray has several types for a head that has gone
            return
        if result is not None:
            Path(result_file).write_bytes(result)
            control.internal_kv_del(follower, del_by_prefix=False)
            return
        time.sleep(0.5)


if __name__ == "__main__":
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    steps: dict[str, Callable[..., None]] = {
        step.__name__.replace("_", "-"): step
        for step in (locate, run_ray, await_head, gather, await_loss, roll_call, announce, follow)
    }
    steps[sys.argv[1]](*sys.argv[2:])
