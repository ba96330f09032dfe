"""check prints no key, leaves none in a file, and warns of those that `set -x` would print."""

import random
import shlex
import subprocess

import pytest

from tests.runs.keys import random_key

KEY = random_key(random.Random(0))
JUDGE = "+reward.reward_kwargs"

# The script starts on line 2. With each, the line of the warning.
TRACED = [
    ("set -x\nexport WANDB_API_KEY=@KEY@\nTRAIN", 3),
    ("set -euxo pipefail\ntrue login @KEY@\nTRAIN", 3),
    ("set -o xtrace\nexport JUDGE_TOKEN=$(echo @KEY@)\nTRAIN", 3),
    ('set -x\n[ -n "$HF_TOKEN" ]\ntrue "$HF_TOKEN"\nTRAIN', 3),
    ('set -x\n: "${HF_TOKEN:?}"\nTRAIN', 3),
    (f"set -x\nTRAIN \\\n data.seed=1 \\\n {JUDGE}.sk=@KEY@", 5),
    (f'A=({JUDGE}.sk=$HF_TOKEN)\nA+=(data.seed=1)\nset -x\nTRAIN "${{A[@]}}"', 5),
    ('K=@KEY@\nset -x\ntrue "$K"\nTRAIN', 4),
    ('set -x\n(set +x; true)\ntrue "$HF_TOKEN"\nTRAIN', 4),
    ('set -x\nquiet() { local -; set +x; }\nquiet\ntrue "$HF_TOKEN"\nTRAIN', 5),
]
NOT_TRACED = [
    "export WANDB_API_KEY=@KEY@\nset -x\nTRAIN",
    "set -x\n{ set +x; } 2>/dev/null\nexport WANDB_API_KEY=@KEY@\nset -x\nTRAIN",
    '(set -x; true)\ntrue "$HF_TOKEN"\nTRAIN',
    'set -x\n(\nset +x\ntrue "$HF_TOKEN"\n)\nTRAIN',
    "set -x\ntrue ${HF_TOKEN:+set} ${#HF_TOKEN} '$HF_TOKEN'\ntrue <<<\"$HF_TOKEN\"\nTRAIN",
    "set -x\nAPI_KEY=EMPTY PROMPT_KEY=prompt\nfor key in a b; do true $key $API_KEY $PROMPT_KEY; done\nTRAIN",
    "set -x\nif false; then true @KEY@; fi # @KEY@\nTRAIN",
]


def warned_lines(checked):
    return [finding["line"] for finding in checked.problems if finding["rule"] == "traced-secret"]


@pytest.mark.parametrize(("script", "line"), [*TRACED, *((script, None) for script in NOT_TRACED)])
def test_the_warning_comes_when_bash_prints_the_key(check, launcher, script, line):
    path = launcher(script.replace("@KEY@", KEY))
    checked = check("--env", f"HF_TOKEN={KEY}", path)
    assert warned_lines(checked) == ([line] if line else [])
    assert KEY not in checked.output

    command = ["bash", "-c", 'python3() { :; }; source "$0"', path]
    real = subprocess.run(command, env={"HF_TOKEN": KEY, "PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    assert (KEY in real.stderr) == bool(line)


def test_a_key_among_the_callers_overrides_is_traced(check, launcher):
    path = launcher('set -x\nTRAIN "$@"')
    assert warned_lines(check(path, "--", f"{JUDGE}.api_key={KEY}")) == [3]
    assert warned_lines(check(path, "--", "data.seed=1")) == []


def test_a_child_shell_has_its_own_tracing(check, launcher, tmp_path):
    (tmp_path / "login.sh").write_text('true "$HF_TOKEN"\n')
    assert warned_lines(check(launcher("set -x\nbash login.sh\nTRAIN"))) == []
    assert warned_lines(check(launcher("bash -x login.sh\nTRAIN"))) == [1]


@pytest.mark.parametrize("option", ["--format=text", "--format=json", "--format=github", "--diff"])
def test_no_key_is_printed(run, launcher, option):
    rng = random.Random(option)
    keys = [random_key(rng) for _ in range(5)]
    password = f"Winter{rng.randrange(1000, 9999)}"
    path = launcher(
        f"P={password}; HCCL_BUFFSIZE=1\n"
        f"obsutil config -i={keys[0]} -k={keys[1]}; mysql -uroot -p$P; HCCL_EXEC_TIMEOUT=1\n"
        f"TRAIN +trainer.nnodes=1 {JUDGE}.sk={keys[2]} trainer.nnode={keys[3]} {shlex.quote(keys[4])}"
    )
    output = run(option, path).output
    assert "<secret>" in output
    assert [key for key in (*keys, password) if key[:8] in output or key[-8:] in output] == []


def test_a_key_reaches_no_cache_or_temporary_file(check, launcher, tmp_path, monkeypatch):
    written = tmp_path / "written"
    written.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(written))
    monkeypatch.setattr("tempfile.tempdir", str(written))
    check(launcher('TRAIN model_engine=megatron "$@"'), "--", f"{JUDGE}.api_key={KEY}")
    contents = [path.read_bytes() for path in written.rglob("*") if path.is_file()]
    assert contents
    assert not any(KEY.encode() in content for content in contents)


def test_a_secret_that_is_a_plain_word_leaves_the_names_of_settings_whole(check):
    checked = check("--", f"{JUDGE}.judge_key=response", "data.max_response_length=64")
    assert checked["arguments"] == [f"{JUDGE}.judge_key=<secret>", "data.max_response_length=64"]
