"""Rules that read this machine's packages. The packages are stand-ins that fail if anything imports them."""

import json
import sys

import pytest

from tests.doctor.stand_ins import add_package
from tests.rules.support import FSDP, MEGATRON, expanded, faults, installed_verl, job_of, target_of, verdicts
from tests.support.launching import run
from verlkit.job.launch import Argument, Launch, Origin
from verlkit.job.load import job_from_launch

PREFLIGHT = target_of(is_this_machine=True)
NEVER_IMPORTED = "raise SystemExit('imported')"
RESUME = "trainer.resume_mode=resume_path trainer.resume_from_path=saved/global_step_40"
MEGATRON_FSDP = "actor.megatron.use_megatron_fsdp=True"
PLAIN_SCRIPT = "python3 -m verl.trainer.main_ppo"
RECIPE_COPY = 'source "$(dirname -- "$0")/verlkit_lib/launch.sh"'


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def add_mindspeed(folder, formats="dp_zero_gather_scatter", replaces_loader=True):
    add_package(folder, "mindspeed", "0.18.0", "mindspeed", NEVER_IMPORTED)
    files = {
        "core/megatron_basic/megatron_basic.py": f"def dist_optim_load_state_dict(): return {formats!r}",
        "features_manager/patches.py": "dist_optim_load_state_dict" if replaces_loader else "",
    }
    for name, text in files.items():
        (folder / "mindspeed" / name).parent.mkdir(parents=True)
        (folder / "mindspeed" / name).write_text(text)


@pytest.mark.parametrize(
    ("resiliency", "megatron", "is_broken"),
    [
        ("0.4.1", "0.18.0+ba7b5eb", True),
        ("0.5.0", "0.17.1", True),
        ("0.4.0", "0.19.2", True),
        ("0.6.0", "0.18.0", False),
        ("0.3.0", "0.18.0", False),
        ("0.4.1", "0.16.1", False),
        ("0.4.1", "0.20.1", False),
        ("nightly", "0.18.0", False),
    ],
)
def test_an_old_resiliency_package_stops_a_preflight_of_either_engine(machine, resiliency, megatron, is_broken):
    add_package(machine, "nvidia-resiliency-ext", resiliency)
    add_package(machine, "megatron-core", megatron)
    for launch in (MEGATRON, FSDP):
        assert verdicts(job_of(launch), PREFLIGHT) == ["megatron-import"] * is_broken
        assert verdicts(job_of(launch)) == []


def test_fsdp_beside_mindspeed_gets_a_warning(machine):
    add_package(machine, "nvidia-resiliency-ext", "0.4.1")
    add_package(machine, "megatron-core", "0.18.0")
    add_mindspeed(machine)
    assert verdicts(job_of(FSDP), PREFLIGHT) == ["megatron-import:warning"]
    assert verdicts(job_of(MEGATRON), PREFLIGHT) == ["megatron-import"]


def test_the_preflight_names_the_remedy_and_imports_none_of_the_stack(tmp_path):
    add_package(tmp_path, "nvidia-resiliency-ext", "0.4.1", "nvidia_resiliency_ext", NEVER_IMPORTED)
    add_package(tmp_path, "megatron-core", "0.18.0", "megatron.core", NEVER_IMPORTED)
    add_package(tmp_path, "torch", "2.10.0", "torch", NEVER_IMPORTED)
    add_mindspeed(tmp_path)
    arguments = expanded(f"{MEGATRON} {MEGATRON_FSDP}")
    command = [sys.executable, "-m", "verlkit", "check", "--preflight", "--format=json", "--", *arguments]
    result = run(command, tmp_path, PYTHONPATH=tmp_path)
    [report] = json.loads(result.stdout)["launchers"]
    fixes = {finding["rule"]: finding["fix"] for finding in report["findings"]}
    assert result.returncode == 1
    assert "pip uninstall -y nvidia-resiliency-ext" in fixes["megatron-import"]
    assert "use_megatron_fsdp=False" in fixes["mindspeed-resume"]


def resume_verdict(folder, script, overrides, target=PREFLIGHT):
    (folder / "run.sh").write_text(script or "")
    origin = Origin(folder / "run.sh", 1) if script else None
    arguments = tuple(Argument(text, origin) for text in expanded(f"{MEGATRON} {overrides}"))
    job = job_from_launch(Launch(arguments, directory=folder), installed_verl())
    return [severity for name, severity, _ in faults(job, target) if name == "mindspeed-resume"]


@pytest.mark.parametrize(
    ("script", "overrides", "expected"),
    [
        (PLAIN_SCRIPT, "", ["warning"]),
        (PLAIN_SCRIPT, RESUME, ["error"]),
        (PLAIN_SCRIPT, "trainer.save_freq=-1", []),
        (PLAIN_SCRIPT, "actor.megatron.use_distributed_optimizer=False", []),
        (PLAIN_SCRIPT, f"{RESUME} trainer.val_only=True actor.checkpoint.load_contents=[model]", []),
        (RECIPE_COPY, RESUME, []),
        (None, RESUME, []),
        (None, MEGATRON_FSDP, ["warning"]),
        (RECIPE_COPY, f"{RESUME} {MEGATRON_FSDP}", ["error"]),
    ],
)
def test_a_job_that_mindspeed_cannot_resume_is_told_before_step_1(machine, script, overrides, expected):
    add_mindspeed(machine)
    assert resume_verdict(machine, script, overrides) == expected


@pytest.mark.parametrize("cure", [{"formats": "dp_reshardable"}, {"replaces_loader": False}])
def test_a_mindspeed_that_can_resume_is_left_alone(machine, cure):
    add_mindspeed(machine, **cure)
    assert resume_verdict(machine, PLAIN_SCRIPT, RESUME) == []


@pytest.mark.parametrize(
    ("stack", "expected"), [("ascend-0.9.1", ["info"]), ("ascend-megatron-0.16", []), ("cuda-0.9.1", [])]
)
def test_away_from_the_cluster_the_stack_gives_only_information(tmp_path, stack, expected):
    assert resume_verdict(tmp_path, PLAIN_SCRIPT, RESUME, target_of(stack)) == expected
