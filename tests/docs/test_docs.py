"""The manual against the product: links lead somewhere, and commands run, or at least parse where they cannot."""

import re
import shlex
import sys
from pathlib import Path

import click
import pytest

from tests.support.launching import ROOT, run
from verlkit.cli.main import main

PATTERNS = ("*.md", "docs/*.md", "recipes/*/README.md", "examples/**/README.md", "results/*.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
# These need no data, log or accelerator, when the script that they name is one of ours.
RUNS_ANYWHERE = re.compile(r"verlkit (list|new|plan --model|(check|plan) (recipes|my-run)/)")


def commands(page):
    blocks = re.findall(r"^```(?:bash|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [line for block in blocks for line in block.replace("\\\n", " ").splitlines() if line.strip()]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "recipes").symlink_to(ROOT / "recipes")
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    return lambda line, **variables: run(["bash", "-c", line], tmp_path, PATH=path, **variables)


@every_page
def test_links_lead_to_files_and_headings(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@every_page
def test_commands_run_or_parse(page, shell):
    for line in commands(page):
        if RUNS_ANYWHERE.match(line) or re.search(r"bash (recipes/(?!x/)[\w.-]+|my-run)/run.sh", line):
            result = shell(re.sub(r"PYTHON=\S+", "", line), DRY_RUN=1)
            assert result.returncode == 0, f"{line}\n{result.stdout}{result.stderr}"
        elif found := re.search(r"(?:^| )verlkit (\w.*)", line):
            words, command = shlex.split(found[1], comments=True), main
            while isinstance(command, click.Group):
                command = command.get_command(click.Context(command), words.pop(0))
            known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
            assert {word.partition("=")[0] for word in words if re.match(r"--?\w", word)} <= known, line
        elif found := re.match(r"python3 (data_preprocess/\S+)", line):
            assert (ROOT / found[1]).exists()


def test_the_finding_in_the_readme_is_what_the_tool_prints(shell):
    [(line, shown)] = re.findall(r"```console\n\$ (.*?)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert shell(line).stdout.startswith(shown)


def test_the_rule_of_the_extending_page_works(tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    imports = "from typing import Iterator\nfrom verlkit.check.rule import *\nfrom verlkit.cli.main import main\n"
    result = run(
        [sys.executable, "-c", f"{imports}{code}main()", "check", "--", "actor_rollout_ref.rollout.temperature=0"],
        tmp_path,
    )
    assert "warning[greedy-training]" in result.stdout
