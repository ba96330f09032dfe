import random

import pytest

from tests.rules.cases import CASES, PUBLIC
from tests.rules.support import MEGATRON, expanded, faults, job_of, target_of, verdicts
from verlkit.specs.stacks import all_stacks

ODD = [
    "0",
    "-1",
    "null",
    "''",
    "0.5",
    "1e30",
    "nan",
    "inf",
    "99999999999999999999",
    "True",
    "word",
    "[]",
    "[1,[2]]",
    "{a:1}",
]
LAUNCHES = [launch for launch, _ in (*CASES, *PUBLIC.values())]


def test_no_rule_raises_on_odd_values():
    rng = random.Random(5)
    keys = sorted({argument.lstrip("+").partition("=")[0] for launch in LAUNCHES for argument in expanded(launch)})
    keys.remove("model_engine")
    targets = [target_of(stack, is_this_machine) for stack in all_stacks() for is_this_machine in (False, True)]
    for _ in range(200):
        launch = rng.choice(LAUNCHES)
        own = [argument.lstrip("+").partition("=")[0] for argument in expanded(launch)[8:]]
        changed = {*rng.sample(keys, 3), rng.choice(own)} - {"model_engine"}
        launch += "".join(f" ++{key}={rng.choice(ODD)}" for key in sorted(changed))
        for _, _, fault in faults(job_of(launch, strict=False), rng.choice(targets)):
            assert fault.message and fault.fix, launch


@pytest.mark.parametrize("value", ["inf", "nan"])
def test_a_micro_batch_size_that_is_not_read_may_be_no_finite_number(value):
    assert job_of(f"{MEGATRON} MICRO={value}", strict=False).actor.update.samples_per_device is None


@pytest.mark.parametrize("layout", ["t*999999999", "((t*9999)*9999)*9999", "(t|)*4000t*9000"])
def test_a_pipeline_layout_is_not_written_out_beyond_its_limit(layout):
    assert verdicts(job_of(f"{MEGATRON} +OTC.pipeline_model_parallel_layout='E{layout}L'")) == ["pipeline-split"]
