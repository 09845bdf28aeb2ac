"""The syntax tree, and how it is spelled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from regcli.errors import Span, UsageError
from regcli.formula.tokens import quote_name, quote_text

_TIGHT = {"/", "^", ":"}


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
