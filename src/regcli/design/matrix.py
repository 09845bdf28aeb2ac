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

    slots: Ints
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
        slots: Ints,
        dense: Floats,
        dummies: list[Dummies],
        segments: Segments,
        low: Floats | None = None,
    ) -> None:
        self.width, self.slots, self.dense, self.dummies = width, slots, dense, dummies
        self.segments = segments
        self.low = low  # what rounding took from `dense`, in extra precision

    def subtract(self, offsets: Floats, rows: slice = slice(None)) -> None:
        """In place, from some dense columns."""
        if self.low is None:
            self.dense[rows] -= offsets
        else:
            exact = DoubleDouble(self.dense, self.low)
            exact[rows] = exact[rows] - offsets

    def column(self, slot: int) -> Number:
        """A dense one."""
        row = self._row(slot)
        return self.dense[row] if self.low is None else self._extended_column(row)

    def replace(self, slot: int, column: Number) -> None:
        """In place, a dense one."""
        row = self._row(slot)
        self.dense[row] = to_double(column)
        if self.low is not None:
            self.low[row] = column.low if isinstance(column, DoubleDouble) else 0

    def by_row(self, table: Floats) -> Floats:
        """A (group, slot) table in the shape of the dense columns."""
        return self.segments.repeat(table[self.segments.ids][:, self.slots])

    def shifted(self, shift: Floats) -> Matrix:
        """A copy in doubles, with each group's shift taken off its dense columns."""
        dense = self.dense - self.by_row(shift)
        if self.low is not None:
            dense += self.low
        return Matrix(self.width, self.slots, dense, self.dummies, self.segments)

    def mapped(self, function: Callable[[Floats], Floats]) -> Matrix:
        """Apply a function to every value but the zeros that the dummies leave out."""
        ones = np.ones(self.segments.rows)
        dummies = [
            part._replace(values=function(ones if part.values is None else part.values))
            for part in self.dummies
        ]
        return Matrix(self.width, self.slots, function(self.dense), dummies, self.segments)

    def scaled(self, factor: Floats | None) -> Matrix:
        if factor is None:
            return self
        dummies = [part._replace(values=part.times(factor)) for part in self.dummies]
        return Matrix(self.width, self.slots, self.dense * factor, dummies, self.segments)

    def only(self, wanted: Bools) -> Matrix:
        """Without the dense columns that are not wanted."""
        rows = np.flatnonzero(wanted[self.slots])
        adjacent = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        dense = self.dense[rows[0] : rows[-1] + 1] if adjacent else self.dense[rows]
        return Matrix(self.width, self.slots[rows], dense, self.dummies, self.segments)

    def expanded(self, slots: Ints | None = None) -> Floats:
        """As a plain array: all columns, or those that the sorted slots name."""
        slots = np.arange(self.width) if slots is None else slots
        if not self.dummies and len(slots) == len(self.slots):
            return self.dense
        position = np.full(self.width, len(slots))
        position[slots] = np.arange(len(slots))
        full = np.zeros((len(slots) + 1, self.segments.rows))
        full[position[self.slots]] = self.dense
        for own, index, values in self.dummies:
            target = np.append(position[own], len(slots))[index]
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
        if len(self.slots) == self.width:
            return products
        gram = np.zeros((self.segments.count, self.width, self.width))
        gram[:, self.slots[:, None], self.slots] = products
        for number, part in enumerate(self.dummies):
            bins = self._bins(part)
            sums = self._with_dense(bins, part)
            gram[:, part.slots[:, None], self.slots] = sums
            gram[:, self.slots[:, None], part.slots] = sums.swapaxes(1, 2)
            gram[:, part.slots, part.slots] = self._binned(bins, part.times(part.values), part)
            for other in self.dummies[:number]:
                cells = bins * (len(other.slots) + 1) + other.choice
                sums = self._binned(cells, part.times(other.values), part, other)
                gram[:, part.slots[:, None], other.slots] = sums
                gram[:, other.slots[:, None], part.slots] = sums.swapaxes(1, 2)
        return gram

    def products(self, vector: Floats) -> Floats:
        """X'v for each segment."""
        result = np.zeros((self.segments.count, self.width))
        result[:, self.slots] = self.segments.cross(self.dense, vector[None])[..., 0]
        for part in self.dummies:
            result[:, part.slots] = self._binned(self._bins(part), part.times(vector), part)
        return result

    def extended_products(self, vector: DoubleDouble) -> DoubleDouble:
        result = DoubleDouble(np.zeros((self.segments.count, self.width)))
        for row, slot in enumerate(self.slots):
            terms = vector * self._extended_column(row)
            result[:, slot] = terms.summed(self.segments.sum, self._bound(terms))
        for part in self.dummies:
            terms, bins = vector if part.values is None else vector * part.values, self._bins(part)
            result[:, part.slots] = terms.summed(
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
        total: Floats = self.segments.apply(own[:, None, self.slots], self.dense)[0]
        for part in self.dummies:
            picked = self._picked(own[:, part.slots], part)
            total += picked if part.values is None else picked * part.values
        return total

    def extended_combine(self, coefficients: DoubleDouble) -> DoubleDouble:
        own, total = coefficients[self.segments.ids], DoubleDouble(np.zeros(self.segments.rows))
        for row, slot in enumerate(self.slots):
            total = total + self._extended_column(row) * own[:, slot].rearranged(
                self.segments.repeat
            )
        for part in self.dummies:
            table = own[:, part.slots]
            picked = DoubleDouble(self._picked(table.high, part), self._picked(table.low, part))
            total = total + (picked if part.values is None else picked * part.values)
        return total

    def quadratic(self, root: Floats, square: Floats | None) -> Floats:
        """|root'x|² for each row. `square`, which is root root', is the quick way for dummies."""
        if not self.dummies:
            own = root[self.segments.ids][:, self.slots].swapaxes(1, 2)
            return squares(self.segments.apply(own, self.dense), 0)
        if square is None:
            return squares(self.transformed(root).dense, 0)
        own = square[self.segments.ids]
        inner = self.segments.apply(own[:, self.slots[:, None], self.slots], self.dense)
        total: Floats = np.einsum("jn,jn->n", inner, self.dense)
        for number, part in enumerate(self.dummies):
            shared = self._picked(own[:, part.slots, part.slots], part)
            shared *= 0.5 if part.values is None else 0.5 * part.values
            for slot, column in zip(self.slots, self.dense, strict=True):
                shared += self._picked(own[:, part.slots, slot], part) * column
            for other in self.dummies[:number]:
                cells = np.pad(own[:, part.slots[:, None], other.slots], ((0, 0), (0, 1), (0, 1)))
                picked = cells[self._segment, part.choice, other.choice]
                shared += picked if other.values is None else picked * other.values
            total += 2 * (shared if part.values is None else shared * part.values)
        return total

    def sums_by(self, codes: Ints, count: int, factor: Floats | None) -> list[tuple[Ints, Floats]]:
        """Column sums, times a factor, for each code: pairs of slots and (slot, code) sums."""
        dense = np.zeros((len(self.slots), count))
        for row, column in zip(dense, self.dense, strict=True):
            np.add.at(row, codes, column if factor is None else column * factor)
        found = [(self.slots, dense)]
        for part in self.dummies:
            cells = (len(part.slots) + 1) * count
            sums = binned(part.choice * count + codes, part.times(factor), cells)
            found.append((part.slots, sums.reshape(-1, count)[:-1]))
        return found

    @cached_property
    def _segment(self) -> Ints:
        return self.segments.repeat(np.arange(self.segments.count))

    def _row(self, slot: int) -> int:
        return int(np.searchsorted(self.slots, slot % self.width))

    def _bins(self, part: Dummies) -> Ints:
        if self.segments.count == 1:
            return part.choice
        return self._segment * (len(part.slots) + 1) + part.choice

    def _binned(self, bins: Ints, values: Floats | None, *parts: Dummies) -> Floats:
        shape = (self.segments.count, *(len(part.slots) + 1 for part in parts))
        sums = binned(bins, values, math.prod(shape)).reshape(shape)
        return sums[(slice(None), *(slice(-1) for _ in parts))]

    def _with_dense(self, bins: Ints, part: Dummies) -> Floats:
        """(segment, dummy, dense column): their products."""
        if self.segments.count == 1 and len(part.slots) <= _MOST_MULTIPLIED:
            flags = part.choice == np.arange(len(part.slots))[:, None]
            columns = flags.astype(np.float64) if part.values is None else flags * part.values
            return self.segments.cross(columns, self.dense)
        return np.stack([self._binned(bins, part.times(row), part) for row in self.dense], axis=-1)

    def _picked(self, table: Floats, part: Dummies) -> Floats:
        padded = np.zeros((len(table), len(part.slots) + 1))
        padded[:, :-1] = table
        return padded.ravel()[self._bins(part)]

    def _extended_column(self, row: int) -> DoubleDouble:
        return DoubleDouble(self.dense[row], None if self.low is None else self.low[row])

    def _bound(self, terms: DoubleDouble) -> Floats:
        return self.segments.repeat(self.segments.sum(np.abs(terms.high)))
