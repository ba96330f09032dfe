"""`torch.gcu`, imported on first use and given the two things that verl and FlagCX expect of it."""

import logging
import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

PLATFORM = "enflame"
DEVICE = "gcu"
VISIBLE_DEVICES = "TOPS_VISIBLE_DEVICES"

logger = logging.getLogger(__name__)


def has_torch_gcu() -> bool:
    """Whether it is installed. Does not import it."""
    return sys.modules.get("torch_gcu") is not None or find_spec("torch_gcu") is not None


def uses_flagcx() -> bool:
    return os.environ.get("USE_FLAGCX", "").lower() in ("1", "true")


@cache
def load_gcu() -> Any:
    try:
        import_module("torch_gcu")
        gcu = import_module("torch").gcu
    except Exception as error:
        # Not an ImportError, which verl takes for an optional engine that it can do without.
        raise RuntimeError(
            f"The {PLATFORM} platform needs torch_gcu, which {sys.executable} cannot import ({error}). "
            "torch_gcu comes from Enflame, not from PyPI: run in Enflame's image, or unset VERL_PLATFORM."
        ) from error
    add_shims(gcu)
    return gcu


def add_shims(gcu: Any) -> None:
    if not hasattr(gcu, "ipc_collect"):  # verl calls it after every weight transfer
        gcu.ipc_collect = lambda: None
    if not hasattr(gcu.Stream, "cuda_stream"):  # the name under which FlagCX reads a stream's handle
        try:
            gcu.Stream.cuda_stream = property(attrgetter("gcu_stream"))
        except (TypeError, AttributeError) as error:
            if uses_flagcx():
                logger.warning("FlagCX may miss Stream.cuda_stream (%s). If it does, set USE_FLAGCX=0.", error)
