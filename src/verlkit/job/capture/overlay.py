"""The files as a launcher sees them: the real ones, with its own changes kept in scratch files on top."""

# os.path, unlike Path, never raises on a name that is too long, and any word of a script may be taken for a name.
# ruff: noqa: PTH112, PTH113, PTH114, PTH115, PTH118, PTH120

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from verlkit.errors import VerlkitError
from verlkit.job.capture.provenance import Provenance
from verlkit.job.capture.script import MAX_BYTES, Script
from verlkit.job.capture.trace import LimitError

MAX_FILES = 10_000
MAX_LINKS = 40  # as in Linux
SYSTEM_FOLDERS = ("/dev/", "/proc/")


@dataclass(frozen=True)
class Changed:
    """What has become of a file."""

    content: Path | None  # None once it is removed


class Overlay:
    """Paths are absolute strings."""

    def __init__(self, scratch: Path, provenance: Provenance) -> None:
        self.written: set[str] = set()  # under the names that the script used
        self._scratch, self._provenance = scratch, provenance
        self._numbers = count()
        self._names: dict[str, Changed] = {}  # files that were made, replaced or removed
        self._edited: dict[tuple[int, int], Path] = {}  # real files written in place, by inode, for their hard links
        self._removed_folders: set[str] = set()
        self._made_folders: set[str] = set()
        self._suspects: dict[str, str] = {}  # a file or folder that a stand-in may have changed -> why

    @property
    def has_changes(self) -> bool:
        return bool(self._names or self._edited or self._removed_folders)

    def new_file(self) -> Path:
        number = next(self._numbers)
        if number > MAX_FILES:
            raise LimitError(f"it writes more than {MAX_FILES:,} files")
        file = self._scratch / str(number)
        file.touch(0o700)
        return file

    def find(self, path: str, *, follow_link: bool = True) -> Changed | None:
        """None where the real file is still the right one."""
        if not self.has_changes or path.startswith(SYSTEM_FOLDERS):
            return None
        name = self._resolved(path) if follow_link else _entry(path)
        if name in self._names:
            return self._names[name]
        if self._is_in_removed_folder(name) and not os.path.isdir(name):
            return Changed(None)
        copy = self._edited.get(_inode(name))
        return Changed(copy) if copy else None

    def is_file(self, path: str) -> bool:
        changed = self.find(path)
        return changed.content is not None if changed else os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path) or os.path.realpath(path) in self._made_folders

    def doubt_about(self, path: str) -> str | None:
        """Why the file may hold something else on the cluster."""
        if path.startswith(SYSTEM_FOLDERS):
            return None
        changed = self.find(path)
        if changed and changed.content:
            return self._provenance.doubt_about(str(changed.content))
        if not self._suspects:
            return None
        names = (*_with_parents(_entry(path)), *_with_parents(self._resolved(path)))
        return next((self._suspects[name] for name in names if name in self._suspects), None)

    def open_to_write(self, path: str, *, truncates: bool) -> Path:
        if path.startswith(SYSTEM_FOLDERS) or os.path.isdir(path):
            return self.new_file()
        self.written.add(path)
        changed = self.find(path)
        if changed and changed.content:
            if truncates:
                self._provenance.forget(str(changed.content))
            return changed.content
        name = self._resolved(path)
        file = self.new_file() if truncates else self._copy_of(path)
        if changed is None and os.path.isfile(name):
            self._edited[_inode(name)] = file
        else:
            self._names[name] = Changed(file)
        return file

    def copy(self, source: str, destination: str) -> None:
        copy = self._copy_of(source)
        file = self.open_to_write(destination, truncates=True)
        shutil.copyfile(copy, file)
        copy.unlink()
        self._provenance.note_flow(str(copy), str(file))

    def rename(self, source: str, destination: str) -> None:
        if not self.is_file(source):
            self.suspect(destination, f"it is moved from {source}, which is not a file on this machine")
            return
        changed = self.find(source)
        # A process that has the file open goes on writing to it under its new name.
        file = changed.content if changed and changed.content else self._copy_of(source)
        self._names[_entry(source)] = Changed(None)
        self._names[_entry(destination)] = Changed(file)
        self.written.add(destination)

    def remove(self, path: str) -> None:
        name = _entry(path)
        self._suspects.pop(name, None)
        if os.path.islink(name) or not os.path.isdir(name):
            self._names[name] = Changed(None)

    def remove_folder(self, path: str) -> None:
        """Only its files go. Folders stay as they really are, since a script cannot enter one that is not there."""
        folder = _entry(path)
        self._removed_folders.add(folder)
        for name in self._names:
            if name.startswith(f"{folder}/"):
                self._names[name] = Changed(None)

    def make_folder(self, path: str) -> None:
        self._made_folders.update(_with_parents(os.path.realpath(path)))

    def suspect(self, path: str, reason: str) -> None:
        """Something that was not run may have changed this file, or the files of this folder."""
        name = self._resolved(path)
        self._suspects[name] = reason
        inside = [changed for other, changed in self._names.items() if other.startswith(f"{name}/")]
        for changed in (self.find(path), *inside):
            if changed and changed.content:
                self._provenance.note_doubt(str(changed.content), reason)

    def _copy_of(self, path: str) -> Path:
        """A new scratch file that holds what `path` holds now."""
        file = self.new_file()
        doubt = self.doubt_about(path)
        changed = self.find(path)
        if changed is None and not self.is_folder(os.path.dirname(path)):
            doubt = doubt or "its folder is not on this machine"
        if self.is_file(path):
            try:
                content = _content(changed.content if changed and changed.content else Path(path))
                file.write_bytes(content)
            except OSError as error:
                doubt = error.strerror or str(error)
        if doubt:
            self._provenance.note_doubt(str(file), doubt)
        return file

    def _resolved(self, path: str) -> str:
        """Follows symbolic links, but not one that the script has replaced or removed."""
        name = _entry(path)
        for _ in range(MAX_LINKS):
            if name in self._names or not os.path.islink(name):
                break
            name = _entry(os.path.join(os.path.dirname(name), os.readlink(name)))
        return name

    def _is_in_removed_folder(self, name: str) -> bool:
        return bool(self._removed_folders) and not self._removed_folders.isdisjoint(_with_parents(name))


def _content(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise OSError(f"it is larger than {MAX_BYTES >> 20} MiB")
    if path.suffix == ".sh":
        with suppress(VerlkitError):
            return Script.read(path).content  # with its line ends mended, as for any script
    return path.read_bytes()


def _entry(path: str) -> str:
    """One spelling for each name in a folder. The name itself may be a link."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _with_parents(name: str) -> list[str]:
    return [name, *map(str, Path(name).parents)]


def _inode(name: str) -> tuple[int, int]:
    try:
        status = os.lstat(name)
    except OSError:
        return 0, 0
    return status.st_dev, status.st_ino
