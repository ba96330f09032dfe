"""Rows -> distinct problems that their scorer can pay for -> verl's Parquet schema. Every data set takes this path."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from verlkit.datasets import build
from verlkit.datasets.cells import Cell, Message, Row, Unreadable
from verlkit.datasets.scorers import Scorer
from verlkit.datasets.tally import Tally
from verlkit.errors import InputError
from verlkit.files import atomic_path

IMAGE_MARKER = "<image>"
GROUP_ROWS = 1024  # one column of a row group holds at most 2 GiB
REPEAT = "a repeat of an earlier row"

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # JSON can spell these; UTF-8 cannot
# With this note `datasets` decodes the images, and verl then converts them to RGB.
_IMAGE_NOTE = {"huggingface": json.dumps({"info": {"features": {"images": [{"_type": "Image"}]}}})}


class Problem(NamedTuple):
    question: str
    truth: str
    solution: str  # the source's whole answer
    earlier_messages: tuple[Message, ...] = ()
    images: tuple[bytes, ...] = ()

    @property
    def prompt(self) -> tuple[str, tuple[Message, ...], tuple[bytes, ...]]:
        return self.question, self.earlier_messages, self.images


class Dropped(Exception):
    """Why a row is left out, and optionally the value at fault."""


def _to_problem(cells: Sequence[Cell], truth_of: Callable[[str], str], scorer: Scorer) -> Problem:
    for cell in cells:
        if isinstance(cell, Unreadable):
            raise Dropped(cell.reason)
    question, solution, *rest = cells
    earlier: tuple[Any, ...] = ()
    if isinstance(question, tuple) and isinstance(question[-1], Message) and question[-1].role == "user":
        earlier, question = question[:-1], question[-1].content
    if not isinstance(question, str):
        raise Dropped("the prompt is neither text nor a chat that ends with the user")
    if not isinstance(solution, str):
        raise Dropped("the answer is not text")
    text = "".join([question, solution, *map("".join, earlier)]) if earlier else question + solution
    if not text.isascii() and _HALF_CHARACTER.search(text):
        raise Dropped("the text holds half of a character, such as an emoji that was cut")
    if not (question := question.strip()):
        raise Dropped("the prompt is empty")
    if not solution.strip():
        raise Dropped("the answer is empty")
    if not (truth := truth_of(solution).strip()):
        raise Dropped("the solution marks no final answer, or an empty one")
    if not scorer.accepts(truth):
        raise Dropped(f"the scorer could never pay for the answer, which must be {scorer.needs}", truth)
    if not rest:
        return Problem(question, truth, solution.strip(), earlier)
    images = tuple(image for image in rest[0] if isinstance(image, bytes)) if isinstance(rest[0], tuple) else ()
    if not images:
        raise Dropped("the image is not stored in the file")
    if IMAGE_MARKER not in question:
        question = IMAGE_MARKER * len(images) + question
    if question.count(IMAGE_MARKER) != len(images):
        raise Dropped(f"the {IMAGE_MARKER} markers and the images differ in number")
    return Problem(question, truth, solution.strip(), earlier, images)


def collect(
    tables: Mapping[str, Iterable[Row]], scorer: Scorer, dropped: Tally, truth_of: Callable[[str], str] = str
) -> list[Problem]:
    """The distinct problems in `tables`, whose cells are the prompt, the answer and optionally images."""
    seen: set[tuple[Cell, ...]] = set()
    problems: dict[tuple[object, ...], Problem] = {}
    for name, rows in tables.items():
        origin = f"{name}:"
        for number, cells in rows:
            if cells in seen:  # 99% of DAPO's rows end here
                dropped.add(REPEAT, origin, number)
                continue
            try:
                problem = _to_problem(cells, truth_of, scorer)
            except Dropped as reason:
                dropped.add(reason.args[0], origin, number, *reason.args[1:])
                continue
            seen.add(cells)
            if problems.setdefault((problem.prompt, problem.truth), problem) is not problem:
                dropped.add(REPEAT, origin, number)
    if not problems:
        raise InputError("\n  ".join([f"no row of {next(iter(tables))} can be used", *dropped.lines()]))
    return list(problems.values())


def with_instruction(question: str, instruction: str) -> str:
    if "{question}" in instruction:
        return instruction.replace("{question}", question)
    return f"{question} {instruction}" if instruction else question


def _table(problems: Sequence[Problem], first: int, split: str, data_source: str, wording: Callable[[str], str]) -> Any:
    """The same types for every data set, because verl can join only files whose types agree."""
    rows = len(problems)
    chats = [(*problem.earlier_messages, ("user", wording(problem.question))) for problem in problems]
    roles, contents = zip(*chain.from_iterable(chats), strict=True)
    columns = {
        "data_source": build.texts([data_source] * rows),
        "prompt": build.lists(chats, build.structs(role=build.texts(roles), content=build.texts(contents))),
        "ability": build.texts(["math"] * rows),
        "reward_model": build.structs(
            style=build.texts(["rule"] * rows), ground_truth=build.texts(problem.truth for problem in problems)
        ),
        "extra_info": build.structs(
            split=build.texts([split] * rows),
            index=build.integers(range(first, first + rows)),
            question=build.texts(problem.question for problem in problems),
            answer=build.texts(problem.solution for problem in problems),
        ),
    }
    if images := [image for problem in problems for image in problem.images]:
        stored = build.structs(bytes=build.blobs(images), path=pa.nulls(len(images), pa.string()))
        columns["images"] = build.lists([problem.images for problem in problems], stored)
    return pa.Table.from_arrays(list(columns.values()), list(columns), metadata=_IMAGE_NOTE if images else None)


def _write(problems: Sequence[Problem], path: Path, make_table: Callable[[Sequence[Problem], int], Any]) -> None:
    opening = make_table(problems[:GROUP_ROWS], 0)
    with pq.ParquetWriter(path, opening.schema) as writer:
        writer.write_table(opening)
        for first in range(GROUP_ROWS, len(problems), GROUP_ROWS):
            writer.write_table(make_table(problems[first : first + GROUP_ROWS], first))


def write_splits(
    splits: Mapping[str, Sequence[Problem]], folder: Path, data_source: str, wording: Callable[[str], str]
) -> dict[Path, int]:
    """Write `folder/SPLIT.parquet` and return the row counts. No file is replaced until all are whole."""
    with ExitStack() as scratch_files:
        for split, problems in splits.items():
            scratch = scratch_files.enter_context(atomic_path(folder / f"{split}.parquet"))
            try:
                _write(problems, scratch, partial(_table, split=split, data_source=data_source, wording=wording))
            except OverflowError as error:
                raise InputError("the prompts or images average over 2 MiB a row, which is too large") from error
    return {folder / f"{split}.parquet": len(problems) for split, problems in splits.items()}
