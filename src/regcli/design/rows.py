"""Rows as a pass sees them: sorted by group, with each column as numbers or as codes of levels."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.errors import Place
from regcli.formula.expressions import evaluate_in_doubles
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.segments import Segments
from regcli.sources.table import TICK, Block


class Rows:
    """Rows that are given in memory. `segments` says which of them belong to which group."""

    def __init__(
        self, segments: Segments, numbers: Mapping[str, Floats], codes: Mapping[str, Ints]
    ) -> None:
        self.segments = segments
        self.size = segments.rows
        self.numbers = numbers
        self._codes = dict(codes)

    def values(self, name: str) -> Floats:
        """Return a numeric column."""
        return self.numbers[name]

    def codes(self, key: str) -> Ints:
        """Return each row's position among the levels of a categorical column, or -1."""
        return self._codes[key]

    def place(self, row: int) -> Place | None:
        """Return where a row is in the input, if it comes from there."""
        return None

    def first_in_each_group(self, flagged: Bools) -> Iterator[tuple[int, int]]:
        """Yield each group that has a flagged row, together with its first such row."""
        rows = np.flatnonzero(flagged)
        row_segments = np.searchsorted(self.segments.ends, rows, side="right")
        segments, first = np.unique(row_segments, return_index=True)
        groups = self.segments.ids[segments]
        return zip(groups.tolist(), rows[first].tolist(), strict=True)


class UsedRows(Rows):
    """The rows of a block that are in use. Within each group they keep the block's order.

    `index` has their positions in the block, or is None if they are the whole block as it stands.
    """

    def __init__(
        self, block: Block, index: Ints | None, segments: Segments, weights: Floats | None
    ) -> None:
        super().__init__(segments, block.numbers, {})
        self.block = block
        self.index = index
        self.weights = weights

    def values(self, name: str) -> Floats:
        values = self.block.values(name)
        if self.index is None:
            return values
        return values.take(self.index, mode="clip")  # "clip" skips the check of the bounds.

    def codes(self, key: str) -> Ints:
        if key not in self._codes:
            codes = self.block.codes(key)
            self._codes[key] = codes if self.index is None else codes[self.index]
        return self._codes[key]

    def place(self, row: int) -> Place:
        return self.block.place(int(self.positions[row]))

    @cached_property
    def positions(self) -> Ints:
        """Return each row's position in the block."""
        return np.arange(self.size) if self.index is None else self.index

    @cached_property
    def ticks(self) -> Floats | None:
        """Return the number of each row's period, or None without --time."""
        return self.values(TICK) if TICK in self.numbers else None

    def scattered(self, values: Floats) -> Floats:
        """Put a value for each row back in the block's order, with NaN for the rows left out."""
        if self.index is None:
            return values
        in_block_order = np.full(self.block.size, np.nan)
        in_block_order[self.index] = values
        return in_block_order


class ComputedFactor(NamedTuple):
    """A factor such as C(x > 5), whose level must be recomputed when a column is set."""

    inner: Node
    values: Floats  # of its levels, in increasing order

    def codes(self, rows: Rows, comparisons: LabelComparisons) -> Ints:
        """Return each row's level, or -1 if its value is not one of the levels."""
        values = evaluate_in_doubles(self.inner, ColumnScope(rows, comparisons))
        return codes_among(self.values, np.broadcast_to(values, rows.size))


def codes_among(levels: Floats | Ints, values: Floats | Ints) -> Ints:
    """Return each value's position among the sorted levels, or -1 if it is none of them."""
    codes = np.searchsorted(levels, values)
    is_level = np.append(levels, np.nan)[codes] == values
    return np.where(is_level, codes, -1)
