import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.network import loopback_only


@pytest.mark.slow
def test_two_real_ray_nodes_that_cannot_import_verlkit():
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Ray's socket paths must be short
        command = loopback_only(sys.executable, "-m", "tests.doctor.two_nodes", scratch, "--format", "json")
        result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 1 and result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert sorted(node["devices"][0]["name"] for node in report["nodes"]) == ["910B3", "Ascend910"]
    differences = {difference["property"]: difference for difference in report["differences"]}
    assert differences.keys() == {"devices", "package mindspeed"}
    assert differences["package mindspeed"]["status"] == "error"
    assert differences["package mindspeed"]["nodes_by_value"].keys() == {"0.18.0", "0.16.0"}
