"""Tail probabilities and quantiles of t, F, chi-squared and the studentised range.

Tails of t, F and chi-squared, and the t quantile, accurate down to 1e-300.

They are written here because importing scipy.special would double the time of a small run.

The studentised range of k means, for Tukey's comparisons of all pairs.

    P(range > w) = k ∫ φ(z) (Φ(z)^(k-1) - (Φ(z) - Φ(z - w))^(k-1)) dz
    P(Q > q)     = ∫ P(range > q s) f(s) ds,   where df s² is chi-squared

Both integrands are smooth bells, for which the trapezoid rule converges exponentially. scipy's
version takes 10 ms a value, and has no digits below 1e-11.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike

from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.tolerances import CONTINUED_FRACTION, NEWTON_STEP

_AS_IF_INFINITE = 1e22
_SERIES_FROM = 15
_FEW, _STEPS_AT_ONCE = 8, 4
_HALF_LOG_TAU = 0.5 * math.log(math.tau)
# Stirling's error at 0.5, 1, 1.5 and so on: every argument is half a number of degrees of freedom.
_SMALL_ERRORS = np.array(
    [0.0]
    + [
        math.lgamma(z) - (z - 0.5) * math.log(z) + z - _HALF_LOG_TAU
        for z in (half / 2 for half in range(1, 2 * _SERIES_FROM + 1))
    ]
)

_WIDEST, _DEGREE = 52.0, 160  # beyond that range the tail is below 1e-290
_STEPS = np.linspace(-5.5, 5.5, 221)
_HALVINGS = 45
_AT_ONCE = 2000


def f_tail(statistic: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Floats:
    """P(F > statistic); NaN where any argument is undefined."""
    f, df1, df2 = np.broadcast_arrays(*(np.asarray(v, np.float64) for v in (statistic, df1, df2)))
    df2 = np.minimum(df2, _AS_IF_INFINITE)
    defined = (f >= 0) & (df1 > 0) & (df2 > 0)
    tail = np.where(defined, f == 0, np.nan)
    inside = defined & (f > 0) & np.isfinite(f)
    odds = df1[inside] * f[inside] / df2[inside]
    tail[inside] = _incomplete_beta(df2[inside] / 2, df1[inside] / 2, odds)
    return tail


def t_tails(statistic: ArrayLike, df: ArrayLike) -> Floats:
    """P(|T| > |statistic|)."""
    return f_tail(np.square(statistic), 1, df)


def chi2_tail(statistic: ArrayLike, df: ArrayLike) -> Floats:
    return f_tail(np.divide(statistic, df), df, np.inf)


def t_critical(level: float, df: Floats) -> Floats:
    """The t with P(|T| < t) = level."""
    df = np.where(df > 0, np.minimum(df, _AS_IF_INFINITE), np.nan)
    if df.size == 1:
        return np.full(df.shape, _one_critical(level, df.item()))
    distinct, position = np.unique(df, return_inverse=True)
    return np.asarray(_criticals(level, distinct)[position]).reshape(df.shape)


@lru_cache
def _one_critical(level: float, df: float) -> float:
    """Fits in a loop ask for the same one again and again."""
    return float(_criticals(level, np.array([df]))[0])


def _criticals(level: float, df: Floats) -> Floats:
    """By Newton's method on the logarithms of t and its tail."""
    z = _normal_critical(level)
    t: Floats = z + (z**3 + z) / (4 * df) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * df**2)
    for _ in range(60):
        tail = t_tails(t, df)
        slope = 2 * np.exp(_log_front(df / 2, np.full_like(t, 0.5), t * t / df)) / tail
        step = np.clip(np.log(tail / (1 - level)) / slope, -2, 2)
        t = t * np.exp(step)
        if not (np.abs(step) > NEWTON_STEP).any():
            break
    return t


def factorial_remainder(n: Floats) -> Floats:
    """log n! - (n log n - n), for any n from zero up."""
    small = n <= _SERIES_FROM
    few = np.where(small, n, 0)
    whole = few.astype(np.intp)
    if (whole == few).all():
        values, position = np.arange(_SERIES_FROM + 1.0), whole
    else:
        values, position = np.unique(few, return_inverse=True)
    exact = [
        math.lgamma(value + 1) - value * math.log(value or 1) + value for value in values.tolist()
    ]
    found: Floats = np.array(exact)[position]
    found[~small] = _HALF_LOG_TAU + np.log(n[~small]) / 2 + _stirling_error(n[~small])
    return found


def _normal_critical(level: float) -> float:
    low, high = 0.0, 9.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if math.erf(middle / math.sqrt(2)) < level else (low, middle)
    return high


def _incomplete_beta(a: Floats, b: Floats, odds: Floats) -> Floats:
    """I_x(a, b) at x = 1 / (1 + odds). Passing the odds keeps the digits of both x and 1 - x."""
    x, y = 1 / (1 + odds), 1 / (1 + 1 / odds)
    front = np.exp(_log_front(a, b, odds))
    flip = odds < (b + 0.5) / (a + 1)  # at b + 1 the flipped fraction can open with a zero
    part = front / _fraction(*(np.where(flip, p, q) for p, q in ((b, a), (a, b), (y, x), (x, y))))
    return np.where(flip, 1 - part, part)


def _log_front(a: Floats, b: Floats, odds: Floats) -> Floats:
    """log(x^a (1 - x)^b / B(a, b)), arranged so that huge a or b cancel before rounding."""
    powers = a * (np.log1p(b / a) - np.log1p(odds)) + b * (np.log1p(a / b) - np.log1p(1 / odds))
    errors = _stirling_error(a + b) - _stirling_error(a) - _stirling_error(b)
    front: Floats = powers + 0.5 * np.log(a * b / (a + b)) - _HALF_LOG_TAU + errors
    return front


def _stirling_error(z: Floats) -> Floats:
    w = 1 / (z * z)
    series = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - w / 1188) * w) * w) * w) / z
    small = _SMALL_ERRORS[np.fmin(2 * z, 2 * _SERIES_FROM).astype(np.intp)]
    return np.where(z > _SERIES_FROM, series, small)


def _fraction(a: Floats, b: Floats, x: Floats, y: Floats) -> Floats:
    """DiDonato and Morris's continued fraction, by Lentz's method on the values still moving."""
    lean = a * y - b * x + 1
    first = a * lean / (a + 1)
    state = _Lentz(a, b, x, y, lean, value=first, upper=first, lower=np.zeros_like(a))
    if len(a) <= _FEW:
        return np.array([_Lentz(*own).limit() for own in zip(*state, strict=True)])
    result, moving, m = np.empty_like(a), np.arange(len(a)), 0
    while len(moving):
        state, m = state.advanced(m), m + _STEPS_AT_ONCE
        result[moving], going = state.value, state.is_moving
        if not going.all():
            moving, state = moving[going], _Lentz(*(array[going] for array in state))
    return result


class _Lentz(NamedTuple):
    """Of arrays, or of single numbers, on which each operation takes a tenth of the time."""

    a: Floats
    b: Floats
    x: Floats
    y: Floats
    lean: Floats
    value: Floats
    upper: Floats  # the ratios of successive numerators,
    lower: Floats  # and of denominators

    @property
    def is_moving(self) -> Bools:
        return abs(self.upper * self.lower - 1) > CONTINUED_FRACTION

    def advanced(self, done: int) -> "_Lentz":
        a, b, x, y, lean, value, upper, lower = self
        for m in range(done + 1, done + 1 + _STEPS_AT_ONCE):
            odd = a + (2 * m - 1)
            shared = m * (b - m) * x / odd
            numerator = (a + (m - 1)) * (a + b + (m - 1)) * x * shared / odd
            denominator = m + shared + (a + m) * (lean + m * (1 + y)) / (odd + 2)
            upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
            value = value * (upper * lower)
        return _Lentz(a, b, x, y, lean, value, upper, lower)

    def limit(self) -> Floats:
        """Of single numbers."""
        state, done = self.advanced(0), _STEPS_AT_ONCE
        while state.is_moving:
            state, done = state.advanced(done), done + _STEPS_AT_ONCE
        return state.value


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
