"""The known kinds of failure, from failures.toml."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

_KEY_PREFIXES = {"A": "actor_rollout_ref.actor.", "R": "actor_rollout_ref.rollout."}


@dataclass(frozen=True)
class Failure:
    id: str
    markers: list[str]
    role: Literal["root", "root-if-first", "consequence"]
    restart_helps: bool
    meaning: str
    remedy: str
    source: str | None = None


@cache
def known_failures() -> dict[str, Failure]:
    table = tomllib.loads(files(__package__).joinpath("failures.toml").read_text(encoding="utf-8"))
    for entry in table.values():
        entry["remedy"] = re.sub(r"\b([AR])\.(?=[a-z])", lambda short: _KEY_PREFIXES[short[1]], entry["remedy"])
    return {name: Failure(name, **entry) for name, entry in table.items()}
