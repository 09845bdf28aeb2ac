"""The exact derivative of an expression, by the chain rule. A step has none."""

from collections.abc import Callable

import numpy as np

from regcli.formula.expressions import Scope, evaluate, moves_in_steps, operate
from regcli.formula.functions import FUNCTIONS
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double

_ZERO = np.zeros(1)


def derivative(node: Node, scope: Scope, of_leaf: Callable[[Node], Floats | None]) -> Floats:
    """`of_leaf` gives that of each node that the scope knows, and None for any other."""
    known = of_leaf(node)
    if known is not None:
        return known
    if not node.args or moves_in_steps(node):
        return _ZERO
    if node.is_call(*FUNCTIONS) and (partials := FUNCTIONS[node.value].partials):
        outer = partials(*(to_double(evaluate(argument, scope)) for argument in node.args))
        inner = (derivative(argument, scope, of_leaf) for argument in node.args)
        if len(outer) > 1:  # an argument that is not chosen may well be undefined
            inner = (np.where(a == 0, 0, b) for a, b in zip(outer, inner, strict=True))
        return sum(map(_chained, outer, inner), _ZERO)
    first = node.args[0]
    slope = derivative(first, scope, of_leaf)
    if node.kind == "unary" and node.value == "-":
        return -slope
    value = to_double(evaluate(first, scope)) if node.operators else _ZERO
    for mark, arg in zip(node.operators, node.args[1:], strict=True):
        other = to_double(evaluate(arg, scope))
        by_left, by_right = _partials(mark, value, other)
        slope = _chained(by_left, slope) + _chained(by_right, derivative(arg, scope, of_leaf))
        value = to_double(operate(mark, value, other))
    return slope


def _partials(mark: str, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Of `a mark b`, by a and by b."""
    one = np.ones(1)
    match mark:
        case "+":
            return one, one
        case "-":
            return one, -one
        case "*":
            return b, a
        case "/":
            return 1 / b, -a / b**2
        case "^":
            return b * a ** (b - 1), a**b * np.log(a)
    return one, -np.floor(a / b)  # the remainder


def _chained(outer: Floats, inner: Floats) -> Floats:
    """Zero where the inner one is, even if the outer is undefined, as log(a) is in a^2."""
    return np.where(inner == 0, 0, outer * inner) if inner.any() else _ZERO
