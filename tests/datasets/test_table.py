"""The user's own table, as people save it."""

import datetime
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.datasets.rows import pairs, read, write

ROWS = [("a, b; c", "007"), ("half", "1/2"), ("none", "NA"), ("十加二?", "十二"), ("two\nlines", "1.50")]
RECORDS = [{"question": question, "answer": answer} for question, answer in ROWS]
CSV = "question,answer\n" + "".join(f'"{question}",{answer}\n' for question, answer in ROWS)


def separated(separator):
    return CSV.replace('",', f'"{separator}').replace("question,", f"question{separator}")


SAVED = {
    "clean.csv": CSV,
    "semicolons.csv": "sep=;\n" + separated(";"),
    "tabs.tsv": separated("\t"),
    "WINDOWS.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title.csv": "Problems, week 3\n\n,\n" + CSV.replace("question,answer", " QUESTION , Answer") + ",\n\n",
    "joined.csv": CSV + "question,answer\n",
    "joined-from-excel.csv": f"\ufeff{CSV}\ufeffquestion,answer\n",
    "markdown.txt": separated("|").replace("answer\n", "answer\n---|---:\n"),
    "fenced.csv": f"```csv\n{CSV}```\n",
    "from-pandas.csv": CSV.replace("two\n", "two_x000D_\n"),
    "joined.jsonl": "".join(f"\ufeff{json.dumps(record)}\n" for record in RECORDS),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)).replace('"1.50"', "1.50"),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=2).replace("answer", "Answer"),
}


@pytest.mark.parametrize("name", SAVED)
def test_answers_stay_as_typed(table, tmp_path, name):
    result = table(name, SAVED[name])
    assert pairs(tmp_path / "train.parquet") == ROWS
    assert "dropped" not in result.output


def test_another_encoding_is_named_not_guessed(table, tmp_path):
    assert "--encoding" in table("a.csv", CSV.encode("gb18030")).output
    table("a.csv", None, "--encoding", "gb18030")
    assert pairs(tmp_path / "train.parquet") == ROWS


def test_parquet_numbers_and_chats(table, tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "q"}]
    write(tmp_path / "a.parquet", [{"question": chat, "answer": value} for value in (18.0, 1e-7, None, float("nan"))])
    result = table("a.parquet", None)
    assert pairs(tmp_path / "train.parquet") == [("q", "18"), ("q", "0.0000001")]
    assert read(tmp_path / "train.parquet")[0]["prompt"][0] == chat[0]
    assert "dropped 2 rows: the answer is empty" in result.output and "several different answers" in result.output


def test_a_workbook_gives_what_was_typed(table, tmp_path):
    import openpyxl

    cells = [("007", "@"), (7, "000"), (0.5, "# ?/?"), (0.5, "0%"), (1.5, "0.00"), (0.1 + 0.2, "General")]
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Problems")
    for row in (["Week 3"], [], ["Question", "Answer"]):
        sheet.append(row)
    for number, (value, look) in enumerate([*cells, (datetime.date(2026, 1, 2), "d-mmm")]):
        sheet.append([f"q{number}", value])
        sheet.cell(sheet.max_row, 2).number_format = look
    book.save(tmp_path / "a.xlsx")
    result = table("a.xlsx", None)
    assert [truth for _, truth in pairs(tmp_path / "train.parquet")] == ["007", "007", "1/2", "50%", "1.50", "0.3"]
    assert "into a date" in result.output and "a.xlsx:10" in result.output
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    assert "--sheet" in table("a.xlsx", None).output
    assert table("a.xlsx", None, "--sheet", "Problems").exit_code == 0


def test_dropped_rows_are_counted_and_explained(table, tmp_path):
    result = table("a.csv", "question,answer\na,1\na ,1\n,2\nb,\nc,1/2\nd,1,000\n", "--scorer", "gsm8k")
    assert pairs(tmp_path / "train.parquet") == [("a", "1")]
    reasons = ["a repeat", "prompt is empty", "answer is empty", "a plain number", "more cells than the header"]
    for number, (line, reason) in enumerate(zip(result.output.splitlines()[1:], reasons, strict=True), 3):
        assert line.startswith("dropped 1 row") and reason in line and f"a.csv:{number}" in line


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", "question,answer\n", "no row"),
        ("a.csv", "Title\nquestion;solution\na;1", "no column is called 'answer'. Its columns are 'question', 'solu"),
        ("a.csv", "question,answer,answer\na,1,2", "2 columns are called 'answer'"),
        ("a.csv", 'question,answer\na,1\n"b,2\nc,3\n', "line 3"),
        ("a.jsonl", '{"question": "a", "answer": 1}\n\n{"question": "b",\n', "line 3 is not JSON"),
        ("a.json", '[{"question": "a", "answer": [1, 2]}]', "a list or an object"),
        ("a.json", '[{"question": "\\ud83d", "answer": 1}]', "half of a character"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="deep"),
        ("a.parquet", "text", "a.parquet"),
        ("a.xlsx", "text", "not an .xlsx workbook"),
        ("a.xls", "text", ".xlsx"),
    ],
)
def test_bad_files_name_the_cause(table, tmp_path, name, content, cause):
    result = table(name, content)
    assert result.exit_code == 1 and cause in result.output
    assert not (tmp_path / "train.parquet").exists()


def test_the_split_is_seeded_and_keeps_a_prompt_on_one_side(table, tmp_path):
    lines = [f"q{number},{answer}" for number in range(50) for answer in (1, 2)]

    def held_out(lines, seed):
        table("a.csv", "\n".join(["question,answer", *lines]), "--test-size", 0.2, "--seed", seed)
        train, test = (dict(pairs(tmp_path / f"{split}.parquet")).keys() for split in ("train", "test"))
        assert (len(train), len(test), len(train | test)) == (40, 10, 50)
        return set(test)

    assert held_out(lines, 0) == held_out(lines[::-1], 0) != held_out(lines, 1)
    assert "may overlap the new training set" in table("a.csv", None).output


def test_the_example(tmp_path, verl_dataset):
    from verl.utils.reward_score import default_compute_score

    script = Path(__file__).parents[2] / "examples/own-data/prepare.sh"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    output = subprocess.check_output(["bash", script], env={"PATH": path, "DATA_ROOT": str(tmp_path)}, text=True)
    assert "train.parquet: 8 rows" in output and "test.parquet: 2 rows" in output and output.count("dropped 1 row") == 2
    rows = verl_dataset(*(tmp_path / "own-data").iterdir()).dataframe
    truths = {row["reward_model"]["ground_truth"] for row in rows}
    assert {row["extra_info"]["Topic"] for row in rows} == {"fractions", "digits", "signs", "words", "powers"}
    assert {"007", "1/2", "NA", "十二"} <= truths
    assert all(default_compute_score(rows[0]["data_source"], f"\\boxed{{{truth}}}", truth) == 1 for truth in truths)


@pytest.mark.parametrize("end", ["", ","])
def test_a_stray_separator_never_shifts_an_answer(table, tmp_path, end):
    result = table("a.csv", f"question,answer,note\na,1,{end}\nb,1,000,{end}\nc,3,x{end}\n")
    assert pairs(tmp_path / "train.parquet") == [("a", "1"), ("c", "3")] and "a.csv:3" in result.output


def test_one_column_is_not_both_prompt_and_answer(table):
    result = table("a.csv", CSV, "--answer-column", "Question")
    assert result.exit_code == 1 and "cannot be both" in result.output


@pytest.mark.parametrize(
    "document",
    [
        {"version": 1, "data": RECORDS},
        {"columns": ["question", "answer"], "data": ROWS},
        {name: [record[name] for record in RECORDS] for name in RECORDS[0]},
        {name: dict(enumerate(record[name] for record in RECORDS)) for name in RECORDS[0]},
        dict(enumerate(RECORDS)),
    ],
)
def test_other_shapes_of_json_are_told_how_to_become_records(table, tmp_path, document):
    result = table("a.json", json.dumps(document))
    assert result.exit_code == 1 and "orient='records'" in result.output
    assert not (tmp_path / "train.parquet").exists()


def test_one_record_with_a_nested_answer(table, tmp_path):
    table("a.jsonl", '{"question": "q", "gold": {"value": 1.50}}', "--answer-column", "gold.value")
    assert pairs(tmp_path / "train.parquet") == [("q", "1.50")]


@pytest.mark.parametrize("answer", ["\uff11\uff12", "\u22123", "1,250", "1.2505E+03"])
def test_a_number_that_a_model_would_spell_otherwise_is_named(table, tmp_path, answer):
    result = table("a.tsv", f"question\tanswer\nq\t{answer}\n")
    assert pairs(tmp_path / "train.parquet") == [("q", answer)]
    assert "the same characters" in result.output
