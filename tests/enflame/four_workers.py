"""Starts groups of verl's workers on real Ray, and writes what each chose to RAY_TMPDIR. Run it without a network."""

import json
import os
import sys
from pathlib import Path

import ray
from verl.single_controller.base import Worker
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup
from verl.utils.device import get_device_id, get_resource_name

from verlkit.platforms.cpu import fork_server, node
from verlkit.platforms.enflame import workers


@ray.remote
class Reporter(Worker):
    def __init__(self, without_plugin):
        if without_plugin:
            self._setup_env_cuda_visible_devices = lambda: workers._verl_set_up(self)
        super().__init__()
        super().__init__()  # as in a process that holds several roles

    def report(self):
        # What verl's vLLM replica asks of each worker, and makes its server's TOPS_VISIBLE_DEVICES.
        rollout_card = ray.get_runtime_context().get_accelerator_ids()[get_resource_name()][0]
        return {"index": get_device_id(), "local_rank": os.environ["LOCAL_RANK"], "rollout_card": rollout_card}


def main(folder, groups):
    # Only to start quickly: Ray without its extra processes, and workers forked with torch imported.
    os.environ.update(node.RAY_VARIABLES)
    node.leave_out_dashboard()
    fork_server.start(folder)
    runtime = {"py_executable": fork_server.WORKER_COMMAND}
    ray.init("local", num_cpus=16, object_store_memory=2**27, include_dashboard=False, runtime_env=runtime)
    pool = RayResourcePool([4], max_colocate_count=len(groups))
    reports = []
    for number, group in enumerate(groups):
        arguments = RayClassWithInitArgs(Reporter, without_plugin=group["without_plugin"])
        started = RayWorkerGroup(pool, arguments, name_prefix=f"group{number}", worker_env=group["variables"])
        reports.append(started.execute_all_sync("report"))
    (folder / "reports.json").write_text(json.dumps(reports))
    ray.shutdown()


if __name__ == "__main__":
    main(Path(os.environ["RAY_TMPDIR"]), json.loads(sys.argv[1]))
