"""A Megatron run goes on exactly where it stopped, also under MindSpeed's loader.

MindSpeed's own loader is used where MindSpeed can be found, for example on PYTHONPATH. It needs no NPU.
"""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.launching import ROOT, run

CPU_OPTIMIZER = {
    "optimizer_cpu_offload": True,
    "optimizer_offload_fraction": 1.0,
    "overlap_cpu_optimizer_d2h_h2d": True,
    "use_precision_aware_optimizer": True,
    "pin_cpu_grads": False,
}
CURED = {
    "default": {"plugin": True},
    "fully reshardable": {"plugin": True, "fully_reshardable": True},
    "CPU optimizer": {"plugin": True, "optimizer": CPU_OPTIMIZER},
}
UNCURED = {
    "plain verl": {"plugin": False},
    "weights alone": {"plugin": False, "load_contents": ["model"]},
    "CPU optimizer, not loaded": {"plugin": True, "optimizer": CPU_OPTIMIZER, "load_contents": ["model"]},
}


def mindspeed_file():
    package = find_spec("mindspeed")
    if package is None:
        pytest.skip("MindSpeed is not installed")
    return Path(package.origin).parent / "core/megatron_basic/megatron_basic.py"


@pytest.fixture(scope="module", params=["a stand-in", "MindSpeed"])
def loader_file(request):
    return mindspeed_file() if request.param == "MindSpeed" else None


@pytest.fixture(scope="module")
def results(loader_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    loader = {"mindspeed": str(loader_file)} if loader_file else {}
    cases = {name: case | loader for name, case in (CURED | UNCURED).items()}
    paths = [os.environ.get("PYTHONPATH"), str(ROOT / "src/verlkit/launch/workers")]
    command = [sys.executable, Path(__file__).with_name("resume_probe.py"), json.dumps(cases), "results.json"]
    result = run(
        command, folder, PYTHONPATH=os.pathsep.join(filter(None, paths)), VERL_PLATFORM="cpu", GLOO_SOCKET_IFNAME="lo"
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("case", CURED)
def test_a_resumed_run_has_the_saved_weights_and_ends_like_an_unbroken_one(results, case):
    assert results[case]["saved_from_base"] > 0.1
    assert results[case]["loaded_from_saved"] == 0
    assert results[case]["last_from_unbroken"] == 0


def test_plain_verl_cannot_resume(results, loader_file):
    if loader_file and "dp_reshardable" in loader_file.read_text():
        pytest.skip("this MindSpeed knows the format")
    assert results["plain verl"] == {"error": "Unknown sharding_type: dp_reshardable"}


def test_an_optimizer_that_is_not_loaded_starts_without_moments(results):
    assert results["CPU optimizer"]["has_moments"]
    assert not results["CPU optimizer, not loaded"]["has_moments"]


def test_the_first_update_undoes_weights_that_were_loaded_without_the_optimizer(results):
    assert results["weights alone"]["loaded_from_saved"] == 0
    assert results["weights alone"]["updated_from_base"] == 0
