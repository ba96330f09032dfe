"""A reward for GSM8K that also gives a little for the right format, so that a model which never uses it can start."""

import re

FORMAT_CREDIT = 0.1
FINAL_ANSWER = re.compile(r"####\s*\$?(-?[0-9][0-9,]*)")


def compute_score(data_source: str, solution_str: str, ground_truth: str, **_: object) -> dict[str, float]:
    """verl trains on `score`, and reports every other key when it validates."""
    answers = FINAL_ANSWER.findall(solution_str)
    right = bool(answers) and answers[-1].replace(",", "") == ground_truth
    return {"score": 1.0 if right else FORMAT_CREDIT * bool(answers), "acc": float(right)}
