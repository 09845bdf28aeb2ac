"""One pass that sums up some columns, and a model's errors, in each part of the data.

The parts are the deliveries of --batch, the groups of --by, or else all rows as one.
"""

import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.groups import Grouping
from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.estimate.scoring import SCORES, Scorer
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.spreads import Spreads
from regcli.sources.table import Block, Table

Hashes = NDArray[np.uint64]
_BLOCK_CELLS = 2**19
_MOST_LEVEL_CELLS = 2**22  # parts times levels, or parts times groups
_HASHED_NUMBERS = 4  # tell rows apart well enough
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing


class Plan(NamedTuple):
    sample: Sample  # its groups are the parts
    numbers: Sequence[str]
    gaps: Sequence[str]  # the numbers and keys that may have some
    levels: Mapping[str, int] = {}  # the keys whose rows are counted by level, and their sizes
    label_hashes: Mapping[str, Hashes] = {}
    scorer: Scorer | None = None


class Tallies:
    """Arrays are by part. All but `read` and `gaps` are of the complete rows within --where."""

    def __init__(self, plan: Plan) -> None:
        parts = plan.sample.groups.size
        self.plan = plan
        self.numbers = Spreads.empty(parts, len(plan.numbers))
        self.scores = Spreads.empty(parts, len(SCORES))
        self.sums: dict[tuple[str, str], Floats] = {}
        self.hash_sums, self.hash_parities = np.zeros((2, parts), np.uint64)

    def get(self, figure: str, name: str = "") -> Floats:
        return self.sums.get((figure, name), np.zeros(self.plan.sample.groups.size))

    def pooled(self) -> "Tallies":
        """All parts as one."""
        whole = Tallies(self.plan._replace(sample=self.plan.sample._replace(groups=Grouping())))
        whole.numbers, whole.scores = self.numbers.pooled(), self.scores.pooled()
        whole.sums = {key: own.sum(axis=0, keepdims=True) for key, own in self.sums.items()}
        whole.hash_sums = self.hash_sums.sum(keepdims=True)
        whole.hash_parities = np.bitwise_xor.reduce(self.hash_parities, keepdims=True)
        return whole

    def add(self, part: "_Part") -> None:
        for key, (ids, values) in part.sums.items():
            if key not in self.sums:
                self.sums[key] = np.zeros((self.plan.sample.groups.size, *values.shape[1:]))
            self.sums[key][ids] += values
        if part.numbers is not None:
            self.numbers.add(part.ids, part.numbers)
        if part.scores is not None:
            self.scores.add(part.ids, part.scores)
        if part.hashes is not None:
            self.hash_sums[part.ids] += part.hashes[0]
            self.hash_parities[part.ids] ^= part.hashes[1]


def plan_tallies(
    table: Table,
    sample: Sample,
    parts: Grouping,
    numbers: Sequence[str],
    keys: Sequence[str],
    scorer: Scorer | None = None,
) -> Plan:
    sizes = {key: len(table.levels[key]) for key in keys}
    levels = {key: size for key, size in sizes.items() if size * parts.size <= _MOST_LEVEL_CELLS}
    gaps = [*(name for name in numbers if name not in table.complete_columns), *keys]
    plan = Plan(sample._replace(groups=parts), numbers, gaps)
    if scorer is None:
        return plan
    factors = [factor.key for factor in scorer.model.design.factors.values()]
    hashes = {
        key: np.array([zlib.crc32(label.encode()) for label in _labels(table, key)], np.uint64)
        for key in [*scorer.groups.columns, *factors][:_HASHED_NUMBERS]
    }
    scorer = scorer._replace(by_group=1 < scorer.groups.size <= _MOST_LEVEL_CELLS // parts.size)
    return plan._replace(levels=levels, label_hashes=hashes, scorer=scorer)


def run_tallies(table: Table, plan: Plan) -> Tallies:
    tallies = Tallies(plan)
    width = len(plan.numbers) + (len(plan.scorer.model.design.dense_slots) if plan.scorer else 0)
    most_rows = max(2 * _BLOCK_CELLS // max(width, 1), 2048)
    for part in table.map(partial(_measure, plan), "Profiling", most_rows):
        tallies.add(part)
    return tallies


class _Part(NamedTuple):
    sums: dict[tuple[str, str], tuple[Ints, Floats]]
    ids: Ints = np.zeros(0, np.intp)  # the parts that have rows in use
    numbers: Spreads | None = None
    scores: Spreads | None = None
    hashes: tuple[Hashes, Hashes] | None = None


def _labels(table: Table, key: str) -> list[str]:
    return table.levels[key].labels(np.arange(len(table.levels[key])))


def _measure(plan: Plan, block: Block) -> _Part:
    sums, rows = _rows_read(plan, block), plan.sample.rows(block)
    if rows is None:
        return _Part(sums)
    segments, values = rows.segments, np.empty((len(plan.numbers), rows.size))
    for row, name in zip(values, plan.numbers, strict=True):
        row[:] = rows.values(name)
    if plan.scorer is None:
        return _Part(sums, segments.ids, Spreads.of(values, segments))

    hashes = _row_hashes(plan, rows, values)
    hashed = (
        np.add.reduceat(hashes, segments.starts),
        np.bitwise_xor.reduceat(hashes, segments.starts),
    )
    own = {("used", ""): segments.sizes.astype(np.float64)} | _changes(plan, rows, values)
    place = segments.repeat(np.arange(segments.count))
    for key, size in plan.levels.items():
        cells = place * (size + 1) + rows.codes(key) + 1  # the first of each part is for gaps
        counts = np.bincount(cells, minlength=segments.count * (size + 1))
        own["levels", key] = counts.reshape(-1, size + 1)[:, 1:].astype(np.float64)
    scores, more = plan.scorer.sums(rows)
    own |= {(name, ""): total for name, total in more.items()}
    sums |= {key: (segments.ids, total) for key, total in own.items()}
    return _Part(sums, segments.ids, Spreads.of(values, segments), scores, hashed)


def _rows_read(plan: Plan, block: Block) -> dict[tuple[str, str], tuple[Ints, Floats]]:
    part = plan.sample.groups.of_rows(block)

    def counted(rows: NDArray[np.bool_] | None) -> tuple[Ints, Floats]:
        if part is None:
            count = block.size if rows is None else np.count_nonzero(rows)
            return np.zeros(1, np.intp), np.array([float(count)])
        each = np.bincount((part if rows is None else part[rows]) + 1)[1:]
        return np.flatnonzero(each), each[each > 0].astype(np.float64)

    sums = {("read", ""): counted(None)}
    for name in plan.gaps:
        is_number = name in plan.numbers
        sums["gaps", name] = counted(
            np.isnan(block.values(name)) if is_number else block.codes(name) < 0
        )
    return sums


def _changes(plan: Plan, rows: UsedRows, values: Floats) -> dict[tuple[str, str], Floats]:
    """How often a column differs from the row above. All are counted in the block's first part."""
    first = np.arange(rows.segments.count) == 0
    columns = dict(zip(plan.numbers, values, strict=True))
    columns |= {key: rows.codes(key) for key in plan.levels if key not in columns}
    return {
        ("changes", name): first * float(np.count_nonzero(own[1:] != own[:-1]))
        for name, own in columns.items()
    }


def _row_hashes(plan: Plan, rows: UsedRows, values: Floats) -> Hashes:
    """In whole numbers alone, so that they are the same on every machine."""
    columns = [(value + 0.0).view(np.uint64) for value in values[:_HASHED_NUMBERS]]  # -0.0 is 0.0
    columns += [hashes[rows.codes(key)] for key, hashes in plan.label_hashes.items()]
    mixed = np.ones(rows.size, np.uint64)
    for column in columns:
        mixed ^= column
        mixed ^= mixed >> np.uint64(32)
        mixed *= _MIXER
    mixed ^= mixed >> np.uint64(32)
    return mixed
