import json
import os
import sys
from pathlib import Path

from tests.support import launching
from verlkit.specs.model_configs import builtin_config

EMPTY_DATA = "data-file,data-schema,data-rows"  # the rules that would refuse the node's data files


def snapshot(folder, times=True):
    """Every file's content and time of change, by its path in the folder."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), times and path.stat().st_mtime_ns) for path in files
    }


class StandInNode:
    """A folder with a model's config and data files, where the launcher meets a stand-in trainer."""

    def __init__(self, folder):
        self.folder = folder
        self.launcher = launching.CISPO
        self.run_dir = folder / "run"
        self.checkpoints = self.run_dir / "checkpoints"
        self.variables = {
            "PYTHON": Path(__file__).with_name("stand_in_python.sh"),
            "REAL_PYTHON": sys.executable,
            "PREFLIGHT": 0,
            "MODEL_PATH": self.add_model("Qwen2.5-0.5B-Instruct"),
            "DATA_ROOT": folder,
            "RUN_DIR": self.run_dir,
            "RECEIVED": folder / "received.txt",
        }
        (folder / "gsm8k").mkdir()
        for split in ("train", "test"):
            (folder / "gsm8k" / f"{split}.parquet").touch()

    def add_model(self, name):
        (self.folder / name).mkdir()
        (self.folder / name / "config.json").write_text(json.dumps(builtin_config(name)))
        return self.folder / name

    def run(self, trainer="", *overrides, prefix=(), **variables):
        variables = self.variables | {"STAND_IN_TRAINER": trainer} | variables
        return launching.run([*prefix, "bash", self.launcher, *overrides], self.folder, timeout=60, **variables)

    def start(self, trainer, *overrides, **variables):
        variables = self.variables | {"STAND_IN_TRAINER": trainer} | variables
        return launching.start(["bash", self.launcher, *overrides], self.folder, **variables)

    def with_preflight(self):
        """Variables under which the machine seems to have an NPU."""
        (self.folder / "bin").mkdir(exist_ok=True)
        (self.folder / "bin/npu-smi").symlink_to("/bin/true")  # a stand-in: only its presence counts
        return {"PREFLIGHT": 1, "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}", "VERLKIT_IGNORE": EMPTY_DATA}

    def received(self):
        """The last value that the trainer was given for each key, as text."""
        pairs = (line.lstrip("+").partition("=") for line in (self.folder / "received.txt").read_text().splitlines())
        return {key: value for key, _, value in pairs}

    def saved(self):
        return sorted(folder.name.removeprefix("global_step_") for folder in self.checkpoints.glob("global_step_*"))
