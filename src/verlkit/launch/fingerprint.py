"""A checksum that tells models and data sets apart without reading terabytes."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

MISSING = "missing"

_READ_WHOLE_BYTES = 64 << 20
_END_BYTES = 64 << 10
_MODEL_FILES = ("*.safetensors", "*.bin", "config.json", "tokenizer*", "chat_template.*")


def fingerprint(paths: Iterable[Path]) -> str:
    """Of the content alone, so a moved or renamed copy has the same. A large file counts by its size and both ends."""
    digest = hashlib.sha256()
    for path in paths:
        if not path.exists():
            return MISSING
        for file in _model_files(path) if path.is_dir() else [path]:
            size = file.stat().st_size
            digest.update(str(size).encode())
            with file.open("rb") as stream:
                if size <= _READ_WHOLE_BYTES:
                    digest.update(stream.read())
                else:
                    digest.update(stream.read(_END_BYTES))
                    stream.seek(size - _END_BYTES)
                    digest.update(stream.read())
    return digest.hexdigest()[:12]


def _model_files(folder: Path) -> list[Path]:
    return [file for pattern in _MODEL_FILES for file in sorted(folder.glob(pattern)) if file.is_file()]
