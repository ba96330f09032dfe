"""`verlkit check` on a job's data files."""

import subprocess
import sys

import pytest

from tests.datasets.rows import verl_row, verl_rows, write
from verlkit.check.rule import JOB_RULES, Fault, Target
from verlkit.check.rules import data as rules
from verlkit.job.load import job_from_arguments
from verlkit.specs.devices import find_device
from verlkit.specs.stacks import find_stack

BASE = ["data.train_files=train.parquet", "data.val_files=test.parquet", "data.train_batch_size=8"]


@pytest.fixture
def check(tmp_path):
    write(tmp_path / "train.parquet", verl_rows(20))
    write(tmp_path / "test.parquet", verl_rows(2))

    def run(*overrides, preflight=False):
        job = job_from_arguments([*BASE, *overrides], {}, tmp_path)
        target = Target(find_stack(), find_device(), preflight)
        return {
            rule.name if isinstance(found, Fault) else "skipped": found
            for rule in JOB_RULES
            if rule.check.__module__ == rules.__name__
            for found in rule.check(job, target)
        }

    return run


def test_missing_files(check):
    assert not check(preflight=True)
    assert check("data.train_files=/absent.parquet").keys() == {"skipped"}
    assert check("data.train_files=/absent.parquet", preflight=True).keys() == {"data-file"}
    assert check("data.train_files='hdfs://a/b.parquet'", preflight=True).keys() == {"skipped"}
    assert "$HOME" in check("data.train_files='~/train.parquet'")["data-file"].fix


def test_rows_and_epochs(check):
    assert "20 rows" in check("data.train_batch_size=32")["data-rows"].message
    assert not check("data.train_batch_size=22", "data.train_files='t*.parquet'")
    assert check("data.train_batch_size=32", "data.train_files=[train.parquet,/absent.parquet]").keys() == {"skipped"}
    assert not check("trainer.total_epochs=3", "trainer.total_training_steps=6")
    short = check("trainer.total_epochs=3", "trainer.total_training_steps=7")["data-rows"]
    assert "ends at step 6 of 7" in short.message and "total_epochs=4" in short.fix
    assert check("trainer.total_epochs=3", "trainer.total_training_steps=6", "data.train_max_samples=8")


def test_scorers_matter_only_where_they_are_used(check, tmp_path):
    write(tmp_path / "test.parquet", [verl_row(source="gsm8k"), verl_row(truth="1/2")])
    assert check().keys() == {"data-source", "ground-truth"}
    assert not check("reward.custom_reward_function.path=mine.py")
    assert not check("reward.reward_model.enable=True")
    assert not check("trainer.val_before_train=False")


def test_schema(check):
    assert check("data.prompt_key=messages").keys() == {"data-schema"}
    assert check("data.train_files=.").keys() == {"data-schema"}
    assert check("data.prompt_key=messages", "data.custom_cls.path=mine.py").keys() == {"skipped"}


def test_files_that_verl_cannot_join(check, tmp_path, verl_dataset):
    paths = [write(tmp_path / f"{i}.parquet", verl_rows(8, extra_info={"index": i})) for i in (1, "a")]
    assert "extra_info.index" in check("data.train_files=[1.parquet,a.parquet]")["data-schema"].message
    with pytest.raises(ValueError, match="can't be aligned"):
        verl_dataset(*paths)


def test_without_pyarrow_files_are_skipped(check, monkeypatch):
    monkeypatch.setattr(rules, "find_spec", lambda name: None)
    assert "pyarrow" in check("data.train_batch_size=32", preflight=True)["skipped"].reason


def test_nothing_heavy_is_imported_without_files(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "verlkit", "check", "--", *BASE]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "train.parquet" in result.stdout and "pyarrow" not in result.stderr
