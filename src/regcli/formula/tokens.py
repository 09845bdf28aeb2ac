"""The tokenizer behind formulas, `--where`, `--weights`, `--test`, `--assert` and `--get`."""

import re
import unicodedata
from typing import NamedTuple

from regcli import limits
from regcli.errors import Span, UsageError

_LETTER = r"""[^\s~+\-*/^:|&!<>=(),`'"\[\]%;{}\\]"""
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!{_LETTER}))
    | (?P<word>{_LETTER}+)
    | `(?P<name>[^`]*)`
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | \[(?P<level>[^\]]*)\]
    | (?P<operator>\*\*|[<>=!]=|&&|\|\||%in%|%%|[~+\-*/^:|&!<>=(),%])
    | (?P<end>\Z)
    | (?P<stray>.))""",
    re.VERBOSE | re.DOTALL,
)
# A true minus is a minus, and curly quotes are strays. In the pattern they slow each start.
_PLAIN = str.maketrans("\u2212\u2018\u2019\u201c\u201d", "-;;;;")
_SYNONYMS = {"**": "^", "&&": "&", "||": "|", "%": "%%", "=": "=="}
QUOTE_HINT = (
    "An odd name goes in backticks, and those in the shell's single quotes: '`Body Mass` ~ x'."
)


class Token(NamedTuple):
    kind: str
    value: str
    span: Span


def clean_name(name: str) -> str:
    """Names and labels are compared trimmed and NFC-normalised."""
    return unicodedata.normalize("NFC", name.strip())


def tokenize(text: str) -> list[Token]:
    if len(text) > limits.FORMULA_CHARACTERS:
        raise UsageError(
            f"a formula or expression may have {limits.FORMULA_CHARACTERS:,} characters; "
            f"this one has {len(text):,}",
            hint="`y ~ .` stands for all other columns.",
        )
    tokens = []
    for match in _TOKEN.finditer(text.translate(_PLAIN)):
        kind = match.lastgroup or "end"
        value = match[kind] if kind in ("operator", "number") else text[slice(*match.span(kind))]
        span = Span(text, match.end() - len(match[0].lstrip()), match.end())
        if kind == "stray":
            problem = "is never closed" if value in "`'\"[" else "has no meaning here"
            raise UsageError(f"this {value} {problem}", span=span, hint=QUOTE_HINT)
        if kind == "text":
            value = re.sub(r"""\\(["'\\])""", r"\1", value[1:-1])
        value = _SYNONYMS.get(value, value) if kind == "operator" else clean_name(value)
        tokens.append(Token(kind, value, span))
        if kind == "end":
            break
    return tokens


def quote_text(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def quote_name(name: str) -> str:
    """The name as a formula must spell it."""
    match = _TOKEN.fullmatch(name.translate(_PLAIN))
    if match and match["word"] == name and name not in (".", "TRUE", "FALSE", "not"):
        return name
    return f"Q({quote_text(name)})" if "`" in name else f"`{name}`"
