"""`--fix` and `--diff`: applying the edits that findings carry."""

import difflib
import os
import re
import shlex
from collections.abc import Iterable

from verlkit.check.finding import Edit, Finding
from verlkit.job.capture.script import Script, Word, parse

# Quotes would freeze these: braces and a tilde expand only without them.
_NEEDS_NO_QUOTES = re.compile(r"(?<!\$)\{|^~|:-~")


def mended(script: Script, findings: Iterable[Finding]) -> bytes:
    """An edit is left out where the source does not spell the override plainly enough."""
    edits = [(f.edit, f.origin.line) for f in findings if f.edit and f.origin and f.origin.path == script.path]
    changes: dict[Word, str] = {}
    for edit, line in edits:
        for word in _words_on_line(script, edit, line):
            new = _edited(word, changes.get(word, word.text), edit)
            if new is not None:
                changes[word] = new
    if not changes and not any(edit.kind == "line-ends" for edit, _ in edits):
        return script.saved
    content = script.content
    for word in sorted(changes, key=lambda word: word.start, reverse=True):
        before, after = content[: word.start], content[word.end :]
        content = before + os.fsencode(changes[word]) + after if changes[word] else _closed_up(before, after)
    return script.saved if parse(content).has_error and not script.tree.has_error else content


def can_mend(script: Script, edit: Edit, line: int) -> bool:
    if edit.kind == "line-ends":
        return True
    return any(_edited(word, word.text, edit) is not None for word in _words_on_line(script, edit, line))


def _words_on_line(script: Script, edit: Edit, line: int) -> list[Word]:
    words = script.words.get(edit.old.lstrip("+~"), [])
    return [word for word in words if word.origin.line == line]


def _always_gives(text: str, argument: str) -> bool:
    """Whether a word is this argument in every run. A variable, a command or another branch may give another value."""
    if "$" in text or "`" in text:
        return False
    try:
        return shlex.split(text) == [argument]
    except ValueError:
        return False


def _edited(word: Word, text: str, edit: Edit) -> str | None:
    if not (key := re.match(rf"([\"']?){re.escape(edit.old)}(?=[\"']?=)", text)):
        return None
    if edit.kind == "rekey":
        return key[1] + edit.new + text[key.end() :]
    if not word.is_whole:
        return None
    if edit.kind == "remove":
        return "" if _always_gives(text, edit.argument) else None
    value = text[key.end() + 1 :]
    if not key[1] and _NEEDS_NO_QUOTES.search(value):
        return None
    if key[1] and (plain := re.fullmatch(rf"([^\"'\\]*){key[1]}", value)):
        inner = "'" if key[1] == '"' else '"'
        return f"{key[0]}={inner}{plain[1]}{inner}{key[1]}"
    if not key[1] and (plain := re.fullmatch(r"\"([^\"'\\]*)\"|'([^\"'\\$`]*)'|([^\"'\\]*)", value)):
        return f"{key[0]}=\"'{''.join(plain.groups(''))}'\""
    return None


def _closed_up(before: bytes, after: bytes) -> bytes:
    """The text around a deleted word. A line that held nothing else goes, without breaking a continued command."""
    head, _, indent = before.rpartition(b"\n")
    rest, newline, tail = after.partition(b"\n")
    if indent.strip():
        return before.rstrip(b" \t") + after
    if rest.strip() == b"\\":
        return head + newline + tail
    if not rest.strip() or rest.lstrip().startswith(b"#"):
        return re.sub(rb"[ \t]*\\\Z", b"", head) + newline + tail
    return before + after.lstrip(b" \t")


def unified_diff(script: Script, content: bytes) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", os.fsdecode(text)) for text in (script.saved, content))
    lines = difflib.unified_diff(old, new, str(script.path), str(script.path))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
