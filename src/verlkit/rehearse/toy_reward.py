"""The toy task's scorer, in the form of verl's `reward.custom_reward_function`."""


def compute_score(solution_str: str, ground_truth: object, **_: object) -> dict[str, float]:
    right = float(solution_str.startswith(str(ground_truth)))
    return {"score": right, "acc": right}
