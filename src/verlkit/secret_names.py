"""Whether the name of a setting or a variable says that its value is a secret.

The launcher imports this on machines where nothing is installed, so it uses only the standard library.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal

# A password may be any word, and a key is issued by a service. "ambiguous" is for names in lower case such as `key`
# or `judge_token`, which in a log are as often about a dictionary or a tokenizer.
SecretKind = Literal["password", "key", "ambiguous"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Also the end of a longer word, as in PGPASSWORD.
_PASSWORD_WORD = re.compile(r"passw(?:or)?ds?$|passphrase$|passcode$|secrets?$|^(?:ssh|require|store|key|db)pass$")
_KEY_WORD = re.compile(
    r"(?:api|app|access|secret|private|auth|license|account|session)(?:keys?|token)$|credentials?$"
    r"|^(?:creds|cookies?|webhook|authorization|masterauth)$"
)
# These count only at the end of a name: DB_PASS is a secret, and pass_rate is not.
_LAST_PASSWORD_WORDS = _words("pass pwd pw psw pswd psk")
_LAST_KEY_WORDS = _words("key token ak sk aksk pat auth dsn jwt bearer sig signature")
_AMBIGUOUS_WORDS = _words("key token pass pat auth bearer sig signature")
_KEY_QUALIFIERS = _words("api app access secret private auth license bearer refresh")

# Words at the end that do not change what a name is about, as in HF_TOKEN_VALUE.
_NEUTRAL_ENDINGS = _words(
    "value val str string raw b base hex env var default list prod test dev old new backup read write ro rw"
)
# With one of these at the end, the value says something about a secret and is not one.
_DESCRIPTIONS = _words(
    "path file dir name type mode method len length size count timeout ttl expiry enabled required provider "
    "helper prompt stdin ref policy"
)
_SWITCHES = _words("use no enable disable require has is with skip ask need")
# Words that give the last word its everyday meaning.
_EVERYDAY = {
    "token": _words(
        "eos bos pad unk sep cls mask stop start end begin image video audio vision special per max min num n next "
        "first last prev new total prompt response input output think eot eod eoa boi eoi patch context drop action "
        "sampled draft decode prefill unexpected invalid unknown expected illegal bad dp"
    ),
    "key": _words(
        "prompt prompts response responses answer question messages message image images video videos audio tools fn "
        "metric reward score label text input output data source thinking column field sort group cache hash index "
        "primary foreign partition dict config state param weight layer module model loss mask query public missing "
        "unexpected unknown invalid duplicate full chosen rejected truth uid teacher"
    ),
    "pass": _words("forward backward first second last single one two multi all fusion graph compile per"),
    "signature": _words("function method call type"),
}

# A regular expression that matches the end of every secret's name, and of some others. With it, a search through
# a large log has to ask about few names.
NAME_TRIGGER = (
    r"(?i:(?:pass[_-]?w|passphrase|passcode|secret|cred|cookie|webhook|authorization|(?:{qualifiers})[_-]?(?:key|token))"
    r"[\w.-]*|(?:{last_words})(?:[_-]?(?:\d+|{endings}))*(?:[_-]for[_-]\w+)?)"
).format(
    qualifiers="|".join(sorted(_KEY_QUALIFIERS | {"account", "session"})),
    last_words="|".join(sorted(_LAST_PASSWORD_WORDS | _LAST_KEY_WORDS)),
    endings="|".join(sorted(_NEUTRAL_ENDINGS)),
)


def is_secret_name(name: str) -> bool:
    """`name` is a variable, an option such as --api-key, or a dotted Hydra key with or without its + or ~."""
    return secret_kind(name) is not None


@lru_cache(1 << 12)
def secret_kind(name: str) -> SecretKind | None:
    *parents, own_name = name.split(".")
    if own_name in ("PWD", "OLDPWD"):  # the shell's working directory
        return None
    if own_name == "key" and "teacher_models" in parents:  # verl routes samples to a teacher by this
        return None
    subject = re.split(r"(?i)[_-]for[_-]", own_name)[0]  # TOKEN_FOR_JUDGE
    words = [word.lower() for word in _WORD.findall(re.sub(r"(?i)pass[_-]?word", "_password_", subject))]
    while len(words) > 1 and words[-1] in _NEUTRAL_ENDINGS:
        words.pop()
    if not words or words[0] in _SWITCHES or words[-1] in _DESCRIPTIONS:
        return None
    if any(_PASSWORD_WORD.search(word) for word in words):
        return "password"
    if any(_KEY_WORD.search(word) for word in words):
        return "key"
    for qualifier, word in pairwise(words):
        if qualifier in _KEY_QUALIFIERS and word in ("key", "keys", "token", "tokens"):
            return "key"
    if parents and parents[-1].lower() in ("secrets", "credentials", "api_keys"):
        return "key"
    return _kind_of_last_word(words, is_variable=own_name.isupper())


def _kind_of_last_word(words: list[str], is_variable: bool) -> SecretKind | None:
    last = words[-1]
    if len(words) > 1 and words[-2] in _EVERYDAY.get(last, ()):
        return None
    if last not in _LAST_PASSWORD_WORDS and last not in _LAST_KEY_WORDS:
        return None
    if last in _AMBIGUOUS_WORDS and not is_variable:
        return "ambiguous"
    return "password" if last in _LAST_PASSWORD_WORDS else "key"
