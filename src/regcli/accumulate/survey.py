"""What must be known before a fit: groups, rows lost, levels in use, and constants."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regcli.accumulate.passes import gather
from regcli.accumulate.sums import GroupSums
from regcli.design.sample import Cause, Rows, Sample
from regcli.design.transforms import Constants, Need, Recurrence, RowScope
from regcli.formula.expressions import evaluate
from regcli.numeric.arrays import Bools, Floats, Ints, distinct
from regcli.numeric.double_double import to_double
from regcli.sources.table import Block, Table

_STAGE = "Surveying"


def find_groups(table: Table, sample: Sample, key: str) -> Ints:
    """The codes that have a row within --where."""
    count = len(table.levels[key])
    seen = np.zeros(count + 1, dtype=bool)
    for codes in table.map(partial(_chosen_codes, sample, key, count), _STAGE):
        seen[codes] = True
    return np.flatnonzero(seen[:-1])


class RowCounts:
    """For each group. One more entry, the last, counts the rows that belong to no group."""

    def __init__(self, table: Table, sample: Sample) -> None:
        size = sample.groups + 1
        totals: dict[Cause | str, Ints] = {
            name: np.zeros(size, np.int64) for name in ("read", "used")
        }
        for part in table.map(partial(_count_rows, sample), _STAGE):
            for name, (groups, counts) in part.items():
                totals.setdefault(name, np.zeros(size, np.int64))[groups] += counts
        self.read, self.used = totals.pop("read"), totals.pop("used")
        self.lost = {c: n for c, n in totals.items() if isinstance(c, Cause) and n.any()}


class LevelsInUse:
    """For each key, the distinct values of group * levels + code."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.measure = partial(_pairs, sizes)
        self._found: dict[str, list[Ints]] = {key: [np.zeros(0, np.intp)] for key in sizes}

    def add(self, part: Mapping[str, Ints]) -> None:
        for key, pairs in part.items():
            found = self._found[key]
            found.append(pairs)
            if sum(map(len, found)) > 2 * len(found[0]) + 2**16:
                found[:] = [self[key]]

    def __getitem__(self, key: str) -> Ints:
        return distinct(np.concatenate(self._found[key]))


def learn_constants(table: Table, sample: Sample, needs: Sequence[Need]) -> Constants:
    """A pass for the mean and one for each degree, on just the columns concerned."""
    constants: dict[str, Recurrence] = {}
    for need in needs:
        for degree in range(need.degree + 1):
            measure = partial(_moments, sample, dict(constants), need, degree)
            sums = gather(table, sample, GroupSums(sample.groups, measure), _STAGE)
            centre, norm = sums["moment"] / sums["mass"], np.sqrt(sums["mass"])[:, None]
            if degree == 0:
                learned = Recurrence(centre, np.zeros_like(norm), norm)
            else:
                mean, centres, norms = learned
                learned = Recurrence(mean, np.c_[centres, centre], np.c_[norms, norm])
            constants[need.inner.key] = learned
    return constants


def _occurring(values: NDArray[Any], count: int) -> Ints:
    if count > 4 * len(values):
        return distinct(values)
    return np.flatnonzero(np.bincount(values, minlength=1))


def _chosen_codes(sample: Sample, key: str, count: int, block: Block) -> Ints:
    chosen, codes = sample.chosen(block), block.codes(key)
    return _occurring((codes if chosen is None else codes[chosen]) + 1, count) - 1


def _count_rows(sample: Sample, block: Block) -> dict[Cause | str, tuple[Ints, Ints]]:
    used, _, lost = sample.screen(block)
    group = sample.group(block)
    counts: dict[Cause | str, tuple[Ints, Ints]] = {}
    masks: list[tuple[Cause | str, Bools | None]] = [("read", None), ("used", used), *lost.items()]
    for name, rows in masks:
        if group is None:
            count = block.size if rows is None else np.count_nonzero(rows)
            counts[name] = np.zeros(1, np.intp), np.array([count])
        elif rows is None and counts:
            counts[name] = counts["read"]
        else:
            each = np.bincount((group if rows is None else group[rows]) + 1)
            counts[name] = np.flatnonzero(each) - 1, each[each > 0]
    return counts


def _pairs(sizes: Mapping[str, int], rows: Rows) -> dict[str, Ints]:
    group, last = rows.segments.repeat(rows.segments.ids), int(rows.segments.ids[-1])
    return {
        key: _occurring(
            group * size + rows.codes(key) if last else rows.codes(key), (last + 1) * size
        )
        for key, size in sizes.items()
    }


def _moments(
    sample: Sample, constants: Constants, need: Need, degree: int, rows: Rows
) -> tuple[Ints, dict[str, Floats]]:
    scope, segments = RowScope(rows, sample.comparisons, constants), rows.segments
    values = to_double(scope.centred(need.inner) if degree else evaluate(need.inner, scope))
    values = np.where(np.isfinite(values), values, 0)  # the fit reports such a value
    mass = np.ones(rows.size)
    if degree:
        mass = constants[need.inner.key].polynomials(values, segments, degree)[-1] ** 2
    return segments.ids, {"mass": segments.sum(mass), "moment": segments.sum(mass * values)}
