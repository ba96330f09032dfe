"""A clone and a copy, under a Python that has what verl installs and nothing of verlkit, as on a vendor's image."""

import ast
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.launching import ROOT, logs

LAUNCH = ROOT / "src/verlkit/launch"


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder])
    [site] = folder.glob("lib/*/site-packages")
    for package in ("verl", "hydra", "omegaconf", "antlr4", "yaml", "packaging"):
        (site / package).symlink_to(Path(sysconfig.get_path("purelib"), package))
    return folder / "bin/python"


def copy_to(node, name):
    subprocess.check_output([sys.executable, "-m", "verlkit", "new", "qwen2.5-0.5b-cispo", node.folder / name])
    return node.folder / name / "run.sh"


@pytest.mark.parametrize("is_copy", [False, True])
def test_it_trains_resumes_and_says_what_it_skips(node, bare_python, is_copy):
    node.variables |= {"REAL_PYTHON": bare_python, **node.with_preflight()}
    if is_copy:
        node.launcher = copy_to(node, "my run")
    failed = node.run("save 1; exit 3")
    assert failed.returncode == 3
    assert "preflight skipped: verlkit is not installed" in failed.stderr
    assert "Naming the cause needs verlkit" in failed.stderr
    assert "resuming from step 1" in node.run('save 2; echo "[${PYTHONPATH:-}]"').stdout
    assert node.saved() == ["2"]
    assert "recipe=qwen2.5-0.5b-cispo " in logs(node.run_dir)[-1]
    assert "verlkit_lib]" not in logs(node.run_dir)[-1]  # it would hide the installed verlkit's plugins
    assert "DEVICE=cpu needs verlkit" in node.run(DEVICE="cpu").stderr


def test_two_copies_of_one_recipe_keep_their_checkpoints_apart(node):
    del node.variables["RUN_DIR"]
    for name, step in (("first", 1), ("second", 2)):
        node.launcher = copy_to(node, name)
        assert "starting from step 0" in node.run(f"save {step}").stdout
        assert node.received()["trainer.experiment_name"] == f"'{name}'"
        assert (node.folder / f"runs/{name}/checkpoints/global_step_{step}").is_dir()


def test_a_knob_that_is_set_inside_the_launcher_counts(node):
    node.launcher = copy_to(node, "mine")
    node.launcher.write_text(node.launcher.read_text().replace("LR=", "MAX_RESTARTS=many\nLR=", 1))
    assert "MAX_RESTARTS is 'many'" in node.run().stderr


def test_a_copy_that_has_lost_its_python_says_what_to_do(node, bare_python):
    node.launcher = copy_to(node, "mine")
    shutil.rmtree(node.folder / "mine/verlkit_lib/verlkit")
    assert node.run().returncode == 0  # the installed verlkit serves
    result = node.run(REAL_PYTHON=bare_python)
    assert result.returncode == 2
    assert "verlkit new" in result.stderr


def test_the_supervisor_imports_only_what_verl_installs_and_parses_on_python_3_10():
    allowed = {*sys.stdlib_module_names, "verlkit", "hydra", "omegaconf", "ray", "psutil"} - {"tomllib"}
    for module in LAUNCH.rglob("*.py"):
        for node in ast.walk(ast.parse(module.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", None) or node.names[0].name
                assert name.partition(".")[0] in allowed, module
