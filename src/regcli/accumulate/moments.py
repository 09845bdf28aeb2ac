"""Powers of the residuals, and products with the residual of the row before."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regcli.accumulate.residuals import Residuals
from regcli.numeric.arrays import Floats, Ints


class _Lagged(NamedTuple):
    ids: Ints
    products: Floats
    first: Floats  # the values in each segment's first row, which meet the block before
    last: Floats  # each segment's last residual


class LaggedProducts:
    """Σ v[t] u[t-1] for some values v and the unit residuals u, which are zero before the first."""

    def __init__(self, groups: int, size: int, measure: Callable[[Residuals], _Lagged]) -> None:
        self.measure, self.total = measure, np.zeros((groups, size))
        self.first, self.last = np.zeros((groups, size)), np.zeros(groups)
        self._seen = np.zeros(groups, dtype=bool)

    def add(self, part: _Lagged) -> None:
        ids = part.ids
        self.total[ids] += part.products + part.first * self.last[ids, None]
        self.first[ids] = np.where(self._seen[ids, None], self.first[ids], part.first)
        self.last[ids], self._seen[ids] = part.last, True


class Moments:
    """Of the unit residuals: the sums of their first four powers, and of u[t] u[t-1]."""

    def __init__(self, groups: int) -> None:
        self.measure = _moments
        self.powers = np.zeros((groups, 4))
        self.lagged = LaggedProducts(groups, 1, _lagged_residuals)

    def add(self, part: tuple[Floats, _Lagged]) -> None:
        powers, lagged = part
        self.powers[lagged.ids] += powers
        self.lagged.add(lagged)

    def power(self, exponent: int) -> Floats:
        return self.powers[:, exponent - 1]


def lagged_regressors(groups: int, width: int) -> LaggedProducts:
    """For Breusch and Godfrey's test."""
    return LaggedProducts(groups, width, _lagged_regressors)


def _moments(residuals: Residuals) -> tuple[Floats, _Lagged]:
    unit = residuals.unit
    powers = np.empty((4, len(unit)))
    powers[0] = unit
    for exponent in range(1, 4):
        np.multiply(powers[exponent - 1], unit, out=powers[exponent])
    return residuals.segments.sum(powers), _lagged_residuals(residuals)


def _lagged_residuals(residuals: Residuals) -> _Lagged:
    unit, segments = residuals.unit, residuals.segments
    products = segments.sum(_before(residuals) * unit)[:, None]
    return _Lagged(segments.ids, products, unit[segments.starts, None], unit[segments.ends - 1])


def _lagged_regressors(residuals: Residuals) -> _Lagged:
    segments = residuals.segments
    regressors = residuals.score_regressors.scaled(residuals.working.root_weights)
    is_first = np.zeros(segments.rows)
    is_first[segments.starts] = 1
    products, first = regressors.products(_before(residuals)), regressors.products(is_first)
    return _Lagged(segments.ids, products, first, residuals.unit[segments.ends - 1])


def _before(residuals: Residuals) -> Floats:
    before = np.roll(residuals.unit, 1)
    before[residuals.segments.starts] = 0
    return before
