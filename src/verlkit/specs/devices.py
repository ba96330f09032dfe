"""Accelerators, by name or by memory size."""

import math
import tomllib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from verlkit.errors import VerlkitError

DEFAULT_DEVICE = "910B3"
MAX_MEMORY_GIB = 4096  # also catches a size given in MiB, as `npu-smi` shows it


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # torch's device type: npu, cuda or gcu
    memory_gib: float
    per_node: int
    tflops: float | None = None


@cache
def _devices_by_name() -> dict[str, Device]:
    devices: dict[str, Device] = {}
    for name, fields in tomllib.loads(Path(__file__).with_name("devices.toml").read_text()).items():
        names = [name, *fields.pop("aliases", ())]
        devices |= dict.fromkeys(map(str.upper, names), Device(name, **fields))
    return devices


def find_device(name: str = DEFAULT_DEVICE) -> Device:
    """A device by name, or the default one with another memory size, as in `32` or `96GiB`."""
    known = _devices_by_name()
    key = name.strip().upper().removeprefix("ASCEND").strip()
    if key in known:
        return known[key]
    try:
        size = float(key.removesuffix("GIB").removesuffix("GB"))
    except ValueError:
        size = math.nan
    if not 0 < size <= MAX_MEMORY_GIB:
        raise VerlkitError(f"unknown device {name!r}. Give a size in GiB or one of: {', '.join(known)}")
    return replace(known[DEFAULT_DEVICE], name=f"{size:g} GiB", memory_gib=size)
