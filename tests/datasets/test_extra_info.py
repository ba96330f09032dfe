"""A table's other columns, followed through verl's own data set class and reward manager."""

import json
import re
from pathlib import Path

import pytest

from tests.datasets.rows import read, write
from verlkit.datasets.extra_info import TAKEN_KEYS

REWARD = """
def compute_score(data_source, solution_str, ground_truth, extra_info):
    return {"score": 1.0, "data_source": data_source, "ground_truth": ground_truth, "extra_info": dict(extra_info)}
"""


def others(path):
    return [dict(list(row["extra_info"].items())[4:]) for row in read(path)]


@pytest.fixture
def reward_arguments(verl_dataset, tmp_path):
    """What a custom reward function is given for each row of some files."""
    import numpy as np
    import torch
    from omegaconf import OmegaConf
    from verl import DataProto
    from verl.trainer.ppo.reward import load_reward_manager
    from verl.utils.dataset.rl_dataset import collate_fn

    def run(*paths, manager="naive"):
        (tmp_path / "reward.py").write_text(REWARD)
        reward = {
            "custom_reward_function": {"path": str(tmp_path / "reward.py"), "name": "compute_score"},
            "reward_manager": {"source": "register", "name": manager},
        }
        dataset = verl_dataset(*paths)
        config = OmegaConf.create({"reward": reward, "trainer": {"experiment_name": "run"}})
        scorer = load_reward_manager(config, dataset.tokenizer)
        given = []
        for index in range(len(dataset)):
            tokens = torch.ones(1, 2, dtype=torch.long)
            rollout = {
                "responses": tokens,
                "attention_mask": tokens,
                "tool_extra_fields": np.array([{"global_steps": 7}], dtype=object),
            }
            batch = DataProto.from_single_dict(collate_fn([dataset[index]]) | rollout)
            given.append(scorer.loop.run_until_complete(scorer.run_single(batch))["reward_extra_info"])
        return given

    return run


@pytest.mark.parametrize("manager", ["naive", "dapo", "gdpo"])
def test_every_column_reaches_the_reward_function(table, reward_arguments, tmp_path, manager):
    clashing = sorted(TAKEN_KEYS - {"question", "answer"})
    header = ["question", "answer", "tolerance", "难度", *clashing]
    values = ["q", "1", "0.010", "难", *(f"my {name}" for name in clashing)]
    result = table("a.csv", f"{','.join(header)}\n{','.join(values)}\n", "--scorer", "custom")
    [given] = reward_arguments(tmp_path / "train.parquet", manager=manager)
    info = given["extra_info"]
    assert (given["ground_truth"], info["tolerance"], info["难度"], info["index"]) == ("1", "0.010", "难", 0)
    assert [info[f"column_{name}"] for name in clashing] == values[4:]
    assert "extra_info['column_index']" in result.output


def test_the_keys_that_verl_uses_are_all_known():
    import verl

    literal_key = re.compile(
        r"""(?<![\w.])(?:extra_info|"extra_info", \{\}\))(?:\[|\.get\()"(\w+)"|extra_fields\["(\w+)"\] ="""
    )
    found = set()
    for folder in ("utils/dataset", "experimental/reward_loop", "experimental/agent_loop", "workers"):
        for path in (Path(verl.__file__).parent / folder).rglob("*.py"):
            found.update(map("".join, literal_key.findall(path.read_text())))
    assert {"need_tools_kwargs", "num_turns", "tool_selection", "raw_prompt"} <= found <= TAKEN_KEYS


def test_a_table_without_answers(data, reward_arguments, tmp_path):
    records = [{"task": "Sort.", "tests": [[1, 2.5], {"a": None}]}, {"task": "Sort.", "tests": [3], "strict": False}]
    (tmp_path / "a.json").write_text(json.dumps([*records, records[0]]))
    options = ["--prompt-column", "task", "--scorer", "custom", "--data-source", "code", "--test-size", 0]
    assert "dropped 1 row: a repeat" in data("table", tmp_path / "a.json", *options).output
    given = reward_arguments(tmp_path / "data/a/train.parquet")
    assert [(row["data_source"], row["ground_truth"]) for row in given] == [("code", "")] * 2
    assert [json.loads(row["extra_info"]["tests"]) for row in given] == [record["tests"] for record in records]
    assert [row["extra_info"]["strict"] for row in given] == ["", "false"]
    assert data("inspect", tmp_path / "data/a", "--custom-reward").exit_code == 0


def test_a_list_of_prompts(data, tmp_path):
    (tmp_path / "a.csv").write_text('prompt\nRed, green; blue\n"One, two"\n')
    data("table", tmp_path / "a.csv", "--prompt-column", "prompt", "--scorer", "custom", "--test-size", 0)
    rows = read(tmp_path / "data/a/train.parquet")
    assert [row["prompt"][0]["content"] for row in rows] == ["Red, green; blue", "One, two"]


def test_a_built_in_scorer_needs_answers(data, tmp_path):
    (tmp_path / "a.csv").write_text("question\nq\n")
    result = data("table", tmp_path / "a.csv", "--prompt-column", "question", "--scorer", "math")
    assert result.exit_code == 2 and "needs --answer-column" in result.output


def test_files_with_different_columns_can_be_joined(table, reward_arguments, tmp_path):
    table("a.jsonl", '{"question": "a", "answer": 1, "level": 3}', "-o", tmp_path / "a")
    table("b.csv", "question,answer\nb,2\n", "-o", tmp_path / "b")
    table("c.csv", "question,answer,level\nc,3,hard\n", "-o", tmp_path / "c")
    given = reward_arguments(*(tmp_path / name / "train.parquet" for name in "bac"))
    assert [row["extra_info"]["level"] for row in given] == [None, "3", "hard"]


def test_parquet_columns_become_text(table, tmp_path):
    row = {"question": "q", "answer": 1, "weight": 0.5, "meta": {"tags": ["甲"]}, "image": {"bytes": b"\xff"}}
    write(tmp_path / "a.parquet", [row])
    table("a.parquet", None)
    assert others(tmp_path / "train.parquet") == [{"weight": "0.5", "meta": '{"tags": ["甲"]}'}]


def test_unnamed_repeated_and_dropped_columns(table, tmp_path):
    content = ",question,answer,note,note,column_note,Draft 1,owner\n0,q,1,a,b,c,d,e\n"
    table("a.csv", content, "--drop-column", "draft*", "--drop-column", "owner")
    assert others(tmp_path / "train.parquet") == [{"note": "a", "column_note_": "b", "column_note": "c"}]


def test_half_a_character_in_another_column_costs_no_row(table, tmp_path):
    table("a.jsonl", '{"question": "q", "answer": 1, "note": "cut \\ud83d"}')
    assert others(tmp_path / "train.parquet") == [{"note": "cut \\ud83d"}]


def test_too_many_columns(table):
    record = {"question": "q", "answer": 1} | {f"c{number}": 1 for number in range(1001)}
    assert "--drop-column" in table("a.json", json.dumps([record])).output
    assert table("a.json", None, "--drop-column", "*").exit_code == 0


def test_a_column_that_cannot_be_read_is_an_error_and_can_be_dropped(table):
    result = table("a.jsonl", '{"question": "q", "answer": 1, "huge": [%s]}' % ("9" * 5000))
    assert result.exit_code == 1 and "a value that cannot be read" in result.output
    assert table("a.jsonl", None, "--drop-column", "huge").exit_code == 0
