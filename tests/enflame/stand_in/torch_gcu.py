"""A stand-in for Enflame's torch_gcu 2.10.0, with no hardware. Its `torch.gcu` has only names that the real one has."""

import os
from types import ModuleType, SimpleNamespace

import torch
from torch.multiprocessing import reductions

calls = []  # for tests to read; not part of torch.gcu
state = SimpleNamespace(current=0, started=False, cards=8)


class Stream:
    gcu_stream = 0xE5


def device_count():
    state.started = True
    listed = os.environ.get("TOPS_VISIBLE_DEVICES")
    return state.cards if listed is None else len(listed.split(","))


def _require(index):
    if not 0 <= index < device_count():
        raise RuntimeError(f"invalid device ordinal {index}")


def set_device(index):
    _require(index)
    state.current = index


def get_device_capability(index):
    _require(index)
    return 3, 0


def reduce_tensor(tensor):
    raise NotImplementedError("the stand-in has no device memory to share")


def _recorded(name):
    return lambda *arguments: calls.append((name, *arguments))


torch.gcu = ModuleType("torch.gcu")
vars(torch.gcu).update(
    {name: _recorded(name) for name in ("synchronize", "manual_seed", "manual_seed_all", "empty_cache")},
    memory=SimpleNamespace(_set_allocator_settings=_recorded("_set_allocator_settings")),
    is_available=lambda: device_count() > 0,
    is_initialized=lambda: state.started,
    current_device=lambda: state.current,
    device_count=device_count,
    set_device=set_device,
    get_device_capability=get_device_capability,
    Stream=Stream,
)
reductions.reduce_tensor = reduce_tensor
