"""Prompts that verl dropped because a reward function or tool raised."""

import gzip

import pytest

from tests.runs.logs import PREFIX, launched, line, lossy_steps, lost, metrics, report, save, steps, verlkit
from verlkit.runs import logfile

CONFIG = f"{PREFIX}          'train_batch_size': 16,\n{PREFIX}          'val_batch_size': None,\n"
FIRST_ERROR = "The first error, at /mnt/team/reward.py:4, in compute_score: KeyError: 'answer'"
SCORE = {"val-core/gsm8k/acc/mean@1": 0.5}


@pytest.fixture
def read(tmp_path):
    def run(*logs):
        for number, log in enumerate(logs):
            save(tmp_path / f"logs/{number}.log", log)
        return report(tmp_path)

    return run


def test_a_healthy_run_lost_none(read):
    run = read(CONFIG + steps(1, 5))
    assert (run["lost_rollouts"], run["warnings"]) == (0, [])


@pytest.mark.parametrize("block_bytes", [60, 1 << 19])
@pytest.mark.parametrize("saved", [str, lambda log: log.replace("\n", "\r\n"), lambda log: gzip.compress(log.encode())])
def test_a_prompt_counts_once_and_the_warning_names_share_and_place(read, tmp_path, monkeypatch, block_bytes, saved):
    monkeypatch.setattr(logfile, "BLOCK_BYTES", block_bytes)
    run = read(saved(CONFIG + lossy_steps(5, each=4, last=10)))
    warning = f"a reward function or tool raised, and the run lost 20 of 160 prompts (12.5%). {FIRST_ERROR}"
    assert (run["lost_rollouts"], run["warnings"]) == (20, [warning])
    assert f"warning: {warning}" in verlkit("report", tmp_path).stdout


def test_without_the_batch_size_there_is_no_share(read):
    assert "lost 3 prompts in 10 steps. The first" in read(lossy_steps(3, last=10))["warnings"][0]


def test_the_config_that_verl_prints_wins_over_the_traced_command(read):
    command = "+ python3 -m verl.trainer.main_ppo data.train_batch_size=8 trainer.nnodes=1\n"
    assert "3 of 80 prompts" in read(command + lossy_steps(3, last=10))["warnings"][0]
    assert "3 of 160 prompts" in read(command + CONFIG + lossy_steps(3, last=10))["warnings"][0]


def test_a_step_line_among_the_errors_of_a_prompt_does_not_split_it(read):
    assert read(lost(rollouts=2) + line(1) + lost(rollouts=2) + line(2))["lost_rollouts"] == 1


def test_an_error_outside_the_rollouts_has_no_uid(read):
    error = "(AgentLoopWorkerTQ pid=9) ERROR:2030-01-01 11:45:33,444:Error in _run_prompt: no such agent"
    assert read(f"{error}\n{error}\n{error} [repeated 5x across cluster]\n{line(1)}")["lost_rollouts"] == 7


@pytest.mark.parametrize(("rollouts", "count"), [(1, 25), (4, 7)])
def test_lines_that_ray_folded_count(read, rollouts, count):
    folded = lost(1, rollouts=1, ending="\x1b[32m [repeated 24x across cluster]\x1b[0m")
    run = read(CONFIG + lost(0, rollouts) + folded + steps(1, 10))
    assert run["lost_rollouts"] == count
    assert f"lost about {count} of 160 prompts" in run["warnings"][0]


def test_the_share_is_of_all_prompts_that_were_tried(read):
    log = CONFIG + "train dataset size: 1024, val dataset size: 20\n" + lost(0) + line(0, SCORE)
    log += line(1, metrics(1) | {"training/filter_groups/evicted_samples": 28}) + lost(1) + line(2, metrics(2) | SCORE)
    assert "lost 2 of 100 prompts (2.0%)" in read(log)["warnings"][0]


def test_a_tool_that_timed_out_is_named(read):
    warning = read(lost(error="TimeoutError: the sandbox is slow") + steps(1, 5))["warnings"][0]
    assert warning.endswith("reward.py:4, in compute_score: TimeoutError: the sandbox is slow")


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        (lossy_steps(8, last=8) + lost(), lossy_steps(1, first=6, last=10), 6),
        (lossy_steps(8, last=8), steps(1, 10), 0),
        (lost(), steps(1, 10), 0),
        (steps(1, 5) + lossy_steps(3, first=6, last=8), steps(6, 10), 0),
        (lossy_steps(2, last=8), lost(), 3),
    ],
    ids=["resumed", "started over", "failed at the start", "mended", "failed again"],
)
def test_only_the_losses_of_steps_that_count_are_joined(read, in_one_file, first, second, count):
    logs = [launched(first, status=1), launched(second)]
    run = read("".join(logs)) if in_one_file else read(*logs)
    assert run["lost_rollouts"] == count
    assert any(FIRST_ERROR in warning for warning in run["warnings"]) == bool(count)
