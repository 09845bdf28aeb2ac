"""Tails of t, F and chi-squared, and the t quantile, accurate down to 1e-300.

They are written here because importing scipy.special would double the time of a small run.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import CONTINUED_FRACTION, NEWTON_STEP

_AS_IF_INFINITE = 1e22
_SERIES_FROM = 15
_HALF_LOG_TAU = 0.5 * math.log(math.tau)
# Stirling's error at 0.5, 1, 1.5 and so on: every argument is half a number of degrees of freedom.
_SMALL_ERRORS = np.array(
    [0.0]
    + [
        math.lgamma(z) - (z - 0.5) * math.log(z) + z - _HALF_LOG_TAU
        for z in (half / 2 for half in range(1, 2 * _SERIES_FROM + 1))
    ]
)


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
    """The t with P(|T| < t) = level, by Newton's method on the logarithms of t and its tail."""
    df = np.where(df > 0, np.minimum(df, _AS_IF_INFINITE), np.nan)
    distinct, position = np.unique(df, return_inverse=True)
    z = _normal_critical(level)
    t = z + (z**3 + z) / (4 * distinct) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * distinct**2)
    for _ in range(60):
        tail = t_tails(t, distinct)
        slope = 2 * np.exp(_log_front(distinct / 2, np.full_like(t, 0.5), t * t / distinct)) / tail
        step = np.clip(np.log(tail / (1 - level)) / slope, -2, 2)
        t = t * np.exp(step)
        if not (np.abs(step) > NEWTON_STEP).any():
            break
    return np.asarray(t[position]).reshape(df.shape)


def factorial_remainder(n: Floats) -> Floats:
    """log n! - (n log n - n), for any n from zero up."""
    small = n <= _SERIES_FROM
    few = np.where(small, n, 0)
    whole = few.astype(np.intp)
    if (whole == few).all():
        values, position = np.arange(_SERIES_FROM + 1.0), whole
    else:
        values, position = np.unique(few, return_inverse=True)
    exact = [math.lgamma(own + 1) - own * math.log(own or 1) + own for own in values.tolist()]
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
    result, moving = np.empty_like(a), np.arange(len(a))
    lean = a * y - b * x + 1
    value = a * lean / (a + 1)
    upper, lower = value, np.zeros_like(a)
    m = 0
    while len(moving):
        for _ in range(4):
            m += 1
            odd = a + (2 * m - 1)
            shared = m * (b - m) * x / odd
            numerator = (a + (m - 1)) * (a + b + (m - 1)) * x * shared / odd
            denominator = m + shared + (a + m) * (lean + m * (1 + y)) / (odd + 2)
            upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
            value = value * (upper * lower)
        result[moving] = value
        going = np.abs(upper * lower - 1) > CONTINUED_FRACTION
        if not going.all():
            moving = moving[going]
            a, b, x, y, lean, value, upper, lower = (
                array[going] for array in (a, b, x, y, lean, value, upper, lower)
            )
    return result
