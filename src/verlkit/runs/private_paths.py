"""Which part of an absolute path is private. The rest says what the file is, and is kept."""

import re
from functools import lru_cache

_ONE_DIGIT = bytes.maketrans(b"123456789", b"000000000")
_SYSTEM = re.compile(
    rb"/(?:dev/(?!shm/.)|proc/|sys/|etc/|s?bin/|lib\d*/|usr/(?:s?bin|lib\d*|include)/|v\d/"
    rb"|usr/local/(?:Ascend|cuda|bin/)|opt/tops\b)"
)
_NOT_A_PATH = re.compile(rb"/\.\.?(?:/.*)?|/[^/]{0,3}|/think|/no_think")  # "$HERE"/../lib, "tokens /s"
_PACKAGES = re.compile(rb".*[/\\](?:site|dist)-packages(?=[/\\]|$)")
_HOME = re.compile(rb"[/\\](?:home\d?|[Uu]sers?)(?:/|\\+)([\w.-]+)")
_TELLING_END = re.compile(
    rb"/[\w-]+/[a-z]+@\d.*"  # the end of a validation key whose data source is a path
    rb"|/global_step_\d+.*"
    rb"|/verl/(?:trainer|workers|utils|models|experimental|single_controller)/.*"
    rb"|/(?i:qwen|llama|deepseek|smollm)[\w.-]*?\d[BM][\w.-]*/?$"
    rb"|/[^/]+\.(?:py|sh|so[.\d]*|cc|cpp|h|pt|bin|safetensors|distcp|parquet|jsonl?|ya?ml|toml|txt|log|out|err|csv)$"
)


def private_length(path: bytes) -> int:
    """How much of the start of `path` is private."""
    return _private_length(path.translate(_ONE_DIGIT))  # paths that differ only in their numbers are cut alike


@lru_cache(1 << 14)
def _private_length(path: bytes) -> int:
    if packages := _PACKAGES.match(path):
        return packages.end()
    if _SYSTEM.match(path) or _NOT_A_PATH.fullmatch(path):
        return 0
    if end := _TELLING_END.search(path, 1):
        return end.start()
    return len(path.rstrip(b"./"))


def home_owner(path: bytes) -> bytes | None:
    home = _HOME.search(path)
    return home[1].rstrip(b".") if home else None
