"""What each predictor of a logit, probit or Poisson model says, averaged over the rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.derived_columns import DerivedColumns
from regcli.errors import UsageError
from regcli.explain.phrases import OPEN_DIRECTION
from regcli.formula.terms import term_columns
from regcli.inference.units import step_of
from regcli.margins.averaging import Answers, Scenario
from regcli.margins.marginal_effects import marginal_effect
from regcli.margins.settings import predictor_columns
from regcli.models.estimator import Fit
from regcli.models.traits import outcome_name, traits_of
from regcli.numeric.arrays import Floats
from regcli.results import Labels, Record, plain
from regcli.rounding import format_short, percent

_MOST_COLUMNS, _MOST_LEVELS = 12, 7


class AverageChange(NamedTuple):
    """Of one column: its slope, or else each of its levels against the first."""

    name: str
    levels: Sequence[str]  # none for a slope
    means: Floats  # (group, level)
    inference: Mapping[str, Floats]  # (group, change)
    terms: Sequence[str | None]  # for each change, the coefficient that alone makes it

    def sentence(self, record: Record, group: int, labels: Labels) -> str:
        figures = (plain(name, own[group]) for name, own in self.inference.items())
        rows = [dict(zip(self.inference, own, strict=True)) for own in zip(*figures, strict=True)]
        scale, name = _Scale(record, labels), labels(self.name)
        levels = [labels.level(self.name, level) for level in self.levels]
        if not self.levels:
            unit = step_of(record.get("units", {}).get(self.name)) or "unit"
            lead = f"On average, one {unit} more of {name} goes with"
            return scale.change(lead, rows[0], self.terms[0])
        means = plain("mean", self.means[group])
        if means[0] is None:
            return ""
        text = f"If {name} were {levels[0]} in every row, {scale.subject} would average "
        sentences = [f"{text}{scale.level(means[0])}."]
        for level, mean, row, term in zip(levels[1:], means[1:], rows, self.terms, strict=True):
            if mean is not None:
                sentences.append(
                    scale.change(f"With {level} it is {scale.level(mean)}:", row, term)
                )
        return " ".join(filter(None, sentences))


class _Scale:
    def __init__(self, record: Record, labels: Labels) -> None:
        response = outcome_name(record | {"response": labels(record["response"])})
        traits = traits_of(record)
        self._record = record
        self._is_count = not traits.has_trials
        self._ratio_of = traits.ratio.subject if traits.ratio else None
        self.subject = f"the {'expected' if self._is_count else 'probability of'} {response}"

    def level(self, mean: float) -> str:
        return format_short(mean, 3) if self._is_count else percent(mean)

    def change(self, lead: str, row: Record, term: str | None) -> str:
        if row["estimate"] is None:
            return ""
        factor, unit = (1, "") if self._is_count else (100, " percentage points")
        subject = "" if lead.endswith(":") else f" {self.subject}"
        direction = "higher" if row["estimate"] >= 0 else "lower"
        text = (
            f"{lead}{subject} {direction} by {format_short(factor * abs(row['estimate']), 3)}{unit}"
        )
        if row["p_value"] is None:
            return f"{text}."
        low, high = (format_short(factor * row[end], 3) for end in ("conf_low", "conf_high"))
        text += f" ({percent(self._record['level'], 6)} interval for the change: {low} to {high})."
        for own in self._record["coefficients"]:
            if own["term"] == term and own.get("ratio") is not None:
                text += f" That multiplies {self._ratio_of} by {format_short(own['ratio'])}."
        return text + (OPEN_DIRECTION if row["conf_low"] <= 0 <= row["conf_high"] else "")


def average_changes(fit: Fit) -> list[AverageChange]:
    in_terms = dict.fromkeys(
        name for term in fit.design.formula.terms for name in term_columns(term)
    )
    every = {name: _cases(fit, name) for name in list(in_terms)[:_MOST_COLUMNS]}
    every = {name: cases for name, cases in every.items() if cases}
    if not every:
        return []

    answers = Answers(fit)
    changes = []
    each = answers.averages_of_each(list(every.values()))
    for (name, cases), averages in zip(every.items(), each, strict=True):
        levels = [str(case.settings[0].shown) for case in cases if case.settings]
        steps = averages
        if levels:
            steps = averages.pick(slice(1, None)).minus(averages.pick(slice(1)))
        terms = _sole_terms(fit, name, levels)
        changes.append(AverageChange(name, levels, averages.value, answers.inference(steps), terms))
    return changes


def _cases(fit: Fit, name: str) -> list[Scenario]:
    """Return the cases of a column's marginal effect, if it has one, the reference level first."""
    try:
        effect = marginal_effect(fit, name)
    except UsageError:
        return []
    cases = effect.cases(fit, ())
    if effect.contrasts:
        cases.insert(0, cases.pop(effect.contrasts[0].reference))
    return cases[:_MOST_LEVELS]


def _sole_terms(fit: Fit, name: str, levels: Sequence[str]) -> list[str | None]:
    """A coefficient gives the ratio for a step only if the column enters nowhere else."""
    formula = fit.design.formula
    uses = [term for term in formula.terms if name in term_columns(term)]
    (variable, *others), count = uses[0], max(len(levels) - 1, 1)
    in_offsets = any(name in offset.names for offset in formula.offsets)
    moved = DerivedColumns.among(fit.frame.table.derived).moved_by([name]) - {name}
    moves_others = moved.intersection(predictor_columns(fit))
    if len(uses) > 1 or others or in_offsets or moves_others or variable.column != name:
        return [None] * count
    if not variable.factor:
        return [variable.label]
    baselines = fit.design.factors[variable.key].reference
    if not fit.design.relative_to_reference()[uses[0], variable].all() or np.ptp(baselines):
        return [None] * count
    return [f"{variable.label}[{level}]" for level in levels[1:]]
