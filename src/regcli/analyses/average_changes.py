"""For `--explain` with a link: each predictor's slope or steps, from one averaging pass."""

from collections.abc import Sequence

import numpy as np

from regcli.design.derived import DerivedColumns
from regcli.errors import UsageError
from regcli.estimate.answers import Answers
from regcli.estimate.cases import Case
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import predictor_columns
from regcli.estimate.slopes import marginal_effect
from regcli.formula.terms import term_columns
from regcli.words.average_changes import AverageChange

_MOST_COLUMNS, _MOST_LEVELS = 12, 7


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


def _cases(fit: Fit, name: str) -> list[Case]:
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
    baselines = fit.design.factors[variable.key].baseline
    if not fit.design.relative_to_baseline()[uses[0], variable].all() or np.ptp(baselines):
        return [None] * count
    return [f"{variable.label}[{level}]" for level in levels[1:]]
