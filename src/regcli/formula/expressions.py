"""Evaluating and differentiating expressions on arrays. NaN is a missing value, as NA is in R."""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from regcli.errors import DataError, UsageError
from regcli.formula.syntax import DATE_PARTS, LAG_FUNCTIONS, QUOTE_HINT, Node
from regcli.formula.transforms import NESTING, TRANSFORMS
from regcli.hints import shell_word
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import Number, to_double, whole_power

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_ZERO = np.zeros(1)


class Function(NamedTuple):
    value: Callable[..., Floats]
    partials: Callable[..., Sequence[Floats]] | None  # by each argument; None if it moves in steps
    fewest: int = 1  # arguments
    most: float = 1
    takes: str = "one argument"


def _extreme(choose: np.ufunc) -> Function:
    value = partial(_chosen, choose)
    return Function(value, partial(_is_first_chosen, choose), 2, math.inf, "two or more arguments")


def _chosen(choose: np.ufunc, *values: Floats) -> Floats:
    return reduce(choose, values)


def _is_first_chosen(choose: np.ufunc, *values: Floats) -> list[Floats]:
    """At a kink, the slope is that of the first argument which reaches it."""
    chosen = _chosen(choose, *values)
    first = np.argmax([value == chosen for value in values], axis=0)
    return [np.where(first == number, 1.0, 0.0) for number in range(len(values))]


def _ifelse(test: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def _is_branch_taken(test: Floats, yes: Floats, no: Floats) -> list[Floats]:
    taken = np.where(test != 0, 1.0, 0.0)
    return [np.zeros(1), taken, 1 - taken]


def _round(x: Floats, digits: Floats | float = 0.0) -> Floats:
    """As R: the nearer of the two candidates, and of two equally near the even one."""
    scale = 10.0 ** np.floor(digits + 0.5)
    below = np.floor(x * scale)
    low, high = below / scale, np.ceil(x * scale) / scale
    goes_down = (x - low < high - x) | ((x - low == high - x) & (below % 2 == 0))
    return np.where(np.isinf(below), x, np.where(goes_down, low, high))


FUNCTIONS = {
    "log": Function(np.log, lambda x: [1 / x]),
    "log2": Function(np.log2, lambda x: [1 / (x * math.log(2))]),
    "log10": Function(np.log10, lambda x: [1 / (x * math.log(10))]),
    "log1p": Function(np.log1p, lambda x: [1 / (1 + x)]),
    "exp": Function(np.exp, lambda x: [np.exp(x)]),
    "sqrt": Function(np.sqrt, lambda x: [0.5 / np.sqrt(x)]),
    "abs": Function(np.abs, lambda x: [np.sign(x)]),
    "sin": Function(np.sin, lambda x: [np.cos(x)]),
    "cos": Function(np.cos, lambda x: [-np.sin(x)]),
    "asinh": Function(np.arcsinh, lambda x: [1 / np.hypot(1, x)]),
    "pmin": _extreme(np.minimum),
    "pmax": _extreme(np.maximum),
    "ifelse": Function(_ifelse, _is_branch_taken, 3, 3, "a condition and two values"),
    "is.na": Function(lambda x: np.where(np.isnan(x), 1.0, 0.0), None),
    "floor": Function(np.floor, None),
    "round": Function(_round, None, 1, 2, "a number, and perhaps its digits"),
}
INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda value: 10**value,
    "log1p": np.expm1,
    "sqrt": lambda value: np.square(np.maximum(value, 0)),
}


class Scope:
    """Gives names their values. Subclasses claim the nodes that they know."""

    def lookup(self, node: Node) -> Number | None:
        return None

    def compare(self, mark: str, left: Node, right: Node) -> Floats | None:
        return None


def evaluate(node: Node, scope: Scope) -> Number:
    known = scope.lookup(node)
    if known is not None:
        return known
    if node.kind == "number":
        return np.asarray(np.pi if node.value == "pi" else float(node.value))
    if node.kind == "compare":
        return _compare(node, scope)
    if node.kind == "in":
        found = (_compare(own, scope) == 1 for own in node.comparisons())
        return np.where(reduce(operator.or_, found), 1.0, 0.0)
    if node.kind == "text":
        hint = "Quotes make text, to compare with a column. " + QUOTE_HINT
        raise UsageError("text cannot be used as a number", span=node.span, hint=hint)
    if node.kind == "call" and node.value != "I":
        return FUNCTIONS[node.value].value(
            *(to_double(evaluate(argument, scope)) for argument in node.args)
        )
    value = evaluate(node.args[0], scope)
    if node.kind == "unary" and node.value != "+":
        return -value if node.value == "-" else 1 - _truth(value)
    for mark, arg in zip(node.operators, node.args[1:], strict=True):
        value = operate(mark, value, evaluate(arg, scope))
    return value


def operate(mark: str, left: Number, right: Number) -> Number:
    result: Number = _OPERATORS[mark](left, right)
    return result


def require_arithmetic(node: Node, also: Collection[str] = ()) -> None:
    """Refuse what `evaluate` has no meaning for. `also` names one-argument functions."""
    known = [*FUNCTIONS, "I", *also]
    for part in node.walk():
        if part.kind == "call" and part.value not in known:
            hint = f"The functions are {', '.join([*known, *LAG_FUNCTIONS, *DATE_PARTS])}."
            if len(part.value) > 3:  # it may be the start of a name such as Weight(kg)
                hint += f" {QUOTE_HINT}"
            if part.is_call("C", "factor", "offset", *TRANSFORMS) and part.value not in NESTING:
                hint = f"{part.value}() can only stand as a predictor by itself."
            if part.is_call("cbind") and len(part.args) == 2:
                hint = _cbind_hint(*part.args)
            raise UsageError(f"{part.value}() is not a function here", span=part.span, hint=hint)
        if part.kind == "call":
            require_arguments(part)
        for arg in part.args if part.kind in ("and", "or") else ():
            if arg.bare.kind == "number" and arg.span.excerpt not in ("TRUE", "FALSE"):
                hint = "Compare on both sides: year == 1980 | year == 1981."
                raise UsageError("a number is not a condition", span=arg.span, hint=hint)
        if part.kind in ("dot", "cross", "level"):
            message = f"{part.span.excerpt!r} has no meaning in arithmetic"
            raise UsageError(message, span=part.span, hint=QUOTE_HINT)


def _cbind_hint(successes: Node, failures: Node) -> str:
    """Translate R's two-column binomial response into a share and its trials."""
    first, second = (
        node.span.excerpt if node.kind == "name" else f"({node.span.excerpt})"
        for node in (successes, failures)
    )
    trials = f"{first} + {second}"
    return (
        f"For successes and failures, write the response as I({first}/({trials})), "
        f"and add --family logit --weights {shell_word(trials)}.\n"
        "For two separate responses, give a formula for each."
    )


def require_arguments(call: Node) -> None:
    *_, fewest, most, takes = FUNCTIONS.get(call.value, Function(np.asarray, None))
    if not fewest <= len(call.args) <= most or any(arg.kind == "keyword" for arg in call.args):
        unnamed = ", without names" if most > 1 else ""
        raise UsageError(f"{call.value}() takes {takes}{unnamed}", span=call.span)


def moves_in_steps(node: Node) -> bool:
    function = FUNCTIONS.get(node.bare.value) if node.bare.kind == "call" else None
    return function.partials is None if function else is_condition(node)


def is_condition(node: Node) -> bool:
    node = node.bare
    negates = (node.kind, node.value) == ("unary", "!")
    return node.kind in ("compare", "in", "and", "or") or negates or node.is_call("is.na")


def handles_missing_values(node: Node) -> bool:
    """Whether it may have a value although one of its columns has none."""
    return any(
        inner.kind in ("in", "and", "or") or inner.is_call("ifelse", "is.na")
        for inner in node.walk()
    )


def _compare(node: Node, scope: Scope) -> Floats:
    values: dict[int, Floats] = {}

    def side(index: int) -> Floats:
        if index not in values:
            values[index] = to_double(evaluate(node.args[index], scope))
        return values[index]

    holds: Floats | None = None
    for index, mark in enumerate(node.operators):
        link = scope.compare(mark, node.args[index].bare, node.args[index + 1].bare)
        if link is None:
            link = compared(mark, side(index), side(index + 1))
        holds = link if holds is None else _both(holds, link)
    assert holds is not None
    return holds


def compared(mark: str, left: Floats, right: Floats) -> Floats:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, COMPARISONS[mark](left, right))


def _truth(value: Number) -> Floats:
    truth: Floats = np.abs(np.sign(to_double(value)))
    return truth


def _both(left: Number, right: Number) -> Floats:
    left, right = _truth(left), _truth(right)
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def _either(left: Number, right: Number) -> Floats:
    return 1 - _both(1 - _truth(left), 1 - _truth(right))


def _remainder(left: Number, right: Number) -> Floats:
    dividend = to_double(left)
    if (np.isfinite(dividend) & (np.abs(dividend) > 2**53)).any():
        raise DataError("%% cannot take a number above 2^53, whose last digits are rounded away")
    return np.mod(dividend, to_double(right))


def _power(base: Number, exponent: Number) -> Number:
    power = to_double(exponent)
    if power.ndim == 0 and float(power) in range(1, 65):
        return whole_power(base, int(power))
    return np.power(to_double(base), power)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%%": _remainder,
    "^": _power,
    "&": _both,
    "|": _either,
}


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
