"""Running a pass over the rows in use, and the accumulators that many passes share.

In a pass, workers measure each block, and the driver adds the results in row order. That order
makes the totals the same however the work is divided among threads or machines.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from regcli.design.matrix import Matrix, SumsOfColumns
from regcli.design.row_filter import RowFilter
from regcli.design.rows import UsedRows
from regcli.numeric.arrays import Floats, Ints, bin_sums, long_run_starts, stably_sorted
from regcli.sources.table import Block, Table

# A block's codes serve as indices if their range is at most this many times its number of rows.
_MOST_CODES_PER_ROW = 4

# A worker adds up the rows of each cell only if that makes its result this many times shorter.
_LEAST_REDUCTION = 4

_CACHED_TABLE_BYTES = 2**23
_BATCHES_PER_TABLE = 4  # A batch has at least one entry for this many cells.


class Accumulator(Protocol):
    """Something that is totalled over the blocks of a pass."""

    @property
    def measure(self) -> Callable[[Any], Any]:
        """Return the function that measures one block.

        It runs on a worker, so it must be picklable and must not refer to the totals.
        """

    def add(self, part: Any, /) -> None:
        """Add the measurement of the next block to the totals."""


def run_pass(
    table: Table,
    row_filter: RowFilter,
    accumulators: Sequence[Accumulator],
    stage: str,
    most_rows: int | None = None,
    prepare: Callable[[UsedRows], Any] | None = None,
) -> None:
    """Feed the rows in use to some accumulators, in one pass over the table.

    `stage` labels the progress display, and `most_rows` limits the size of a block. `prepare` does
    the work that the accumulators share: they measure its result instead of the rows.
    """
    measures = [accumulator.measure for accumulator in accumulators]
    measure_block = partial(_measure_block, row_filter, prepare, measures)
    for parts in table.map(measure_block, stage, most_rows):
        if parts is None:
            continue
        for accumulator, part in zip(accumulators, parts, strict=True):
            accumulator.add(part)


def _measure_block(
    row_filter: RowFilter,
    prepare: Callable[[UsedRows], Any] | None,
    measures: list[Callable[[Any], Any]],
    block: Block,
) -> list[Any] | None:
    """Return each accumulator's measurement, or None if the block has no row in use."""
    rows = row_filter.rows(block)
    if rows is None:
        return None
    prepared = rows if prepare is None else prepare(rows)
    return [measure(prepared) for measure in measures]


class GroupSums:
    """Totals named arrays for each group.

    `measure` returns the groups that occur in a block, and arrays whose first axis is those groups.
    """

    def __init__(
        self, groups: int, measure: Callable[[Any], tuple[Ints, Mapping[str, Floats]]]
    ) -> None:
        self.groups = groups
        self.measure = measure
        self.totals: dict[str, Floats] = {}

    def add(self, part: tuple[Ints, Mapping[str, Floats]]) -> None:
        group_ids, sums = part
        for name, values in sums.items():
            if name not in self.totals:
                self.totals[name] = np.zeros((self.groups, *values.shape[1:]))
            add_at(self.totals[name], group_ids, values)

    def __getitem__(self, name: str) -> Floats:
        return self.totals[name]


def add_at(totals: Floats, ids: Ints, values: Floats) -> None:
    """Add values to the totals of some groups, whose `ids` are distinct and in order."""
    if len(ids) == len(totals):
        totals += values  # Indexing with all of the ids would make a needless copy.
    else:
        totals[ids] += values


class RowValues:
    """Collects one value for every row in use, in the order in which passes meet the rows."""

    def __init__(
        self, most_rows: int, dtype: type, measure: Callable[[Any], NDArray[Any] | None]
    ) -> None:
        self.measure = measure
        self._values: NDArray[Any] = np.empty(most_rows, dtype)
        self._count = 0

    def add(self, part: NDArray[Any] | None) -> None:
        if part is None:
            return
        end = self._count + len(part)
        self._values[self._count : end] = part
        self._count = end

    @property
    def values(self) -> NDArray[Any]:
        """Return the values collected so far."""
        return self._values[: self._count]


class LevelPart(NamedTuple):
    """One block's sums of columns within each level of a categorical column."""

    levels: Ints | slice  # those that occur in the block, or a range that holds them
    sums: list[SumsOfColumns]


class LevelTotals:
    """Totals the (column, level) sums of a categorical column that may have very many levels."""

    def __init__(self, width: int, count: int) -> None:
        self.totals = np.zeros((width, count))

    def add(self, part: LevelPart) -> None:
        for column_indices, sums in part.sums:
            for index, by_level in zip(column_indices, sums, strict=True):
                self.totals[index, part.levels] += by_level


class LevelSums(LevelTotals):
    """An accumulator of (column, level) sums. `measure` returns the result of `sums_by_level`."""

    def __init__(self, width: int, count: int, measure: Callable[[Any], LevelPart]) -> None:
        super().__init__(width, count)
        self.measure = measure


def sums_by_level(
    matrix: Matrix, codes: Ints, factor: Floats | None, counted: bool = False
) -> LevelPart:
    """Sum each column, times a factor for each row, within each level.

    If `counted`, one more column, after the last, has the number of rows in each level.
    """
    levels, local_codes, n_levels = levels_of_block(codes)
    sums = matrix.sums_by(local_codes, n_levels, factor)
    if counted:
        counts = bin_sums(local_codes, None, n_levels)
        sums.append((np.array([matrix.width]), counts[None]))
    return LevelPart(levels, sums)


def levels_of_block(codes: Ints) -> tuple[Ints | slice, Ints, int]:
    """Return the levels of a block, each row's position among them, and their number.

    The work on a block is then proportional to its rows, however many levels there are in all.
    """
    start = int(codes.min())
    stop = int(codes.max()) + 1
    if stop <= 2 * (stop - start) and stop <= _MOST_CODES_PER_ROW * len(codes):
        return slice(stop), codes.astype(np.intp, copy=False), stop  # This saves a subtraction.
    if stop - start <= _MOST_CODES_PER_ROW * len(codes):
        return slice(start, stop), np.subtract(codes, start, dtype=np.intp), stop - start

    sorted_codes, order = stably_sorted(codes)
    starts_level = np.diff(sorted_codes, prepend=-1) != 0
    local_codes = np.empty(len(codes), np.intp)
    local_codes[order] = np.cumsum(starts_level) - 1
    return sorted_codes[starts_level], local_codes, int(starts_level.sum())


class CellPart(NamedTuple):
    """One block's contribution to the cells of a table. A cell may occur more than once."""

    cells: Ints  # indices in the flattened table
    sums: Floats | None  # None stands for ones

    @classmethod
    def joined(cls, parts: Sequence["CellPart"]) -> "CellPart":
        """Return one part with the cells of several."""
        cells = np.concatenate([part.cells for part in parts])
        return cls(cells, np.concatenate([part.values for part in parts]))

    @property
    def values(self) -> Floats:
        """Return the sums as an array."""
        return np.ones(len(self.cells)) if self.sums is None else self.sums


class CellSums:
    """Totals the cells of a table, which may have many more cells than a block has rows.

    `measure` returns the result of `sums_by_cell`. A table fills several times faster if it fits in
    the processor's cache, so counts with a known bound can be given a small `dtype`. A table that
    is larger all the same is filled in batches, during which it stays in the cache.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        measure: Callable[[Any], CellPart],
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.measure = measure
        self._shape = shape
        self._totals = np.zeros(math.prod(shape), dtype)
        self._batch: list[CellPart] = []

    def add(self, part: CellPart) -> None:
        if self._totals.nbytes <= _CACHED_TABLE_BYTES:
            sums = np.asarray(1 if part.sums is None else part.sums, self._totals.dtype)
            np.add.at(self._totals, part.cells, sums)
            return
        self._batch.append(part)
        n_waiting = sum(len(waiting.cells) for waiting in self._batch)
        if n_waiting * _BATCHES_PER_TABLE >= len(self._totals):
            self._add_batch()

    @property
    def totals(self) -> Floats:
        """Return the table."""
        if self._batch:
            self._add_batch()
        return self._totals.reshape(self._shape).astype(np.float64, copy=False)

    def _add_batch(self) -> None:
        batch = CellPart.joined(self._batch)
        self._batch = []
        sums = np.bincount(batch.cells, batch.sums, len(self._totals))  # This releases the GIL.
        np.add(self._totals, sums, out=self._totals, casting="unsafe")


def sums_by_cell(cells: Ints, values: Floats | None) -> CellPart:
    """Sum the rows' values within each cell, or count the rows if there are no values.

    If few rows share a cell, they are passed on as they are, since adding them would save little.
    """
    starts = long_run_starts(cells)
    if starts is not None:
        if values is None:
            return CellPart(cells[starts], np.diff(starts, append=len(cells)).astype(np.float64))
        return CellPart(cells[starts], np.add.reduceat(values, starts))

    first_cell = int(cells.min())
    n_cells = int(cells.max()) + 1 - first_cell
    if n_cells * _LEAST_REDUCTION > len(cells):
        return CellPart(cells, values)
    sums = bin_sums(cells - first_cell, values, n_cells)
    occupied = np.flatnonzero(sums)
    return CellPart(occupied + first_cell, sums[occupied])
