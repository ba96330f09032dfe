"""Reading verl's console lines and its `file` logger's JSON lines into a Run."""

import json
import math
import re
from collections.abc import Sequence
from copy import deepcopy
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from verlkit.errors import VerlkitError
from verlkit.runs.export import is_export, read_export
from verlkit.runs.logfile import COLOUR, attempt_logs, line_around, read_blocks
from verlkit.runs.run import Launch, Run
from verlkit.runs.scan import Scanner

LAUNCH_FORMAT = 1
STEP_LINE = rb"(?:^|[^/_])step: ?\d{1,12} - "  # not the keys timing_s/step and training/global_step
LAUNCH_LINE = rb"verlkit launch: format="
FINAL_LINE = rb"Final validation metrics"
EXIT_LINE = rb"verlkit exit: status=(\d{1,3})\b"

_JSON_LINE = rb'"step": ?\d{1,12}(?:, ?"data"|\})'
_PLANNED_LINE = rb"Total training steps: \d"
_CONSOLE, _JSON, _PLANNED, _LAUNCH = range(4)

# Only what a summary uses is kept; a step line has up to a few hundred keys.
_KEPT_KEYS = (
    r"critic/(?:rewards/mean|score/mean|grad_norm)|actor/(?:grad_norm|pg_loss|loss|entropy)|train/(?:loss|grad_norm)"
    r"|response_length/(?:mean|clip_ratio)|response/aborted_ratio|(?:actor/)?perf/[\w/]+|timing_s/\w+"
    r"|val(?:-core)?/[^:\r\n]+"
)
_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|(?i:nan|inf))"
_WRAPPER = r"(?:[a-z][\w.]*\()?"  # np.float64(
_WHOLE_VALUE = re.compile(r"\)|\.\d{3}|nan|inf|[\s\]]$")
_PROGRESS_TOTAL = re.compile(rb"Training Progress:[^\r\n|]*\|[^\r\n|]*\| *\d+/(\d{1,12})")

Pairs = tuple[tuple[str, ...], list[float]]


@cache
def _scanner() -> Scanner:
    return Scanner({_CONSOLE: STEP_LINE, _JSON: _JSON_LINE, _PLANNED: _PLANNED_LINE, _LAUNCH: LAUNCH_LINE})


class LogParser:
    """Builds a Run from the blocks of one log, which may still be growing, and may hold several attempts."""

    def __init__(self, path: Path, metric: str | None = None) -> None:
        self.run = Run(str(path), chosen_reward=metric)
        self._earlier: Run | None = None  # the attempts before `run`
        keys = f"{re.escape(metric)}|{_KEPT_KEYS}" if metric else _KEPT_KEYS
        self._is_kept = re.compile(keys).fullmatch
        self._find_pairs = re.compile(rf" - ({keys}): ?{_WRAPPER}({_NUMBER})").findall
        self._kept_cells = lru_cache(64)(self._find_kept_cells)
        self._closing_keys: set[str] = set()
        self._last_blocks = (b"", b"")

    def feed(self, block: bytes) -> None:
        if not self._last_blocks[1]:
            self._read_progress(block)
        self._last_blocks = (self._last_blocks[1], block)
        hits = _scanner().scan(block)
        starts = [block.rfind(b"step:", 0, end) for _, kind, end in hits if kind == _CONSOLE]
        records = pairwise([*starts, len(block)])
        for _, kind, end in hits:
            if kind == _CONSOLE:
                start, limit = next(records)
                line_end = block.find(b"\n", start, limit)
                is_open = line_end < 0 and limit == len(block) and b"\r" not in block[start:]
                self._read_console(block[start : limit if line_end < 0 else line_end], is_open)
            elif kind == _JSON:
                self._read_json(block[slice(*line_around(block, end))])
            elif kind == _LAUNCH:
                self._begin_attempt()
                self._read_launch(block[end - len(b"format=") : line_around(block, end - 1)[1]])
            elif planned := re.match(rb"\d+", block[end - 1 : end + 11]):
                self._begin_attempt()
                self.run.planned_steps = int(planned[0])

    def result(self) -> Run:
        """The run so far. How it ended is in the log's tail, so only the tail is searched."""
        tail = b"".join(self._last_blocks)
        tail = tail[max(tail.rfind(LAUNCH_LINE), 0) :]
        last_step = max((end for _, kind, end in _scanner().scan(tail) if kind == _CONSOLE), default=0)
        self.run.reached_end = FINAL_LINE in tail[last_step:]
        self.run.crashed = b"Traceback (most recent call last)" in tail[last_step:]
        if statuses := re.findall(EXIT_LINE, tail):
            self.run.exit_status = int(statuses[-1])
        self._read_progress(tail)
        return self._joined()

    def _joined(self) -> Run:
        if self._earlier is None:
            return self.run
        joined = deepcopy(self._earlier)
        joined.resume_with(self.run)
        return joined

    def _begin_attempt(self) -> None:
        """A trainer starts. After steps, that is a relaunch whose output was appended to the same file."""
        if self.run.training_steps():
            self._earlier = self._joined()
            self.run = Run(self.run.path, chosen_reward=self.run.chosen_reward, launch=self.run.launch)

    def _read_console(self, record: bytes, is_open: bool) -> None:
        if b"\x1b" in record:
            record = COLOUR.sub(b" ", record).replace(b": ", b":")
        text = record.decode(errors="replace")
        if "100%|" in text:  # the one progress bar that starts with a digit
            text = text.replace("100%|", " ")
        step = int(text[len("step:") : text.index(" - ")])
        whole_pairs, _, last_pair = text.rpartition(" - ")
        closing_key = last_pair.partition(":")[0]
        if is_open and not _WHOLE_VALUE.search(last_pair):
            text = whole_pairs
        if is_open and self._closing_keys and closing_key not in self._closing_keys and not self._ends_whole(text):
            self.run.warnings.append(f"the line of step {step} is cut short, and is left out")
            return
        keys, values = self._split_pairs(text) or self._search_pairs(text)
        if keys:
            self._closing_keys.add(closing_key)
            self.run.metrics.add_row(step, keys, values)

    def _split_pairs(self, text: str) -> Pairs | None:
        """The quick way, for a line that holds nothing but keys and numbers."""
        if "(" in text:
            text = text.replace("np.float64(", "").replace(")", "")
        cells = text.replace(" - ", ":").split(":")
        if len(cells) != 2 * text.count(" - ") + 2:
            return None
        keys, indexes = self._kept_cells(":".join(cells[2::2]))
        try:
            return keys, [float(cells[index]) for index in indexes]
        except ValueError:
            return None

    def _find_kept_cells(self, joined_keys: str) -> tuple[tuple[str, ...], list[int]]:
        """The keys to keep, and where their values are among the cells of the line."""
        kept = {key: 3 + 2 * index for index, key in enumerate(joined_keys.split(":")) if self._is_kept(key)}
        return tuple(kept), list(kept.values())

    def _search_pairs(self, text: str) -> Pairs:
        pairs = dict(self._find_pairs(text))
        return tuple(pairs), list(map(float, pairs.values()))

    def _ends_whole(self, text: str) -> bool:
        """Whether a line has all that a line before it had, as when a last step adds validation scores."""
        return any(f" - {key}:" in text for key in self._closing_keys if not key.startswith("val"))

    def _read_json(self, line: bytes) -> None:
        try:
            record = json.loads(line.decode("utf-8-sig", errors="replace"))
            step, values = int(record["step"]), record["data"].items()
            # The logger writes NaN as null.
            kept = [(key, math.nan if value is None else value) for key, value in values if self._is_kept(key)]
            numbers = {key: float(value) for key, value in kept if isinstance(value, int | float)}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            return  # a cut line, or some other program's JSON
        self.run.metrics.add(step, numbers)

    def _read_progress(self, text: bytes) -> None:
        if self.run.planned_steps is None and (progress := _PROGRESS_TOTAL.search(text)):
            self.run.planned_steps = int(progress[1])

    def _read_launch(self, line: bytes) -> None:
        fields = dict(re.findall(r"(\w+)=(\S*)", line.decode(errors="replace")))
        counts = {name: int(value) for name, value in fields.items() if re.fullmatch("[0-9]{1,12}", value)}
        if counts.get("format") != LAUNCH_FORMAT:
            raise VerlkitError(
                f"{self.run.path} has format {fields['format']} and this verlkit reads {LAUNCH_FORMAT}: upgrade verlkit"
            )
        if fields.get("device"):
            self.run.launch = Launch(fields.get("recipe", ""), fields["device"], counts.get("devices"))
        self.run.planned_steps = counts.get("steps")


def read_attempt(path: Path, metric: str | None = None) -> Run:
    if is_export(path):
        return read_export(path, metric)
    parser = LogParser(path, metric)
    for block in read_blocks(path):
        parser.feed(block)
    return parser.result()


def read_run(paths: Sequence[Path], metric: str | None = None) -> Run:
    """One run from its attempts, oldest first. A path is a log, a run folder, or a CSV export of a curve."""
    run, *resumed = (read_attempt(log, metric) for path in paths for log in attempt_logs(path))
    for attempt in resumed:
        run.resume_with(attempt)
    run.path = str(paths[0])
    return run
