"""Telling a library's refusal of the launch from a failure of this machine or of our stand-ins."""

import ast
import dis
import linecache
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from types import TracebackType
from typing import Any

from verlkit.check.deep.messages import Answer
from verlkit.check.deep.process import stand_ins

# Whose refusals count: module -> distribution.
LIBRARIES = {
    "verl": "verl",
    "vllm": "vllm",
    "vllm_ascend": "vllm-ascend",
    "vllm_gcu": "vllm-gcu",
    "megatron.bridge": "megatron-bridge",
    "megatron.core": "megatron-core",
    "mindspeed": "mindspeed",
}
# Errors that tell of this machine, whoever raises them.
OF_THE_MACHINE = (ImportError, OSError, MemoryError, RecursionError)
LACKS_SOMETHING = re.compile(r"install|not available|failed to (be inspected|infer device)|trust_remote_code", re.I)
UNKNOWN_FIELD = re.compile(r"__init__\(\) got an unexpected keyword argument")


def attempt(step: str, work: Callable[[], list[str] | None]) -> Answer:
    """Run `work`, which may return the settings that it left out."""
    printed = StringIO()
    stand_ins.consulted.clear()
    try:
        with redirect_stderr(printed):
            answer = Answer(step, "accepted", left_out=work() or [])
    except (Exception, SystemExit) as error:
        traceback.print_exception(error)
        answer = _judge(step, error, printed.getvalue())
    if stand_ins.consulted:
        return Answer(step, "failed", f"the outcome depends on {stand_ins.consulted[0]}, which is not on this machine")
    return answer


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {_one_line(str(error))}"


def _judge(step: str, error: BaseException, printed: str) -> Answer:
    error = _unwrapped(error)
    frames = _frames(error)
    message = _refusal(error, frames[-1], printed)
    if any(map(stand_ins.is_stand_in, frames[-1].tb_frame.f_locals.values())):
        message = None  # it may be the stand-in that was refused
    if message is None or LACKS_SOMETHING.search(message) or any(map(_is_import, frames)):
        return Answer(step, "failed", describe(error))
    if str(Path.cwd()) in message:
        return Answer(step, "failed", f"a library wants more of the model than its config.json: {describe(error)}")
    own_frames = [frame for frame in frames if _library(frame)]
    if not own_frames:  # Hydra itself called one of verl's dataclasses
        return Answer(step, "refused", _one_line(message), _release("verl"), "verl's config classes")
    frame = own_frames[-1]
    path = Path(frame.tb_frame.f_code.co_filename)
    depth = frame.tb_frame.f_globals["__name__"].count(".") + (2 if path.name == "__init__.py" else 1)
    place = f"{'/'.join(path.parts[-depth:])}:{frame.tb_lineno}"
    code = _failed_test(path, frame.tb_lineno)
    message = _one_line(message or f"{code} does not hold")
    return Answer(step, "refused", message, _release(_library(frame)), place, code)


def _unwrapped(error: BaseException) -> BaseException:
    """Hydra and pydantic wrap what a dataclass raises."""
    if type(error).__name__ == "InstantiationException" and error.__cause__:
        return _unwrapped(error.__cause__)
    for problem in _pydantic_problems(error):
        inner = problem.get("ctx", {}).get("error")
        if isinstance(inner, BaseException) and inner.__traceback__:
            return _unwrapped(inner)
    return error


def _pydantic_problems(error: Any) -> list[Any]:
    is_pydantic = type(error).__module__.startswith("pydantic") and hasattr(error, "errors")
    return list(error.errors()) if is_pydantic else []


def _refusal(error: BaseException, last_frame: TracebackType, printed: str) -> str | None:
    """The message of an error that a library raised on purpose. A crash proves nothing among stand-ins."""
    if _has_cause_in_the_machine(error):
        return None
    if isinstance(error, SystemExit):  # argparse prints its refusal
        _, found, message = printed.rpartition(": error: ")
        return message.partition(" [type=")[0] if found else None  # the rest is for pydantic's programmers
    problems = _pydantic_problems(error)
    if problems:
        return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in problems)
    if isinstance(error, KeyError) and _module(last_frame) == "enum":
        names = last_frame.tb_frame.f_locals["cls"]
        return f"{error} is no {names.__name__}. There are {', '.join(names.__members__)}"
    if isinstance(error, TypeError) and UNKNOWN_FIELD.search(str(error)) and not _is_ours(last_frame):
        return str(error)
    instruction = dis.opname[last_frame.tb_frame.f_code.co_code[last_frame.tb_lasti]]
    return str(error) if instruction == "RAISE_VARARGS" and _library(last_frame) else None


def _has_cause_in_the_machine(error: BaseException | None) -> bool:
    while error is not None:
        if isinstance(error, OF_THE_MACHINE) or stand_ins.MARK in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def _frames(error: BaseException) -> list[TracebackType]:
    frames = []
    frame = error.__traceback__
    while frame:
        frames.append(frame)
        frame = frame.tb_next
    return frames


def _module(frame: TracebackType) -> str:
    return str(frame.tb_frame.f_globals.get("__name__"))


def _is_ours(frame: TracebackType) -> bool:
    return _module(frame).startswith("verlkit.")


def _is_import(frame: TracebackType) -> bool:
    return frame.tb_frame.f_code.co_name == "<module>"


def _library(frame: TracebackType) -> str:
    """Empty for the code of any other package."""
    return next((name for name in LIBRARIES if f"{_module(frame)}.".startswith(f"{name}.")), "")


def _release(module: str) -> str:
    if module == "verl":  # it may be a checkout, beside another that is installed
        return f"verl {sys.modules['verl'].__version__}"
    return f"{LIBRARIES[module]} {version(LIBRARIES[module])}"


def _failed_test(path: Path, line: int) -> str:
    """The assertion at a line, then the conditions that lead to that line, innermost first."""
    tests = []
    for node in ast.walk(ast.parse("".join(linecache.getlines(str(path))))):
        if isinstance(node, ast.Assert | ast.If) and node.lineno <= line <= (node.end_lineno or 0):
            tests.append(ast.unparse(node.test))
    return ", under ".join(reversed(tests))


def _one_line(text: str) -> str:
    """Never shortened here: half a secret would not be recognised when the report is printed."""
    return " ".join(text.split())
