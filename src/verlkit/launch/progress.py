"""What the log says of an attempt so far: its steps, validation scores, lost prompts and failures."""

import math
import re
from dataclasses import dataclass, field
from statistics import fmean

COLOUR = re.compile(r"\x1b\[[0-9;]*m")

_PROCESS = re.compile(r"\((?:\w+ )?pid=[^)]*\) ?")  # how Ray marks a worker's output
_RANK = re.compile(r"\[rank\d+\]: ?")
STEP = re.compile(r"(?<![\w/])step:(\d{1,12}) - (?=[^:]{1,300}:[-\w])")  # a printed response may say "step:2 - "
_METRIC = re.compile(r" - ([^:]{1,300}):(?:[\w.]+\()?([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))")
_VALIDATION_SCORE = re.compile(r"val-core/.*/mean@\d+")
_LOST_PROMPT = re.compile(r"Error in _run_prompt(?: for uid=(\S+))?")
_TOOL_ERROR = re.compile(r"Error executing tool ('.*)")
_FRAME = re.compile(r'\s+File "(.*)", line (\d+), in (\S+)')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?:: |:?$)")
_LIBRARY_FILE = re.compile(r"-packages/|/lib/python\d|/verl/(?:experimental|tools|trainer|utils|workers)/|\.pyx$")
_DEAD_WORKER = re.compile(r"A worker died or was killed|killed due to memory pressure")
# These strike a load without being the checkpoint's fault.
_PASSING_TROUBLE = re.compile(r"(?i)out of memory|MemoryError|Died|Unavailable|timed? ?out|Connection|Interrupt")
_LONGEST_ERROR = 300


@dataclass(frozen=True)
class Frame:
    file: str
    line: str
    function: str


@dataclass
class Traceback:
    frames: list[Frame] = field(default_factory=list)
    lost_a_prompt: bool = False

    def place(self) -> str:
        """The innermost frame of the user's own code, else the innermost of all."""
        own_frames = [frame for frame in self.frames if not _LIBRARY_FILE.search(frame.file)]
        frame = (own_frames or self.frames)[-1]
        return f"{frame.file}:{frame.line}, in {frame.function}"


def metrics_in(step_line: str) -> dict[str, float]:
    return {name: float(value) for name, value in _METRIC.findall(step_line)}


class Progress:
    def __init__(self, start_step: int = 0) -> None:
        self.start_step = start_step
        self.step = start_step  # the last one that has finished
        self.reached_end = False
        self.scores: dict[int, float] = {}  # by step: the mean over verl's core validation metrics
        self.lost_by_step: list[int] = []  # how many prompts each finished step lost
        self.lost_now = 0  # the same for the step under way
        self.first_loss: str | None = None  # the error, and the place that raised it
        self.first_tool_error: str | None = None  # verl hands it to the model as the tool's answer
        self.load_error: str | None = None  # why the checkpoint could not be loaded
        self.reported_death = False  # Ray has printed that a worker died, and no step has finished since
        self._last_step_line = ""
        self._lost_prompt_ids: set[str] = set()
        self._tracebacks: dict[str, Traceback] = {}  # by process, since their lines are mixed

    @property
    def lost_prompts(self) -> int:
        return sum(self.lost_by_step) + self.lost_now

    def last_metrics(self) -> dict[str, float]:
        return metrics_in(self._last_step_line)

    def read(self, line: str) -> None:
        text = COLOUR.sub("", line).rstrip()
        prefix = _PROCESS.match(text)
        process = prefix[0].strip() if prefix else ""
        if prefix:
            text = text[prefix.end() :]
        step = STEP.search(text)
        lost_prompt = _LOST_PROMPT.search(text)
        tool_error = _TOOL_ERROR.search(text)
        if step:
            self._read_step(int(step[1]), text)
        elif lost_prompt and not text.startswith(" "):  # an indented one is verl's source, in a traceback
            self._count_lost_prompt(lost_prompt[1])
            self._tracebacks[process] = Traceback(lost_a_prompt=True)
        elif tool_error and not text.startswith(" "):
            self.first_tool_error = self.first_tool_error or tool_error[1][:_LONGEST_ERROR]
        elif "Final validation metrics" in text:
            self.reached_end = True
        else:
            self.reported_death |= bool(_DEAD_WORKER.search(text))
            self._read_traceback(process, _RANK.sub("", text, count=1))

    def _read_step(self, step: int, text: str) -> None:
        scores = [value for name, value in metrics_in(text).items() if _VALIDATION_SCORE.fullmatch(name)]
        if scores and math.isfinite(fmean(scores)):
            self.scores[step] = fmean(scores)
        elif "timing_s/step" in text:
            self.scores.pop(step, None)  # the step was made anew, so an earlier score is of other weights
        if step > self.step:
            self.step = step
            self._last_step_line = text
            self.lost_by_step.append(self.lost_now)
            self.lost_now = 0
            self._lost_prompt_ids.clear()
            self.reported_death = False

    def _count_lost_prompt(self, prompt_id: str | None) -> None:
        """verl logs one error for each response to the prompt."""
        if prompt_id not in self._lost_prompt_ids:
            self.lost_now += 1
        if prompt_id:
            self._lost_prompt_ids.add(prompt_id)

    def _read_traceback(self, process: str, text: str) -> None:
        frame = _FRAME.match(text)
        if frame:
            self._tracebacks.setdefault(process, Traceback()).frames.append(Frame(*frame.groups()))
            return
        traceback = self._tracebacks.get(process)
        # Ray's wrapper, "ray.exceptions.RayTaskError(KeyError): ...", does not match: the worker's frames follow it.
        if not traceback or not traceback.frames or not _EXCEPTION.match(text):
            return
        del self._tracebacks[process]
        error = text[:_LONGEST_ERROR]
        if traceback.lost_a_prompt and not self.first_loss:
            self.first_loss = f"{error} (raised at {traceback.place()})"
        was_loading = any(frame.function in ("load_checkpoint", "_load_checkpoint") for frame in traceback.frames)
        if was_loading and self.step == self.start_step and not _PASSING_TROUBLE.search(error):
            self.load_error = self.load_error or error
