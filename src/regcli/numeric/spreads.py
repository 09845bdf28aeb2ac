"""Weighted means and sums of squares that can be merged, with their extremes."""

from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import Segments


class Spreads(NamedTuple):
    """Each is (part, column)."""

    weight: Floats
    mean: Floats
    squares: Floats  # about the mean
    low: Floats
    high: Floats

    @classmethod
    def empty(cls, parts: int, columns: int) -> "Spreads":
        zeros = np.zeros((3, parts, columns))
        return cls(*zeros, *np.full((2, parts, columns), np.nan))

    @classmethod
    def of(cls, values: Floats, segments: Segments, weights: Floats | None = None) -> "Spreads":
        """`values` is (column, row), and is overwritten. A NaN has no weight."""
        low, high = (own.reduceat(values, segments.starts, 1).T for own in (np.fmin, np.fmax))
        totals = segments.sum(values) if weights is None else np.array(np.nan)
        if np.isfinite(totals).all():
            weight = np.broadcast_to(segments.sizes[:, None].astype(np.float64), totals.shape)
            values -= segments.repeat(totals / weight)
            return cls(weight, totals / weight, segments.sum(np.square(values, values)), low, high)
        present = np.isfinite(values)
        each, values = present * (1.0 if weights is None else weights), np.where(present, values, 0)
        weight = segments.sum(each)
        mean = np.nan_to_num(segments.sum(each * values) / weight)
        squares = segments.sum(each * (values - segments.repeat(mean)) ** 2)
        return cls(weight, mean, squares, low, high)

    def add(self, ids: Ints, later: "Spreads") -> None:
        """Chan's update: S = S₁ + S₂ + (m₂ - m₁)² w₁ w₂ / (w₁ + w₂)."""
        weight, step = self.weight[ids], later.mean - self.mean[ids]
        share = np.nan_to_num(later.weight / (weight + later.weight))
        self.squares[ids] += later.squares + step**2 * weight * share
        self.mean[ids] += step * share
        self.weight[ids] += later.weight
        self.low[ids] = np.fmin(self.low[ids], later.low)
        self.high[ids] = np.fmax(self.high[ids], later.high)

    def pooled(self) -> "Spreads":
        """All parts as one."""
        weight = self.weight.sum(axis=0, keepdims=True)
        mean = np.nan_to_num((self.weight * self.mean).sum(axis=0, keepdims=True) / weight)
        squares = (self.squares + self.weight * (self.mean - mean) ** 2).sum(axis=0, keepdims=True)
        ends = np.fmin.reduce(self.low, keepdims=True), np.fmax.reduce(self.high, keepdims=True)
        return Spreads(weight, mean, squares, *ends)
