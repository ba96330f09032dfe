"""What a launch deletes, and what it leaves. The trainer is a stand-in."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.launching import logs
from tests.support.stand_in_checkpoint import safetensors, save
from tests.support.stand_in_node import snapshot
from verlkit.catalogue import find_recipe

WEIGHTS = "actor/model/huggingface/model.safetensors"


def deletions(node):
    return re.findall(r"verlkit: deleting (.*?):", logs(node.run_dir)[-1])


def test_the_limit_holds_across_launches_while_training_and_each_deletion_is_named(node):
    node.run("save 10; save 20; save 30", KEEP_CHECKPOINTS=-1)
    assert node.saved() == ["10", "20", "30"]
    assert node.run("save 40; until_logged 'deleting global_step_20'", KEEP_CHECKPOINTS=2).returncode == 0
    assert node.saved() == ["30", "40"]
    assert deletions(node) == ["global_step_10", "global_step_20"]
    assert node.received()["trainer.max_actor_ckpt_to_keep"] == "null"  # verl itself deletes nothing


def test_keeping_all_passes_the_check(node):
    result = node.run(KEEP_CHECKPOINTS=-1, **node.with_preflight())
    assert result.returncode == 0, result.stderr
    assert "max_actor_ckpt_to_keep" not in result.stderr


@pytest.mark.parametrize(
    "trainer",
    [
        "echo 'RuntimeError: size mismatch'; exit 1",
        "step 31",
        'save 40; : >"$checkpoints/global_step_40/actor/extra/dist_ckpt/__2_0.distcp"',
        'save 40; truncate -s 4 "$checkpoints/global_step_40/data.pt"; exit 1',
    ],
)
def test_a_launch_that_saves_nothing_whole_deletes_nothing(node, trainer):
    node.run("save 10; save 20; save 30", KEEP_CHECKPOINTS=3)
    before = snapshot(node.checkpoints, times=False)
    # Saved beside the folder and moved in, so that the launcher never sees it before it is torn.
    node.run(
        f'here=$checkpoints checkpoints=$here/new; mkdir $checkpoints; trap "mv $checkpoints/* $here" EXIT; {trainer}'
    )
    after = snapshot(node.checkpoints, times=False)
    assert all(after[path] == content for path, content in before.items() if "global_step" in path)


def test_checkpoints_that_plain_verl_made_are_resumed_and_never_deleted(node):
    for step in (10, 20):
        save(node.checkpoints, step)
    assert "resuming from step 20" in node.run("save 30").stdout
    node.run("save 40")
    assert node.saved() == ["10", "20", "40"]


def test_the_users_files_inside_a_checkpoint_stay(node):
    node.run("save 20")
    own = ["merged_hf/model.safetensors", "notes.txt", "actor/eval.json", "actor/model/huggingface/README.md"]
    for name in own:
        (node.checkpoints / "global_step_20" / name).parent.mkdir(exist_ok=True)
        (node.checkpoints / "global_step_20" / name).write_text("mine")
    node.run("save 40")
    assert sorted(snapshot(node.checkpoints / "global_step_20")) == sorted(own)
    node.run("save 60")
    assert deletions(node) == ["global_step_40"]


@pytest.mark.parametrize("contents", ["[model,optimizer,extra]", "[model,optimizer,extra,hf_model]"])
def test_weights_that_the_user_merged_into_verls_own_folder_stay_loadable(node, contents):
    node.launcher = find_recipe("qwen3-0.6b-grpo-baseline").launcher
    saves_weights = 'save $step; cp weights "$checkpoints/global_step_$step/actor/huggingface/model.safetensors"'
    trainer = (
        f'{saves_weights}; touch "$checkpoints/global_step_$step/data.pt"' if "hf_model" in contents else "save $step"
    )
    override = f"actor_rollout_ref.actor.checkpoint.save_contents={contents}"
    (node.folder / "weights").write_bytes(safetensors())
    node.run(f"step=20; {trainer}", override)
    merged = node.checkpoints / "global_step_20/actor/huggingface"
    (merged / "model.safetensors").write_bytes(safetensors(7))
    node.run(f"for step in 40 60; do {trainer}; done", override)
    node.run(f"step=80; {trainer}", override)
    assert node.saved() == ["20", "80"]
    assert sorted(snapshot(merged.parents[1])) == [
        "actor/huggingface/config.json",
        "actor/huggingface/model.safetensors",
    ]


@pytest.mark.parametrize("linked", ["global_step_20", "global_step_20/actor", f"global_step_20/{WEIGHTS}"])
def test_nothing_is_deleted_through_a_link(node, linked):
    node.run("save 20")
    elsewhere = node.folder / "elsewhere"
    elsewhere.mkdir()
    moved = shutil.move(node.checkpoints / linked, elsewhere)
    (node.checkpoints / linked).symlink_to(moved)
    before = snapshot(elsewhere)
    assert "resuming from step 20" in node.run("save 40").stdout
    assert snapshot(elsewhere) == before


@pytest.mark.parametrize(("link", "target"), [("checkpoints/best", ""), ("weights", "actor/model/huggingface")])
def test_a_checkpoint_that_a_link_points_to_stays_whole(node, link, target):
    node.run("save 20")
    (node.run_dir / link).symlink_to(node.checkpoints / "global_step_20" / target)
    before = snapshot(node.checkpoints / "global_step_20")
    assert "kept global_step_20: a link or a setting points to it" in node.run("save 40").stdout
    assert snapshot(node.checkpoints / "global_step_20") == before


@pytest.mark.parametrize("protected", ["", "actor/optimizer", WEIGHTS])
def test_a_write_protected_checkpoint_stays_whole_and_training_goes_on(node, protected):
    node.run("save 20")
    subprocess.check_call(["chmod", "-R", "a-w", node.checkpoints / "global_step_20" / protected])
    before = snapshot(node.checkpoints / "global_step_20")
    result = node.run("save 40; until_logged 'kept global_step_20: it is write-protected'; save 60")
    assert result.returncode == 0
    assert node.saved() == ["20", "60"]
    assert snapshot(node.checkpoints / "global_step_20") == before


def test_the_best_checkpoint_keeps_its_weights_until_a_better_one_comes(node):
    node.variables["TEST_FREQ"] = 10
    # The score of step 20 comes late: only after step 30 is saved.
    node.run("save 10; step 10 0.3; save 20; save 30; until_logged 'deleting the optimizer'; step 20 0.7; step 30 0.5")
    assert node.saved() == ["20", "30"]
    assert (node.checkpoints / "global_step_20" / WEIGHTS).exists()
    assert not (node.checkpoints / "global_step_20/actor/optimizer").exists()
    named = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={node.checkpoints}/global_step_20"]
    assert node.run("", "trainer.val_only=True", *named).returncode == 0
    assert node.received()["actor_rollout_ref.actor.checkpoint.load_contents"] == "[model]"
    shutil.rmtree(node.run_dir / "logs")
    node.run("save 40; step 40 0.6")
    assert node.saved() == ["20", "40"]
    node.run("save 50; step 50 0.8; save 60; step 60 nan")
    assert node.saved() == ["50", "60"]


def test_scores_on_other_validation_data_do_not_displace_the_best(node):
    node.run("save 10; step 10 0.3; save 20; step 20 0.2", TEST_FREQ=10)
    (node.folder / "gsm8k/test.parquet").write_text("easier rows")
    node.run("save 30; step 30 0.9; save 40; step 40 0.8", TEST_FREQ=10, ALLOW_CHANGES=1)
    assert node.saved() == ["10", "30", "40"]


@pytest.fixture
def small_disk(node):
    """Runs the shell lines given with RUN_DIR on a disk of 24 MiB. `launch TRAINER` is one launch."""
    node.run_dir.mkdir()
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]

    def run(lines, **variables):
        script = f'mount -t tmpfs -o size=24m none "$RUN_DIR"; launch() {{ STAND_IN_TRAINER=$1 bash "$L"; }}; {lines}'
        prefix = ["unshare", "--mount", *as_root, "bash", "-c", script]
        return node.run(prefix=prefix, L=node.launcher, **variables)

    return run


TEN_MIB = 10 * 2**20 // 4  # for each of the four ranks


@pytest.mark.parametrize("damage", ["rm $step/data.pt $step/actor/ckpt_contents.json", ": >$step/data.pt"])
def test_a_torn_save_does_not_take_the_room_of_the_next(small_disk, damage):
    torn = f"save 40 {TEN_MIB}; step=$checkpoints/global_step_40; {damage}; echo 20 >$checkpoints/latest*"
    lines = (
        f"KEEP_CHECKPOINTS=2 launch 'save 20 {TEN_MIB}; {torn}'; launch 'save 40 {TEN_MIB}' && ls $RUN_DIR/checkpoints"
    )
    result = small_disk(lines)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(?m)^global_step\S+", result.stdout) == ["global_step_40"]


def test_too_little_room_for_a_save_is_said_before_step_1(node, small_disk):
    with (node.variables["MODEL_PATH"] / "model.safetensors").open("wb") as weights:
        weights.truncate(4 * 2**20)
    lines = f"PREFLIGHT=0 launch 'echo trains; save 20 {2 * TEN_MIB}'; launch 'echo trains'"
    result = small_disk(lines, **node.with_preflight())
    first, second = result.stdout.split("verlkit launch:")[1:]
    assert "too little room for the next save: a checkpoint takes an estimated 28.0 MiB" in first.partition("trains")[0]
    assert "error: too little room for the next save: a checkpoint takes 20.0 MiB" in second
    assert "trains" not in second
    assert result.returncode == 1
