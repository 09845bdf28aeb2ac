"""Arithmetic, comparisons and logic on arrays. NaN is a gap, and spreads as R's NA does."""

import operator
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np

from regcli.errors import DataError, UsageError, shell_word
from regcli.formula.derived import DATE_PARTS, LAG_FUNCTIONS
from regcli.formula.functions import FUNCTIONS, Function
from regcli.formula.syntax import Node
from regcli.formula.tokens import QUOTE_HINT
from regcli.formula.transforms import NESTING, TRANSFORMS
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


def handles_gaps(node: Node) -> bool:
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
