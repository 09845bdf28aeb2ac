"""`--family`: generalised linear models, by maximum likelihood."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regcli.accumulate.passes import Accumulator
from regcli.accumulate.residuals import Residuals
from regcli.accumulate.sums import GroupSums
from regcli.estimate.estimator import Estimator
from regcli.estimate.glm.newton import loss_of, maximise
from regcli.estimate.glm.null_model import NullModel, fit_null_model
from regcli.estimate.starting import Start
from regcli.numeric.arrays import Floats, Ints
from regcli.results.records import Note
from regcli.stats.distributions import chi2_tail
from regcli.stats.estimates import Dispersion
from regcli.stats.families import FAMILIES, Family
from regcli.stats.inference import slopes_test
from regcli.stats.solution import Solution
from regcli.words.numbers import short
from regcli.words.verdicts import is_overdispersed

if TYPE_CHECKING:
    from regcli.estimate.fitting import Fit


_ONE_TRIAL = "Each share counts as one trial. Give the trials as --weights, or use --se hc1."
_AS_TRIALS = "Each weight counts as so many trials. For sampling weights, use --se hc1."


class MaximumLikelihood(Estimator):
    name = "maximum-likelihood"
    family: Family
    _null: NullModel  # from `solve`
    _sums: GroupSums  # from the residual pass

    def __init__(self, family: str) -> None:
        self.family = FAMILIES[family]

    def solve(self, start: Start) -> Solution:
        self._null = fit_null_model(start, self.family)
        return maximise(start, self.family, self._null)

    def dispersion(self, solution: Solution, squares: Floats) -> Dispersion:
        """The mean fixes the variance, so even a fit without residuals has errors."""
        return Dispersion(np.ones(len(squares)), np.zeros(len(squares), dtype=bool), is_known=True)

    def accumulators(self, draft: "Fit") -> Sequence[Accumulator]:
        self._sums = GroupSums(draft.frame.groups, partial(_sums, self.family))
        return [self._sums]

    def figures(self, fit: "Fit") -> dict[str, Floats]:
        deviance, null_deviance = self.deviance(fit), self._null.deviance(self._null.loss)
        df = fit.estimates.df_model
        if fit.covariance.meat is None and not fit.effects:
            name, statistic = "likelihood_ratio", np.maximum(null_deviance - deviance, 0)
        else:
            name, statistic = "wald", slopes_test(fit.estimates, fit.covariance).f_statistic * df
        return {
            "log_likelihood": self._null.saturated - deviance / 2,
            "deviance": deviance,
            "null_deviance": null_deviance,
            "pseudo_r_squared": 1 - deviance / null_deviance,
            "dispersion": self._pearson_dispersion(fit),
            name: np.where(df > 0, statistic, np.nan),
            f"{name}_p_value": chi2_tail(statistic, df),
        }

    def deviance(self, fit: "Fit") -> Floats:
        return self._null.deviance(self._sums["loss"])

    def notes(self, fit: "Fit") -> list[Note]:
        """Robust errors need neither."""
        if fit.covariance.meat is not None:
            return []
        dispersion, df = self._pearson_dispersion(fit), fit.estimates.df_resid
        is_weighted = fit.frame.options.weights is not None
        in_doubt = ((self._null.shares > 0) != is_weighted) & self.family.has_trials

        def overdispersed(group: int) -> str:
            return (
                f"The response varies {short(dispersion[group], 2)} times as much as this family "
                "allows, so these errors are too small. Use --se hc1."
            )

        return [
            Note("overdispersed", is_overdispersed(dispersion, df), overdispersed),
            Note.always("trials", in_doubt, _AS_TRIALS if is_weighted else _ONE_TRIAL),
        ]

    def spread_of_fit(self, fit: "Fit") -> tuple[Floats, Floats]:
        offsets = fit.totals.means[:, fit.design.offset_slots].sum(axis=1)
        return self._null.constant + offsets, np.ones(fit.frame.groups)

    def residual_sd(self, fit: "Fit") -> Floats:
        return np.sqrt(self._sums["squares"] / np.maximum(fit.estimates.df_resid, 1))

    def _pearson_dispersion(self, fit: "Fit") -> Floats:
        """Responses of 0 and 1 cannot vary more than their mean says."""
        df = fit.estimates.df_resid
        has_one = (df > 0) & ((self._null.shares > 0) | (not self.family.has_trials))
        return np.where(has_one, fit.squared_residuals / df, np.nan)


def _sums(family: Family, residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    ids, sums = loss_of(family, residuals.working)
    weights, squares = residuals.rows.weights, residuals.raw**2
    total = residuals.segments.sum(squares if weights is None else squares * weights)
    return ids, sums | {"squares": total}
