"""Ordinary and weighted least squares: one step, and the figures of the Gaussian model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.passes import Accumulator, GroupSums
from regcli.errors import pluralize
from regcli.linalg.estimates import SumsOfSquares
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Estimator, FitContext
from regcli.models.residual_moments import residual_shape
from regcli.models.traits import LEAST_SQUARES
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import VISIBLE_RESIDUAL, has_binary_variance
from regcli.results import Note
from regcli.vcov.wald import f_test, slopes_test

if TYPE_CHECKING:
    from regcli.models.estimator import Fit


class Ordinary(Estimator):
    traits = LEAST_SQUARES
    _binary: GroupSums  # from the residual pass

    def solve(self, start: FitContext) -> Solution:
        return start.step(start.problem, start.products)

    def accumulators(self, draft: "Fit") -> Sequence[Accumulator]:
        means, spreads = (own[:, RESPONSE] for own in (draft.totals.means, draft.totals.spreads))
        self._binary = GroupSums(draft.frame.groups, _count_beyond_bounds)
        return [self._binary] if has_binary_variance(means, spreads).any() else []

    def statistics(self, fit: "Fit") -> dict[str, Floats]:
        estimates, sums = fit.estimates, SumsOfSquares(fit.estimates, fit.totals)
        if fit.covariance.is_classical:
            explained = sums.model_ss / estimates.dispersion
            test = f_test(estimates, explained, estimates.df_model, estimates.df_resid)
        else:
            test = slopes_test(estimates, fit.covariance)
        figures = residual_shape(estimates, fit.moments) | {
            "r_squared": sums.ess / sums.tss,
            "adj_r_squared": sums.adj_r_squared,
            "f_statistic": test.f_statistic,
            "f_p_value": test.p_value,
            "rss": sums.rss,
            "ess": sums.ess,
            "tss": sums.tss,
            "sigma": estimates.sigma,
            "mse": sums.rss / estimates.nobs,
            "log_likelihood": sums.log_likelihood,
        }
        if estimates.has_effects:
            figures["within_r_squared"] = sums.within_r_squared
        return figures

    def notes(self, fit: "Fit") -> list[Note]:
        if not self._binary.totals:
            return []
        beyond = self._binary["beyond"] * (self._binary["others"] == 0)

        def message(group: int) -> str:
            rows = pluralize(beyond[group], "row")
            return f"The fit leaves 0 to 1 in {rows}. --family logit would not."

        return [Note("binary-response", beyond > 0, message)]


def _count_beyond_bounds(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    """The fitted values outside 0 to 1, and the responses that are neither."""
    observed, segments = residuals.observed, residuals.segments
    flags = {
        "beyond": np.abs(residuals.fitted - 0.5) > 0.5 + VISIBLE_RESIDUAL,
        "others": (observed != 0) & (observed != 1),
    }
    return segments.ids, {name: segments.tally(own) for name, own in flags.items()}
