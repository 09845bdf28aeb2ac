"""t tests and Wald F tests, of any estimates under any covariance."""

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
    any_along,
    diagonal,
    identity_outside,
    matvec,
    sum_squares,
)
from regcli.numeric.distributions import f_tail, t_critical, t_tails
from regcli.numeric.tolerances import DEPENDENT_RESTRICTION, SINGULAR_COVARIANCE, UNIDENTIFIED
from regcli.vcov.covariance import Covariance

_SAMPLED_RESTRICTIONS = 32


class FTest(NamedTuple):
    """An F test in each group. `df` is the number of restrictions."""

    f_statistic: Floats
    df: Floats
    p_value: Floats


def columns_of_tests(tests: Sequence[FTest], groups: int, is_asymptotic: bool) -> dict[str, Floats]:
    """Return tests as the (group, test) columns of a table. Asymptotic ones add χ² = F · df."""
    by_test = np.reshape(tests, (len(tests), len(FTest._fields), groups))
    columns = dict(zip(FTest._fields, by_test.transpose(1, 2, 0), strict=True))
    if is_asymptotic:
        columns["chi_squared"] = columns["f_statistic"] * columns["df"]
    return columns


def t_tests(values: Floats, errors: Floats, df: Floats, level: float) -> dict[str, Floats]:
    """Return the t test and the confidence interval of each (group, item) estimate."""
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
    """Return the test of F = χ² / df. It is NaN for an exact fit."""
    statistic = np.where(estimates.exact | (df <= 0), np.nan, chi_squared / df)
    return FTest(statistic, df.astype(np.float64), f_tail(statistic, df, df_resid))


def slopes_test(estimates: Estimates, covariance: Covariance) -> FTest:
    """Test that the fit is no more than a constant, or than its fixed effects.

    Suppose that the combination k of the columns makes the constant. Then the hypothesis is that
    the coefficients b are a multiple of k: b - k b[p] / k[p] = 0, for one pivot column p. With an
    intercept, that sets each slope to zero.
    """
    decomposition = estimates.decomposition
    groups = np.flatnonzero(estimates.spans_constant)
    combination = estimates.as_reported(decomposition.regression(np.array([CONSTANT])))
    combination = combination[groups, :, 0]
    column_lengths = decomposition.lengths * estimates.kept
    pivot = np.abs(combination * column_lengths[groups]).argmax(axis=1)

    used = estimates.kept.copy()
    used[groups, pivot] = False
    n_groups, width = used.shape
    restrictions = np.tile(np.eye(width), (n_groups, 1, 1))
    at_pivot = np.take_along_axis(combination, pivot[:, None], axis=1)
    restrictions[groups, :, pivot] -= combination / at_pivot

    departures = matvec(restrictions, estimates.values) * used
    chi_squared = wald(covariance, restrictions, departures, used)
    return f_test(estimates, chi_squared, estimates.df_model, covariance.df)


def restriction_test(
    estimates: Estimates,
    covariance: Covariance,
    rows: Floats,
    values: Floats,
    used: Bools,
    lacking: Bools | None = None,
) -> FTest:
    """Test that `rows` times the coefficients equal `values`.

    `used` flags the (group, restriction) pairs to test. `lacking` flags the groups that do not
    have some coefficient that the restrictions name; their test is NaN.
    """
    departures = np.where(used, estimates.values @ rows.T - values, 0)
    chi_squared = wald(covariance, rows, departures, used)

    untestable = np.zeros(len(used), dtype=bool) if lacking is None else lacking.copy()
    if (estimates.reported & estimates.dropped).any():
        # This is one of many solutions, and only what they all share can be tested.
        untestable |= (is_unidentified(estimates, rows, np.abs(rows)) & used).any(axis=1)
    chi_squared = np.where(untestable, np.nan, chi_squared)
    return f_test(estimates, chi_squared, used.sum(axis=1), covariance.df)


def is_unidentified(estimates: Estimates, rows: Floats, sizes: Floats) -> Bools:
    """Flag each (group, row) combination a'b that differs among the solutions of a collinear fit.

    `sizes` bound the rounding in each row a.
    """
    null_vectors = estimates.dependencies
    return any_along(np.abs(rows @ null_vectors) > UNIDENTIFIED * (sizes @ np.abs(null_vectors)), 2)


def wald(
    covariance: Covariance, restrictions: NDArray[Any], departures: Floats, used: Bools
) -> Floats:
    """Return Wald's χ² = d' inverse(A V A') d, for the departures d from some restrictions A.

    `restrictions` is the matrix A, or else the indices of the coefficients that it picks.

    With (A bread)' = QT and g = inverse(T') d, the statistic is g' inverse(Q' meat Q) g, which
    squares no condition number. It is NaN where A V A' is singular, as with fewer clusters than
    restrictions.
    """
    n_groups, n_restrictions = used.shape
    if not n_restrictions:
        return np.zeros(n_groups)
    if restrictions.ndim == 1:
        directions = covariance.bread[:, restrictions]
    else:
        directions = restrictions @ covariance.bread
    directions = (directions * used[..., None]).swapaxes(1, 2)

    chi_squared = np.full(n_groups, np.nan)
    if not _is_clearly_singular(covariance, directions, used):
        chi_squared = _chi_squared(covariance, directions, departures, used)
    if covariance.orthonormal is None or not np.isnan(chi_squared).any():
        return chi_squared
    without_influences = wald(covariance.orthonormal, restrictions, departures, used)
    return np.where(np.isnan(chi_squared), without_influences, chi_squared)


def _is_clearly_singular(covariance: Covariance, directions: Floats, used: Bools) -> bool:
    """Return whether a few of very many restrictions already make A V A' singular in every group.

    That is usual with a dummy for each cluster, and it saves decomposing the whole matrix.
    """
    stride = used.shape[1] // _SAMPLED_RESTRICTIONS
    if stride < 2 or covariance.is_classical:
        return False
    used = used[:, ::stride]
    chi_squared = _chi_squared(covariance, directions[..., ::stride], np.zeros(used.shape), used)
    return bool(np.isnan(chi_squared).all())


def _chi_squared(
    covariance: Covariance, directions: Floats, departures: Floats, used: Bools
) -> Floats:
    """Return Wald's χ², or NaN where it is singular. `directions` is (A bread)'."""
    _, n_scores, n_restrictions = directions.shape
    # An unused restriction is given a direction of its own in extra rows, so T stays invertible.
    needs_row = any_along(~used, 0) | (n_scores < n_restrictions)
    extra_rows = np.eye(n_restrictions)[needs_row] * ~used[:, None]
    basis, triangle = np.linalg.qr(np.concatenate([directions, extra_rows], axis=1))
    independent = np.abs(diagonal(triangle)) > DEPENDENT_RESTRICTION * np.sqrt(
        sum_squares(triangle, 1)
    )
    inverse = invert_upper(identity_outside(triangle, independent))
    whitened = matvec(inverse.swapaxes(1, 2), departures)
    whitened = np.where(independent.all(axis=1), whitened.T / covariance.scale, np.nan).T
    if covariance.meat is None:
        return sum_squares(whitened)

    basis = basis[:, :n_scores]
    largest = diagonal(covariance.meat).max(axis=1)
    meat = basis.swapaxes(1, 2) @ covariance.meat @ basis
    meat = np.nan_to_num(meat / largest[:, None, None], posinf=0, neginf=0)
    meat = identity_outside(meat, used)
    is_regular = np.linalg.eigvalsh(meat)[:, 0] * np.minimum(largest, 1) > SINGULAR_COVARIANCE

    meat[~is_regular] = np.eye(n_restrictions)
    solved = np.linalg.solve(meat, whitened[..., None])[..., 0]
    chi_squared = (whitened * solved).sum(axis=1) / largest
    return np.where(is_regular, chi_squared, np.nan)


def new_row_noise(sigma: Floats, weight: Floats | float) -> Floats:
    """Return σ² / w, which a prediction interval adds to the variance of the mean.

    It is NaN for a row without a positive, finite weight.
    """
    return np.where((weight > 0) & (weight < np.inf), sigma**2 / weight, np.nan)
