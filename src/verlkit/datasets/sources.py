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


def local_files(dataset: PublicSet, path: Path) -> dict[str, list[Path]]:
    if not path.exists():
        raise VerlkitError(f"{path} does not exist")
    if path.is_file() and len(dataset.splits) > 1:
        raise VerlkitError(f"{path} is one file. Name the folder that holds {dataset.title}'s train and test files")
    files = [path] if path.is_file() else _data_files(path)
    found = {}
    for split in dataset.splits:
        word = re.compile(rf"(?<![a-z]){split}(?![a-z])", re.IGNORECASE)
        named = [file for file in files if word.search(str(file.relative_to(path)))]
        if len(dataset.splits) == 1:  # the hub calls its only split "train", or nothing
            named = named or files
        if not named:
            raise InputError(f"{path} has no {split} file, such as {split}.parquet or {split}.jsonl")
        found[split] = _one_copy(named)
    return found
