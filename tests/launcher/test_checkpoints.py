import shutil

import pytest

TRACKER = "latest_checkpointed_iteration.txt"
SHOW_TRACKER = f'echo "verl reads [$(cat "$checkpoints/{TRACKER}")]"'


@pytest.fixture
def saved(node):
    """A run that has saved steps 9 and 20, and keeps both."""
    node.variables["KEEP_CHECKPOINTS"] = 2
    assert node.run("save 9; save 20").returncode == 0
    return node


@pytest.mark.parametrize("content", ["", "2", "40", "9", "\0\0", None])
def test_a_damaged_tracker_costs_no_whole_checkpoint(saved, content):
    tracker = saved.checkpoints / TRACKER
    tracker.unlink() if content is None else tracker.write_text(content)
    shown = saved.run(SHOW_TRACKER).stdout
    assert "resuming from step 20" in shown
    assert "verl reads [20]" in shown


def test_the_step_before_is_taken_when_the_tracked_folder_is_gone(saved):
    shutil.rmtree(saved.checkpoints / "global_step_20")
    assert "verl reads [9]" in saved.run(SHOW_TRACKER).stdout


def test_an_unfinished_save_is_set_aside_until_that_step_is_whole(saved):
    shutil.copytree(saved.checkpoints / "global_step_20/actor", saved.checkpoints / "global_step_40/actor")
    assert "verl reads [20]" in saved.run(SHOW_TRACKER).stdout
    assert saved.saved() == ["20", "40.unfinished", "9"]
    saved.run("save 40")
    assert saved.saved() == ["20", "40"]


def test_only_the_tracker_vouches_for_an_asynchronous_save(saved):
    (saved.checkpoints / TRACKER).write_text("9")
    assert "verl reads [9]" in saved.run(SHOW_TRACKER, "actor_rollout_ref.actor.checkpoint.async_save=True").stdout


def test_weights_that_look_unfinished_are_never_trained_over_from_step_0(saved):
    (saved.checkpoints / TRACKER).write_text("40")
    for data in saved.checkpoints.glob("*/data.pt"):
        data.unlink()
    result = saved.run()
    assert result.returncode == 1
    assert "global_step_20 does not look whole" in result.stderr


def test_retention_holds_across_launches_and_spares_the_last_whole_one(saved):
    saved.run("save 40")
    assert saved.saved() == ["20", "40"]
    saved.run('mkdir -p "$checkpoints/global_step_60/actor/half"; exit 1', KEEP_CHECKPOINTS=1)
    assert saved.saved() == ["40", "60"]
    assert (saved.run_dir / "received.txt").read_text().endswith("trainer.max_actor_ckpt_to_keep=2\n")


def test_starting_anew_overwrites_nothing(saved):
    saved.run("save 9", "trainer.resume_mode=disable")
    assert saved.saved() == ["20.superseded", "9", "9.superseded"]


def test_a_finished_run_is_not_started_again(saved):
    result = saved.run("exit 3", TOTAL_TRAINING_STEPS=20)
    assert result.returncode == 0
    assert "already saved" in result.stderr
    assert saved.run(TOTAL_TRAINING_STEPS=20, NNODES=2, NODE_RANK=1, MASTER_ADDR="localhost").returncode == 0


def test_checkpoints_of_another_experiment_are_refused(saved):
    other_model = saved.run(MODEL_PATH=saved.add_model("Qwen3-0.6B"))
    other_loss = saved.run("", "actor_rollout_ref.actor.policy_loss.loss_mode=gspo")
    rehearsal = saved.run(DEVICE="cpu", TOY=1)
    (saved.folder / "Qwen2.5-0.5B-Instruct/model.safetensors").write_text("other weights under the same name")
    other_weights = saved.run()
    named = {"Qwen3-0.6B": other_model, "gspo": other_loss, "rehearsal": rehearsal, "checksum": other_weights}
    for word, result in named.items():
        assert result.returncode == 1
        assert word in result.stderr
        assert "another RUN_DIR" in result.stderr
    assert saved.saved() == ["20", "9"]


def test_a_rehearsal_leaves_unlabelled_checkpoints_alone(saved):
    (saved.checkpoints / "experiment.txt").unlink()
    assert "no rehearsal made" in saved.run(DEVICE="cpu", TOY=1).stderr
    assert "resuming from step 20" in saved.run().stdout
