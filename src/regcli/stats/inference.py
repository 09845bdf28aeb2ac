"""t and F tests: of coefficients, the model, restrictions and terms, and between models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.numeric.arrays import Bools, Floats, Ints, diagonal, identity_outside, squares, times
from regcli.numeric.tolerances import DEPENDENT_RESTRICTION, SINGULAR_COVARIANCE
from regcli.stats.covariance import Covariance, classical
from regcli.stats.decomposition import from_root, invert_upper
from regcli.stats.distributions import f_tail, t_critical, t_tails
from regcli.stats.estimates import Fit


class FTest(NamedTuple):
    f_statistic: Floats
    df: Floats
    p_value: Floats


def coefficient_table(fit: Fit, covariance: Covariance, level: float) -> dict[str, Floats]:
    estimate = np.where(fit.reported, fit.estimates, np.nan)
    error = np.where(fit.reported, covariance.standard_errors, np.nan)
    statistic = np.where(error > 0, estimate / error, np.nan)
    margin = t_critical(level, covariance.df)[:, None] * error
    return {
        "estimate": estimate,
        "std_error": error,
        "statistic": statistic,
        "p_value": t_tails(statistic, covariance.df[:, None]),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
    }


def standardized(fit: Fit) -> Floats:
    """In standard deviations of the response for one of the column. The intercept has none."""
    ratio = np.sqrt(fit.totals.centred / fit.totals.centred[:, -1:])
    ratio[:, 0] = np.nan
    return np.where(fit.reported, fit.estimates * ratio, np.nan)


def model_test(fit: Fit, covariance: Covariance) -> FTest:
    """That nothing but the constant, or the effects, matters."""
    if covariance.meat is None:
        return _f_test(fit, covariance, fit.model_ss / fit.variance, fit.df_model)
    # If the terms span the constant, the coefficients may be any multiple of those that make it.
    constant = fit.as_reported(fit.decomposition.regression(np.array([0])))[..., 0]
    constant = np.where(fit.spans_constant[:, None], constant, 0)
    rows = np.tile(np.eye(constant.shape[1]), (len(constant), 1, 1))
    used = fit.kept.copy()
    groups = np.flatnonzero(fit.spans_constant)
    pivot = np.abs(constant * fit.decomposition.lengths * fit.kept)[groups].argmax(axis=1)
    rows[groups, :, pivot] -= constant[groups] / constant[groups, pivot, None]
    used[groups, pivot] = False
    gaps = times(rows, fit.estimates) * used
    return _f_test(fit, covariance, _wald(covariance, rows, gaps, used), fit.df_model)


def restriction_test(
    fit: Fit, covariance: Covariance, rows: Floats, values: Floats, used: Bools
) -> FTest:
    """That `rows` times the coefficients equal `values`. `used` is by group and restriction."""
    gaps = np.where(used, fit.estimates @ rows.T - values, 0)
    wald = _wald(covariance, rows, gaps, used)
    touched = used @ (rows != 0)
    untestable = (touched & ~fit.reported).any(axis=1)
    if (fit.reported & fit.dropped).any():  # of the many solutions, only what all share is testable
        moved = np.abs(rows @ fit.dependencies) > 1e-9 * (np.abs(rows) @ np.abs(fit.dependencies))
        untestable |= (moved & used[..., None]).any(axis=(1, 2))
    return _f_test(fit, covariance, np.where(untestable, np.nan, wald), used.sum(axis=1))


def term_tests(
    fit: Fit, covariance: Covariance, terms: Sequence[tuple[Ints, Ints]]
) -> dict[str, Floats]:
    """Type II. Each term is a pair: its own slots, and those of the terms that contain it."""
    slopes = np.where(fit.kept, fit.solution.coefficients.high, 0)
    if covariance.orthonormal is None or (fit.reported != fit.kept).any():
        covariance = covariance._replace(bread=covariance.shifted_bread)
    unit = Covariance(
        fit.decomposition.inverse, fit.decomposition.inverse, None, fit.nobs * 0 + 1, fit.df_resid
    )

    def wald(slots: Ints) -> tuple[Floats, Floats]:
        sums = _wald(unit, slots, slopes[:, slots], fit.kept[:, slots])
        if covariance.meat is None:
            return sums / fit.variance, sums
        return _wald(covariance, slots, slopes[:, slots], fit.kept[:, slots]), sums

    found = np.zeros((3, len(fit.kept), len(terms)))
    for number, (own, containing) in enumerate(terms):
        found[:2, :, number] = wald(np.concatenate([containing, own]))
        if len(containing):
            found[:2, :, number] -= wald(containing)
        found[2, :, number] = fit.kept[:, own].sum(axis=1)
        if fit.dropped.any() and fit.dependencies[:, own].any():
            # A dropped column can stand in for the term, so the two models are really compared.
            gain, df = _added_by(fit, own, containing)
            same = (df == found[2, :, number]) & np.isclose(gain, found[1, :, number], 1e-6, 0)
            other = gain / fit.variance if covariance.meat is None else np.nan
            found[:, :, number] = np.where(same, found[0, :, number], other), gain, df
    walds, sums, df = found
    statistic = np.where(fit.exact[:, None] | (df == 0), np.nan, np.maximum(walds, 0) / df)
    return {
        "df": df,
        "sum_sq": np.where(df > 0, np.maximum(sums, 0), np.nan),
        "f_statistic": statistic,
        "p_value": f_tail(statistic, df, covariance.df[:, None]),
    }


def _added_by(fit: Fit, own: Ints, containing: Ints) -> tuple[Floats, Floats]:
    """What a term's columns add to the others that do not contain it: squares, and rank."""
    active, factors = fit.solution.active.copy(), []
    for left_out in (containing, own):
        active[:, left_out] = False
        factors.append(
            from_root(fit.decomposition.coordinates, active, fit.solution.noise, fit.nobs)
        )
    larger, smaller = factors
    gain = smaller.remainder[:, -1] ** 2 - larger.remainder[:, -1] ** 2
    return gain, larger.kept.sum(axis=1, dtype=np.float64) - smaller.kept.sum(axis=1)


def nested_test(small: Fit, large: Fit) -> FTest:
    gain = np.maximum(small.rss - large.rss, 0) / large.variance
    return _f_test(large, classical(large), gain, small.df_resid - large.df_resid)


def _f_test(fit: Fit, covariance: Covariance, wald: Floats, df: Floats) -> FTest:
    statistic = np.where(fit.exact | (df <= 0), np.nan, wald / df)
    return FTest(statistic, df.astype(np.float64), f_tail(statistic, df, covariance.df))


def _wald(covariance: Covariance, rows: NDArray[Any], gaps: Floats, used: Bools) -> Floats:
    """gaps' inverse(A V A') gaps, where A is these rows, or picks these slots.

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
    return np.where(regular, form, _wald(covariance.orthonormal, rows, gaps, used))
