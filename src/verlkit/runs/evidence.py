"""Collecting the errors of a log's last attempt, without those that training survived."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from verlkit.runs.failures import known_failures
from verlkit.runs.logfile import COLOUR, line_around, read_blocks
from verlkit.runs.parse import EXIT_LINE, FINAL_LINE, LAUNCH_LINE, STEP_LINE
from verlkit.runs.scan import Scanner

# Kinds of sighting besides the ids of known failures.
OWN_ERROR = "own error"  # an exception that says what went wrong
VAGUE_ERROR = "vague error"  # one that only wraps or follows another
COMPLAINT = "complaint"  # a line with the word error, which healthy runs print too

_LATE_STEPS = 2  # Ray forwards each process's output separately, so a step can be printed after the error that ends it
_DIVERGED_STEPS = 3
_MAX_TEXT = 600

_HYDRA_GRAMMAR = "(?:mismatched|extraneous|no viable alternative at) input '|Error parsing override|missing EQUAL at"
_SIGNS = {
    "step": STEP_LINE + rb'|"step": ?\d+, ?"data"',
    "launch": LAUNCH_LINE,
    "ray start": rb"Started a local Ray instance|Connecting to existing Ray cluster",
    "exit": EXIT_LINE,
    "final": FINAL_LINE,
    "fatal": rb"Error executing job with overrides",
    "swallowed": rb"Error in _run_prompt",
    "ignored": rb"Exception ignored in",
    "nan": rb"grad_norm is not finite|grad_norm:(np\.float\d\d\()?(nan|inf)",
    "frame": rb'File "[^"\n]*", line \d+, in ',
    "exception": rb"(Error|Exception)(\([\w.]+\))?(: |\r?$)|Fatal Python error|SIG(SEGV|ABRT) received|terminate called"
    rb"|command not found|unbound variable|No module named|Segmentation fault|\.[A-Z]\w+: |StopIteration"
    rb"|verlkit: error: |" + _HYDRA_GRAMMAR.encode(),
    "complaint": rb"\b(ERROR|[Ee]rror|FATAL)\b",
}
_TIME_STAMP = re.compile(r"\A\[?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-]\d\d:?\d\d)?\]? ")  # as from kubectl or docker logs
_PROCESS_PREFIX = re.compile(
    r"(?: *\d+: |[a-z][a-z-]*\d[\w.-]*: (?!line \d|No module|Error while)|\[pod/\S+\] )?"  # srun --label, pdsh, kubectl
    r"(?:\((?:\w+ pid=[^)]*|pid=[^)]*|raylet[^)]*)\) ?)*"
    r"(?:\[(?:rank|default)\d+\]: ?)*"
)
_LOGGER_PREFIX = re.compile(r"ERROR [\d:. -]+\[[^\]]*\] ")
_REPEATED = re.compile(r" \[repeated \d+x across cluster\].*")
_NOT_AN_ERROR = re.compile(
    r"""\++ |\s+(?:raise |assert |except |f?["'])|verlkit: (?!error: )|\[(?:prompt|response|ground_truth)\] """
)  # traces, source, advice and printed samples
_EXCEPTION = re.compile(
    r"(?:[\w.]*\.)?(?:[A-Z]\w*)?(?:Error|Exception)(?:\([\w.]+\))?(?:: |$)|Fatal Python error|\*\*\* SIG"
    rf"|terminate called|verlkit: error: |{_HYDRA_GRAMMAR}"
    r"|\S+: (?:line \d+: .*(?:command not found|unbound variable|Segmentation)|No module named|Error while finding)"
    r"|Segmentation fault"
)
_ANY_CLASS = re.compile(r"[\w.<>]+\.[A-Z]\w+: |StopIteration")  # an exception, if it closes a traceback
_VAGUE = re.compile(
    r"ray\.exceptions\.|[\w.]*(?:Dist\w+|Timeout|Connection\w*|BrokenPipe|EOF|Cancelled|Engine\w+|ZMQ|Rpc)Error"
    r"|RuntimeError: .*(?i:hccl|nccl|gloo|\bacl|inner error|NPU function|ERR\d{5}|engine core|event loop|timed? ?out)"
    r"|terminate called|\*\*\* SIGABRT|Fatal Python error: Aborted"
)
_STEP_NUMBER = re.compile(rb'step"?: ?(\d+)')
_FRAME = re.compile(r'\s*File "(.*)", line (\d+), in (\S+)')
_CALLS_USER_REWARD = ("_call_with_kwargs", "_call_with_kwargs_async")  # in verl/trainer/ppo/reward.py


@dataclass(frozen=True)
class Sighting:
    kind: str
    line: int
    text: str
    steps_before: int
    place: str | None = None  # file and line that raised


@dataclass
class _Traceback:
    """What has been read so far of the traceback that one process is printing."""

    place: str | None = None
    reward_place: str | None = None
    enters_reward: bool = False
    ignored: bool = False


@dataclass
class Evidence:
    sightings: dict[str, Sighting] = field(default_factory=dict)  # the first of each kind
    steps: int = 0
    last_step: bytes | None = None
    launched: bool = False
    reached_end: bool = False
    exit_status: int | None = None
    fatal: bool = False  # the driver gave up: steps printed after that were only buffered
    swallowed_at: int | None = None  # the line at which the trainer caught a rollout's error and went on
    lost_rollout: Sighting | None = None  # the first error caught in that way, however long training went on
    nan_start: Sighting | None = None
    nan_last_step: int = -_DIVERGED_STEPS

    def divergence(self) -> Sighting | None:
        """The start of a row of steps without a finite gradient that lasts to the end."""
        if self.nan_start and self.steps - self.nan_last_step <= 1:
            return self.nan_start if self.nan_last_step - self.nan_start.steps_before >= _DIVERGED_STEPS - 1 else None
        return None


@cache
def _scanner() -> tuple[Scanner, list[str]]:
    markers = {name: "|".join(kind.markers).encode() for name, kind in known_failures().items() if kind.markers}
    patterns = markers | _SIGNS
    return Scanner(dict(enumerate(patterns.values()))), list(patterns)


def collect_evidence(path: Path) -> Evidence:
    scanner, names = _scanner()
    collector, number = _Collector(), 1
    for block in read_blocks(path):
        lines: dict[tuple[int, int], set[int]] = {}
        span = (0, 0)
        for _, index, end in scanner.scan(block):
            if end > span[1]:
                span = line_around(block, end - 1)
            lines.setdefault(span, set()).add(index)
        counted = 0
        for (start, end), indexes in lines.items():
            number, counted = number + block.count(b"\n", counted, start), start
            collector.read(number, block[start:end], [names[index] for index in sorted(indexes)])
        number += block.count(b"\n", counted)
    return collector.evidence


class _Collector:
    def __init__(self) -> None:
        self.evidence = Evidence()
        self._tracebacks: dict[str, _Traceback] = {}

    def read(self, number: int, line: bytes, signs: list[str]) -> None:
        if "launch" in signs:
            self.evidence = Evidence(launched=True)
        evidence = self.evidence
        if evidence.exit_status is not None:
            return
        if "nan" in signs:
            self._note_nan(number, line)
        if "step" in signs:
            self._note_step(line)
            return
        if status := re.search(EXIT_LINE, line):
            evidence.exit_status = int(status[1])
        if "ray start" in signs:  # another attempt in the same file
            evidence.fatal = evidence.reached_end = False
        evidence.reached_end |= "final" in signs
        evidence.fatal |= "fatal" in signs
        if "swallowed" in signs and evidence.swallowed_at is None:
            evidence.swallowed_at = number
        if signs != ["complaint"] or COMPLAINT not in evidence.sightings:
            self._read_error(number, *_split_prefix(line), signs)

    def _note_step(self, line: bytes) -> None:
        evidence = self.evidence
        step = next(iter(_STEP_NUMBER.findall(line)), None)
        if step == evidence.last_step:  # a step may have several lines
            return
        evidence.last_step = step
        evidence.steps += 1
        if not evidence.fatal:
            evidence.swallowed_at = None
            evidence.sightings = {
                kind: seen
                for kind, seen in evidence.sightings.items()
                if kind in known_failures() and evidence.steps - seen.steps_before < _LATE_STEPS
            }

    def _note_nan(self, number: int, line: bytes) -> None:
        evidence = self.evidence
        if evidence.steps - evidence.nan_last_step > 1:
            text = re.sub(r" - .* - (\S*grad_norm:(?:\S*\()?(?:nan|inf)\)?).*", r" - \1", _split_prefix(line)[1])
            evidence.nan_start = Sighting("nan-grad", number, text[:_MAX_TEXT], evidence.steps)
        evidence.nan_last_step = evidence.steps

    def _read_error(self, number: int, process: str, text: str, signs: list[str]) -> None:
        if _NOT_AN_ERROR.match(text):
            return
        traceback = self._tracebacks.setdefault(process, _Traceback())
        traceback.ignored |= "ignored" in signs
        if "frame" in signs and (frame := _FRAME.match(text)):
            traceback.place = f"{frame[1]}:{frame[2]}, in {frame[3]}"
            if traceback.enters_reward:
                traceback.reward_place = traceback.place
            traceback.enters_reward = frame[3] in _CALLS_USER_REWARD
            return
        kind = next((sign for sign in signs if sign in known_failures()), None)
        place = None
        if _EXCEPTION.match(text) or (traceback.place and _ANY_CLASS.match(text)):
            del self._tracebacks[process]
            if traceback.ignored:
                return
            if traceback.reward_place or traceback.enters_reward:
                kind = "unknown-data-source" if kind == "unknown-data-source" else "reward-function"
            kind = kind or (VAGUE_ERROR if _VAGUE.match(text) else OWN_ERROR)
            place = traceback.reward_place or traceback.place
        elif kind is None and "complaint" in signs:
            kind = COMPLAINT
        if kind:
            self._note(Sighting(kind, number, text.strip()[:_MAX_TEXT], self.evidence.steps, place))

    def _note(self, sighting: Sighting) -> None:
        evidence = self.evidence
        if sighting.kind == OWN_ERROR and evidence.swallowed_at is not None:
            # Once a rollout's error is caught, the trainer stumbles over the missing samples.
            caught = (seen for seen in evidence.sightings.values() if seen.kind in known_failures())
            if any(seen.line >= evidence.swallowed_at for seen in caught):
                sighting = replace(sighting, kind=VAGUE_ERROR)
        if evidence.swallowed_at is not None and sighting.kind not in (COMPLAINT, VAGUE_ERROR):
            evidence.lost_rollout = evidence.lost_rollout or sighting
        earlier = evidence.sightings.get(sighting.kind)
        if earlier is None or (earlier.steps_before < sighting.steps_before and not evidence.fatal):
            evidence.sightings[sighting.kind] = sighting


def _split_prefix(line: bytes) -> tuple[str, str]:
    """The process that the scheduler, Ray and torch name at the start of a line, and what it printed."""
    redrawn = line.rstrip(b"\r").rpartition(b"\r")[2]  # what a terminal shows after a progress bar
    text = _REPEATED.sub("", COLOUR.sub(b"", redrawn).decode("utf-8-sig", errors="replace"))
    prefix = _PROCESS_PREFIX.match(text := _TIME_STAMP.sub("", text))
    process = prefix[0] if prefix else ""
    return process, _LOGGER_PREFIX.sub("", text[len(process) :], count=1)
