"""Average marginal effects: the derivative by a numeric column, or the change between levels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.derived import DerivedColumns
from regcli.errors import UsageError
from regcli.estimate.cases import Case, Linearised
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import (
    Setting,
    factor_of,
    levels_of,
    require_column,
    require_effects_unmoved,
)
from regcli.numeric.arrays import Bools


class Contrast(NamedTuple):
    """The change from a reference level to another one. Both are positions among the levels."""

    level: int
    reference: int
    groups: Bools  # that have this level, and this reference level


class MarginalEffect(NamedTuple):
    """How one column's marginal effect is measured. A derivative has no levels or contrasts."""

    column: str
    levels: Sequence[Setting] = ()
    contrasts: Sequence[Contrast] = ()

    def cases(self, fit: Fit, settings: Sequence[Setting]) -> list[Case]:
        """Return the averages that the effect needs, with some columns held at given values."""
        if fit.estimator.family:  # without a link, the fixed effects cancel in a slope
            require_effects_unmoved(fit, settings)
        if not self.levels:
            return [Case(settings, self.column)]
        others = [setting for setting in settings if setting.name != self.column]
        return [Case([*others, level]) for level in self.levels]

    def from_averages(self, averages: Linearised) -> Linearised:
        """Turn the averages of `cases` into the derivative, or a change for each contrast."""
        if not self.levels:
            return averages
        levels = averages.pick([contrast.level for contrast in self.contrasts])
        references = averages.pick([contrast.reference for contrast in self.contrasts])
        return levels.minus(references)


def marginal_effect(fit: Fit, name: str) -> MarginalEffect:
    """Decide how a column's marginal effect is measured, or refuse a column that has none."""
    name = require_column(fit, name)
    if levels := levels_of(fit, name):
        require_effects_unmoved(fit, levels[:1])
        return MarginalEffect(name, levels, _contrasts(fit, name))

    variables = fit.design.formula.variables
    smooth = [column for variable in variables if variable.is_smooth for column in variable.names]
    sloping = DerivedColumns.among(fit.frame.table.derived).with_smooth_sources(smooth)
    column = fit.frame.table.columns.get(name)
    if name not in sloping or column is None or column.kind == "text":
        hint = "It moves the fit in steps. Compare some of its values with --at."
        raise UsageError(f"{name} has no slope", hint=hint)
    return MarginalEffect(name)


def _contrasts(fit: Fit, name: str) -> list[Contrast]:
    """Compare 1 with 0, or each level of a factor with the reference level of its group."""
    fitted = ~fit.failures.failed
    factor = factor_of(fit, name)
    if factor is None:
        return [Contrast(1, 0, fitted)]

    contrasts = []
    for reference in np.unique(factor.baseline[fitted]).tolist():
        for level in range(len(factor.labels)):
            groups = fitted & (factor.baseline == reference) & factor.present[:, level]
            if level != reference and groups.any():
                contrasts.append(Contrast(level, reference, groups))
    return contrasts
