"""The design matrix X for one block of rows.

A factor with many levels would make a matrix that is mostly zeros. So X is stored as dense
columns, and as sets of dummies for which each row only names the one column that it fills.
Products with those dummies are sums by level.

The rows are sorted by group, and a segment is the rows of one group. Data with a value for each
row has the rows along its last axis, so `dense` is the transpose of the textbook's matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats, Ints, bin_sums, long_run_starts, sum_squares
from regcli.numeric.double_double import DoubleDouble, Number, to_double
from regcli.numeric.segments import Segments

# This few dummies are quicker to multiply out with BLAS, because sums by level hold the GIL.
_MOST_MULTIPLIED_DUMMIES = 8

# Some column indices, and an array of sums for each of those columns.
SumsOfColumns = tuple[Ints, Floats | Sequence[Floats]]


class Dummies(NamedTuple):
    """A set of columns of which each row fills at most one."""

    column_indices: Ints
    # For each row, the position in `column_indices` that it fills, or `size` for none.
    filled_column: Ints
    values: Floats | None = None  # what each row fills its column with; None stands for ones

    @property
    def size(self) -> int:
        return len(self.column_indices)

    def times(self, factor: Floats | None) -> Floats | None:
        """Return the values times a factor for each row. None stands for ones."""
        if factor is None:
            return self.values
        if self.values is None:
            return factor
        return self.values * factor


class Matrix:
    """Some columns of a design matrix that has `width` columns in all. The others count as zero.

    `dense` is a (dense column, row) array, and `column_indices` says which columns those are, in
    increasing order. In double-double arithmetic, `low` holds what rounding took from `dense`.
    """

    def __init__(
        self,
        width: int,
        column_indices: Ints,
        dense: Floats,
        dummies: list[Dummies],
        segments: Segments,
        low: Floats | None = None,
    ) -> None:
        self.width = width
        self.column_indices = column_indices
        self.dense = dense
        self.dummies = dummies
        self.segments = segments
        self.low = low

    def column(self, column_index: int) -> Number:
        """Return a dense column."""
        position = self._dense_position(column_index)
        return self.dense[position] if self.low is None else self._extended_column(position)

    def replace(self, column_index: int, column: Number) -> None:
        """Overwrite a dense column in place."""
        position = self._dense_position(column_index)
        self.dense[position] = to_double(column)
        if self.low is not None:
            self.low[position] = column.low if isinstance(column, DoubleDouble) else 0

    def subtract(self, offsets: Floats, rows: slice = slice(None)) -> None:
        """Subtract from some dense columns in place. `rows` selects along the first axis."""
        if self.low is None:
            self.dense[rows] -= offsets
        else:
            extended = DoubleDouble(self.dense, self.low)
            extended[rows] = extended[rows] - offsets

    def by_row(self, table: Floats) -> Floats:
        """Spread a (group, column) array over the rows, so that it broadcasts with `dense`."""
        return self.segments.repeat(table[self.segments.ids][:, self.column_indices])

    def shifted(self, shift: Floats) -> Matrix:
        """Return a copy in doubles, with a (group, column) shift taken off the dense columns."""
        dense = self.dense - self.by_row(shift)
        if self.low is not None:
            dense += self.low
        return Matrix(self.width, self.column_indices, dense, self.dummies, self.segments)

    def mapped(self, function: Callable[[Floats], Floats]) -> Matrix:
        """Apply a function to every value, except for the zeros that the dummies leave out."""
        ones = np.ones(self.segments.rows)
        mapped_dummies = []
        for dummies in self.dummies:
            values = ones if dummies.values is None else dummies.values
            mapped_dummies.append(dummies._replace(values=function(values)))
        dense = function(self.dense)
        return Matrix(self.width, self.column_indices, dense, mapped_dummies, self.segments)

    def scaled(self, factor: Floats | None) -> Matrix:
        """Multiply each row by its factor. None stands for ones."""
        if factor is None:
            return self
        scaled_dummies = [
            dummies._replace(values=dummies.times(factor)) for dummies in self.dummies
        ]
        dense = self.dense * factor
        return Matrix(self.width, self.column_indices, dense, scaled_dummies, self.segments)

    def keep_dense(self, wanted: Bools) -> Matrix:
        """Leave out the dense columns that are not wanted. All of the dummies stay."""
        positions = np.flatnonzero(wanted[self.column_indices])
        are_adjacent = len(positions) > 0 and positions[-1] - positions[0] == len(positions) - 1
        # A slice makes a view, where an array of positions would make a copy.
        selection = slice(positions[0], positions[-1] + 1) if are_adjacent else positions
        indices = self.column_indices[positions]
        return Matrix(self.width, indices, self.dense[selection], self.dummies, self.segments)

    def expanded(self, column_indices: Ints | None = None) -> Floats:
        """Return a plain (column, row) array of all columns, or of those with sorted indices."""
        if column_indices is None:
            column_indices = np.arange(self.width)
        n_wanted = len(column_indices)
        if not self.dummies and n_wanted == len(self.column_indices):
            return self.dense

        # Whatever is not wanted is written to one extra column, which is then dropped.
        destination = np.full(self.width, n_wanted)
        destination[column_indices] = np.arange(n_wanted)
        expanded = np.zeros((n_wanted + 1, self.segments.rows))
        expanded[destination[self.column_indices]] = self.dense
        for dummies in self.dummies:
            filled = np.append(destination[dummies.column_indices], n_wanted)[dummies.filled_column]
            values = 1 if dummies.values is None else dummies.values
            expanded[filled, np.arange(len(filled))] = values
        return expanded[:-1]

    def transformed(self, maps: Floats) -> Matrix:
        """Return XA, where A is each group's matrix in a (group, column, new column) array."""
        by_segment = maps[self.segments.ids].swapaxes(1, 2)
        dense = self.segments.apply(by_segment, self.expanded())
        return Matrix(len(dense), np.arange(len(dense)), dense, [], self.segments)

    def gram(self) -> Floats:
        """Return X'X for each segment, as a (segment, column, column) array."""
        dense_products = self.segments.cross(self.dense, self.dense)
        if len(self.column_indices) == self.width:
            return dense_products

        gram = np.zeros((self.segments.count, self.width, self.width))
        gram[:, self.column_indices[:, None], self.column_indices] = dense_products
        for number, dummies in enumerate(self.dummies):
            indices = dummies.column_indices
            bins = self._bins(dummies)
            _set_symmetric(gram, indices, self.column_indices, self._cross_dense(bins, dummies))
            # The dummies of one set are orthogonal, so their own block is diagonal.
            gram[:, indices, indices] = self._sum_bins(bins, dummies.times(dummies.values), dummies)
            for other in self.dummies[:number]:
                pair_bins = bins * (other.size + 1) + other.filled_column
                sums = self._sum_bins(pair_bins, dummies.times(other.values), dummies, other)
                _set_symmetric(gram, indices, other.column_indices, sums)
        return gram

    def transpose_times(self, vector: Floats) -> Floats:
        """Return X'v for each segment, as a (segment, column) array."""
        products = np.zeros((self.segments.count, self.width))
        products[:, self.column_indices] = self.segments.cross(self.dense, vector[None])[..., 0]
        for dummies in self.dummies:
            sums = self._sum_bins(self._bins(dummies), dummies.times(vector), dummies)
            products[:, dummies.column_indices] = sums
        return products

    def extended_transpose_times(self, vector: DoubleDouble) -> DoubleDouble:
        """Return X'v for each segment, in double-double arithmetic."""
        products = DoubleDouble(np.zeros((self.segments.count, self.width)))
        for position, index in enumerate(self.column_indices):
            terms = vector * self._extended_column(position)
            products[:, index] = terms.summed(self.segments.sum, self._bound_of_sum(terms))
        for dummies in self.dummies:
            terms = vector if dummies.values is None else vector * dummies.values
            sum_bins = partial(self._sum_bins, self._bins(dummies), dummies=dummies)
            products[:, dummies.column_indices] = terms.summed(sum_bins, self._bound_of_sum(terms))
        return products

    def times(self, coefficients: DoubleDouble) -> Floats:
        """Return Xb in doubles, computed in the precision in which the columns are kept."""
        return to_double(self.times_in_own_precision(coefficients))

    def times_in_own_precision(self, coefficients: DoubleDouble) -> Number:
        """Return Xb in the precision in which the columns are kept."""
        if self.low is None:
            return self.times_in_doubles(coefficients.high)
        return self.extended_times(coefficients)

    def times_in_doubles(self, coefficients: Floats) -> Floats:
        """Return Xb in doubles. Each row takes its group's b from a (group, column) array."""
        by_segment = coefficients[self.segments.ids]
        total: Floats = self.segments.apply(by_segment[:, None, self.column_indices], self.dense)[0]
        for dummies in self.dummies:
            picked = self._pick(by_segment[:, dummies.column_indices], dummies)
            total += picked if dummies.values is None else picked * dummies.values
        return total

    def extended_times(self, coefficients: DoubleDouble) -> DoubleDouble:
        """Return Xb in double-double arithmetic."""
        by_segment = coefficients[self.segments.ids]
        total = DoubleDouble(np.zeros(self.segments.rows))
        for position, index in enumerate(self.column_indices):
            by_row = by_segment[:, index].rearranged(self.segments.repeat)
            total = total + self._extended_column(position) * by_row
        for dummies in self.dummies:
            table = by_segment[:, dummies.column_indices]
            picked = DoubleDouble(self._pick(table.high, dummies), self._pick(table.low, dummies))
            total = total + (picked if dummies.values is None else picked * dummies.values)
        return total

    def quadratic(self, root: Floats, square: Floats | None) -> Floats:
        """Return x'RR'x for each row x, where R is its group's matrix in `root`.

        `square` is RR'. It is optional, but it saves expanding the dummies.
        """
        if not self.dummies:
            by_segment = root[self.segments.ids][:, self.column_indices].swapaxes(1, 2)
            return sum_squares(self.segments.apply(by_segment, self.dense), 0)
        if square is None:
            return sum_squares(self.transformed(root).dense, 0)
        return self._quadratic_form(square[self.segments.ids])

    def sums_by(self, codes: Ints, count: int, factor: Floats | None) -> list[SumsOfColumns]:
        """Sum each column, times a factor for each row, within each of `count` codes.

        The result has a pair for the dense columns and for each set of dummies: the column
        indices, and their (column, code) sums.
        """
        starts = long_run_starts(codes)
        bins = codes if starts is None else codes[starts]
        dense_sums = []
        for column in self.dense:
            values = column if factor is None else column * factor
            if starts is not None:
                values = np.add.reduceat(values, starts)
            # Unlike `bin_sums`, this lets the other threads run for most of its time.
            dense_sums.append(np.bincount(bins, values, count).astype(np.float64, copy=False))
        pairs: list[SumsOfColumns] = [(self.column_indices, dense_sums)]
        for dummies in self.dummies:
            n_bins = (dummies.size + 1) * count
            sums = bin_sums(dummies.filled_column * count + codes, dummies.times(factor), n_bins)
            pairs.append((dummies.column_indices, sums.reshape(-1, count)[:-1]))
        return pairs

    def _quadratic_form(self, form: Floats) -> Floats:
        """Return x'Ax for each row x, where A is symmetric and (segment, column, column)."""
        dense_form = form[:, self.column_indices[:, None], self.column_indices]
        dense_image = self.segments.apply(dense_form, self.dense)
        total: Floats = np.einsum("jn,jn->n", dense_image, self.dense)
        for number, dummies in enumerate(self.dummies):
            # A row that fills dummy d with v adds 2v (A[d, d] v / 2 + Σ A[d, j] x[j]). The sum is
            # over the dense columns and the earlier sets of dummies.
            indices = dummies.column_indices
            bracket = self._pick(form[:, indices, indices], dummies)
            bracket *= 0.5 if dummies.values is None else 0.5 * dummies.values
            for index, column in zip(self.column_indices, self.dense, strict=True):
                bracket += self._pick(form[:, indices, index], dummies) * column
            for other in self.dummies[:number]:
                block = form[:, indices[:, None], other.column_indices]
                block = np.pad(block, ((0, 0), (0, 1), (0, 1)))  # for rows that fill no column
                picked = block[self._row_segments, dummies.filled_column, other.filled_column]
                bracket += picked if other.values is None else picked * other.values
            total += 2 * (bracket if dummies.values is None else bracket * dummies.values)
        return total

    @cached_property
    def _row_segments(self) -> Ints:
        return self.segments.repeat(np.arange(self.segments.count))

    def _dense_position(self, column_index: int) -> int:
        """Return where a column is in `dense`. A negative index counts from the end."""
        return int(np.searchsorted(self.column_indices, column_index % self.width))

    def _extended_column(self, position: int) -> DoubleDouble:
        return DoubleDouble(self.dense[position], None if self.low is None else self.low[position])

    def _bins(self, dummies: Dummies) -> Ints:
        """Return each row's flat index in a (segment, dummy) array with one extra dummy.

        The extra dummy stands for the rows that fill no column.
        """
        if self.segments.count == 1:
            return dummies.filled_column
        return self._row_segments * (dummies.size + 1) + dummies.filled_column

    def _sum_bins(
        self, bins: Ints, values: Floats | None, dummies: Dummies, other: Dummies | None = None
    ) -> Floats:
        """Sum values by bin, into a (segment, dummy) or a (segment, dummy, other dummy) array."""
        shape = [self.segments.count, dummies.size + 1]
        if other is not None:
            shape.append(other.size + 1)
        sums = bin_sums(bins, values, math.prod(shape)).reshape(shape)
        return sums[:, :-1] if other is None else sums[:, :-1, :-1]

    def _cross_dense(self, bins: Ints, dummies: Dummies) -> Floats:
        """Return the (segment, dummy, dense column) products of dummies with the dense columns."""
        if self.segments.count == 1 and dummies.size <= _MOST_MULTIPLIED_DUMMIES:
            fills = dummies.filled_column == np.arange(dummies.size)[:, None]
            columns = fills.astype(np.float64) if dummies.values is None else fills * dummies.values
            return self.segments.cross(columns, self.dense)
        sums = [self._sum_bins(bins, dummies.times(column), dummies) for column in self.dense]
        return np.stack(sums, axis=-1)

    def _pick(self, table: Floats, dummies: Dummies) -> Floats:
        """Return each row's entry of a (segment, dummy) array, or 0 if the row fills no column."""
        padded = np.zeros((len(table), dummies.size + 1))
        padded[:, :-1] = table
        return padded.ravel()[self._bins(dummies)]

    def _bound_of_sum(self, terms: DoubleDouble) -> Floats:
        """Return, for each row, a bound on any partial sum of its segment's terms."""
        return self.segments.repeat(self.segments.sum(np.abs(terms.high)))


def _set_symmetric(matrices: Floats, rows: Ints, columns: Ints, blocks: Floats) -> None:
    """Write a block of each matrix, and its mirror image across the diagonal."""
    matrices[:, rows[:, None], columns] = blocks
    matrices[:, columns[:, None], rows] = blocks.swapaxes(1, 2)
