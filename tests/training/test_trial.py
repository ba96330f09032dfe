"""TRIAL=1 through real verl, on the CPU."""

import pytest

from tests.support.launching import CISPO, logs, metric, run
from tests.support.network import loopback_only

pytestmark = pytest.mark.slow


def test_a_trial_steps_saves_resumes_and_steps(tmp_path):
    result = run(loopback_only("bash", CISPO), tmp_path, DEVICE="cpu", TRIAL=1, MINI_BATCH_SIZE=8)
    assert result.returncode == 0, result.stdout + result.stderr
    verdict = result.stdout.partition("the trial on 1 x 2 cpu passed\n")[2]
    for line in ("start, step 1 (8 prompts", "save: ", "resume, step 2", "gradient norm", "rollout and trainer"):
        assert f"ok      {line}" in verdict
    run_dir = tmp_path / "runs/qwen2.5-0.5b-cispo-cpu"
    assert [list(metric(log, "actor/grad_norm")) for log in logs(run_dir / "trial")] == [[1], [2]]
    assert [path.name for path in run_dir.iterdir()] == ["trial"]
    assert not list(run_dir.glob("trial/checkpoints/global_step*"))
