import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from verlkit.cli.main import main

HERE = Path(__file__).parent
SOURCE_SETTINGS = f"source {HERE / 'corpus' / 'launchers' / 'settings.sh'}"


class Checked:
    """The JSON report on one launcher."""

    def __init__(self, result):
        assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
        self.status, self.output = result.exit_code, result.output
        [self.report] = json.loads(result.stdout)["launchers"]
        self.problems = [finding for finding in self.report["findings"] if finding["severity"] != "info"]
        self.rules = [(finding["rule"], finding["severity"]) for finding in self.problems]

    def __getitem__(self, name):
        return self.report[name]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """`verlkit check ...`, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, ["check", *map(str, words)])


@pytest.fixture
def check(run):
    return lambda *words: Checked(run("--format=json", *words))


@pytest.fixture
def launcher(tmp_path):
    """Writes a script. Its first line defines the array SETTINGS, and TRAIN stands for a sound trainer call."""

    def write(text):
        path = tmp_path / "run.sh"
        text = text.replace("TRAIN", 'python3 -m verl.trainer.main_ppo "${SETTINGS[@]}"')
        path.write_bytes(f"{SOURCE_SETTINGS}\n{text}\n".encode())
        return path

    return write
