"""Flags, config fields and variables that the packages of a stack accept."""

import tomllib
from functools import cache
from pathlib import Path

from verlkit.specs.stacks import Stack


@cache
def _options() -> dict[str, dict[str, dict[str, str]]]:
    files = (Path(__file__).with_name(name) for name in ("options.toml", "mindspeed.toml"))
    return {package: versions for file in files for package, versions in tomllib.loads(file.read_text()).items()}


def accepted(stack: Stack, package: str, kind: str) -> frozenset[str]:
    """Empty where the stack does not name a version of the package."""
    return frozenset(_options()[package].get(str(stack.version(package)), {}).get(kind, "").split())
