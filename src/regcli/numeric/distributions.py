"""Tail probabilities and critical values of t, F, chi-squared, and Tukey's and Dunnett's tests.

The tails of t, F and chi-squared all come from the regularised incomplete beta function, and are
accurate down to 1e-300. The degrees of freedom may be any positive numbers. These functions are
implemented here because importing scipy.special would double the time of a small run.

The studentised range Q of k means is used for Tukey's comparisons of all pairs:

    P(range > w) = k ∫ φ(z) (Φ(z)^(k-1) - (Φ(z) - Φ(z - w))^(k-1)) dz
    P(Q > q)     = ∫ P(range > q s) f(s) ds,   where f is the density of s = √(χ² / df)

Both integrands are smooth and bell-shaped, so the trapezoid rule converges exponentially. SciPy's
version takes 10 ms for each value, and has no correct digits below 1e-11.

Dunnett's comparisons with a control need the largest of m correlated |t|. The second integral is
the same, and the first is replaced by the tail of the largest of m correlated |Z|. Write
Z_i = ρ_ij Z_j + W_i, where W is independent of Z_j. Then a positive Z_j is the largest in size
exactly when it exceeds

    L_j = max over i of max(W_i / (1 - ρ_ij), -W_i / (1 + ρ_ij))

so that P(max |Z| > c) = 2 Σ_j E[Φ(-max(c, L_j))]. The expectation is taken over a fixed set of
quasi-random points. L does not depend on c, so one evaluation gives the whole tail, and a tiny
p-value keeps its relative accuracy. The correlation matrix may be singular.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.tolerances import CONTINUED_FRACTION, NEWTON_STEP

# More degrees of freedom than this give the same doubles as infinitely many.
_INFINITE_DF = 1e22
_MAX_NEWTON_STEPS = 60

# Beyond this, the tail of t is proportional to t^-df to full precision, and t² may overflow.
_POWER_LAW_FROM = 1e100

_HALF_LOG_2PI = 0.5 * math.log(math.tau)
_STIRLING_SERIES_FROM = 15  # Above this, five terms of Stirling's series give full precision.

_MAX_SCALAR_FRACTIONS = 24  # Up to this many continued fractions are quicker one by one.
_TERMS_PER_CHECK = 4  # A continued fraction is checked for convergence after this many terms.

_MAX_RANGE = 52.0  # Beyond this, the tail of the range is below 1e-290.
_CHEBYSHEV_DEGREE = 160
_QUADRATURE_NODES = np.linspace(-5.5, 5.5, 221)
_BISECTIONS = 45
_TUKEY_BATCH_SIZE = 2000  # This bounds the size of the (value, node) arrays.

_DUNNETT_POINTS = 2**17
_DUNNETT_COORDINATES = 2**22  # Many comparisons get fewer points, to bound time and memory.
_DUNNETT_STEP = 0.005  # between the values of c at which the tail of max |Z| is tabulated
_SAME_COMPARISON = 1 - 1e-9  # Two statistics with a correlation above this count as one.


def f_tail(statistic: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Floats:
    """Return P(F > statistic), or NaN where an argument is invalid. The arguments broadcast.

    The tail is I_x(df2 / 2, df1 / 2) at x = df2 / (df2 + df1 F). If df1 is far below 1, a small
    tail may be computed as a difference from 1, and then has an absolute error of about 1e-14.
    """
    f, df1, df2 = np.broadcast_arrays(
        np.asarray(statistic, np.float64), np.asarray(df1, np.float64), np.asarray(df2, np.float64)
    )
    df2 = np.minimum(df2, _INFINITE_DF)
    valid = (f >= 0) & (df1 > 0) & (df2 > 0)
    tail = np.where(valid, f == 0, np.nan)  # The tail is 1 at zero, and 0 at infinity.

    interior = valid & (f > 0) & np.isfinite(f)
    odds = df1[interior] * f[interior] / df2[interior]
    tail[interior] = _incomplete_beta(df2[interior] / 2, df1[interior] / 2, odds)
    return tail


def t_tails(statistic: ArrayLike, df: ArrayLike) -> Floats:
    """Return the two-sided p-value P(|T| > |statistic|). T² has the distribution F(1, df)."""
    # With whole df, the tail is below 1e-154 where t² overflows, and is reported as zero. With
    # fractional df it can still be large, so it is extrapolated by the power law.
    t = np.abs(statistic, dtype=np.float64)
    extrapolate = (t > _POWER_LAW_FROM) & np.not_equal(df, np.floor(df))
    if not extrapolate.any():
        return f_tail(np.square(t), 1, df)

    capped = np.where(extrapolate, _POWER_LAW_FROM, t)
    ratio = _POWER_LAW_FROM / np.where(extrapolate, t, _POWER_LAW_FROM)
    return np.asarray(f_tail(np.square(capped), 1, df) * np.power(ratio, df))


def chi2_tail(statistic: ArrayLike, df: ArrayLike) -> Floats:
    """Return P(χ² > statistic). χ² / df has the distribution F(df, ∞)."""
    return f_tail(np.divide(statistic, df), df, np.inf)


def t_critical(level: float, df: Floats) -> Floats:
    """Return the t with P(|T| < t) = level, in the shape of `df`.

    The result is NaN unless df > 0. It is infinite if df is so small that t exceeds every double.
    """
    df = np.where(df > 0, np.minimum(df, _INFINITE_DF), np.nan)
    if df.size == 1:
        return np.full(df.shape, _cached_t_critical(level, df.item()))
    distinct_df, positions = np.unique(df, return_inverse=True)
    critical = _solve_t_critical(level, distinct_df)
    return np.asarray(critical[positions]).reshape(df.shape)


def tukey_tails(statistic: Floats, means: int, df: Floats) -> Floats:
    """Return Tukey's p-values P(Q > √2 |t|), for the t statistics of differences among `means`.

    `statistic` and `df` have the same shape.
    """
    if means <= 2:
        return t_tails(statistic, df)
    valid = np.isfinite(statistic) & (df > 0)
    q = math.sqrt(2) * np.abs(statistic[valid])
    valid_df = df[valid]

    valid_tails = np.empty(len(q))
    for start in range(0, len(q), _TUKEY_BATCH_SIZE):
        batch = slice(start, start + _TUKEY_BATCH_SIZE)
        valid_tails[batch] = _studentised_tail(
            _scaled_log_range_tail(means), q[batch], means, valid_df[batch]
        )

    tails = np.full(valid.shape, np.nan)
    tails[valid] = valid_tails
    return tails


def tukey_critical(level: float, means: int, df: Floats) -> Floats:
    """Return the half-width of Tukey's confidence interval in standard errors, for each df."""
    distinct_df, positions = np.unique(df, return_inverse=True)
    tails = partial(tukey_tails, means=means, df=distinct_df)
    return _simultaneous_critical(level, math.comb(means, 2), distinct_df, tails)[positions]


def dunnett(
    statistic: Floats, correlation: Floats, df: float, level: float
) -> tuple[Floats, float]:
    """Return Dunnett's two-sided p-values for some correlated t statistics, and the critical value.

    The p-value of t is P(max |T| > |t|), where T has the multivariate t distribution.
    """
    is_repeat = (np.abs(np.tril(correlation, -1)) > _SAME_COMPARISON).any(axis=1)
    correlation = correlation[np.ix_(~is_repeat, ~is_repeat)]
    n_tests = len(correlation)
    if n_tests == 1:
        return t_tails(statistic, df), t_critical(level, np.array([df])).item()

    scaled_log_tail = _scaled_log_maximum_tail(correlation)

    def tails(t: Floats) -> Floats:
        q = math.sqrt(2) * np.abs(t)
        return _studentised_tail(scaled_log_tail, q, n_tests + 1, np.full(len(t), df))

    return tails(statistic), _simultaneous_critical(level, n_tests, np.array([df]), tails).item()


def _simultaneous_critical(
    level: float, n_tests: int, df: Floats, tails: Callable[[Floats], Floats]
) -> Floats:
    """Return the t at which the adjusted p-value `tails(t)` equals 1 - level, for each df.

    It lies between the critical value of t and Bonferroni's, and is found by bisection.
    """
    if n_tests <= 1:
        return t_critical(level, df)
    log_low = np.log(t_critical(level, df))
    log_high = np.log(t_critical(1 - (1 - level) / n_tests, df))
    for _ in range(_BISECTIONS):
        log_middle = (log_low + log_high) / 2
        too_low = tails(np.exp(log_middle)) > 1 - level
        log_low = np.where(too_low, log_middle, log_low)
        log_high = np.where(too_low, log_high, log_middle)
    return np.asarray(np.exp(log_high))


def factorial_remainder(n: Floats) -> Floats:
    """Return log n! - (n log n - n) for any real n ≥ 0, without cancellation at large n."""
    if n.size == 0:
        return np.zeros(n.shape)
    is_small = n <= _STIRLING_SERIES_FROM
    small_n = np.where(is_small, n, 0)

    # math.lgamma takes one number at a time, so it is called once for each distinct value.
    # Whole numbers can index a table directly, which saves a sort.
    positions = small_n.astype(np.intp)
    if (positions == small_n).all():
        distinct_n = np.arange(_STIRLING_SERIES_FROM + 1.0)
    else:
        distinct_n, positions = np.unique(small_n, return_inverse=True)
    table = np.array([_small_factorial_remainder(value) for value in distinct_n.tolist()])
    remainder: Floats = table[positions]

    large_n = n[~is_small]
    remainder[~is_small] = _HALF_LOG_2PI + np.log(large_n) / 2 + _stirling_error(large_n)
    return remainder


def _small_factorial_remainder(n: float) -> float:
    if n == 0:
        return 0.0
    return math.lgamma(n + 1) - n * math.log(n) + n


# The quantile of t


@lru_cache
def _cached_t_critical(level: float, df: float) -> float:
    """Return one critical value. Fits in a loop ask for the same one again and again."""
    return float(_solve_t_critical(level, np.array([df]))[0])


def _solve_t_critical(level: float, df: Floats) -> Floats:
    """Solve P(|T| > t) = 1 - level for a vector of df."""
    # The Cornish-Fisher expansion is in powers of 1 / df, so it is no guide below 1.
    t = _cornish_fisher_critical(level, np.maximum(df, 1))
    is_heavy_tailed = df < 1
    t[is_heavy_tailed] = _power_law_critical(level, df[is_heavy_tailed])

    is_estimate = t < _POWER_LAW_FROM
    t[is_estimate] = _refine_t_critical(level, df[is_estimate], t[is_estimate])
    return t


def _cornish_fisher_critical(level: float, df: Floats) -> Floats:
    """Approximate the critical value by its expansion about the normal one."""
    z = _normal_critical(level)
    return z + (z**3 + z) / (4 * df) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * df**2)


def _power_law_critical(level: float, df: Floats) -> Floats:
    """Approximate the critical value from above, by the form that the tail has at large t.

    With a = df / 2, that form is P(|T| > t) = (√df / t)^df / (a B(a, ½)).
    """
    log_constants = [
        math.lgamma(a + 1) + math.lgamma(0.5) - math.lgamma(a + 0.5) for a in (df / 2).tolist()
    ]
    log_t = np.log(df) / 2 - (np.log1p(-level) + np.array(log_constants)) / df
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(log_t))


def _refine_t_critical(level: float, df: Floats, t: Floats) -> Floats:
    """Improve critical values by Newton's method on log t and the logarithm of the tail."""
    for _ in range(_MAX_NEWTON_STEPS):
        tail = t_tails(t, df)
        # The prefactor equals t times the density, so this is -d log(tail) / d log(t).
        slope = 2 * np.exp(_log_beta_prefactor(df / 2, np.full_like(t, 0.5), t * t / df)) / tail
        step = np.clip(np.log(tail / (1 - level)) / slope, -2, 2)
        t = t * np.exp(step)
        if not (np.abs(step) > NEWTON_STEP).any():
            break
    return t


def _normal_critical(level: float) -> float:
    """Return the z with P(|Z| < z) = level, by bisection."""
    low = 0.0
    high = 9.0
    for _ in range(50):
        middle = (low + high) / 2
        if math.erf(middle / math.sqrt(2)) < level:
            low = middle
        else:
            high = middle
    return high


# The incomplete beta function


def _incomplete_beta(a: Floats, b: Floats, odds: Floats) -> Floats:
    """Return the regularised incomplete beta function I_x(a, b) at x = 1 / (1 + odds).

    Passing the odds keeps the digits of both x and y = 1 - x. The arguments are vectors.
    """
    x = 1 / (1 + odds)
    y = 1 / (1 + 1 / odds)
    prefactor = np.exp(_log_beta_prefactor(a, b, odds))

    # The continued fraction converges quickly for small x. Elsewhere, I_x(a, b) = 1 - I_y(b, a).
    # With the usual b + 1 in place of b + 0.5, the reflected fraction could start with a zero.
    reflect = odds < (b + 0.5) / (a + 1)
    fraction = _continued_fraction(
        a=np.where(reflect, b, a),
        b=np.where(reflect, a, b),
        x=np.where(reflect, y, x),
        y=np.where(reflect, x, y),
    )
    integral = prefactor / fraction
    return np.where(reflect, 1 - integral, integral)


def _log_beta_prefactor(a: Floats, b: Floats, odds: Floats) -> Floats:
    """Return log(x^a (1 - x)^b / B(a, b)) at x = 1 / (1 + odds).

    B(a, b) is expanded by Stirling's formula, so that the terms that are huge for a large a or b
    cancel algebraically, before any rounding.
    """
    powers = a * (np.log1p(b / a) - np.log1p(odds)) + b * (np.log1p(a / b) - np.log1p(1 / odds))
    of_sum, of_a, of_b = _stirling_error(np.array([a + b, a, b]))
    errors = of_sum - of_a - of_b
    log_prefactor: Floats = powers + 0.5 * np.log(a * b / (a + b)) - _HALF_LOG_2PI + errors
    return log_prefactor


def _stirling_error(z: Floats) -> Floats:
    """Return the error of Stirling's formula: log Γ(z) - ((z - ½) log z - z + ½ log 2π)."""
    w = 1 / (z * z)
    series = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - w / 1188) * w) * w) * w) / z
    halves = np.fmin(2 * z, 2 * _STIRLING_SERIES_FROM).astype(np.intp)
    errors = np.where(z > _STIRLING_SERIES_FROM, series, _stirling_errors_of_halves()[halves])

    # Fractional degrees of freedom fall between the entries of the table.
    not_tabulated = (z < _STIRLING_SERIES_FROM) & (halves != 2 * z)
    if not_tabulated.any():
        distinct_z, positions = np.unique(z[not_tabulated], return_inverse=True)
        distinct_errors = np.array([_small_stirling_error(value) for value in distinct_z.tolist()])
        errors[not_tabulated] = distinct_errors[positions]
    return errors


@cache
def _stirling_errors_of_halves() -> Floats:
    """Tabulate Stirling's error at z = i / 2 for i = 1, 2, …, which whole df lead to."""
    errors = np.zeros(2 * _STIRLING_SERIES_FROM + 1)
    for halves in range(1, len(errors)):
        errors[halves] = _small_stirling_error(halves / 2)
    return errors


def _small_stirling_error(z: float) -> float:
    """Compute Stirling's error from its definition, which would cancel at a large z."""
    return math.lgamma(z) - (z - 0.5) * math.log(z) + z - _HALF_LOG_2PI


def _continued_fraction(a: Floats, b: Floats, x: Floats, y: Floats) -> Floats:
    """Evaluate DiDonato and Morris's continued fraction for x^a y^b / (B(a, b) I_x(a, b))."""
    lambda_plus_one = a * y - b * x + 1
    first_term = a * lambda_plus_one / (a + 1)
    state = _LentzState(
        a, b, x, y, lambda_plus_one, value=first_term, c=first_term, d=np.zeros_like(a)
    )
    if len(a) <= _MAX_SCALAR_FRACTIONS:
        scalar_states = map(_LentzState._make, np.transpose(state).tolist())
        return np.array([scalar_state.scalar_limit() for scalar_state in scalar_states])

    # Fractions are dropped from the arrays as they converge.
    result = np.empty_like(a)
    pending = np.arange(len(a))
    n_terms = 0
    while len(pending):
        state = state.advanced(n_terms)
        n_terms += _TERMS_PER_CHECK
        result[pending] = state.value
        unconverged = state.is_unconverged
        if not unconverged.all():
            pending = pending[unconverged]
            state = _LentzState(*(field[unconverged] for field in state))
    return result


class _LentzState(NamedTuple):
    """A continued fraction that has been evaluated up to some term by Lentz's method.

    The fields are all vectors or all scalars. An operation on scalars takes a tenth of the time.
    """

    a: Floats
    b: Floats
    x: Floats
    y: Floats
    lambda_plus_one: Floats  # DiDonato and Morris's λ is a y - b x.
    value: Floats  # the latest convergent, A_m / B_m
    c: Floats  # A_m / A_(m-1)
    d: Floats  # B_(m-1) / B_m

    @property
    def is_unconverged(self) -> Bools:
        return abs(self.c * self.d - 1) > CONTINUED_FRACTION

    def advanced(self, n_terms: int) -> "_LentzState":
        """Return the state a few terms later, given the number of terms that it has taken."""
        a, b, x, y, lambda_plus_one, value, c, d = self
        for m in range(n_terms + 1, n_terms + 1 + _TERMS_PER_CHECK):
            divisor = a + (2 * m - 1)
            common = m * (b - m) * x / divisor
            numerator = (a + (m - 1)) * (a + b + (m - 1)) * x * common / divisor
            denominator = m + common + (a + m) * (lambda_plus_one + m * (1 + y)) / (divisor + 2)
            c = denominator + numerator / c
            d = 1 / (denominator + numerator * d)
            value = value * (c * d)
        return _LentzState(a, b, x, y, lambda_plus_one, value, c, d)

    def scalar_limit(self) -> Floats:
        """Advance a new state of scalars until it converges, and return its value."""
        state = self.advanced(0)
        n_terms = _TERMS_PER_CHECK
        while state.is_unconverged:
            state = state.advanced(n_terms)
            n_terms += _TERMS_PER_CHECK
        return state.value


# Tukey's and Dunnett's statistics


def _studentised_tail(
    scaled_log_tail: Callable[[Floats], Floats], q: Floats, means: int, df: Floats
) -> Floats:
    """Return P(W / s > q) for vectors q and df, by integrating over u = log s.

    W is the largest of some differences among `means` standard normal values, and
    `scaled_log_tail` is log P(W > w) + w²/4.

    The nodes are u = peak + width sinh(v) for evenly spaced v. The density of u is normalised by
    its integral over the same kind of nodes, so its constant factor is not needed.
    """
    if np.isinf(df).all():
        q = np.minimum(q, _MAX_RANGE)
        return np.minimum(np.exp(scaled_log_tail(q) - q**2 / 4), 1)

    def log_density(u: Floats) -> Floats:
        return df[:, None] * (u - np.expm1(2 * u) / 2)

    typical_square = 2 * math.log(means)  # This is about a quarter of the squared range.
    peak = 0.5 * np.log((df + typical_square) / (df + typical_square + q**2 / 2))
    width = 1 / np.sqrt(2 * df[:, None])
    offsets = width * np.sinh(_QUADRATURE_NODES)  # (value, node)
    node_weights = np.cosh(_QUADRATURE_NODES)

    u = peak[:, None] + offsets
    ranges = np.minimum(q[:, None] * np.exp(u), _MAX_RANGE)
    integrand = np.exp(log_density(u) + scaled_log_tail(ranges) - ranges**2 / 4)
    total_density = np.exp(log_density(offsets)) @ node_weights
    tail: Floats = integrand @ node_weights / total_density
    return np.minimum(tail, 1)


@cache
def _scaled_log_range_tail(means: int) -> Callable[[Floats], Floats]:
    """Interpolate log P(range > w) + w²/4 as a function of w. The second term makes it smooth."""
    from numpy.polynomial import Chebyshev
    from scipy.special import ndtr

    def integrate(w: Floats) -> Floats:
        step = 0.05
        z = w[:, None] / 2 + np.arange(-9, 9, step)  # (w, node): the largest of the means
        below = ndtr(z)
        far_below = ndtr(z - w[:, None])
        density_of_max = means * np.exp(-(z**2) / 2) / math.sqrt(math.tau) * below ** (means - 1)
        # This is the chance that at least one of the other means is more than w below the largest.
        any_far_below = -np.expm1((means - 1) * np.log1p(-np.minimum(far_below / below, 1)))
        tail = (density_of_max * any_far_below).sum(axis=1) * step
        return np.asarray(np.log(tail) + w**2 / 4)

    return Chebyshev.interpolate(integrate, _CHEBYSHEV_DEGREE, domain=[0, _MAX_RANGE])


def _scaled_log_maximum_tail(correlation: Floats) -> Callable[[Floats], Floats]:
    """Interpolate log P(√2 max |Z| > w) + w²/4 as a function of w, for correlated normals Z."""
    from scipy.special import log_ndtr

    edges, tail_at_edges, tail_at_middles = _normal_tail_table()
    counts = np.zeros(len(edges))  # of the thresholds L between each edge and the next
    for thresholds in _thresholds_of_largest(correlation):
        bins = np.minimum(thresholds / _DUNNETT_STEP, len(edges) - 1).astype(np.intp)
        counts += np.bincount(bins, minlength=len(edges))

    from_below = (np.cumsum(counts) - counts) * tail_at_edges
    from_above = np.cumsum((counts * tail_at_middles)[::-1])[::-1]
    tail = 2 * len(correlation) * (from_below + from_above) / counts.sum()
    # The tail at zero must be 1. Its error is shared by the large tails, and not by the small.
    tail /= 1 + (tail[0] - 1) * tail / tail[0]
    log_ratio = np.log(tail / tail_at_edges)  # which is nearly constant at large c

    def scaled_log_tail(w: Floats) -> Floats:
        c = w / math.sqrt(2)
        return np.asarray(np.interp(c, edges, log_ratio) + log_ndtr(-c) + w**2 / 4)

    return scaled_log_tail


def _thresholds_of_largest(correlation: Floats) -> Iterator[Floats]:
    """Yield, for each j, the value L_j above which Z_j is the largest in size, at each point."""
    # The symmetric square root changes smoothly with the matrix, which its eigenvectors do not.
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ eigenvectors.T
    z = root @ _normal_points(len(root))  # (statistic, point)
    for j, correlations in enumerate(correlation):
        thresholds = np.zeros_like(z[j])
        for i, rho in enumerate(correlations):
            if i != j:
                w = z[i] - rho * z[j]
                thresholds = np.maximum(thresholds, np.maximum(w / (1 - rho), -w / (1 + rho)))
        yield thresholds


@lru_cache(maxsize=2)
def _normal_points(n_dimensions: int) -> Floats:
    """Return evenly spread points of the standard normal distribution: (dimension, point).

    They come from Richtmyer's sequence: the fractional parts of multiples of the roots of primes.
    """
    from scipy.special import ndtri

    primes = (n for n in count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    steps = np.sqrt(list(islice(primes, n_dimensions)))
    n_points = min(_DUNNETT_POINTS, _DUNNETT_COORDINATES // n_dimensions)
    fractions = np.outer(steps, np.arange(n_points) + 0.5) % 1
    return np.asarray(ndtri(np.abs(2 * fractions - 1)))


@cache
def _normal_tail_table() -> tuple[Floats, Floats, Floats]:
    """Return evenly spaced values c, with Φ(-c) at each, and halfway from each to the next."""
    from scipy.special import ndtr

    edges = np.arange(0, _MAX_RANGE / math.sqrt(2), _DUNNETT_STEP)
    return edges, ndtr(-edges), ndtr(-edges - _DUNNETT_STEP / 2)
