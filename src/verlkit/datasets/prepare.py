"""Prepare a public data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tqdm import tqdm

from verlkit.datasets.cells import Column, Row
from verlkit.datasets.pipeline import Tally, collect, with_instruction, write_splits
from verlkit.datasets.public import PublicSet
from verlkit.datasets.sources import hub_files, local_files
from verlkit.datasets.tables import read_rows


@dataclass(frozen=True)
class Prepared:
    rows: dict[Path, int]
    dropped: Tally


def _tables(files: Sequence[Path], columns: Sequence[Column]) -> dict[str, Iterable[Row]]:
    return {str(file): tqdm(read_rows(file, columns), file.name, unit=" rows", delay=1, leave=False) for file in files}


def prepare_public(dataset: PublicSet, folder: Path, source: Path | None, instruction: str | None) -> Prepared:
    files = local_files(dataset, source) if source else hub_files(dataset)
    dropped = Tally()
    splits = {
        split: collect(_tables(paths, dataset.columns), dataset.scorer, dropped, dataset.truth_of)
        for split, paths in files.items()
    }
    wording = partial(with_instruction, instruction=dataset.scorer.instruction if instruction is None else instruction)
    return Prepared(write_splits(splits, folder, dataset.scorer.data_source, wording), dropped)
