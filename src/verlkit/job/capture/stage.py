"""The world that a launcher sees under a capture: scratch files for whatever it writes, and stand-ins for programs."""

import os
import re
import shlex
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from verlkit.job.capture import programs
from verlkit.job.capture.ray_job import parse_submission
from verlkit.job.capture.sandbox import LimitError, run_confined
from verlkit.job.capture.script import Script
from verlkit.job.capture.trace import Call, Step, Submission, Trace, TrainerCall
from verlkit.job.launch import Origin
from verlkit.specs.devices import Device

MAX_FILES = 30_000
MAX_OUTPUT = 1 << 20
RECORD = "/verlkit/record"
ABSENT = "/verlkit/absent/"
PRIVATE = "__verlkit_"
PRELUDE = str(Path(__file__).with_name("prelude.bash"))
# They would make bash run other code first, or behave unlike a fresh one.
NOT_INHERITED = re.compile(r"BASH_ENV|ENV|SHELLOPTS|BASHOPTS|POSIXLY_CORRECT|BASH_XTRACEFD|BASH_FUNC_.*|LD_PRELOAD")


class Stage:
    def __init__(self, scratch: Path, bash: str, device: Device, environment: Mapping[str, str]) -> None:
        self.scratch, self.bash, self.device = scratch, bash, device
        self.caller = {name: value for name, value in environment.items() if not NOT_INHERITED.fullmatch(name)}
        self.trace = Trace()
        self._numbers = count()
        self._written: dict[str, Path] = {}
        self._records: list[Path] = []
        self._missing: list[tuple[str, int]] = []  # with the number of records before it
        self._stand_ins: dict[int, tuple[str, Path]] = {}
        self._running: dict[int, str] = {}
        self._sources: dict[str, Path | None] = {}
        self._submissions: list[Submission] = []
        self._ray_start: Call | None = None
        self._tools = scratch / "bin"
        self._own = {"BASH_ENV": PRELUDE, "VERLKIT_CAPTURE": "1", "LC_MESSAGES": "C", "LANGUAGE": "C"}

    def run(self, script: Script, arguments: list[str], directory: Path) -> Trace:
        self._tools.mkdir()
        for name in (*programs.INSTALLED, programs.DEVICE_TOOLS.get(self.device.kind, "python")):
            (self._tools / name).touch(0o700)
        path, output = os.path.normpath(script.path.absolute()), self._new_file()
        self._sources[path] = script.path
        self.file_to_write(0, path).write_bytes(script.content)  # with its line ends mended
        search_path = f"{self.caller.get('PATH', os.defpath)}:{self._tools}"
        environment = self.caller | self._own | {"PATH": search_path, "PWD": str(directory)}
        try:
            self.trace.status = run_confined([self.bash, path, *arguments], environment, directory, output, self)
        except LimitError as error:
            self.trace.ended_because = str(error)
        with output.open("rb") as stream:
            stream.seek(max(output.stat().st_size - MAX_OUTPUT, 0))
            self.trace.output = stream.read().decode(errors="replace")
        self._read_records()
        return self.trace

    def file_to_write(self, pid: int, path: str) -> Path:
        if path == os.devnull:
            return Path(path)
        if path == RECORD:
            self._records.append(self._new_file())
            return self._records[-1]
        if path.startswith(("/dev/", "/proc/")):
            return self._new_file()
        if path not in self._written:
            self._written[path] = self._new_file()
        return self._written[path]

    def file_to_read(self, pid: int, path: str) -> Path | None:
        program, stand_in = self._stand_ins.get(pid, (None, None))
        if path == program:
            return stand_in
        if path not in self._written and not os.path.lexists(path):
            if (reader := self._running.get(pid, "bash")) == "bash":
                self._missing.append((path, len(self._records)))
            else:
                self.trace.doubtful_commands.add(reader)
        return self._written.get(path)

    def may_run(self, pid: int, path: str, words: list[str], environment: dict[str, str]) -> bool:
        directory = Path(f"/proc/{pid}/cwd").readlink()
        name = Path(path).name
        # execvp() hands a program that the kernel refuses to /bin/sh, as a script.
        retried = words[1:2] and self._stand_ins.get(pid, ("",))[0] == os.path.normpath(directory / words[1])
        follows = name == "tail" and any(re.match(r"-\w*[fF]|--follow", word) for word in words)
        is_real = name in programs.REAL and not path.startswith(ABSENT) and not follows
        if (retried and name == "sh") or is_real or tuple(words[:3]) == programs.BARE_PYTHON:
            self._running[pid] = name
            if not retried:
                self._stand_ins.pop(pid, None)
            return True
        named = path.removeprefix(ABSENT) if path.startswith(ABSENT) or not words else words[0]
        call = self._call([named, *words[1:]], environment, directory)
        stand_in = self._new_file()
        stand_in.write_bytes(os.fsencode(f"command trap - DEBUG 2>/dev/null\n{self._stand_in(call, environment)}\n"))
        self._stand_ins[pid] = (os.path.normpath(directory / path), stand_in)
        return False

    def _stand_in(self, call: Call, environment: dict[str, str]) -> str:
        words = list(call.words)
        name = Path(words[0]).name
        if programs.OVERRIDE.match(words[0]):
            name = ""
        if name in programs.SHELLS:
            return f'exec {shlex.quote(self.bash)} "$@"'
        if programs.PYTHON.fullmatch(name) and (answer := self._python(call, environment)):
            return answer
        if name in programs.WRAPPERS and (inner := programs.wrapped_command(words)):
            return f"exec {shlex.join(inner)}"
        if "/" in words[0] and name and self._is_shell_script(call.directory / words[0], environment):
            return f"exec {shlex.join([self.bash, *words])}"
        if name == "ray" and words[1:3] == ["job", "submit"]:
            return self._submit(call, environment)
        if name == "ray" and words[1:2] == ["start"]:
            self._ray_start = call
        self.trace.calls.append(call)
        if name != "realpath":
            self.trace.doubtful_commands.update((name, *call.functions))
        return programs.machine_answer(words, environment, self.device)

    def _python(self, call: Call, environment: dict[str, str]) -> str | None:
        target, arguments = programs.python_target(list(call.words[1:]))
        if target in ("-c", "-"):
            probe = programs.python_probe(arguments[0], self.device) if target == "-c" and arguments else None
            # Code that needs more than the standard library fails, and then counts as a program that was not run.
            return (
                probe or f'{shlex.join(programs.BARE_PYTHON)} "$@" 2>/dev/null || {ABSENT}{Path(call.words[0]).name} ?'
            )
        if target.startswith("torch.distributed.") and (inner := programs.wrapped_command([target, *arguments])):
            return f"exec {shlex.join(inner)}"
        if not programs.is_trainer(target, arguments):
            return None
        job = environment.get(f"{PRIVATE}job")
        submission = self._submissions[int(job)] if job else None
        module = programs.module_name(target)
        self.trace.trainers.append(TrainerCall(call, module, tuple(arguments), submission, self._ray_start))
        return programs.SUCCEED

    def _submit(self, call: Call, environment: dict[str, str]) -> str:
        """Ray runs the entry point in a shell that has the cluster's environment, not the submitter's."""
        job = parse_submission(list(call.words[3:]), lambda name: self._read(call.directory / name))
        self._submissions.append(Submission(call, job.variables))
        inherited = {name: value for name, value in environment.items() if name.startswith(PRIVATE) or name == "PATH"}
        variables = {
            **(self._ray_start.environment if self._ray_start else self.caller),
            **{name: str(value) for name, value in (job.variables or {}).items()},
            **inherited,
            **self._own,
            f"{PRIVATE}job": str(len(self._submissions) - 1),
        }
        command = ["env", "-i", *map("=".join, variables.items()), self.bash, "-c", shlex.join(job.entrypoint)]
        return f"command cd {shlex.quote(job.working_dir or '.')} 2>/dev/null; exec {shlex.join(command)}"

    def _is_shell_script(self, path: Path, environment: Mapping[str, str]) -> bool:
        if path.suffix == ".sh":
            return True
        try:
            is_installed = str(path.parent) in environment.get("PATH", "").split(":")
            return not is_installed and bool(re.match(rb"#!.*sh\b", self._read(path, 80)))
        except OSError:
            return False

    def _read(self, path: Path, limit: int = MAX_OUTPUT) -> bytes:
        path = self._written.get(os.path.normpath(path), path)
        if not path.is_file():
            raise FileNotFoundError(path)
        with path.open("rb") as stream:
            return stream.read(limit)

    def _call(self, words: list[str], environment: dict[str, str], directory: Path) -> Call:
        stack, functions = self._frames(environment.get(f"{PRIVATE}stack", ""), directory)
        visible = {
            name: value
            for name, value in environment.items()
            if not name.startswith(PRIVATE) and name != "_" and value != self._own.get(name)
        }
        visible |= {name: self.caller[name] for name in self._own if name in self.caller and name not in visible}
        if "PATH" in visible:
            visible["PATH"] = visible["PATH"].replace(f":{self._tools}", "")
        pipefail = "pipefail" in environment.get(f"{PRIVATE}options", "")
        return Call(tuple(words), visible, directory, stack, functions, pipefail)

    def _frames(self, stack: str, directory: Path | None) -> tuple[tuple[Origin, ...], tuple[str, ...]]:
        origins, functions = [], []
        for line, function, source in re.findall(r"^(\d+) (\S*) (.+)$", stack, re.MULTILINE):
            if source not in self._sources and directory:
                # A relative name is relative to where the shell stood when it first ran a line of that file.
                folder = next((step[3] for step in map(self._fields, self._records) if _is_in(step, source)), directory)
                path = Path(os.path.normpath(Path(folder, source)))
                self._sources[source] = self._sources.get(str(path), path if path.is_file() else None)
            if known := self._sources.get(source):
                origins.append(Origin(known, max(int(line), 1)))
            functions.append(function)
        return tuple(origins), tuple(name for name in functions if name not in ("main", "source"))

    def _fields(self, record: Path) -> list[str]:
        return os.fsdecode(record.read_bytes()).split("\0") if record.exists() else []

    def _read_records(self) -> None:
        trace = self.trace
        latest: list[Step | None] = [None]  # after each record
        for fields in map(self._fields, self._records):
            step = latest[-1]
            match fields:
                case ["step", stack, command, folder, nounset, positionals, variables]:
                    if origins := self._frames(stack, Path(folder))[0]:
                        step = Step(origins[0], command, frozenset(variables.split()), int(positionals), bool(nounset))
                        trace.steps.append(step)
                case ["folder", stack, folder, _]:
                    trace.missing_folders[folder] = next(iter(self._frames(stack, None)[0]), None)
                case ["guard", stack, _]:
                    trace.passed_guards += self._frames(stack, None)[0][-1:]
                case ["loop", stack, _]:
                    trace.cut_loops += self._frames(stack, None)[0][:1]
            latest.append(step)
        for path, position in self._missing:
            if (step := latest[position]) and re.match(
                r"(?:\S+=\S* )*(?:source|\.|bash|sh|\S+\.sh\W*)(?: |$)", step.command
            ):
                trace.missing_scripts.setdefault(path, step.origin)

    def _new_file(self) -> Path:
        if (number := next(self._numbers)) > MAX_FILES:
            raise LimitError(f"it runs more than {MAX_FILES:,} different commands")
        return self.scratch / str(number)


def _is_in(fields: list[str], source: str) -> bool:
    return fields[:1] == ["step"] and len(fields) > 3 and fields[1].partition("\n")[0].endswith(f" {source}")
