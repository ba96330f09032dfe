"""Curves exported as CSV by W&B, SwanLab, TensorBoard or a spreadsheet."""

import csv
import re
from pathlib import Path

from verlkit.errors import VerlkitError
from verlkit.runs.logfile import read_blocks
from verlkit.runs.run import REWARD_KEYS, Run

MAX_EXPORT_BYTES = 64 << 20
_MAX_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_VERL_KEY = re.compile(r"(?:actor|perf|timing_s|critic|length|val|val-core|val-aux)/", re.IGNORECASE)
_STEP_COLUMN = re.compile(rf"(?!.*(?:{_VERL_KEY.pattern}))(?:.*[ _/-])?steps?", re.IGNORECASE)  # not timing_s/step
_NOT_A_CURVE = re.compile(r"(?:.*(?:__min|__max|timestamp|wall.?time|_runtime|relative.?time))?", re.IGNORECASE)
_EMPTY_CELLS = {"", "-", "null", "none", "n/a", "na", "#n/a"}
_THROUGHPUT = "perf/throughput"


def is_export(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def read_export(path: Path, metric: str | None = None) -> Run:
    """A run with the export's reward curve, and its throughput if it has one. `metric` names the reward's column."""
    lines = _read_lines(path)
    header_index, separator, header = _find_header(path, lines)
    step_column = next(filter(_STEP_COLUMN.fullmatch, header))  # a chart's x axis comes first
    curves = [name for name in header if not _STEP_COLUMN.fullmatch(name) and not _NOT_A_CURVE.fullmatch(name)]
    reward_column = _reward_column(path, curves, metric)
    reward_key = metric or next((key for key in REWARD_KEYS if key in reward_column.lower()), reward_column)
    columns = {reward_key: reward_column}
    if len(throughputs := [name for name in curves if _THROUGHPUT in name.lower()]) == 1:
        columns[_THROUGHPUT] = throughputs[0]

    run = Run(str(path), chosen_reward=reward_key)
    rows = csv.reader(lines[header_index + 1 :], delimiter=separator, skipinitialspace=True)
    try:
        for row in rows:
            cells = dict(zip(header, map(str.strip, row), strict=False))
            if not cells.get(step_column) or cells[step_column] == step_column:
                continue
            if any(cell.strip() for cell in row[len(header) :]):
                raise ValueError("it has more cells than the header")
            step = _number(cells[step_column], separator)
            if not (step.is_integer() and abs(step) < 1e12):
                raise ValueError(f"{cells[step_column]!r} is not a step")
            filled = [(key, name) for key, name in columns.items() if cells.get(name, "").lower() not in _EMPTY_CELLS]
            run.metrics.add(int(step), {key: _number(cells[name], separator) for key, name in filled})
    except (ValueError, csv.Error) as error:
        raise VerlkitError(f"{path}, line {header_index + 1 + rows.line_num}: {error}") from error
    return run


def _read_lines(path: Path) -> list[str]:
    content = bytearray()
    for block in read_blocks(path):
        content += block
        if len(content) > MAX_EXPORT_BYTES:
            raise VerlkitError(f"{path} is larger than {MAX_EXPORT_BYTES >> 20} MiB: export only the reward's chart")
    return content.decode("utf-8-sig", errors="replace").splitlines()


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The last row that names a step column before the numbers begin: a title may mention steps too."""
    found = None
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if found and re.match(r"""["'\s,;|]*\d""", line):
            break
        for separator in _SEPARATORS:
            row = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
            names = [name.strip() for name in row]
            if sum(map(bool, names)) > 1 and any(map(_STEP_COLUMN.fullmatch, names)):
                found = index, separator, names
                break
    if found is None:
        raise VerlkitError(f"{path} has no header with a 'step' column and a column of values")
    return found


def _reward_column(path: Path, curves: list[str], metric: str | None) -> str:
    for word in (metric,) if metric else (*REWARD_KEYS, "reward", "score", ""):
        matches = [name for name in curves if word.lower() in name.lower()]
        if word not in (metric, *REWARD_KEYS):  # a curve that carries another of verl's keys is not the reward
            matches = [name for name in matches if not _VERL_KEY.search(name)]
        matches = [name for name in matches if name.lower() == word.lower()] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise VerlkitError(f"{path} has several curves ({', '.join(matches)}): choose one with --metric")
    raise VerlkitError(f"{path} has no column of {metric or 'rewards'}, only {', '.join(curves)}: use --metric")


def _number(cell: str, separator: str) -> float:
    if separator != "," and "." not in cell:
        cell = cell.replace(",", ".")  # spreadsheets that separate with ; write a decimal comma
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise ValueError(f"{cell!r} is not a plain number") from None
