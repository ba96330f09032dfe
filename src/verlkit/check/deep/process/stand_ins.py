"""Modules that can be imported, subclassed and called, and do nothing. Config code may not decide anything by them."""

import inspect
import sys
from collections.abc import Iterable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from traceback import walk_stack
from types import ModuleType
from typing import Any

MARK = "stand-in for "
consulted: list[str] = []  # stand-ins whose results were used in a condition


def stand_in_for(modules: Iterable[str]) -> None:
    """For those of `modules` that are not installed, and for all that is below them."""
    sys.meta_path.append(_Finder(tuple(modules)))


def is_stand_in(value: object) -> bool:
    # `isinstance` would ask the value itself for its class, and lazy objects then load.
    return issubclass(type(value), _AnyClass | _AnyObject | StandIn)


class _AnyClass(type):
    def __getattr__(cls, name: str) -> Any:
        return _member(cls, cls.__name__, name)


class _AnyObject(metaclass=_AnyClass):
    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        is_decorating = len(arguments) == 1 and inspect.isfunction(arguments[0])
        return arguments[0] if is_decorating else super().__new__(cls)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return type(self)(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(type(self), name)

    def __bool__(self) -> bool:
        self._note_use()
        return False

    def __eq__(self, other: object) -> bool:
        self._note_use()
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def _note_use(self) -> None:
        callers = [frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe())]
        # A module that probes the machine while it is imported decides nothing about the launch.
        if "<frozen importlib._bootstrap>" not in callers:
            consulted.append(type(self).__name__.removeprefix(MARK))


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return _member(self, MARK + self.__name__, name)


def _member(owner: object, owner_name: str, name: str) -> Any:
    # A library's own subclass of a stand-in must not seem to have every attribute.
    if name.startswith("__") or not owner_name.startswith(MARK):
        raise AttributeError(name)
    member = _AnyClass(f"{owner_name}.{name}", (_AnyObject,), {})
    setattr(owner, name, member)
    return member


class _Finder(MetaPathFinder, Loader):
    def __init__(self, modules: tuple[str, ...]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if name in self._modules or isinstance(parent, StandIn):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass
