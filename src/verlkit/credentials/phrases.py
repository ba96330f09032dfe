"""Credentials that their surroundings give away: URLs, headers, calls, SQL, Chinese labels and key files."""

import re
import string
from collections.abc import Iterator

from verlkit.credentials.form import COLOUR, WORD_START, Form, Span, pattern_form, run_start
from verlkit.credentials.named import looks_made_up, value_at

MAX_KEY_FILE_BYTES = 16_000

_QUOTE = rb"""(?:\\?["']){0,4}+"""
_IS = rb"""\\?["']?\]? {0,8}(?::|=>?)[ \t]{0,40}""" + COLOUR + _QUOTE
_KEY_FILE = re.compile(
    rb"-----BEGIN [A-Z ]+-----((?s:.{0,%d}?)(?=-----END)|.*(?:\n.*[A-Za-z0-9+/]{40}.*)*)" % MAX_KEY_FILE_BYTES
)
_KEY_MATERIAL = re.compile(rb"""(?:(?<![^\s-])|(?<=\\n))[A-Za-z0-9+/=]+(?=[\s\\"']|$)""")
# With these, a key that is short or was chosen by hand is found too.
_PREFIX = rb"hf_|gh[pousr]_|github_pat_|glpat-|sk-|sk_live_|xox[abprs]-|wandb_v1_|pypi-|npm_|AKIA|ASIA|AIza|LTAI|eyJ"
_CHINESE_LABEL = "(?:密码|密碼|密钥|密鑰|秘钥|私钥|口令|令牌|凭证|凭据|授权码|访问码|提取码)".encode()
# Up to eight Chinese characters, such as 是 or 改成了, or signs such as a colon; but no comma or full stop.
_CHINESE_LINK = rb"(?:[\xe4-\xe9][\x80-\xbf]{2}|[ :=*]|%s|\([\w ]{1,20}\)|%s[\w ]{1,20}%s|(?i:id|ak|sk)\b){0,8}+" % (
    "\N{FULLWIDTH COLON}|\N{FULLWIDTH EQUALS SIGN}|“|「|【".encode(),
    "\N{FULLWIDTH LEFT PARENTHESIS}".encode(),
    "\N{FULLWIDTH RIGHT PARENTHESIS}".encode(),
)
_LOGIN_CHARACTERS = f"{string.ascii_letters}{string.digits}_.:!#$%^&*+~@-".encode()
_LOGIN = re.compile(rb"([A-Za-z][\w.-]*:[^\s@/]\S{3,})@(?:tcp\(|[\w.-]+:\d{2,5}\b|\d+\.\d+\.\d+\.\d)")


def _key_file(text: bytes, start: int) -> Iterator[Span]:
    """Each line may have a prefix of Ray's, which stays."""
    body = _KEY_FILE.match(text, start)
    if body:
        for material in _KEY_MATERIAL.finditer(text, body.start(1), body.end(1)):
            yield material.span()


def _login_without_scheme(text: bytes, at_sign: int) -> Iterator[Span]:
    """user:password@host:port, as a proxy or a database is often written."""
    login = _LOGIN.match(text, run_start(text, at_sign, _LOGIN_CHARACTERS, 200))
    if login and _is_filled_in(login[1]):
        yield login.span(1)


def _value_after(trigger: bytes, lead: bytes) -> Form:
    def find(text: bytes, start: int) -> Iterator[Span]:
        found = re.compile(lead).match(text, start)
        span = value_at(text, found.end()) if found else None
        if span:
            yield span

    return Form(trigger, find)


def _is_filled_in(text: bytes) -> bool:
    """The last part of user:password is neither a variable nor a placeholder."""
    password = text.rpartition(b":")[2]
    return not re.fullmatch(rb"<secret>|\$\{?\w+\}?|\*+", password)


def _is_key_after_prefix(key: bytes) -> bool:
    rest = re.sub(_PREFIX, b"", key, count=1)
    return rest.isdigit() or looks_made_up(rest)


PHRASE_FORMS = [
    Form(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY", _key_file),
    pattern_form(
        rb"(?:%s)[\w-]{8}" % _PREFIX,
        WORD_START + rb"(?<![\w.]-)((?:%s)[\w-]{8,999}(?:\.[\w-]{8,999}){0,4})" % _PREFIX,
        _is_key_after_prefix,
    ),
    # URLs
    pattern_form(rb"://[^\s/]", rb"""://([^\s/"']{1,512}|[\w.-]+:(?!\d+/)[^\s"'@]{1,256})@""", _is_filled_in),
    Form(rb"@(?:tcp\(|[\w.-]+:\d\d|\d{1,3}\.\d{1,3}\.\d)", _login_without_scheme),
    pattern_form(rb"/(?:hook|webhooks?)/|slack\.com/services/", rb"/?[\w.]+(?:/services)?/([\w/-]{20,})(?![\w./-])"),
    # Headers
    _value_after(rb"(?i:authorization)\W{0,4}[:=]", rb"(?i:authorization)%s(?i:bearer|basic|token|digest) " % _IS),
    pattern_form(rb"(?i:cookie)\W{0,4}[:=]", rb"""(?i:cookie)%s([\w-]+=[^"'\r\n]{1,4096})""" % _IS, _is_filled_in),
    pattern_form(rb"[Bb]earer \w", rb"[Bb]earer ([\w.~+/=-]{8,})", looks_made_up),
    # Commands and files
    pattern_form(
        rb" (?:-[uU]|--user|--proxy-user|--(?:src-|dest-)?creds)[ =]",
        rb""" -[\w-]+[ =]%s(?!\d+:\d|\$)([\w.@\\-]+:[^\s"']+)""" % _QUOTE,
        _is_filled_in,
    ),
    _value_after(
        rb"echo ",
        rb"echo (?:-[ne] )?(?=[^|]{1,99}\| ?(?:sudo -S|chpasswd|passwd|kinit|\w+ login))",
    ),
    pattern_form(rb":(?:5432|6432):", rb":\d+:[\w*-]+:[\w*.-]+:(\S+)", _is_filled_in),  # .pgpass
    _value_after(rb"[Pp]ass(?:word|phrase) for ", rb"\w+ for [^\n]{1,100}?: (?=\S+\r?(?:\n|$))"),  # a prompt
    pattern_form(rb'send "', rb'send "([^\s"\\]+)\\[rn]"', looks_made_up),  # expect
    # Code and SQL
    pattern_form(rb"connect\(", rb"""connect\([^()\n]{1,200}["'], ?["']([^"'\n]+)["']""", looks_made_up),
    _value_after(rb"(?i:identified by|password) '", rb"(?i:identified by|password) (?=')"),
    _value_after(
        rb"(?:[Aa]uth|login|Credentials?)(?: ?= ?)?\(",
        rb"""\w+(?: ?= ?)?\((?:["'][^"'\n]*["'], ?)?(?=["'][^"'\n]*["'][,)])""",
    ),
    pattern_form(
        _CHINESE_LABEL,
        rb"""%s%s["'`]?(?![<$/])([!#-&(-_a-~]{4,})""" % (_CHINESE_LABEL, _CHINESE_LINK),
        lambda value: not re.fullmatch(rb"[\W_]+|[\d.]{4,5}(?:/s)?", value),  # 令牌 is a model's token too
    ),
]
