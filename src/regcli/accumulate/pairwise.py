"""Moments of every pair of columns, over the rows that have both."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import as_correlation, varies
from regcli.sources.table import Block


class _Part(NamedTuple):
    """Entry (i, j) is of column i, over the rows that have column j too."""

    rows: Floats
    mean: Floats
    squares: Floats
    products: Floats
    low: Floats
    high: Floats


class Pairwise:
    def __init__(self, names: Sequence[str]) -> None:
        self.measure = partial(_measure, names)
        self.count, self._mean, self._squares, self._products = np.zeros(
            (4, len(names), len(names))
        )
        self.low, self.high = np.full((2, len(names)), np.nan)

    def add(self, part: _Part) -> None:
        """Chan, Golub and LeVeque's update."""
        total = self.count + part.rows
        share, step = part.rows / np.maximum(total, 1), part.mean - self._mean
        self._squares += part.squares + step * step * self.count * share
        self._products += part.products + step * step.T * self.count * share
        self._mean += step * share
        self.count, self.low, self.high = (
            total,
            np.fmin(self.low, part.low),
            np.fmax(self.high, part.high),
        )

    def means(self) -> Floats:
        return np.where(np.diagonal(self.count) > 0, np.diagonal(self._mean), np.nan)

    def covariance(self) -> Floats:
        moves = self.low != self.high
        return np.where(
            self.count > 1, self._products * np.outer(moves, moves) / (self.count - 1), np.nan
        )

    def correlation(self) -> Floats:
        spread = np.sqrt(self._squares)
        spread[~varies(spread, self._mean * np.sqrt(self.count))] = np.nan
        correlation = as_correlation(self._products / spread / spread.T)
        np.fill_diagonal(correlation, np.diagonal(spread) / np.diagonal(spread))
        return correlation


def _measure(names: Sequence[str], block: Block) -> _Part:
    values = np.array([block.values(name) for name in names]).reshape(len(names), block.size)
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    gaps = np.isnan(values)
    present = (~gaps).astype(np.float64) if gaps.any() else np.ones((1, block.size))
    values[gaps] = 0
    shift = (values.sum(axis=1) / np.maximum(present.sum(axis=1), 1))[:, None]
    values -= shift
    values[gaps] = 0
    square = (len(names), len(names))
    count = np.broadcast_to(present @ present.T, square)
    sums = np.broadcast_to(values @ present.T, square)
    mean = sums / np.maximum(count, 1)
    squares = np.maximum((values * values) @ present.T - sums * mean, 0)
    return _Part(count, mean + shift, squares, values @ values.T - sums * mean.T, low, high)
