"""`checkpoints/experiment.txt`: whose checkpoints these are. One `name: value` a line, with values in JSON."""

import json
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verlkit.errors import InputError, VerlkitError
from verlkit.files import write_atomically
from verlkit.launch.config import MODEL_PATH, TrainerConfig, compose, split_command_line
from verlkit.launch.experiment import KIND, STRATEGY, Experiment, describe
from verlkit.launch.fingerprint import MISSING

RECORD_NAME = "experiment.txt"
RECORD_FORMAT = 2

_ADOPTED = "adopted steps"


@dataclass(frozen=True)
class Record:
    experiment: Experiment
    adopted_steps: list[int]  # checkpoints that were in the folder before any launcher, and are not ours to delete


@dataclass(frozen=True)
class Present:
    """The launch that reads a record. What a record of format 1 does not say is taken to be as it is here."""

    config: TrainerConfig
    experiment: Experiment
    stands_for: Mapping[str, Any]


def write_record(folder: Path, record: Record) -> None:
    fields = {"format": RECORD_FORMAT, _ADOPTED: record.adopted_steps, **record.experiment}
    lines = [f"{name}: {json.dumps(value)}\n" for name, value in fields.items()]
    write_atomically(folder / RECORD_NAME, "".join(lines))


def read_record(folder: Path, present: Present) -> Record | None:
    path = folder / RECORD_NAME
    if not path.exists():
        return None
    fields = {}
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        name, _, value = line.partition(":")
        if name.strip():
            fields[name.strip()] = value.strip()
    if not fields:
        return None
    version = fields.pop("format", "")
    if version.isdecimal() and int(version) > RECORD_FORMAT:
        raise VerlkitError(f"{path} has format {version} and this launcher reads {RECORD_FORMAT}: upgrade verlkit.")
    try:
        if int(version) == 1:
            return Record(_upgrade_format_1(fields, folder.parent, present), adopted_steps=[])
        experiment = {name: json.loads(value) for name, value in fields.items()}
        adopted_steps = [int(step) for step in experiment.pop(_ADOPTED)]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged. If the checkpoints beside it are this experiment's, delete it."
        ) from error
    return Record(experiment, adopted_steps)


def _upgrade_format_1(fields: Mapping[str, str], run_dir: Path, present: Present) -> Experiment:
    """Format 1 names only the model, the algorithm, the engine and the kind. The run's own arguments give the rest."""
    experiment = _experiment_of_last_save(run_dir, present)
    experiment[KIND] = fields["kind"]
    loss, _, advantage = fields["algorithm"].removesuffix(" advantages").partition(" loss on ")
    experiment["actor_rollout_ref.actor.policy_loss.loss_mode"] = loss
    experiment["algorithm.adv_estimator"] = advantage
    if (fields["engine"] == "megatron") != (experiment.get(STRATEGY) == "megatron"):
        experiment[STRATEGY] = fields["engine"]
    if "miniature" not in fields["kind"]:  # a miniature's record has the checksum of a model that it never read
        is_same_model = fields["model"].endswith(f"(checksum {_format_1_checksum(present)})")
        experiment[MODEL_PATH] = present.experiment[MODEL_PATH] if is_same_model else fields["model"]
    return experiment


def _format_1_checksum(present: Present) -> str:
    """POSIX cksum of config.json and the end of the first weights file."""
    content = b""
    for model in present.config.paths(MODEL_PATH):
        content = (model / "config.json").read_bytes()
        for weights in sorted(model.glob("*.safetensors"))[:1]:
            with weights.open("rb") as file:
                file.seek(max(0, weights.stat().st_size - 65536))
                content += file.read()
    return subprocess.run(["cksum"], input=content, capture_output=True).stdout.decode().partition(" ")[0]


def _experiment_of_last_save(run_dir: Path, present: Present) -> Experiment:
    for log in sorted(run_dir.glob("logs/*.log"), reverse=True):
        # An attempt whose record is gone, or whose keys this verl lacks, tells nothing.
        with suppress(OSError, InputError):
            if _has_saved(log):
                return _experiment_of_launch(run_dir / "launches" / log.stem, present)
    return dict(present.experiment)


def _has_saved(log: Path) -> bool:
    with log.open("rb") as lines:
        return any(b"timing_s/save_checkpoint" in line for line in lines)


def _experiment_of_launch(launch_folder: Path, present: Present) -> Experiment:
    listing = (launch_folder / "arguments.txt").read_text(errors="surrogateescape")
    arguments = re.split(r"\n(?=[-+~]*[\w./@]+=)", listing.removesuffix("\n"))  # a value may have several lines
    config = compose(split_command_line(arguments))
    experiment = describe(config, present.experiment[KIND], present.stands_for)
    for key, value in experiment.items():
        if str(value).endswith(f"({MISSING})") and key in present.experiment:  # the file has moved since
            experiment[key] = present.experiment[key]
    return experiment
