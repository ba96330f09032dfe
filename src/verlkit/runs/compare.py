"""Judging a candidate run against a baseline."""

import math
from dataclasses import dataclass

from verlkit.errors import VerlkitError
from verlkit.runs.marks import Marks, Outcome, at_least, at_most, judge_run
from verlkit.runs.run import Curve, Run
from verlkit.runs.summary import Summary, finite, mean, smoothed, summarize


@dataclass(frozen=True)
class Comparison:
    baseline: Summary
    candidate: Summary
    common_steps: int
    reward_error: float | None  # mean absolute difference of the smoothed curves, in units of reward
    relative_reward_error: float | None  # the same, as a share of the baseline's mean absolute reward
    throughput_ratio: float | None
    outcomes: list[Outcome]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)


def compare_runs(baseline: Run, candidate: Run, marks: Marks) -> Comparison:
    _use_one_reward_key(baseline, candidate)
    expected, got = _counted_from_one(baseline.reward()), _counted_from_one(candidate.reward())
    if not finite(expected):
        raise VerlkitError(f"the baseline {baseline.path} has no reward curve")
    common = sorted(finite(expected).keys() & finite(got).keys())
    smooth_expected, smooth_got = (
        smoothed({step: curve[step] for step in common}, marks.smoothing_steps) for curve in (expected, got)
    )
    error = mean(abs(smooth_got[step] - smooth_expected[step]) for step in common)
    scale = mean(map(abs, smooth_expected.values()))

    before, after = summarize(baseline), summarize(candidate)
    ratio = None
    if before.throughput_per_device and after.throughput_per_device is not None:
        ratio = after.throughput_per_device / before.throughput_per_device
    outcomes = [
        *judge_run(after, marks),
        # An error over a few shared steps says nothing of the others.
        at_least("common_steps", len(common), marks.min_steps),
        at_most("nan_rewards", sum(not math.isfinite(value) for value in got.values()), 0),
        at_most("max_reward_error", error, marks.max_reward_error),
    ]
    if marks.min_throughput_ratio is not None:
        outcomes.append(at_least("min_throughput_ratio", ratio, marks.min_throughput_ratio))
    relative = error / scale if error is not None and scale else None
    return Comparison(before, after, len(common), error, relative, ratio, outcomes)


def _use_one_reward_key(*runs: Run) -> None:
    """An export of the score is held against a log's score, not against its reward after the KL penalty."""
    for run in runs:
        if run.chosen_reward and all(run.chosen_reward in other.metrics.names() for other in runs):
            for other in runs:
                other.chosen_reward = run.chosen_reward


def _counted_from_one(curve: Curve) -> Curve:
    """Early verl versions, and some exports, call the first update step 0."""
    return {step + 1: value for step, value in curve.items()} if 0 in curve else curve
