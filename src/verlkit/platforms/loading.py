"""How a plugin hooks into verl without making `import verl` slower."""

import os
from importlib import import_module


def requested_platform() -> str:
    """Empty when verl is left to detect the platform."""
    return os.environ.get("VERL_PLATFORM", "").strip().lower()


def is_requested(platform: str) -> bool:
    return requested_platform() == platform


def import_after(trigger: str, module: str) -> None:
    """Import `module` as soon as verl has imported `trigger`, which most Ray processes never do."""
    from wrapt import register_post_import_hook  # not at the top: a plugin that stays inert never needs it

    register_post_import_hook(lambda _: import_module(module), trigger)
