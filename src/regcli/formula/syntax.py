"""The tokens and the syntax tree of formulas and expressions, and how they are spelled.

Calls that make a column of their own, such as `lag(x)` or `month(day)`.

To everything else they are names. So they are factors, groups, effects and cases as any column is.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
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

_TIGHT = {"/", "^", ":"}

LAG_FUNCTIONS = ("lag", "diff")
DATE_PARTS = ("year", "month", "weekday", "hour")
_CALL = rf"(?s)({'|'.join((*LAG_FUNCTIONS, *DATE_PARTS))})\(.*\)"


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


class Node(NamedTuple):
    """One of: number, name, text, dot, call, keyword, level, group, unary, in, or a chain.

    A chain (`or`, `and`, `compare`, `sum`, `product`, `cross`, `power`) holds all operands of
    one precedence, so a formula of thousands of terms is a shallow tree.
    """

    kind: str
    span: Span
    value: str = ""
    args: tuple[Node, ...] = ()
    operators: tuple[str, ...] = ()

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator[Node]:
        """Every node, inner ones first."""
        for arg in self.args:
            yield from arg.walk()
        yield self

    @property
    def bare(self) -> Node:
        """Without the parentheses and `I()` around it."""
        node = self
        while node.kind == "group" or (node.is_call("I") and len(node.args) == 1):
            node = node.args[0]
        return node

    @property
    def label(self) -> str:
        """As results show it."""
        return spell(self, str)

    @property
    def key(self) -> str:
        """The same for `x**2`, `x^2` and `I(x ^ 2)`."""
        return spell(self.bare, quote_name)

    def comparisons(self) -> list[Node]:
        """The chains that it makes itself: `x %in% c(1, 2)` makes `x == 1` and `x == 2`."""
        if self.kind != "in":
            return [self] if self.kind == "compare" else []
        sought, *members = self.args
        return [Node("compare", self.span, "", (sought, member), ("==",)) for member in members]

    def names(self) -> list[Node]:
        return [node for node in self.walk() if node.kind == "name"]


def named_arguments(call: Node, names: Sequence[str]) -> dict[str, Node]:
    """A call's arguments after the first, whether they were given by position or by name."""
    if not call.args or len(call.args) > len(names) + 1:
        raise UsageError(f"{call.value}() takes a column and {', '.join(names)}", span=call.span)
    given: dict[str, Node] = {}
    for position, arg in zip(names, call.args[1:], strict=False):
        name = arg.value if arg.kind == "keyword" else position
        if name not in names or name in given:
            raise UsageError(
                f"{call.value}() takes only {' and '.join(names)}, once", span=arg.span
            )
        given[name] = arg.args[0] if arg.kind == "keyword" else arg
    return given


def spell(node: Node, name: Callable[[str], str]) -> str:
    parts = [spell(arg, name) for arg in node.args]
    match node.kind:
        case "name":
            return name(node.value)
        case "text":
            return quote_text(node.value)
        case "call" | "group":
            return f"{node.value}({', '.join(parts)})"
        case "keyword":
            return f"{node.value}={parts[0]}"
        case "in":
            return f"{parts[0]} %in% c({', '.join(parts[1:])})"
        case "level":
            return f"{parts[0]}[{node.value}]"
        case "unary":
            return node.value + parts[0]
        case "number" | "dot":
            return node.value
    joints = [mark if mark in _TIGHT else f" {mark} " for mark in node.operators]
    return parts[0] + "".join(joint + part for joint, part in zip(joints, parts[1:], strict=True))


def looks_derived(name: str) -> bool:
    return name.endswith(")") and re.fullmatch(_CALL, name) is not None


def as_name(call: Node) -> Node:
    """Spelled so that the name can be parsed back."""
    if call.value in LAG_FUNCTIONS:
        periods_of(call)
    elif len(call.args) != 1 or call.args[0].bare.kind != "name":
        raise UsageError(f"{call.value}() takes one column of dates", span=call.span)
    if not call.names():
        raise UsageError(f"{call.value}() names no column", span=call.span, hint=QUOTE_HINT)
    return Node("name", call.span, spell(call, _spelled))


def periods_of(call: Node) -> int:
    """How far a lag or a difference looks back. A negative number looks ahead."""
    given = named_arguments(call, ["k"]).get("k")
    if given is None:
        return 1
    if not re.fullmatch(r"-?[0-9]{1,9}", given.label) or abs(int(given.label)) > limits.LAGS:
        message = f"{call.value}() takes a whole number of periods, up to {limits.LAGS:,}"
        raise UsageError(message, span=given.span, hint="For several, write lag(x) + lag(x, 2).")
    return int(given.label)


def _spelled(name: str) -> str:
    return name if looks_derived(name) else quote_name(name)
