"""t and F tests: of coefficients, the model, restrictions and terms, and between models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.arrays import Bools, Floats, Ints, diagonal, identity_outside, outer, squares, times
from regcli.stats.covariance import Covariance, standard_errors
from regcli.stats.distributions import f_tail, t_critical, t_tails
from regcli.stats.factorisation import from_root, invert_upper
from regcli.stats.fit import Fit

_SINGULAR = 1e-12


class FTest(NamedTuple):
    f_statistic: Floats
    df: Floats
    p_value: Floats


def coefficient_table(fit: Fit, covariance: Covariance, level: float) -> dict[str, Floats]:
    estimate = np.where(fit.reported, fit.estimates, np.nan)
    error = np.where(fit.reported, standard_errors(fit, covariance), np.nan)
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
    constant = outer(fit.constant_direction, fit.constant_direction)
    away = np.eye(constant.shape[1]) - constant
    meat = away @ (covariance.meat / fit.variance[:, None, None]) @ away + constant
    wald = _inverse_form(meat, fit.explained, fit.kept) / fit.variance
    return _f_test(fit, covariance, wald, fit.df_model)


def restriction_test(
    fit: Fit, covariance: Covariance, rows: Floats, values: Floats, used: Bools
) -> FTest:
    """That `rows` times the coefficients equal `values`. `used` is by group and restriction."""
    gaps = np.where(used, fit.estimates @ rows.T - values, 0)
    wald = _wald(fit, covariance, (rows @ fit.root) * used[..., None], gaps, used)[0]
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
    inverse = fit.factor.inverse
    slopes = np.where(fit.kept, fit.solution.coefficients.high, 0)

    def wald(slots: Ints) -> tuple[Floats, Floats]:
        return _wald(fit, covariance, inverse[:, slots], slopes[:, slots], fit.kept[:, slots])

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
        factors.append(from_root(fit.factor.coordinates, active, fit.solution.noise, fit.nobs))
    larger, smaller = factors
    gain = smaller.remainder[:, -1] ** 2 - larger.remainder[:, -1] ** 2
    return gain, larger.kept.sum(axis=1, dtype=np.float64) - smaller.kept.sum(axis=1)


def nested_test(small: Fit, large: Fit) -> FTest:
    gain = np.maximum(small.rss - large.rss, 0) / large.variance
    return _f_test(large, Covariance(None, large.df_resid), gain, small.df_resid - large.df_resid)


def _f_test(fit: Fit, covariance: Covariance, wald: Floats, df: Floats) -> FTest:
    statistic = np.where(fit.exact | (df <= 0), np.nan, wald / df)
    return FTest(statistic, df.astype(np.float64), f_tail(statistic, df, covariance.df))


def _wald(
    fit: Fit, covariance: Covariance, directions: Floats, gaps: Floats, used: Bools
) -> tuple[Floats, Floats]:
    """Wald's statistic and the sum of squares, for directions in the orthonormal basis."""
    count = used.shape[1]
    if not count:
        return np.zeros(len(used)), np.zeros(len(used))
    padding = np.eye(count) * ~used[:, None]
    basis, triangle = np.linalg.qr(np.concatenate([directions.swapaxes(1, 2), padding], axis=1))
    independent = np.abs(diagonal(triangle)) > _SINGULAR * np.sqrt(squares(triangle, 1))
    unit_gaps = times(invert_upper(identity_outside(triangle, independent)).swapaxes(1, 2), gaps)
    unit_gaps[~independent.all(axis=1)] = np.nan
    if covariance.meat is None:
        return squares(unit_gaps) / fit.variance, squares(unit_gaps)
    basis = basis[:, :-count]
    meat = basis.swapaxes(1, 2) @ covariance.meat @ basis / fit.variance[:, None, None]
    return _inverse_form(meat, unit_gaps, used) / fit.variance, squares(unit_gaps)


def _inverse_form(matrices: Floats, vectors: Floats, used: Bools) -> Floats:
    """v' inverse(M) v, or NaN where M is singular, as with fewer clusters than restrictions."""
    matrices = identity_outside(np.nan_to_num(matrices, posinf=0, neginf=0), used)
    values, directions = np.linalg.eigh(matrices)
    form = (times(directions.swapaxes(1, 2), vectors) ** 2 / values).sum(axis=1)
    return np.where(values[:, 0] > _SINGULAR * np.maximum(values[:, -1], 1e-2), form, np.nan)
