"""Which part of an absolute path is private. The rest says what the file is, and is kept."""

import re

_SYSTEM = re.compile(
    rb"/(?:dev/(?!shm/.)|proc/|sys/|etc/|s?bin/|lib(?:64)?/|usr/(?:s?bin|lib(?:64)?|include)/|v1/"
    rb"|usr/local/(?:Ascend|cuda|bin/)|opt/tops\b)"
)
_NOT_A_PATH = re.compile(rb"/\.\.?(?:/.*)?|/[^/]*/?")  # "$HERE"/../lib, or one word, as in "tokens /s"
_PACKAGES = re.compile(rb".*/(?:site|dist)-packages(?=/|$)")
_HOME = re.compile(rb"/(?:home\d?|[Uu]sers?)/([\w.-]+)")
_TELLING_END = re.compile(
    rb"/[\w-]+/[a-z]+@\d.*"  # the end of a validation key whose data source is a path
    rb"|/global_step_\d+.*"
    rb"|/verl/(?:trainer|workers|utils|models|experimental|single_controller)/.*"
    rb"|/(?i:qwen|llama|deepseek|smollm)[\w.-]*?\d[BM][\w.-]*/?$"
    rb"|/[^/]+\.(?:py|sh|so[.\d]*|cc|cpp|h|pt|bin|safetensors|distcp|parquet|jsonl?|ya?ml|toml|txt|log|out|err|csv)$"
)


def split_path(path: bytes) -> tuple[bytes, bytes]:
    """The private start of `path`, which may be empty, and the rest."""
    if packages := _PACKAGES.match(path):
        cut = packages.end()
    elif _SYSTEM.match(path) or (_NOT_A_PATH.fullmatch(path) and not path.endswith(b"/")):
        cut = 0
    elif end := _TELLING_END.search(path, 1):
        cut = end.start()
    else:
        cut = len(path.rstrip(b"./"))
    return path[:cut], path[cut:]


def home_owner(path: bytes) -> bytes | None:
    home = _HOME.search(path)
    return home[1].rstrip(b".") if home else None
