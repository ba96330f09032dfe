import pytest

from tests.runs.logs import as_json, launched, report, save, steps, verlkit
from verlkit.errors import VerlkitError
from verlkit.runs.marks import parse_marks

BASELINE = steps(1, 100)
ROWS = [(step, step / 200) for step in range(1, 101)]


def missed(tmp_path, candidate, *options, baseline=BASELINE):
    arguments = ("compare", save(tmp_path / "a.log", baseline), save(tmp_path / "b.log", candidate), *options)
    marks = [outcome["mark"] for outcome in as_json(*arguments)["outcomes"] if not outcome["passed"]]
    assert verlkit(*arguments).exit_code == (1 if marks else 0)
    return marks


@pytest.mark.parametrize(
    ("candidate", "marks"),
    [
        (steps(1, 100, lambda step: step / 200 + 0.04), []),
        (steps(1, 100, lambda step: step / 200 + 0.2 * (-1) ** step), []),
        (steps(1, 100, lambda step: step / 200 + 0.05), ["max_reward_error"]),
        (steps(1, 100, lambda step: 0.1), ["min_slope", "min_gain", "max_reward_error"]),
        (steps(1, 99), ["min_steps", "common_steps"]),
        (launched(BASELINE, status=1), ["finished"]),
        (launched(BASELINE, status=None), ["finished"]),
        ("Total training steps: 200\n" + BASELINE, ["finished"]),
        (BASELINE + "Traceback (most recent call last):\n", ["finished"]),
        (BASELINE + steps(101, 101, lambda step: "nan"), ["nan_rewards"]),
        (steps(201, 300), ["common_steps", "max_reward_error"]),
    ],
    ids=[
        "at the limit",
        "noisy",
        "apart",
        "flat",
        "short",
        "failed",
        "killed",
        "half way",
        "crashed",
        "nan",
        "no shared step",
    ],
)
def test_default_marks(tmp_path, candidate, marks):
    assert missed(tmp_path, candidate) == marks


def test_an_unknown_throughput_ratio_does_not_pass(tmp_path):
    slower, silent = BASELINE.replace("100.125", "50.0625"), BASELINE.replace("perf/throughput", "other")
    assert missed(tmp_path, slower, "--min-throughput-ratio", 0.5) == []
    assert missed(tmp_path, slower, "--min-throughput-ratio", 0.6) == ["min_throughput_ratio"]
    assert missed(tmp_path, silent, "--min-throughput-ratio", 0.5) == ["min_throughput_ratio"]


def test_the_recipe_that_the_candidate_names_gives_the_marks(tmp_path, toy_recipe):
    with (toy_recipe / "recipe.toml").open("a") as file:
        file.write("[marks]\nmin_steps = 30\nmin_gain = 0.3\n")
    assert missed(tmp_path, launched(steps(1, 30), planned=30)) == ["min_gain"]


@pytest.mark.parametrize(
    "table", [{"steps": 3}, {"min_steps": 0}, {"min_steps": 1.5}, {"min_gain": True}, {"min_gain": "1"}]
)
def test_bad_marks_are_refused(table):
    with pytest.raises(VerlkitError, match=f"recipe.toml: .*{next(iter(table))}"):
        parse_marks(table, "recipe.toml")


EXPORTS = {
    "wandb": '"Step","x - critic/rewards/mean","x - critic/rewards/mean__MIN","x - critic/rewards/mean__MAX"\n'
    + "".join(f'"{step}","{value}","0","1"\n' for step, value in ROWS),
    "swanlab": "step,x-critic/score/mean,x-critic/score/mean_timestamp\n" + "".join(f"{s},{v},17\n" for s, v in ROWS),
    "tensorboard": "Wall time,Step,Value\n" + "".join(f"1.7e9,{step},{value}\n" for step, value in ROWS),
    "from 0": "step\treward\n" + "".join(f"{step - 1}\t{value}\n" for step, value in ROWS),
    "spreadsheet": "\ufeffReward, by step\r\n\r\nSTEP;Reward\r\n"
    + "".join(f"{step};{value}\r\n;\r\n".replace(".", ",") for step, value in ROWS),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_either_side_may_be_an_export(tmp_path, export):
    sides = (save(tmp_path / "curve.CSV", EXPORTS[export]), save(tmp_path / "run.log", BASELINE))
    for result in (as_json("compare", *sides), as_json("compare", *reversed(sides))):
        assert (result["passed"], result["reward_error"], result["throughput_ratio"]) == (True, 0, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,a - reward,b - reward\n1,2,3\n", "choose one with --metric"),
        ("step,actor/entropy\n1,2\n", "no column of rewards"),
        ("x,y\n1,2\n", "no header"),
        ("step,reward\n1,0,5\n", "line 2: it has more cells"),
        ("step,reward\n1,0.5\n2,high\n", "line 3: 'high' is not a plain number"),
        ("step,reward\n", "has no reward curve"),
    ],
)
def test_an_ambiguous_export_names_its_problem(tmp_path, text, message):
    result = verlkit("compare", save(tmp_path / "curve.csv", text), save(tmp_path / "run.log", BASELINE))
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("training/global_step,run - _step,run - critic/rewards/mean", "{0},{0}0,0.5"),
        ("step,run-critic/rewards/mean_step,run-critic/rewards/mean_timestamp", "{0},0.5,17"),
        ("timing_s/step,_step,critic/rewards/max,critic/rewards/mean", "9.5,{0},1,0.5"),
    ],
)
def test_the_step_and_the_reward_are_told_from_columns_that_look_like_them(tmp_path, header, row):
    run = report(save(tmp_path / "a.csv", "\n".join([header, *map(row.format, (1, 2, 3))])))
    assert (run["first_step"], run["last_step"], run["reward_last"]) == (1, 3, 0.5)


@pytest.mark.parametrize("key", ["critic/rewards/max", "val-core/gsm8k/reward/mean@1"])
def test_another_curve_is_the_reward_only_when_named(tmp_path, key):
    export = save(tmp_path / "a.csv", f"Step,run - {key}\n1,0.5\n")
    assert verlkit("report", export).exit_code == 2
    assert report(export, "--metric", key)["reward_last"] == 0.5
