"""Powers of the residuals, and products with the residual of the row before."""

from typing import Any, NamedTuple

import numpy as np

from regcli.accumulate.residuals import Residuals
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
