"""Which checkpoint a launch resumes from. The trainer is a stand-in."""

import os
import shutil

import pytest

from tests.support.launching import logs
from tests.support.stand_in_checkpoint import TRACKER, save
from tests.support.stand_in_node import snapshot
from verlkit.catalogue import find_recipe

SHARD = "actor/optimizer/dist_ckpt/__3_0.distcp"
FAILS_TO_LOAD = """echo 'Traceback (most recent call last):
  File "/env/verl/trainer/ppo/v1/trainer_base.py", line 880, in _load_checkpoint
{error}'; exit 1"""


@pytest.fixture
def saved(node):
    """A run that has saved steps 9 and 20, and keeps both."""
    node.variables["KEEP_CHECKPOINTS"] = 2
    assert node.run("save 9; save 20").returncode == 0
    return node


def resumed_from(node):
    return node.received()["trainer.resume_from_path"].rpartition("_")[2]


@pytest.mark.parametrize("content", ["", "2", "40", "9", "\0\0", None])
def test_a_damaged_tracker_costs_no_whole_checkpoint(saved, content):
    tracker = saved.checkpoints / TRACKER
    tracker.unlink() if content is None else tracker.write_text(content)
    assert "resuming from step 20" in saved.run().stdout
    assert resumed_from(saved) == tracker.read_text() == "20"


def test_the_step_before_is_taken_when_the_tracked_folder_is_gone(saved):
    shutil.rmtree(saved.checkpoints / "global_step_20")
    saved.run()
    assert resumed_from(saved) == "9"


@pytest.mark.parametrize("file", [SHARD, "data.pt"])
def test_a_torn_checkpoint_gives_way_to_the_one_before_and_stays_until_its_step_is_whole(saved, file):
    os.truncate(saved.checkpoints / "global_step_20" / file, 4)
    shown = saved.run("exit 1", KEEP_CHECKPOINTS=1).stdout
    assert f"global_step_20 is not whole: {file} is cut short" in shown
    assert resumed_from(saved) == "9"
    assert saved.saved() == ["20.unfinished", "9"]
    saved.run("save 15", KEEP_CHECKPOINTS=1)
    assert saved.saved() == ["15", "20.unfinished"]
    saved.run("save 20", KEEP_CHECKPOINTS=1)
    assert saved.saved() == ["20"]


def test_preflight_judges_the_checkpoint_that_will_be_loaded(saved):
    shutil.rmtree(saved.checkpoints / "global_step_20/actor/optimizer")
    assert saved.run(**saved.with_preflight()).returncode == 0
    assert resumed_from(saved) == "9"


def test_a_checkpoint_whose_data_state_the_user_deleted_is_resumed(saved):
    (saved.checkpoints / "global_step_20/data.pt").unlink()
    saved.run()
    assert resumed_from(saved) == "20"


def test_an_asynchronous_save_counts_once_its_manifest_is_there(saved):
    (saved.checkpoints / TRACKER).write_text("9")
    (saved.checkpoints / "global_step_20/actor/ckpt_contents.json").unlink()
    saved.run("", "actor_rollout_ref.actor.checkpoint.async_save=True")
    assert resumed_from(saved) == "9"
    assert saved.saved() == ["9"]


def test_a_run_whose_checkpoints_are_all_torn_is_never_trained_over_from_step_0(saved):
    for shard in saved.checkpoints.glob(f"*/{SHARD}"):
        shard.unlink()
    before = snapshot(saved.run_dir)
    result = saved.run()
    assert result.returncode == 1
    assert f"global_step_20 is not whole: {SHARD} is missing" in result.stderr
    assert snapshot(saved.run_dir) == before


def test_a_first_save_that_was_cut_short_does_not_hold_up_the_run(node):
    node.run('mkdir -p "$checkpoints/global_step_9/actor"; : >"$_/transformer_config.json"; exit 1')
    shown = node.run().stdout
    assert "starting from step 0" in shown
    assert "deleting global_step_9.unfinished: its save was cut short" in shown
    assert node.saved() == []


def test_a_checkpoint_that_fails_to_load_gives_way_to_the_one_before_without_a_restart(saved):
    fails = FAILS_TO_LOAD.format(error="_pickle.UnpicklingError: invalid load key")
    result = saved.run(f"if [[ $(given trainer.resume_from_path) == *_20 ]]; then {fails}; fi; save 30")
    assert result.returncode == 0
    assert "global_step_20 fails to load (_pickle.UnpicklingError: invalid load key)" in logs(saved.run_dir)[-1]
    assert saved.saved() == ["20.unloadable", "30", "9"]


def test_when_the_one_before_fails_too_neither_is_blamed(saved):
    before = snapshot(saved.checkpoints, times=False)
    result = saved.run(FAILS_TO_LOAD.format(error="ValueError: Unknown sharding_type"))
    assert result.returncode == 1
    assert len(logs(saved.run_dir)) == 3
    assert snapshot(saved.checkpoints, times=False) == before


@pytest.mark.parametrize("error", ["RuntimeError: NPU out of memory", "ray.exceptions.ActorDiedError: it died"])
def test_a_load_that_fails_for_another_reason_costs_no_checkpoint(saved, error):
    assert saved.run(FAILS_TO_LOAD.format(error=error)).returncode == 1
    assert len(logs(saved.run_dir)) == 2
    assert saved.saved() == ["20", "9"]


def test_starting_anew_overwrites_nothing(saved):
    assert saved.run("save 9", "trainer.resume_mode=disable", LR="3e-6").returncode == 0
    assert saved.saved() == ["20.superseded", "9", "9.superseded"]


def test_a_named_checkpoint_must_be_whole_and_is_kept_for_the_next_launch(saved):
    named = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={saved.checkpoints}/global_step_9"]
    assert saved.run("save 10; save 11", *named, KEEP_CHECKPOINTS=1).returncode == 0
    assert saved.saved() == ["11", "20.superseded", "9"]
    (saved.checkpoints / "global_step_9" / SHARD).unlink()
    assert f"{SHARD} is missing" in saved.run("", *named).stderr
    shutil.rmtree(saved.checkpoints / "global_step_9")
    assert "is not a folder here" in saved.run("", *named).stderr


def test_a_run_that_began_elsewhere_restarts_from_its_own_checkpoint(node):
    source = save(node.folder / "other", 20)
    dies = "save 30; echo 'ray.exceptions.ActorDiedError: The actor died unexpectedly'; exit 1"
    named = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={source}"]
    result = node.run(f'[[ -e "$checkpoints/global_step_30" ]] || {{ {dies}; }}', *named, MAX_RESTARTS=1)
    assert result.returncode == 0
    assert resumed_from(node) == "30"
    assert (source / "data.pt").exists()


def test_a_model_inside_a_checkpoint_is_not_moved_from_under_the_run(saved):
    model = saved.checkpoints / "global_step_20/actor/model/huggingface"
    assert "would save over it" in saved.run("", "trainer.resume_mode=disable", MODEL_PATH=model).stderr
    assert saved.saved() == ["20", "9"]


def test_fsdp_shards_for_another_number_of_devices_are_refused(node):
    node.launcher = find_recipe("qwen3-0.6b-grpo-baseline").launcher
    node.run("save 20")
    assert "sharded for 8 devices, and this launch has 4" in node.run(NPUS_PER_NODE=4).stderr


def test_a_finished_run_is_not_started_again(saved):
    result = saved.run("exit 3", TOTAL_TRAINING_STEPS=20)
    assert result.returncode == 0
    assert "already saved" in result.stderr
    assert saved.run(TOTAL_TRAINING_STEPS=20, NNODES=2, NODE_RANK=1, MASTER_ADDR="localhost").returncode == 0


@pytest.mark.parametrize(
    ("mode", "subject"),
    [([], "step 9"), (["trainer.resume_mode=disable"], "the base model")],
)
def test_an_evaluation_changes_nothing_but_its_own_log(saved, mode, subject):
    os.truncate(saved.checkpoints / "global_step_20/actor/model/huggingface/model.safetensors", 20)
    (saved.folder / "other.parquet").write_text("other rows")
    before = snapshot(saved.run_dir)
    result = saved.run("step 9 0.9", "trainer.val_only=True", *mode, KEEP_CHECKPOINTS=1, TEST_FILE="other.parquet")
    assert f"evaluating {subject}" in result.stdout
    assert saved.received()["trainer.val_before_train"] == "True"  # this recipe has it off, and verl would train
    after = snapshot(saved.run_dir)
    [log] = after.keys() - before.keys()
    assert "mode=evaluation" in after.pop(log)[0].decode().splitlines()[0]
    assert after == before


def test_an_evaluation_in_a_new_folder_leaves_only_its_log(node):
    assert node.run("", "trainer.val_only=True").returncode == 0
    assert [path.name for path in node.run_dir.iterdir()] == ["logs"]
