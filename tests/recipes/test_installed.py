"""verlkit outside its checkout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.launching import ROOT, logs, metric, run
from tests.support.network import loopback_only

pytestmark = pytest.mark.slow


def installed(folder, requirement):
    """A new environment with the base install alone. Returns its `bin`."""
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", folder / "env"])
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    subprocess.check_call([*pip, "install", "--quiet", requirement])
    packages = subprocess.check_output([*pip, "list", "--format=freeze"], text=True).lower()
    assert not {"torch", "numpy", "verl"} & {line.partition("==")[0] for line in packages.splitlines()}
    return folder / "env/bin"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_from_git_the_base_install_works_and_names_each_missing_extra(tmp_path):
    verlkit = installed(tmp_path, f"git+{ROOT.as_uri()}") / "verlkit"
    assert "rehearsed" in run([verlkit, "list"], tmp_path).stdout
    assert run([verlkit, "new", "qwen3-8b-grpo", "x"], tmp_path).returncode == 0
    log = next(ROOT.glob("recipes/*/logs/*/*.log"))
    for extra, words in {
        "cpu": ["rehearse", "x/run.sh"],
        "data": ["data", "gsm8k"],
        "plot": ["report", log, "--plot", "a.png"],
    }.items():
        result = run([verlkit, *words], tmp_path)
        assert result.returncode == 2
        assert f"pip install '.[{extra}]'" in result.stderr


def test_from_a_wheel_a_new_launcher_trains(tmp_path):
    subprocess.check_call(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], stdout=subprocess.DEVNULL
    )
    tools = installed(tmp_path, next(tmp_path.glob("*.whl")))
    # Lends it this environment's torch and verl, as a vendor's image would; the checkout's own link is not followed.
    [site] = tmp_path.glob("env/lib/*/site-packages")
    (site / "image.pth").write_text(sysconfig.get_path("purelib"))
    where = run([tools / "python", "-c", "import verlkit; print(verlkit.__file__)"], tmp_path).stdout
    assert Path(where).is_relative_to(site)
    script = "verlkit new qwen2.5-0.5b-cispo x && DEVICE=cpu bash x/run.sh"
    result = run(loopback_only("bash", "-c", script), tmp_path, PATH=f"{tools}:/usr/bin:/usr/sbin", PYTHON="")
    assert result.returncode == 0, result.stdout + result.stderr
    assert list(metric(logs(tmp_path / "runs/x-cpu")[0], "critic/rewards/mean")) == [1, 2, 3]
