"""What the residual pass sums for each kind of robust standard error."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.derived_columns import DerivedColumnPlan
from regcli.design.model_frame import Failures, ModelFrame
from regcli.design.passes import Accumulator, LevelPart, LevelSums, add_at, run_pass, sums_by_level
from regcli.design.required_columns import required_by
from regcli.design.rows import UsedRows
from regcli.errors import DataError, UsageError
from regcli.formula.terms import Formula
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import ResidualMaker, Residuals
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import FULL_LEVERAGE
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.vcov.covariance import Clusters, Meat, cluster_products, clustered_meat, robust_meat

if TYPE_CHECKING:
    from regcli.linalg.absorption import EffectStructure


_LEVERAGE_POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
_MANY_CLUSTERS = 10_000

_HINT = "Name the time with --time, and with several firms, people or places also --panel."


class RowMeat:
    """White's: Σ x x' e² / (1 - leverage)^power. The power is 1 for HC2 and 2 for HC3.

    A row with a leverage of 1 has a residual of zero, whatever its variance. With `fills_in`, such
    a row is given the average variance of all rows.
    """

    def __init__(self, groups: int, width: int, power: int, fills_in: bool) -> None:
        self.measure = partial(_row_meat, power, fills_in)
        self.total = np.zeros((groups, width, width))
        self.faults: dict[int, DataError] = {}

    def add(self, part: tuple[Ints, Floats, dict[int, DataError]]) -> None:
        add_at(self.total, *part[:2])
        self.faults = part[2] | self.faults


def _row_meat(
    power: int, fills_in: bool, residuals: Residuals
) -> tuple[Ints, Floats, dict[int, DataError]]:
    scores, faults = residuals.score_residuals, {}
    if fills_in:
        scores = residuals.with_average_variance(residuals.design_leverage > FULL_LEVERAGE)
    if power:
        room = 1 - residuals.leverage
        for group, row in residuals.rows.firsts(room == 0):
            faults[group] = DataError(
                f"this row has a leverage of 1, so HC{power + 1} is undefined",
                place=residuals.rows.place(row),
                hint="It alone fixes a coefficient. Use --se hc1, or leave it out with --where.",
            )
        scores = np.where(room > 0, scores / (room if power == 2 else np.sqrt(room)), 0)
    return residuals.segments.ids, residuals.score_regressors.scaled(scores).gram(), faults


def cluster_scores(key: str, width: int, count: int) -> LevelSums:
    """One more row, the last, is nonzero for the clusters that have rows."""
    return LevelSums(width + 1, count, partial(_cluster_scores, key))


def _cluster_scores(key: str, residuals: Residuals) -> LevelPart:
    codes, basis = residuals.rows.codes(key), residuals.score_regressors
    return sums_by_level(basis, codes, residuals.score_residuals, counted=True)


class _Edge(NamedTuple):
    """The scores of each segment's first or last rows, from the outside in; padded with zeros."""

    scores: Floats
    ticks: Floats


class _Lagged(NamedTuple):
    ids: Ints
    sizes: Ints
    meat: Floats
    head: _Edge
    tail: _Edge
    is_timed: bool  # otherwise ticks count the segment's own rows


class LaggedMeat:
    """Newey and West's: Σ (1 - |t - s| / (lags + 1)) score[t] score[s]', over the near pairs.

    Blocks meet through their first and last rows, as many as there are lags.
    """

    def __init__(self, width: int, lags: Ints) -> None:
        self.measure = partial(_lagged_meat, lags)
        self.total = np.zeros((len(lags), width, width))
        self._lags, self._steps, self._rows = lags, np.arange(lags.max()), np.zeros(len(lags))
        shape = (len(lags), len(self._steps))
        self._tail = _Edge(np.zeros((*shape, width)), np.zeros(shape))

    def add(self, part: _Lagged) -> None:
        ids, (scores, ticks) = part.ids, (own[part.ids] for own in self._tail)
        before = 0 if part.is_timed else self._rows[ids, None]
        distance = np.abs((part.head.ticks + before)[..., None] - ticks[:, None])
        weights = _bartlett(distance, self._lags[ids, None, None])
        across = part.head.scores.swapaxes(1, 2) @ (weights @ scores)
        add_at(self.total, ids, part.meat + across + across.swapaxes(1, 2))
        older = self._steps - part.sizes[:, None]
        is_new, at = older < 0, (np.arange(len(ids))[:, None], np.maximum(older, 0))
        self._tail.scores[ids] = np.where(is_new[..., None], part.tail.scores, scores[at])
        self._tail.ticks[ids] = np.where(is_new, part.tail.ticks + before, ticks[at])
        self._rows[ids] += part.sizes


def _lagged_meat(lags: Ints, residuals: Residuals) -> _Lagged:
    segments, most, timed = residuals.segments, int(lags.max()), residuals.rows.ticks
    ticks = (
        np.arange(float(segments.rows)) - segments.repeat(segments.starts)
        if timed is None
        else timed
    )
    scores = residuals.score_regressors.scaled(residuals.score_residuals).expanded()
    half = segments.cross(scores, _smoothed(scores, segments, ticks, lags[segments.ids]))
    head, tail = (
        _Edge(
            segments.leading(scores, slice(None), most, backwards),
            segments.leading(ticks[None], slice(None), most, backwards)[..., 0],
        )
        for backwards in (False, True)
    )
    meat = half + half.swapaxes(1, 2)
    return _Lagged(segments.ids, segments.sizes, meat, head, tail, timed is not None)


def _smoothed(scores: Floats, segments: Segments, ticks: Floats, lags: Ints) -> Floats:
    """Half of each score, plus the weighted scores before it in its own segment."""
    steps = np.minimum(np.diff(ticks, prepend=0), lags.max() + 1).astype(np.intp)
    steps[segments.starts] = lags.max() + 1
    spaced = np.cumsum(steps) - steps[0]
    result, padded = np.zeros_like(scores), np.zeros(spaced[-1] + 1)
    for lag in set(lags.tolist()):
        kernel = np.append(0.5, _bartlett(np.arange(1.0, lag + 1), lag))
        own = segments.repeat(lags) == lag
        for smooth, column in zip(result, scores, strict=True):
            if column.any():
                padded[spaced] = column
                np.copyto(smooth, np.convolve(padded, kernel)[spaced], where=own)
    return result


def _bartlett(distance: Floats, lags: Ints | int) -> Floats:
    return np.maximum(1 - distance / (lags + 1), 0)


class Sandwich:
    """`influences` is the number of scores beyond those of the design's own columns."""

    def __init__(
        self,
        frame: ModelFrame,
        effects: "EffectStructure | None",
        maker: ResidualMaker,
        influences: int = 0,
        is_default: bool = False,
    ) -> None:
        self._is_default = is_default
        self.frame, self.maker, self._effects = frame, maker, effects
        options, width = frame.options, maker.problem.design.width + influences
        self._kind = options.covariance
        self._keys = list(map(frame.row_filter.groups.key_within, options.clusterings))
        self._cluster_sums = [
            cluster_scores(key, width, len(frame.table.levels[key])) for key in self._keys
        ]
        self.lags = _lags(frame) if self._kind == "hac" else None
        self._row_sums: RowMeat | LaggedMeat | None = None
        if self.lags is not None:
            self._row_sums = LaggedMeat(width, self.lags)
        elif self._kind in _LEVERAGE_POWERS:
            self._row_sums = RowMeat(
                frame.groups,
                width,
                _LEVERAGE_POWERS[self._kind],
                fills_in=is_default and self._kind == "hc1",
            )
        if _LEVERAGE_POWERS.get(self._kind) and maker.lacks_leverage:
            raise UsageError(
                f"--se {self._kind} needs each row's leverage, which is out of reach with "
                "several fixed effects of this size",
                hint="Use --se hc1 or --cluster.",
            )

    def widened(self, maker: ResidualMaker, influences: int) -> "Sandwich":
        return Sandwich(self.frame, self._effects, maker, influences, self._is_default)

    @property
    def accumulators(self) -> list[Accumulator]:
        return [self._row_sums] if self._row_sums else [*self._cluster_sums]

    @property
    def expands(self) -> bool:
        """Whether a block's scores may take a cell for every row and column."""
        counts = (sums.totals.shape[1] for sums in self._cluster_sums)
        return self._kind == "hac" or any(count > _MANY_CLUSTERS for count in counts)

    # What follows is known after the pass.

    @property
    def cluster_counts(self) -> list[Floats]:
        return [way.number for way in self._ways[:2]]

    def require_defined(self, estimates: Estimates, failures: Failures) -> None:
        if isinstance(self._row_sums, RowMeat):
            faults = self._row_sums.faults.items()
            failures.add_each({group: own for group, own in faults if not estimates.exact[group]})
        for name, count in zip(self.frame.options.cluster, self.cluster_counts, strict=True):
            message = f"--cluster {name} has only one cluster in the rows used"
            failures.add_error(count < 2, DataError(message))

    def meat(self, estimates: Estimates) -> Meat:
        if self._row_sums:
            return robust_meat(estimates, self._row_sums.total, self._kind in ("hc1", "hac"))
        nested, codes = np.zeros(self.frame.groups), self.frame.effect_codes
        if self._effects and codes:
            nested = self._effects.nested_df([codes.codes[key] for key in self._keys[:2]])
        return clustered_meat(estimates, self._ways, nested)

    @cached_property
    def _ways(self) -> list[Clusters]:
        table, groups = self.frame.table, self.frame.row_filter.groups
        return [
            cluster_products(sums.totals, groups.of_levels(table, key), groups.size)
            for key, sums in zip(self._keys, self._cluster_sums, strict=True)
        ]


def _lags(frame: ModelFrame) -> Ints:
    """By default Newey and West's rule of thumb, 4 (n / 100)^(2/9), for the longest series."""
    stated, timeline = frame.options.lags, frame.table.timeline
    rows = np.minimum(frame.rows, timeline.longest if timeline else np.inf)
    if stated is None:
        return np.floor(4 * (rows / 100) ** (2 / 9)).astype(np.intp)
    if stated >= rows.max():
        where = " in a unit" if frame.options.panel else " in a group" if frame.options.by else ""
        raise UsageError(f"--lags {stated} needs more than {stated} rows{where}")
    return np.full(frame.groups, stated)


def require_time_order(frame: ModelFrame, formula: Formula) -> None:
    """Newest first is an order too. One pass, if the model has dates."""
    if formula.effects:
        message = "--se hac with fixed effects needs --time and --panel"
        raise UsageError(message, hint="The file's order does not tell which rows are neighbours.")
    table, required = frame.table, required_by([formula])
    names = (
        DerivedColumnPlan.among(required, table.names, frame.request.constant_pi)
        .stored(required)
        .names
    )
    kinds = {name: own.kind for name, own in (table.keys | table.columns).items()}
    found = {n: _Directions(frame.groups, n) for n in names if kinds.get(n) in UNIT_SECONDS}
    if found:
        run_pass(table, frame.row_filter, list(found.values()), "Checking the order")
    for name, directions in found.items():
        if (directions.rises & directions.falls).any():
            raise DataError(f"--se hac follows the rows, and {name} is out of order", hint=_HINT)


class _Directions:
    def __init__(self, groups: int, name: str) -> None:
        self.measure, self._last = partial(_directions, name), np.full(groups, np.nan)
        self.rises, self.falls = np.zeros((2, groups), dtype=bool)

    def add(self, part: tuple[Ints, Floats, Floats, Floats, Floats]) -> None:
        ids, rises, falls, first, last = part
        self.rises[ids] |= (rises > 0) | (first > self._last[ids])
        self.falls[ids] |= (falls > 0) | (first < self._last[ids])
        self._last[ids] = last


def _directions(name: str, rows: UsedRows) -> tuple[Ints, Floats, Floats, Floats, Floats]:
    """The levels of dates are in their order."""
    segments = rows.segments
    dates = rows.values(name) if name in rows.numbers else rows.codes(name).astype(np.float64)
    steps = np.diff(dates, prepend=0)
    steps[segments.starts] = 0
    rises, falls = segments.tally(steps > 0), segments.tally(steps < 0)
    return segments.ids, rises, falls, dates[segments.starts], dates[segments.ends - 1]
