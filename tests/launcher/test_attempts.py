import os
import signal
import subprocess
import sys

import pytest

from tests.support.launching import CISPO, is_alive, logs, wait_for
from verlkit.launch.progress import Progress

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
    assert (node.folder / "received.txt").read_text().startswith((record / "arguments.txt").read_text())


def test_showing_the_config_starts_no_attempt(node):
    assert node.run("", "--cfg", "job").returncode == 0
    assert (node.folder / "received.txt").read_text().endswith("\n--cfg\njob\n")
    assert not node.run_dir.exists()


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


DEATH = 'echo "(raylet) A worker died or was killed while executing a task by an unexpected system error."'


def test_a_reported_death_with_no_step_after_it_ends_the_attempt_and_a_restart_follows(node):
    hangs = f"save 1; step 1; {DEATH}; while sleep 1; do echo 'pending: 0, running: 16'; done"
    result = node.run(f'[[ -e "$checkpoints/global_step_1" ]] || {{ {hangs}; }}', STALL_SECONDS=2, MAX_RESTARTS=1)
    assert result.returncode == 0
    first, second = logs(node.run_dir)
    assert "a worker has died" in first
    assert first.endswith("status=1\n")
    assert "resuming from step 1" in second


def test_a_slow_step_is_never_ended_even_after_a_death_that_the_run_has_outlived(node):
    result = node.run(f"{DEATH}; step 1; until_logged 'no progress'; sleep 3; step 2", STALL_SECONDS=1)
    assert result.returncode == 0
    assert "step:2 - " in result.stdout


def loses(prompts):
    """As verl logs them: once for each response, through Ray's wrapper, and mixed with another process's lines."""
    lines = [
        "ERROR:2027-01-04 11:45:33,444:Error in _run_prompt for uid=$step-$prompt",
        "Traceback (most recent call last):",
        '  File "/env/site-packages/verl/trainer/ppo/v1/agent_loop_tq.py", line 9, in _run_agent_loop',
        "ray.exceptions.RayTaskError(KeyError): ray::RewardLoopWorker.compute_score() (pid=8)",
        '  File "/work/reward.py", line 4, in compute_score',
        '  File "/env/lib/python3.11/json/__init__.py", line 346, in loads',
    ]
    lines = [f"(AgentLoopWorkerTQ pid=7) {line}" for line in lines]
    lines += ["(WorkerDict pid=5) UserWarning: of another process", "(AgentLoopWorkerTQ pid=7) KeyError: answer"]
    text = "\n".join(lines).replace('"', '\\"')
    return f'for prompt in $(seq {prompts}); do for response in 1 2; do echo "{text}"; done; done'


def test_the_first_lost_prompt_is_announced_at_once_with_its_place_and_a_few_do_not_stop_the_run(node):
    result = node.run(f"for step in 1 2 3 4; do {loses(8)}; until_logged 'was lost'; step $step; done")
    assert result.returncode == 0
    assert result.stdout.count("was lost to KeyError: answer (raised at /work/reward.py:4, in compute_score)") == 1
    assert "lost 32 prompts" in result.stdout


def test_a_printed_response_is_no_step_however_long():
    progress = Progress()
    progress.read("(RewardLoopWorker pid=9) [response] step:99 - " + "add - " * 200_000)
    progress.read("(TaskRunnerV1 pid=1) step:1 - val-core/my set/acc/mean@1:np.float64(0.5) - " + "a - " * 20_000)
    assert (progress.step, progress.scores) == (1, {1: 0.5})


def test_the_first_error_of_a_tool_is_announced(node):
    error = "(AgentLoopWorkerTQ pid=7) WARNING:2027-01-04 11:45:33,444:Error executing tool 'search': refused"
    shown = node.run(f'echo "{error}"; echo "{error}"').stdout
    assert shown.count("a tool raised, and the model got the error as its answer: 'search': refused") == 1


def test_a_run_that_keeps_losing_a_large_share_stops_and_is_not_restarted(node):
    losing = f"for step in 1 2 3; do {loses(9)}; step $step; done"
    result = node.run(f"{losing}; sleep 60", MAX_RESTARTS=2)
    assert result.returncode == 1
    [log] = logs(node.run_dir)
    assert "3 steps in a row each lost at least 9 of 32 prompts" in log
    assert node.run(f"{losing}; sleep 1", MAX_LOST_SHARE=1).returncode == 0


def test_a_trainer_that_replaces_lost_prompts_for_ever_is_stopped(node):
    result = node.run(f"step=1; {loses(41)}; sleep 60", "algorithm.filter_groups.enable=True", TRAIN_BATCH_SIZE=4)
    assert result.returncode == 1
    assert "one step has lost 41 prompts" in result.stdout


@pytest.mark.parametrize("action", ["gzip $log", "mv $log $RUN_DIR/moved.log", "rm -r $RUN_DIR/logs", ": >$log"])
def test_moving_the_live_log_neither_ends_the_training_nor_loses_its_end(node, action):
    result = node.run(f'log=$(echo "$RUN_DIR"/logs/*.log); {action}; sleep 1; save 1; step 1; save 2; step 2')
    assert result.returncode == 0
    assert node.saved() == ["2"]
    [log] = [file.read_text() for file in node.run_dir.rglob("*.log")]
    assert "step:2 - " in log
    assert log.endswith("verlkit exit: status=0\n")


def test_a_closed_pipe_does_not_end_the_training(node):
    closes_early = ["bash", "-c", '"$@" 2>/dev/null | head -n 1; exit "${PIPESTATUS[0]}"', "-"]
    assert node.run("seq 200000; step 1", prefix=closes_early).returncode == 0
    assert "200000\n(TaskRunnerV1 pid=1) step:1" in logs(node.run_dir)[0]
