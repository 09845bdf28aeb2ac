"""What each row's residual and leverage say about it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import DELETED_SQUARES
from regcli.stats.distributions import t_tails
from regcli.stats.estimates import Estimates


class Scales(NamedTuple):
    """What the measures need of each group's fit."""

    sigma: Floats
    df_resid: Floats  # infinite if σ is known, and then no row has an outlier test
    parameters: Floats
    exact: Floats

    @classmethod
    def of(cls, estimates: Estimates) -> "Scales":
        sigma = np.where(estimates.exact, np.nan, estimates.sigma)
        df = estimates.df_of_tests(estimates.df_resid)
        return cls(sigma, df, estimates.parameters, estimates.exact.astype(np.float64))

    def by_row(self, spread: Callable[[Floats], Floats]) -> "Scales":
        return Scales(*map(spread, self))


def outlier_p_values(scales: Scales, pearson: Floats, leverage: Floats) -> Floats:
    """Bonferroni's: n times that of t = r √((df - 1) / (df - r²)), for the standardised r.

    An unknown leverage is taken as zero, which can only hide an outlier.
    """
    squared = (pearson / scales.sigma) ** 2 / (1 - np.nan_to_num(leverage))
    squared = np.where(leverage == 1, np.nan, squared)
    student = np.sqrt(squared * (scales.df_resid - 1) / np.maximum(scales.df_resid - squared, 0))
    rows = scales.df_resid + scales.parameters
    return np.minimum(rows * t_tails(student, scales.df_resid - 1), 1)


def row_measures(
    scales: Scales, observed: Floats, residual: Floats, pearson: Floats, leverage: Floats
) -> dict[str, Floats]:
    residual = np.where((scales.exact > 0) | (leverage == 1), 0, residual)
    room = np.where(leverage < 1, 1 - leverage, np.nan)
    standard = pearson / (scales.sigma * np.sqrt(room))
    # What is left of the residual sum of squares without this row; none makes the ratio infinite.
    left = scales.df_resid - standard**2
    left = np.where(
        (left > DELETED_SQUARES * scales.df_resid) & (scales.df_resid > 1), left, np.nan
    )
    without = np.where(np.isinf(scales.df_resid), 1, (scales.df_resid - 1) / left)
    return {
        "observed": observed,
        "fitted": observed - residual,
        "residual": residual,
        "std_residual": standard,
        "student_residual": standard * np.sqrt(without),
        "leverage": leverage,
        "cooks_distance": standard**2 * leverage / (scales.parameters * room),
    }
