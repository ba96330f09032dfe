"""A composed and resolved verl config, with the argument that set each key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from verlkit.job.launch import Argument


@dataclass(frozen=True)
class Config:
    """Values have their declared types: one that came with another type is reported, and its default stands here."""

    tree: Mapping[str, Any]  # plain dicts and lists; a missing mandatory value is None
    given: Mapping[str, Argument] = field(default_factory=dict)  # dotted key -> the last argument that set it
    unknown: frozenset[str] = frozenset()  # keys whose real value is not known; no verdict may rest on them

    def get(self, key: str, default: Any = None) -> Any:
        """The value at a dotted key, or `default` where it is absent or null."""
        value: Any = self.tree
        for part in key.split("."):
            if not isinstance(value, Mapping) or (value := value.get(part)) is None:
                return default
        return value
