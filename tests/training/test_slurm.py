"""The Slurm example under a real slurmctld and two real slurmd, in two network namespaces."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.launching import CISPO, ROOT, logs, metric, run, start, wait_for
from tests.support.network import HOST_ADDRESSES, two_hosts

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() or not shutil.which("slurmctld"), reason="needs root, slurmctld and slurmd"),
]

CONFIG = """
ClusterName=test
SlurmctldHost=node0
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
AuthInfo=cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
NodeName=node[0-1] CPUs=1 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(tmp_path):
    """Yields a function that runs a Slurm command on the first node."""
    (tmp_path / "slurm.conf").write_text(CONFIG.format(folder=tmp_path))
    (tmp_path / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{ip} node{n}\n" for n, ip in enumerate(HOST_ADDRESSES))
    )
    with two_hosts() as hosts, ExitStack() as stack:

        def on(number, *command):
            name_it = f'hostname node{number} && mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"'
            return [*hosts[number], "unshare", "--uts", "--mount", "sh", "-c", name_it, "sh", *command]

        for number, daemon in ((0, "slurmctld"), (0, "slurmd"), (1, "slurmd")):
            process = start(
                on(number, daemon, "-D"), tmp_path, f"{daemon}{number}.txt", SLURM_CONF=tmp_path / "slurm.conf"
            )
            stack.callback(subprocess.Popen.wait, process)
            stack.callback(process.terminate)

        def command(*words, **variables):
            return run(on(0, *words), tmp_path, SLURM_CONF=tmp_path / "slurm.conf", **variables).stdout.strip()

        wait_for(lambda: command("sinfo", "--noheader", "--format=%D %t") == "2 idle", 60)
        yield command
        command("scancel", "--user=root")
        wait_for(lambda: not command("squeue", "--noheader"), 90)


def test_the_example_trains_on_two_nodes_and_resumes_when_requeued(slurm, tmp_path):
    knobs = {"DEVICE": "cpu", "RUN_DIR": tmp_path / "run", "TOTAL_TRAINING_STEPS": 5, "SAVE_FREQ": 1}
    job = slurm("sbatch", "--parsable", "--nodes=2", ROOT / "examples/slurm/train.sh", CISPO, **knobs)
    wait_for(lambda: "step:1 - " in "".join(logs(tmp_path / "run")), 400)
    slurm("scancel", "--batch", "--signal=USR1", job)  # what Slurm sends shortly before the time limit
    wait_for(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job), 500, pause=2)
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    first, second = logs(tmp_path / "run")
    assert "all 2 nodes have joined" in first
    assert "resuming from step" in second
    assert max(metric(second, "critic/rewards/mean")) == 5
