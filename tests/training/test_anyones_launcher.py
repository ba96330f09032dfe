"""`verlkit rehearse` on a launcher that is not ours, with its owner's data and reward function."""

import sys

import pytest

from tests.support.launching import ROOT, logs, metric, run
from tests.support.network import loopback_only

pytestmark = pytest.mark.slow

LAUNCHER = """
export BONUS=0.25 TRAIN_BATCH_SIZE=256
rm -rf real-checkpoints
python3 -m verl.trainer.main_ppo \\
    data.train_files=rows.parquet data.val_files=rows.parquet data.train_batch_size=$TRAIN_BATCH_SIZE \\
    actor_rollout_ref.model.path=/models/Qwen3-8B actor_rollout_ref.rollout.name=vllm \\
    actor_rollout_ref.actor.ppo_mini_batch_size=64 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=4 \\
    actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=4 \\
    critic.model.path=/models/Qwen3-8B critic.ppo_micro_batch_size_per_gpu=4 \\
    trainer.default_local_dir=real-checkpoints $REWARD
"""
OWN_REWARD = "reward.custom_reward_function.path=reward.py"


def write_rows(path, sources=("openai/gsm8k",)):
    import pyarrow.parquet

    rows = [
        {
            "data_source": source,
            "prompt": [{"role": "user", "content": f"{number} + 一 = ?"}],
            "reward_model": {"style": "rule", "ground_truth": str(number + 1)},
            "extra_info": {"index": number},
        }
        for source in sources
        for number in range(8)
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def rehearse(folder, *options, reward=None, sources=("openai/gsm8k",)):
    (folder / "train.sh").write_text(LAUNCHER)
    (folder / "real-checkpoints").mkdir()
    write_rows(folder / "rows.parquet", sources)
    if reward:
        (folder / "reward.py").write_text(f"import os\ndef compute_score(ground_truth, **_):\n    return {reward}\n")
    command = [sys.executable, "-m", "verlkit", "rehearse", "train.sh", "--run-dir", "run", *options]
    result = run(loopback_only(*command), folder, REWARD=OWN_REWARD if reward else "trainer.total_epochs=1")
    assert list((folder / "real-checkpoints").iterdir()) == []
    return result


def test_ppo_trains_a_critic_with_the_owners_data_reward_and_variables(tmp_path):
    result = rehearse(tmp_path, "--steps", "2", reward="float(os.environ['BONUS'])")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "a miniature qwen3 with a made-up tokenizer, on your data" in result.stdout
    [log] = logs(tmp_path / "run")
    assert metric(log, "critic/score/mean") == {1: 0.25, 2: 0.25}
    assert min(metric(log, "critic/grad_norm").values()) > 0
    assert (tmp_path / "run/checkpoints/global_step_2/critic").is_dir()


def test_a_reward_that_raises_for_one_row_fails_the_rehearsal_and_is_named(tmp_path):
    result = rehearse(tmp_path, reward="1 / (int(ground_truth) - 3)")
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
    assert "reward.py:3" in result.stderr


@pytest.mark.parametrize("options", [[], ["--no-check"]])
def test_an_unknown_data_source_fails_the_rehearsal_and_is_named(tmp_path, options):
    result = rehearse(tmp_path, *options, sources=("openai/gsm8k", "my-sums"))
    assert result.returncode == 1
    assert "my-sums" in result.stderr
    assert bool(logs(tmp_path / "run")) == bool(options)  # the check finds it before any training


def test_the_custom_reward_example_trains(tmp_path):
    (tmp_path / "gsm8k").mkdir()
    for split in ("train", "test"):
        write_rows(tmp_path / "gsm8k" / f"{split}.parquet")
    command = loopback_only("bash", ROOT / "examples/custom-reward/run.sh")
    result = run(command, tmp_path, DEVICE="cpu", DATA_ROOT=tmp_path, TOTAL_TRAINING_STEPS=1, TEST_FREQ=1)
    assert result.returncode == 0, result.stdout + result.stderr
    [log] = logs(tmp_path / "runs/custom-reward-cpu")
    assert "val-core/openai/gsm8k/acc/mean@1" in log
    assert "custom-reward/reward.py" in log
