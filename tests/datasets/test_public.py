"""Public data sets, judged by verl's own loader and scorers."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.datasets.rows import pairs, read, verl_row, write
from verlkit.datasets.scorers import SCORED_SOURCES, SCORERS, is_scored

SCRIPTS = Path(__file__).parents[2] / "data_preprocess"
RESPONSES = {
    "gsm8k": "Some steps.\n#### %s",
    "math": "Some steps, so \\boxed{%s}",
    "dapo": "Some steps.\nAnswer: %s",
    "geo3k": "<think>Some steps.</think> \\boxed{%s}",
}


def reward(source, response, truth):
    from verl.utils.reward_score import default_compute_score

    score = default_compute_score(source, response, truth)
    return score["score"] if isinstance(score, dict) else score


def assert_full_reward(dataset, scorer, answers):
    for row, answer in zip((dataset[index] for index in range(len(dataset))), answers, strict=True):
        truth = row["reward_model"]["ground_truth"]
        assert SCORERS[scorer].cue.encode("unicode_escape").decode() in str(row["raw_prompt"])
        assert reward(row["data_source"], RESPONSES[scorer] % answer, truth) == 1
        assert reward(row["data_source"], RESPONSES[scorer] % "987654321", truth) < 0.5


def gsm8k_source(folder):
    for split in ("train", "test"):
        write(folder / "main" / f"{split}-00000-of-00001.parquet", [{"question": split, "answer": "So.\n#### 1,200"}])
        write(folder / "socratic" / f"{split}-00000-of-00001.parquet", [{"question": "other", "answer": "#### 1"}])
    return folder


def dapo_row(number, truth):
    return verl_row(f"End with Answer: X.\n\nProblem {number}.\n\nMore.\n\nMind the Answer: line.", truth, "math_dapo")


def test_all_of_gsm8k(data, shared_data, verl_dataset, tmp_path):
    assert data("gsm8k", "--local_dataset_path", shared_data / "gsm8k").exit_code == 0
    lines = [line for split in ("train", "test") for line in (shared_data / f"gsm8k/{split}.jsonl").open()]
    answers = [json.loads(line)["answer"].split()[-1] for line in lines]
    assert len(answers) == 8792
    dataset = verl_dataset(tmp_path / "data/gsm8k/train.parquet", tmp_path / "data/gsm8k/test.parquet")
    assert_full_reward(dataset, "gsm8k", answers)


def test_math_takes_the_last_box_and_drops_empty_ones(data, verl_dataset, tmp_path):
    solutions = [r"\boxed{1}, no: $\boxed{\frac{1}{2}}$.", r"$\boxed 9$.", r"\fbox{\{1,2\}}", r"\boxed{}", "None."]
    for split in ("train", "test"):
        write(tmp_path / f"raw/data/{split}-0.parquet", [{"problem": f"{split} {s}", "solution": s} for s in solutions])
    result = data("math", "--local_dataset_path", tmp_path / "raw")
    assert "dropped 4 rows: the solution marks no final answer" in result.output
    assert_full_reward(verl_dataset(tmp_path / "data/math/test.parquet"), "math", [r"\frac{1}{2}", "9", r"\{1,2\}"])


def test_geo3k_keeps_images_and_tells_rows_apart_by_them(data, verl_dataset, tmp_path):
    from PIL import Image

    def row(problem, width):
        Image.new("RGBA", (width, 4)).save(png := io.BytesIO(), "PNG")
        return {"images": [{"bytes": png.getvalue(), "path": None}], "problem": problem, "answer": r"2 \sqrt { 3 }"}

    rows = [row("<image>Find x.", 4), row("<image>Find x.", 5), row("Find y.", 6), row("<image><image>Find z.", 7)]
    for split in ("train", "validation", "test"):
        write(tmp_path / f"raw/data/{split}-0.parquet", rows)
    assert "markers and the images differ" in data("geo3k", "--local_dataset_path", tmp_path / "raw").output
    dataset = verl_dataset(tmp_path / "data/geo3k/train.parquet", processor=object())
    images = [dataset[index]["raw_prompt"][0]["content"][0]["image"] for index in range(len(dataset))]
    assert [(image.mode, image.width) for image in images] == [("RGB", 4), ("RGB", 5), ("RGB", 6)]
    assert_full_reward(dataset, "geo3k", [r"2\sqrt{3}"] * 3)


def test_dapo_and_aime_lose_their_copies_and_can_be_joined(data, verl_dataset, tmp_path):
    dapo = write(tmp_path / "dapo/data/dapo-math-17k.parquet", [dapo_row(n, str(n)) for n in range(50)] * 100)
    aime = write(tmp_path / "aime.parquet", [dapo_row(1, "025"), dapo_row(2, "000")] * 32)
    assert "dropped 4,950 rows: a repeat" in data("dapo-math-17k", "--local_dataset_path", dapo.parents[1]).output
    data("aime-2024", "--local_dataset_path", aime)
    dataset = verl_dataset(tmp_path / "data/dapo-math-17k/train.parquet", tmp_path / "data/aime-2024/test.parquet")
    assert_full_reward(dataset, "dapo", [*range(50), 25, 0])
    assert dataset[0]["raw_prompt"] == dapo_row(0, "0")["prompt"]


def test_raw_aime_gets_an_instruction_and_copies(data, verl_dataset, tmp_path):
    raw = write(tmp_path / "raw.parquet", [{"ID": "I-1", "Problem": "How many?", "Answer": 33}])
    data("aime-2024", "--local_dataset_path", raw, "--copies", 3)
    assert_full_reward(verl_dataset(tmp_path / "data/aime-2024/test.parquet"), "dapo", [33] * 3)


def test_instruction_replaces_the_wording(data, tmp_path):
    raw = write(tmp_path / "raw.parquet", [dapo_row(1, "1")])
    data("dapo-math-17k", "--local_dataset_path", raw, "--instruction", "Q: {question} {x} Answer:")
    [row] = read(tmp_path / "data/dapo-math-17k/train.parquet")
    assert row["prompt"][0]["content"] == "Q: Problem 1.\n\nMore. {x} Answer:"
    result = data("gsm8k", "--local_dataset_path", gsm8k_source(tmp_path / "raw"), "--instruction", "Box it.")
    assert read(tmp_path / "data/gsm8k/test.parquet")[0]["prompt"][0]["content"] == "test Box it."
    assert "no prompt mentions ####" in result.output


def test_a_save_to_disk_folder(data, tmp_path):
    from datasets import Dataset, DatasetDict

    splits = {name: Dataset.from_list([{"question": name, "answer": "#### 3"}]) for name in ("train", "test")}
    DatasetDict(splits).save_to_disk(tmp_path / "raw")
    data("gsm8k", "--local_dataset_path", tmp_path / "raw")
    assert pairs(tmp_path / "data/gsm8k/test.parquet") == [("test", "3")]


def test_the_source_is_never_overwritten(data, tmp_path):
    for split in ("train", "test"):
        write(tmp_path / f"{split}.parquet", [{"question": "q", "answer": "#### 1"}])
    result = data("gsm8k", "--local_dataset_path", tmp_path, "--local_save_dir", tmp_path)
    assert result.exit_code == 2 and "would replace its own source" in result.output
    assert "question" in read(tmp_path / "train.parquet")[0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_files(data, tmp_path, monkeypatch, stop):
    from verlkit.datasets import wording

    def stop_in_the_second_file(question, instruction):
        if question == "test":
            os.kill(os.getpid(), stop)
        return question

    source = gsm8k_source(tmp_path / "raw")
    data("gsm8k", "--local_dataset_path", source)
    before = {path: path.read_bytes() for path in (tmp_path / "data/gsm8k").iterdir()}
    monkeypatch.setattr(wording, "with_instruction", stop_in_the_second_file)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    assert data("gsm8k", "--local_dataset_path", source).exit_code != 0
    signal.signal(signal.SIGINT, previous)
    assert {path: path.read_bytes() for path in (tmp_path / "data/gsm8k").iterdir()} == before


def test_a_script_runs_from_a_clone_where_verlkit_is_not_installed(tmp_path):
    # -S skips the .pth file through which verlkit is installed.
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("site-packages"))
    command = [sys.executable, "-S", SCRIPTS / "gsm8k.py", "--local_dataset_path", gsm8k_source(tmp_path / "raw")]
    subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path), "PYTHONPATH": libraries}, check=True)
    assert pairs(tmp_path / "data/gsm8k/train.parquet") == [("train", "1200")]


@pytest.mark.parametrize(
    ("script", "name"),
    [("math_dataset", "math"), ("geo3k", "geo3k"), ("dapo_math_17k", "dapo-math-17k"), ("aime_2024", "aime-2024")],
)
def test_each_script_prepares_its_set(script, name):
    assert f"verlkit data {name} " in subprocess.check_output(
        [sys.executable, SCRIPTS / f"{script}.py", "-h"], text=True
    )


@pytest.mark.parametrize("name", ["gsm8k", "math", "dapo"])
@given(truth=st.lists(st.sampled_from([*"017-.,/{} $x\n=", "\\frac", "十"]), min_size=1, max_size=6).map("".join))
@example(truth="1" * 292)
@example(truth="1" * 296)
def test_accepted_truths_earn_the_real_reward(name, truth):
    scorer = SCORERS[name]
    paid = reward(scorer.data_source, RESPONSES[name] % truth, truth) == 1
    if scorer.accepts(truth):
        assert paid
    elif name == "gsm8k":  # the others also pay for some empty or broken truths, which are no answers
        assert not paid


def test_scored_sources_are_verls():
    import inspect
    import re

    from verl.utils.reward_score import default_compute_score

    body = inspect.getsource(default_compute_score).split('"""')[2]
    assert set(re.findall(r'(?<!f)"([\w/-]+)"', body)) == {*SCORED_SOURCES, "aime"}
    assert is_scored("aime-2024") and not is_scored("AIME2024")


def test_a_shared_folder_never_mixes_two_sets(data, tmp_path):
    write(tmp_path / "dapo-math-17k.parquet", [dapo_row(1, "1")])
    write(tmp_path / "aime-2024.parquet", [dapo_row(2, "2")])
    for name in ("dapo-math-17k", "aime-2024", "dapo-math-17k"):
        assert data(name, "--local_dataset_path", tmp_path, "--local_save_dir", tmp_path).exit_code == 0
    assert [truth for split in ("train", "test") for _, truth in pairs(tmp_path / f"{split}.parquet")] == ["1", "2"]
    write(tmp_path / "aime-2025.parquet", [dapo_row(3, "3")])
    assert "several tables" in data("aime-2024", "--local_dataset_path", tmp_path).output


def test_a_second_run_into_the_sources_folder(data, tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text('{"question": "q", "answer": "#### 1"}')
    assert [data("gsm8k", "--local_dataset_path", tmp_path, "-o", tmp_path).exit_code for _ in range(2)] == [0, 0]
