"""Sums and products over the rows of each group in a block.

The rows of a block are sorted by group, so each group's rows form one contiguous segment. A fit
without groups is the case of a single segment, which most methods handle by a faster path.

Data by row has the rows along its last axis. Results by segment, and tables by group, have the
segments or groups along their first axis.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.numeric.arrays import Bools, Floats, Ints, r_factor, run_starts

# A call into BLAS costs about as much as this many multiplications.
_BLAS_CALL_COST = 3000


class Segments:
    """The division of a block's rows into contiguous runs, one for each group in the block.

    Attributes
    ----------
    ids
        (segment,) The group of each segment.
    starts, ends, sizes
        (segment,) Its first row, one past its last row, and its row count.
    rows
        The number of rows in all segments.
    count
        The number of segments.
    """

    def __init__(self, ids: Ints, starts: Ints, rows: int) -> None:
        self.ids = ids
        self.starts = starts
        self.rows = rows
        self.ends: Ints = np.append(starts, rows)[1:]
        self.sizes: Ints = self.ends - starts
        self.count = len(ids)

    @classmethod
    def whole(cls, rows: int) -> "Segments":
        """Return one segment of group 0 that has all rows, or no segment if there are no rows."""
        zeros = np.zeros(min(rows, 1), np.intp)
        return cls(ids=zeros, starts=zeros, rows=rows)

    @classmethod
    def of(cls, ordered: Ints) -> "Segments":
        """Find the segments, given the group of each row in ascending order."""
        starts = run_starts(ordered)
        return cls(ordered[starts], starts, len(ordered))

    def repeat(self, by_segment: NDArray[Any]) -> NDArray[Any]:
        """Give each row the value of its segment: (segment, ...) → (..., row).

        With a single segment the last axis has length 1, and is left to broadcast.
        """
        segments_last = by_segment.transpose(*range(1, by_segment.ndim), 0)
        if self.count == 1:
            return segments_last
        return np.repeat(segments_last, self.sizes, axis=-1)

    def broadcast(self, table: NDArray[Any]) -> NDArray[Any]:
        """Give each row the value of its group, as `repeat` does: (group, ...) → (..., row)."""
        return self.repeat(table[self.ids])

    def sum(self, values: Floats) -> Floats:
        """Sum the rows of each segment: (..., row) → (segment, ...)."""
        if self.count == 1:
            return np.asarray(values.sum(axis=-1))[None]
        return np.moveaxis(np.add.reduceat(values, self.starts, axis=-1), -1, 0)

    def count_true(self, flags: Bools) -> Floats:
        """Count the true values in each segment: (..., row) → (segment, ...)."""
        if flags.ndim == 1 and self._is_blas_faster(1):  # Few segments are worth a call each.
            return np.array([np.count_nonzero(flags[rows]) for rows in self._slices()], np.float64)
        return self.sum(flags.astype(np.float64))

    def cross(self, left: Floats, right: Floats) -> Floats:
        """Return `left @ right.T` for each segment: (m, row) and (n, row) → (segment, m, n)."""
        products = np.empty((self.count, len(left), len(right)))
        if self.count == 1:
            # For a small result, np.matmul would keep the GIL however many rows there are.
            np.dot(left, right.T, out=products[0])
            return products
        if self._is_blas_faster(len(left) * len(right)):
            for product, rows in zip(products, self._slices(), strict=True):
                np.matmul(left[:, rows], right[:, rows].T, out=product)
            return products

        # There are many short segments, so loop over the pairs of columns instead.
        scratch = np.empty(self.rows)
        is_symmetric = left is right
        for i, j in np.ndindex(len(left), len(right)):
            if is_symmetric and j < i:
                products[:, i, j] = products[:, j, i]
            else:
                products[:, i, j] = self.sum(np.multiply(left[i], right[j], out=scratch))
        return products

    def apply(self, matrices: Floats, values: Floats) -> Floats:
        """Multiply each row by its segment's matrix: (segment, m, n) and (n, row) → (m, row)."""
        result = np.empty((matrices.shape[1], self.rows))
        if self.count == 1:
            np.matmul(matrices[0], values, out=result)
        elif self._is_blas_faster(matrices[0].size):
            for matrix, rows in zip(matrices, self._slices(), strict=True):
                result[:, rows] = matrix @ values[:, rows]
        else:
            for index, output in enumerate(result):
                np.einsum("jn,jn->n", self.repeat(matrices[:, index]), values, out=output)
        return result

    def r_factors(self, values: Floats) -> Floats:
        """Return R of each segment's QR decomposition: (n, row) → (segment, n, n).

        Segments whose sizes have the same bit length are padded with rows of zeros, which do not
        change R, and are factored in one call.
        """
        n_columns = len(values)
        result = np.zeros((self.count, n_columns, n_columns))
        _, bit_lengths = np.frexp(self.sizes)
        for bit_length in np.flatnonzero(np.bincount(bit_lengths)):
            batch = np.flatnonzero(bit_lengths == bit_length)
            stacked = values.T[None] if self.count == 1 else self.padded_rows(values, batch)
            factors = r_factor(stacked)
            result[batch, : factors.shape[1]] = factors
        return result

    def padded_rows(
        self, values: Floats, batch: Ints | slice, count: int | None = None, backwards: bool = False
    ) -> Floats:
        """Return the first rows of the segments in `batch`: (n, row) → (segment, count, n).

        Short segments are padded with zeros. `count` defaults to the size of the longest segment.
        With `backwards`, the rows are taken from the end, and the last row comes first.
        """
        sizes = self.sizes[batch][:, None]
        positions = np.arange(sizes.max() if count is None else count)
        offsets = np.minimum(positions, sizes - 1)
        if backwards:
            offsets = sizes - 1 - offsets
        rows = self.starts[batch][:, None] + offsets
        padded: Floats = values.T[rows] * (positions < sizes)[..., None]
        return padded

    def _is_blas_faster(self, products_per_row: int) -> bool:
        """Tell whether the segments are long enough to be worth one BLAS call each."""
        return self.count == 1 or self.count * _BLAS_CALL_COST < self.rows * products_per_row

    def _slices(self) -> Iterator[slice]:
        return map(slice, self.starts.tolist(), self.ends.tolist())


class ColumnMoments(NamedTuple):
    """Weighted summary statistics of some columns, in each of several parts of the data.

    Every field has the shape (part, column).
    """

    weight: Floats  # the sum of the weights of the values that are present
    mean: Floats
    squares: Floats  # the sum of squares about the mean
    minimum: Floats
    maximum: Floats

    @classmethod
    def empty(cls, parts: int, columns: int) -> "ColumnMoments":
        """Return the moments of no rows, for `add` to accumulate into."""
        shape = (parts, columns)
        return cls(
            weight=np.zeros(shape),
            mean=np.zeros(shape),
            squares=np.zeros(shape),
            minimum=np.full(shape, np.nan),
            maximum=np.full(shape, np.nan),
        )

    @classmethod
    def of(
        cls, values: Floats, segments: Segments, weights: Floats | None = None
    ) -> "ColumnMoments":
        """Compute the moments of each segment. A value that is not finite gets no weight.

        `values` is (column, row), and may be overwritten.
        """
        low = np.fmin.reduceat(values, segments.starts, axis=1).T
        high = np.fmax.reduceat(values, segments.starts, axis=1).T

        if weights is None:
            totals = segments.sum(values)
            if np.isfinite(totals).all():
                # Every value has weight 1, so the work can be done in place.
                counts = np.broadcast_to(segments.sizes[:, None].astype(np.float64), totals.shape)
                mean = totals / counts
                values -= segments.repeat(mean)
                squares = segments.sum(np.square(values, out=values))
                return cls(counts, mean, squares, low, high)

        present = np.isfinite(values)
        value_weights = present * (1.0 if weights is None else weights)
        values = np.where(present, values, 0)
        weight = segments.sum(value_weights)
        mean = np.nan_to_num(segments.sum(value_weights * values) / weight)
        squares = segments.sum(value_weights * (values - segments.repeat(mean)) ** 2)
        return cls(weight, mean, squares, low, high)

    def add(self, ids: Ints, later: "ColumnMoments") -> None:
        """Merge the moments of further rows into the parts `ids`, in place.

        The sums of squares follow Chan's update: S = S₁ + S₂ + (m₂ - m₁)² w₁ w₂ / (w₁ + w₂).
        """
        earlier_weight = self.weight[ids]
        mean_difference = later.mean - self.mean[ids]
        later_share = np.nan_to_num(later.weight / (earlier_weight + later.weight))
        self.squares[ids] += later.squares + mean_difference**2 * earlier_weight * later_share
        self.mean[ids] += mean_difference * later_share
        self.weight[ids] += later.weight
        self.minimum[ids] = np.fmin(self.minimum[ids], later.minimum)
        self.maximum[ids] = np.fmax(self.maximum[ids], later.maximum)
