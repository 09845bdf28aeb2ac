"""The things that terms multiply: an expression, a factor, or the columns of a transform."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from regcli.errors import UsageError
from regcli.formula.expressions import moves_in_steps, require_arguments, require_arithmetic
from regcli.formula.syntax import Node, named_arguments
from regcli.formula.tokens import QUOTE_HINT
from regcli.formula.transforms import NESTING, Transform, transform_of


class Variable(NamedTuple):
    node: Node
    inner: Node  # what is evaluated: the argument of C() or of the transform, or else the node
    label: str
    key: str
    factor: bool = False  # by C(), or once it is known that its column holds text
    reference: Node | None = None
    transform: Transform | None = None  # one that stands by itself, such as poly()

    @property
    def column(self) -> str | None:
        """The column's name, if the variable is that column and nothing more."""
        bare = self.inner.bare
        return bare.value if bare.kind == "name" and not self.transform else None

    @property
    def names(self) -> list[str]:
        """The columns that it is made of."""
        return list(dict.fromkeys(name.value for name in self.inner.names()))

    @property
    def is_smooth(self) -> bool:
        return not (self.factor or moves_in_steps(self.inner))

    @property
    def width(self) -> int:
        """The columns that it makes, if it is numeric."""
        return self.transform.width if self.transform else 1

    @property
    def baseline(self) -> str | None:
        """The level that `ref=` names."""
        if self.reference is None:
            return None
        return self.reference.value if self.reference.kind == "text" else self.reference.label

    @property
    def codes_key(self) -> str:
        """Where a table keeps the levels and codes of a factor."""
        return self.column or self.key


def variable(node: Node) -> Variable:
    if node.is_call("C", "factor"):
        reference, inner = named_arguments(node, ["ref"]).get("ref"), node.args[0]
        require_arithmetic(inner, NESTING)
        if reference is not None and reference.kind not in ("text", "number", "name", "unary"):
            raise UsageError("ref takes one level, as in ref='b'", span=reference.span)
        return Variable(node, inner, inner.label, f"C({inner.key})", True, reference)
    transform = None if node.is_call(*NESTING) else transform_of(node)
    inner = transform.inner if transform else node
    require_arithmetic(inner, NESTING)
    return Variable(node, inner, node.label, node.key, transform=transform)


def offset(call: Node) -> Variable:
    require_arguments(call)
    require_arithmetic(call.args[0], NESTING)
    if not call.names():
        raise UsageError("this offset names no column", span=call.span, hint=QUOTE_HINT)
    # Under a sign, a bare column is arithmetic: it never becomes a factor.
    return Variable(call, Node("unary", call.span, "+", call.args), call.label, call.key)


def indicator(column: Variable, ones: Sequence[str], zeros: Sequence[str]) -> Variable:
    """Make a variable that is 1 or 0 by a column's label, and undefined for any other label.

    It is (the label is among the ones) / (the label is among all), so that another gives 0 / 0.
    """
    name = column.inner.bare

    def is_among(labels: Sequence[str]) -> Node:
        texts = [Node("text", name.span, label) for label in labels]
        tests = [Node("compare", name.span, "", (name, text), ("==",)) for text in texts]
        terms = tuple(Node("group", name.span, "", (test,)) for test in tests)
        total = Node("sum", name.span, "", terms, ("+",) * (len(terms) - 1))
        return Node("group", name.span, "", (total,))

    ratio = Node("product", name.span, "", (is_among(ones), is_among([*ones, *zeros])), ("/",))
    return column._replace(inner=ratio, key=ratio.key)


def learners(variables: Iterable[Variable]) -> list[Transform]:
    """For each set of constants, the transform that learns it. Inner ones come first."""
    found: dict[str, Transform] = {}
    for each in variables:
        for transform in filter(None, [*map(transform_of, each.inner.walk()), each.transform]):
            if transform.shapes:
                known = found.get(transform.constants_key, transform)
                found[transform.constants_key] = max(known, transform, key=_size_of_constants)
    return list(found.values())


def _size_of_constants(transform: Transform) -> int:
    return sum(map(math.prod, transform.shapes.values()))
