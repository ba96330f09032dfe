"""No source replaces what another wrote, and every source may replace its own."""

import pytest

from tests.datasets.rows import pairs, read, verl_row, write

COLUMNS = ["--prompt-column", "question", "--answer-column", "answer", "--scorer", "math"]


def save(path, numbers, extra=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text("question,answer\n" + "".join(f"q{number},{number}\n" for number in numbers) + extra)
    return path


def math_copy(folder, start=0):
    for split, first in (("train", start), ("test", start + 30)):
        rows = [{"problem": f"q{n}", "solution": f"So \\boxed{{{n}}}"} for n in range(first, first + 30)]
        write(folder / f"{split}-0.parquet", rows)
    return folder


def as_released(folder):
    """Version 0.1.0 wrote the same rows, with no source in the footer."""
    for path in folder.iterdir():
        write(path, read(path))


@pytest.fixture(params=["recorded", "released"])
def age(request):
    return as_released if request.param == "released" else lambda folder: None


@pytest.fixture
def refused(data, tmp_path):
    def run(*words):
        before = {path: path.read_bytes() for path in (tmp_path / "data").glob("*/*")}
        result = data(*words)
        unchanged = before == {path: path.read_bytes() for path in (tmp_path / "data").glob("*/*")}
        return result.exit_code == 2 and "--overwrite" in result.output and unchanged

    return run


@pytest.mark.parametrize("numbers", [range(100, 130), range(60), range(100)])
def test_a_table_does_not_replace_a_public_set(data, refused, tmp_path, age, numbers):
    data("math", "--local_dataset_path", math_copy(tmp_path / "raw"))
    age(tmp_path / "data/math")
    mine = save(tmp_path / "math.csv", numbers)
    assert refused("table", mine, *COLUMNS)
    assert data("table", mine, *COLUMNS, "--overwrite").exit_code == 0
    assert len(read(tmp_path / "data/math/test.parquet")) == len(numbers) // 10


def test_a_public_set_does_not_replace_a_table(data, refused, tmp_path, age):
    data("table", save(tmp_path / "math.csv", range(30)), *COLUMNS)
    age(tmp_path / "data/math")
    assert refused("math", "--local_dataset_path", math_copy(tmp_path / "raw"))
    assert data("math", "--local_dataset_path", tmp_path / "raw", "--overwrite").exit_code == 0


def test_a_table_does_not_replace_another_of_the_same_name(data, refused, tmp_path, age):
    data("table", save(tmp_path / "week1/a.csv", range(30)), *COLUMNS)
    age(tmp_path / "data/a")
    assert refused("table", save(tmp_path / "week2/a.csv", range(15, 45)), *COLUMNS)


def test_a_copy_with_other_problems_does_not_replace_the_first(data, refused, tmp_path, age):
    data("math", "--local_dataset_path", math_copy(tmp_path / "raw"))
    age(tmp_path / "data/math")
    assert refused("math", "--local_dataset_path", math_copy(tmp_path / "other", start=1))


def test_a_filtered_dapo_does_not_replace_the_whole(data, refused, tmp_path, age):
    rows = [verl_row(f"End with Answer: X.\n\nProblem {number}.", "1") for number in range(50)]
    data("dapo-math-17k", "--local_dataset_path", write(tmp_path / "all.parquet", rows))
    age(tmp_path / "data/dapo-math-17k")
    columns = ["--prompt-column", "prompt", "--answer-column", "reward_model.ground_truth", "--scorer", "dapo"]
    assert refused("table", write(tmp_path / "dapo-math-17k.parquet", rows[1:]), *columns)


@pytest.mark.parametrize("content", [b"public\n", b"", None])
def test_another_programs_file_stays(refused, tmp_path, content):
    path = write(tmp_path / "data/math/test.parquet", [verl_row("q1", "1")])
    if content is not None:
        path.write_bytes(content)
    assert refused("table", save(tmp_path / "math.csv", range(30)), *COLUMNS)
    assert refused("math", "--local_dataset_path", math_copy(tmp_path / "raw"))


def test_a_file_that_the_user_filtered_stays(data, refused, tmp_path):
    import pyarrow.parquet as pq

    data("math", "--local_dataset_path", math_copy(tmp_path / "raw"))
    path = tmp_path / "data/math/train.parquet"
    pq.write_table(pq.read_table(path).slice(5), path)
    assert refused("math", "--local_dataset_path", tmp_path / "raw")


def test_a_public_set_replaces_itself(data, tmp_path, age):
    data("math", "--local_dataset_path", math_copy(tmp_path / "raw"))
    age(tmp_path / "data/math")
    assert data("math", "--local_dataset_path", tmp_path / "raw", "--copies", 2, "--instruction", "").exit_code == 0
    assert len(read(tmp_path / "data/math/train.parquet")) == 60
    assert data("math", "--local_dataset_path", math_copy(tmp_path / "moved")).exit_code == 0
    assert len(read(tmp_path / "data/math/train.parquet")) == 30


def test_an_edited_table_replaces_itself(data, tmp_path, age):
    data("table", save(tmp_path / "a.csv", range(30)), *COLUMNS)
    age(tmp_path / "data/a")
    assert data("table", save(tmp_path / "a.csv", range(1, 60), "q0,corrected\n"), *COLUMNS).exit_code == 0
    rows = pairs(tmp_path / "data/a/train.parquet") + pairs(tmp_path / "data/a/test.parquet")
    assert len(rows) == 60 and ("q0", "corrected") in rows


def test_a_rewritten_table_and_a_grown_list_of_tables_replace_themselves(data, tmp_path):
    data("table", save(tmp_path / "a.csv", range(30)), *COLUMNS)
    tables = [save(tmp_path / "a.csv", range(50, 60)), save(tmp_path / "b.csv", range(60, 70))]
    assert data("table", *tables, *COLUMNS).exit_code == 0
    assert len(read(tmp_path / "data/a/train.parquet")) == 18


def test_a_released_file_with_damaged_answers_is_replaced_by_its_table(data, tmp_path):
    mine = save(tmp_path / "a.csv", range(2), "half?,2-Jan\nbig?,1.23457E+17\n")
    data("table", mine, *COLUMNS, "--test-size", 0, "--trust-answers")
    as_released(tmp_path / "data/a")
    data("table", mine, *COLUMNS, "--test-size", 0)
    assert pairs(tmp_path / "data/a/train.parquet") == [("q0", "0"), ("q1", "1")]


def test_the_footer_names_no_folder(data, tmp_path):
    data("table", save(tmp_path / "private-folder/a.csv", range(30)), *COLUMNS)
    written = (tmp_path / "data/a/train.parquet").read_bytes()
    assert b"a.csv" in written and b"private-folder" not in written
