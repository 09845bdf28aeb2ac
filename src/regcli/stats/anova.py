"""Type II tests: what each term adds to all the others that do not contain it.

As in R's car, that is Wald's statistic for the term together with those that contain it, less the
statistic for those alone. It needs no further fit, and holds for any covariance.
"""

from typing import NamedTuple

import numpy as np

from regcli.design.slots import RESPONSE
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import SAME_SQUARES
from regcli.stats.covariance import Covariance
from regcli.stats.decomposition import from_root
from regcli.stats.estimates import Estimates
from regcli.stats.inference import FTest, f_test, wald


class _Added(NamedTuple):
    chi_squared: Floats
    squares: Floats
    df: Floats


def term_test(
    estimates: Estimates, covariance: Covariance, own: Ints, containing: Ints
) -> tuple[FTest, Floats]:
    """The test and the sum of squares, from the slots of the term and of those that contain it."""
    added = _by_wald(estimates, covariance, own, containing)
    if estimates.dropped.any() and estimates.dependencies[:, own].any():
        added = _by_comparison(estimates, covariance, own, containing, added)
    test = f_test(estimates, np.maximum(added.chi_squared, 0), added.df, covariance.df)
    return test, np.where(added.df > 0, np.maximum(added.squares, 0), np.nan)


def _by_wald(estimates: Estimates, covariance: Covariance, own: Ints, containing: Ints) -> _Added:
    slopes = np.where(estimates.kept, estimates.solution.coefficients.high, 0)
    together = np.concatenate([containing, own])

    def added(by: Covariance) -> Floats:
        larger, smaller = (
            wald(by, slots, slopes[:, slots], estimates.kept[:, slots])
            for slots in (together, containing)
        )
        return larger - smaller

    inverse = estimates.decomposition.inverse
    squares = added(Covariance(inverse, inverse, None, np.ones(len(slopes)), covariance.df))
    df = estimates.kept[:, own].sum(axis=1).astype(np.float64)
    if covariance.meat is None:
        return _Added(squares / estimates.dispersion, squares, df)
    if estimates.minimum_norm:  # the slopes here are those of the kept columns
        covariance = covariance._replace(bread=covariance.working_bread)
    return _Added(added(covariance), squares, df)


def _by_comparison(
    estimates: Estimates, covariance: Covariance, own: Ints, containing: Ints, by_wald: _Added
) -> _Added:
    """A dropped column can stand in for the term, so the two models are really compared."""
    solution = estimates.solution
    with_term = solution.active.copy()
    with_term[:, containing] = False
    without_term = with_term.copy()
    without_term[:, own] = False
    larger, smaller = (
        from_root(estimates.decomposition.coordinates, active, solution.noise, solution.rows)
        for active in (with_term, without_term)
    )
    squares = smaller.remainder[:, RESPONSE] ** 2 - larger.remainder[:, RESPONSE] ** 2
    df = larger.kept.sum(axis=1, dtype=np.float64) - smaller.kept.sum(axis=1)
    same = (df == by_wald.df) & np.isclose(squares, by_wald.squares, SAME_SQUARES, 0)
    classical = squares / estimates.dispersion if covariance.meat is None else np.nan
    return _Added(np.where(same, by_wald.chi_squared, classical), squares, df)
