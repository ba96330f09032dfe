"""Turning a run folder into evidence in a recipe's logs/.

logs/cpu/                  the one rehearsal, replaced by the next
logs/<device>-<stamp>/     each run on an accelerator
    summary.json, curves.png
    attempt-N.log (.log.gz when large), attempt-N.launcher.txt, attempt-N.arguments.txt, attempt-N.versions.txt
"""

import json
import re
import shutil
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from verlkit.catalogue import Recipe
from verlkit.errors import InputError, VerlkitError
from verlkit.results.status import RECORD_FORMAT, RECORD_NAME
from verlkit.runs.logfile import attempt_logs
from verlkit.runs.marks import judge_run, marks_of
from verlkit.runs.parse import read_attempt, read_run
from verlkit.runs.plot import write_plot
from verlkit.runs.run import Launch, Run
from verlkit.runs.sanitize import learn_names, local_redactor, sanitize_files
from verlkit.runs.summary import Summary, summarize

PLOT_NAME = "curves.png"
_MAX_PLAIN_BYTES = 400_000
_MAX_STORED_BYTES = 20 << 20
# Not *.sh, so that no tool takes the copy for a recipe or lints it.
_STORED_NAMES = {"run.sh": "launcher.txt", "arguments.txt": "arguments.txt", "versions.txt": "versions.txt"}
_STAMP = re.compile(r"(\d{4})(\d\d)(\d\d)T\d{6}Z")


def publish(run_dir: Path, recipe: Recipe, claimed_status: str | None = None, names: tuple[str, ...] = ()) -> Path:
    """Returns the folder written. `names` are words to remove besides those that the sanitizer finds."""
    if not run_dir.is_dir():
        raise VerlkitError(f"{run_dir} is not a run folder: give the RUN_DIR that holds logs/ and launches/")
    logs = attempt_logs(run_dir)
    launch = _common_launch(logs, recipe)
    if claimed_status not in (None, launch.status):
        raise InputError(f"a run on {launch.device} is {launch.status}, not {claimed_status}")
    _require_earned(summarize(read_run([run_dir])), recipe)

    stamp = _STAMP.match(logs[-1].name)
    if launch.device != "cpu" and not stamp:
        raise InputError(f"{logs[-1]} is not named by the time of its launch, as a launcher names it")
    target = recipe.logs / (f"{launch.device}-{stamp[0]}" if stamp and launch.device != "cpu" else "cpu")
    recipe.logs.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=recipe.logs, prefix=".partial-") as scratch:
        staged = Path(scratch, "new")
        _store_files(run_dir, logs, recipe, staged, names)
        run = read_run([staged])  # every published figure comes from the published logs
        record = {
            "format": RECORD_FORMAT,
            "recipe": recipe.name,
            "status": launch.status,
            "device": launch.device,
            "devices": launch.devices,
            "date": "-".join(stamp.groups()) if stamp else None,
            "summary": asdict(_portable(summarize(run), staged, target.name)),
        }
        (staged / RECORD_NAME).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        if find_spec("matplotlib"):  # vendor images may lack it; `make results` draws what is missing
            draw_evidence(staged, run)
        if target.exists():
            target.rename(Path(scratch, "old"))
        staged.rename(target)
    return target


def draw_evidence(folder: Path, run: Run) -> None:
    assert run.launch
    where = "a miniature on the CPU" if run.launch.device == "cpu" else f"{run.launch.devices} x {run.launch.device}"
    write_plot(folder / PLOT_NAME, [("", run)], title=f"{run.launch.recipe}: {run.launch.status}, {where}")


def _common_launch(logs: list[Path], recipe: Recipe) -> Launch:
    launches = []
    for log in logs:
        if (launch := read_attempt(log).launch) is None:
            raise InputError(
                f"{log} was not written by a recipe's launcher, so nothing says what ran, or where. "
                "Share it with `verlkit sanitize` and `verlkit report` instead"
            )
        if launch.recipe != recipe.name:
            raise InputError(f"{log} is a run of {launch.recipe}, not of {recipe.name}")
        launches.append(launch)
    if len(devices := {launch.device for launch in launches}) > 1:
        raise InputError(f"the attempts ran on different devices ({', '.join(sorted(devices))})")
    if launches[-1].device not in ("cpu", "npu", "gcu", "cuda"):
        raise InputError(f"{logs[-1]} names the unknown device {launches[-1].device!r}")
    return launches[-1]


def _require_earned(summary: Summary, recipe: Recipe) -> None:
    """A rehearsal has to finish. A run on an accelerator has to meet the recipe's pass marks too."""
    if not summary.finished or not summary.steps:
        raise InputError(f"the run has not finished, so it is not {summary.status}: see `verlkit explain`")
    if summary.status == "measured":
        outcomes = judge_run(summary, marks_of(recipe))
        if missed := [outcome.mark for outcome in outcomes if not outcome.passed]:
            raise InputError(f"the run misses {', '.join(missed)}: see `verlkit report --recipe {recipe.name}`")


def _store_files(run_dir: Path, logs: list[Path], recipe: Recipe, staged: Path, names: tuple[str, ...]) -> None:
    staged.mkdir()
    copies = []
    for number, log in enumerate(logs, 1):
        is_large = log.suffix == ".gz" or log.stat().st_size > _MAX_PLAIN_BYTES
        copies.append((log, staged / f"attempt-{number}.log{'.gz' if is_large else ''}"))
        for name, stored_name in _STORED_NAMES.items():
            source = run_dir / "launches" / log.name.partition(".log")[0] / name
            target = staged / f"attempt-{number}.{stored_name}"
            if not source.is_file():
                raise InputError(f"{source} is missing: evidence includes what was launched")
            if name == "run.sh" and source.read_bytes() == recipe.launcher.read_bytes():
                shutil.copyfile(source, target)  # public already, and so kept byte for byte
            else:
                copies.append((source, target))
    redactor = local_redactor(names)
    learn_names((source for source, _ in copies), redactor)  # a name given in one file may stand bare in another
    sanitize_files(copies, redactor)
    if (size := sum(path.stat().st_size for path in staged.iterdir())) > _MAX_STORED_BYTES:
        raise InputError(
            f"the logs take {size >> 20} MiB compressed, and a repository should get at most "
            f"{_MAX_STORED_BYTES >> 20}: remove their repeated warnings from a copy of the run folder"
        )


def _portable(summary: Summary, staged: Path, name: str) -> Summary:
    return replace(summary, path=name, warnings=[text.replace(f"{staged}/", "") for text in summary.warnings])
