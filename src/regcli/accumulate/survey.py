"""The passes before a fit: its groups, the rows lost, the levels in use, and constants."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import GroupSums
from regcli.design.rows import UsedRows
from regcli.design.sample import Cause, Sample
from regcli.design.values import Learned, RowScope
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.formula.transforms import Constants, Summands, Transform
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, union
from regcli.numeric.batches import Batches
from regcli.numeric.double_double import to_double
from regcli.sources.table import Block, Table

_STAGE = "Surveying"


class RowCounts(NamedTuple):
    """For each group. One more entry, the last, counts the rows that belong to no group."""

    read: Ints
    used: Ints
    lost: dict[Cause, Ints]


def find_groups(table: Table, sample: Sample, key: str) -> Ints:
    """The codes that have a row within --where."""
    count = len(table.levels[key])
    seen = np.zeros(count + 1, dtype=bool)
    for codes in table.map(partial(_chosen_codes, sample, key, count), _STAGE):
        seen[codes] = True
    return np.flatnonzero(seen[:-1])


def count_rows(table: Table, sample: Sample) -> RowCounts:
    size = sample.groups.size + 1
    totals: dict[Cause | str, Ints] = {name: np.zeros(size, np.int64) for name in ("read", "used")}
    if sample.takes_every_row:
        totals["read"][0] = totals["used"][0] = table.rows
        return RowCounts(totals["read"], totals["used"], {})
    for part in table.map(partial(_count_rows, sample), _STAGE):
        for name, (groups, counts) in part.items():
            totals.setdefault(name, np.zeros(size, np.int64))[groups] += counts
    lost = {cause: own for cause, own in totals.items() if isinstance(cause, Cause) and own.any()}
    return RowCounts(totals["read"], totals["used"], lost)


class Surveyor:
    """Finds the levels and constants of a sample. What one formula has asked for, the next has."""

    def __init__(self, table: Table, sample: Sample, keys: Iterable[str]) -> None:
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
    sample: Sample
    values: Callable[[UsedRows], Floats]

    def total(self, summands: Summands, known: Constants) -> Mapping[str, Floats]:
        measure = partial(_sum_summands, self.values, summands, known)
        sums = GroupSums(self.sample.groups.size, measure)
        run_pass(self.table, self.sample, [sums], _STAGE)
        return sums.totals

    def quantiles(self, shares: Floats) -> Floats:
        from regcli.accumulate.quantiles import quantiles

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


def _chosen_codes(sample: Sample, key: str, count: int, block: Block) -> Ints:
    chosen, codes = sample.chosen(block), block.codes(key)
    return _occurring((codes if chosen is None else codes[chosen]) + 1, count) - 1


def _count_rows(sample: Sample, block: Block) -> dict[Cause | str, tuple[Ints, Ints]]:
    used, _, lost = sample.screen(block)
    group = sample.groups.of_rows(block)

    def counted(rows: Bools | None) -> tuple[Ints, Ints]:
        if group is None:
            count = block.size if rows is None else np.count_nonzero(rows)
            return np.zeros(1, np.intp), np.array([count])
        each = np.bincount((group if rows is None else group[rows]) + 1)
        return np.flatnonzero(each) - 1, each[each > 0]

    counts: dict[Cause | str, tuple[Ints, Ints]] = {"read": counted(None)}
    counts["used"] = counts["read"] if used is None else counted(used)
    return counts | {cause: counted(rows) for cause, rows in lost.items()}


def _argument(sample: Sample, learned: Learned, inner: Node, rows: UsedRows) -> Floats:
    values = to_double(evaluate(inner, RowScope(rows, sample.comparisons, learned)))
    values = np.where(np.isfinite(values), values, 0)  # the fit reports such a value
    return np.broadcast_to(values, rows.size)


def _sum_summands(
    values: Callable[[UsedRows], Floats], summands: Summands, known: Constants, rows: UsedRows
) -> tuple[Ints, dict[str, Floats]]:
    segments = rows.segments
    found = summands(values(rows), {name: segments.spread(own) for name, own in known.items()})
    return segments.ids, {name: segments.sum(own) for name, own in found.items()}
