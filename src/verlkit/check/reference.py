"""The reference page, made of the rules' docstrings."""

import inspect
import sys
from itertools import groupby

from verlkit.check.registry import all_rules

INTRODUCTION = """\
# Rules

Every rule of [`verlkit check`](check.md), with its usual severity. A rule may lower or raise that for one finding.
This page is generated from the rules' docstrings by `python -m verlkit.cli.rule_page docs/rules.md`.
"""


def reference_page() -> str:
    parts = [INTRODUCTION]
    rules = sorted(all_rules(), key=lambda rule: rule.check.__module__)
    for module, members in groupby(rules, key=lambda rule: rule.check.__module__):
        topic = list(members)
        title = module.rpartition(".")[2].replace("_", " ").capitalize()
        summary = (inspect.getdoc(sys.modules[module]) or "").partition("\n\n")[0]
        parts.append(f"## {title}\n\n{summary}\n")
        parts += [f"### {rule.name}\n\n*{rule.severity}.* {inspect.getdoc(rule.check)}\n" for rule in topic]
    return "\n".join(parts)
