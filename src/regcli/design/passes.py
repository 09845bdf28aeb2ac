"""Running accumulators over the rows in use, and the general ones: sums by group and by level."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from regcli.design.matrix import Matrix
from regcli.design.rows import UsedRows
from regcli.design.sample import RowFilter
from regcli.numeric.arrays import Floats, Ints, binned, stably_sorted
from regcli.sources.table import Block, Table


class Accumulator(Protocol):
    @property
    def measure(self) -> Callable[[Any], Any]:
        """Runs on a worker, so it must not refer to the totals."""

    def add(self, part: Any, /) -> None: ...


def run_pass(
    table: Table,
    sample: RowFilter,
    accumulators: Sequence[Accumulator],
    stage: str,
    most_rows: int | None = None,
    prepare: Callable[[UsedRows], Any] | None = None,
) -> None:
    """`prepare` does the work that the accumulators share."""
    measures = [accumulator.measure for accumulator in accumulators]
    for parts in table.map(partial(_measure, sample, prepare, measures), stage, most_rows):
        for accumulator, part in zip(accumulators, parts, strict=False):
            accumulator.add(part)


def _measure(
    sample: RowFilter,
    prepare: Callable[[UsedRows], Any] | None,
    measures: list[Callable[[Any], Any]],
    block: Block,
) -> list[Any]:
    rows = sample.rows(block)
    if rows is None:
        return []
    prepared = rows if prepare is None else prepare(rows)
    return [measure(prepared) for measure in measures]


class GroupSums:
    """Adds up whatever `measure` gives: the groups in a block, and named arrays for them."""

    def __init__(
        self, groups: int, measure: Callable[[Any], tuple[Ints, Mapping[str, Floats]]]
    ) -> None:
        self.groups, self.measure = groups, measure
        self.totals: dict[str, Floats] = {}

    def add(self, part: tuple[Ints, Mapping[str, Floats]]) -> None:
        ids, sums = part
        for name, values in sums.items():
            if name not in self.totals:
                self.totals[name] = np.zeros((self.groups, *values.shape[1:]))
            add_at(self.totals[name], ids, values)

    def __getitem__(self, name: str) -> Floats:
        return self.totals[name]


def add_at(totals: Floats, ids: Ints, values: Floats) -> None:
    totals[slice(None) if len(ids) == len(totals) else ids] += values


class RowValues:
    """One value for every row in use, in the order in which passes meet them."""

    def __init__(self, most: int, kind: type, measure: Callable[[Any], NDArray[Any] | None]):
        self.measure, self._count = measure, 0
        self._values: NDArray[Any] = np.empty(most, kind)

    def add(self, part: NDArray[Any] | None) -> None:
        if part is not None:
            self._values[self._count : self._count + len(part)] = part
            self._count += len(part)

    @property
    def values(self) -> NDArray[Any]:
        return self._values[: self._count]


class LevelPart(NamedTuple):
    levels: Ints | slice  # those in the block, or a range that holds them
    sums: list[tuple[Ints, Floats]]


def sums_by_level(
    matrix: Matrix, codes: Ints, factor: Floats | None, counted: bool = False
) -> LevelPart:
    """If `counted`, one more slot, after the last, has each level's rows."""
    levels, own, count = _renumbered(codes)
    sums = matrix.sums_by(own, count, factor)
    if counted:
        sums.append((np.array([matrix.width]), binned(own, None, count)[None]))
    return LevelPart(levels, sums)


def _renumbered(codes: Ints) -> tuple[Ints | slice, Ints, int]:
    """So that the work follows the block's rows, however many levels there are in all."""
    low, high = int(codes.min()), int(codes.max()) + 1
    if high - low <= 4 * len(codes):
        return slice(low, high), np.subtract(codes, low, dtype=np.intp), high - low
    ordered, rows = stably_sorted(codes)
    is_new, renumbered = np.diff(ordered, prepend=-1) != 0, np.empty(len(codes), np.intp)
    renumbered[rows] = np.cumsum(is_new) - 1
    return ordered[is_new], renumbered, int(is_new.sum())


class LevelSums:
    """(slot, level) sums of columns, for keys with any number of levels."""

    def __init__(self, width: int, count: int, measure: Callable[[Any], LevelPart]) -> None:
        self.totals, self.measure = np.zeros((width, count)), measure

    def add(self, part: LevelPart) -> None:
        for column_indices, sums in part.sums:
            for column_index, row in zip(column_indices, sums, strict=True):
                self.totals[column_index, part.levels] += row
