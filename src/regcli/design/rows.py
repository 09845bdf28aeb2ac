"""Rows as a pass sees them: those that a fit uses, or rows that are given in memory."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.errors import Place
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import Segments
from regcli.sources.table import TICK, Block


class Rows:
    """Rows that are given in memory, as numbers and as the codes of levels."""

    def __init__(
        self, segments: Segments, numbers: Mapping[str, Floats], codes: Mapping[str, Ints]
    ) -> None:
        self.segments, self.size = segments, segments.rows
        self.numbers, self._codes = numbers, dict(codes)

    def values(self, name: str) -> Floats:
        return self.numbers[name]

    def codes(self, key: str) -> Ints:
        return self._codes[key]

    def place(self, row: int) -> Place | None:
        return None

    def firsts(self, flagged: Bools) -> Iterator[tuple[int, int]]:
        """For each group with a flagged row: the group, and its first such row."""
        rows = np.flatnonzero(flagged)
        segment, first = np.unique(np.searchsorted(self.segments.ends, rows, "right"), True)
        return zip(self.segments.ids[segment].tolist(), rows[first].tolist(), strict=True)


class UsedRows(Rows):
    """A block's rows that are in use. Within a group they keep the file's order."""

    def __init__(
        self, block: Block, index: Ints | None, segments: Segments, weights: Floats | None
    ) -> None:
        super().__init__(segments, block.numbers, {})
        self.block, self.index, self.weights = block, index, weights

    def values(self, name: str) -> Floats:
        every = self.block.values(name)
        return every if self.index is None else every.take(self.index, mode="clip")

    def codes(self, key: str) -> Ints:
        if key not in self._codes:
            every = self.block.codes(key)
            self._codes[key] = every if self.index is None else every[self.index]
        return self._codes[key]

    def place(self, row: int) -> Place:
        return self.block.place(int(self.positions[row]))

    @cached_property
    def positions(self) -> Ints:
        return np.arange(self.size) if self.index is None else self.index

    @cached_property
    def ticks(self) -> Floats | None:
        """With --time, each row's period."""
        return self.values(TICK) if TICK in self.numbers else None

    def scattered(self, values: Floats) -> Floats:
        """Back in the block's order, with NaN for the rows left out."""
        if self.index is None:
            return values
        every = np.full(self.block.size, np.nan)
        every[self.index] = values
        return every


class ComputedFactor(NamedTuple):
    """One such as C(x > 5), whose level follows from columns that may be set."""

    inner: Node
    values: Floats  # of its levels, in order

    def codes(self, rows: Rows, comparisons: LabelComparisons) -> Ints:
        values = to_double(evaluate(self.inner, ColumnScope(rows, comparisons)))
        return codes_among(self.values, np.broadcast_to(values, rows.size))


def codes_among(levels: Floats, values: Floats) -> Ints:
    """Return each value's position among the sorted levels, or -1 if it is none of them."""
    codes = np.searchsorted(levels, values)
    return np.where(np.append(levels, np.nan)[codes] == values, codes, -1)
