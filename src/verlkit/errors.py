"""Failures that users are meant to read: the command line prints them without a traceback."""

from importlib.util import find_spec


class VerlkitError(Exception):
    """The command could not do its job. The message names the cause and the remedy."""

    exit_status = 2


class InputError(VerlkitError):
    """The input was read, and has errors or fails its marks."""

    exit_status = 1


def require_extra(extra: str, *modules: str) -> None:
    """Stop with the install command unless every module of an optional extra can be imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise VerlkitError(
            f"this needs {', '.join(missing)}, from the '{extra}' extra. "
            f"In a clone of verlkit run: pip install '.[{extra}]'"
        )
