"""`${...}` on plain dicts, with OmegaConf's own grammar."""

import re
import time
from collections.abc import Mapping
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import grammar_parser
from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_visitor import GrammarVisitor

MISSING = "???"
ABSENT: Any = object()
MAX_DEPTH = 40
MAX_STEPS = 100_000

KeyPath = tuple[str, ...]

# Nearly all of verl's own interpolations have this form. Only the default then needs the parser.
_PLAIN_SELECT = re.compile(r"\$\{oc\.select:([\w.]+)(?:,([\w.-]+|\[\]))?\}")


class InterpolationError(Exception):
    pass


class Resolver:
    def __init__(self, tree: dict[str, Any], environment: Mapping[str, str], directory: Path) -> None:
        self.tree, self.environment, self.directory = tree, environment, directory
        self.sources: dict[KeyPath, set[KeyPath]] = {}  # key -> the keys that its value was made from
        self.opaque: set[KeyPath] = set()  # keys made by a resolver that is not modelled here
        self._open: list[KeyPath] = []
        self._steps = 0

    def select(self, path: KeyPath) -> Any:
        """The resolved value at `path`, or ABSENT."""
        for reader in self._open:
            self.sources.setdefault(reader, set()).add(path)
        node: Any = self.tree
        for depth, part in enumerate(path, 1):
            if (node := child(node, part)) is ABSENT:
                return ABSENT
            if is_interpolation(node):
                node = self.resolve(node, path[:depth])
                for rest in path[depth:]:
                    node = child(node, rest)
                return node
        return self.resolve(node, path)

    def resolve(self, node: Any, path: KeyPath) -> Any:
        """A copy of `node`, which lies at `path`, without interpolations."""
        if isinstance(node, dict):
            return {key: self.resolve(value, (*path, str(key))) for key, value in node.items()}
        if isinstance(node, list):
            return [self.resolve(value, (*path, str(index))) for index, value in enumerate(node)]
        if not is_interpolation(node):
            return node
        self._steps = self._steps + 1 if self._open else 0
        if path in self._open:
            raise InterpolationError(f"{'.'.join(path)} refers to itself")
        if len(self._open) > MAX_DEPTH or self._steps > MAX_STEPS:
            raise InterpolationError(f"references nest deeper than {MAX_DEPTH} or number more than {MAX_STEPS}")
        self._open.append(path)
        try:
            if plain := _PLAIN_SELECT.fullmatch(node):
                return self._call("oc.select", (plain[1], copy(_literal(plain[2] or "null"))))
            return self._evaluate(node)
        finally:
            self._open.pop()

    def _evaluate(self, text: str) -> Any:
        visitor = GrammarVisitor(
            lambda key, _: self._reference(key), lambda name, args, args_str: self._call(name, args), memo=None
        )
        try:
            return visitor.visit(_parse(text))
        except OmegaConfBaseException as error:
            raise InterpolationError(f"{text} is not a valid interpolation: {error}".splitlines()[0]) from error

    def _path(self, key: str) -> KeyPath:
        levels_up = len(key) - len(key.lstrip("."))
        return (*(self._open[-1][:-levels_up] if levels_up else ()), *re.findall(r"[^.\[\]]+", key))

    def _reference(self, key: str) -> Any:
        if (value := self.select(self._path(key))) is ABSENT or value == MISSING:
            raise InterpolationError(f"${{{key}}} names no config key that has a value")
        return value

    def _call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        first, *rest = arguments or ("",)
        match name:
            case "oc.select":
                value = self.select(self._path(str(first)))
                return next(iter(rest), None) if value is ABSENT or value == MISSING else value
            case "oc.env" if str(first) in self.environment:
                return self.environment[str(first)]
            case "oc.env" if rest:
                return None if rest[0] is None else str(rest[0])
            case "oc.env":
                raise InterpolationError(f"the environment variable {first} is not set")
            case "now":
                return time.strftime(str(first))
            case "hydra" if first == "runtime.cwd":
                return str(self.directory)
            case "hydra" | "python_version" | "oc.decode" | "oc.create" | "oc.dict.keys" | "oc.dict.values":
                self.opaque.update(self._open)
                return None
        raise InterpolationError(f"neither Hydra nor verl has a resolver called {name!r}")


def is_interpolation(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def followed_key(value: Any) -> str | None:
    """The key whose value this is, as in `${key}` or `${oc.select:key,default}`."""
    match = re.fullmatch(r"\$\{(?:oc\.select:)?(\w[\w.]*)(?:,.*)?\}", value) if isinstance(value, str) else None
    return match[1] if match else None


def child(node: Any, part: str) -> Any:
    if isinstance(node, dict):
        return node.get(part, ABSENT)
    if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
        return node[int(part)]
    return ABSENT


def raw_value(tree: Any, key: str) -> Any:
    """The value at a dotted key, with interpolations left as they are; or ABSENT."""
    for part in key.split("."):
        tree = child(tree, part)
    return tree


_parse = cache(grammar_parser.parse)


@cache
def _literal(text: str) -> Any:
    tree = grammar_parser.parse(text, parser_rule="singleElement", lexer_mode="VALUE_MODE")
    return GrammarVisitor(lambda key, memo: None, lambda: None, memo=None).visit(tree)
