"""The studentised range of k means, for Tukey's comparisons of all pairs.

    P(range > w) = k ∫ φ(z) (Φ(z)^(k-1) - (Φ(z) - Φ(z - w))^(k-1)) dz
    P(Q > q)     = ∫ P(range > q s) f(s) ds,   where df s² is chi-squared

Both integrands are smooth bells, for which the trapezoid rule converges exponentially. scipy's
version takes 10 ms a value, and has no digits below 1e-11.
"""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev

from regcli.numeric.arrays import Floats
from regcli.stats.distributions import t_critical, t_tails

_WIDEST, _DEGREE = 52.0, 160  # beyond that range the tail is below 1e-290
_STEPS = np.linspace(-5.5, 5.5, 221)
_HALVINGS = 45
_AT_ONCE = 2000


def tukey_tails(statistic: Floats, means: int, df: Floats) -> Floats:
    """P(Q > √2 |t|), for t statistics and their degrees of freedom, of one shape."""
    if means <= 2:
        return t_tails(statistic, df)
    known = np.isfinite(statistic) & (df > 0)
    q, own, tails = math.sqrt(2) * np.abs(statistic[known]), df[known], np.full(known.shape, np.nan)
    parts = [slice(start, start + _AT_ONCE) for start in range(0, len(q), _AT_ONCE)]
    tails[known] = np.concatenate([_tail(q[part], means, own[part]) for part in parts] or [q])
    return tails


def tukey_critical(level: float, means: int, df: Floats) -> Floats:
    """The standard errors in half of an interval. It lies between t's and Bonferroni's."""
    distinct, position = np.unique(df, return_inverse=True)
    pairs = max(means * (means - 1) / 2, 1)
    low, high = (np.log(t_critical(own, distinct)) for own in (level, 1 - (1 - level) / pairs))
    for _ in range(_HALVINGS if means > 2 else 0):
        middle = (low + high) / 2
        too_low = tukey_tails(np.exp(middle), means, distinct) > 1 - level
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return np.exp(high)[position]


def _tail(q: Floats, means: int, df: Floats) -> Floats:
    """Over u = log s. The density is scaled by its own integral on the same kind of nodes."""
    if np.isinf(df).all():
        q = np.minimum(q, _WIDEST)
        return np.minimum(np.exp(_log_range_tail(means)(q) - q**2 / 4), 1)
    typical = 2 * math.log(means)  # about a quarter of the range's square
    peak = 0.5 * np.log((df + typical) / (df + typical + q**2 / 2))
    width = 1 / np.sqrt(2 * df[:, None])
    u, at_one = peak[:, None] + width * np.sinh(_STEPS), width * np.sinh(_STEPS)

    def log_density(u: Floats) -> Floats:
        return df[:, None] * (u - np.expm1(2 * u) / 2)

    ranges = np.minimum(q[:, None] * np.exp(u), _WIDEST)
    tails = np.exp(log_density(u) + _log_range_tail(means)(ranges) - ranges**2 / 4)
    total: Floats = tails @ np.cosh(_STEPS) / (np.exp(log_density(at_one)) @ np.cosh(_STEPS))
    return np.minimum(total, 1)


@cache
def _log_range_tail(means: int) -> Chebyshev:
    """log P(range > w) + w²/4, which is smooth enough to interpolate."""
    from scipy.special import ndtr

    def scaled(w: Floats) -> Floats:
        step = 0.05
        z = w[:, None] / 2 + np.arange(-9, 9, step)
        below, far_below = ndtr(z), ndtr(z - w[:, None])
        outside = -np.expm1((means - 1) * np.log1p(-np.minimum(far_below / below, 1)))
        density = means * np.exp(-(z**2) / 2) / math.sqrt(math.tau) * below ** (means - 1)
        return np.asarray(np.log((density * outside).sum(axis=1) * step) + w**2 / 4)

    return Chebyshev.interpolate(scaled, _DEGREE, domain=[0, _WIDEST])
