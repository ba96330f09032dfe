import json

import pytest

from tests.datasets.rows import verl_row, verl_rows, write


def inspect(data, *words):
    result = data("inspect", *words, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
@pytest.mark.parametrize(
    ("rows", "severity", "words"),
    [
        ([{"question": "a", "answer": "1"}], "error", "lacks prompt, data_source, reward_model.ground_truth"),
        ([verl_row(prompt="text")], "error", "not a list of messages"),
        ([verl_row(extra_info="{}")], "error", "extra_info is string"),
        ([verl_row(truth=18)], "error", "ground_truth is int64"),
        ([verl_row(truth=None)], "error", "ground_truth is null"),
        ([verl_row(truth="1,000")], "error", "such as '1,000'"),
        ([*verl_rows(200), verl_row(truth=None)], "warning", "in 1 row"),
        ([*verl_rows(2), verl_row(source="GSM8K")], "error", "Set data_source to 'openai/gsm8k'"),
        ([*verl_rows(2), verl_row(source=None)], "error", "data_source None"),
        ([verl_row(source="Maxwell-Jia/AIME_2024")], "error", "Set data_source to 'aime'"),
        ([*verl_rows(2), verl_row(prompt=None)], "error", "the prompt is empty (row 3)"),
        ([verl_row(images=["a.png"])], "error", "markers and the images differ"),
        ([verl_row("How many?")], "warning", "never mentions the format"),
        ([verl_row(truth="18.0")], "warning", "zeros"),
        ([verl_row()] * 3, "warning", "2 rows: the prompt repeats"),
        ([verl_row(), verl_row(truth="19")], "warning", "another truth"),
    ],
)
def test_each_flaw(data, tmp_path, suffix, rows, severity, words):
    path = tmp_path / f"train{suffix}"
    write(path, rows) if suffix == ".parquet" else path.write_text("\n".join(map(json.dumps, rows)))
    status, report = inspect(data, path)
    [flaw] = report["files"][0]["flaws"]
    assert words in f"{flaw['message']} {flaw['fix']}"
    assert (flaw["severity"], status) == (severity, int(severity == "error"))


def test_rows_duplicates_and_overlap(data, tmp_path):
    write(tmp_path / "train.parquet", verl_rows(10) * 2)
    write(tmp_path / "test.parquet", verl_rows(13)[7:])
    status, report = inspect(data, tmp_path)
    assert [(file["rows"], file["duplicates"]) for file in report["files"]] == [(6, 0), (20, 10)]
    assert (status, report["overlaps"][0]["prompts"]) == (0, 3)
    assert "warning: overlap" in data("inspect", tmp_path).output


def test_a_custom_reward_takes_any_source_and_truth(data, tmp_path):
    path = write(tmp_path / "a.parquet", verl_rows(2, source="mine", truth=[1, 2]))
    assert (inspect(data, path)[0], inspect(data, path, "--custom-reward")[0]) == (1, 0)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"\xff\x00PAR1", b"[1, 2]"])
def test_an_unreadable_file_is_an_error(data, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    status, report = inspect(data, tmp_path / name)
    assert (status, report["files"][0]["flaws"][0]["kind"]) == (1, "schema")


def test_the_dropped_share_is_what_verl_drops(data, tmp_path, tokenizer_folder, verl_dataset):
    path = write(tmp_path / "a.parquet", [verl_row("#### " * words) for words in [*range(1, 100), 99]])
    lengths = inspect(data, path, "--tokenizer", tokenizer_folder, "--max-prompt-length", 80)[1]["files"][0]["lengths"]
    kept = len(verl_dataset(path, filter_overlong_prompts=True, max_prompt_length=80))
    assert (lengths["min"], lengths["median"], lengths["max"]) == (3, 52, 101)
    assert (lengths["dropped"], lengths["dropped_share"]) == (100 - kept, 0.22)


def test_json_lines_that_pyarrow_refuses_are_still_counted_once(data, tmp_path, monkeypatch):
    from verlkit.datasets import schema

    monkeypatch.setattr(schema, "JSON_CHUNK_BYTES", 1000)
    rows = [verl_row(f"Question {number}? ####", note=number) for number in range(30)]
    rows[20]["note"] = "text"
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = data("inspect", tmp_path / "a.jsonl")
    assert result.exit_code == 0 and "30 rows, 0 duplicates" in result.output
