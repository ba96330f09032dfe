"""Prepares this process to start a Ray node for a CPU run: quick to start, and silent towards the network."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

# Ray's own CPU and "GPU" counts only gate scheduling; a laptop's real ones would leave actors pending.
LOGICAL_CPUS = 64
OBJECT_STORE_BYTES = 2**30

_ENVIRONMENT = {
    "VERL_PLATFORM": "cpu",
    "VERL_USE_EXTERNAL_MODULES": __package__,
    "OMP_NUM_THREADS": "1",  # the ranks share the cores, and a thread pool would not survive the fork
    "TOKENIZERS_PARALLELISM": "false",
    "TORCHDYNAMO_DISABLE": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",  # prestarted workers would not come from the fork server
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
}
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
_SHARED_BY_WORKERS = (
    "verl.trainer.main_ppo",
    "verl.trainer.ppo.v1",
    "verl.workers.engine_workers",
    "verlkit.platforms.cpu.server",
)


@contextmanager
def cpu_node(loopback_only: bool) -> Iterator[None]:
    """Enter before importing Ray or verl."""
    with tempfile.TemporaryDirectory(prefix="verlkit-") as folder:
        os.environ.update(_ENVIRONMENT | (_LOOPBACK_ONLY if loopback_only else {}) | {"RAY_TMPDIR": folder})
        for module in _SHARED_BY_WORKERS:
            import_module(module)
        _leave_out_dashboard()
        import_module(f"{__package__}.fork_server").start(Path(folder))
        yield


def _leave_out_dashboard() -> None:
    """Even with the dashboard and usage statistics off, Ray starts a process that asks cloud metadata addresses."""
    from ray._private.node import Node

    Node.start_api_server = Node.start_monitor = lambda *_, **__: None
