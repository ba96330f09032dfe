"""Which files of a local copy hold each split of a public data set."""

import os
import re
from pathlib import Path

from verlkit.datasets.public import PublicSet
from verlkit.datasets.tables import SUFFIXES
from verlkit.errors import InputError, VerlkitError

# Hub repositories keep the whole set in one of these, beside folders of subsets and variants.
_MAIN_FOLDERS = ("main", "data", "all")
_NOT_DATA = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_SHARD = re.compile(r"-\d+-of-\d+.*")
MAX_FILES = 100_000


def _data_files(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".") and name not in _NOT_DATA]
        if len(files) > MAX_FILES:
            raise VerlkitError(f"{folder} holds over {MAX_FILES:,} files. Name the data set's own folder")
    return sorted(file for file in files if file.suffix.lower() in SUFFIXES)


def _one_copy(files: list[Path]) -> list[Path]:
    """Of several formats and folders, the one that holds the whole set."""
    best = min((file.suffix.lower() for file in files), key=SUFFIXES.index)
    files = [file for file in files if file.suffix.lower() == best]
    return [file for file in files if file.parent.name in _MAIN_FOLDERS] or files


def _with_word(word: str, files: list[Path], folder: Path) -> list[Path]:
    pattern = re.compile(rf"(?<![a-z]){word}(?![a-z])", re.IGNORECASE)
    return [file for file in files if pattern.search(str(file.relative_to(folder)))]


def _only_table(dataset: PublicSet, files: list[Path], folder: Path) -> list[Path]:
    """DAPO and AIME are often kept in one folder, and mixing them would put the test set into training."""
    name = re.split(r"\W", dataset.title)[0]
    chosen = _one_copy(_with_word(name, files, folder) or files)
    if len({(file.parent, _SHARD.sub("", file.stem)) for file in chosen}) > 1:
        names = ", ".join(str(file.relative_to(folder)) for file in chosen[:5])
        raise VerlkitError(f"{folder} holds several tables ({names}). Name the file that is {dataset.title}")
    return chosen


def local_files(dataset: PublicSet, path: Path, output_folder: Path) -> dict[str, list[Path]]:
    if not path.exists():
        raise VerlkitError(f"{path} does not exist")
    if path.is_file():
        if len(dataset.splits) > 1:
            raise VerlkitError(f"{path} is one file. Name the folder with {dataset.title}'s train and test files")
        return {split: [path] for split in dataset.splits}
    files, found = _data_files(path), {}
    for split in dataset.splits:
        named = files if len(dataset.splits) == 1 else _with_word(split, files, path)
        if not named:
            raise InputError(f"{path} has no {split} file, such as {split}.parquet or {split}.jsonl")
        earlier_output = (output_folder / f"{split}.parquet").resolve()
        named = [file for file in named if file.resolve() != earlier_output] or named
        found[split] = _only_table(dataset, named, path) if len(dataset.splits) == 1 else _one_copy(named)
    return found
