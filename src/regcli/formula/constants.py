"""Reading the arguments that are constants, such as the breaks of cut() or a list of knots."""

import math

import numpy as np

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.expressions import Scope, evaluate_in_doubles, require_arithmetic
from regcli.formula.syntax import Node, named_arguments

_FLAGS = {"1": True, "true": True, "t": True, "0": False, "false": False, "f": False}
INFINITIES = ("Inf", "np.inf", "math.inf")
_SEQUENCE_FUZZ = 1e-10  # as in R, so that rounding does not cost seq() its last number


def read_flag(argument: Node, parameter: str, function: str) -> bool:
    """Read TRUE or FALSE, in the spelling of R or of Python."""
    flag = _FLAGS.get(argument.label.lower())
    if flag is None:
        message = f"The {parameter}= argument of {function}() must be TRUE or FALSE."
        raise UsageError(message, span=argument.span)
    return flag


def read_numbers(node: Node) -> list[float]:
    """Read one number, or several that are written with c(), seq() or a range such as `1:4`."""
    node = node.unwrapped
    if node.kind == "unary" and node.value == "-":
        return [-number for number in read_numbers(node.args[0])]
    if node.is_call("c"):
        numbers: list[float] = []
        for member in node.args:
            numbers += read_numbers(member)
            _require_short(len(numbers), node)
        return numbers
    if node.is_call("seq"):
        return _read_sequence(node)
    if node.kind == "cross" and len(node.args) == 2:
        first, last = map(_read_number, node.args)
        return _sequence(first, last, None, node)
    return [_read_number(node)]


def _read_number(node: Node) -> float:
    if node.label in INFINITIES:
        return math.inf
    if node.names():
        raise UsageError(
            "This argument must be written as numbers. It cannot be computed from a column.",
            span=node.span,
            hint="Write a list such as c(0, 5, 20), a range such as 1:4, or seq(0, 100, 10).",
        )
    require_arithmetic(node)
    with np.errstate(all="ignore"):
        number = float(evaluate_in_doubles(node, Scope()))
    if math.isnan(number):
        raise UsageError("This number is undefined.", span=node.span)
    return number


def _read_sequence(call: Node) -> list[float]:
    arguments = named_arguments(call, ["to", "by"])
    if "to" not in arguments:
        raise UsageError("seq() needs a start and an end, as in seq(0, 100, 10).", span=call.span)
    step = _read_number(arguments["by"]) if "by" in arguments else None
    return _sequence(_read_number(call.args[0]), _read_number(arguments["to"]), step, call)


def _sequence(first: float, last: float, step: float | None, node: Node) -> list[float]:
    """Return the numbers from `first` up or down to `last`. The default step is 1 or -1."""
    if step is None:
        step = 1 if last >= first else -1
    if step == 0 or not (last - first) / step >= 0:
        raise UsageError("The steps of this sequence never reach its end.", span=node.span)
    n_steps = (last - first) / step + _SEQUENCE_FUZZ
    _require_short(n_steps, node)
    numbers = [first + index * step for index in range(int(n_steps) + 1)]
    return [min(number, last) if step > 0 else max(number, last) for number in numbers]


def _require_short(length: float, node: Node) -> None:
    if length > limits.DESIGN_COLUMNS:
        message = f"The list has too many numbers. The limit is {limits.DESIGN_COLUMNS:,}."
        raise UsageError(message, span=node.span)
