"""The moments of the residuals, and the statistics of their shape and their order.

Here u is a Pearson residual, scaled to have a variance near 1. A row's neighbour is the row before
it in its group or, with --time, the row that is one period earlier. Neighbours may lie in different
blocks, so each block also reports its first and last rows.
"""

from typing import NamedTuple

import numpy as np

from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Bools, Floats, Ints, union


class _BlockEnds(NamedTuple):
    """The first and last row of each group in a block."""

    groups: Ints
    last_residual: Floats
    first_time: Floats | int
    last_time: Floats | int


class _PreviousRows:
    """Remembers each group's last row, as the blocks arrive in order."""

    def __init__(self, n_groups: int) -> None:
        self._residual = np.zeros(n_groups)
        self._time = np.full(n_groups, np.nan)

    def advance(self, ends: _BlockEnds) -> tuple[Bools, Floats]:
        """Return whether each group's first row has a neighbour, and its residual or else 0."""
        has_neighbour = ends.first_time == self._time[ends.groups] + 1
        previous = self._residual[ends.groups] * has_neighbour
        self._residual[ends.groups] = ends.last_residual
        self._time[ends.groups] = ends.last_time
        return has_neighbour, previous


class _BlockMoments(NamedTuple):
    """One block's part of `Moments`, without the pairs that span two blocks."""

    powers: Floats
    pairs: Floats | Ints
    products: Floats
    later: Floats
    earlier: Floats
    first_residual: Floats
    ends: _BlockEnds


class Moments:
    """Accumulates the first four powers of u, and some sums over pairs of neighbours."""

    def __init__(self, n_groups: int) -> None:
        self.measure = _block_moments
        self.powers = np.zeros((n_groups, 4))
        self.pairs = np.zeros(n_groups)  # how many there are
        self.products = np.zeros(n_groups)  # Σ u[t] u[t-1]
        self.later = np.zeros(n_groups)  # Σ u[t]²
        self.earlier = np.zeros(n_groups)  # Σ u[t-1]²
        self._previous_rows = _PreviousRows(n_groups)

    def add(self, part: _BlockMoments) -> None:
        groups = part.ends.groups
        has_neighbour, previous = self._previous_rows.advance(part.ends)
        self.powers[groups] += part.powers
        self.pairs[groups] += part.pairs + has_neighbour
        self.products[groups] += part.products + part.first_residual * previous
        self.later[groups] += part.later + part.first_residual**2 * has_neighbour
        self.earlier[groups] += part.earlier + previous**2

    def power(self, exponent: int) -> Floats:
        """Return each group's sum of u to a power from 1 to 4."""
        return self.powers[:, exponent - 1]


def _block_moments(residuals: Residuals) -> _BlockMoments:
    u = residuals.scaled_pearson
    segments = residuals.segments
    powers = np.empty((4, len(u)))
    powers[0] = u
    for index in range(1, 4):
        np.multiply(powers[index - 1], u, out=powers[index])
    power_sums = segments.sum(powers)

    # The rows fall into runs of neighbours. The first row of a run is the later row of no pair,
    # and the last is the earlier row of none.
    run_starts = _run_starts(residuals)
    run_ends = np.r_[run_starts[1:], 0] - 1
    first_runs = np.searchsorted(run_starts, segments.starts)  # of each group
    n_runs = np.add.reduceat(np.ones(len(run_starts)), first_runs)
    squares_at_starts = np.add.reduceat(powers[1, run_starts], first_runs)
    squares_at_ends = np.add.reduceat(powers[1, run_ends], first_runs)
    return _BlockMoments(
        powers=power_sums,
        pairs=segments.sizes - n_runs,
        products=segments.sum(_lagged(u, run_starts) * u),
        later=power_sums[:, 1] - squares_at_starts,
        earlier=power_sums[:, 1] - squares_at_ends,
        first_residual=u[segments.starts],
        ends=_block_ends(residuals),
    )


class SquaredResiduals:
    """Accumulates the sum of the squared Pearson residuals, which gives the dispersion."""

    def __init__(self, scale: Floats) -> None:
        self.measure = _block_squares
        self._scale = scale
        self._scaled_total = np.zeros(len(scale))

    def add(self, part: tuple[Ints, Floats]) -> None:
        groups, squares = part
        self._scaled_total[groups] += squares

    @property
    def total(self) -> Floats:
        """Return each group's sum."""
        return self._scaled_total * self._scale**2


def _block_squares(residuals: Residuals) -> tuple[Ints, Floats]:
    return residuals.segments.ids, residuals.segments.sum(residuals.scaled_pearson**2)


class _BlockLaggedProducts(NamedTuple):
    products: Floats  # (group, column)
    first_predictors: Floats  # (group, column)
    ends: _BlockEnds


class LaggedProducts:
    """Accumulates Σ x[t] u[t-1], for the Breusch–Godfrey test."""

    def __init__(self, n_groups: int, width: int) -> None:
        self.measure = _block_lagged_products
        self.total = np.zeros((n_groups, width))
        self._previous_rows = _PreviousRows(n_groups)

    def add(self, part: _BlockLaggedProducts) -> None:
        _, previous = self._previous_rows.advance(part.ends)
        self.total[part.ends.groups] += part.products + part.first_predictors * previous[:, None]


def _block_lagged_products(residuals: Residuals) -> _BlockLaggedProducts:
    predictors = residuals.score_regressors.scaled(residuals.working.root_weights)
    is_first = np.zeros(residuals.segments.rows)
    is_first[residuals.segments.starts] = 1
    return _BlockLaggedProducts(
        products=predictors.transpose_times(
            _lagged(residuals.scaled_pearson, _run_starts(residuals))
        ),
        first_predictors=predictors.transpose_times(is_first),
        ends=_block_ends(residuals),
    )


def _run_starts(residuals: Residuals) -> Ints:
    """Return the positions of the rows that have no neighbour in their block."""
    group_starts = residuals.segments.starts
    times = residuals.rows.ticks
    if times is None:
        return group_starts
    after_skipped_periods = np.flatnonzero(np.diff(times) != 1) + 1
    return union([group_starts, after_skipped_periods])


def _lagged(values: Floats, run_starts: Ints) -> Floats:
    """Return each row's neighbour's value, or 0 at the start of a run."""
    lagged = np.roll(values, 1)
    lagged[run_starts] = 0
    return lagged


def _block_ends(residuals: Residuals) -> _BlockEnds:
    segments = residuals.segments
    last_rows = segments.ends - 1
    last_residual = residuals.scaled_pearson[last_rows]
    times = residuals.rows.ticks
    if times is None:
        # These times make every block start one period after the previous one ends.
        return _BlockEnds(segments.ids, last_residual, first_time=1, last_time=0)
    return _BlockEnds(segments.ids, last_residual, times[segments.starts], times[last_rows])


def residual_shape(estimates: Estimates, moments: Moments) -> dict[str, Floats]:
    """Return the skewness, the kurtosis, two tests of normality and the Durbin–Watson statistic."""
    n = np.where(estimates.exact, np.nan, estimates.nobs)
    m1, m2, m3, m4 = moments.powers.T / n  # the moments about zero
    variance = m2 - m1**2
    skew = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2

    # Both statistics are χ² with 2 degrees of freedom, whose tail is exp(-x / 2).
    jarque_bera = n / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    omnibus = np.where(n >= 8, _skew_z(skew, n) ** 2 + _kurtosis_z(kurtosis, n) ** 2, np.nan)

    # Σ (u[t] - u[t-1])² is scaled up to n - 1 pairs, since a panel has fewer.
    squared_steps = moments.later + moments.earlier - 2 * moments.products
    durbin_watson = squared_steps * (n - 1) / moments.pairs / (n * m2)
    return {
        "durbin_watson": durbin_watson,
        "omnibus": omnibus,
        "omnibus_p_value": np.exp(-omnibus / 2),
        "jarque_bera": jarque_bera,
        "jarque_bera_p_value": np.exp(-jarque_bera / 2),
        "skew": skew,
        "kurtosis": kurtosis,
    }


def _skew_z(skew: Floats, n: Floats) -> Floats:
    """Transform the skewness to a standard normal statistic, in D'Agostino's (1970) notation."""
    y = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w_squared = np.sqrt(2 * (beta - 1)) - 1
    z: Floats = np.arcsinh(y * np.sqrt((w_squared - 1) / 2)) / np.sqrt(np.log(w_squared) / 2)
    return z


def _kurtosis_z(kurtosis: Floats, n: Floats) -> Floats:
    """Transform the kurtosis to a standard normal statistic, as Anscombe and Glynn (1983) do."""
    # The mean, SD and skewness of the kurtosis of a normal sample:
    mean = 3 * (n - 1) / (n + 1)
    sd = np.sqrt(24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5)))
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew = skew * np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))

    x = (kurtosis - mean) / sd
    a = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    z: Floats = 1 - 2 / (9 * a) - np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
    return z * np.sqrt(4.5 * a)
