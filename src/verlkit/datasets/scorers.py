"""verl's built-in reward functions: which `data_source` selects each, and which answers it can pay for."""

# ruff: noqa: RUF001 (Chinese sentences take Chinese commas)

import re
from collections.abc import Callable
from dataclasses import dataclass

PADDED_NUMBER = re.compile(r"-?(0[0-9]+|[0-9]+\.0+)")
_BRACE = re.compile("[{}]")


@dataclass(frozen=True)
class Scorer:
    data_source: str
    instruction: str  # a scorer pays only for its own format, so the prompt must ask for it
    chinese_instruction: str
    cue: str  # what any instruction that asks for that format contains
    accepts: Callable[[str], object]  # whether a response that states this truth earns full reward
    needs: str  # what `accepts` wants, in words
    compares_text: bool = True  # so that 7 is wrong where the truth is 007


def box_end(text: str, start: int) -> int | None:
    """Where the brace that was opened just before `start` closes. Like verl, this counts escaped braces too."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    return None


def _fits_a_box(truth: str) -> bool:
    if not truth.strip() or "\\boxed" in truth:
        return False
    if "{" not in truth:
        return "}" not in truth
    return box_end(truth + "}", 0) == len(truth)


def _fits_an_answer_line(truth: str) -> bool:
    return bool(truth.strip()) and "\n" not in truth and len(truth) <= 292


# The GSM8K and DAPO scorers read only the last 300 characters of a response.
SCORERS = {
    "gsm8k": Scorer(
        "openai/gsm8k",
        'Work step by step, then give the final answer as a plain number after "####".',
        '请逐步推理，然后在 "####" 之后写出最终答案，只写数字。',
        "####",
        re.compile(r"(?=.{1,295}\Z)-?[0-9.]+").fullmatch,
        "a plain number, without commas, units or spaces",
    ),
    "math": Scorer(
        "DigitalLearningGmbH/MATH-lighteval",
        "Work step by step, then put the final answer in \\boxed{}.",
        "请逐步推理，然后把最终答案写在 \\boxed{} 中。",
        "\\boxed",
        _fits_a_box,
        "text with balanced braces and no \\boxed of its own",
    ),
    "dapo": Scorer(
        "math_dapo",
        'Work step by step, then end with a line that holds only "Answer: " and the final answer.',
        '请逐步推理，最后一行只写 "Answer: " 和最终答案。',
        "Answer:",
        _fits_an_answer_line,
        "one line of at most 292 characters",
    ),
    "geo3k": Scorer(
        "hiyouga/geometry3k",
        "Start your response with <think>, reason step by step, close it with </think>, "
        "then put the final answer in \\boxed{}.",
        "请以 <think> 开头逐步推理，以 </think> 结束推理，然后把最终答案写在 \\boxed{} 中。",
        "\\boxed",
        _fits_a_box,
        "text with balanced braces and no \\boxed of its own",
        compares_text=False,
    ),
}


def custom_scorer(data_source: str) -> Scorer:
    """Stands for the user's own reward function, of which nothing is known."""
    return Scorer(data_source, "", "", "", str.strip, "any text", compares_text=False)


_SCORER_BY_SOURCE = {scorer.data_source: scorer for scorer in SCORERS.values()} | {
    "lighteval/MATH": SCORERS["math"],
    "HuggingFaceH4/MATH-500": SCORERS["math"],
    "math": SCORERS["dapo"],
    "math_dapo_reasoning": SCORERS["dapo"],
}
# verl scores these too, by rules that are not modelled here.
_OTHER_SOURCES = (
    *(
        f"numina_{name}"
        for name in ("aops_forum", "synthetic_math", "amc_aime", "synthetic_amc", "cn_k12", "olympiads")
    ),
    *("codecontests", "apps", "codeforces", "taco"),
    *(
        f"searchR1_{name}"
        for name in ("nq", "triviaqa", "popqa", "hotpotqa", "2wikimultihopqa", "musique", "bamboogle")
    ),
)
SCORED_SOURCES = (*_SCORER_BY_SOURCE, *_OTHER_SOURCES)


def scorer_for(data_source: str) -> Scorer | None:
    return SCORERS["dapo"] if data_source.startswith("aime") else _SCORER_BY_SOURCE.get(data_source)


def is_scored(data_source: str) -> bool:
    return data_source in _OTHER_SOURCES or scorer_for(data_source) is not None
