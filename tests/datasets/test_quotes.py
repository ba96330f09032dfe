"""Quotes in CSV and TSV: those that enclose a cell, and those that are part of it."""

import csv
import io
import json
import random

import pytest

from tests.datasets.rows import pairs

STRAY = [('"Go on, she said. How many words?', "4"), ("b?", "2"), ('A board is 12"', "3"), ("c?", "5")]


def joined(rows, separator):
    return "".join(separator.join(row) + "\n" for row in [("question", "answer"), *rows])


def quoted(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("question", "answer"), *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        STRAY,
        [STRAY[0], STRAY[2]],
        [STRAY[0], STRAY[1]],
        [('"Go" has how many letters?', "2"), ('"Stop"', "4")],
        [("a?", '"'), ("b?", "2"), ("c?", '12"')],
        [('"Go on', '12"')],
    ],
)
def test_a_stray_quote_in_a_tsv_is_text(table, tmp_path, rows):
    result = table("a.tsv", joined(rows, "\t"))
    assert pairs(tmp_path / "train.parquet") == rows
    assert "dropped" not in result.output


@pytest.mark.parametrize("separator", ",;|")
@pytest.mark.parametrize(
    "rows",
    [
        [('"Go on. How many words?', "4"), *STRAY[1:]],
        [('"Go on', "4"), ('A board is 12"', "3")],
        [("a?", '"4'), ("b?", "2"), ("c?", '12"')],
        [('"Go on', "4"), ("b?", "2"), ("c?", '12"')],
        [('"Go on', '12"'), ("b?", "2")],
        [('"Go" has how many letters?', "2")],
    ],
)
def test_a_stray_quote_in_a_csv_stops_with_its_line(table, tmp_path, separator, rows):
    result = table("a.csv", joined(rows, separator))
    assert result.exit_code == 1 and "line 2" in result.output and "--quotes text" in result.output
    assert not (tmp_path / "train.parquet").exists()
    table("a.csv", None, "--quotes", "text")
    assert pairs(tmp_path / "train.parquet") == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", joined(STRAY, ",")),
        ("a.csv", joined([('"Go on', "4"), *STRAY[1:]], ", ")),
        ("a.tsv", joined([*STRAY, ("no answer",)], "\t")),
    ],
)
def test_merged_rows_are_seen_in_untidy_files(table, name, content):
    result = table(name, content)
    assert result.exit_code == 1 and "line 2" in result.output


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize(
    "question",
    [
        "First, add.\nThen what?",
        "Given (1,2)\nand (3,4),\nhow far is it?",
        "Given the table\na,1\nb,2\nwhat is the sum?",
        "def f():\n\treturn 1",
        '"Go", she said.\n"Stop"',
    ],
)
def test_real_cells_of_several_lines_stay_whole(table, tmp_path, separator, question):
    table("a.csv", quoted([(question, "1")], separator))
    assert pairs(tmp_path / "train.parquet") == [(question, "1")]


def test_one_cell_that_looks_like_rows_can_be_confirmed(table, tmp_path):
    rows = [("Add a,1\nb,2\nand c", "3")]
    assert "--quotes csv" in table("a.csv", quoted(rows, ",")).output
    table("a.csv", None, "--quotes", "csv")
    assert pairs(tmp_path / "train.parquet") == rows


def test_random_unquoted_tsv_keeps_every_row(table, tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        rows = []
        for number in range(rng.randint(1, 6)):
            form = rng.choice(["q%d", '"q%d', 'q%d"', '"q" %d', 'q "%d" r', "q, %d"])
            rows.append((form % number, rng.choice(["1", '2"', '"3'])))
        table("a.tsv", joined(rows, "\t"))
        assert pairs(tmp_path / "train.parquet") == rows


@pytest.mark.parametrize("separator", ",\t")
def test_real_solutions_raise_no_false_alarm(table, shared_data, tmp_path, separator):
    records = map(json.loads, (shared_data / "gsm8k/train.jsonl").read_text().split("\n")[:-1])
    rows = [(record["answer"].strip(), record["answer"].split()[-1]) for record in records]
    table("a.csv", quoted(rows, separator))
    assert pairs(tmp_path / "train.parquet") == list(dict.fromkeys(rows))
