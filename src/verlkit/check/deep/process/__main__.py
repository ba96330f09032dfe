"""Reads a Setup and then Questions from standard input, and writes a list of Answers for each Question."""

import gc
import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from tempfile import TemporaryDirectory

from verlkit.check.deep.messages import Answer, Question, Setup
from verlkit.check.deep.process.sockets import forbid_sockets
from verlkit.check.deep.process.verdict import describe

QUESTION_SECONDS = 300
MODULES = {"verl": "trainer", "megatron": "trainer", "vllm": "rollout"}

Examiner = Callable[[Question], list[Answer]]


def main() -> None:
    # The libraries print freely, so the answers get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    setup = Setup(**json.loads(sys.stdin.readline()))
    examiner = _start(setup)
    for line in sys.stdin:
        question = Question(**json.loads(line))
        print(_answer_in_a_fork(setup, examiner, question), file=replies, flush=True)


def _start(setup: Setup) -> Examiner:
    sys.path[:0] = [folder for folder in setup.folders if folder not in sys.path]
    os.environ["HOME"] = os.environ["TMPDIR"]  # vllm-ascend keeps a log there, and others a cache
    gc.disable()  # the imports make millions of objects that all stay
    try:
        forbid_sockets()
        module = import_module(f"{__package__}.{MODULES[setup.part]}")
        examiner: Examiner = module.start(setup)
    except (Exception, SystemExit) as error:
        traceback.print_exception(error)
        failure = Answer(setup.part, "failed", f"the libraries did not load: {describe(error)}")
        return lambda question: [failure]
    gc.freeze()
    gc.enable()
    return examiner


def _answer_in_a_fork(setup: Setup, examiner: Examiner, question: Question) -> str:
    """The libraries keep a launch's settings in globals, which must not reach the next launch."""
    reader, writer = os.pipe()
    with TemporaryDirectory() as scratch:
        child = os.fork()
        if child == 0:
            try:
                signal.alarm(QUESTION_SECONDS)
                os.chdir(scratch)
                os.environ.update(question.variables)
                with os.fdopen(writer, "w") as pipe:
                    pipe.write(_as_json(examiner(question)))
            except Exception as error:
                traceback.print_exception(error)
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            reply = pipe.read()
        _, status = os.waitpid(child, 0)
    reason = f"its process ended without an answer, with status {os.waitstatus_to_exitcode(status)}"
    return reply or _as_json([Answer(setup.part, "failed", reason)])


def _as_json(answers: list[Answer]) -> str:
    return json.dumps([asdict(answer) for answer in answers])


main()
