"""All the rules."""

import pkgutil
from functools import cache
from importlib import import_module

from verlkit.check import rules
from verlkit.check.rule import JOB_RULES, Rule
from verlkit.check.script_rule import DEEP_RULES, FAILURE_RULES, SCRIPT_RULES, ScriptRule


@cache
def all_rules() -> tuple[Rule | ScriptRule, ...]:
    """Importing a module of rules registers them."""
    for module in pkgutil.iter_modules(rules.__path__):
        import_module(f"{rules.__name__}.{module.name}")
    return (*FAILURE_RULES, *SCRIPT_RULES, *JOB_RULES, *DEEP_RULES)


def rule_names() -> list[str]:
    return [rule.name for rule in all_rules()]
