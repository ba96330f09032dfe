"""Replacing private text with placeholders that stay the same for the same text."""

import hashlib
import ipaddress
import os
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

from verlkit.credentials.form import HIDDEN, WORD_START, run_start
from verlkit.errors import VerlkitError
from verlkit.runs.private import COMMON_WORDS, NOT_A_NAME, PRIVATE_IPV4, PUBLIC_HOST, RULES, Kind
from verlkit.runs.private_paths import home_owner, private_length
from verlkit.runs.scan import Hit, Scanner
from verlkit.runs.secret_scan import remove_secrets

MAX_NAMES = 20_000
_MAX_NUMBERED = 100_000  # later placeholders carry a salted hash, which needs no memory
_CACHED = 1 << 14
_SHORT_NAME = 4  # up to this length, a name inside an identifier is a coincidence
_MAX_WORD = 253
_WORD_CHARACTERS = f"{string.ascii_letters}{string.digits}_.+-".encode()
_FREQUENT_TRIGGERS = {
    index: rule.trigger for index, rule in enumerate(RULES) if rule.kind in ("path", "ip") and not rule.whole_word
}

Match = Callable[[bytes, int], re.Match[bytes] | None]
Replace = Callable[[bytes], tuple[bytes, int]]  # the replacement, and how much of the text it stands for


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
        self._frequent = Scanner(_FREQUENT_TRIGGERS, with_starts=True)
        self._folder = lru_cache(_CACHED)(self._replace_folder)
        self._actions = self._rule_actions()

    def host(self, name: bytes) -> bytes:
        """Learn a host's name, and give its placeholder."""
        if not _is_name(name) or PUBLIC_HOST.fullmatch(name):
            return self._ip(name)
        placeholder = self._named("host", name)
        if re.search(rb"[\d-]", short := name.partition(b".")[0]) and _is_name(short):
            self._hunt(short, placeholder)
        return placeholder

    def user(self, name: bytes) -> bytes:
        """Learn a user's name, and give its placeholder."""
        return self._named("user", name) if _is_name(name) else name

    def hunt_learned_names(self) -> bool:
        """Start to replace the names learned so far. False if there is no new one."""
        if len(self._names) == self._hunted:
            return False
        self._hunted = len(self._names)
        names = sorted(self._names, key=len, reverse=True)
        triggers = [_literal(name) + (rb"\b" if len(name) <= _SHORT_NAME else b"") for name in names]
        self._frequent = Scanner(_FREQUENT_TRIGGERS | dict(enumerate(triggers, len(RULES))), with_starts=True)
        replace = _replacing_all(self._names.__getitem__)
        self._actions[len(RULES) :] = [(_name_matcher(name), replace) for name in names]
        return True

    def redact(self, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Each block, and what it becomes.

        Hyperscan needs the interpreter only at a hit, so a thread reads ahead and removes the secrets.
        """

        def read_ahead() -> tuple[bytes, bytes, set[bytes]]:
            block = next(blocks, b"")
            return block, *remove_secrets(block)

        with ThreadPoolExecutor(1) as reader:
            block, cleared, secrets = read_ahead()
            while block:
                ahead = reader.submit(read_ahead)
                for secret in secrets:
                    self._learn_secret(secret)
                yield block, self._apply(cleared, _rare_hits(cleared) + self._frequent.scan(cleared))
                block, cleared, secrets = ahead.result()

    def _apply(self, block: bytes, hits: list[Hit]) -> bytes:
        hits.sort()
        actions, parts = self._actions, []
        replaced_from = done = 0
        for start, index, trigger_end in hits:
            if trigger_end <= done and start >= replaced_from:
                continue
            match, replace = actions[index]
            if (found := match(block, start)) and (begin := found.start(1)) >= done:
                replacement, length = replace(found[1])
                parts.append(block[done:begin])
                parts.append(replacement)
                replaced_from, done = begin, begin + length
        parts.append(block[done:])
        return b"".join(parts)

    def _rule_actions(self) -> list[tuple[Match, Replace]]:
        whole: dict[Kind, Callable[[bytes], bytes]] = {
            "keep": bytes,
            "email": lambda address: self._placeholder("email", address.lower()),
            "mac": lambda address: self._placeholder("mac", address.lower()),
            "login": self._login,
            "ip": self._ip,
            "ipv6": self._ipv6,
            "host": lambda names: b",".join(map(self.host, names.split(b","))),
            "user": self.user,
        }
        replacers: dict[Kind, Replace] = {kind: _replacing_all(replace) for kind, replace in whole.items()}
        replacers["path"] = lru_cache(_CACHED)(self._path)
        return [(re.compile(rule.pattern, re.MULTILINE).match, replacers[rule.kind]) for rule in RULES]

    def _learn_secret(self, secret: bytes) -> None:
        """A plain word is not hunted: it would be replaced in ordinary text too."""
        is_unusual = re.search(rb"[\d!@#$%^&*]|[a-z][A-Z]", secret)
        if 6 <= len(secret) <= 512 and is_unusual and _is_name(secret):
            self._hunt(secret, HIDDEN.encode())

    def _login(self, text: bytes) -> bytes:
        user, _, host = text.partition(b"@")
        return self.user(user) + b"@" + self.host(host)

    def _ip(self, text: bytes) -> bytes:
        return self._placeholder("ip", text) if PRIVATE_IPV4.fullmatch(text) else text

    def _ipv6(self, text: bytes) -> bytes:
        try:
            return self._placeholder("ip", ipaddress.IPv6Address(text.decode()).packed)
        except ValueError:  # a date and a time, say
            return text

    def _path(self, path: bytes) -> tuple[bytes, int]:
        """The rest of the path is left to the other rules: a file's name may hold a user's, or an address."""
        length = private_length(path)
        return self._folder(path[:length]), length

    def _replace_folder(self, folder: bytes) -> bytes:
        if owner := home_owner(folder):
            self.user(owner)
        if folder.endswith(b"-packages"):
            return b"<site-packages>"
        return self._placeholder("path", folder) if folder else b""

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


@cache
def _rare_scanner() -> Scanner:
    triggers = {index: rule.trigger for index, rule in enumerate(RULES) if index not in _FREQUENT_TRIGGERS}
    return Scanner(triggers, with_starts=True)


def _rare_hits(block: bytes) -> list[Hit]:
    return [
        (run_start(block, start, _WORD_CHARACTERS, _MAX_WORD) if RULES[index].whole_word else start, index, end)
        for start, index, end in _rare_scanner().scan(block)
    ]


def _is_name(text: bytes) -> bool:
    return text.lower() not in NOT_A_NAME and re.search(rb"[A-Za-z]", text) is not None


def _replacing_all(replace: Callable[[bytes], bytes]) -> Replace:
    return lru_cache(_CACHED)(lambda text: (replace(text), len(text)))


def _literal(name: bytes) -> bytes:
    return b"".join(b"\\x%02x" % byte for byte in name)


def _name_matcher(name: bytes) -> Match:
    in_placeholder = rb"(?!(?<=<)(?:ip|mac|host|user|email|path)-\w+>)"
    alone = rb"(?<!_)" if len(name) <= _SHORT_NAME else b""
    return re.compile(WORD_START + in_placeholder + alone + b"(" + re.escape(name) + rb")(?![A-Za-z0-9])").match
