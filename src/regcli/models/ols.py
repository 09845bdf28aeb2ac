"""Ordinary and weighted least squares, with the statistics of the Gaussian model."""

from collections.abc import Sequence

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.passes import Accumulator, GroupSums
from regcli.errors import pluralize
from regcli.hints import Flag, Message
from regcli.linalg.error_bounds import has_accurate_rss
from regcli.linalg.estimates import SumsOfSquares
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Estimator, Fit, FitContext
from regcli.models.residual_moments import residual_shape
from regcli.models.traits import LEAST_SQUARES
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import VISIBLE_RESIDUAL, has_binary_variance
from regcli.results import Note
from regcli.vcov.wald import f_test, slopes_test


class Ordinary(Estimator):
    """Least squares, which takes a single step."""

    traits = LEAST_SQUARES
    uses_moments = False
    _binary_counts: GroupSums  # from the residual pass, if the response may be 0/1

    def solve(self, context: FitContext) -> Solution:
        return context.least_squares(context.problem, context.products)

    def dispersion_needs_residuals(self, solution: Solution) -> bool:
        is_fitted = solution.weight > 0
        return bool((is_fitted & ~has_accurate_rss(solution)).any())

    def accumulators(self, draft: Fit) -> Sequence[Accumulator]:
        self._binary_counts = GroupSums(draft.frame.n_groups, _count_binary_exceptions)
        mean = draft.totals.means[:, RESPONSE]
        sd = draft.totals.sds[:, RESPONSE]
        if has_binary_variance(mean, sd).any():
            return [self._binary_counts]
        return []

    def statistics(self, fit: Fit) -> dict[str, Floats]:
        estimates = fit.estimates
        sums = SumsOfSquares(estimates, fit.totals)
        if fit.covariance.is_classical:
            chi_squared = sums.model_ss / estimates.dispersion
            test = f_test(estimates, chi_squared, estimates.df_model, estimates.df_resid)
        else:
            test = slopes_test(estimates, fit.covariance)

        statistics = residual_shape(estimates, fit.moments) | {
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
            statistics["within_r_squared"] = sums.within_r_squared
        return statistics

    def notes(self, fit: Fit) -> list[Note]:
        """Point out a 0/1 response whose fitted values are not all probabilities."""
        counts = self._binary_counts
        if not counts.totals:
            return []
        n_outside = counts["fitted_outside"] * (counts["not_binary"] == 0)

        def message(group: int) -> str:
            rows = pluralize(n_outside[group], "row")
            logit = Flag("--family", "logit")
            return Message(
                "The response is binary, but the fitted value is below 0 or above 1 in {}. For "
                "logistic regression, which keeps probabilities between 0 and 1, use {}.",
                rows,
                logit,
            )

        return [Note("binary-response", n_outside > 0, message)]


def _count_binary_exceptions(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    """Count the fitted values outside 0 to 1, and the responses that are neither 0 nor 1."""
    observed = residuals.observed
    segments = residuals.segments
    return segments.ids, {
        "fitted_outside": segments.count_true(
            np.abs(residuals.fitted - 0.5) > 0.5 + VISIBLE_RESIDUAL
        ),
        "not_binary": segments.count_true((observed != 0) & (observed != 1)),
    }
