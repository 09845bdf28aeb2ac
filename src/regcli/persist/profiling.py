"""The profile of a model's data: statistics of its columns and errors, batch by batch.

One pass that sums up some columns, and a model's errors, in each part of the data.

The parts are the deliveries of --batch, the groups of --by, or else all rows as one.
"""

import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.request import Request
from regcli.design.required_columns import required_by
from regcli.design.rows import UsedRows
from regcli.design.sample import Grouping, RowFilter
from regcli.errors import DataError
from regcli.formula.terms import Formula
from regcli.models.estimator import Fit
from regcli.models.fitted_model import Model
from regcli.numeric.arrays import Bools, Floats, Ints, stably_sorted
from regcli.numeric.segments import ColumnMoments, Segments
from regcli.numeric.tolerances import varies
from regcli.persist.schema import COLUMN_STATISTICS, BatchStatistics, Profile, UsualRange
from regcli.sources.table import Block, Table

SCORES = OBSERVED, FITTED, ERROR = range(3)  # the columns of `Scorer.sums`

Hashes = NDArray[np.uint64]
_BLOCK_CELLS = 2**19
_MOST_LEVEL_CELLS = 2**22  # parts times levels, or parts times groups
_HASHED_NUMBERS = 4  # tell rows apart well enough
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, as in Fibonacci hashing

COMMON = 0.05  # a level's share of the rows
_LEAST_GROUP_ROWS, _LEAST_GROUP_DF = 5, 10  # for a group's own errors to be judged
_TRIMMED = 0.002  # of the deliveries, at each end: none of fewer than 500
_MOST_FINGERPRINTS = 10_000

ColumnFigures = dict[str, dict[str, Floats]]  # by column and figure, for each group


class Scored(NamedTuple):
    """By row. The first two are NaN where the model has no fit, or a term is undefined."""

    observed: Floats
    fitted: Floats
    undefined: Bools
    guessed: Floats  # the variance of the fixed effects whose levels are new


class Scorer(NamedTuple):
    model: Model
    groups: Grouping  # the model's
    by_group: bool = False  # also sum each group's errors

    def score(self, rows: UsedRows) -> Scored:
        """In the order of the rows, whose own segments play no part."""
        group = self.groups.of_rows(rows.block)
        if group is None:
            return self._score(UsedRows(rows.block, rows.index, Segments.whole(rows.size), None))
        group = group[rows.positions]
        group, order = stably_sorted(group, group >= 0)
        unknown = np.full((2, rows.size), np.nan)
        scored = Scored(unknown[0], unknown[1], np.zeros(rows.size, bool), np.zeros(rows.size))
        if len(order):
            grouped = UsedRows(rows.block, rows.positions[order], Segments.of(group), None)
            for column, own in zip(scored, self._score(grouped), strict=True):
                column[order] = own
        return scored

    def sums(self, rows: UsedRows) -> tuple[ColumnMoments, dict[str, Floats]]:
        """For each of the rows' segments."""
        observed, fitted, undefined, guessed = self.score(rows)
        segments, error = rows.segments, observed - fitted
        scored = ~np.isnan(error)
        sums = {"scored": segments.tally(scored)}
        if undefined.any():
            sums["undefined"] = segments.tally(undefined)
        if self.model.effects:
            sums["guessed"] = segments.sum(scored * guessed)
        if self.by_group:
            sums["groups"] = self._by_group(rows, error, scored)
        return ColumnMoments.of(np.array([observed, fitted, error]), segments, rows.weights), sums

    def _score(self, rows: UsedRows) -> Scored:
        model = self.model
        matrix, observed, faults = model.design.evaluate(rows, model.extended)
        fitted, guessed = model.mean_of_any_level(rows, matrix)
        undefined = model.design.undefined(rows) if faults else np.zeros(rows.size, dtype=bool)
        fitted[undefined] = np.nan
        return Scored(np.where(np.isnan(fitted), np.nan, observed), fitted, undefined, guessed)

    def _by_group(self, rows: UsedRows, error: Floats, scored: Bools) -> Floats:
        """(segment, 2, group): the rows, and their weighted squared errors."""
        groups, count = self.groups.size, rows.segments.count
        of_rows = self.groups.of_rows(rows.block)
        assert of_rows is not None
        cells = (rows.segments.repeat(np.arange(count)) * groups + of_rows[rows.positions])[scored]
        squares = (error**2 * (1 if rows.weights is None else rows.weights))[scored]
        sums = [
            np.bincount(cells, own, count * groups).reshape(count, -1) for own in (None, squares)
        ]
        return np.stack(sums, axis=1).astype(np.float64)


class Plan(NamedTuple):
    row_filter: RowFilter  # its groups are the parts
    numbers: Sequence[str]
    gaps: Sequence[str]  # the numbers and keys that may have some
    levels: Mapping[str, int] = {}  # the keys whose rows are counted by level, and their sizes
    label_hashes: Mapping[str, Hashes] = {}
    scorer: Scorer | None = None


class Tallies:
    """Arrays are by part. All but `read` and `gaps` are of the complete rows within --where."""

    def __init__(self, plan: Plan) -> None:
        parts = plan.row_filter.groups.size
        self.plan = plan
        self.numbers = ColumnMoments.empty(parts, len(plan.numbers))
        self.scores = ColumnMoments.empty(parts, len(SCORES))
        self.sums: dict[tuple[str, str], Floats] = {}
        self.hash_sums, self.hash_parities = np.zeros((2, parts), np.uint64)

    def get(self, figure: str, name: str = "") -> Floats:
        return self.sums.get((figure, name), np.zeros(self.plan.row_filter.groups.size))

    def pooled(self) -> "Tallies":
        """All parts as one."""
        whole = Tallies(
            self.plan._replace(row_filter=self.plan.row_filter._replace(groups=Grouping()))
        )
        whole.numbers, whole.scores = self.numbers.pooled(), self.scores.pooled()
        whole.sums = {key: own.sum(axis=0, keepdims=True) for key, own in self.sums.items()}
        whole.hash_sums = self.hash_sums.sum(keepdims=True)
        whole.hash_parities = np.bitwise_xor.reduce(self.hash_parities, keepdims=True)
        return whole

    def add(self, part: "_Part") -> None:
        for key, (ids, values) in part.sums.items():
            if key not in self.sums:
                self.sums[key] = np.zeros((self.plan.row_filter.groups.size, *values.shape[1:]))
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
    sample: RowFilter,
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
    width = len(plan.numbers) + (len(plan.scorer.model.design.dense_indices) if plan.scorer else 0)
    most_rows = max(2 * _BLOCK_CELLS // max(width, 1), 2048)
    for part in table.map(partial(_measure, plan), "Profiling", most_rows):
        tallies.add(part)
    return tallies


class _Part(NamedTuple):
    sums: dict[tuple[str, str], tuple[Ints, Floats]]
    ids: Ints = np.zeros(0, np.intp)  # the parts that have rows in use
    numbers: ColumnMoments | None = None
    scores: ColumnMoments | None = None
    hashes: tuple[Hashes, Hashes] | None = None


def _labels(table: Table, key: str) -> list[str]:
    return table.levels[key].labels(np.arange(len(table.levels[key])))


def _measure(plan: Plan, block: Block) -> _Part:
    sums, rows = _rows_read(plan, block), plan.row_filter.rows(block)
    if rows is None:
        return _Part(sums)
    segments, values = rows.segments, np.empty((len(plan.numbers), rows.size))
    for row, name in zip(values, plan.numbers, strict=True):
        row[:] = rows.values(name)
    if plan.scorer is None:
        return _Part(sums, segments.ids, ColumnMoments.of(values, segments))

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
    return _Part(sums, segments.ids, ColumnMoments.of(values, segments), scores, hashed)


def _rows_read(plan: Plan, block: Block) -> dict[tuple[str, str], tuple[Ints, Floats]]:
    part = plan.row_filter.groups.of_rows(block)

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


def plan_profile(
    request: Request,
    table: Table,
    formula: Formula,
    sample: RowFilter,
    scorer: Scorer,
    parts: Grouping,
) -> Plan:
    """Over the columns in which a gap costs a row its place, with the response's first."""
    needed = required_by([formula]) | request.required_beside_formulas()
    factors = table.text_columns | {
        variable.column for variable in formula.variables if variable.factor
    }
    first = [name.value for name in formula.response.inner.names()]
    numbers = [n for n in dict.fromkeys([*first, *needed.values]) if n in needed.values]
    numbers = [name for name in numbers if name not in factors]
    keys = [name for name in needed.names if name not in (*numbers, *table.places)]
    keys += [factor.key for factor in needed.computed_factors]
    return plan_tallies(table, sample.unpruned(), parts, numbers, keys, scorer)


def profile_of(fit: Fit, model: Model) -> tuple[Profile, ColumnFigures]:
    frame, batch = fit.frame, fit.frame.options.batch
    table, groups = frame.as_read, frame.row_filter.groups
    fitted = np.append(~fit.failures.failed, False)[groups.group_of]
    scorer = Scorer(model, groups._replace(group_of=np.where(fitted, groups.group_of, -1)))
    parts = Grouping()
    if batch:  # the last part takes the rows that belong to no delivery
        count = len(table.levels[batch]) + 1
        parts = Grouping((batch,), count, np.arange(count))
    plan = plan_profile(frame.request, table, fit.design.formula, frame.row_filter, scorer, parts)
    tallies = run_tallies(table, plan)
    pooled = figures_of(tallies.pooled(), table)
    columns = pooled.columns
    if groups.columns:
        columns = column_figures(table, frame.row_filter, groups, list(columns))
    columns = {
        name: {n: own[n] for n in COLUMN_STATISTICS if n in own} for name, own in columns.items()
    }
    if not batch:
        return Profile(0, *_usual(pooled, None), np.zeros(0, np.uint32)), columns
    delivered = np.append(tallies.get("read")[:-1] > 0, False)
    if delivered.sum() < 2:
        hint = "Leave --batch out for a baseline of one delivery."
        raise DataError(f"--batch needs two deliveries or more, and {batch} has fewer", hint=hint)
    history = figures_of(tallies, table, {key: list(own) for key, own in pooled.levels.items()})
    seen = fingerprints(tallies)[delivered & (tallies.get("used") > 0)][-_MOST_FINGERPRINTS:]
    return Profile(int(delivered.sum()), *_usual(pooled, (history, delivered)), seen), columns


def column_figures(
    table: Table, sample: RowFilter, groups: Grouping, names: Sequence[str]
) -> ColumnFigures:
    """One pass. A column of labels has only its gaps."""
    kinds = {name: table.columns[name].kind for name in names if name in table.columns}
    numbers = [name for name in names if kinds.get(name, "text") != "text"]
    keys = [name for name in names if name not in numbers]
    plan = plan_tallies(table, sample.unpruned(), groups, numbers, keys)
    return _of_columns(run_tallies(table, plan))


def figures_of(
    tallies: Tallies, table: Table, labels: Mapping[str, Sequence[str]] | None = None
) -> BatchStatistics[Floats]:
    """For each part. The levels are those with these `labels`, or else the common ones."""
    read, used = tallies.get("read"), tallies.get("used")
    paired = np.where(used > 1, tallies.hash_parities == 0, np.nan)
    whole = {"rows": read, "used": used / read, "paired": paired} | _of_errors(tallies)
    columns, levels = _of_columns(tallies), {}
    for name in [*tallies.plan.numbers, *tallies.plan.levels]:
        columns[name]["changes"] = tallies.get("changes", name) / np.maximum(used - 1, 1)
    for key, size in tallies.plan.levels.items():
        counts = tallies.sums.get(("levels", key), np.zeros((len(read), size)))
        shares = np.pad(counts, ((0, 0), (0, 1))) / used[:, None]  # code -1 has no rows
        common = table.levels[key].labels(np.flatnonzero(shares[0] >= COMMON))
        own = list(common if labels is None else labels.get(key, ()))
        levels[key] = dict(zip(own, shares[:, table.levels[key].find(own)].T, strict=True))
    return BatchStatistics(whole, columns, levels)


def fingerprints(tallies: Tallies) -> NDArray[np.uint32]:
    """The same for the same rows, in any order."""
    return (tallies.hash_sums >> np.uint64(32)).astype(np.uint32)


def group_noise(tallies: Tallies) -> Floats:
    """(part, group): the root mean square error over the group's own σ; NaN for a small one."""
    assert tallies.plan.scorer is not None
    model, (rows, squares) = tallies.plan.scorer.model, tallies.sums["groups", ""].swapaxes(0, 1)
    judged = (rows >= _LEAST_GROUP_ROWS) & (model.df >= _LEAST_GROUP_DF) & (model.sigma > 0)
    return np.where(judged, np.sqrt(squares / rows) / model.sigma, np.nan)


def _of_columns(tallies: Tallies) -> ColumnFigures:
    plan, read = tallies.plan, tallies.get("read")
    count, mean, squares, low, high = tallies.numbers
    sd = np.where(low == high, 0, np.sqrt(squares / (count - 1)))
    figures = {
        "mean": np.where(low == high, low, np.where(count > 0, mean, np.nan)),
        "sd": np.where(count > 1, sd, np.nan),
        "min": low,
        "max": high,
    }
    columns: ColumnFigures = {
        name: {figure: values[:, number] for figure, values in figures.items()}
        for number, name in enumerate(plan.numbers)
    }
    for name in [*plan.numbers, *plan.gaps]:
        columns.setdefault(name, {})["gaps"] = tallies.get("gaps", name) / read
    return columns


def _of_errors(tallies: Tallies) -> dict[str, Floats]:
    """With weights, noise is that of a row of weight 1, as σ is."""
    scores, rows = tallies.scores, tallies.get("scored")
    weight, bias = scores.weight[:, ERROR], np.where(rows > 0, scores.mean[:, ERROR], np.nan)
    figures = {
        "bias": bias,
        "noise": np.sqrt(scores.squares[:, ERROR] / np.where(rows > 1, rows - 1, np.nan)),
        "correlation": _correlation(scores),
        "weight": weight / rows,
        "response_sd": np.sqrt(scores.squares[:, OBSERVED] / weight),
    }
    if ("groups", "") in tallies.sums:
        figures["worst_group"] = np.fmax.reduce(group_noise(tallies), axis=1)
    return figures


def _correlation(scores: ColumnMoments) -> Floats:
    """Of observed and fitted: var(y - f) = var(y) + var(f) - 2 cov(y, f)."""
    observed, fitted, error = scores.squares.T
    moves = varies(np.sqrt(scores.squares / scores.weight), scores.mean)[:, [OBSERVED, FITTED]]
    correlation = (observed + fitted - error) / 2 / np.sqrt(observed) / np.sqrt(fitted)
    return np.where(moves.all(axis=1), np.clip(correlation, -1, 1), np.nan)


def _usual(
    pooled: BatchStatistics[Floats], history: tuple[BatchStatistics[Floats], Bools] | None
) -> BatchStatistics[UsualRange]:
    def usual(own: dict[str, Floats], each: dict[str, Floats]) -> dict[str, UsualRange]:
        ranged = {name: [] if name == "changes" else ends(each[name]) for name in own}
        ranges = {name: UsualRange(float(own[name][0]), *ranged[name]) for name in own}
        return {name: ranges[name]._replace(is_batched=bool(history)) for name in own}

    def ends(values: Floats) -> list[Any]:
        ordered = np.sort(values[history[1] & np.isfinite(values)]) if history else np.zeros(0)
        trimmed = int(_TRIMMED * len(ordered))
        return [float(ordered[trimmed]), float(ordered[-1 - trimmed])] if len(ordered) else []

    each = history[0] if history else pooled
    return BatchStatistics(
        usual(pooled.whole, each.whole),
        {name: usual(own, each.columns[name]) for name, own in pooled.columns.items()},
        {name: usual(own, each.levels[name]) for name, own in pooled.levels.items()},
    )
