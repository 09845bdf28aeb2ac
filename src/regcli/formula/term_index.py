"""Finding the coefficient or term that an expression names, however it is spelled."""

from collections.abc import Sequence
from typing import NamedTuple

from regcli.errors import UsageError, quoted, suggestion
from regcli.formula.syntax import Node
from regcli.formula.variables import Variable

Alias = frozenset[tuple[str, str | None]]


class Entry(NamedTuple):
    label: str
    parts: Sequence[tuple[Variable, str | None]]  # each with its level or power, if it has one


class TermIndex:
    """`x^2` finds `I(x^2)`, `b:a` finds `a:b`, and quoted text finds any label."""

    def __init__(self, entries: Sequence[Entry], noun: str) -> None:
        self.labels, self.noun = [entry.label for entry in entries], noun
        self._known: dict[str | Alias, int] = {}
        for position, (label, parts) in enumerate(entries):
            self._known.setdefault(label, position)
            self._known.setdefault(
                frozenset((_key(part), level) for part, level in parts), position
            )
        for position, label in enumerate(self.labels):
            self._known.setdefault(label.casefold(), position)

    def find(self, node: Node) -> int | None:
        label = node.value if node.kind == "text" else node.label
        parts = node.args if node.kind == "cross" else (node,)
        spellings = (node.span.excerpt, label, frozenset(map(_alias, parts)), label.casefold())
        return next((self._known[s] for s in spellings if s in self._known), None)

    def require(self, node: Node) -> int:
        found = self.find(node)
        if found is None:
            raise self.unknown(node)
        return found

    def unknown(self, node: Node) -> UsageError:
        label = node.value if node.kind == "text" else node.label
        hint = suggestion(label, self.labels, self.noun + "s")
        return UsageError(
            f"the model has no {self.noun} {quoted(label)}", span=node.span, hint=hint
        )


def _key(variable: Variable) -> str:
    return variable.inner.key if variable.factor else variable.key


def _alias(node: Node) -> tuple[str, str | None]:
    level = None
    if node.kind == "level":
        node, level = node.args[0], node.value.strip("'\"")
    return (node.args[0] if node.is_call("C", "factor") and node.args else node).key, level
