"""The moments of the residuals, and the statistics of their shape and order."""

from typing import Any, NamedTuple

import numpy as np

from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Bools, Floats, Ints, union


class _Ends(NamedTuple):
    """Where a block's segments meet those of the blocks before and after."""

    ids: Ints
    first: Floats  # (segment, value)
    last: Floats  # the unit residual
    ticks: Floats | tuple[int, int]  # of those two rows


class _Seams:
    """Remembers each group's last row. A row follows it unless --time says otherwise."""

    def __init__(self, groups: int) -> None:
        self._last, self._tick = np.zeros(groups), np.full(groups, np.nan)

    def cross(self, ends: _Ends) -> tuple[Bools, Floats]:
        """Whether each segment's first row follows one, and that one's residual, or else zero."""
        follows = ends.ticks[0] == self._tick[ends.ids] + 1
        before = self._last[ends.ids] * follows
        self._last[ends.ids], self._tick[ends.ids] = ends.last, ends.ticks[1]
        return follows, before


class LaggedProducts:
    """Σ x[t] u[t-1], for Breusch and Godfrey's test."""

    def __init__(self, groups: int, width: int) -> None:
        self.measure, self.total = _lagged_regressors, np.zeros((groups, width))
        self._seams = _Seams(groups)

    def add(self, part: tuple[Floats, _Ends]) -> None:
        products, ends = part
        self.total[ends.ids] += products + ends.first * self._seams.cross(ends)[1][:, None]


class Moments:
    """Of the unit residuals u: the sums of their first four powers, and some over neighbours."""

    def __init__(self, groups: int) -> None:
        self.measure, self._seams = _moments, _Seams(groups)
        self.powers = np.zeros((groups, 4))
        # Over the rows that follow another: their count, Σ u[t] u[t-1], Σ u[t]² and Σ u[t-1]².
        self.pairs, self.products, self.later, self.earlier = np.zeros((4, groups))

    def add(self, part: tuple[Floats, list[Floats], _Ends]) -> None:
        powers, (pairs, products, later, earlier), ends = part
        ids, first, (follows, before) = ends.ids, ends.first[:, 0], self._seams.cross(ends)
        self.powers[ids] += powers
        self.pairs[ids] += pairs + follows
        self.products[ids] += products + first * before
        self.later[ids] += later + first**2 * follows
        self.earlier[ids] += earlier + before**2

    def power(self, exponent: int) -> Floats:
        return self.powers[:, exponent - 1]


def _moments(residuals: Residuals) -> tuple[Floats, list[Floats], _Ends]:
    unit, segments, breaks = residuals.unit, residuals.segments, _breaks(residuals)
    powers = np.empty((4, len(unit)))
    powers[0] = unit
    for exponent in range(1, 4):
        np.multiply(powers[exponent - 1], unit, out=powers[exponent])
    sums, of_breaks = segments.sum(powers), np.searchsorted(breaks, segments.starts)
    # Each break opens a run of rows, and the row before it closes one.
    runs, openings, closings = (
        np.add.reduceat(own, of_breaks)
        for own in (np.ones(len(breaks)), powers[1, breaks], powers[1, np.r_[breaks[1:], 0] - 1])
    )
    products = segments.sum(_before(unit, breaks) * unit)
    serial: list[Any] = [
        segments.sizes - runs,
        products,
        sums[:, 1] - openings,
        sums[:, 1] - closings,
    ]
    return sums, serial, _ends(residuals, unit[segments.starts, None])


def _lagged_regressors(residuals: Residuals) -> tuple[Floats, _Ends]:
    regressors = residuals.score_regressors.scaled(residuals.working.root_weights)
    is_first = np.zeros(residuals.segments.rows)
    is_first[residuals.segments.starts] = 1
    products = regressors.products(_before(residuals.unit, _breaks(residuals)))
    return products, _ends(residuals, regressors.products(is_first))


def _breaks(residuals: Residuals) -> Ints:
    """The rows that follow no other of the block."""
    ticks, starts = residuals.rows.ticks, residuals.segments.starts
    return starts if ticks is None else union([starts, np.flatnonzero(np.diff(ticks) != 1) + 1])


def _before(unit: Floats, breaks: Ints) -> Floats:
    before = np.roll(unit, 1)
    before[breaks] = 0
    return before


def _ends(residuals: Residuals, first: Floats) -> _Ends:
    segments, ticks = residuals.segments, residuals.rows.ticks
    rows = np.array([segments.starts, segments.ends - 1])
    return _Ends(
        segments.ids, first, residuals.unit[rows[1]], (1, 0) if ticks is None else ticks[rows]
    )


def residual_shape(estimates: Estimates, moments: Moments) -> dict[str, Floats]:
    n = np.where(estimates.exact, np.nan, estimates.nobs)
    m1, m2, m3, m4 = moments.powers.T / n
    variance = m2 - m1**2
    skew = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    jarque_bera = n / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    omnibus = np.where(n >= 8, _skew_z(skew, n) ** 2 + _kurtosis_z(kurtosis, n) ** 2, np.nan)
    # Rows without a neighbour, as at the start of each unit, are made up for.
    steps = (moments.later + moments.earlier - 2 * moments.products) * (n - 1) / moments.pairs
    return {
        "durbin_watson": steps / (n * m2),
        "omnibus": omnibus,
        "omnibus_p_value": np.exp(-omnibus / 2),
        "jarque_bera": jarque_bera,
        "jarque_bera_p_value": np.exp(-jarque_bera / 2),
        "skew": skew,
        "kurtosis": kurtosis,
    }


def _skew_z(skew: Floats, n: Floats) -> Floats:
    """D'Agostino's transformation to a normal deviate."""
    y = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (beta - 1)) - 1
    z: Floats = np.arcsinh(y * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2)
    return z


def _kurtosis_z(kurtosis: Floats, n: Floats) -> Floats:
    """Anscombe and Glynn's."""
    spread = np.sqrt(24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5)))
    x = (kurtosis - 3 * (n - 1) / (n + 1)) / spread
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew = skew * np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / skew * (2 / skew + np.sqrt(1 + 4 / skew**2))
    z: Floats = 1 - 2 / (9 * a) - np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
    return z * np.sqrt(4.5 * a)
