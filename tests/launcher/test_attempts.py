import os
import signal
import subprocess
import sys

import pytest

from tests.support.launching import CISPO, is_alive, logs, wait_for

LEAVES_A_CHILD = 'set -m; sleep 60 & echo $$ $! >"$RUN_DIR/pids.new"; mv "$RUN_DIR"/pids{.new,}; wait'
DEAD_PEER = "echo 'ray.exceptions.ActorDiedError: The actor died unexpectedly'; exit 1"


def test_each_attempt_has_a_log_and_a_record_and_the_trainers_status(node):
    first, second = node.run("echo one; printf unended >&2; exit 7"), node.run("echo two")
    assert (first.returncode, second.returncode) == (7, 0)
    assert "one\nunended" in first.stdout
    one, two = logs(node.run_dir)
    assert one.startswith("verlkit launch: format=1 recipe=qwen2.5-0.5b-cispo device=npu devices=4 steps=100\n")
    assert one.endswith("unended\nverlkit exit: status=7\n")
    assert "two" in two
    record = max((node.run_dir / "launches").iterdir())
    assert (record / "run.sh").read_text() == CISPO.read_text()
    assert "verl 0.9.1" in (record / "versions.txt").read_text()
    assert (node.run_dir / "received.txt").read_text().startswith((record / "arguments.txt").read_text())


def test_a_hydra_flag_stays_after_every_override(node):
    node.run("", "--cfg", "job")
    assert (node.run_dir / "received.txt").read_text().endswith("=2\n--cfg\njob\n")


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
        (os.killpg, signal.SIGKILL, -9),
    ],
)
def test_a_signal_ends_what_the_launcher_started_and_nothing_else(node, send, number, status):
    bystander = subprocess.Popen([sys.executable, "-c", "input()", "verl.trainer.main_ppo"], stdin=subprocess.PIPE)
    launcher = node.start(LEAVES_A_CHILD)
    wait_for((node.run_dir / "pids").exists)
    started = list(map(int, (node.run_dir / "pids").read_text().split()))
    send(launcher.pid, number)
    assert launcher.wait(20) == status
    wait_for(lambda: not any(map(is_alive, started)), 5)
    assert bystander.poll() is None
    bystander.communicate(b"\n")
    assert node.run().returncode == 0


def test_a_transient_failure_restarts_from_the_last_checkpoint(node):
    result = node.run(f'[[ -e "$checkpoints/global_step_20" ]] || {{ save 20; {DEAD_PEER}; }}', MAX_RESTARTS=2)
    assert result.returncode == 0
    assert "resuming from step 20" in logs(node.run_dir)[1]


@pytest.mark.parametrize(
    ("trainer", "restarts", "attempts"),
    [(DEAD_PEER, 0, 1), (DEAD_PEER, 2, 3), ("echo 'RuntimeError: NPU out of memory.'; " + DEAD_PEER, 2, 1)],
)
def test_restarts_are_bounded_and_never_spent_on_what_would_recur(node, trainer, restarts, attempts):
    result = node.run(trainer, MAX_RESTARTS=restarts)
    assert result.returncode == 1
    assert len(logs(node.run_dir)) == attempts
    assert "remedy" in result.stderr


def test_a_run_is_reported_when_it_makes_no_steps_and_only_then(node):
    assert (
        "no progress for 2 s"
        in node.run("while ((SECONDS < 4)); do echo noise; sleep 0.2; done", STALL_SECONDS=2).stdout
    )
    stepping = 'for step in {1..8}; do echo "step:$step - a:1"; sleep 0.5; done'
    assert "no progress" not in node.run(stepping, STALL_SECONDS=3).stdout
