"""t and F tests, of any estimates under any covariance."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.coding import CONSTANT
from regcli.linalg.decomposition import invert_upper
from regcli.linalg.estimates import Estimates
from regcli.numeric.arrays import (
    Bools,
    Floats,
    any_each,
    diagonal,
    identity_outside,
    squares,
    times,
)
from regcli.numeric.distributions import f_tail, t_critical, t_tails
from regcli.numeric.tolerances import DEPENDENT_RESTRICTION, SINGULAR_COVARIANCE, UNIDENTIFIED
from regcli.vcov.covariance import Covariance


class FTest(NamedTuple):
    f_statistic: Floats
    df: Floats
    p_value: Floats


def columns_of_tests(tests: Sequence[FTest], groups: int, is_asymptotic: bool) -> dict[str, Floats]:
    """As a table. With infinite degrees of freedom, F is a χ² over its own."""
    every = np.reshape(tests, (len(tests), len(FTest._fields), groups)).transpose(1, 2, 0)
    columns = dict(zip(FTest._fields, every, strict=True))
    return columns | (
        {"chi_squared": columns["f_statistic"] * columns["df"]} if is_asymptotic else {}
    )


def t_tests(values: Floats, errors: Floats, df: Floats, level: float) -> dict[str, Floats]:
    """For (group, item) estimates and their standard errors."""
    statistic = np.where(errors > 0, values / errors, np.nan)
    margin = t_critical(level, df)[:, None] * errors
    return {
        "estimate": values,
        "std_error": errors,
        "statistic": statistic,
        "p_value": t_tails(statistic, df[:, None]),
        "conf_low": values - margin,
        "conf_high": values + margin,
    }


def f_test(estimates: Estimates, chi_squared: Floats, df: Floats, df_resid: Floats) -> FTest:
    statistic = np.where(estimates.exact | (df <= 0), np.nan, chi_squared / df)
    return FTest(statistic, df.astype(np.float64), f_tail(statistic, df, df_resid))


def slopes_test(estimates: Estimates, covariance: Covariance) -> FTest:
    """That nothing but the constant, or the effects, matters.

    If the terms span the constant, the coefficients may then be any multiple of the k that make
    it: b - k b[p] / k[p] = 0 for one pivot p. With an intercept, that sets each slope to zero.
    """
    constant = estimates.as_reported(estimates.decomposition.regression(np.array([CONSTANT])))
    groups = np.flatnonzero(estimates.spans_constant)
    constant, sizes = constant[groups, :, 0], (estimates.decomposition.lengths * estimates.kept)
    pivot = np.abs(constant * sizes[groups]).argmax(axis=1)
    used = estimates.kept.copy()
    used[groups, pivot] = False
    rows = np.tile(np.eye(used.shape[1]), (len(used), 1, 1))
    rows[groups, :, pivot] -= constant / np.take_along_axis(constant, pivot[:, None], axis=1)
    statistic = wald(covariance, rows, times(rows, estimates.values) * used, used)
    return f_test(estimates, statistic, estimates.df_model, covariance.df)


def restriction_test(
    estimates: Estimates,
    covariance: Covariance,
    rows: Floats,
    values: Floats,
    used: Bools,
    lacking: Bools | None = None,
) -> FTest:
    """That `rows` times the coefficients equal `values`.

    `used` is by group and restriction. `lacking` are the groups without some coefficient in them.
    """
    statistic = wald(covariance, rows, np.where(used, estimates.values @ rows.T - values, 0), used)
    untestable = np.zeros(len(used), dtype=bool) if lacking is None else lacking.copy()
    if (estimates.reported & estimates.dropped).any():
        # Of the many solutions, only what they all share can be tested.
        untestable |= (is_unidentified(estimates, rows, np.abs(rows)) & used).any(axis=1)
    statistic = np.where(untestable, np.nan, statistic)
    return f_test(estimates, statistic, used.sum(axis=1), covariance.df)


def is_unidentified(estimates: Estimates, rows: Floats, sizes: Floats) -> Bools:
    """(group, row): whether a'b differs among the solutions. `sizes` bound each a's rounding."""
    null = estimates.dependencies
    return any_each(np.abs(rows @ null) > UNIDENTIFIED * (sizes @ np.abs(null)), 2)


def wald(covariance: Covariance, rows: NDArray[Any], gaps: Floats, used: Bools) -> Floats:
    """Wald's gaps' inverse(A V A') gaps, where A is these rows, or picks these slots.

    With (A bread)' = QT, that is g' inverse(Q' meat Q) g for g = inverse(T') gaps, which squares no
    condition number. It is NaN where A V A' is singular, as with fewer clusters than restrictions.
    """
    count = used.shape[1]
    if not count:
        return np.zeros(len(used))
    directions = covariance.bread[:, rows] if rows.ndim == 1 else rows @ covariance.bread
    directions = (directions * used[..., None]).swapaxes(1, 2)
    padding = np.eye(count) * ~used[:, None]
    basis, triangle = np.linalg.qr(np.concatenate([directions, padding], axis=1))
    independent = np.abs(diagonal(triangle)) > DEPENDENT_RESTRICTION * np.sqrt(squares(triangle, 1))
    unit_gaps = times(invert_upper(identity_outside(triangle, independent)).swapaxes(1, 2), gaps)
    unit_gaps = np.where(independent.all(axis=1), unit_gaps.T / covariance.scale, np.nan).T
    if covariance.meat is None:
        return squares(unit_gaps)
    basis, largest = basis[:, :-count], diagonal(covariance.meat).max(axis=1)
    meat = basis.swapaxes(1, 2) @ covariance.meat @ basis
    meat = np.nan_to_num(meat / largest[:, None, None], posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(identity_outside(meat, used))
    form = (times(vectors.swapaxes(1, 2), unit_gaps) ** 2 / values).sum(axis=1) / largest
    regular = values[:, 0] * np.minimum(largest, 1) > SINGULAR_COVARIANCE
    if covariance.orthonormal is None:
        return np.where(regular, form, np.nan)
    return np.where(regular, form, wald(covariance.orthonormal, rows, gaps, used))


def new_row_noise(sigma: Floats, weight: Floats | float) -> Floats:
    """σ² / w, which a prediction interval adds to the variance of the mean; NaN for no weight."""
    return np.where((weight > 0) & (weight < np.inf), sigma**2 / weight, np.nan)
