"""Checking, evaluating and differentiating expressions on arrays.

NaN is a missing value, and it propagates as NA does in R. A condition evaluates to 1, 0 or NaN.
"""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from regcli.errors import DataError, UsageError
from regcli.formula.syntax import QUOTE_HINT, Node
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import Number, integer_power, to_double

_ZERO = np.zeros(1)
_MAX_WHOLE_POWER = 64  # whole powers up to this one are computed by multiplication


# Evaluation


class Scope:
    """Supplies the values of names during evaluation.

    A subclass answers for the nodes that it knows, and returns None for all others.
    """

    def lookup(self, node: Node) -> Number | None:
        """Return the value of a node, or None to have it computed from its children."""
        return None

    def compare(self, symbol: str, left: Node, right: Node, /) -> Floats | None:
        """Return the result of a comparison, or None to have the sides compared as numbers."""
        return None


def evaluate(node: Node, scope: Scope) -> Number:
    """Return the value of an expression that has passed `require_arithmetic`."""
    value = scope.lookup(node)
    if value is not None:
        return value

    match node.kind:
        case "number":
            return np.asarray(np.pi if node.value == "pi" else float(node.value))
        case "text":
            hint = (
                "Text in quotes can only be compared with a column, as in g == 'a'.\n" + QUOTE_HINT
            )
            raise UsageError(
                "Text in quotes cannot be used as a number.", span=node.span, hint=hint
            )
        case "compare":
            return _evaluate_comparison(node, scope)
        case "in":
            # As in R, the result is never missing: a missing value is not a member.
            matches = (_evaluate_comparison(test, scope) == 1 for test in node.comparisons())
            return np.where(reduce(operator.or_, matches), 1.0, 0.0)
        case "call" if node.value != "I":
            arguments = [evaluate_in_doubles(arg, scope) for arg in node.args]
            return FUNCTIONS[node.value].value(*arguments)
        case "unary" if node.value == "-":
            return -evaluate(node.args[0], scope)
        case "unary" if node.value == "!":
            return 1 - _truth_value(evaluate(node.args[0], scope))

    # This is a chain, or else parentheses, I() or a plus sign, which have no operators.
    value = evaluate(node.args[0], scope)
    for symbol, arg in zip(node.operators, node.args[1:], strict=True):
        value = _OPERATORS[symbol](value, evaluate(arg, scope))
    return value


def evaluate_in_doubles(node: Node, scope: Scope) -> Floats:
    """Return the value of an expression as ordinary floats, even if the scope has more digits."""
    return to_double(evaluate(node, scope))


def _evaluate_comparison(chain: Node, scope: Scope) -> Floats:
    """Evaluate a chain such as `a < b <= c`, which means `a < b & b <= c`."""
    # An operand is evaluated only if the scope does not handle its comparison, since it may be
    # text. An operand in the middle of the chain is evaluated once.
    operands: dict[int, Floats] = {}

    def operand(index: int) -> Floats:
        if index not in operands:
            operands[index] = evaluate_in_doubles(chain.args[index], scope)
        return operands[index]

    all_hold: Floats | None = None
    for index, symbol in enumerate(chain.operators):
        holds = scope.compare(symbol, chain.args[index].unwrapped, chain.args[index + 1].unwrapped)
        if holds is None:
            holds = compare_arrays(symbol, operand(index), operand(index + 1))
        all_hold = holds if all_hold is None else _logical_and(all_hold, holds)
    assert all_hold is not None
    return all_hold


# Operators


def compare_arrays(symbol: str, left: Floats, right: Floats) -> Floats:
    """Compare two arrays elementwise, giving 1, 0, or NaN where either value is missing."""
    is_missing = np.isnan(left) | np.isnan(right)
    return np.where(is_missing, np.nan, COMPARISONS[symbol](left, right))


def _truth_value(value: Number) -> Floats:
    """Return 0 for zero, NaN for a missing value, and 1 for any other number."""
    truth: Floats = np.abs(np.sign(to_double(value)))
    return truth


def _logical_and(left: Number, right: Number) -> Floats:
    """Return `left & right`, which is false if one side is false, even if the other is missing."""
    left = _truth_value(left)
    right = _truth_value(right)
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def _logical_or(left: Number, right: Number) -> Floats:
    """Return `left | right`, which is true if one side is true, even if the other is missing."""
    return 1 - _logical_and(1 - _truth_value(left), 1 - _truth_value(right))


def _remainder(left: Number, right: Number) -> Floats:
    dividend = to_double(left)
    if (np.isfinite(dividend) & (np.abs(dividend) > 2**53)).any():
        raise DataError(
            "The remainder operator %% cannot be used on a number above 2^53, because the last "
            "digits of such a number are lost to rounding."
        )
    return np.mod(dividend, to_double(right))


def _power(base: Number, exponent: Number) -> Number:
    """Return `base ^ exponent`. A small whole exponent keeps any extended precision of the base."""
    power = to_double(exponent)
    if power.ndim == 0 and float(power) in range(1, _MAX_WHOLE_POWER + 1):
        return integer_power(base, int(power))
    return np.power(to_double(base), power)


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_OPERATORS: dict[str, Callable[[Number, Number], Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%%": _remainder,
    "^": _power,
    "&": _logical_and,
    "|": _logical_or,
}


# Functions


class _Signature(NamedTuple):
    """The number of arguments that a function takes, and its description for error messages."""

    min_arguments: int
    max_arguments: float
    description: str


_ONE_ARGUMENT = _Signature(1, 1, "one argument")


class _Function(NamedTuple):
    """A function whose value in a row depends only on its arguments in that row."""

    value: Callable[..., Floats]
    # Returns the partial derivative with respect to each argument. A step function has None.
    partials: Callable[..., Sequence[Floats]] | None
    signature: _Signature = _ONE_ARGUMENT


def _extremum_function(choose: np.ufunc) -> _Function:
    """Return `pmin` for `np.minimum`, or `pmax` for `np.maximum`."""
    return _Function(
        value=partial(_extremum, choose),
        partials=partial(_extremum_partials, choose),
        signature=_Signature(2, math.inf, "two or more arguments"),
    )


def _extremum(choose: np.ufunc, *values: Floats) -> Floats:
    return reduce(choose, values)


def _extremum_partials(choose: np.ufunc, *values: Floats) -> list[Floats]:
    """Return 1 for the argument that is the extremum and 0 for the rest. The first wins a tie."""
    extremum = _extremum(choose, *values)
    winner = np.argmax([value == extremum for value in values], axis=0)
    return [np.where(winner == index, 1.0, 0.0) for index in range(len(values))]


def _ifelse(condition: Floats, if_true: Floats, if_false: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


def _ifelse_partials(condition: Floats, if_true: Floats, if_false: Floats) -> list[Floats]:
    """Return 1 for the branch that is taken, and 0 for the other branch and the condition."""
    is_true = np.where(condition != 0, 1.0, 0.0)
    return [np.zeros(1), is_true, 1 - is_true]


def _round(x: Floats, digits: Floats | float = 0.0) -> Floats:
    """Round as R does: to the nearer of the two candidates, or to the even one in a tie."""
    scale = 10.0 ** np.floor(digits + 0.5)
    scaled_lower = np.floor(x * scale)
    lower = scaled_lower / scale
    upper = np.ceil(x * scale) / scale
    is_tie = x - lower == upper - x
    rounds_down = (x - lower < upper - x) | (is_tie & (scaled_lower % 2 == 0))
    rounded = np.where(rounds_down, lower, upper)
    # If the scaling overflowed, x has no digits at that position to round away.
    return np.where(np.isinf(scaled_lower), x, rounded)


FUNCTIONS = {
    "log": _Function(np.log, lambda x: [1 / x]),
    "log2": _Function(np.log2, lambda x: [1 / (x * math.log(2))]),
    "log10": _Function(np.log10, lambda x: [1 / (x * math.log(10))]),
    "log1p": _Function(np.log1p, lambda x: [1 / (1 + x)]),
    "exp": _Function(np.exp, lambda x: [np.exp(x)]),
    "sqrt": _Function(np.sqrt, lambda x: [0.5 / np.sqrt(x)]),
    "abs": _Function(np.abs, lambda x: [np.sign(x)]),
    "sin": _Function(np.sin, lambda x: [np.cos(x)]),
    "cos": _Function(np.cos, lambda x: [-np.sin(x)]),
    "tan": _Function(np.tan, lambda x: [1 / np.cos(x) ** 2]),
    "asin": _Function(np.arcsin, lambda x: [1 / np.sqrt(1 - x**2)]),
    "acos": _Function(np.arccos, lambda x: [-1 / np.sqrt(1 - x**2)]),
    "atan": _Function(np.arctan, lambda x: [1 / (1 + x**2)]),
    "asinh": _Function(np.arcsinh, lambda x: [1 / np.hypot(1, x)]),
    "pmin": _extremum_function(np.minimum),
    "pmax": _extremum_function(np.maximum),
    "ifelse": _Function(
        _ifelse,
        _ifelse_partials,
        _Signature(
            3,
            3,
            "three arguments: a condition, the value if it is true, and the value if it is false",
        ),
    ),
    "is.na": _Function(lambda x: np.where(np.isnan(x), 1.0, 0.0), None),
    "as.numeric": _Function(np.positive, lambda x: [np.ones(1)]),
    "as.integer": _Function(np.trunc, None),
    "sign": _Function(np.sign, None),
    "trunc": _Function(np.trunc, None),
    "floor": _Function(np.floor, None),
    "ceiling": _Function(np.ceil, None),
    "round": _Function(
        _round, None, _Signature(1, 2, "a number and, optionally, the number of decimal places")
    ),
}

# These take a prediction of a transformed response back to the original scale.
INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda value: 10**value,
    "log1p": np.expm1,
    "sqrt": lambda value: np.square(np.maximum(value, 0)),
}


# Differentiation

# Returns the derivative of a node whose value the scope supplies, and None for any other node.
_LeafDerivative = Callable[[Node], Floats | None]


def derivative(node: Node, scope: Scope, leaf_derivative: _LeafDerivative) -> Floats:
    """Return the derivative of an expression, by the chain rule from those of its leaves."""
    slope = leaf_derivative(node)
    if slope is not None:
        return slope
    if not node.args or is_step_function(node):
        return _ZERO
    if node.is_call(*FUNCTIONS):
        return _call_derivative(node, scope, leaf_derivative)

    slope = derivative(node.args[0], scope, leaf_derivative)
    if node.kind == "unary" and node.value == "-":
        return -slope
    if not node.operators:
        return slope

    left = evaluate_in_doubles(node.args[0], scope)
    for symbol, arg in zip(node.operators, node.args[1:], strict=True):
        right = evaluate_in_doubles(arg, scope)
        left_partial, right_partial = _operator_partials(symbol, left, right)
        slope = _chain_rule(left_partial, slope)
        slope = slope + _chain_rule(right_partial, derivative(arg, scope, leaf_derivative))
        left = to_double(_OPERATORS[symbol](left, right))
    return slope


def _call_derivative(call: Node, scope: Scope, leaf_derivative: _LeafDerivative) -> Floats:
    """Return the derivative of a call to a function that is not a step function."""
    partials_at = FUNCTIONS[call.value].partials
    assert partials_at is not None
    partials = partials_at(*[evaluate_in_doubles(arg, scope) for arg in call.args])

    slope: Floats = _ZERO
    for outer, arg in zip(partials, call.args, strict=True):
        inner = derivative(arg, scope, leaf_derivative)
        if len(partials) > 1:
            # An argument that ifelse(), pmin() or pmax() does not choose may be undefined.
            inner = np.where(outer == 0, 0, inner)
        slope = slope + _chain_rule(outer, inner)
    return slope


def _operator_partials(symbol: str, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the partial derivatives of `a symbol b` with respect to a and to b."""
    one = np.ones(1)
    match symbol:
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
    return one, -np.floor(a / b)  # the remainder, a - b floor(a / b)


def _chain_rule(outer: Floats, inner: Floats) -> Floats:
    """Multiply two derivatives, giving zero wherever the inner one is zero.

    The outer derivative may be undefined there. For a negative a, the derivative of a^2 with
    respect to its constant exponent includes log(a).
    """
    if not inner.any():
        return _ZERO
    return np.where(inner == 0, 0, outer * inner)


# Properties of expressions


def is_condition(node: Node) -> bool:
    """Return whether an expression is true or false, as a comparison is."""
    node = node.unwrapped
    if node.kind == "unary":
        return node.value == "!"
    return node.kind in ("compare", "in", "and", "or") or node.is_call("is.na")


def is_step_function(node: Node) -> bool:
    """Return whether the outermost operation is a step function, such as floor() or a condition."""
    node = node.unwrapped
    if node.kind == "call" and node.value in FUNCTIONS:
        return FUNCTIONS[node.value].partials is None
    return is_condition(node)


def handles_missing_values(node: Node) -> bool:
    """Return whether an expression may be defined in a row where one of its columns is missing."""
    return any(
        part.kind in ("in", "and", "or") or part.is_call("ifelse", "is.na") for part in node.walk()
    )


# Validation


def require_arithmetic(node: Node, extra_functions: Collection[str] = ()) -> None:
    """Raise a UsageError if an expression has a part that `evaluate` cannot compute.

    `extra_functions` names functions of one argument that the caller's scope evaluates.
    """
    functions = [*FUNCTIONS, "I", *extra_functions]
    parts = list(node.walk())
    unknown_calls = [part for part in parts if part.kind == "call" and part.value not in functions]
    if unknown_calls:
        first_call = min(unknown_calls, key=lambda call: call.span.start)
        raise _unknown_function_error(first_call, functions)

    for part in parts:
        if part.kind == "call":
            require_arguments(part)
        elif part.kind in ("and", "or"):
            _reject_numbers_as_conditions(part)
        elif part.kind == "lags":
            raise UsageError(
                f"{part.value} makes several terms, so it cannot be part of an expression.",
                span=part.span,
                hint="Put the expression inside the lag, as in lag(log(x), 1:4).",
            )
        elif part.kind in ("dot", "cross", "level", "word"):
            message = f"{part.span.excerpt!r} cannot be used in an arithmetic expression."
            raise UsageError(message, span=part.span, hint=QUOTE_HINT)


def require_arguments(call: Node) -> None:
    """Raise a UsageError if a call has keyword arguments, or the wrong number of arguments.

    A function that is not in `FUNCTIONS` takes one argument.
    """
    signature = FUNCTIONS[call.value].signature if call.value in FUNCTIONS else _ONE_ARGUMENT
    count_is_right = signature.min_arguments <= len(call.args) <= signature.max_arguments
    has_keywords = any(arg.kind == "keyword" for arg in call.args)
    if count_is_right and not has_keywords:
        return
    message = f"{call.value}() takes {signature.description}."
    hint = "Write the arguments in order, without their names." if has_keywords else None
    raise UsageError(message, span=call.span, hint=hint)


def _reject_numbers_as_conditions(chain: Node) -> None:
    """Catch the mistake `year == 1980 | 1981`, which would be true in every row."""
    for arg in chain.args:
        if arg.unwrapped.kind == "number" and arg.span.excerpt not in ("TRUE", "FALSE"):
            hint = "Write a full comparison on each side, as in year == 1980 | year == 1981."
            raise UsageError(
                "A number is not a condition, so it cannot be combined with & or |.",
                span=arg.span,
                hint=hint,
            )


def _unknown_function_error(call: Node, functions: Sequence[str]) -> UsageError:
    from regcli.formula.unknown_functions import unknown_function_error  # only an error needs it

    return unknown_function_error(call, functions)
