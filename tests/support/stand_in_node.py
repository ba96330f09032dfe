import json
import sys
from pathlib import Path

from tests.support import launching
from verlkit.specs.model_configs import builtin_config


class StandInNode:
    """A folder with a model's config and data files, where the launcher meets a stand-in trainer."""

    def __init__(self, folder):
        self.folder = folder
        self.run_dir = folder / "run"
        self.checkpoints = self.run_dir / "checkpoints"
        self.variables = {
            "PYTHON": Path(__file__).with_name("stand_in_python.sh"),
            "REAL_PYTHON": sys.executable,
            "PREFLIGHT": 0,
            "MODEL_PATH": self.add_model("Qwen2.5-0.5B-Instruct"),
            "DATA_ROOT": folder,
            "RUN_DIR": self.run_dir,
        }
        (folder / "gsm8k").mkdir()
        for split in ("train", "test"):
            (folder / "gsm8k" / f"{split}.parquet").touch()

    def add_model(self, name):
        (self.folder / name).mkdir()
        (self.folder / name / "config.json").write_text(json.dumps(builtin_config(name)))
        return self.folder / name

    def run(self, trainer="", *overrides, **variables):
        variables = self.variables | {"STAND_IN_TRAINER": trainer} | variables
        return launching.run(["bash", launching.CISPO, *overrides], self.folder, timeout=60, **variables)

    def start(self, trainer, **variables):
        variables = self.variables | {"STAND_IN_TRAINER": trainer} | variables
        return launching.start(["bash", launching.CISPO], self.folder, **variables)

    def saved(self):
        return sorted(folder.name.removeprefix("global_step_") for folder in self.checkpoints.glob("global_step_*"))
