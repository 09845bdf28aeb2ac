"""`--explain`: the fit in plain words."""

from collections.abc import Container
from functools import partial
from itertools import permutations

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.estimate.fitting import Fit
from regcli.formula.expressions import is_condition
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import has_binary_variance
from regcli.options import Analyses
from regcli.results.records import Results
from regcli.words.explanation import explain, explain_family
from regcli.words.fitted_terms import Inside

_MOST_VARIABLES, _MOST_LEVELS = 6, 7


class Explanation(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        if fit.estimator.family:
            from regcli.analyses.average_changes import average_changes

            changes = average_changes(fit)
            return results._replace(explain=partial(explain_family, changes))
        kinds = {name: column.kind for name, column in fit.frame.table.columns.items()}
        inside = {
            variable: _inside(fit, variable, partner, results.ranges[partner])
            for variable, partner in list(_numeric_partners(fit, results.ranges).items())[
                :_MOST_VARIABLES
            ]
        }
        return results._replace(explain=partial(explain, fit.design, results.ranges, kinds, inside))


def _numeric_partners(fit: Fit, numeric_columns: Container[str]) -> dict[Variable, str]:
    """The main effects that their coefficients read at the zero of a column, and that column."""
    terms, found = fit.design.formula.terms, dict[Variable, str]()
    for term in terms:
        for variable, other in permutations(term, 2):
            if (variable,) not in terms or other.names == variable.names:
                continue
            if _is_readable(variable, numeric_columns) and _is_measured(
                fit, other, numeric_columns
            ):
                found.setdefault(variable, other.names[0])
    return found


def _is_readable(variable: Variable, numeric_columns: Container[str]) -> bool:
    """Return whether a variable is a factor, or has a slope by one numeric column."""
    if variable.factor:
        return variable.column is not None
    return len(variable.names) == 1 and variable.is_smooth and variable.names[0] in numeric_columns


def _is_measured(fit: Fit, variable: Variable, numeric_columns: Container[str]) -> bool:
    """Return whether a variable measures one numeric column, and is not just 0 or 1."""
    if variable.factor or len(variable.names) != 1 or is_condition(variable.inner):
        return False
    if variable.names[0] not in numeric_columns:  # as in ifelse(g == 'a', 2, 5)
        return False
    return not has_binary_variance(*_mean_and_spread(fit, variable)).all()


def _mean_and_spread(fit: Fit, variable: Variable) -> tuple[Floats, Floats]:
    described = fit.design.described[1:]
    slot = next(slot for own, slot in described if own.inner.key == variable.inner.key)
    return fit.totals.means[:, slot], fit.totals.spreads[:, slot]


def _inside(fit: Fit, variable: Variable, partner: str, ends: Floats) -> Inside:
    """A slope at the partner's mean and an SD to each side, or a factor's shifts at that mean."""
    from regcli.estimate.answers import Answers
    from regcli.estimate.cases import Case, Linearised
    from regcli.estimate.profiling import column_figures
    from regcli.estimate.settings import Setting, each_level

    sample, answers = fit.frame.sample, Answers(fit)
    own = column_figures(fit.frame.table, sample, sample.groups, [partner])[partner]
    steps = np.zeros(1) if variable.factor else np.array([-1.0, 0, 1])
    values = own["mean"][:, None] + own["sd"][:, None] * steps
    last_digit = 10 ** (np.floor(np.log10(own["sd"][:, None])) - 1)
    values = np.nan_to_num(np.round(values / last_digit) * last_digit)  # NaN if it never varies
    values = np.clip(values, ends[:, :1], ends[:, 1:])
    at = [Setting(partner, "", column) for column in values.T]
    if not variable.factor:
        slopes = answers.averages([Case([each], variable.names[0]) for each in at])
        return Inside(partner, values, [], answers.inference(slopes))
    levels, baseline = each_level(fit, variable.names[0]), fit.design.factors[variable.key].baseline
    shown = sorted({*range(min(len(levels), _MOST_LEVELS)), *baseline.tolist()})
    means = answers.averages([Case([*at, levels[number]]) for number in shown])
    place, groups = np.searchsorted(shown, baseline), np.arange(len(baseline))
    base = Linearised(*(each[groups, place][:, None] for each in means))
    labels = [str(levels[number].shown) for number in shown]
    return Inside(partner, values, labels, answers.inference(means.minus(base)))
