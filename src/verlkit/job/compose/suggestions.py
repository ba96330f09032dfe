"""The valid key that a wrong one was most likely meant to be."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from verlkit.job.compose.interpolation import raw_value
from verlkit.job.compose.overrides import leaves

MAX_KEY_LENGTH = 200
LEGACY_SECTIONS = ("reward_model", "custom_reward_function", "sandbox_fusion")


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.8) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices if choice != word}
    matches = get_close_matches(word[:MAX_KEY_LENGTH].lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def nearest_key(key: str, defaults: Mapping[str, Any]) -> str | None:
    """A slip in the last name; else that name in the likeliest other section."""
    section, _, name = key.rpartition(".")
    siblings = raw_value(defaults, section) if section else defaults
    if isinstance(siblings, dict) and (sibling := nearest(name, map(str, siblings))):
        return f"{section}.{sibling}".lstrip(".")
    current = (top for top in defaults if top not in LEGACY_SECTIONS)
    namesakes = [other for top in current for other, _ in leaves(top, defaults[top]) if other.endswith(f".{name}")]
    return nearest(key, namesakes, cutoff=0.3 if len(namesakes) == 1 else 0.6)
