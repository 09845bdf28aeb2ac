"""A block's rows sorted by group, and sums over each group's rows.

A block's rows, sorted by group. A plain fit is the case of one group.

Tables hold one entry for every group, along their first axis. Row data has rows along its last.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.numeric.arrays import Bools, Floats, Ints, run_starts, triangle_of

_CALL_COST = 3000  # a call into BLAS costs about as much as this many products


class Segments:
    def __init__(self, ids: Ints, starts: Ints, rows: int) -> None:
        self.ids, self.starts, self.rows = ids, starts, rows
        self.ends: Ints = np.append(starts, rows)[1:]
        self.sizes: Ints = self.ends - starts
        self.count = len(ids)

    @classmethod
    def whole(cls, rows: int) -> "Segments":
        first = np.zeros(min(rows, 1), np.intp)
        return cls(first, first, rows)

    @classmethod
    def of(cls, ordered: Ints) -> "Segments":
        starts = run_starts(ordered)
        return cls(ordered[starts], starts, len(ordered))

    def repeat(self, own: NDArray[Any]) -> NDArray[Any]:
        """One value a segment to one a row (or to one that broadcasts)."""
        moved = own.transpose(*range(1, own.ndim), 0)
        return moved if self.count == 1 else np.repeat(moved, self.sizes, axis=-1)

    def broadcast(self, table: NDArray[Any]) -> NDArray[Any]:
        return self.repeat(table[self.ids])

    def sum(self, values: Floats) -> Floats:
        if self.count == 1:
            return np.asarray(values.sum(axis=-1))[None]
        return np.moveaxis(np.add.reduceat(values, self.starts, axis=-1), -1, 0)

    def tally(self, flags: Bools) -> Floats:
        return self.sum(flags.astype(np.float64))

    def cross(self, left: Floats, right: Floats) -> Floats:
        """`left @ right.T` for each segment."""
        products = np.empty((self.count, len(left), len(right)))
        if self._are_long(len(left) * len(right)):
            for own, rows in zip(products, self._slices(), strict=True):
                np.matmul(left[:, rows], right[:, rows].T, out=own)
            return products
        product = np.empty(self.rows)
        for i, j in np.ndindex(len(left), len(right)):
            mirrored = left is right and j < i
            sums = (
                products[:, j, i] if mirrored else self.sum(np.multiply(left[i], right[j], product))
            )
            products[:, i, j] = sums
        return products

    def apply(self, matrices: Floats, values: Floats) -> Floats:
        """Each segment's columns of `values`, times its own matrix."""
        result = np.empty((matrices.shape[1], self.rows))
        if self.count == 1:
            np.matmul(matrices[0], values, out=result)
        elif self._are_long(matrices[0].size):
            for matrix, rows in zip(matrices, self._slices(), strict=True):
                result[:, rows] = matrix @ values[:, rows]
        else:
            for index, row in enumerate(result):
                np.einsum("jn,jn->n", self.repeat(matrices[:, index]), values, out=row)
        return result

    def triangles(self, values: Floats) -> Floats:
        """Householder's R for each segment. Segments of like length share one padded batch."""
        result = np.zeros((self.count, len(values), len(values)))
        lengths = np.frexp(self.sizes)[1]
        for length in np.flatnonzero(np.bincount(lengths)):
            batch = np.flatnonzero(lengths == length)
            stacked = values.T[None] if self.count == 1 else self.leading(values, batch)
            triangle = triangle_of(stacked)
            result[batch, : triangle.shape[1]] = triangle
        return result

    def leading(
        self, values: Floats, batch: Ints | slice, count: int | None = None, backwards: bool = False
    ) -> Floats:
        """The first (or last) rows of some segments, padded with zeros: (segment, row, value)."""
        sizes = self.sizes[batch][:, None]
        steps = np.arange(sizes.max() if count is None else count)
        within = np.minimum(steps, sizes - 1)
        rows = self.starts[batch][:, None] + (sizes - 1 - within if backwards else within)
        padded: Floats = values.T[rows] * (steps < sizes)[..., None]
        return padded

    def _are_long(self, products_per_row: int) -> bool:
        return self.count == 1 or self.count * _CALL_COST < self.rows * products_per_row

    def _slices(self) -> Iterator[slice]:
        return map(slice, self.starts.tolist(), self.ends.tolist())


class ColumnMoments(NamedTuple):
    """Each is (part, column)."""

    weight: Floats
    mean: Floats
    squares: Floats  # about the mean
    low: Floats
    high: Floats

    @classmethod
    def empty(cls, parts: int, columns: int) -> "ColumnMoments":
        zeros = np.zeros((3, parts, columns))
        return cls(*zeros, *np.full((2, parts, columns), np.nan))

    @classmethod
    def of(
        cls, values: Floats, segments: Segments, weights: Floats | None = None
    ) -> "ColumnMoments":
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

    def add(self, ids: Ints, later: "ColumnMoments") -> None:
        """Chan's update: S = S₁ + S₂ + (m₂ - m₁)² w₁ w₂ / (w₁ + w₂)."""
        weight, step = self.weight[ids], later.mean - self.mean[ids]
        share = np.nan_to_num(later.weight / (weight + later.weight))
        self.squares[ids] += later.squares + step**2 * weight * share
        self.mean[ids] += step * share
        self.weight[ids] += later.weight
        self.low[ids] = np.fmin(self.low[ids], later.low)
        self.high[ids] = np.fmax(self.high[ids], later.high)

    def pooled(self) -> "ColumnMoments":
        """All parts as one."""
        weight = self.weight.sum(axis=0, keepdims=True)
        mean = np.nan_to_num((self.weight * self.mean).sum(axis=0, keepdims=True) / weight)
        squares = (self.squares + self.weight * (self.mean - mean) ** 2).sum(axis=0, keepdims=True)
        ends = np.fmin.reduce(self.low, keepdims=True), np.fmax.reduce(self.high, keepdims=True)
        return ColumnMoments(weight, mean, squares, *ends)
