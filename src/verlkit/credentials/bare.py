"""Keys that nothing names. Whatever looks random is one, unless its shape or its label shows that it is harmless."""

import re
from collections.abc import Iterator
from functools import lru_cache

from verlkit.credentials.form import Span
from verlkit.credentials.randomness import randomness

MIN_LENGTH = 16
MIN_HEX_LENGTH = 20  # a memory address has 16 digits
# How random a key is at least. The more a text is shaped like a name, the more is asked.
_MIN_BITS = 4
_MIN_BITS_IN_WORDS = 16
_MIN_BITS_IN_SHORT_SEGMENTS = 40
_MAX_CACHED_LENGTH = 300
_LABEL_REACH = 300

# A token is a run of the characters of base64, in either of its spellings.
TOKEN = re.compile(rb"[\w+/-]{%d,}" % MIN_LENGTH)

_SEGMENT = re.compile(rb"[A-Za-z0-9]+")
_UUID = rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_HEX = re.compile(rb"(?<![A-Za-z0-9])(?:%s|(?:0x|g)?[0-9a-fA-F]{%d,})(?![A-Za-z0-9])" % (_UUID, MIN_HEX_LENGTH))
_END_OF_ESCAPE = re.compile(rb"(?<=\x1b\[)\d*m|(?<=;)\d{1,2}m|(?<=\\)[nrt]|(?<=%)[0-9A-F]{2}")
_PADDING = re.compile(rb"={0,2}(?![\w=])|")

# Names of experiments and kernels are made of these, and would pass for random.
_SIZES = re.compile(
    rb"(?i:tp|pp|ep|cp|dp|sp|vpp|etp|[mg]?bs|lr|fp|bf|int|sm|gemm)\d{1,5}|\d+(?:x\d+)+|[wW]\d[aA]\d|\d{8}T\d{6}Z?"
)
_TWO_FOR_TO = re.compile(rb"(?<=[a-z]{3})2(?=[a-z]{3})")  # uid2score
_CAMEL_CASE = re.compile(rb"[A-Z]{0,5}(?:[A-Z][a-z]{2,}){3,}")
_HARMLESS_TOKEN = re.compile(
    rb"_Z[A-Z\d]\w*[a-z]{4}\w*"  # a mangled C++ name
    rb"|raysubmit_\w+|(?i:abcdefghijklmnop)\w*"
    rb"|[A-Za-z0-9]{6}[A-Z][a-z]{3}\w*(?:Dict|Worker)_\d+"  # verl puts six random characters before a worker's name
)
_HARMLESS_HEX = re.compile(
    rb"(?:0x|g)?\d+|0x[0-9a-fA-F]{1,32}|g[0-9a-f]{40}"  # a number; the commit in a version
    rb"|[0-9a-f]{56}|(?:[0-9a-f]{8}){3,6}[0-9a-f]{2,6}000000"  # Ray's IDs: a node's, and those that end in a job's
    rb"|[0-9a-f]*(?:f{8}|0{8})[0-9a-f]*"
)
_LABEL = re.compile(
    rb"(?:(?:(?<![a-z])(?:commits?|sha\d*(?:sum)?|md5(?:sum)?|blake\w*|crc\d*|hash(?:es)?|checksums?|digest|etag|oid"
    rb"|rev|revision|git|head|version|checkout|reset --hard|fingerprint|snapshots|blobs?|tree|resolve|blame|changeset"
    rb"|(?:[gu]u?)?ids?|request|req|(?:chat)?cmpl|trace|span|job|task|actor|worker|node|container|containerd|docker"
    rb"|pods?|namespace|group|objectref|kernel|[gn]pu|mig)|(?:actor|node|task|worker|job|request|trace)id)"
    rb"(?:[\W_]+(?:is|was|of|at|to|now|for|name|hex|array|mismatch|expected|got|but|actual|and|vs))*"
    rb"[\W_]{0,24}|(?:github\.com|hf:/)/[\w./-]+@|\.git@|/compare/)$"
)
_LABEL_OF_BASE64 = re.compile(rb"(?:sha\d+|md5|hash|checksum|digest|etag|h1|ssh-rsa|ssh-ed25519|request.?id)\W{1,4}$")
_EARLIER_IDS = re.compile(rb"\x1b\[[\d;]*m|[0-9a-f-]{%d,}" % MIN_HEX_LENGTH)
_NOT_A_LABEL = re.compile(rb"(?:key|secret|token|access|session|app|client)[\W_]?id\W*$")
# The output of sha256sum, and the name of a cached file or of a compiled operator.
_NAMES_A_FILE = re.compile(rb" [ *][\w./-]*[./]\w|\.(?:py|so|o|json|bin|lock|arrow|incomplete|cubin|ptx|metadata)\b")
_INSIDE_A_NAME = re.compile(rb"(?<=\w_)[0-9a-f]+_\w")


def bare_keys(text: bytes, start: int) -> Iterator[Span]:
    """The keys in the token at `start`."""
    escape = _END_OF_ESCAPE.match(text, start)
    token = TOKEN.match(text, escape.end() if escape else start)
    if not token:
        return
    find_parts = _cached_random_parts if len(token[0]) <= _MAX_CACHED_LENGTH else _random_parts
    for part_start, part_end in find_parts(token[0]):
        key_start = token.start() + part_start
        key_end = token.start() + part_end
        if not _is_labelled_harmless(text, key_start, key_end):
            padding = _PADDING.match(text, key_end)
            yield key_start, padding.end() if padding else key_end


def looks_random(text: bytes) -> bool:
    return _bits(text) >= _MIN_BITS


def _bits(text: bytes) -> float:
    segments = _SEGMENT.findall(_TWO_FOR_TO.sub(b"", _SIZES.sub(b"", text)))
    return randomness(b"_".join(segments))


def _random_parts(token: bytes) -> tuple[Span, ...]:
    if _HARMLESS_TOKEN.fullmatch(token):
        return ()
    parts: list[Span] = []
    position = 0
    for number in _HEX.finditer(token):
        parts += _random_text(token, position, number.start())
        if not _HARMLESS_HEX.fullmatch(number[0]):
            parts.append(number.span())
        position = number.end()
    parts += _random_text(token, position, len(token))
    return tuple(parts)


_cached_random_parts = lru_cache(1 << 14)(_random_parts)


def _random_text(token: bytes, start: int, end: int) -> list[Span]:
    """A key may have separators of its own, or may be one segment of a name or a path."""
    segments = list(_SEGMENT.finditer(token, start, end))
    first, last = 0, len(segments) - 1
    while first <= last and _is_word(segments[first][0]):
        first += 1
    while first <= last and _is_word(segments[last][0]):
        last -= 1
    if first > last:
        return []
    key_start = start if first == 0 else segments[first].start()
    key_end = end if last == len(segments) - 1 else segments[last].end()
    if first < last and _is_key_with_separators(token[key_start:key_end]):
        return [(key_start, key_end)]
    return [segment.span() for segment in segments if _is_key(segment[0])]


def _is_word(segment: bytes) -> bool:
    return len(segment) >= 4 and randomness(segment) < -max(3, 0.7 * len(segment))


def _is_key(segment: bytes) -> bool:
    if len(segment) < MIN_LENGTH or len(set(segment)) < 8:
        return False
    if re.fullmatch(rb"(?:0x)?[0-9a-fA-F]+|\d+[A-Za-z]{1,5}", segment):  # too short for a hex key, or a quantity
        return False
    if _CAMEL_CASE.fullmatch(segment):
        return _bits(segment) >= _MIN_BITS_IN_WORDS
    return looks_random(segment)


def _is_key_with_separators(text: bytes) -> bool:
    """Names of runs and pods end in a few random characters too, but have many separators and a single case."""
    segments = _SEGMENT.findall(text)
    if len(text) < MIN_LENGTH + 4 or max(map(len, segments)) < 4:
        return False
    if text.islower() and text.count(b"_") >= 3:  # a run's name; keys that come in groups use hyphens
        return False
    if text.islower() or len(text) < 5 * len(segments):
        return _bits(b"".join(segments)) >= _MIN_BITS_IN_SHORT_SEGMENTS
    return _bits(text) >= _MIN_BITS_IN_WORDS


def _is_labelled_harmless(text: bytes, start: int, end: int) -> bool:
    before = text[max(0, start - _LABEL_REACH) : start].rpartition(b"\n")[2].lower()
    if not _HEX.fullmatch(text, start, end):
        return bool(_LABEL_OF_BASE64.search(before[-30:]))
    if _NAMES_A_FILE.match(text, end) or _INSIDE_A_NAME.match(text, start):
        return True
    label = _EARLIER_IDS.sub(b"", before)[-80:]  # one label serves a list of IDs
    return bool(_LABEL.search(label)) and not _NOT_A_LABEL.search(label)
