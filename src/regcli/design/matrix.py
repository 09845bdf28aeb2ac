"""One block of the design: dense columns, and dummies that are indexed, not multiplied out."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats, Ints, binned, squares
from regcli.numeric.double_double import DoubleDouble, Number, to_double
from regcli.numeric.segments import Segments

_MOST_MULTIPLIED = 8  # so few dummies are quicker through BLAS: sums by level hold the GIL


class Dummies(NamedTuple):
    """Columns of which each row fills one at most."""

    column_indices: Ints
    choice: Ints  # which of the slots; len(slots) for none
    values: Floats | None = None  # ones, if absent

    def times(self, factor: Floats | None) -> Floats | None:
        if factor is None or self.values is None:
            return self.values if factor is None else factor
        return self.values * factor


class Matrix:
    def __init__(
        self,
        width: int,
        column_indices: Ints,
        dense: Floats,
        dummies: list[Dummies],
        segments: Segments,
        low: Floats | None = None,
    ) -> None:
        self.width, self.column_indices, self.dense, self.dummies = (
            width,
            column_indices,
            dense,
            dummies,
        )
        self.segments = segments
        self.low = low  # what rounding took from `dense`, in extra precision

    def subtract(self, offsets: Floats, rows: slice = slice(None)) -> None:
        """In place, from some dense columns."""
        if self.low is None:
            self.dense[rows] -= offsets
        else:
            exact = DoubleDouble(self.dense, self.low)
            exact[rows] = exact[rows] - offsets

    def column(self, column_index: int) -> Number:
        """A dense one."""
        row = self._row(column_index)
        return self.dense[row] if self.low is None else self._extended_column(row)

    def replace(self, column_index: int, column: Number) -> None:
        """In place, a dense one."""
        row = self._row(column_index)
        self.dense[row] = to_double(column)
        if self.low is not None:
            self.low[row] = column.low if isinstance(column, DoubleDouble) else 0

    def by_row(self, table: Floats) -> Floats:
        """A (group, slot) table in the shape of the dense columns."""
        return self.segments.repeat(table[self.segments.ids][:, self.column_indices])

    def shifted(self, shift: Floats) -> Matrix:
        """A copy in doubles, with each group's shift taken off its dense columns."""
        dense = self.dense - self.by_row(shift)
        if self.low is not None:
            dense += self.low
        return Matrix(self.width, self.column_indices, dense, self.dummies, self.segments)

    def mapped(self, function: Callable[[Floats], Floats]) -> Matrix:
        """Apply a function to every value but the zeros that the dummies leave out."""
        ones = np.ones(self.segments.rows)
        dummies = [
            part._replace(values=function(ones if part.values is None else part.values))
            for part in self.dummies
        ]
        return Matrix(self.width, self.column_indices, function(self.dense), dummies, self.segments)

    def scaled(self, factor: Floats | None) -> Matrix:
        if factor is None:
            return self
        dummies = [part._replace(values=part.times(factor)) for part in self.dummies]
        return Matrix(self.width, self.column_indices, self.dense * factor, dummies, self.segments)

    def only(self, wanted: Bools) -> Matrix:
        """Without the dense columns that are not wanted."""
        rows = np.flatnonzero(wanted[self.column_indices])
        adjacent = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        dense = self.dense[rows[0] : rows[-1] + 1] if adjacent else self.dense[rows]
        return Matrix(self.width, self.column_indices[rows], dense, self.dummies, self.segments)

    def expanded(self, column_indices: Ints | None = None) -> Floats:
        """As a plain array: all columns, or those that the sorted slots name."""
        column_indices = np.arange(self.width) if column_indices is None else column_indices
        if not self.dummies and len(column_indices) == len(self.column_indices):
            return self.dense
        position = np.full(self.width, len(column_indices))
        position[column_indices] = np.arange(len(column_indices))
        full = np.zeros((len(column_indices) + 1, self.segments.rows))
        full[position[self.column_indices]] = self.dense
        for own, index, values in self.dummies:
            target = np.append(position[own], len(column_indices))[index]
            full[target, np.arange(len(index))] = 1 if values is None else values
        return full[:-1]

    def transformed(self, maps: Floats) -> Matrix:
        """Each row times its group's matrix."""
        own = maps[self.segments.ids].swapaxes(1, 2)
        dense = self.segments.apply(own, self.expanded())
        return Matrix(len(dense), np.arange(len(dense)), dense, [], self.segments)

    def gram(self) -> Floats:
        """X'X for each segment. The products of dummies are sums by level."""
        products = self.segments.cross(self.dense, self.dense)
        if len(self.column_indices) == self.width:
            return products
        gram = np.zeros((self.segments.count, self.width, self.width))
        gram[:, self.column_indices[:, None], self.column_indices] = products
        for number, part in enumerate(self.dummies):
            bins = self._bins(part)
            sums = self._with_dense(bins, part)
            gram[:, part.column_indices[:, None], self.column_indices] = sums
            gram[:, self.column_indices[:, None], part.column_indices] = sums.swapaxes(1, 2)
            gram[:, part.column_indices, part.column_indices] = self._binned(
                bins, part.times(part.values), part
            )
            for other in self.dummies[:number]:
                cells = bins * (len(other.column_indices) + 1) + other.choice
                sums = self._binned(cells, part.times(other.values), part, other)
                gram[:, part.column_indices[:, None], other.column_indices] = sums
                gram[:, other.column_indices[:, None], part.column_indices] = sums.swapaxes(1, 2)
        return gram

    def products(self, vector: Floats) -> Floats:
        """X'v for each segment."""
        result = np.zeros((self.segments.count, self.width))
        result[:, self.column_indices] = self.segments.cross(self.dense, vector[None])[..., 0]
        for part in self.dummies:
            result[:, part.column_indices] = self._binned(
                self._bins(part), part.times(vector), part
            )
        return result

    def extended_products(self, vector: DoubleDouble) -> DoubleDouble:
        result = DoubleDouble(np.zeros((self.segments.count, self.width)))
        for row, column_index in enumerate(self.column_indices):
            terms = vector * self._extended_column(row)
            result[:, column_index] = terms.summed(self.segments.sum, self._bound(terms))
        for part in self.dummies:
            terms, bins = vector if part.values is None else vector * part.values, self._bins(part)
            result[:, part.column_indices] = terms.summed(
                lambda values, bins=bins, part=part: self._binned(bins, values, part),  # type: ignore[misc]
                self._bound(terms),
            )
        return result

    def times(self, coefficients: DoubleDouble) -> Floats:
        return to_double(self.combined(coefficients))

    def combined(self, coefficients: DoubleDouble) -> Number:
        """Xb, in double-double if the columns were kept in it."""
        if self.low is None:
            return self.combine(coefficients.high)
        return self.extended_combine(coefficients)

    def combine(self, coefficients: Floats) -> Floats:
        """Xb, with each row's own group's b."""
        own = coefficients[self.segments.ids]
        total: Floats = self.segments.apply(own[:, None, self.column_indices], self.dense)[0]
        for part in self.dummies:
            picked = self._picked(own[:, part.column_indices], part)
            total += picked if part.values is None else picked * part.values
        return total

    def extended_combine(self, coefficients: DoubleDouble) -> DoubleDouble:
        own, total = coefficients[self.segments.ids], DoubleDouble(np.zeros(self.segments.rows))
        for row, column_index in enumerate(self.column_indices):
            total = total + self._extended_column(row) * own[:, column_index].rearranged(
                self.segments.repeat
            )
        for part in self.dummies:
            table = own[:, part.column_indices]
            picked = DoubleDouble(self._picked(table.high, part), self._picked(table.low, part))
            total = total + (picked if part.values is None else picked * part.values)
        return total

    def quadratic(self, root: Floats, square: Floats | None) -> Floats:
        """|root'x|² for each row. `square`, which is root root', is the quick way for dummies."""
        if not self.dummies:
            own = root[self.segments.ids][:, self.column_indices].swapaxes(1, 2)
            return squares(self.segments.apply(own, self.dense), 0)
        if square is None:
            return squares(self.transformed(root).dense, 0)
        own = square[self.segments.ids]
        inner = self.segments.apply(
            own[:, self.column_indices[:, None], self.column_indices], self.dense
        )
        total: Floats = np.einsum("jn,jn->n", inner, self.dense)
        for number, part in enumerate(self.dummies):
            shared = self._picked(own[:, part.column_indices, part.column_indices], part)
            shared *= 0.5 if part.values is None else 0.5 * part.values
            for column_index, column in zip(self.column_indices, self.dense, strict=True):
                shared += self._picked(own[:, part.column_indices, column_index], part) * column
            for other in self.dummies[:number]:
                cells = np.pad(
                    own[:, part.column_indices[:, None], other.column_indices],
                    ((0, 0), (0, 1), (0, 1)),
                )
                picked = cells[self._segment, part.choice, other.choice]
                shared += picked if other.values is None else picked * other.values
            total += 2 * (shared if part.values is None else shared * part.values)
        return total

    def sums_by(self, codes: Ints, count: int, factor: Floats | None) -> list[tuple[Ints, Floats]]:
        """Column sums, times a factor, for each code: pairs of slots and (slot, code) sums."""
        dense = np.zeros((len(self.column_indices), count))
        for row, column in zip(dense, self.dense, strict=True):
            np.add.at(row, codes, column if factor is None else column * factor)
        found = [(self.column_indices, dense)]
        for part in self.dummies:
            cells = (len(part.column_indices) + 1) * count
            sums = binned(part.choice * count + codes, part.times(factor), cells)
            found.append((part.column_indices, sums.reshape(-1, count)[:-1]))
        return found

    @cached_property
    def _segment(self) -> Ints:
        return self.segments.repeat(np.arange(self.segments.count))

    def _row(self, column_index: int) -> int:
        return int(np.searchsorted(self.column_indices, column_index % self.width))

    def _bins(self, part: Dummies) -> Ints:
        if self.segments.count == 1:
            return part.choice
        return self._segment * (len(part.column_indices) + 1) + part.choice

    def _binned(self, bins: Ints, values: Floats | None, *parts: Dummies) -> Floats:
        shape = (self.segments.count, *(len(part.column_indices) + 1 for part in parts))
        sums = binned(bins, values, math.prod(shape)).reshape(shape)
        return sums[(slice(None), *(slice(-1) for _ in parts))]

    def _with_dense(self, bins: Ints, part: Dummies) -> Floats:
        """(segment, dummy, dense column): their products."""
        if self.segments.count == 1 and len(part.column_indices) <= _MOST_MULTIPLIED:
            flags = part.choice == np.arange(len(part.column_indices))[:, None]
            columns = flags.astype(np.float64) if part.values is None else flags * part.values
            return self.segments.cross(columns, self.dense)
        return np.stack([self._binned(bins, part.times(row), part) for row in self.dense], axis=-1)

    def _picked(self, table: Floats, part: Dummies) -> Floats:
        padded = np.zeros((len(table), len(part.column_indices) + 1))
        padded[:, :-1] = table
        return padded.ravel()[self._bins(part)]

    def _extended_column(self, row: int) -> DoubleDouble:
        return DoubleDouble(self.dense[row], None if self.low is None else self.low[row])

    def _bound(self, terms: DoubleDouble) -> Floats:
        return self.segments.repeat(self.segments.sum(np.abs(terms.high)))
