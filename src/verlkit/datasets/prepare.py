"""Prepare a public data set, or the user's own table."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from verlkit.datasets.cells import Column, Row
from verlkit.datasets.hub import hub_files
from verlkit.datasets.pipeline import Problem, collect, with_instruction, write_splits
from verlkit.datasets.public import PublicSet
from verlkit.datasets.scorers import PADDED_NUMBER, Scorer
from verlkit.datasets.sources import local_files
from verlkit.datasets.tables import Table
from verlkit.datasets.tally import Tally, count_of
from verlkit.errors import InputError, VerlkitError


@dataclass(frozen=True)
class Prepared:
    rows: Mapping[Path, int]
    dropped: Tally
    notes: Sequence[str]


def _read(tables: Sequence[Table], columns: Sequence[Column]) -> dict[str, Iterable[Row]]:
    def with_progress(table: Table) -> Iterable[Row]:
        yield from tqdm(table.rows(columns), table.path.name, unit=" rows", delay=1, mininterval=0.5, leave=False)

    top = os.path.commonpath([table.path.absolute().parent for table in tables])
    return {str(table.path.absolute().relative_to(top)): with_progress(table) for table in tables}


def _protect(sources: Iterable[Path], folder: Path, splits: Iterable[str]) -> None:
    outputs = {(folder / f"{split}.parquet").resolve() for split in splits}
    if clash := next((source for source in sources if source.resolve() in outputs), None):
        raise VerlkitError(f"the output would replace its own source, {clash}. Choose another --local_save_dir")


def _notes(splits: Mapping[str, Sequence[Problem]], scorer: Scorer, instruction: str) -> list[str]:
    problems = [problem for split in splits.values() for problem in split]
    notes = []
    if scorer.cue not in instruction and not any(scorer.cue in problem.question for problem in problems):
        notes.append(f"no prompt mentions {scorer.cue}, and the scorer pays only for responses that use it")
    first_truths: dict[object, str] = {}
    if disputed := {p.prompt for p in problems if first_truths.setdefault(p.prompt, p.truth) != p.truth}:
        example = min(question for question, *_ in disputed)
        notes.append(f"prompts kept with several different answers: {len(disputed):,}, such as {example[:60]!r}")
    if scorer.compares_text and (padded := [p.truth for p in problems if PADDED_NUMBER.fullmatch(p.truth)]):
        notes.append(
            f"{count_of(len(padded))} kept with an answer such as {padded[0]!r}, which earns a reward only "
            "when the response has the same zeros"
        )
    return notes


def _reworded(question: str, scorer: Scorer, instruction: str | None) -> str:
    """DAPO's prompts open and close with a paragraph that asks for the format. They stay unless replaced."""
    if instruction is None:
        return question if scorer.cue in question else with_instruction(question, scorer.instruction)
    cue = re.escape(scorer.cue)
    wrapped = re.fullmatch(rf"[^\n]*{cue}[^\n]*\n\n(.*?)(?:\n\n[^\n]*{cue}[^\n]*)?", question, re.DOTALL)
    return with_instruction(wrapped[1] if wrapped else question, instruction)


def prepare_public(
    dataset: PublicSet, folder: Path, source: Path | None = None, instruction: str | None = None, copies: int = 1
) -> Prepared:
    files = local_files(dataset, source, folder) if source else hub_files(dataset)
    _protect((path for paths in files.values() for path in paths), folder, files)
    scorer, dropped = dataset.scorer, Tally()
    splits = {
        split: collect(_read([Table(path) for path in paths], dataset.columns), scorer, dropped, dataset.truth_of)
        for split, paths in files.items()
    }
    asked = scorer.instruction if instruction is None else instruction
    wording = (
        partial(_reworded, scorer=scorer, instruction=instruction)
        if dataset.brings_instruction
        else partial(with_instruction, instruction=asked)
    )
    rows = write_splits({name: split * copies for name, split in splits.items()}, folder, scorer.data_source, wording)
    return Prepared(rows, dropped, _notes(splits, scorer, asked))


def split_problems(problems: Sequence[Problem], test_size: float, seed: int) -> dict[str, list[Problem]]:
    """Split by a hash of the prompt: no prompt lands on both sides, and the order of the rows does not matter."""
    if not test_size:
        return {"train": list(problems)}
    questions = sorted(
        {problem.question for problem in problems},
        key=lambda question: hashlib.sha256(f"{seed}:{question}".encode()).digest(),
    )
    wanted = int(test_size) if test_size >= 1 else max(1, round(test_size * len(questions)))
    if wanted >= len(questions):
        raise InputError(
            f"a test set of {wanted:,} would leave none of the {len(questions):,} distinct prompts to train on. "
            "Add rows or lower --test-size"
        )
    held_out = set(questions[:wanted])
    return {
        "train": [problem for problem in problems if problem.question not in held_out],
        "test": [problem for problem in problems if problem.question in held_out],
    }


def prepare_own(
    tables: Sequence[Table],
    folder: Path,
    *,
    prompt_column: str,
    answer_column: str,
    scorer: Scorer,
    instruction: str | None = None,
    test_size: float = 0.1,
    seed: int = 0,
) -> Prepared:
    _protect((table.path for table in tables), folder, ("train", "test"))
    if not test_size and (stale := folder / "test.parquet").exists():
        raise VerlkitError(f"{stale} would stay, and may overlap the new training set. Move it or use another folder")
    dropped = Tally()
    problems = collect(_read(tables, [(prompt_column,), (answer_column,)]), scorer, dropped)
    splits = split_problems(problems, test_size, seed)
    asked = scorer.instruction if instruction is None else instruction
    rows = write_splits(splits, folder, scorer.data_source, partial(with_instruction, instruction=asked))
    return Prepared(rows, dropped, _notes(splits, scorer, asked))
