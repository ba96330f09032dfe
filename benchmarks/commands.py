"""The commands that should feel instant, beside an interpreter that does nothing."""

import sys
import tempfile
from pathlib import Path

from benchmarks.timing import measure

VERLKIT = Path(sys.executable).with_name("verlkit")
LAUNCHER = Path(__file__).parents[1] / "recipes/qwen3-235b-grpo-64card/run.sh"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for case, command in {
            "python -c pass": [sys.executable, "-c", "pass"],
            "verlkit --help": [VERLKIT, "--help"],
            "verlkit list": [VERLKIT, "list"],
            "verlkit new": [VERLKIT, "new", LAUNCHER.parent.name, folder, "--force"],
            "DRY_RUN=1 bash run.sh": ["env", "DRY_RUN=1", "bash", LAUNCHER],
            "DRY_RUN=1 verlkit rehearse": [VERLKIT, "rehearse", LAUNCHER, "--dry-run"],
        }.items():
            timing = measure(command, runs=7)
            print(f"{case}: {timing.seconds:.2f} s, {timing.peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
