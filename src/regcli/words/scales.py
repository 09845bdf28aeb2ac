"""How to say a step in a predictor, and the change in the response that goes with it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from regcli.formula.expressions import is_condition
from regcli.formula.transforms import transform_of
from regcli.formula.variables import Variable
from regcli.results.labels import Labels
from regcli.words.numbers import percent, short
from regcli.words.units import step_of

OPEN_DIRECTION = " The data leave its direction open, which is not to say that it is zero."
_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


class Step(NamedTuple):
    phrase: str  # completes "... goes with"
    size: float = 1.0  # in units of the variable


def step_in(variable: Variable, units: Mapping[str, str], binary: bool, say: Labels) -> Step:
    node, label = variable.node.bare, variable.label
    inner = node.args[0].label if node.kind == "call" else label
    if is_condition(node):
        return Step(f"{say.names.get(label, node.label)} being true, not false,")
    if node.is_call("log"):
        return Step(f"a 1% higher {say(inner)}", math.log(1.01))
    if node.is_call("log2", "log10"):
        return Step(f"{'twice' if node.value == 'log2' else 'ten times'} the {say(inner)}")
    transform = transform_of(node)
    if transform and transform.step:
        return Step(transform.step.format(say(inner)))
    name = inner if transform else label
    if binary and variable.column:
        return Step(f"{say(name)} being 1, not 0,")
    unit = units.get(name)
    if unit and " since " in unit:
        return Step(f"one {step_of(unit)} later in {say(name)}")
    return Step(f"one {step_of(unit) or 'unit'} more of {say(name)}")


class Response:
    def __init__(self, variable: Variable, say: Labels) -> None:
        node = variable.node.bare
        self.label = say(variable.label)
        self.base = _LOG_BASES.get(node.value) if node.kind == "call" else None
        self.name = say(node.args[0].label) if self.base else self.label

    def amount(self, change: float) -> str:
        """Signed. On a log scale, a percentage."""
        if self.base is None:
            return short(change)
        exponent = change * math.log(self.base)
        return (
            percent(math.expm1(exponent))
            if abs(exponent) < 5
            else f"a factor of e^{short(exponent)}"
        )

    def change(self, change: float) -> str:
        direction = "higher" if change >= 0 else "lower"
        return f"{self.name} {direction} by {self.amount(change).lstrip('-')}"
