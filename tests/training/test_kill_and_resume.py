"""The one real training of `make test`: the CISPO recipe, killed and resumed, as a user who is not root."""

import os
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from tests.support.launching import CISPO, is_alive, logs, metric, run, start, wait_for
from tests.support.network import as_plain_user, attempts_to_leave, listening_addresses

UPDATES_A_STEP = 4
KNOBS = {"DEVICE": "cpu", "MINI_BATCH_SIZE": 8, "SAVE_FREQ": 3, "KEEP_CHECKPOINTS": 2}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("运行 a,b")
    run_dir = folder / "runs" / "qwen2.5-0.5b-cispo-cpu"
    first = start(as_plain_user("bash", CISPO), folder, TOTAL_TRAINING_STEPS=5, **KNOBS)
    try:
        wait_for(lambda: first.poll() is not None or "step:4 - " in "".join(logs(run_dir)), 400)
        assert first.poll() is None, (folder / "output.txt").read_text()
        listening, left = listening_addresses(first.pid), attempts_to_leave(first.pid)
        processes = [process.pid for process in psutil.Process(first.pid).children(recursive=True)]
    finally:
        os.killpg(first.pid, signal.SIGKILL)
        first.wait()
    (run_dir / "checkpoints" / "latest_checkpointed_iteration.txt").write_text(
        ""
    )  # as a kill during its write leaves it
    second = run(as_plain_user("bash", CISPO), folder, TOTAL_TRAINING_STEPS=4, **KNOBS)
    assert second.returncode == 0, second.stdout + second.stderr
    return SimpleNamespace(run_dir=run_dir, listening=listening, left=left, processes=processes, shown=second.stdout)


def optimizer_state(run_dir, step):
    import torch
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    dcp_to_torch_save(run_dir / f"checkpoints/global_step_{step}/actor/optimizer/dist_ckpt", run_dir / "state.pt")
    return torch.load(run_dir / "state.pt", weights_only=False)


def test_the_user_of_this_test_cannot_make_a_namespace():
    assert subprocess.check_output(as_plain_user("id", "-u")) == b"1000\n"
    assert subprocess.run(as_plain_user("unshare", "--net", "--map-root-user", "true"), capture_output=True).returncode


def test_nothing_outlives_the_kill(trained):
    assert len(trained.processes) > 10
    assert not any(map(is_alive, trained.processes))


def test_it_listens_on_and_contacts_nothing_beyond_loopback(trained):
    assert trained.listening
    assert all(address.is_loopback for address in trained.listening)
    assert trained.left == 0


def test_it_resumes_at_the_step_after_the_checkpoint(trained):
    assert "resuming from step 3" in trained.shown
    assert [list(metric(log, "critic/rewards/mean")) for log in logs(trained.run_dir)] == [[1, 2, 3, 4], [4]]


def test_it_resumes_with_its_optimizer_state(trained):
    before, after = (optimizer_state(trained.run_dir, step) for step in (3, 4))
    moments = [key for key in before if key.endswith("exp_avg_sq")]
    assert moments
    for key in moments:  # Adam's second moment can fall no faster than it decays; a new optimizer's would start at 0
        assert before[key].any()
        assert (after[key] >= before[key] * 0.999**UPDATES_A_STEP * (1 - 1e-5)).all()
    counters = [state for key, state in after.items() if ".optimizer/" in key]
    assert {group["step"] for [state] in counters for group in state["param_groups"]} == {4 * UPDATES_A_STEP}


def test_the_sampler_follows_the_trainers_weights(trained):
    for log in logs(trained.run_dir):
        assert max(metric(log, "training/rollout_probs_diff_max").values()) < 0.03


def test_the_cispo_clip_acts_when_the_mini_batch_is_smaller_than_the_batch(trained):
    log = logs(trained.run_dir)[0]
    assert "'loss_mode': 'cispo'" in log
    assert "tensor_model_parallel_size=2" in log
    assert max(metric(log, "actor/pg_clipfrac").values()) > 0
