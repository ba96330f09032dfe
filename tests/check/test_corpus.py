"""Small launchers with one fault each, their mended twins, and right ones that look wrong. Model-labelled."""

import json
from pathlib import Path

import pytest

from verlkit.catalogue import all_recipes

CORPUS = Path(__file__).with_name("corpus")
CASES = json.loads((CORPUS / "cases.json").read_text())
# The verdicts were verified on megatron-core 0.16.1. Models are known by the names of their folders.
OPTIONS = ("--env", "MODELS=/models-absent", "--stack", "ascend-megatron-0.16")


def about_the_fault(checked, case):
    return [
        finding
        for finding in checked.problems
        if any(word.lower() in f"{finding['message']} {finding['fix']}".lower() for word in case["mentions"])
    ]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_gets_its_verdict(check, case):
    checked = check(*OPTIONS, CORPUS / "cases" / f"{case['name']}.sh")
    if case["verdict"] == "clean":
        assert (checked.status, checked.problems, checked["checked"]) == (0, [], True)
    else:
        assert case["verdict"] in [finding["severity"] for finding in about_the_fault(checked, case)]
        assert checked.status == (1 if case["verdict"] == "error" else 0)
        assert all(finding["line"] and finding["source"] for finding in checked.problems)


@pytest.mark.parametrize("twin", sorted((CORPUS / "fixed").iterdir()), ids=lambda path: path.stem)
def test_mended_twin_is_clean(check, twin):
    checked = check(*OPTIONS, twin)
    assert (checked.status, checked.problems, checked["checked"]) == (0, [], True)


@pytest.mark.parametrize("recipe", all_recipes(), ids=lambda recipe: recipe.name)
def test_recipe_is_checked_without_errors(check, recipe):
    checked = check(recipe.launcher)
    assert (checked.status, checked["checked"]) == (0, True), checked.problems
