"""How far rounding can have moved a least-squares solution that has not been refined.

Rounding changes the cross-product of two columns by about EPSILON times the product of their
norms. Let s be those norms, G = Z'WZ, and S = s[response] + Σ |c_k| s_k. To first order,

    the error of c    ≤  EPSILON S |inverse(G)| s
    the error of RSS  ≤  EPSILON S²

These bounds leave out the error of demeaning, so a solution with fixed effects is never trusted.
"""

from typing import TYPE_CHECKING

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE
from regcli.numeric.arrays import Bools, Floats, any_along, matvec
from regcli.numeric.tolerances import EPSILON, SLIGHT_ERROR, SUM_ROUNDING

if TYPE_CHECKING:
    from regcli.linalg.least_squares import Solution

_ROUND_NUMBER_DIGITS = 8
_MARGIN = 100  # times the bound, within which two numbers may be equal in exact arithmetic


def shows_rounding(solution: "Solution") -> Bools:
    """Flag the groups in which a reader could notice that the solution was not refined.

    That is so if a coefficient or the RSS may have fewer than 13 digits. It is also so if a
    coefficient may be a round number, or equal to another, since any error at all then shows.
    """
    kept = solution.decomposition.kept
    inverse = solution.decomposition.inverse
    shift = solution.shift
    norms = _column_norms(solution)
    total = _total_norm(solution, norms)
    errors = EPSILON * total[:, None] * matvec(np.abs(inverse @ inverse.swapaxes(1, 2)), norms)

    # The intercept is reported in the given basis.
    values = solution.coefficients.high.copy()
    values[:, CONSTANT] += shift[:, RESPONSE] - (shift * values).sum(axis=1)
    errors[:, CONSTANT] += (np.abs(shift) * errors).sum(axis=1)

    sizes = np.where(kept, np.abs(values), np.nan)
    is_inaccurate = errors > SLIGHT_ERROR * sizes
    is_round = _distance_from_round_number(sizes) < _MARGIN * errors
    is_dropped = solution.active & ~kept
    ordered = np.sort(sizes, axis=1)
    is_repeated = ordered[:, 1:] - ordered[:, :-1] < _MARGIN * SLIGHT_ERROR * ordered[:, 1:]
    shows: Bools = any_along(is_inaccurate | is_round | is_dropped) | any_along(is_repeated)
    return shows | ~has_accurate_rss(solution)


def has_accurate_rss(solution: "Solution") -> Bools:
    """Flag the groups whose RSS has 13 digits without a pass over the residuals."""
    total = _total_norm(solution, _column_norms(solution))
    is_accurate: Bools = EPSILON * total**2 < SLIGHT_ERROR * solution.rss
    return is_accurate & (solution.absorber is None)


def _column_norms(solution: "Solution") -> Floats:
    """Return s, the norms of the columns as they were summed.

    They are taken from the noise, which also allows for a computed column, such as x:z, being
    rounded before it is centred.
    """
    return solution.noise / SUM_ROUNDING


def _total_norm(solution: "Solution", norms: Floats) -> Floats:
    """Return S, the sum of the norms of the response and of the terms."""
    total: Floats = norms[:, RESPONSE] + (np.abs(solution.coefficients.high) * norms).sum(axis=1)
    return total


def _distance_from_round_number(sizes: Floats) -> Floats:
    """Return how far positive numbers are from the nearest ones with few significant digits."""
    unit = 10 ** (np.floor(np.log10(sizes)) + 1 - _ROUND_NUMBER_DIGITS)
    distance: Floats = np.abs(sizes - np.rint(sizes / unit) * unit)
    return distance
