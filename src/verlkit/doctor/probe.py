"""Gathers the raw facts of one machine, and judges none.

Only the standard library is used: this file's text is sent to Ray nodes that have no verlkit. Whatever can hang or
crash on a broken install runs in a child process with a time limit.
"""

import os
import platform
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

Facts = dict[str, Any]

MARK = "verlkit-probe:"  # sets a child's answer apart from what libraries print
TOOL_SECONDS = 30.0

# Distribution -> the module whose import is tried.
MODULES = {
    "verl": "verl",
    "torch": "torch",
    "torch-npu": "torch_npu",
    "torch-gcu": "torch_gcu",
    "vllm": "vllm",
    "vllm-ascend": "vllm_ascend",
    "megatron-core": "megatron.core",
    "mindspeed": "mindspeed",
    "transferqueue": "transfer_queue",
    "ray": "ray",
}
PLUGINS = {"cpu": "verlkit.platforms.cpu", "enflame": "verlkit.platforms.enflame"}
# Tool -> its arguments, and where it lives when it is not on PATH.
TOOLS = {
    "npu-smi": (["info"], ["/usr/local/sbin", "/usr/local/bin"]),
    "efsmi": ([], ["/opt/tops/bin"]),
    "nvidia-smi": (["--query-gpu=index,name,memory.used,memory.total,driver_version", "--format=csv,noheader"], []),
}
# Named one by one, so that no secret ends up in a report.
VARIABLES = (
    "ASCEND_HOME_PATH",
    "ASCEND_RT_VISIBLE_DEVICES",
    "ASCEND_VISIBLE_DEVICES",
    "ATB_HOME_PATH",
    "TOPS_VISIBLE_DEVICES",
    "VERL_PLATFORM",
    "VERL_USE_EXTERNAL_MODULES",
    "VERL_USE_EXTERNAL_PLUGINS",
)

# Scripts for `ask_python`.
_IMPORT = """
import importlib, sys
answer = getattr(importlib.import_module(sys.argv[1]), "__version__", "")
"""
_COUNT_DEVICES = """
import importlib, sys, torch
if sys.argv[1] != "cuda":
    importlib.import_module("torch_" + sys.argv[1])
answer = getattr(torch, sys.argv[1]).device_count()
"""
# verl hides a plugin's failure, so the plugin is imported by itself first.
_PLUGIN = """
import importlib, sys
module, answer, *others = sys.argv[1:]
importlib.import_module(module)
if answer == "with-verl":
    from verl.plugin.platform import get_platform
    assert type(get_platform()).__module__.startswith(module), "verl chose " + type(get_platform()).__name__
for other in others:
    importlib.import_module(other)
"""
# Leaves without tearing torch down, which takes a second and can hang.
_REPLY = f"""
import os
print("\\n{MARK}", answer, flush=True)
os._exit(0)
"""


def run(command: Sequence[str], seconds: float, variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """`output`, and `error` unless the command succeeded."""
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **(variables or {})},
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        return {"output": "", "error": str(error)}
    try:
        output, complaints = child.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        child.kill()  # and no waiting: a process stuck in a driver may never die
        return {"output": "", "error": f"no answer in {seconds:g} s"}
    if child.returncode < 0:
        return {"output": output, "error": f"crashed: {signal.strsignal(-child.returncode)}"}
    if child.returncode:
        return {"output": output, "error": _cause(complaints or output) or f"exit status {child.returncode}"}
    return {"output": output}


def _cause(text: str) -> str:
    """The first exception of a chain, since torch wraps a missing library in a vaguer error; else the last line."""
    lines = [line for line in text.splitlines() if line.strip()]
    traceback = lines[lines.index(start) + 1 :] if (start := "Traceback (most recent call last):") in lines else []
    if "The above exception was the direct cause of the following exception:" not in traceback:
        traceback = text.rpartition(start)[2].splitlines() if traceback else []
    raised = [line for line in traceback if line and not line.startswith(" ")]
    return (raised or lines[::-1] or [""])[0].strip()[:500]


def ask_python(
    script: str, arguments: Sequence[str], seconds: float, variables: Mapping[str, str] | None = None
) -> dict[str, str]:
    """`answer` or `error`, from a script that sets the variable `answer`."""
    result = run([sys.executable, "-c", script + _REPLY, *arguments], seconds, variables)
    answers = [line.removeprefix(MARK) for line in result["output"].splitlines() if line.startswith(MARK)]
    if "error" in result or not answers:
        return {"error": result.get("error", "it ended the process")}
    return {"answer": answers[-1].strip()}


def _version(distribution: str) -> str | None:
    with suppress(Exception):  # absent, or its metadata is damaged
        return metadata.version(distribution)
    return None


def _is_importable(module: str) -> bool:
    """Without importing a parent package, which could hang."""
    top, *inner = module.split(".")
    spec = find_spec(top)
    if spec is None:
        return False
    folders = list(spec.submodule_search_locations or ())
    if inner:
        return any(Path(folder, *inner).is_dir() for folder in folders)
    return spec.origin is not None  # a bare folder of that name, such as a clone, is no package


def _cann_version() -> str | None:
    """Read where verl reads it."""
    if home := os.environ.get("ASCEND_HOME_PATH"):
        with suppress(OSError):
            info = Path(home, f"{platform.machine()}-linux", "ascend_toolkit_install.info").read_text(errors="replace")
            for line in info.splitlines():
                name, _, value = line.partition("=")
                if name.strip().lower() == "version":
                    return value.strip()
    return None


def _space(folder: str) -> Facts:
    path = Path(folder).absolute()
    try:
        usage = shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists()))
    except OSError as error:
        return {"path": str(path), "error": str(error)}
    return {"path": str(path), "free_gib": usage.free / 2**30, "total_gib": usage.total / 2**30}


def _find_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(TOOLS[name][1]))


def _try_plugin(name: str, with_verl: bool, seconds: float, packages: Sequence[str] = ()) -> dict[str, str]:
    """Load a plugin, and then import `packages` in the same process."""
    arguments = [PLUGINS[name], "with-verl" if with_verl else "alone", *(MODULES[package] for package in packages)]
    return ask_python(_PLUGIN, arguments, seconds, {"VERL_PLATFORM": name})


def gather(packages: Sequence[str], seconds: float, try_imports: bool) -> Facts:
    versions = {name: _version(name) for name in packages}
    present = [name for name, module in MODULES.items() if versions.get(name) or _is_importable(module)]
    declared = {entry.value for entry in metadata.entry_points(group="verl.plugins")}
    plugins = [name for name, module in PLUGINS.items() if module in declared]
    tools = {name: path for name in TOOLS if (path := _find_tool(name))}
    backends = {"npu": "torch-npu" in present, "gcu": "torch-gcu" in present, "cuda": "nvidia-smi" in tools}

    # Without an accelerator, one process loads all that a rehearsal does. Only a failure needs each tried alone.
    proven: Facts = {"plugins": {}, "imports": {}}
    if try_imports and "cpu" in plugins and "verl" in present and not (tools or any(backends.values())):
        installed = [name for name in present if versions.get(name)]
        if "answer" in (result := _try_plugin("cpu", True, seconds, installed)):
            proven = {"plugins": {"cpu": result}, "imports": {name: {"answer": ""} for name in installed}}

    # Each import of torch takes some 400 MiB, so a laptop runs only a few at once.
    with ThreadPoolExecutor(max(4, os.cpu_count() or 1)) as pool:
        asked = {
            "tools": {
                name: pool.submit(run, [path, *TOOLS[name][0]], min(seconds, TOOL_SECONDS))
                for name, path in tools.items()
            }
        }
        if try_imports:
            with_verl = {"cpu": "verl" in present, "enflame": "verl" in present and backends["gcu"]}
            asked["plugins"] = {
                name: pool.submit(_try_plugin, name, with_verl[name], seconds)
                for name in plugins
                if name not in proven["plugins"]
            }
            asked["imports"] = {
                name: pool.submit(ask_python, _IMPORT, [MODULES[name]], seconds)
                for name in present
                if name not in proven["imports"]
            }
            asked["device_counts"] = {
                kind: pool.submit(ask_python, _COUNT_DEVICES, [kind], seconds)
                for kind, is_here in backends.items()
                if is_here and "torch" in present
            }
        answers = {
            part: proven.get(part, {}) | {name: job.result() for name, job in jobs.items()}
            for part, jobs in asked.items()
        }

    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return {
        "host": platform.node(),
        "machine": platform.machine(),
        "python": platform.python_version(),
        "executable": sys.executable,
        "versions": versions,
        "present": present,
        "declared_plugins": plugins,
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
        "cann": _cann_version(),
        "open_files": None if hard_limit == resource.RLIM_INFINITY else hard_limit,
        "shm": _space("/dev/shm") if sys.platform == "linux" else None,
        "disks": {
            "runs": _space(os.environ.get("RUN_DIR") or "."),
            "ray": _space(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"),
        },
        **answers,
    }
