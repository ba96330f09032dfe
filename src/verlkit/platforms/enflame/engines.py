"""verl's own FSDP and Megatron engines, registered for the GCU wherever no other package has one."""

from collections.abc import Callable
from typing import Any

from verl.workers import engine
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithValueHead

from verlkit.platforms.enflame.device import DEVICE, PLATFORM

ENGINES = {
    ("language_model", "fsdp"): engine.FSDPEngineWithLMHead,
    ("language_model", "fsdp2"): engine.FSDPEngineWithLMHead,
    ("value_model", "fsdp"): FSDPEngineWithValueHead,
    ("value_model", "fsdp2"): FSDPEngineWithValueHead,
    ("language_model", "megatron"): engine.MegatronEngineWithLMHead,  # None without Megatron
}
_KEY = (DEVICE, PLATFORM)
_register = engine.EngineRegistry.register


def _entries(model_type: str, backend: str) -> dict[object, type]:
    entries: dict[object, type] = engine.EngineRegistry._engines.get(model_type, {}).get(backend, {})
    return entries


def _fill_gaps() -> None:
    for slot, engine_class in ENGINES.items():
        if engine_class and not {_KEY, DEVICE} & _entries(*slot).keys():
            _register(*slot, device=DEVICE, vendor=PLATFORM)(engine_class)


def _register_giving_way(*args: Any, **kwargs: Any) -> Callable[[type], type]:
    """verl asserts that a key is new, and another package must import the engines, and so ours, to add its own."""

    def register(engine_class: type) -> type:
        for slot, ours in ENGINES.items():
            if ours and _entries(*slot).get(_KEY) is ours:
                del _entries(*slot)[_KEY]
        try:
            _register(*args, **kwargs)(engine_class)
        finally:
            _fill_gaps()
        return engine_class

    return register


_fill_gaps()
engine.EngineRegistry.register = staticmethod(_register_giving_way)
