"""How a plugin hooks into verl without making `import verl` slower."""

import os
from importlib import import_module

from wrapt import register_post_import_hook


def is_requested(platform: str) -> bool:
    return os.environ.get("VERL_PLATFORM", "").strip().lower() == platform


def import_after(trigger: str, module: str) -> None:
    """Import `module` as soon as verl has imported `trigger`, which most Ray processes never do."""
    register_post_import_hook(lambda _: import_module(module), trigger)
