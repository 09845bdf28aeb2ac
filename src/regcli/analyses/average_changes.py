"""For `--explain` with a link: each predictor's slope or steps, from one averaging pass."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from regcli.errors import UsageError
from regcli.estimate.answers import Answers
from regcli.estimate.cases import Case
from regcli.estimate.expressions import slope_case
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import at_number, each_level
from regcli.formula.terms import term_columns
from regcli.numeric.arrays import Floats, any_each
from regcli.numeric.tolerances import has_binary_variance
from regcli.words.average_changes import AverageChange

_MOST_COLUMNS, _MOST_LEVELS = 12, 7


def average_changes(fit: Fit, ranges: Mapping[str, Floats]) -> list[AverageChange]:
    in_terms = dict.fromkeys(
        name for term in fit.design.formula.terms for name in term_columns(term)
    )
    every = {name: _cases(fit, name, ranges) for name in list(in_terms)[:_MOST_COLUMNS]}
    cases = [case for own in every.values() for case in own]
    if not cases:
        return []
    answers, changes, start = Answers(fit), [], 0
    figures = answers.averages(cases)
    for name, own in ((name, own) for name, own in every.items() if own):
        found, start = figures.pick(slice(start, start + len(own))), start + len(own)
        levels = [str(case.settings[0].shown) for case in own if case.settings]
        steps = found.pick(slice(1, None)).minus(found.pick(slice(1))) if levels else found
        terms = _sole_terms(fit, name, levels)
        changes.append(AverageChange(name, levels, found.value, answers.inference(steps), terms))
    return changes


def _cases(fit: Fit, name: str, ranges: Mapping[str, Floats]) -> list[Case]:
    """A factor's baseline comes first. A column that only moves the fit in jumps has none."""
    factor = next((own for own in fit.design.factors.values() if own.key == name), None)
    if factor is not None:
        levels = each_level(fit, name)
        levels.insert(0, levels.pop(int(factor.baseline[0])))
        return [Case([level]) for level in levels[:_MOST_LEVELS]]
    if name in ranges and _is_binary(fit, name, ranges[name]):
        return [Case([at_number(fit, name, own)._replace(shown=f"{own:g}")]) for own in (0.0, 1.0)]
    with suppress(UsageError):
        return [slope_case(fit, name)]
    return []


def _is_binary(fit: Fit, name: str, ends: Floats) -> bool:
    slots = [slot for own, slot in fit.design.described[1:] if own.column == name]
    means, spreads = fit.totals.means[:, slots], fit.totals.spreads[:, slots]
    is_binary = has_binary_variance(means, spreads) & ~any_each(~np.isin(ends, (0, 1)))[:, None]
    return bool(slots) and bool(is_binary[~fit.failures.failed].all())


def _sole_terms(fit: Fit, name: str, levels: Sequence[str]) -> list[str | None]:
    """A coefficient gives the ratio for a step only if the column enters nowhere else."""
    formula = fit.design.formula
    uses = [term for term in formula.terms if name in term_columns(term)]
    (variable, *others), count = uses[0], max(len(levels) - 1, 1)
    in_offsets = any(name in offset.names for offset in formula.offsets)
    if len(uses) > 1 or others or in_offsets or variable.column != name:
        return [None] * count
    if not variable.factor:
        return [variable.label]
    baselines = fit.design.factors[variable.key].baseline
    if not fit.design.relative_to_baseline()[uses[0], variable].all() or np.ptp(baselines):
        return [None] * count
    return [f"{variable.label}[{level}]" for level in levels[1:]]
