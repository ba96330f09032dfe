"""The two Qwen3-0.6B launchers, in real bash."""

import json
import subprocess
import sys

import pytest

from tests.enflame.support import BASELINE, PLUGIN, RECIPE, clean_environment
from verlkit.catalogue import read_recipe
from verlkit.job.load import job_from_arguments
from verlkit.job.view import RAY_VARIABLES
from verlkit.runs.marks import Marks, marks_of

ON_GCU = ("--device", "S60", "--stack", "enflame-0.9.1")


def dry_run(script, **variables):
    environment = clean_environment() | {"DRY_RUN": "1", **variables}
    return subprocess.run(["bash", script], env=environment, capture_output=True, text=True)


def job_of(script, **variables):
    result = dry_run(script, **variables)
    assert result.returncode == 0, result.stderr
    return job_from_arguments(result.stdout.splitlines(), {})


@pytest.mark.parametrize(
    ("script", "options"),
    [
        (RECIPE, ()),
        (RECIPE, ("-e", "ENGINE=megatron", "-e", "TP=2")),
        (RECIPE, ("-e", "NNODES=2", "-e", "RAY_ADDRESS=auto", "-e", "USE_FLAGCX=1", "-e", "FLAGCX_PATH=/opt/flagcx")),
        (BASELINE, ()),
        (BASELINE, ("-e", "DEVICE=gcu", *ON_GCU)),
        (BASELINE, ("-e", "DEVICE=cuda", "--device", "H100", "--stack", "cuda-0.9.1")),
    ],
)
def test_check_finds_nothing(script, options):
    command = [sys.executable, "-m", "verlkit", "check", "--format", "json", script, *options]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    (launcher,) = json.loads(result.stdout)["launchers"]
    assert launcher["checked"]
    assert [finding for finding in launcher["findings"] if finding["severity"] != "info"] == []


@pytest.mark.parametrize(
    ("script", "variables", "cards"),
    [
        (RECIPE, {}, "0,1,2,3"),
        (RECIPE, {"GCUS_PER_NODE": "1"}, "0"),
        (RECIPE, {"TOPS_VISIBLE_DEVICES": "6, 7"}, "6,7"),
        (RECIPE, {"TOPS_VISIBLE_DEVICES": "6,7", "GCUS_PER_NODE": "2"}, "6,7"),
        (BASELINE, {"DEVICE": "gcu"}, "0,1,2,3,4,5,6,7"),
        (BASELINE, {"DEVICE": "gcu", "TOPS_VISIBLE_DEVICES": "4,5,6,7"}, "4,5,6,7"),
    ],
)
def test_the_device_list_has_one_source(script, variables, cards):
    job = job_of(script, **variables)
    assert job.config.get(f"{RAY_VARIABLES}.TOPS_VISIBLE_DEVICES") == cards
    assert job.cluster.devices_per_node == len(cards.split(","))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"TOPS_VISIBLE_DEVICES": "0,1", "GCUS_PER_NODE": "4"}, "GCUS_PER_NODE is 4, but TOPS_VISIBLE_DEVICES lists 2"),
        ({"TOPS_VISIBLE_DEVICES": "0,1,1,2"}, "a card of its own"),
        ({"TOPS_VISIBLE_DEVICES": "0-3"}, "card numbers such as"),
        ({"GCUS_PER_NODE": "999999999"}, "the cards of one node"),
        ({"ENGINE": "deepspeed"}, "fsdp, fsdp2 or megatron"),
        ({"TP": "2"}, "1 unless ENGINE=megatron"),
    ],
)
def test_a_contradiction_is_named(variables, cause):
    result = dry_run(RECIPE, **variables)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr.splitlines()[-1]


def test_workers_get_strings_and_the_callers_own_modules():
    job = job_of(RECIPE, ENGINE="megatron", PYTHONPATH="/opt/Megatron-LM-FL", VERL_USE_EXTERNAL_MODULES="mine")
    passed = job.config.get(RAY_VARIABLES)
    assert {type(value) for value in passed.values()} == {str}
    assert passed["VERL_USE_EXTERNAL_MODULES"] == f"mine,{PLUGIN}"
    assert passed["PYTHONPATH"] == "/opt/Megatron-LM-FL"
    assert job.config.get("actor_rollout_ref.actor.strategy") == "megatron"


def test_the_baseline_is_one_experiment_on_all_hardware_with_a_folder_for_each():
    runs = {device: dry_run(BASELINE, DEVICE=device).stdout.splitlines() for device in ("npu", "cuda", "gcu")}
    for device, arguments in runs.items():
        (own,) = (
            line
            for line in arguments
            if line not in runs["npu" if device == "cuda" else "cuda"] and RAY_VARIABLES not in line
        )
        assert own.startswith("trainer.default_local_dir=")
        assert f"baseline-{device}/checkpoints" in own


def test_the_baseline_states_the_default_marks():
    assert marks_of(read_recipe(BASELINE.parent)) == Marks()
