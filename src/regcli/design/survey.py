"""The passes before a fit: its groups, the rows lost, the levels in use, and constants.

Each group's exact quantiles, in memory that does not grow with the rows.

A double's bits, suitably flipped, sort as the number does. Each pass counts the next few bits of
the values that share the bits found so far, and so settles those of every wanted rank.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.design import Learned, RowScope
from regcli.design.passes import GroupSums, run_pass
from regcli.design.rows import UsedRows
from regcli.design.sample import DropReason, RowFilter
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.formula.transforms import Constants, Summands, Transform
from regcli.numeric.arrays import Batches, Bools, Floats, Ints, distinct, union
from regcli.numeric.double_double import to_double
from regcli.sources.table import Block, Table

_STAGE = "Surveying"

Bits = NDArray[np.uint64]
Values = Callable[[UsedRows], Floats]

_SIGN = np.uint64(1 << 63)
_MOST_COUNTS = 2**20  # in a pass, over all groups and ranks
_FEWEST_BITS, _MOST_BITS = 2, 13  # of a pass


class RowCounts(NamedTuple):
    """For each group. One more entry, the last, counts the rows that belong to no group."""

    read: Ints
    used: Ints
    lost: dict[DropReason, Ints]


def find_groups(table: Table, sample: RowFilter, key: str) -> Ints:
    """The codes that have a row within --where."""
    count = len(table.levels[key])
    seen = np.zeros(count + 1, dtype=bool)
    for codes in table.map(partial(_chosen_codes, sample, key, count), _STAGE):
        seen[codes] = True
    return np.flatnonzero(seen[:-1])


def count_rows(table: Table, sample: RowFilter) -> RowCounts:
    size = sample.groups.size + 1
    totals: dict[DropReason | str, Ints] = {
        name: np.zeros(size, np.int64) for name in ("read", "used")
    }
    if sample.takes_every_row:
        totals["read"][0] = totals["used"][0] = table.rows
        return RowCounts(totals["read"], totals["used"], {})
    for part in table.map(partial(_count_rows, sample), _STAGE):
        for name, (groups, counts) in part.items():
            totals.setdefault(name, np.zeros(size, np.int64))[groups] += counts
    lost = {
        cause: own for cause, own in totals.items() if isinstance(cause, DropReason) and own.any()
    }
    return RowCounts(totals["read"], totals["used"], lost)


class Surveyor:
    """Finds the levels and constants of a sample. What one formula has asked for, the next has."""

    def __init__(self, table: Table, sample: RowFilter, keys: Iterable[str]) -> None:
        """The levels of these `keys` will be asked for, so one pass finds them all."""
        self._table, self._sample, self._expected = table, sample, list(keys)
        self._levels: dict[str, tuple[Ints, Ints]] = {}
        self._constants: dict[str, Constants] = {}

    def levels(self, key: str) -> tuple[Ints, Ints]:
        """The pairs of a group and a code that occur."""
        if key not in self._levels:
            sizes = {own: len(self._table.levels[own]) for own in [*self._expected, key]}
            found = {own: _Pairs(own, n) for own, n in sizes.items() if own not in self._levels}
            run_pass(self._table, self._sample, list(found.values()), "Finding levels")
            self._levels |= {own: np.divmod(found[own].merged(), sizes[own]) for own in found}
        return self._levels[key]

    def constants(self, transforms: Sequence[Transform]) -> Learned:
        """Each transform runs the passes that it needs, on just the columns concerned."""
        learned: dict[str, Constants] = {}
        for transform in transforms:
            if transform.call.key not in self._constants:
                values = partial(_argument, self._sample, dict(learned), transform.inner)
                survey = _Survey(self._table, self._sample, values)
                self._constants[transform.call.key] = transform.learn(survey)
            learned[transform.constants_key] = self._constants[transform.call.key]
        return learned


class _Survey(NamedTuple):
    table: Table
    sample: RowFilter
    values: Callable[[UsedRows], Floats]

    def total(self, summands: Summands, known: Constants) -> Mapping[str, Floats]:
        measure = partial(_sum_summands, self.values, summands, known)
        sums = GroupSums(self.sample.groups.size, measure)
        run_pass(self.table, self.sample, [sums], _STAGE)
        return sums.totals

    def quantiles(self, shares: Floats) -> Floats:
        return quantiles(self.table, self.sample, self.values, shares)


class _Pairs(Batches[Ints]):
    """The distinct values of group * levels + code."""

    def __init__(self, key: str, levels: int) -> None:
        super().__init__(union)
        self.measure = partial(_pairs, key, levels)


def _pairs(key: str, levels: int, rows: UsedRows) -> Ints:
    segments, last = rows.segments, int(rows.segments.ids[-1])
    pairs = segments.repeat(segments.ids) * levels + rows.codes(key) if last else rows.codes(key)
    return _occurring(pairs, (last + 1) * levels)


def _occurring(values: NDArray[Any], count: int) -> Ints:
    if count > 4 * len(values):
        return distinct(values)
    return np.flatnonzero(np.bincount(values, minlength=1))


def _chosen_codes(sample: RowFilter, key: str, count: int, block: Block) -> Ints:
    chosen, codes = sample.chosen(block), block.codes(key)
    return _occurring((codes if chosen is None else codes[chosen]) + 1, count) - 1


def _count_rows(sample: RowFilter, block: Block) -> dict[DropReason | str, tuple[Ints, Ints]]:
    used, _, lost = sample.screen(block)
    group = sample.groups.of_rows(block)

    def counted(rows: Bools | None) -> tuple[Ints, Ints]:
        if group is None:
            count = block.size if rows is None else np.count_nonzero(rows)
            return np.zeros(1, np.intp), np.array([count])
        each = np.bincount((group if rows is None else group[rows]) + 1)
        return np.flatnonzero(each) - 1, each[each > 0]

    counts: dict[DropReason | str, tuple[Ints, Ints]] = {"read": counted(None)}
    counts["used"] = counts["read"] if used is None else counted(used)
    return counts | {cause: counted(rows) for cause, rows in lost.items()}


def _argument(sample: RowFilter, learned: Learned, inner: Node, rows: UsedRows) -> Floats:
    values = to_double(evaluate(inner, RowScope(rows, sample.comparisons, learned)))
    values = np.where(np.isfinite(values), values, 0)  # the fit reports such a value
    return np.broadcast_to(values, rows.size)


def _sum_summands(
    values: Callable[[UsedRows], Floats], summands: Summands, known: Constants, rows: UsedRows
) -> tuple[Ints, dict[str, Floats]]:
    segments = rows.segments
    found = summands(values(rows), {name: segments.broadcast(own) for name, own in known.items()})
    return segments.ids, {name: segments.sum(own) for name, own in found.items()}


def quantiles(table: Table, sample: RowFilter, values: Values, shares: Floats) -> Floats:
    """(group, share). R's default: between the values whose ranks lie around (n - 1) · share."""
    groups, ranks = sample.groups.size, 2 * len(shares)
    digits = min(_MOST_COUNTS // ranks, table.rows) // groups
    step = int(np.clip(digits.bit_length(), _FEWEST_BITS, _MOST_BITS))

    def counted(found: Bits, known: int) -> Floats:
        sums = GroupSums(groups, partial(_count, values, found, known, min(step, 64 - known)))
        run_pass(table, sample, [sums], "Finding quantiles")
        return np.cumsum(sums["counts"], axis=2)

    found = np.zeros((groups, ranks), np.uint64)
    up_to = counted(found[:, :1], 0)
    position = (up_to[:, :, -1] - 1) * shares
    rank = np.c_[np.floor(position), np.ceil(position)]  # among those with the bits found
    for known in range(0, 64, step):
        up_to = counted(found, known) if known else up_to
        passed = up_to <= rank[:, :, None]
        rank -= (up_to * passed).max(axis=2)
        found = found << np.uint64(min(step, 64 - known)) | passed.sum(axis=2, dtype=np.uint64)
    low, high = np.hsplit(_number(found), 2)
    between: Floats = low + position % 1 * (high - low)
    return between


def _count(
    values: Values, found: Bits, known: int, step: int, rows: UsedRows
) -> tuple[Ints, dict[str, Floats]]:
    """(segment, rank, digit)."""
    segments, bits = rows.segments, _sortable(values(rows)) >> np.uint64(64 - known - step)
    leading, first_cell = bits >> np.uint64(step), np.arange(segments.count) << step
    cells = (bits & np.uint64(2**step - 1)).view(np.int64) + segments.repeat(first_cell)
    counts = [
        np.bincount(cells[leading == own], minlength=segments.count << step)
        for own in segments.broadcast(found)
    ]
    return segments.ids, {"counts": np.stack([c.reshape(segments.count, -1) for c in counts], 1)}


def _sortable(numbers: Floats) -> Bits:
    bits = np.ascontiguousarray(numbers).view(np.uint64)
    return np.where(bits < _SIGN, bits | _SIGN, ~bits)


def _number(bits: Bits) -> Floats:
    return np.where(bits < _SIGN, ~bits, bits ^ _SIGN).view(np.float64)
