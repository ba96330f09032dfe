"""The system prompt, and the instruction after each question."""

import json

import pytest

from tests.datasets.rows import read, write
from verlkit.datasets.scorers import SCORERS

CHINESE = ["十加二等于几?", "计算 sqrt(16)", r"求 $\frac{1}{2} + \text{area}$ 的值", "Alice 有 3 个苹果。她还剩几个?"]
OTHER = ["What is 3 + 5?", "What does 十二 mean?", "十に二を足すといくつ?", "Combien coûte le café?"]


def instructions(table, tmp_path, questions, *options):
    table("a.json", json.dumps([{"question": question, "answer": 1} for question in questions]), *options)
    prompts = [row["prompt"][-1]["content"] for row in read(tmp_path / "train.parquet")]
    return [prompt.removeprefix(question).strip() for question, prompt in zip(questions, prompts, strict=True)]


@pytest.mark.parametrize("name", SCORERS)
def test_the_instruction_follows_the_questions_language(table, tmp_path, name):
    scorer = SCORERS[name]
    found = instructions(table, tmp_path, CHINESE + OTHER, "--scorer", name)
    assert found == [scorer.chinese_instruction] * 4 + [scorer.instruction] * 4
    assert found[0].startswith("请") and scorer.cue in found[0]


def test_a_bare_formula_follows_its_table(table, tmp_path):
    assert instructions(table, tmp_path, [*CHINESE, "3 + 5 = ?"])[-1] == SCORERS["math"].chinese_instruction
    assert instructions(table, tmp_path, [*OTHER, "3 + 5 = ?"])[-1] == SCORERS["math"].instruction


def test_the_users_instruction_wins(table, tmp_path):
    assert instructions(table, tmp_path, CHINESE[:1], "--instruction", "Box it.") == ["Box it."]


def test_a_system_prompt(table, verl_dataset, tmp_path):
    own = [{"role": "system", "content": "Mine."}, {"role": "user", "content": "b"}]
    content = json.dumps([{"question": "a", "answer": 1}, {"question": own, "answer": 2}])
    result = table("a.json", content, "--system-prompt", "Use \\boxed{}.", "--instruction", "")
    dataset = verl_dataset(tmp_path / "train.parquet")
    assert dataset[0]["raw_prompt"] == [
        {"role": "system", "content": "Use \\boxed{}."},
        {"role": "user", "content": "a"},
    ]
    assert dataset[1]["raw_prompt"] == own
    assert "1 row kept the system message" in result.output and "no prompt mentions" not in result.output


def test_a_public_set_takes_a_system_prompt(data, tmp_path):
    raw = write(tmp_path / "raw.parquet", [{"Problem": "How many?", "Answer": 33}])
    data("aime-2024", "--local_dataset_path", raw, "--system-prompt", "Be brief.")
    [row] = read(tmp_path / "data/aime-2024/test.parquet")
    assert row["prompt"][0] == {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("option", ["--system-prompt", "--instruction"])
def test_wording_in_another_encoding_is_refused(table, option):
    result = table("a.csv", "question,answer\nq,1\n", option, "\udcc4\udce3")
    assert result.exit_code == 2 and "encoding" in result.output
