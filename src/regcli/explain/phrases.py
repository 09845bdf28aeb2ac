"""A fit's terms with their coefficients, and the phrases that all readings of them share."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.coding import Part
from regcli.design.design import Design
from regcli.errors import join_words
from regcli.formula.expressions import is_condition
from regcli.formula.terms import Term, Variable, term_columns, term_label
from regcli.formula.transforms import transform_of
from regcli.inference.hypotheses import numeric_origin, zero_at
from regcli.inference.units import step_of
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import has_binary_variance
from regcli.results import Labels, Record
from regcli.rounding import format_short, percent
from regcli.sources.cells import dates

OPEN_DIRECTION = " The data leave its direction open, which is not to say that it is zero."
_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}

MOST_LEVELS = 6
Estimated = list[tuple[tuple[Part, ...], Record]]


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
            return format_short(change)
        exponent = change * math.log(self.base)
        return (
            percent(math.expm1(exponent))
            if abs(exponent) < 5
            else f"a factor of e^{format_short(exponent)}"
        )

    def change(self, change: float) -> str:
        direction = "higher" if change >= 0 else "lower"
        return f"{self.name} {direction} by {self.amount(change).lstrip('-')}"


class Inside(NamedTuple):
    """A crossed variable's slopes, or its levels' shifts, at values inside the data."""

    partner: str
    values: Floats  # (group, value) of the partner
    levels: Sequence[str]  # none for a slope
    inference: Mapping[str, Floats]


class FittedTerms:
    def __init__(
        self,
        design: Design,
        record: Record,
        group: int,
        ranges: Mapping[str, tuple[float, float]],
        kinds: Mapping[str, str],
        inside: Mapping[Variable, Inside],
        labels: Labels,
    ) -> None:
        self.inside, self.group, self.say = inside, group, labels
        self.record, self.ranges, self.kinds = record, ranges, kinds
        self.formula, coding = design.formula, design.coding
        self.response = Response(self.formula.response, labels)
        self.baselines = {
            row["factor"]: labels.level(row["factor"], row["level"]) for row in record["baselines"]
        }
        self.relative = {key: own[group] for key, own in design.relative_to_reference().items()}
        column_indices = zip(
            np.flatnonzero(coding.active[group]), record["coefficients"], strict=True
        )
        self.rows = {
            int(column_index): row
            for column_index, row in column_indices
            if row["estimate"] is not None
        }
        self.estimated: dict[Term, Estimated] = {}
        for coded in coding.terms:
            if own := sorted(set(coded.column_indices.ravel().tolist()) & set(self.rows)):
                self.estimated[coded.term] = [(coding.columns[s], self.rows[s]) for s in own]

    def sharing(self, term: Term) -> list[Term]:
        """The other terms that have all of its columns, and so change what it means."""
        columns = set(term_columns(term))
        return [
            other
            for other in self.estimated
            if other != term and columns <= set(term_columns(other))
        ]

    def origin(self, variable: Variable) -> tuple[str, str | None]:
        """Where the variable's columns are zero, and its column if the data never gets there."""
        if variable.factor:
            return (
                f"{self.say(variable.label)} is {self.baselines.get(variable.label, 'any level')}",
                None,
            )
        column, value = zero_at(variable)
        if column is None or column.value not in self.ranges:
            return numeric_origin(variable, self.say), None
        low, high = self.ranges[column.value]
        outside = None if low <= value <= high else column.value
        return f"{self.say(column.label)} is {self.value(column.value, value)}", outside

    def named(self, terms: Sequence[Term]) -> str:
        return join_words([self.say(term_label(term)) for term in terms])

    def level(self, part: Part) -> str:
        return self.say.level(part.variable.label, part.level)

    def value(self, column: str, value: float) -> str:
        unit = dates.UNIT_SECONDS.get(self.kinds[column])
        return dates.spell(np.array([value * unit], np.float64))[0] if unit else format_short(value)

    def is_binary(self, variable: Variable) -> bool:
        """A column from 0 to 1 with the variance m(1 - m) has no other values."""
        if self.ranges.get(variable.column or "") != (0, 1):
            return False
        row = next(row for row in self.record["variables"][1:] if row["name"] == variable.label)
        return bool(has_binary_variance(row["mean"], row["sd_population"]))

    def interval(self, row: Record, step: float | None = 1.0) -> str:
        """Of the change in the response for a step; with no step, of the coefficient itself."""
        if row["p_value"] is None:
            return "."
        ends = (row["conf_low"], row["conf_high"])
        low, high = (
            format_short(e) if step is None else self.response.amount(e * step) for e in ends
        )
        logged = step is None and self.response.base
        scale = f" on the scale of {self.response.label}" if logged else ""
        change = " for the change:" if step is not None and ends[0] < 0 else ""
        text = f"{scale} ({percent(self.record['level'], 6)} interval{change} {low} to {high})."
        if ends[0] <= 0 <= ends[1]:
            text += OPEN_DIRECTION
        return text
