"""The word in the source that each argument came from."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from verlkit.job.capture.script import Script, Word
from verlkit.job.capture.trace import Step

_QUOTING = re.compile(r"[\"'\\]")
_EXPANSION = re.compile(r"\$\{[^{}]*\}|\$\w+|[$`].*", re.DOTALL)


class Origins:
    """Matches the arguments of one trainer call, in order."""

    def __init__(self, scripts: Mapping[Path, Script], steps: Iterable[Step]) -> None:
        ran: dict[tuple[Path, int], str] = defaultdict(str)
        for step in steps:
            ran[step.origin.path, step.origin.line] += step.command
        self._words: dict[str, list[Word]] = defaultdict(list)
        self._used: set[Word] = set()
        for path, script in scripts.items():
            commands: dict[range, str] = {}  # what ran on a statement's lines
            for key, words in script.words.items():
                for word in words:
                    if (lines := word.statement_lines) not in commands:
                        commands[lines] = "".join(ran.get((path, line), "") for line in lines)
                    if key in commands[lines]:
                        self._words[key].append(word)
        self._templates = [word for key, words in self._words.items() if "$" in key for word in words]

    def word_for(self, argument: str) -> Word | None:
        key = argument.partition("=")[0].lstrip("+~-")
        words = self._words.get(key, [])
        if not words and ".env_vars." in key:  # a function may build it from NAME=value
            words = self._words.get(key.rpartition(".")[2], [])
        fitting = (
            words if len(words) == 1 else [w for w in words or self._templates if _could_give(w, argument)] or words
        )
        word = next((word for word in fitting if word not in self._used), fitting[-1] if fitting else None)
        if word:
            self._used.add(word)
        return word


def _could_give(word: Word, argument: str) -> bool:
    literals = _EXPANSION.split(_QUOTING.sub("", word.text))
    pattern = "*".join(re.sub(r"[\[*?]", r"[\g<0>]", literal) for literal in literals)
    return fnmatchcase(_QUOTING.sub("", argument), pattern)
