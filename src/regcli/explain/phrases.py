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
from regcli.inference.hypotheses import describe_zero_point, zero_point
from regcli.inference.units import unit_step_name
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import has_binary_variance
from regcli.results import Labels, Record, json_values
from regcli.rounding import format_short, percent
from regcli.sources.cells import dates

OPEN_DIRECTION = " The data leave its direction open, which is not to say that it is zero."
MOST_LEVELS = 6  # that are read out for one term

_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_LARGEST_AS_PERCENTAGE = 5  # on the scale of the natural logarithm


class Coefficient(NamedTuple):
    """One estimated column of a term."""

    parts: tuple[Part, ...]  # one for each of the term's variables
    row: Record  # of the coefficient table


class Step(NamedTuple):
    """A change in a predictor, of a size that suits its scale."""

    phrase: str  # the subject of "... goes with"
    size: float = 1.0  # in units of the variable


def step_in(variable: Variable, units: Mapping[str, str], is_binary: bool, label: Labels) -> Step:
    """Choose the change in a numeric variable by which to read its coefficient."""
    node = variable.node.unwrapped
    argument = node.args[0].label if node.kind == "call" else variable.label
    if is_condition(node):
        return Step(f"{label.names.get(variable.label, node.label)} being true, not false,")
    if node.is_call("log"):
        return Step(f"a 1% higher {label(argument)}", math.log(1.01))
    if node.is_call("log2"):
        return Step(f"twice the {label(argument)}")
    if node.is_call("log10"):
        return Step(f"ten times the {label(argument)}")

    transform = transform_of(node)
    if transform and transform.step_phrase:
        return Step(transform.step_phrase.format(label(argument)))
    name = argument if transform else variable.label
    if is_binary and variable.column:
        return Step(f"{label(name)} being 1, not 0,")
    unit = units.get(name)
    if unit and " since " in unit:  # a date
        return Step(f"one {unit_step_name(unit)} later in {label(name)}")
    return Step(f"one {unit_step_name(unit) or 'unit'} more of {label(name)}")


class Response:
    """Puts changes in the response into words. For a logged response they are percentages."""

    def __init__(self, variable: Variable, label: Labels) -> None:
        node = variable.node.unwrapped
        self.label = label(variable.label)
        self.log_base = _LOG_BASES.get(node.value) if node.kind == "call" else None
        self.name = label(node.args[0].label) if self.log_base else self.label

    def amount(self, change: float) -> str:
        """Spell the size of a change, with its sign."""
        if self.log_base is None:
            return format_short(change)
        exponent = change * math.log(self.log_base)
        if abs(exponent) < _LARGEST_AS_PERCENTAGE:
            return percent(math.expm1(exponent))
        return f"a factor of e^{format_short(exponent)}"

    def change(self, change: float) -> str:
        """Spell a change as in "wage higher by 5%"."""
        direction = "higher" if change >= 0 else "lower"
        return f"{self.name} {direction} by {self.amount(change).lstrip('-')}"


class ConditionalEffects(NamedTuple):
    """The effects of a variable at typical values of the numeric column that it interacts with.

    They are its slopes, or for a factor the differences of its levels from the reference level.
    """

    partner: str
    values: Floats  # (group, value) of the partner
    levels: Sequence[str]  # none for a slope
    inference: Mapping[str, Floats]  # each (group, effect)


def inference_rows(inference: Mapping[str, Floats], group: int) -> list[Record]:
    """Turn one group's part of some (group, estimate) columns into a record for each estimate."""
    columns = [json_values(name, values[group]) for name, values in inference.items()]
    return [dict(zip(inference, cells, strict=True)) for cells in zip(*columns, strict=True)]


class FittedTerms:
    """The terms of one group's fit, with their coefficients and the labels to show them by."""

    def __init__(
        self,
        design: Design,
        record: Record,
        group: int,
        ranges: Mapping[str, Floats],
        kinds: Mapping[str, str],
        conditional_effects: Mapping[Variable, ConditionalEffects],
        label: Labels,
    ) -> None:
        self.formula = design.formula
        self.record = record
        self.group = group
        self.label = label
        self.conditional_effects = conditional_effects
        self.response = Response(self.formula.response, label)
        self._kinds = kinds
        self.ranges = {
            name: (float(ends[group, 0]), float(ends[group, 1])) for name, ends in ranges.items()
        }
        self.references = {
            row["factor"]: label.level(row["factor"], row["level"]) for row in record["baselines"]
        }
        # For a term and a factor in it: whether its coefficients are relative to the reference.
        self.is_relative = {
            key: by_group[group] for key, by_group in design.relative_to_reference().items()
        }

        coding = design.coding
        columns = np.flatnonzero(coding.active[group]).tolist()
        self.rows = {
            column: row
            for column, row in zip(columns, record["coefficients"], strict=True)
            if row["estimate"] is not None
        }
        self.coefficients: dict[Term, list[Coefficient]] = {}  # of the terms that have any
        for coded in coding.terms:
            estimated = sorted(self.rows.keys() & coded.column_indices.ravel().tolist())
            if estimated:
                self.coefficients[coded.term] = [
                    Coefficient(coding.columns[column], self.rows[column]) for column in estimated
                ]

    def terms_containing(self, term: Term) -> list[Term]:
        """Return the other terms that use all of a term's columns, and so change what it means."""
        columns = set(term_columns(term))
        return [
            other
            for other in self.coefficients
            if other != term and columns <= set(term_columns(other))
        ]

    def origin(self, variable: Variable) -> tuple[str, str | None]:
        """Say where a variable's columns are zero. Also name its column if no row gets there."""
        if variable.is_factor:
            reference = self.references.get(variable.label, "any level")
            return f"{self.label(variable.label)} is {reference}", None
        column, value = zero_point(variable)
        if column is None or column.value not in self.ranges:
            return describe_zero_point(variable, self.label), None
        low, high = self.ranges[column.value]
        out_of_range = None if low <= value <= high else column.value
        return f"{self.label(column.label)} is {self.value(column.value, value)}", out_of_range

    def term_names(self, terms: Sequence[Term]) -> str:
        """List some terms by their labels."""
        return join_words([self.label(term_label(term)) for term in terms])

    def level(self, part: Part) -> str:
        """Return the label of a factor's level."""
        return self.label.level(part.variable.label, part.level)

    def value(self, column: str, value: float) -> str:
        """Spell a value of a column, as a date if it is one."""
        seconds_per_unit = dates.UNIT_SECONDS.get(self._kinds[column])
        if seconds_per_unit:
            return dates.format_iso(np.array([value * seconds_per_unit], np.float64))[0]
        return format_short(value)

    def is_binary(self, variable: Variable) -> bool:
        """Return whether a variable is 0/1: it runs from 0 to 1, with the variance m(1 - m)."""
        if self.ranges.get(variable.column or "") != (0, 1):
            return False
        row = next(row for row in self.record["variables"][1:] if row["name"] == variable.label)
        return bool(has_binary_variance(row["mean"], row["sd_population"]))

    def change_interval(self, row: Record, step: float = 1.0) -> str:
        """End a sentence with the confidence interval of the response's change for one step."""
        if row["p_value"] is None:
            return "."
        low = self.response.amount(row["conf_low"] * step)
        high = self.response.amount(row["conf_high"] * step)
        # The sentence gave the size without its sign, so negative bounds need explaining.
        subject = " for the change:" if row["conf_low"] < 0 else ""
        return self._interval(row, f"{subject} {low} to {high}")

    def coefficient_interval(self, row: Record) -> str:
        """End a sentence with the confidence interval of a coefficient itself."""
        if row["p_value"] is None:
            return "."
        scale = f" on the scale of {self.response.label}" if self.response.log_base else ""
        bounds = f" {format_short(row['conf_low'])} to {format_short(row['conf_high'])}"
        return scale + self._interval(row, bounds)

    def _interval(self, row: Record, bounds: str) -> str:
        text = f" ({percent(self.record['level'], 6)} interval{bounds})."
        if row["conf_low"] <= 0 <= row["conf_high"]:
            text += OPEN_DIRECTION
        return text
