"""Values written so that Hydra's command line reads them back unchanged."""

import re

_PLAIN_WORD = re.compile(r"(?!(?i:null|true|false|inf|nan)\Z)[A-Za-z/][\w/.-]*", re.ASCII)


def hydra_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(hydra_value, value))}]"
    if isinstance(value, str) and not _PLAIN_WORD.fullmatch(value):
        from hydra.core.override_parser.types import Quote, QuotedString

        return QuotedString(value.replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value)
