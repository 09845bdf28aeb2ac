"""The functions that need only a row's own values, each with its derivatives."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats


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
