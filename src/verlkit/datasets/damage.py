"""What a spreadsheet does to answers. In a CSV that it saved, only the look of a cell gives the damage away."""

import re
from collections.abc import Iterator

from verlkit.datasets.cells import Row, Unreadable

FORMULA_ERROR = "a cell holds a formula error"
DATE = "the spreadsheet turned a cell into a date or a time; format the column as Text and type it again"
ROUNDED = "the spreadsheet rounded or shortened a number; format the column as Text and type it again"
_OR_TRUST = ", or pass --trust-answers if it is right"

_ERROR = re.compile(
    r"""
    \#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|FIELD!|BLOCKED!|BUSY!|CONNECT!|UNKNOWN!|ERROR!)
    | \#(?:NV|N/D|N/B|Н/Д|GETTING_DATA)
    | \#[¡¿]?[A-ZÀ-ÞА-Я/]{3,12}0?[!?]   # the same in other languages, such as #WERT!
    | \#{5,}                            # a value that did not fit
    | (?:Err|错误):5\d\d                # LibreOffice
    """,  # noqa: RUF001
    re.VERBOSE,
)
# As Excel shortens them in English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTHS = (
    "jan|feb|mar|apr|may|jun|jul|aug|sep|sept|oct|nov|dec|mrz|mär|mai|okt|dez|janv|févr|mars|avr|juin|juil|août|déc"
    "|ene|abr|ago|dic|fev|set|out|gen|mag|giu|lug|ott|mrt|mei"
)
_DATE = re.compile(
    rf"""
    (?:\d{{2,4}}[年년]\ ?)? \d\d?[月월]\ ?\d\d?[日일] | \d{{4}}年\d\d?月
    | \d\d?(?:[-/]|\.\ ?) (?:{_MONTHS})\.? (?:[-/\ ]\d{{2,4}})?         # 2-Jan, from 1/2
    | (?:{_MONTHS})\.?[-/]\d{{2,4}}                                     # Jan-50, from 1/50
    | (?:\d\d?/\d\d?/(?:19|20)\d\d | (?:19|20)\d\d/\d\d?/\d\d? | \d\d/\d\d/\d\d | \d\d\.\d\d\.(?:19|20)\d\d)
      (?:\ 0?0:00(?::00)?)?
    | \d{{4}}-\d\d-\d\d[\ T]00:00:00                                    # a date cell, as pandas writes it
    | (?:2[4-9]|[3-9]\d|\d{{3,}}):\d\d:00                               # 25:03:00, from the ratio 25:3
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SCIENTIFIC = re.compile(
    r"""
    -?\d(?:[.,]\d+)?E(?:[+-][1-9]\d+|-0[5-9])   # too long for the General format
    | -?\d[.,]\d\dE[+-]\d\d                     # the Scientific format, which a typed 2E3 gets
    """,
    re.VERBOSE,
)
# The ratio 3:4 becomes 3:04, which is also a fine answer to a question about the time.
_CLOCK = re.compile(r"\d\d?:0[1-9](?::\d\d)?(?: [AP]M)?")
_ASKS_FOR_RATIO = re.compile(r"\bratio|\bodds\b|比", re.IGNORECASE)
_LONGEST = 24


def damage_to(answer: str, question: str = "") -> str | None:
    """Why `answer` is probably not what was typed."""
    answer = answer.strip()
    if answer.startswith(("#", "Err:", "错误:")):
        return FORMULA_ERROR if _ERROR.fullmatch(answer) else None
    if not 4 <= len(answer) <= _LONGEST or answer.isdigit():
        return None
    if _DATE.fullmatch(answer):
        return DATE
    if _SCIENTIFIC.fullmatch(answer):
        return ROUNDED
    if _CLOCK.fullmatch(answer) and _ASKS_FOR_RATIO.search(question):
        return DATE
    return None


def mark_damage(rows: Iterator[Row]) -> Iterator[Row]:
    """`rows` of separated text, with each damaged answer or prompt made unreadable."""
    for row in rows:
        number, cells, _, _ = row
        question = cells[0]
        answer = cells[1] if len(cells) > 1 else ""
        if not isinstance(question, str) or not isinstance(answer, str):
            yield row
            continue
        # A prompt that starts with = or - is taken for a formula.
        if len(question) <= _LONGEST and _ERROR.fullmatch(question.strip()):
            yield number, (Unreadable(FORMULA_ERROR, question),), (), ()
            continue
        reason = None if answer.isdigit() else damage_to(answer, question)
        if reason is None:
            yield row
        else:
            advice = "" if reason == FORMULA_ERROR else _OR_TRUST
            yield number, (Unreadable(reason + advice, answer),), (), ()
