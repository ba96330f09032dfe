"""The script's text, and what bash makes of it."""

import codecs
import re
from collections.abc import Iterator, Sequence

from verlkit.check.finding import Edit, MendableFault
from verlkit.check.rule import Fault, Skipped
from verlkit.check.script_rule import FAILURE_RULES, listed, script_rule
from verlkit.errors import InputError
from verlkit.job.capture.launcher import Capture, ScriptSyntaxError
from verlkit.job.capture.programs import OVERRIDE
from verlkit.job.capture.script import ancestors, descendants, lines_of, text_of
from verlkit.job.compose.entry import SelectionError
from verlkit.job.launch import Origin
from verlkit.job.view import Job

BASH_COMPLAINT = re.compile(
    r"^(.+?): line (\d+): (.*(?:bad substitution|\(error token is .*|syntax error.*|readonly variable"
    r"|not a valid identifier))$",
    re.MULTILINE,
)


@script_rule("shell-syntax", among=FAILURE_RULES)
def shell_syntax(error: InputError) -> Iterator[Fault]:
    """Bash can parse the script."""
    if isinstance(error, ScriptSyntaxError):
        is_open = "end of file" in error.reason or "EOF" in error.reason
        fix = (
            "close the if, loop, bracket or quote that is still open" if is_open else "mend this line or the one before"
        )
        yield Fault(f"bash cannot parse the script: {error.reason}", fix, origin=error.origin)


@script_rule("config-selection", among=FAILURE_RULES)
def config_selection(error: InputError) -> Iterator[Fault]:
    """`--config-name` and `model_engine` name configs that exist.

    Wrong: `model_engine=fsdp`. Right: `model_engine=dp`, which is the default.
    """
    if isinstance(error, SelectionError):
        yield Fault(str(error), error.fix, origin=error.origin)


@script_rule("line-endings")
def line_endings(capture: Capture, jobs: Sequence[Job]) -> Iterator[Fault]:
    """Lines end in LF, and the file has no byte-order mark.

    Bash takes a carriage return for part of the last word. The other rules see the script as if it were mended, and
    `--fix` mends it.
    """
    for path, script in capture.scripts.items():
        if b"\r" in script.saved:
            line = script.saved.count(b"\n", 0, script.saved.index(b"\r")) + 1
            message = "lines end in a carriage return (CRLF), which bash takes for part of the command"
            yield MendableFault(message, "save it with LF line ends", origin=Origin(path, line), edit=Edit("line-ends"))
        if script.saved.startswith(codecs.BOM_UTF8):
            message = "the file starts with a byte-order mark, which spoils its first line"
            fix = "save it as UTF-8 without a byte-order mark"
            yield MendableFault(message, fix, origin=Origin(path, 1), severity="warning", edit=Edit("line-ends"))


@script_rule("shell-error")
def shell_error(capture: Capture, jobs: Sequence[Job]) -> Iterator[Fault]:
    """Bash can carry out each assignment and expansion.

    Wrong: `NNODES = 2`, and `$((1.5 * 1024))`, since bash knows only whole numbers. Under `set -e`, `((i++))` ends
    the script when `i` is 0.
    """
    for call in capture.trace.calls:
        if call.origin and re.fullmatch(r"[A-Za-z_]\w*", call.words[0]) and "".join(call.words[1:2]).startswith("="):
            message = f"bash takes {call.words[0]} for a command, because a space comes before `=`"
            yield Fault(message, f"write {call.words[0]}=VALUE with no spaces", origin=call.origin)
    for origin in capture.trace.fatal_arithmetic:
        if not capture.flow.is_doubtful(origin):
            message = "this arithmetic comes to 0, which is a failure, so `set -e` ends the script here"
            yield Fault(message, "use an assignment, as in i=$((i + 1))", origin=origin)
    paths = {str(path.resolve()): path for path in capture.scripts}
    for name, line, complaint in BASH_COMPLAINT.findall(capture.trace.output):
        path = paths.get(str((capture.directory / name).resolve()))
        if path and not capture.flow.is_doubtful(origin := Origin(path, int(line))):
            yield Fault(f"bash fails here: {complaint}", "mend the expression", origin=origin)


@script_rule("unexpanded-array")
def unexpanded_array(capture: Capture, jobs: Sequence[Job]) -> Iterator[Fault]:
    """Every array of overrides reaches the command line, expanded with `[@]`.

    Wrong: leaving an array out, or `$TRAINER`, which is only its first element. Right: `"${TRAINER[@]}"`.
    """
    calls = (*capture.trace.calls, *(trainer.call for trainer in capture.trainers))
    passed = {word.partition("=")[0] for call in calls for word in call.words}
    expanded = {
        text_of(node)
        for script in capture.scripts.values()
        for node in descendants(script.tree, "subscript")
        if not any(
            re.match(r"echo |printf (?!-v)", text_of(above)) for above in ancestors(node) if above.type == "command"
        )
    }
    for path, script in capture.scripts.items() if capture.trainers else ():
        ran = {step.origin.line for step in capture.trace.steps if step.origin.path == path}
        for array in descendants(script.tree, "array"):
            name = text_of(array.parent and array.parent.child_by_field_name("name"))
            words = (text_of(element).lstrip("\"'") for element in array.named_children)
            keys = [word.partition("=")[0] for word in words if OVERRIDE.match(word)]
            lost = [key for key in keys if key not in passed]
            if lost and not ran.isdisjoint(lines_of(array)) and not {f"{name}[@]", f"{name}[*]"} & expanded:
                yield Fault(
                    f"the array {name} is never expanded with [@], so the trainer starts without {listed(lost)}",
                    f'put "${{{name}[@]}}" on the trainer\'s command line',
                    origin=Origin(path, lines_of(array)[0]),
                )


@script_rule("unused-overrides", "warning")
def unused_overrides(capture: Capture, jobs: Sequence[Job]) -> Iterator[Fault]:
    """A variable that holds overrides as a string is used somewhere."""
    source = b"\n".join(script.content for script in capture.scripts.values()).decode(errors="replace")
    for name, step in capture.flow.assignments.items() if capture.trainers else ():
        value = step.command.partition(f"{name}=")[2].lstrip("\"' \n")
        if OVERRIDE.match(value) and len(re.findall(rf"\b{re.escape(name)}\b", source)) == 1:
            message = f"{name} is never used, so the trainer starts without {value.partition('=')[0]}"
            yield Fault(message, f"put ${name} on the trainer's command line", origin=step.origin)


@script_rule("lost-exit-status", "warning")
def lost_exit_status(capture: Capture, jobs: Sequence[Job]) -> Iterator[Fault]:
    """A piped trainer has `pipefail` or an explicit `PIPESTATUS`. Otherwise a crashed run exits 0."""
    for call in (trainer.submission.call if trainer.submission else trainer.call for trainer in capture.trainers):
        for origin in () if call.pipefail else call.stack:
            script = capture.scripts[origin.path]
            if b"PIPESTATUS" not in script.content and (last := script.end_of_pipeline_at(origin.line)):
                yield Fault(
                    f"the trainer is piped into {last} without pipefail, so the script exits 0 when training crashes",
                    "add `set -o pipefail` at the top",
                    origin=origin,
                )


@script_rule("stand-ins", "info")
def stand_ins(capture: Capture, jobs: Sequence[Job]) -> Iterator[Skipped]:
    """Never a finding: it lists as skipped what the script needs from its cluster, and the check went on without."""
    trace = capture.trace
    for path in trace.missing_scripts:
        yield Skipped(f"the script {path} is not on this machine")
    for folder in sorted(trace.missing_folders):
        yield Skipped(f"the folder {folder} is not on this machine, so the script stayed where it was")
    for origin in dict.fromkeys(trace.passed_guards):
        yield Skipped(
            f"line {origin.line} of {origin.path.name} exits for want of a file or program; the check went on"
        )
    for origin in dict.fromkeys(trace.cut_loops):
        yield Skipped(f"the loop around line {origin.line} of {origin.path.name} did not end, and was left")
    if trace.ended_because and capture.trainers:
        yield Skipped(f"the rest of the script: {trace.ended_because}")
    for argument, doubt in capture.doubts.items():
        if isinstance(doubt, str):
            yield Skipped(f"the value of {argument.text.partition('=')[0]}: {doubt}")
