"""Reading a model with a link in words, by the marginal effect of each predictor."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.derived_columns import MovingColumns
from regcli.errors import UsageError
from regcli.explain.phrases import OPEN_DIRECTION, inference_rows
from regcli.formula.terms import term_columns
from regcli.inference.units import unit_step_name
from regcli.margins.averaging import Averager
from regcli.margins.marginal_effects import marginal_effect
from regcli.margins.scenarios import Scenario
from regcli.margins.settings import predictor_columns
from regcli.models.estimator import Fit
from regcli.models.traits import outcome_name, traits_of
from regcli.numeric.arrays import Floats
from regcli.results import Labels, Record, json_values
from regcli.rounding import format_short, percent

_MOST_COLUMNS = 12
_MOST_LEVELS = 7


class AverageChange(NamedTuple):
    """One column's marginal effect: its slope, or each of its levels against the first."""

    name: str
    levels: Sequence[str]  # none for a slope
    means: Floats  # (group, level)
    inference: Mapping[str, Floats]  # each (group, change)
    terms: Sequence[str | None]  # for each change, the coefficient that alone makes it

    def paragraph(self, record: Record, group: int, labels: Labels) -> str:
        """Describe the effect in one group, or return "" if it is not identified there."""
        rows = inference_rows(self.inference, group)
        scale = _ResponseScale(record, labels)
        name = labels(self.name)
        if not self.levels:
            unit = unit_step_name(record.get("units", {}).get(self.name)) or "unit"
            opening = f"On average, one {unit} more of {name} goes with {scale.subject}"
            return scale.change(opening, rows[0], self.terms[0])

        levels = [labels.level(self.name, level) for level in self.levels]
        means = json_values("mean", self.means[group])
        if means[0] is None:
            return ""
        sentences = [
            f"If {name} were {levels[0]} in every row, {scale.subject} would average "
            f"{scale.mean(means[0])}."
        ]
        for level, mean, row, term in zip(levels[1:], means[1:], rows, self.terms, strict=True):
            if mean is not None:
                sentences.append(scale.change(f"With {level} it is {scale.mean(mean)}:", row, term))
        return " ".join(sentence for sentence in sentences if sentence)


class _ResponseScale:
    """Puts means and their changes into words: as probabilities, or in the response's units."""

    def __init__(self, record: Record, labels: Labels) -> None:
        self._record = record
        self._traits = traits_of(record)
        response = outcome_name(record | {"response": labels(record["response"])})
        if self._traits.has_trials:
            self.subject = f"the probability of {response}"
        else:
            self.subject = f"the expected {response}"

    def mean(self, value: float) -> str:
        return percent(value) if self._traits.has_trials else format_short(value, 3)

    def change(self, opening: str, row: Record, term: str | None) -> str:
        """Complete a sentence with a change, its interval, and the ratio of its `term` if any."""
        if row["estimate"] is None:
            return ""
        factor = 100 if self._traits.has_trials else 1
        unit = " percentage points" if self._traits.has_trials else ""
        direction = "higher" if row["estimate"] >= 0 else "lower"
        text = f"{opening} {direction} by {format_short(factor * abs(row['estimate']), 3)}{unit}"
        if row["p_value"] is None:
            return f"{text}."

        low = format_short(factor * row["conf_low"], 3)
        high = format_short(factor * row["conf_high"], 3)
        text += f" ({percent(self._record['level'], 6)} interval for the change: {low} to {high})."
        ratio = self._traits.ratio
        for coefficient in self._record["coefficients"]:
            if ratio and coefficient["term"] == term and coefficient["ratio"] is not None:
                text += f" That multiplies {ratio.subject} by {format_short(coefficient['ratio'])}."
        if row["conf_low"] <= 0 <= row["conf_high"]:
            text += OPEN_DIRECTION
        return text


def average_changes(fit: Fit) -> list[AverageChange]:
    """Work out the marginal effects of the first few predictors, in one pass."""
    names = dict.fromkeys(name for term in fit.design.formula.terms for name in term_columns(term))
    scenarios_by_name = {}
    for name in list(names)[:_MOST_COLUMNS]:
        if scenarios := _scenarios(fit, name):
            scenarios_by_name[name] = scenarios
    if not scenarios_by_name:
        return []

    answers = Averager(fit)
    all_averages = answers.averages_of_each(list(scenarios_by_name.values()))
    changes = []
    for (name, scenarios), averages in zip(scenarios_by_name.items(), all_averages, strict=True):
        levels = [str(scenario.settings[0].shown) for scenario in scenarios if scenario.settings]
        effects = averages
        if levels:
            effects = averages.pick(slice(1, None)).minus(averages.pick(slice(1)))
        terms = _sole_terms(fit, name, levels)
        inference = answers.inference(effects)
        changes.append(AverageChange(name, levels, averages.value, inference, terms))
    return changes


def _scenarios(fit: Fit, name: str) -> list[Scenario]:
    """Return the scenarios of a column's marginal effect, if any, the reference level first."""
    try:
        effect = marginal_effect(fit, name)
    except UsageError:
        return []
    scenarios = effect.scenarios(fit, ())
    if effect.contrasts:
        scenarios.insert(0, scenarios.pop(effect.contrasts[0].reference))
    return scenarios[:_MOST_LEVELS]


def _sole_terms(fit: Fit, name: str, levels: Sequence[str]) -> list[str | None]:
    """Name the coefficient whose ratio is that of each change, if the column enters only there."""
    design = fit.design
    no_terms: list[str | None] = [None] * max(len(levels) - 1, 1)
    uses = [term for term in design.formula.terms if name in term_columns(term)]
    variable = uses[0][0]
    is_lone_main_effect = uses == [(variable,)] and variable.column == name
    is_in_offset = any(name in offset.column_names for offset in design.formula.offsets)
    derived = MovingColumns.among(fit.frame.table.derived).moved_by([name]) - {name}
    if not is_lone_main_effect or is_in_offset or derived.intersection(predictor_columns(fit)):
        return no_terms
    if not variable.is_factor:
        return [variable.label]

    references_differ = np.ptp(design.factors[variable.key].reference) > 0  # among the groups
    if references_differ or not design.relative_to_reference()[uses[0], variable].all():
        return no_terms
    return [f"{variable.label}[{level}]" for level in levels[1:]]
