"""A launcher that changes a file and then reads it gives the arguments of plain bash, or is not called checked."""

import subprocess
import sys

import pytest

from tests.check.test_confinement import state

KEY = "trainer.total_epochs"
CALL = f"TRAIN {KEY}=${{N:-1}} trainer.test_freq=${{M:-1}}"


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "work"
    (folder / "conf").mkdir(parents=True)
    (folder / "env.sh").write_text("N=3\n")
    (folder / "conf/env.sh").write_text("N=7\n")
    (folder / "count").write_text("4\n")
    (folder / "soft.sh").symlink_to("env.sh")
    (folder / "hard.sh").hardlink_to(folder / "env.sh")
    return folder


def plain_bash(path):
    python = path.with_name("python3")
    python.write_text(f'#!/bin/sh\n[ "$1" = -m ] || exec {sys.executable} "$@"\nshift 2; printf \'%s\\0\' "$@"')
    python.chmod(0o700)
    result = subprocess.run(["bash", path], env={"PATH": f"{path.parent}:/usr/bin:/bin"}, capture_output=True)
    return result.stdout.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    "script",
    [
        "echo 'export M=2' >> env.sh; source env.sh",
        "echo M=2 >> env.sh; echo N=5 >> $PWD/conf/../env.sh; . ./env.sh",
        "echo M=2 > env.sh; source env.sh",
        "echo M=2 | tee -a env.sh > /dev/null; source env.sh",
        "cat >> env.sh <<EOF\nM=2\nEOF\nsource env.sh",
        "grep -q M= env.sh || echo M=2 >> env.sh; grep -q M= env.sh || echo M=9 >> env.sh; source env.sh",
        "exec 3<> env.sh; printf M >&3; source env.sh",
        "echo M=2 >> soft.sh; source env.sh",
        "echo M=2 >> hard.sh; source soft.sh",
        "sed -i s/3/5/ env.sh; source env.sh",
        "sed -i s/3/5/ env.sh; source hard.sh",
        "sed -i s/3/5/ soft.sh; source env.sh; M=$N; source soft.sh",
        "sed -i.old s/3/5/ env.sh; source env.sh.old; M=$N; source env.sh",
        "awk '{ print $0 0 }' env.sh > next && mv next env.sh; source env.sh",
        "T=$(mktemp -p .); sed s/3/5/ < env.sh > $T; mv -f $T env.sh; source env.sh",
        "T=$(mktemp -d -p .); echo M=2 >> $T/a; source $T/a",
        "mkdir -p a/b; cp env.sh a/b; echo M=2 >> a/b/env.sh; source a/b/env.sh",
        "printf 'N=3\\nN=3\\nN=3\\n' >> env.sh; sort -u -o env.sh env.sh; M=$(grep -c . env.sh)",
        "cp conf/env.sh .; source hard.sh",
        "cp env.sh saved; echo N=5 > env.sh; cp -f saved env.sh; source env.sh",
        "mv conf/env.sh other.sh; source other.sh; [[ -e conf/env.sh ]] || M=2",
        "rm env.sh; echo M=2 >> env.sh; source env.sh",
        "rm -f env.sh; if [ -f env.sh ]; then source env.sh; fi",
        "rm -rf conf; mkdir conf; echo M=2 >> conf/env.sh; source conf/env.sh",
        "echo M=2 > new.sh; if [[ -f new.sh && -s new.sh && -r new.sh ]]; then source new.sh; fi",
        ": > env.sh; [ -s env.sh ] || M=2; [ -L soft.sh ] && N=5",
        "touch flag env.sh; source env.sh; if test -e flag; then M=2; fi",
        "echo 5 >> count; mapfile -t lines < count; N=${lines[0]} M=$(tail -n 1 count)",
        "echo 5 >> count; N=$(stat -c %s count) M=$(wc -c < count)",
        """python3 -c 'open("env.sh", "a").write("M=2")'; source env.sh""",
        """echo 5 > count; N=$(python3 -c 'print(open("count").read())')""",
        """echo M=2 > new; python3 -c 'import os; os.replace("new", "env.sh")'; source env.sh""",
        "chmod +x env.sh; source env.sh",
        "hostname > env.sh; echo M=2 > env.sh; source env.sh",
    ],
)
def test_arguments_are_those_of_plain_bash(check, launcher, work, script):
    path = launcher(f"cd {work}\n{script}\n{CALL}")
    before = state(work)
    checked = check(path)
    assert state(work) == before
    assert (checked.status, checked["arguments"]) == (0, plain_bash(path))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("perl -pi -e s/3/5/ env.sh; source env.sh", "`perl` may change it"),
        ("python3 edit.py --file=env.sh; source soft.sh", "`python3` may change it"),
        ("""python3 -c 'import yaml; open("env.sh", "w")'; source env.sh""", "`python3` may change it"),
        ("envsubst < conf/env.sh > env.sh; source env.sh", "output of `envsubst`"),
        ("python3 make.py | grep N= | tee -a env.sh; source env.sh", "output of `python3`"),
        ("cat /absent/env.sh >> env.sh; source env.sh", "made from /absent/env.sh"),
        ("cp /absent/env.sh .; source env.sh", "`cp` may change it"),
        ("cp -r conf/. .; source env.sh", "`cp` may change it"),
        ("ln -sf conf/env.sh env.sh; source env.sh", "`ln` may change it"),
        ("echo M=2 >> /absent/env.sh; source /absent/env.sh", "its folder is not on this machine"),
        ("echo M=2 >> large.sh; source large.sh", "larger than 1 MiB"),
        ("patch env.sh a.diff; sed -i s/x/y/ env.sh; cp env.sh b; source b", "`patch` may change it"),
        ('patch env.sh a.diff; eval "$(cat env.sh)"', "`patch` may change it"),
        ("patch env.sh a.diff; export $(grep = env.sh | xargs)", "`patch` may change it"),
        ("patch env.sh a.diff; source <(cat env.sh)", "`patch` may change it"),
        ('load() { source "$(pwd)/env.sh"; }; load; patch env.sh a.diff; load', "`patch` may change it"),
    ],
)
def test_code_that_cannot_be_known_is_never_fine(check, launcher, work, script, cause):
    (work / "large.sh").write_text("# a comment\n" * 100_000)
    checked = check(launcher(f"cd {work}\n{script}\n{CALL} trainer.nnodes=$((N + 1000))"))
    assert (checked.status, checked["checked"], checked.problems) == (2, False, [])
    assert cause in checked["reason"]


def test_a_script_that_cannot_be_known_is_never_fine(check, launcher, work):
    path = launcher(f"cd {work}; echo 'TRAIN' > job.sh; perl -pi -e s/a/b/ job.sh; bash job.sh")
    assert "`perl` may change it" in check(path)["reason"]


@pytest.mark.parametrize(
    "script",
    [
        "nproc > count; N=$(cat count)",
        "nproc > count; read -r N < count",
        "perl -pi -e s/4/5/ count; N=$(head -n 1 count)",
        'echo "N=$(nproc)" >> env.sh; source env.sh',
        'CORES=$(nproc); sed -i "s/N=.*/N=$CORES/" env.sh; source env.sh',
    ],
)
def test_a_value_that_passes_through_a_file_stays_unknown(check, launcher, work, script):
    checked = check(launcher(f"cd {work}\n{script}\n{CALL}"))
    values = [reason.partition(":")[0] for reason in checked["skipped"] if reason.startswith("the value of")]
    assert (checked.status, values) == (0, [f"the value of {KEY}"])


@pytest.mark.parametrize(
    "script", ["python3 -m venv new; source new/bin/activate", "rm env.sh; python3 make.py; source env.sh"]
)
def test_a_file_that_a_program_would_make_is_listed_as_missing(check, launcher, work, script):
    checked = check(launcher(f"cd {work}\n{script}\n{CALL}"))
    assert checked.status == 0
    assert f"the script {work}/{script.split()[-1]} is not on this machine" in checked["skipped"]


def test_what_is_read_after_the_trainer_does_not_matter(check, launcher, work):
    checked = check(launcher(f"cd {work}; {CALL}; perl -pi -e s/3/5/ env.sh; source env.sh"))
    assert (checked.status, checked["checked"]) == (0, True)


def test_a_config_that_the_script_edits_is_not_read_as_it_was(check, launcher, work):
    (work / "own.yaml").write_text("hydra: {searchpath: ['pkg://verl.trainer.config']}\ndefaults: [ppo_trainer]\n")
    call = f"TRAIN --config-path={work} --config-name=own"
    assert check(launcher(call)).status == 0
    assert "it writes its config" in check(launcher(f"sed -i s/a/b/ {work}/own.yaml; {call}"))["reason"]
