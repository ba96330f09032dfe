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
from verlkit.runs.logfile import COLOUR, Excerpt, line_around, read_blocks, training_logs
from verlkit.runs.losses import LOSS_LINE, LossCounter
from verlkit.runs.printed_scores import PRINTED_SCORES, printed_scores
from verlkit.runs.run import REPLACED_PROMPT_KEYS, Launch, Run
from verlkit.runs.scan import Scanner

LAUNCH_FORMAT = 1
STEP_LINE = rb"(?:^|[^/_])step: ?\d{1,12} - "  # not the keys timing_s/step and training/global_step
LAUNCH_LINE = rb"verlkit launch: format="
FINAL_LINE = rb"Final validation metrics"
EXIT_LINE = rb"verlkit exit: status=(\d{1,3})\b"

_JSON_LINE = rb'"step": ?\d{1,12}(?:, ?"data"|\})'
_PLANNED_LINE = rb"Total training steps: \d"
# In a trace of the command, and then in the config that verl prints. Many lines have "batch_size", so the scan is
# twice as fast when it looks only for the start of the key.
_BATCH_SIZE_LINE = rb"[.']train_batch"
_BATCH_SIZE_VALUE = re.compile(rb"_size(?:=|': )(\d{1,12})")
_VALIDATION_SIZE_LINE = rb"val dataset size: \d"
_CONSOLE, _JSON, _PLANNED, _LAUNCH, _LOSS, _BATCH_SIZE, _VALIDATION_SIZE, _SCORES = range(8)

# Only what a summary uses is kept; a step line has up to a few hundred keys.
_KEPT_KEYS = (
    r"critic/(?:rewards/mean|score/mean|grad_norm)|actor/(?:grad_norm|pg_loss|loss|entropy)|train/(?:loss|grad_norm)"
    r"|response_length/(?:mean|clip_ratio)|response/aborted_ratio|(?:actor/)?perf/[\w/]+|timing_s/\w+"
    r"|val(?:-core)?/[^:\r\n]+|" + "|".join(REPLACED_PROMPT_KEYS)
)
_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+|(?i:nan|inf))"
_WRAPPER = r"(?:[a-z][\w.]*\()?"  # np.float64(
_WHOLE_VALUE = re.compile(r"\)|\.\d{3}|nan|inf|[\s\]]$")
_PROGRESS_TOTAL = re.compile(rb"Training Progress:[^\r\n|]*\|[^\r\n|]*\| *\d+/(\d{1,12})")

Pairs = tuple[tuple[str, ...], list[float]]


@cache
def _scanner() -> Scanner:
    patterns = {
        _CONSOLE: STEP_LINE,
        _JSON: _JSON_LINE,
        _PLANNED: _PLANNED_LINE,
        _LAUNCH: LAUNCH_LINE,
        _LOSS: LOSS_LINE,
        _BATCH_SIZE: _BATCH_SIZE_LINE,
        _VALIDATION_SIZE: _VALIDATION_SIZE_LINE,
        _SCORES: PRINTED_SCORES,
    }
    return Scanner(patterns)


def _number_from(block: bytes, end: int) -> int:
    """The number whose first digit ends a hit."""
    return int(re.findall(rb"\d+", block[end - 1 : end + 11])[0])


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
        self._batch_size: int | None = None
        self._validation_size: int | None = None
        self._loss_counter = LossCounter()
        self._first_error: Excerpt | None = None
        self._printed_scores: dict[bool, Excerpt] = {}  # by whether they are the final ones

    def feed(self, block: bytes) -> None:
        for excerpt in (self._first_error, *self._printed_scores.values()):
            if excerpt:
                excerpt.extend(block)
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
            elif kind == _PLANNED:
                self._begin_attempt()
                self.run.planned_steps = _number_from(block, end)
            elif kind == _LOSS:
                self._read_loss(block, end)
            elif kind == _BATCH_SIZE:
                self._read_batch_size(block, end)
            elif kind == _VALIDATION_SIZE:
                self._validation_size = _number_from(block, end)
            elif kind == _SCORES:
                is_final = block.endswith(b"Final validation metrics: {'test_score/", 0, end)
                self._printed_scores[is_final] = Excerpt(block, end)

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
        self._add_printed_scores()
        self.run.batch_size, self.run.validation_size = self._batch_size, self._validation_size
        self.run.losses = self._loss_counter.losses
        self.run.losses.first_error = self._first_error.text if self._first_error else b""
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
        self._loss_counter = LossCounter()
        self._first_error = None

    def _read_batch_size(self, block: bytes, end: int) -> None:
        size = _BATCH_SIZE_VALUE.match(block, end)
        if size:
            self._batch_size = int(size[1])

    def _read_loss(self, block: bytes, end: int) -> None:
        if self._first_error is None:
            self._first_error = Excerpt(block, end)
        line_end = block.find(b"\n", end)
        rest_of_line = block[end:line_end] if line_end >= 0 else block[end:]
        self._loss_counter.read_error(rest_of_line, has_uid=block.endswith(b"uid=", 0, end))

    def _add_printed_scores(self) -> None:
        for is_final, excerpt in self._printed_scores.items():
            if is_final:
                step = max(self.run.training_steps(), default=0)
            else:
                # verl 0.1 calls its first update step 0, and may validate after it.
                has_one_step = self.run.training_steps() == [0]
                step = -1 if has_one_step or 0 in self.run.validation_steps() else 0
            self.run.metrics.add(step, printed_scores(excerpt.text))
        self._printed_scores.clear()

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
            self._loss_counter.end_step(step)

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
        self._loss_counter.end_step(step)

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
    run, *resumed = (read_attempt(log, metric) for path in paths for log in training_logs(path))
    for attempt in resumed:
        run.resume_with(attempt)
    run.path = str(paths[0])
    return run
