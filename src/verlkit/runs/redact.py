"""Replacing private text with placeholders that stay the same for the same text."""

import hashlib
import ipaddress
import os
import re
import string
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache, partial

from verlkit.errors import VerlkitError
from verlkit.runs.private import COMMON_WORDS, NOT_A_NAME, PUBLIC_ADDRESS, PUBLIC_HOST, RULES, WORD_START, Kind
from verlkit.runs.private_paths import home_owner, split_path
from verlkit.runs.scan import Scanner

MAX_NAMES = 20_000
_MAX_NUMBERED = 100_000  # later placeholders carry a salted hash, which needs no memory
_CACHED = 1 << 16
_SECRET = b"<secret>"
_SHORT_NAME = 4  # up to this length, a name inside an identifier is a coincidence
_MAX_WORD = 253
_WORD_CHARACTERS = f"{string.ascii_letters}{string.digits}_.+-".encode()
_WHOLE_WORD_RULES = {index for index, rule in enumerate(RULES) if rule.whole_word}

Match = Callable[[bytes, int], re.Match[bytes] | None]
Replace = Callable[[bytes], bytes]


@cache
def _rule_scanner() -> Scanner:
    return Scanner([rule.trigger for rule in RULES], with_starts=True)


class Redactor:
    """Besides applying the rules, it learns the hosts, users and secrets that they reveal.

    After `hunt_learned_names`, those are replaced wherever they stand.
    """

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, bytes], bytes] = {}
        self._counts: Counter[str] = Counter()
        self._salt = os.urandom(16)
        self._names: dict[bytes, bytes] = {}
        self._hunted = 0
        self._name_scanner: Scanner | None = None
        self._actions = self._rule_actions()

    def learn(self, kind: Kind, name: bytes) -> None:
        """Take note of a host's or a user's name."""
        self._replace(kind, name)

    def hunt_learned_names(self) -> bool:
        """Start to replace the names learned so far. False if there is no new one."""
        if len(self._names) == self._hunted:
            return False
        self._hunted = len(self._names)
        names = sorted(self._names, key=len, reverse=True)
        triggers = [_literal(name) + (rb"\b" if len(name) <= _SHORT_NAME else b"") for name in names]
        self._name_scanner = Scanner(triggers, with_starts=True, first_index=len(RULES))
        self._actions = self._rule_actions() + [(_name_matcher(name), self._names.__getitem__) for name in names]
        return True

    def redact(self, block: bytes) -> bytes:
        hits = [
            (_word_start(block, hit[0]), *hit[1:]) if hit[1] in _WHOLE_WORD_RULES else hit
            for hit in _rule_scanner().scan(block)
        ]
        if self._name_scanner:
            hits += self._name_scanner.scan(block)
        hits.sort()
        actions, parts, done = self._actions, [], 0
        for start, index, _ in hits:
            match, replace = actions[index]
            if found := match(block, start):
                begin, end = found.span(1)
                if begin >= done:
                    parts.append(block[done:begin])
                    parts.append(replace(found[1]))
                    done = end
        parts.append(block[done:])
        return b"".join(parts)

    def _rule_actions(self) -> list[tuple[Match, Replace]]:
        replacers = {rule.kind: lru_cache(_CACHED)(partial(self._replace, rule.kind)) for rule in RULES}
        return [(re.compile(rule.pattern, re.MULTILINE).match, replacers[rule.kind]) for rule in RULES]

    def _replace(self, kind: Kind, text: bytes) -> bytes:
        match kind:
            case "ip" | "ipv6":
                return self._placeholder("ip", text) if _is_private_address(kind, text) else text
            case "path":
                return self._path(text)
            case "host":
                return b",".join(map(self._host, text.split(b",")))
            case "user":
                return self._named("user", text) if _is_name(text) else text
            case "login":
                user, _, host = text.partition(b"@")
                return self._replace("user", user) + b"@" + self._host(host)
            case "secret":
                if 8 <= len(text) <= 512 and re.search(rb"\d", text) and _is_name(text):
                    self._hunt(text, _SECRET)
                return _SECRET
            case "key block":
                return re.sub(rb"(?<![^\s\-\\])[A-Za-z0-9+/=]+(?=[\s\\\"']|$)", _SECRET, text)
            case "keep":
                return text
        return self._placeholder(kind, text.lower())

    def _host(self, name: bytes) -> bytes:
        if re.fullmatch(rb"\d+(?:\.\d+){3}", name):
            return self._replace("ip", name)
        if not _is_name(name) or PUBLIC_HOST.fullmatch(name):
            return name
        placeholder = self._named("host", name)
        if re.search(rb"[\d-]", short := name.partition(b".")[0]) and _is_name(short):
            self._hunt(short, placeholder)
        return placeholder

    def _path(self, path: bytes) -> bytes:
        if owner := home_owner(path):
            self.learn("user", owner)
        private, rest = split_path(path)
        # The file's own name may hold a user's or an address. Its slashes are not the start of another path.
        rest = self.redact(rest.replace(b"/", b"\n")).replace(b"\n", b"/")
        if private.endswith(b"-packages"):
            return b"<site-packages>" + rest
        return self._placeholder("path", private) + rest if private else rest

    def _named(self, kind: Kind, name: bytes) -> bytes:
        placeholder = self._names.get(name) or self._placeholder(kind, name)
        self._hunt(name, placeholder)
        return placeholder

    def _hunt(self, name: bytes, placeholder: bytes) -> None:
        if len(name) > 1 and name.lower() not in COMMON_WORDS:
            self._names.setdefault(name, placeholder)
        if len(self._names) > MAX_NAMES:
            raise VerlkitError(f"the log names more than {MAX_NAMES} hosts, users and secrets: sanitize it in parts")

    def _placeholder(self, kind: str, text: bytes) -> bytes:
        if known := self._numbers.get((kind, text)):
            return known
        if len(self._numbers) >= _MAX_NUMBERED:
            return f"<{kind}-{hashlib.blake2s(text, key=self._salt, digest_size=6).hexdigest()}>".encode()
        self._counts[kind] += 1
        return self._numbers.setdefault((kind, text), f"<{kind}-{self._counts[kind]}>".encode())


def _word_start(block: bytes, offset: int) -> int:
    earliest = max(0, offset - _MAX_WORD)
    return earliest + len(block[earliest:offset].rstrip(_WORD_CHARACTERS))


def _is_name(text: bytes) -> bool:
    return text.lower() not in NOT_A_NAME and re.search(rb"[A-Za-z]", text) is not None


def _is_private_address(kind: Kind, text: bytes) -> bool:
    if kind == "ip":
        return not PUBLIC_ADDRESS.fullmatch(text)
    try:
        ipaddress.IPv6Address(text.decode())
    except ValueError:  # a date and a time, say
        return False
    return True


def _literal(name: bytes) -> bytes:
    return b"".join(b"\\x%02x" % byte for byte in name)


def _name_matcher(name: bytes) -> Match:
    in_placeholder = rb"(?!(?<=<)(?:ip|mac|host|user|email|path)-\w+>)"
    alone = rb"(?<!_)" if len(name) <= _SHORT_NAME else b""
    return re.compile(WORD_START + in_placeholder + alone + b"(" + re.escape(name) + rb")(?![A-Za-z0-9])").match
