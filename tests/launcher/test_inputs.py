import os
import subprocess

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from tests.support.launching import CISPO, ROOT, dry_run, run, wait_for


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"MODEL_PATH": "/no/such/model"}, "no model in /no/such/model"),
        ({"MODEL_PATH": "/no/such/model", "DEVICE": "cpu"}, "no model in /no/such/model"),
        ({"TRAIN_FILE": "/no/such.parquet"}, "/no/such.parquet is missing"),
        ({"TEST_FILE": "/no/such.parquet", "DEVICE": "cpu"}, "/no/such.parquet is missing"),
        ({"PREFLIGHT": 1}, "DEVICE=cpu"),
        ({"TP": "two"}, "TP is 'two'"),
        ({"NPUS_PER_NODE": 0}, "NPUS_PER_NODE is '0'"),
        ({"TRAIN_BATCH_SIZE": "x[$(touch injected)]"}, "TRAIN_BATCH_SIZE is"),
        ({"SAVE_FREQ": "010"}, "SAVE_FREQ is '010'"),
        ({"LR": "1,5"}, "LR is '1,5'"),
        ({"DEVICE": "tpu"}, "runs on: npu, cpu"),
        ({"NNODES": 2}, "MASTER_ADDR"),
        ({"NNODES": 2, "NODE_RANK": 2, "MASTER_ADDR": "localhost"}, "from 0 to 1"),
        ({"RUN_DIR": "/proc/nowhere"}, "cannot write to /proc/nowhere"),
        ({"PYTHON": "/no/python"}, "/no/python was not found"),
    ],
)
def test_bad_input_stops_with_one_message_before_anything_starts(node, variables, named):
    result = node.run(**variables)
    assert result.returncode != 0
    assert named in result.stderr
    assert result.stderr.count("verlkit: error") == 1
    assert not node.run_dir.exists()
    assert not (node.folder / "injected").exists()


def test_preflight_stops_a_layout_that_does_not_divide(node):
    (tools := node.folder / "bin").mkdir()
    (tools / "npu-smi").symlink_to("/bin/true")  # a stand-in: only its presence counts
    result = node.run(PREFLIGHT=1, TP=4, PATH=f"{tools}:{os.environ['PATH']}")
    assert result.returncode == 1
    assert "14 heads" in result.stderr
    assert not node.run_dir.exists()


def test_a_run_dir_in_use_is_refused(node):
    first = node.start('touch "$RUN_DIR/up"; sleep 60')
    try:
        wait_for((node.run_dir / "up").exists)
        second = node.run()
    finally:
        first.terminate()
        first.wait()
    assert second.returncode == 1
    assert "in use by another launch" in second.stderr
    assert node.run().returncode == 0


def test_dry_run_needs_no_files_and_writes_none(tmp_path):
    arguments = dry_run(CISPO, tmp_path, "trainer.total_epochs=7", PYTHON="/no/python")
    assert arguments[-1] == "trainer.total_epochs=7"
    assert all("=" in argument for argument in arguments)
    assert not list(tmp_path.iterdir())


def test_odd_paths_reach_the_trainer_whole(node):
    model = node.folder / "模型 a, b's"
    (node.folder / "Qwen2.5-0.5B-Instruct").rename(model)
    run_dir = node.folder / "运行 1,2"
    assert node.run("save 1", MODEL_PATH=model.name, RUN_DIR=run_dir).returncode == 0
    received = OverridesParser.create().parse_overrides((run_dir / "received.txt").read_text().splitlines())
    values = {override.key_or_group: override.value() for override in received}
    assert values["actor_rollout_ref.model.path"] == str(model)
    assert values["trainer.default_local_dir"] == str(run_dir / "checkpoints")
    assert "resuming from step 1" in node.run(MODEL_PATH=model, RUN_DIR=run_dir).stdout


@settings(max_examples=150)
@given(st.text("ab /,'\"\\${}[]=:中*", min_size=1, max_size=8))
@example("a\\${b}\\")
def test_any_text_survives_hydra(text):
    script = 'source "$1"; hydra_text "$2"'
    quoted = subprocess.check_output(["bash", "-c", script, "-", ROOT / "recipes/lib/arguments.sh", text], text=True)
    value = OverridesParser.create().parse_override(f"key={quoted}").value()
    assert OmegaConf.create({"key": value}).key == text


def test_a_callers_secret_is_neither_traced_nor_printed(node):
    result = node.run("", "+ray_kwargs.ray_init.runtime_env.env_vars.KEY=s3cret", WANDB_API_KEY="s3cret")
    process = node.start("", WANDB_API_KEY="s3cret")
    assert process.wait() == result.returncode == 0
    token = (node.run_dir / ".ray-token").read_text().strip()
    shown = result.stdout + result.stderr + (node.folder / "output.txt").read_text()
    assert "s3cret" not in shown
    assert token not in shown
    assert (node.run_dir / ".ray-token").stat().st_mode & 0o077 == 0


def test_a_knob_of_other_recipes_is_not_ignored_in_silence(tmp_path):
    assert "ULYSSES is set, but" in run(["bash", CISPO], tmp_path, DRY_RUN=1, ULYSSES=2).stderr
    assert run(["bash", CISPO], tmp_path, DRY_RUN=1, TP=1).stderr == ""


def test_slurm_gives_the_cluster_size_unless_the_caller_does(tmp_path):
    slurm = {"SLURM_JOB_NODELIST": "n[1-2]", "SLURM_JOB_NUM_NODES": 2, "MASTER_ADDR": "n1"}
    assert "trainer.nnodes=2" in dry_run(CISPO, tmp_path, **slurm)
    assert "trainer.nnodes=1" in dry_run(CISPO, tmp_path, NNODES=1, **slurm)


def test_a_launcher_copied_alone_says_what_to_do(tmp_path):
    (tmp_path / "run.sh").write_text(CISPO.read_text())
    result = run(["bash", "run.sh"], tmp_path)
    assert result.returncode == 2
    assert "verlkit new" in result.stderr.splitlines()[-1]
