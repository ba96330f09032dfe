"""Keys of earlier verl releases, and what became of them."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from verlkit.job.compose.interpolation import ABSENT, raw_value


@dataclass(frozen=True)
class Change:
    """The fields are described in `renames.toml`."""

    old: str
    new: str | None = None
    advice: str = ""
    droppable: bool | list[Any] = False
    same_meaning: bool = True

    def may_drop(self, value: Any) -> bool:
        return self.droppable if isinstance(self.droppable, bool) else value in self.droppable


@cache
def _changes() -> list[Change]:
    return [Change(**fields) for fields in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["changes"]]


def _listed_section(key: str) -> str:
    """verl's tree lists neither what `reward_kwargs` holds nor every deeper section."""
    return ".".join(key.partition(".reward_kwargs.")[0].rsplit(".", 1)[0].split(".")[:3])


def find_change(key: str, defaults: Mapping[str, Any]) -> Change | None:
    """What became of `key`, with `new` filled in, provided that this verl has the section that it moved to."""
    for change in _changes():
        if match := re.fullmatch(change.old, key):
            new = match.expand(change.new) if change.new else None
            if new is None or raw_value(defaults, _listed_section(new)) is not ABSENT:
                return Change(key, new, change.advice, change.droppable, change.same_meaning)
    return None
