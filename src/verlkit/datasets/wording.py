"""A question -> the chat that the model sees."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from verlkit.datasets.cells import Message
from verlkit.datasets.scorers import Scorer

LANGUAGE_SAMPLE = 1000

_HAN = re.compile("[\u4e00-\u9fff]+")
_KANA_OR_HANGUL = re.compile("[\u3041-\u3096\u30a1-\u30fa\uac00-\ud7af]")
# A word of a sentence, as opposed to a variable, `sin`, `\frac` or `sqrt(`.
_WORD = re.compile(r"[A-Za-z](?<![\\A-Za-z].)[a-z]{3,}(?![A-Za-z(])")
_CODE_OR_FORMULA = re.compile(r"```.*?```|\$[^$]*\$", re.DOTALL)


def is_chinese(question: str) -> bool | None:
    """None for a question in no language, such as `3 + 5 = ?`."""
    if question.isascii() or not _HAN.search(question):
        return False if _WORD.search(question) else None
    if _KANA_OR_HANGUL.search(question):
        return False
    if not _WORD.search(question):
        return True
    characters = sum(map(len, _HAN.findall(question)))
    words = len(_WORD.findall(_CODE_OR_FORMULA.sub("", question)))
    return characters > 2 * words


def is_mostly_chinese(questions: Sequence[str]) -> bool:
    step = max(1, len(questions) // LANGUAGE_SAMPLE)
    verdicts = [is_chinese(question) for question in questions[::step]]
    return verdicts.count(True) > verdicts.count(False)


def with_instruction(question: str, instruction: str) -> str:
    if "{question}" in instruction:
        return instruction.replace("{question}", question)
    return f"{question} {instruction}" if instruction else question


@dataclass(frozen=True)
class Wording:
    scorer: Scorer
    instruction: str | None  # the user's own
    system_prompt: str | None
    brings_instruction: bool  # the questions come wrapped in paragraphs that ask for the format, as DAPO's do
    mostly_chinese: bool

    def asks_for_format(self) -> bool:
        if self.instruction is None:
            return True
        return self.scorer.cue in self.instruction or self.scorer.cue in (self.system_prompt or "")

    @staticmethod
    def has_system_message(messages: Sequence[Message]) -> bool:
        return bool(messages) and messages[0].role == "system"

    def _default_instruction(self, question: str) -> str:
        if not self.mostly_chinese and question.isascii():
            return self.scorer.instruction
        chinese = is_chinese(question)
        if chinese is None:
            chinese = self.mostly_chinese
        return self.scorer.chinese_instruction if chinese else self.scorer.instruction

    def _unwrapped(self, question: str) -> str:
        cue = re.escape(self.scorer.cue)
        wrapped = re.fullmatch(rf"[^\n]*{cue}[^\n]*\n\n(.*?)(?:\n\n[^\n]*{cue}[^\n]*)?", question, re.DOTALL)
        return wrapped[1] if wrapped else question

    def _prompt(self, question: str) -> str:
        if self.instruction is not None:
            bare_question = self._unwrapped(question) if self.brings_instruction else question
            return with_instruction(bare_question, self.instruction)
        if self.brings_instruction and self.scorer.cue in question:
            return question
        return with_instruction(question, self._default_instruction(question))

    def chat(self, earlier_messages: tuple[Message, ...], question: str) -> tuple[tuple[str, str], ...]:
        messages = (*earlier_messages, ("user", self._prompt(question)))
        if self.system_prompt and not self.has_system_message(earlier_messages):
            return (("system", self.system_prompt), *messages)
        return messages
