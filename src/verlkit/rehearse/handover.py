"""Hands a launch captured from anyone's script to the launch mechanics, as a recipe with DEVICE=cpu would."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from verlkit.catalogue import recipes_root
from verlkit.errors import VerlkitError
from verlkit.job.launch import MAIN_PPO, Launch
from verlkit.platforms.cpu.environment import ACCELERATOR_VARIABLES
from verlkit.rehearse.shrink import KNOB_KEYS

SCRIPT_VARIABLES = "VERLKIT_SCRIPT_VARIABLES"
_LAUNCH = 'set -euo pipefail; DEVICES=npu; source "$1"; caller_argument_count=$2; launch "${@:3}"'
# The script has used these already, and they describe its real run.
_SPENT = {*KNOB_KEYS, "MODEL_PATH", "DATA_ROOT", "TRAIN_FILE", "TEST_FILE", "DRY_RUN"}
_CLUSTER = r"RAY_\w+|MASTER_ADDR|NODE_RANK|NNODES|SLURM_\w+"


def launcher_command(script: Path, launch: Launch, overrides: Sequence[str]) -> list[str]:
    if launch.module != MAIN_PPO:
        raise VerlkitError(f"{script} starts {launch.module}, and only {MAIN_PPO} can be rehearsed")
    library = recipes_root() / "lib" / "launch.sh"
    arguments = [argument.text for argument in launch.arguments]
    return ["bash", "-c", _LAUNCH, str(script.resolve()), str(library), str(len(overrides)), *arguments, *overrides]


def launcher_environment(launch: Launch) -> dict[str, str]:
    """The script's own variables skip the launcher, where they might be taken for knobs, and go to the trainer."""
    of_real_run = re.compile(f"{_CLUSTER}|{ACCELERATOR_VARIABLES}|PATH|HOME|TMPDIR")
    set_by_script = {
        name: value
        for name, value in launch.environment.items()
        if name in launch.variable_origins and not of_real_run.fullmatch(name)
    }
    own = {name: value for name, value in os.environ.items() if name not in _SPENT and not re.fullmatch(_CLUSTER, name)}
    return own | {"DEVICE": "cpu", SCRIPT_VARIABLES: json.dumps(set_by_script)}
