"""A disk cache for what derives from verl. It never holds anything about a launcher."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from verlkit.files import cache_dir, write_atomically


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def cached_json(key: object, derive: Callable[[], Any]) -> Any:
    path = cache_dir() / "derived" / f"{digest(key)}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    text = json.dumps(derive())
    with suppress(OSError):  # a read-only home only costs time
        write_atomically(path, text)
    return json.loads(text)
