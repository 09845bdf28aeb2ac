"""The things that terms multiply: an expression, a factor or a polynomial."""

from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.expressions import require_arithmetic
from regcli.formula.syntax import Node

STANDARDISERS = ("center", "scale")


class Variable(NamedTuple):
    node: Node
    inner: Node  # what is evaluated: the argument of C() or poly(), or else the node
    label: str
    key: str
    factor: bool = False
    reference: Node | None = None
    degree: int = 0
    orthogonal: bool = False

    @property
    def column(self) -> str | None:
        """The column's name, if the variable is that column and nothing more."""
        bare = self.inner.bare
        return bare.value if bare.kind == "name" and not self.degree else None


def variable(node: Node) -> Variable:
    if node.is_call("C", "factor"):
        inner, (reference,) = _arguments(node, "ref")
        if reference is not None and reference.kind not in ("text", "number", "name", "unary"):
            raise UsageError("ref takes one level, as in ref='b'", span=reference.span)
        return Variable(node, inner, inner.label, f"C({inner.key})", True, reference)
    if node.is_call("poly"):
        inner, (degree, raw) = _arguments(node, "degree", "raw")
        allowed = [str(power) for power in range(1, limits.POLY_DEGREE + 1)]
        if degree is None or degree.kind != "number" or degree.value not in allowed:
            message = f"poly() takes a whole degree from 1 to {limits.POLY_DEGREE}: poly(x, 3)"
            raise UsageError(message, span=(degree or node).span)
        orthogonal = raw is None or not _flag(raw)
        return Variable(
            node, inner, node.label, node.key, False, None, int(degree.value), orthogonal
        )
    require_arithmetic(node, STANDARDISERS)
    return Variable(node, node, node.label, node.key)


def _arguments(call: Node, *optional: str) -> tuple[Node, list[Node | None]]:
    """The first argument, then the others by position or by name."""
    if not call.args or len(call.args) > len(optional) + 1:
        raise UsageError(f"{call.value}() takes a column and {', '.join(optional)}", span=call.span)
    given: dict[str, Node] = {}
    for position, arg in zip(optional, call.args[1:], strict=False):
        name = arg.value if arg.kind == "keyword" else position
        if name not in optional or name in given:
            message = f"{call.value}() takes only {' and '.join(optional)}, once"
            raise UsageError(message, span=arg.span)
        given[name] = arg.args[0] if arg.kind == "keyword" else arg
    require_arithmetic(call.args[0], STANDARDISERS)
    return call.args[0], [given.get(name) for name in optional]


def _flag(node: Node) -> bool:
    word = node.value.lower()
    if word not in ("1", "0", "true", "false", "t", "f"):
        raise UsageError("raw takes True or False", span=node.span)
    return word in ("1", "true", "t")
