"""Which errors are a library's refusal, and which only say that the launch was not examined."""

import subprocess
import sys

import pytest

from verlkit.check.deep.process import verdict
from verlkit.check.deep.process.stand_ins import StandIn


@pytest.fixture
def outcome(tmp_path, monkeypatch):
    """Of a function of a made-up vLLM whose body is `code`. It has the stand-in `device`."""
    monkeypatch.setattr(verdict, "version", lambda name: "1.0")

    def run(code):
        path = tmp_path / "vllm" / "config.py"
        path.parent.mkdir()
        path.write_text(f"def verify(size=3):\n    {code}\n")
        module = {"__name__": "vllm.config", "device": StandIn("torch_npu")}
        exec(compile(path.read_text(), path, "exec"), module)
        return verdict.attempt("rollout", module["verify"])

    return run


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("if size % 2: raise ValueError('size must be\\n  even')", "size must be even"),
        ("assert size % 2 == 0", "size % 2 == 0 does not hold"),
        ("import argparse; argparse.ArgumentParser().parse_args(['--x'])", "unrecognized arguments: --x"),
        ("import enum; enum.Enum('Mode', 'FULL NONE')['HALF']", "'HALF' is no Mode. There are FULL, NONE"),
    ],
)
def test_what_a_library_raises_on_purpose_is_a_refusal(outcome, code, message):
    answer = outcome(code)
    assert (answer.verdict, answer.message) == ("refused", message)
    assert (answer.library, answer.place) == ("vllm 1.0", "vllm/config.py:2")


@pytest.mark.parametrize(
    "code",
    [
        "import no_such_module",
        "raise ImportError('no kernels')",
        "raise ValueError('bad') from OSError('no driver')",
        "raise ValueError('Please install TE >= 2.1')",
        "size.no_such_attribute",
        "import json; json.loads('{')",
        "raise SystemExit(1)",
        "assert device.get_count() > 1",
        "assert device.is_ready(), 'not ready'",
        "assert not device.is_busy()",
        "raise ValueError(f'unknown chip {device.Chip}')",
        "optimizer = device.Adam; assert 'lr' in vars(optimizer), 'too old'",
    ],
)
def test_a_failure_of_the_machine_or_a_stand_in_is_neither_a_refusal_nor_a_pass(outcome, code):
    assert outcome(code).verdict == "failed"


def test_a_stand_in_that_decides_nothing_does_no_harm(outcome):
    assert outcome("device.set_option(size).apply()").verdict == "accepted"


@pytest.mark.parametrize("call", ["socket()", "socket(socket.AF_UNIX)", "socketpair()"])
def test_no_socket_can_be_made_even_by_a_child(call):
    child = [sys.executable, "-c", f"import socket; socket.{call}"]
    assert subprocess.run(child).returncode == 0
    code = f"import subprocess, verlkit.check.deep.process.sockets as s; s.forbid_sockets(); subprocess.run({child})"
    assert "PermissionError" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
