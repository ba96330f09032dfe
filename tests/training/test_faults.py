"""Real trainings that meet a fault: a damaged checkpoint, other settings, a dead worker, a raising reward."""

import math
import os
import re
import time

import psutil
import pytest

from tests.support.launching import CISPO, logs, metric, released_run, run, start, wait_for
from tests.support.network import loopback_only
from tests.support.stand_in_node import snapshot
from verlkit.catalogue import find_recipe

pytestmark = pytest.mark.slow

FSDP = find_recipe("qwen3-0.6b-grpo-baseline").launcher
OPTIMIZER = "actor_rollout_ref.actor.optim"
COSINE = {CISPO: f"{OPTIMIZER}.lr_decay_style=cosine", FSDP: f"{OPTIMIZER}.lr_scheduler_type=cosine"}
LORA = ["actor_rollout_ref.model.lora_rank=4", "actor_rollout_ref.model.lora.merge=True"]


def train(launcher, folder, *overrides, status=0, **knobs):
    knobs = {"DEVICE": "cpu", "RUN_DIR": folder / "run", "SAVE_FREQ": 1} | knobs
    result = run(loopback_only("bash", launcher, *overrides), folder, **knobs)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def saved(folder):
    return sorted(path.name.removeprefix("global_step_") for path in folder.glob("run/checkpoints/global_step_*"))


def adam_steps(checkpoint):
    import torch
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    shard = checkpoint / "actor/optim_world_size_2_rank_0.pt"
    if shard.exists():
        return {int(state["step"]) for state in torch.load(shard, weights_only=False)["state"].values()}
    dcp_to_torch_save(checkpoint / "actor/optimizer/dist_ckpt", checkpoint.parent / "state.pt")
    states = torch.load(checkpoint.parent / "state.pt", weights_only=False)
    return {group["step"] for key in states if ".optimizer/" in key for group in states[key][0]["param_groups"]}


@pytest.mark.parametrize("launcher", [CISPO, FSDP], ids=["megatron", "fsdp"])
def test_damaged_checkpoints_give_way_and_a_new_rate_takes_effect_where_the_schedule_was(launcher, tmp_path):
    overrides = [COSINE[launcher], f"{OPTIMIZER}.lr_warmup_steps=0", "trainer.val_before_train=False"]
    knobs = {"TRAIN_BATCH_SIZE": 8, "MINI_BATCH_SIZE": 8, "TEST_FREQ": -1}
    train(launcher, tmp_path, *overrides, TOTAL_TRAINING_STEPS=4, KEEP_CHECKPOINTS=-1, LR="1e-3", **knobs)
    assert saved(tmp_path) == ["1", "2", "3", "4"]

    # Step 4 is cut short. Step 3 has the right sizes and tables of contents, and zeros as a power cut leaves them.
    shard = "actor/optim*rank_1.pt" if launcher == FSDP else "actor/optimizer/dist_ckpt/__1_0.distcp"
    [torn], [zeroed] = (tmp_path.glob(f"run/checkpoints/global_step_{step}/{shard}") for step in (4, 3))
    os.truncate(torn, torn.stat().st_size - 1)
    with zeroed.open("r+b") as file:
        file.write(bytes(zeroed.stat().st_size // 2))

    knobs |= {"TOTAL_TRAINING_STEPS": 5, "LR": "4e-4"}
    assert "0.001 -> 0.0004" in train(launcher, tmp_path, *overrides, status=1, **knobs).stderr
    train(launcher, tmp_path, *overrides, ALLOW_CHANGES=1, **knobs)
    _, failed, resumed = logs(tmp_path / "run")
    assert re.search(r"global_step_4 is not whole: \S+ is cut short", failed)
    assert "deleting" not in failed
    assert "global_step_3 fails to load" in resumed
    assert "resuming from step 2" in resumed
    # verl logs the rate that the next step will use: the new peak, on a cosine over the new length.
    expected = {step: 4e-4 * (1 + math.cos(math.pi * step / 5)) / 2 for step in (3, 4, 5)}
    assert metric(resumed, "actor/lr") == pytest.approx(expected, abs=1e-9)
    assert adam_steps(tmp_path / "run/checkpoints/global_step_5") == {5}
    assert saved(tmp_path) == ["3.unloadable", "5"]
    assert re.search("deleting global_step_2: global_step_[345] is whole", resumed)


def test_a_lora_run_is_evaluated_without_a_trace_and_survives_a_crash_at_start(tmp_path):
    train(FSDP, tmp_path, *LORA, TOTAL_TRAINING_STEPS=2, KEEP_CHECKPOINTS=2, TEST_FREQ=2)
    assert "nothing to do" in train(FSDP, tmp_path, *LORA, TOTAL_TRAINING_STEPS=2).stderr
    before = snapshot(tmp_path / "run")
    train(FSDP, tmp_path, *LORA, "trainer.val_only=True")
    after = snapshot(tmp_path / "run")
    assert [name.partition("/")[0] for name in after if after[name] != before.get(name)] == ["logs"]
    assert before.keys() <= after.keys()
    trained, evaluated = (metric(log, "val-core/verlkit/toy/acc/mean@1") for log in logs(tmp_path / "run"))
    assert evaluated == {2: trained[2]}

    train(FSDP, tmp_path, *LORA, "actor_rollout_ref.rollout.name=none", status=1, PREFLIGHT=0)
    assert saved(tmp_path) == ["1", "2"]
    train(FSDP, tmp_path, *LORA, TOTAL_TRAINING_STEPS=3, TEST_FREQ=-1)
    assert list(metric(logs(tmp_path / "run")[-1], "critic/rewards/mean")) == [3]


def test_a_released_run_folder_resumes_to_one_curve(tmp_path):
    released_run(tmp_path)
    train(CISPO, tmp_path, TOTAL_TRAINING_STEPS=3)
    assert [list(metric(log, "critic/rewards/mean")) for log in logs(tmp_path / "run")] == [[1, 2], [3]]
    assert adam_steps(tmp_path / "run/checkpoints/global_step_3") == {3}


def test_a_dead_rollout_worker_ends_the_attempt_and_the_restart_finishes_the_run(tmp_path):
    # The reward holds step 3 up until the worker is killed, so that verl is left waiting for its rollouts.
    (tmp_path / "reward.py").write_text(HOLDS_STEP_3.format(folder=tmp_path))
    knobs = {"DEVICE": "cpu", "RUN_DIR": tmp_path / "run", "SAVE_FREQ": 2, "TOTAL_TRAINING_STEPS": 4, "MAX_RESTARTS": 1}
    launcher = start(loopback_only("bash", CISPO, "reward.custom_reward_function.path=reward.py"), tmp_path, **knobs)
    try:
        wait_for(lambda: launcher.poll() is not None or (tmp_path / "holding").exists(), 400)
        processes = psutil.Process(launcher.pid).children(recursive=True)
        [worker] = [process for process in processes if process.name().startswith("ray::AgentLoop")]
        worker.kill()
        killed_at = time.monotonic()
        wait_for(lambda: "verlkit exit" in logs(tmp_path / "run")[0], 400)
        seconds = time.monotonic() - killed_at
        assert launcher.wait(400) == 0, (tmp_path / "output.txt").read_text()
    finally:
        launcher.terminate()
        launcher.wait()
    first, second = logs(tmp_path / "run")
    assert f"the worker AgentLoopWorkerTQ (process {worker.pid} on 127.0.0.1) has died" in first
    assert seconds < 120
    assert list(metric(second, "critic/rewards/mean")) == [3, 4]


HOLDS_STEP_3 = """
import pathlib, time
folder = pathlib.Path("{folder}")
def compute_score(**_):
    if (folder / "run/checkpoints/global_step_2").exists() and not (folder / "holding").exists():
        (folder / "holding").touch()
        time.sleep(900)
    return 0
"""
LOSES_ITS_OWN_HELPER = """
import os, pathlib, time, ray
@ray.remote(num_cpus=0)
class Sandbox:
    def crash(self):
        os._exit(1)
def compute_score(**_):
    try:
        pathlib.Path("{folder}/once").touch(exist_ok=False)
        sandbox = Sandbox.remote()
        ray.get(sandbox.crash.remote())
    except FileExistsError:
        pass
    except ray.exceptions.RayActorError:
        time.sleep(15)
    return 0
"""


def test_a_slow_step_is_not_ended_when_the_reward_function_loses_a_helper_of_its_own(tmp_path):
    (tmp_path / "reward.py").write_text(LOSES_ITS_OWN_HELPER.format(folder=tmp_path))
    reward = "reward.custom_reward_function.path=reward.py"
    train(CISPO, tmp_path, reward, TOTAL_TRAINING_STEPS=1, STALL_SECONDS=8)
    [log] = logs(tmp_path / "run")
    assert "A worker died or was killed" in log
    assert "no progress for 8 s" in log


def test_a_reward_that_keeps_raising_is_announced_and_stops_the_run(tmp_path):
    (tmp_path / "reward.py").write_text("def compute_score(ground_truth, **_):\n    return 1 / (int(ground_truth) % 2)")
    reward = "reward.custom_reward_function.path=reward.py"
    result = train(CISPO, tmp_path, reward, TOTAL_TRAINING_STEPS=50, SAVE_FREQ=50, status=1)
    announcement = f"lost to ZeroDivisionError: division by zero (raised at {tmp_path}/reward.py:2, in compute_score)"
    assert announcement in result.stdout.partition("step:2 - ")[0]
    assert "3 steps in a row each lost" in result.stdout
    assert "reward-function" in result.stderr


def test_a_megatron_critic_resumes_with_its_value_head(tmp_path):
    critic = ["algorithm.adv_estimator=gae", "critic.model.path=${actor_rollout_ref.model.path}"]
    # With greedy responses, step 2 has the same samples both times.
    greedy = "actor_rollout_ref.rollout.top_k=1"
    knobs = {"TOTAL_TRAINING_STEPS": 2, "KEEP_CHECKPOINTS": 2, "PREFLIGHT": 0}
    train(CISPO, tmp_path, *critic, greedy, **knobs)
    named = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={tmp_path}/run/checkpoints/global_step_1"]
    train(CISPO, tmp_path, *critic, greedy, *named, **knobs)
    straight, resumed = (metric(log, "critic/values/mean") for log in logs(tmp_path / "run"))
    assert resumed == {2: pytest.approx(straight[2], abs=1e-3)}
    assert abs(straight[2] - straight[1]) > 0.01
