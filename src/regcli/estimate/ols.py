"""Ordinary and weighted least squares: one step, and the figures of the Gaussian model."""

from typing import TYPE_CHECKING

import numpy as np

from regcli.estimate.estimator import Estimator, Start
from regcli.estimate.least_squares import least_squares
from regcli.numeric.arrays import Bools, Floats
from regcli.stats.inference import f_test, slopes_test
from regcli.stats.shape import residual_shape
from regcli.stats.solution import Solution
from regcli.stats.sums_of_squares import SumsOfSquares

if TYPE_CHECKING:
    from regcli.estimate.fitting import Fit


def _solve(start: Start) -> Solution:
    return least_squares(
        start.frame.table,
        start.problem,
        rows=start.frame.rows,
        failed=start.failures.failed,
        effects=start.effects,
        baselines=start.baselines,
        products=start.products,
    )


def _dispersion(solution: Solution, rss: Floats) -> tuple[Floats, Bools]:
    """σ² = RSS / (n - k)."""
    exact, df = solution.fits_exactly(rss), solution.df_resid
    return np.where(df > 0, np.where(exact, 0, rss) / df, np.nan), exact


def _figures(fit: "Fit") -> dict[str, Floats]:
    estimates, sums = fit.estimates, SumsOfSquares(fit.estimates, fit.totals)
    if fit.covariance.meat is None:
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


LEAST_SQUARES = Estimator(_solve, _dispersion, _figures)
