"""What reaches the trainer, through the ways in which real launchers start it."""

import subprocess
from pathlib import Path

import pytest

from verlkit.errors import VerlkitError
from verlkit.job.load import job_from_launch, launch_from_script
from verlkit.specs.devices import find_device

LAUNCHERS = Path(__file__).with_name("corpus") / "launchers"


def texts(launch):
    return [argument.text for argument in launch.arguments]


@pytest.mark.parametrize("name", ["ascend_head_or_worker", "guarded", "plain", "probes", "ray_job", "slurm"])
def test_launchers_written_for_a_cluster_are_clean_here(check, name):
    checked = check(LAUNCHERS / f"{name}.sh")
    assert (checked.status, checked.problems, checked["checked"]) == (0, [], True)
    assert "actor_rollout_ref.rollout.n=8" in checked["arguments"]


@pytest.mark.parametrize(
    "line",
    [
        "nohup TRAIN > /absent/train.log 2>&1 &",
        "exec TRAIN",
        "exec env -u X A=1 TRAIN",
        "env -i TRAIN",
        "command TRAIN",
        "time TRAIN",
        "{ TRAIN; } &>> /absent/log",
        "(cd /absent && TRAIN)",
        "timeout -s INT 3d TRAIN",
        "setsid nice -n 5 numactl --interleave=all stdbuf -oL TRAIN",
        "sudo -E TRAIN",
        "uv run --python python3.11 --frozen TRAIN",
        "conda run -n verl --no-capture-output TRAIN",
        "ray job submit --working-dir . TRAIN",
        "PATH=/absent; TRAIN",
        "while true; do TRAIN; sleep 60; done",
        "false; set -e; ls /absent; cat /absent; TRAIN",
        'uv run -m verl.trainer.main_ppo "${SETTINGS[@]}"',
        'torchrun --nproc_per_node=1 -m verl.trainer.main_ppo "${SETTINGS[@]}"',
        'python3.10 -um verl.trainer.main_ppo "${SETTINGS[@]}"',
        '"$HOME/absent venv/bin/python" -X faulthandler verl/trainer/main_ppo.py "${SETTINGS[@]}"',
        'printf "%s\\n" "${SETTINGS[@]}" | xargs python3 -m verl.trainer.main_ppo',
        'CMD="python3 -m verl.trainer.main_ppo ${SETTINGS[*]}"; eval "$CMD"',
        'bash -c "python3 -m verl.trainer.main_ppo ${SETTINGS[*]}"',
        'echo "python3 -m verl.trainer.main_ppo ${SETTINGS[*]}" > /absent/job.sh; bash /absent/job.sh',
    ],
)
def test_ways_to_start_the_trainer(launcher, line):
    launch = launch_from_script(launcher(line))
    assert (launch.module, texts(launch)) == ("verl.trainer.main_ppo", texts(launch_from_script(launcher("TRAIN"))))


def test_arguments_are_those_that_plain_bash_gives(launcher, tmp_path):
    path = launcher(r"""
        declare -A sizes=([small]=1 [large]=4); IFS=, read -ra parts <<<"a,b c"
        [[ v12 =~ v([0-9]+) ]]; true last; words=("x.last=$_" "x.match=${BASH_REMATCH[1]}")
        false | true; words+=("x.pipe=${PIPESTATUS[*]}"); (exit 3); words+=("x.status=$?")
        build() { local -n into=$1; into+=("x.$2=${sizes[$2]}"); }; build words large
        TRAIN "${words[@]}" "${parts[@]}" x.n={1..2} $'x.text=é\n\t' "x.zero=$(basename "$0")" x.empty= '' "$@"
    """)
    python = tmp_path / "python3"
    python.write_text("#!/bin/sh\nshift 2; printf '%s\\0' \"$@\"")
    python.chmod(0o700)
    real = subprocess.run(["bash", path, "a b"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"}, capture_output=True)
    assert texts(launch_from_script(path, arguments=["a b"])) == real.stdout.decode().split("\0")[:-1]


def test_each_argument_has_its_line(launcher):
    path = launcher(
        "if false; then A=(trainer.nnodes=2); else\n"
        "  A=(trainer.nnodes=2)\n"
        "fi\n"
        'ACTOR=actor_rollout_ref.actor; MORE="trainer.test_freq=1\n'
        '  trainer.total_epochs=3"\n'
        'TRAIN "${A[@]}" $MORE \\\n'
        '  ${ACTOR}.ppo_epochs=2 "$@"'
    )
    arguments = launch_from_script(path, arguments=["trainer.nnodes=2"]).arguments
    assert (arguments[1].origin.path.name, arguments[1].origin.line) == ("settings.sh", 3)
    assert [argument.origin and argument.origin.line for argument in arguments[-5:]] == [3, 5, 6, 8, None]


def test_environment_and_directory_are_the_trainers(launcher, tmp_path):
    (tmp_path / "work").mkdir()
    path = launcher(f"export A=1\nB=2\ncd {tmp_path}/work\nC=$GIVEN$VERLKIT_CAPTURE TRAIN")
    launch = launch_from_script(path, {"GIVEN": "3"})
    assert [launch.environment.get(name) for name in ("A", "B", "C", "BASH_ENV")] == ["1", None, "31", None]
    assert not [name for name in launch.environment if "verlkit_" in name or name == "VERLKIT_CAPTURE"]
    assert "verlkit-" not in launch.environment["PATH"]
    assert (launch.directory, launch.variable_origins["A"].line, launch.starts_own_ray) == (tmp_path / "work", 2, True)


def test_a_submitted_job_gets_its_runtime_environment_and_no_exports(launcher):
    path = launcher("""export A=1; ray job submit --runtime-env-json='{"env_vars": {"B": "2"}}' -- TRAIN""")
    launch = launch_from_script(path)
    assert (launch.environment.get("A"), launch.environment["B"], launch.starts_own_ray) == (None, "2", False)


def test_probes_answer_for_the_target_and_their_values_are_unknown():
    job = job_from_launch(launch_from_script(LAUNCHERS / "probes.sh"))
    assert (job.config.get("trainer.device"), job.batches.sequence_length) == ("npu", 3072)
    assert "trainer.n_gpus_per_node" in job.config.unknown
    assert "data.max_response_length" not in job.config.unknown
    assert (
        job_from_launch(launch_from_script(LAUNCHERS / "probes.sh", device=find_device("H100"))).config.get(
            "trainer.device"
        )
        == "gpu"
    )


def test_a_script_runs_from_where_its_sourced_file_is(tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "sizes.sh").write_text("N=4")
    (tmp_path / "scripts/run.sh").write_text("source ./sizes.sh\npython -m verl.trainer.main_ppo trainer.nnodes=$N")
    assert texts(launch_from_script(tmp_path / "scripts/run.sh")) == ["trainer.nnodes=4"]


def test_a_script_that_refuses_its_own_settings_is_not_forced_on(launcher):
    path = launcher(
        '[[ -d /absent ]] || mkdir /absent; N=1; if ((N < 2)); then echo "N is too small"; exit 3; fi; TRAIN'
    )
    with pytest.raises(VerlkitError, match=r"status 3 at .*run.sh:2.*N is too small"):
        launch_from_script(path)


def test_a_config_that_the_script_writes_is_not_called_missing(check, launcher):
    checked = check(launcher('echo "defaults: [ppo_trainer]" > own.yaml; TRAIN --config-path="$PWD" --config-name=own'))
    assert (checked.status, checked.problems) == (2, [])


def test_every_trainer_call_is_checked(check, launcher):
    checked = check(launcher("TRAIN\nTRAIN trainer.nnode=2"))
    assert [(finding["rule"], finding["line"]) for finding in checked.problems] == [("unknown-key", 3)]


def test_a_recipes_own_entry_point_brings_its_config(check, launcher, tmp_path):
    path = launcher('python3 -m recipe.dapo.main_dapo "${SETTINGS[@]}" data.own_key=2')
    unseen = check(path)
    assert (unseen.status, unseen["checked"], unseen.problems) == (2, False, [])
    assert "recipe.dapo.main_dapo" in unseen["reason"]
    (config := tmp_path / "recipe/dapo/config").mkdir(parents=True)
    (config.parent / "main_dapo.py").write_text(
        '@hydra.main(config_path="config", config_name="dapo")\ndef main(): ...'
    )
    (config / "dapo.yaml").write_text(
        "hydra: {searchpath: ['pkg://verl.trainer.config']}\ndefaults: [ppo_trainer, _self_]\ndata: {own_key: 1}"
    )
    assert check(path).status == 0
    own_config = launcher(f"TRAIN --config-path {config} --config-name=dapo.yaml data.own_kee=2")
    checked = check(own_config)
    assert checked.rules == [("unknown-key", "error"), ("unread-key", "warning")]  # main_ppo does not read own_key
    assert checked.problems[0]["fix"] == "Did you mean data.own_key?"
