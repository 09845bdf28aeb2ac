"""Newey and West's standard errors, which allow for heteroscedasticity and autocorrelation (HAC).

With L lags, the meat is Σ (1 - |t - s| / (L + 1)) score[t] score[s]', over all pairs of rows whose
times t and s are at most L apart. Without --time, the times are the positions of the rows.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.derived_columns import DerivedColumnPlan
from regcli.design.matrix import Dummies, Matrix
from regcli.design.model_frame import ModelFrame
from regcli.design.passes import Accumulator, add_at, run_pass
from regcli.design.required_columns import required_by
from regcli.design.rows import UsedRows
from regcli.errors import DataError, UsageError, pluralize
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.segments import Segments
from regcli.results import Record
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.vcov.covariance import Meat, robust_meat
from regcli.vcov.sandwich import Sandwich

_HAC = Flag("--se", "hac")

# A set with more dummies than this is wide. Its products are summed by pairs of levels, at a cost
# that does not depend on its size. A smaller set is quicker to expand into full columns.
_MOST_EXPANDED_DUMMIES = 64


class NeweyWest(Sandwich):
    """HAC standard errors with Bartlett's weights, times n / (n - k)."""

    abbreviation = "Newey–West"
    adjective = "Newey–West"
    allows_correlation = True

    @classmethod
    def require_suitable(cls, frame: ModelFrame, formula: Formula) -> None:
        if frame.options.time or frame.request.baseline:
            return
        if formula.fixed_effects:
            raise UsageError(
                Message(
                    "{} with fixed effects needs {} and {}.", _HAC, Flag("--time"), Flag("--panel")
                ),
                hint=(
                    "The order of the rows does not show which observations are consecutive. "
                    "Name the time column, and the column that identifies each firm, person or "
                    "other unit."
                ),
            )
        _require_dates_in_order(frame, formula)

    def make_accumulators(self) -> Sequence[Accumulator]:
        self._lags = _number_of_lags(self.frame)
        self._sums = _LaggedProducts(self.n_scores, self._lags)
        return [self._sums]

    @property
    def expands_scores(self) -> bool:
        design = self.maker.problem.design
        n_expanded = design.width - len(design.dense_indices)
        for coded in design.coding.terms:
            n_cells = math.prod(len(levels) for levels in coded.levels if levels is not None)
            if n_cells > _MOST_EXPANDED_DUMMIES:
                n_expanded -= np.isin(coded.column_indices, design.dense_indices, invert=True).sum()
        return bool(n_expanded > _MOST_EXPANDED_DUMMIES)

    def meat(self, estimates: Estimates) -> Meat:
        return robust_meat(estimates, self._sums.total, corrected=True)

    def statistics(self) -> dict[str, Floats]:
        return {"lags": self._lags.astype(np.float64)}

    @classmethod
    def label(cls, record: Record, with_counts: bool) -> str:
        label = "Newey–West standard errors"
        if with_counts:
            label += f" with {pluralize(record['lags'], 'lag')}"
        return label


def _number_of_lags(frame: ModelFrame) -> Ints:
    """Return each group's lags: --lags, or else 4 (n / 100)^(2/9) for its longest series."""
    options = frame.options
    timeline = frame.table.timeline
    series_length = np.minimum(frame.n_rows, timeline.max_unit_rows if timeline else np.inf)
    if options.lags is None:
        return np.floor(4 * (series_length / 100) ** (2 / 9)).astype(np.intp)
    if options.lags < series_length.max():
        return np.full(frame.n_groups, options.lags)

    scope = ""
    if options.panel:
        scope = " in at least one panel unit"
    elif options.by:
        scope = " in at least one group"
    option = Flag("--lags", str(options.lags))
    message = Message("{} needs more than {}{}.", option, pluralize(options.lags, "row"), scope)
    raise UsageError(message, hint="Use fewer lags.")


class _Edge(NamedTuple):
    """The first or last rows of each group, from the outside in, padded with zeros."""

    scores: Floats  # (group, row, score)
    times: Floats  # (group, row)


class _BlockProducts(NamedTuple):
    groups: Ints
    n_rows: Ints  # of each group in the block
    products: Floats  # (group, score, score), of the pairs of rows inside the block
    head: _Edge
    tail: _Edge
    has_times: bool  # otherwise the times count a group's rows from the start of the block


class _LaggedProducts:
    """Accumulates the meat. Pairs that span two blocks are found from the edges of the blocks."""

    def __init__(self, n_scores: int, lags: Ints) -> None:
        n_groups = len(lags)
        most_lags = lags.max()
        self.measure = partial(_block_products, lags)
        self.total = np.zeros((n_groups, n_scores, n_scores))
        self._lags = lags
        self._rows_so_far = np.zeros(n_groups)
        self._tail = _Edge(
            scores=np.zeros((n_groups, most_lags, n_scores)),
            times=np.zeros((n_groups, most_lags)),
        )

    def add(self, part: _BlockProducts) -> None:
        groups = part.groups
        earlier = _Edge(self._tail.scores[groups], self._tail.times[groups])
        time_offset = 0 if part.has_times else self._rows_so_far[groups, None]

        distance = np.abs((part.head.times + time_offset)[..., None] - earlier.times[:, None])
        weights = _bartlett_weights(distance, self._lags[groups, None, None])
        across = part.head.scores.swapaxes(1, 2) @ (weights @ earlier.scores)
        add_at(self.total, groups, part.products + across + across.swapaxes(1, 2))

        # A block with fewer rows than lags replaces only the newest part of the tail.
        earlier_position = np.arange(earlier.times.shape[1]) - part.n_rows[:, None]
        is_new = earlier_position < 0
        kept = (np.arange(len(groups))[:, None], np.maximum(earlier_position, 0))
        new_times = part.tail.times + time_offset
        self._tail.times[groups] = np.where(is_new, new_times, earlier.times[kept])
        self._tail.scores[groups] = np.where(
            is_new[..., None], part.tail.scores, earlier.scores[kept]
        )
        self._rows_so_far[groups] += part.n_rows


def _block_products(lags: Ints, residuals: Residuals) -> _BlockProducts:
    segments = residuals.segments
    times = residuals.rows.ticks
    has_times = times is not None
    if times is None:
        times = np.arange(float(segments.rows)) - segments.repeat(segments.starts)

    scores = _Scores.of(residuals.score_regressors.scaled(residuals.score_residuals))
    most_lags = int(lags.max())
    return _BlockProducts(
        groups=segments.ids,
        n_rows=segments.sizes,
        products=scores.products(times, lags[segments.ids]),
        head=scores.edge(times, most_lags, from_end=False),
        tail=scores.edge(times, most_lags, from_end=True),
        has_times=has_times,
    )


class _WideSet(NamedTuple):
    """The scores of a wide set of dummies. A row that fills no column has a score of zero."""

    columns: Ints  # (row,): the column that each row fills
    scores: Floats  # (row,)

    @classmethod
    def of(cls, dummies: Dummies) -> "_WideSet":
        fills_column = dummies.filled_column < dummies.size
        scores = dummies.times(fills_column.astype(np.float64))
        assert scores is not None
        return cls(dummies.column_indices.take(dummies.filled_column, mode="clip"), scores)


class _Scores(NamedTuple):
    """The scores of a block, as full columns except for the wide sets of dummies."""

    width: int
    segments: Segments
    full_indices: Ints
    full: Floats  # (full column, row)
    wide_sets: list[_WideSet]

    @classmethod
    def of(cls, matrix: Matrix) -> "_Scores":
        is_full = np.ones(matrix.width, dtype=bool)
        wide_sets = []
        for dummies in matrix.dummies:
            if dummies.size > _MOST_EXPANDED_DUMMIES:
                is_full[dummies.column_indices] = False
                wide_sets.append(_WideSet.of(dummies))
        indices = np.flatnonzero(is_full)
        return cls(matrix.width, matrix.segments, indices, matrix.expanded(indices), wide_sets)

    def edge(self, times: Floats, n_rows: int, from_end: bool) -> _Edge:
        """Return the first or the last rows of each segment, with all their columns."""

        def at_edge(values: Floats) -> Floats:
            return self.segments.padded_rows(values, slice(None), n_rows, from_end)

        scores = np.zeros((self.segments.count, n_rows, self.width))
        scores[..., self.full_indices] = at_edge(self.full)
        segment_indices, row_indices = np.indices(scores.shape[:2])
        for wide in self.wide_sets:
            columns, values = np.moveaxis(at_edge(np.array(wide, np.float64)), -1, 0)
            scores[segment_indices, row_indices, columns.astype(np.intp)] += values
        return _Edge(scores, at_edge(times[None])[..., 0])

    def products(self, times: Floats, lags: Ints) -> Floats:
        """Return each segment's meat, as a (segment, score, score) array."""
        segments = self.segments
        of_full = bartlett_products(self.full, segments, times, lags)
        if not self.wide_sets:
            return of_full

        half = np.zeros((segments.count, self.width, self.width))
        axis = _TimeAxis.of(segments, times, lags)
        self._add_wide_with_full(half, axis)
        self._add_wide_with_wide(half, axis)
        products: Floats = half + half.swapaxes(1, 2)
        products[:, self.full_indices[:, None], self.full_indices] = of_full
        return products

    def _add_wide_with_full(self, half: Floats, axis: "_TimeAxis") -> None:
        """Add the products of each wide set with the full columns, on one side of the diagonal."""
        from_later_rows = axis.reversed().smoothed(self.full[:, ::-1])[:, ::-1]
        smoothed = axis.smoothed(self.full) + from_later_rows
        for wide in self.wide_sets:
            starts = self._row_starts(wide)
            for index, column in zip(self.full_indices, smoothed, strict=True):
                np.add.at(half.ravel(), starts + index, wide.scores * column)

    def _add_wide_with_wide(self, half: Floats, axis: "_TimeAxis") -> None:
        """Add the products of each row with the rows before it, and half of those with itself."""
        n_rows = self.segments.rows
        starts = [self._row_starts(wide) for wide in self.wide_sets]
        for offset in range(min(axis.lags.max() + 1, n_rows)):
            later = slice(offset, None)
            earlier = slice(n_rows - offset)
            distance = axis.positions[later] - axis.positions[earlier]
            weights = _bartlett_weights(distance, axis.lags[later]) if offset else 0.5
            for wide, row_starts in zip(self.wide_sets, starts, strict=True):
                weighted = weights * wide.scores[later]
                for other in self.wide_sets:
                    cells = row_starts[later] + other.columns[earlier]
                    np.add.at(half.ravel(), cells, weighted * other.scores[earlier])

    def _row_starts(self, wide: _WideSet) -> Ints:
        """Return the flat index of [segment, filled column, 0] in the meat, for each row."""
        row_segments = self.segments.repeat(np.arange(self.segments.count))
        starts: Ints = (row_segments * self.width + wide.columns) * self.width
        return starts


def bartlett_products(scores: Floats, segments: Segments, times: Floats, lags: Ints) -> Floats:
    """Return each segment's meat, from its number of lags and its (score, row) scores."""
    # A block of a panel has the dummies of only a few units.
    filled = np.flatnonzero(scores.any(axis=1))
    products = np.zeros((segments.count, len(scores), len(scores)))
    scores = scores[filled]
    half = segments.cross(scores, _TimeAxis.of(segments, times, lags).smoothed(scores))
    products[:, filled[:, None], filled] = half + half.swapaxes(1, 2)
    return products


class _TimeAxis(NamedTuple):
    """The rows of all segments on one axis, so that one convolution serves them all.

    The axis has empty positions for missing periods, and between the segments.
    """

    positions: Ints  # (row,)
    lags: Ints  # (row,): the number of lags of the row's segment

    @classmethod
    def of(cls, segments: Segments, times: Floats, lags: Ints) -> "_TimeAxis":
        out_of_reach = lags.max() + 1
        steps = np.minimum(np.diff(times, prepend=0), out_of_reach).astype(np.intp)
        steps[segments.starts] = out_of_reach
        return cls(np.cumsum(steps) - steps[0], np.repeat(lags, segments.sizes))

    def reversed(self) -> "_TimeAxis":
        """Return the axis of the rows in the opposite order."""
        return _TimeAxis(self.positions[-1] - self.positions[::-1], self.lags[::-1])

    def smoothed(self, scores: Floats) -> Floats:
        """Return half of each (score, row) score, plus the weighted scores before it."""
        smoothed = np.zeros_like(scores)
        on_axis = np.zeros(self.positions[-1] + 1)
        for n_lags in np.flatnonzero(np.bincount(self.lags)).tolist():
            kernel = np.append(0.5, _bartlett_weights(np.arange(1, n_lags + 1), n_lags))
            has_these_lags = self.lags == n_lags
            for target, score in zip(smoothed, scores, strict=True):
                on_axis[self.positions] = score
                convolved = np.convolve(on_axis, kernel)
                np.copyto(target, convolved[self.positions], where=has_these_lags)
        return smoothed


def _bartlett_weights(distance: Floats | Ints, lags: Ints | int) -> Floats:
    return np.maximum(1 - distance / (lags + 1), 0)


def _require_dates_in_order(frame: ModelFrame, formula: Formula) -> None:
    """Refuse a file in which the model's dates both rise and fall. Newest first is allowed."""
    table = frame.table
    required = required_by([formula])
    derived = DerivedColumnPlan.among(required, table.names, frame.request.constant_pi)
    columns = table.categorical_columns | table.columns
    orders = {
        name: _DateOrder(frame.n_groups, name)
        for name in derived.columns_to_read(required).names
        if name in columns and columns[name].kind in UNIT_SECONDS
    }
    if orders:
        run_pass(table, frame.row_filter, list(orders.values()), "Checking the time order")
    for name, order in orders.items():
        if (order.rises & order.falls).any():
            raise DataError(
                Message(
                    "{} assumes that the rows are in time order, but the dates in {} are out of "
                    "order.",
                    _HAC,
                    name,
                ),
                hint=Message(
                    "Name the time column with {}. For panel data, also add {} with the column "
                    "that identifies each firm, person or other unit.",
                    Flag("--time"),
                    Flag("--panel"),
                ),
            )


class _BlockOrder(NamedTuple):
    """How the dates of each group move within a block."""

    groups: Ints
    rises: Bools
    falls: Bools
    first: Floats
    last: Floats


class _DateOrder:
    """Finds, for each group, whether a column of dates ever rises and whether it ever falls."""

    def __init__(self, n_groups: int, name: str) -> None:
        self.measure = partial(_block_order, name)
        self.rises = np.zeros(n_groups, dtype=bool)
        self.falls = np.zeros(n_groups, dtype=bool)
        self._last = np.full(n_groups, np.nan)

    def add(self, part: _BlockOrder) -> None:
        previous = self._last[part.groups]
        self.rises[part.groups] |= part.rises | (part.first > previous)
        self.falls[part.groups] |= part.falls | (part.first < previous)
        self._last[part.groups] = part.last


def _block_order(name: str, rows: UsedRows) -> _BlockOrder:
    # The levels of a categorical column of dates are sorted, so their codes can stand in for them.
    dates = rows.values(name) if name in rows.numbers else rows.codes(name).astype(np.float64)
    segments = rows.segments
    steps = np.diff(dates, prepend=0)
    steps[segments.starts] = 0
    return _BlockOrder(
        groups=segments.ids,
        rises=segments.count_true(steps > 0) > 0,
        falls=segments.count_true(steps < 0) > 0,
        first=dates[segments.starts],
        last=dates[segments.ends - 1],
    )
