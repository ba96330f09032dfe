"""Fetching one verl wheel, without its dependencies, into the cache."""

import subprocess
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from verlkit.errors import VerlkitError
from verlkit.files import cache_dir

FETCH_SECONDS = 120


def fetched_package(version: str, announce: Callable[[str], None]) -> Path:
    """The `verl` folder of that release. pip fetches it, so the user's mirror and proxy settings hold."""
    folder = cache_dir() / f"verl-{version}"
    if not folder.is_dir():
        announce(f"fetching the verl {version} wheel, without its dependencies, into {folder} (once)")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            unpacked = Path(scratch, "unpacked")
            with zipfile.ZipFile(_download(version, Path(scratch))) as wheel:
                wheel.extractall(unpacked)
            with suppress(OSError):  # another verlkit got there first
                unpacked.rename(folder)
    return folder / "verl"


def _download(version: str, folder: Path) -> Path:
    options = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--no-input", "--retries=1"]
    command = [sys.executable, _pip(), "download", *options, f"--dest={folder}", f"verl=={version}"]
    try:
        reason = subprocess.run(command, capture_output=True, text=True, timeout=FETCH_SECONDS).stderr
    except subprocess.TimeoutExpired:
        reason = f"no answer in {FETCH_SECONDS} s"
    for wheel in folder.glob("verl-*.whl"):
        return wheel
    errors = [line for line in reason.splitlines() if line.startswith("ERROR")] or reason.splitlines()
    raise VerlkitError(
        f"cannot fetch verl {version}: {' '.join(errors[-1:])}. Install verl, or name a checkout with --verl PATH"
    )


def _pip() -> str:
    """Environments made by uv or pipx have no pip, but Python itself carries one as a wheel."""
    if (spec := find_spec("pip")) and spec.origin:
        return str(Path(spec.origin).parent)
    if (spec := find_spec("ensurepip")) and spec.origin:
        for folder in (Path(spec.origin).with_name("_bundled"), Path("/usr/share/python-wheels")):
            for wheel in folder.glob("pip-*.whl"):
                return str(wheel / "pip")
    raise VerlkitError("fetching verl needs pip. Install pip or verl, or name a checkout with --verl PATH")
