"""Values that are given under a secret's name, as in API_KEY=..., "password": "..." or --token ..."""

import re
import string
from collections.abc import Iterator

from verlkit.credentials.bare import looks_random
from verlkit.credentials.form import COLOUR, Span, run_start
from verlkit.secret_names import NAME_TRIGGER, SecretKind, secret_kind

# For Python and for Hyperscan: the end of a name that may be a secret's, and the first character of what follows.
AFTER_NAME = rb"""(?:\\{0,3}["']\]?)?[ \t:=,>\x1b\xef]"""
NAME_END = b"(?:%s)%s" % (NAME_TRIGGER.encode(), AFTER_NAME)

MAX_NAME = 200
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_.-".encode()
_NAME = re.compile(rb"(?:(?<=\x1b\[)\d*m|(?<=;)\d+m|(?<=\\)[nrt])?+([\w.-]{1,%d})" % MAX_NAME)
_WORD_BEFORE = re.compile(rb"([A-Za-z]+) $")
_SEPARATOR = re.compile(
    rb"""%s(?:\\{0,3}["']\]?)?(?:"""
    rb"(?P<equals>:[-=](?! )|(?:: ?str)? {0,40}=>?(?!=))[ \t]{0,40}"
    rb"|(?P<colon> {0,40}(?::(?![:+?])|\xef\xbc\x9a)| (?:is|was):| ?->| \|)[ \t]{0,40}"
    rb"""|(?P<comma>(?<=["']), ?(?=["']))"""
    rb"|(?P<tag>>(?=[^<\n(]{1,200}</))"
    rb"|(?P<space>(?: (?:is|was|to))?[ \t]{1,40})"
    rb")%s" % (COLOUR, COLOUR)
)

# A shell word, or a value in Python, JSON or YAML. Quotes may be nested, and escaped. What a key has beyond
# 1,000 characters is found because it is random.
_VALUE = re.compile(
    rb"""(?:[bfru](?=["']))?(?:\\{0,3}["']){0,4}+"""
    rb"""((?<=")(?:[^"\\\r\n]|\\[^"\\\r\n]){1,999}+(?=\\*")|(?<=')[^'\r\n]{1,999}+(?=')"""
    rb"""|\[\\?["']\w[^\]\r\n]{0,999}\]"""
    rb"""|(?:[^\s"'\\\x1b]|\\[!#$&(); ]){0,999}[^\s"'\\\x1b,;)}\]])"""
)
_NO_VALUE = re.compile(  # a placeholder or a variable, or:
    rb"<[^<>]{1,40}>(?:\W|$)|\$[{(]|\$(?:[A-Z_][A-Z_\d]*|[a-z_]+|\d)$|\{\{|\{[\w.]*(?:$|\}\W)|%s$"
    rb"|[=,]|[\W_]+$|\w{0,8}\*{3}|[xX]+$"  # an operator, or a value that is masked already
    rb"|np\.|-?\d+\.\d+(?:e[+-]?\d+)?$|-?\d{1,3}$"  # a metric
    rb"|(?i:none|null|nan|true|false|yes|no|empty|dummy|unset|disabled|bearer|basic|str|optional(?:\[.*)?)$"
)
# A traceback shows lines of source code.
_CODE = re.compile(
    rb"(?:self|cls|args|cfg|config|os|settings)\.[A-Za-z_]|[a-z_][a-z_.]*(?:\($|[(\[](?:[a-z_.:-]*|-?\d)(?:$|[,)\]]))"
)
_COMPLAINT = re.compile(
    rb"(?i:invalid|incorrect|wrong|required|missing|expired|not|must|cannot|is|too|please|permission|authentication"
    rb"|error|failed|the|an?)$"
)
_MORE_WORDS = re.compile(rb"(?: [A-Za-z]+\d*){1,11}(?=[ \t]*\r?$)", re.MULTILINE)
_SENTENCE_GOES_ON = re.compile(rb"(?: [a-z]+\b){2}")
_WORD_AND_DIGITS = re.compile(rb"[A-Za-z]{2,}[!@#$%^&*]?\d{3,}[!@#$%^&*]*")


def value_at(text: bytes, start: int) -> Span | None:
    """The value that starts here, without its quotes. None for a placeholder, a variable and the like."""
    value = _VALUE.match(text, start)
    if not value or _NO_VALUE.match(value[1]):
        return None
    return value.span(1)


def looks_made_up(value: bytes) -> bool:
    """Whether a value is more like a key or a password than like a word, a number or a name in a program."""
    if len(value) < 8 or not value.isascii() or b" " in value or not re.search(rb"[A-Za-z]", value):
        return False
    if _WORD_AND_DIGITS.fullmatch(value) or re.fullmatch(rb"[0-9a-f]{12,}", value):
        return True
    return any(len(part) >= 8 and looks_random(part) for part in re.findall(rb"[\w+!@#$%^&*-]+", value))


def named_values(text: bytes, trigger_end: int) -> Iterator[Span]:
    """The secret after the name for which NAME_END has matched."""
    name_end = run_start(text, trigger_end - 1, b"\\\"']", 5)
    name_match = _NAME.match(text, run_start(text, name_end, _NAME_CHARACTERS, MAX_NAME))
    if not name_match:
        return
    name = name_match[1].decode()
    kind = secret_kind(name)
    separator = _SEPARATOR.match(text, name_match.end())
    if not kind or not separator:
        return
    span = value_at(text, separator.end())
    if not span:
        return

    start, end = span
    value = text[start:end]
    is_quoted = start > separator.end()
    how = separator.lastgroup
    before = text[max(0, name_match.start() - 20) : name_match.start()]
    is_statement = how == "equals" and separator[0].endswith(b" ")  # of a program, or a line of an INI file
    if kind == "ambiguous" and how in ("equals", "colon") and not is_statement:
        kind = _kind_in_context(name, before, how)

    if is_statement and _is_program_text(kind, value, is_quoted):
        return
    if how == "tag":
        yield separator.end(), text.index(b"</", separator.end())
    elif how in ("space", "comma"):
        if _is_given_in_words(name, kind, value):
            yield span
    elif _is_secret_value(name, kind, value, is_quoted):
        is_prose = how == "colon" and not is_quoted and value.isalpha()
        yield from _secret_in_prose(text, span, name) if is_prose else [span]


def _kind_in_context(name: str, before: bytes, how: str) -> SecretKind | None:
    is_override = how == "equals" and ("." in name or name.startswith("-"))
    if is_override:
        return "key"
    word = _WORD_BEFORE.search(before)
    if word and secret_kind(f"{word[1].decode().lower()}_{name}") == "key":  # "API key: ..."
        return "key"
    return "ambiguous"


def _is_program_text(kind: SecretKind | None, value: bytes, is_quoted: bool) -> bool:
    """An expression, or a constant that names a field, as in METADATA_KEY = "content_metadata"."""
    if is_quoted:
        return kind != "password" and bool(re.fullmatch(rb"[a-z]*(?:_[a-z]+)+", value))
    return bool(re.match(rb"[\[{(]|[A-Za-z_]\w*(?:\.[A-Za-z_]|[(\[])|[a-z]*(?:_[a-z]+)+$", value))


def _is_given_in_words(name: str, kind: SecretKind | None, value: bytes) -> bool:
    """After a space, an option has its value. In a sentence, the next word may be anything."""
    if value.startswith(b"-"):
        return False
    if name.startswith("-"):
        return len(value) >= 4 and not value.startswith((b"/", b"./", b"~/"))
    if kind == "password" and re.fullmatch(rb"(?=.*\d)[^/.:]{6,}", value):
        return True
    return looks_made_up(value)


def _is_secret_value(name: str, kind: SecretKind | None, value: bytes, is_quoted: bool) -> bool:
    own_name = name.rpartition(".")[2]
    if own_name.lower() == "pwd" and value.startswith((b"/", b"~")):
        return False
    if own_name.lower().endswith(("authorization", "cookie")):  # headers have forms of their own
        return looks_made_up(value)
    if not is_quoted and not own_name.isupper() and (_CODE.match(value) or _is_passed_on(own_name, value)):
        return False
    if kind == "ambiguous":
        return looks_made_up(value)
    return kind == "password" or not re.fullmatch(rb"-?\d{1,7}", value)


def _is_passed_on(name: str, value: bytes) -> bool:
    """As in f(api_key=api_key) or f(api_key=OPENAI_API_KEY)."""
    if not re.fullmatch(rb"[a-z_]+|[A-Z_]+", value):
        return False
    return value.decode().lower().endswith(name.strip("_").lower())


def _secret_in_prose(text: bytes, span: Span, name: str) -> Iterator[Span]:
    """A word after a colon is the secret, or starts a passphrase, or starts a sentence about the secret."""
    start, end = span
    if _COMPLAINT.match(text[start:end]):
        return
    if "pass" in name.lower():
        more_words = _MORE_WORDS.match(text, end)
        yield start, more_words.end() if more_words else end
    elif looks_made_up(text[start:end]) or not _SENTENCE_GOES_ON.match(text, end):
        yield span
