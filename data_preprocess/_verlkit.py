"""Runs `verlkit data` from this clone, whether or not verlkit is installed."""

import sys
from pathlib import Path


def prepare(name: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))
    from verlkit.cli.main import main

    main(["data", name, *sys.argv[1:]], prog_name="verlkit")
