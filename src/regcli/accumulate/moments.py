"""Powers of the residuals, and their products with the residual before them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.residuals import Residuals
from regcli.numeric.arrays import Floats, Ints


class _Part(NamedTuple):
    ids: Ints
    powers: Floats
    lagged: Floats
    first: Floats
    last: Floats


class Moments:
    """Of the unit residuals. With `regressors`, also X'(lagged residual), for Breusch-Godfrey."""

    def __init__(self, groups: int, width: int, regressors: bool) -> None:
        self.measure = partial(_measure, regressors)
        self.powers = np.zeros((groups, 4))
        # With the lagged residual: the residual's product, then each column's.
        self.lagged = np.zeros((groups, 1 + width * regressors))
        self.first, self.last = np.zeros((2, groups))
        self._seen = np.zeros(groups, dtype=bool)

    def add(self, part: _Part) -> None:
        ids = part.ids
        self.powers[ids] += part.powers
        self.lagged[ids] += part.lagged + part.first * self.last[ids, None]
        self.first[ids] = np.where(self._seen[ids], self.first[ids], part.first[:, 0])
        self.last[ids], self._seen[ids] = part.last, True


def _measure(regressors: bool, residuals: Residuals) -> _Part:
    unit, segments = residuals.unit, residuals.segments
    terms = np.empty((5, len(unit)))
    terms[0] = unit
    for power in range(1, 4):
        np.multiply(terms[power - 1], unit, out=terms[power])
    before = np.roll(unit, 1)
    before[segments.starts] = 0
    np.multiply(before, unit, out=terms[4])
    sums = segments.sum(terms)
    powers, lagged, first = sums[:, :4], sums[:, 4:], unit[segments.starts, None]
    if regressors:
        weighted = residuals.basis.scaled(residuals.rows.root_weights)
        opening = np.zeros(len(unit))
        opening[segments.starts] = 1
        lagged = np.c_[lagged, weighted.products(before)]
        first = np.c_[first, weighted.products(opening)]
    return _Part(segments.ids, powers, lagged, first, unit[segments.ends - 1])
