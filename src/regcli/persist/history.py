"""What is usual for a feed: the range of each statistic among its recent batches.

A *window* is the batches that serve as the history of one check. `--save` and a nightly check have
one window, and `--backtest` has one for each batch. So arrays here have a leading axis of windows.

A batch that lies far outside the others is *set aside*. One bad day would otherwise widen the usual
ranges, and spoil the model, until nothing could fail.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.request import Request
from regcli.design.row_filter import DroppedBatches
from regcli.errors import DataError, join_words, pluralize
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.tolerances import varies
from regcli.persist.batch_order import BatchOrder, order_batches
from regcli.persist.profiling import (
    Measurements,
    ProfilePlan,
    Statistics,
    measure_profile,
    plan_profile,
)
from regcli.persist.schema import Profile, UsualRange
from regcli.persist.scoring import correlation_from_variances
from regcli.sources.table import Table

MIN_BATCHES = 2
COMMON_SHARE = 0.05  # A level is common if it has this share of the rows.
_MAX_CANDIDATE_LEVELS = 200  # of one column, among which the common ones are looked for
_MAX_FINGERPRINTS = 10_000
_MIN_BATCHES_FOR_NEW_LEVELS = 3  # After fewer, many ordinary levels are still new.


class Batches(NamedTuple):
    """The batches of a table, in their order, with the statistics of each."""

    order: BatchOrder
    plan: ProfilePlan  # Its subsets are the batches.
    measurements: Measurements
    statistics: Statistics[Floats]  # with the shares of all levels that are common in some batch

    @property
    def column(self) -> str:
        """The column of --batch."""
        return self.order.grouping.key

    @property
    def labels(self) -> list[str]:
        """The label of each batch."""
        return self.order.labels

    def dropping(self, outside: Iterable[int], outlying: Sequence[int] = ()) -> DroppedBatches:
        """Return the rule that leaves out some batches, and all rows that are in no batch."""
        position_of_code = self.plan.row_filter.groups.group_of
        by_reason = {"window": np.isin(position_of_code, [-1, *outside])}
        if outlying:
            by_reason["outlying"] = np.isin(position_of_code, outlying)
        return DroppedBatches(self.column, by_reason)

    def only(self, positions: Ints) -> DroppedBatches:
        """Return the rule that leaves out all but some batches."""
        return self.dropping(np.setdiff1d(np.arange(len(self.labels)), positions))


def measure_batches(
    request: Request, table: Table, formula: Formula | None, order: BatchOrder
) -> Batches:
    """Measure the statistics of some batches."""
    plan = plan_profile(request, table, formula, order.grouping)
    measurements = measure_profile(table, plan)
    statistics = with_levels(measurements, table)
    for key, counts in measurements.level_counts.items():
        new_shares = _new_level_shares(counts, request.options.window or len(order.labels))
        statistics.columns[key]["new"] = new_shares
    return Batches(order, plan, measurements, statistics)


def with_levels(measurements: Measurements, table: Table) -> Statistics[Floats]:
    """Return the statistics, with the shares of the levels that are common in some subset."""
    n_used = measurements.statistics.whole["n_used"]
    levels = {}
    for key, counts in measurements.level_counts.items():
        is_candidate = (counts >= COMMON_SHARE * np.maximum(n_used, 1)[:, None]).any(axis=0)
        by_size = np.argsort(-counts.sum(axis=0) * is_candidate, kind="stable")
        codes = np.sort(by_size[: min(is_candidate.sum(), _MAX_CANDIDATE_LEVELS)])
        levels[key] = measurements.level_shares(table, key, table.levels[key].labels(codes))
    return measurements.statistics._replace(levels=levels)


def _new_level_shares(counts: Floats, window: int) -> Floats:
    """Return each batch's share of rows whose level is in none of the batches of its window."""
    ends = np.arange(len(counts))
    is_new = ~occurs_in_window(counts, ends, window)
    shares = (counts * is_new).sum(axis=1) / counts.sum(axis=1)
    return np.where(ends >= min(_MIN_BATCHES_FOR_NEW_LEVELS, len(ends) // 2), shares, np.nan)


def occurs_in_window(counts: Floats, ends: Ints, size: int) -> Bools:
    """Flag the levels that occur in the `size` batches before each end, as (end, level)."""
    running_totals = np.cumsum(np.pad(counts, ((1, 0), (0, 0))), axis=0)
    occurs: Bools = running_totals[ends] > running_totals[np.maximum(ends - size, 0)]
    return occurs


def require_history(order: BatchOrder, n_needed: int) -> None:
    """Raise an error if there are too few batches to show how they vary."""
    n_batches = len(order.labels)
    if n_batches < n_needed:
        message = Message(
            "This use of {} needs at least {} batches, but {} has only {}.",
            Flag("--batch"),
            n_needed,
            order.grouping.key,
            pluralize(n_batches, "value"),
        )
        raise DataError(message, hint="Give more of the earlier data.")


# Windows


class Windows(NamedTuple):
    """The batches in each of some windows. The arrays have the shape (window, batch)."""

    positions: Ints
    is_kept: Bools  # false for a batch that is set aside, and for the padding of a short window
    causes: Ints  # the subject for which a batch is set aside, as an index into `subjects`, or -1
    subjects: Sequence[str] = ()

    @classmethod
    def before(cls, ends: Ints, size: int) -> "Windows":
        """Return the window of up to `size` batches that comes before each of some batches."""
        positions = ends[:, None] + np.arange(-min(size, int(ends.max())), 0)
        return cls(np.maximum(positions, 0), positions >= 0, np.full(positions.shape, -1))

    def kept(self, window: int) -> Ints:
        """Return the positions of the batches that are in use in one window."""
        positions: Ints = self.positions[window, self.is_kept[window]]
        return positions

    def set_aside(self, window: int) -> dict[int, str]:
        """Return the position of each batch that is set aside in one window, with the cause."""
        return {
            int(position): self.subjects[cause]
            for position, cause in zip(self.positions[window], self.causes[window], strict=True)
            if cause >= 0
        }

    def values(self, by_batch: Floats) -> Floats:
        """Arrange a statistic as (window, batch), with NaN where it is not in use or not finite."""
        values = by_batch[self.positions]
        return np.where(self.is_kept & np.isfinite(values), values, np.nan)

    def without_outliers(self, statistics: Statistics[Floats]) -> "Windows":
        """Set aside the batches in which some statistic lies far outside that of the others."""
        by_subject: dict[str, Bools] = {}
        for trimming in _TRIMMINGS:
            for subject, is_outlying in _outliers(statistics, self, trimming):
                by_subject[subject] = is_outlying | by_subject.get(subject, False)

        subjects = list(self.subjects)
        causes = self.causes.copy()
        n_kept = self.is_kept.sum(axis=1)
        for subject, is_outlying in by_subject.items():
            if is_outlying.any():
                causes[_incidents(is_outlying, n_kept) & (causes < 0)] = len(subjects)
                subjects.append(subject)

        # If many batches are outlying, each in its own way, then that is how the feed behaves.
        n_new = ((causes >= 0) & self.is_kept).sum(axis=1)
        is_credible = n_new <= np.maximum(_MOST_SET_ASIDE * n_kept, n_kept > MIN_BATCHES)
        causes = np.where(is_credible[:, None], causes, self.causes)
        return Windows(self.positions, self.is_kept & (causes < 0), causes, subjects)


def _incidents(is_outlying: Bools, n_batches: Ints) -> Bools:
    """Keep the outlying batches that are neither a pattern nor a lasting change.

    Many separate outliers are a pattern, such as Sundays. A long run of them at the end of the
    window is the new state of the feed. `is_outlying` has the shape (window, batch).
    """
    n_runs = (np.diff(is_outlying.astype(int), prepend=0) == 1).sum(axis=1)
    most_runs = np.maximum(np.clip(n_batches // 20, 2, 3), n_batches // 100)
    is_in_last_run = np.logical_and.accumulate(is_outlying[:, ::-1], axis=1)[:, ::-1]
    is_lasting = is_in_last_run.sum(axis=1) >= _LASTING_BATCHES
    is_pattern = n_runs > most_runs
    is_incident: Bools = (
        is_outlying & ~(is_in_last_run & is_lasting[:, None]) & ~is_pattern[:, None]
    )
    return is_incident


def describe_set_aside(batches: Batches, windows: Windows, window: int) -> str | None:
    """Name the batches that are set aside in one window, if there are any."""
    descriptions = [
        f"{batches.labels[position]} (unusual {subject})"
        for position, subject in windows.set_aside(window).items()
    ]
    if not descriptions:
        return None
    listed = join_words(descriptions)
    if len(descriptions) == 1:
        return f"One earlier batch is unlike the others, and is not used: {listed}."
    return f"{len(descriptions)} earlier batches are unlike the others, and are not used: {listed}."


# Outlying batches

_MOST_SET_ASIDE = 0.25  # of a window's batches
_LASTING_BATCHES = 4
_MINIMUM_WIDTHS = 0.6


class _Trimming(NamedTuple):
    """How far a batch must be outside the range of the others, once that range is trimmed."""

    share: float  # of the batches, which is trimmed at each end; at least one batch
    widths: float  # of the trimmed range
    min_batches: int


# The first finds a few moderate outliers. The second finds gross ones, also after a long outage.
_TRIMMINGS = (_Trimming(0.05, 1.5, min_batches=5), _Trimming(0.25, 8, min_batches=3))


class _TrimmedRange(NamedTuple):
    """A statistic in each window, and its range without the most extreme batches."""

    values: Floats  # (window, batch)
    widths: float
    low: Floats  # (window, 1)
    middle: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats, trimming: _Trimming) -> "_TrimmedRange":
        ordered = np.sort(values, axis=1)
        count = np.isfinite(values).sum(axis=1, keepdims=True)
        n_trimmed = np.maximum((count * trimming.share).astype(int), 1)
        ranks = np.concatenate([n_trimmed, count // 2, count - 1 - n_trimmed], axis=1)
        picked = np.take_along_axis(ordered, np.clip(ranks, 0, values.shape[1] - 1), axis=1)
        picked = np.where(count >= trimming.min_batches, picked, np.nan)
        return cls(values, trimming.widths, picked[:, :1], picked[:, 1:2], picked[:, 2:])

    def above(self, least_distance: Floats | float) -> Bools:
        """Flag the batches that are far above the range, and at least some distance above it."""
        distance = np.maximum(self.widths * (self.high - self.low), least_distance)
        return self.values > self.high + distance

    def below(self, least_distance: Floats | float) -> Bools:
        """Flag the batches that are far below the range, and at least some distance below it."""
        distance = np.maximum(self.widths * (self.high - self.low), least_distance)
        return self.values < self.low - distance

    def outside(self, least_distance: Floats | float) -> Bools:
        """Flag the batches that are far outside the range on either side."""
        return self.above(least_distance) | self.below(least_distance)


def _outliers(
    statistics: Statistics[Floats], windows: Windows, trimming: _Trimming
) -> Iterator[tuple[str, Bools]]:
    """Yield a subject and the batches that are outlying in one of its statistics.

    The flags have the shape (window, batch).
    """

    def trimmed(by_batch: Floats) -> _TrimmedRange:
        return _TrimmedRange.of(windows.values(by_batch), trimming)

    whole = statistics.whole
    if "rows" in whole:
        yield "number of rows", windows.values(whole["n_used"]) == 0
        yield "number of rows", trimmed(np.log(whole["rows"])).outside(math.log(1.5))
        yield "duplicates", trimmed(whole["duplicates"]).above(0.05)
    if "noise" in whole:
        noise = trimmed(np.log(whole["noise"]))
        row_sd = np.exp(noise.middle) / np.sqrt(trimmed(whole["weight"]).middle)
        yield "prediction errors", noise.above(math.log(2)) | trimmed(whole["bias"]).outside(row_sd)
        yield "prediction errors", trimmed(whole["correlation"]).below(0.3)

    for name, column in statistics.columns.items():
        if column["gaps"].any():
            yield f"missing values in {name}", trimmed(column["gaps"]).above(0.05)
        if "mean" in column:
            yield f"values of {name}", _outlying_numbers(column, trimmed)
        for shares in statistics.levels.get(name, {}).values():
            share = trimmed(shares)
            has_vanished = (share.values == 0) & (share.low > share.middle / 2)
            is_common = share.low >= COMMON_SHARE
            yield f"values of {name}", is_common & (has_vanished | share.outside(0.2))


def lowest_plausible_minimum(low: Floats, high: Floats) -> Floats:
    """Return how low a batch may go, if the minima of the others lie in a range above zero.

    A temperature may cross zero, but then the minima of its batches have varied widely.
    """
    return np.minimum(low - _MINIMUM_WIDTHS * (high - low), 0)


def _outlying_numbers(
    column: Mapping[str, Floats], trimmed: Callable[[Floats], _TrimmedRange]
) -> Bools:
    mean = trimmed(column["mean"])
    sd = trimmed(column["sd"])
    minimum = trimmed(column["min"])
    maximum = trimmed(column["max"])
    width = maximum.high - minimum.low
    is_outlying = mean.outside(np.fmax(2 * sd.high, width / 2))
    is_outlying |= maximum.above(5 * width) | minimum.below(5 * width)
    floor = lowest_plausible_minimum(minimum.low, minimum.high)
    is_outlying |= (minimum.low >= 0) & (minimum.values < floor)
    log_mean = trimmed(np.log(column["mean"]))
    is_outlying |= (minimum.low >= 0) & (mean.low > 0) & log_mean.outside(math.log(3))
    # A column that is nearly always constant, such as a flag for holidays, has no scale to go by.
    return is_outlying & (width > 0)


# Usual ranges


class Range(NamedTuple):
    """A statistic's value in all of a window's rows, and its range among the window's batches.

    Each array has an entry for each window. Without a history of batches, the range is NaN.
    """

    value: Floats
    low: Floats
    high: Floats

    def of_window(self, window: int, is_batched: bool = True) -> UsualRange:
        """Return the numbers of one window."""
        return UsualRange(
            float(self.value[window]), float(self.low[window]), float(self.high[window]), is_batched
        )


class Usual(NamedTuple):
    """What is usual in each of some windows."""

    n_batches: Ints  # of each window; 0 for a baseline that was saved without --batch
    ranges: Statistics[Range]

    @classmethod
    def of_profile(cls, profile: Profile) -> "Usual":
        """Return the one window of a saved profile."""
        saved = Statistics(profile.whole, profile.columns, profile.levels)
        ranges = saved.mapped(lambda usual: Range(*np.array(usual[:3])[:, None]))
        return cls(np.array([profile.deliveries]), ranges)

    @classmethod
    def of_windows(cls, statistics: Statistics[Floats], windows: Windows) -> "Usual":
        """Pool the statistics of each window's batches, and find their ranges."""
        whole = statistics.whole
        pooling = _Pooling(windows, whole)
        columns = {
            name: pooling.column_ranges(column) for name, column in statistics.columns.items()
        }
        levels = {
            key: {label: pooling.average(share, "n_used") for label, share in shares.items()}
            for key, shares in statistics.levels.items()
        }
        ranges = Statistics(pooling.whole_ranges(), columns, levels)
        return cls(windows.is_kept.sum(axis=1), ranges)

    def without_history(self) -> "Usual":
        """Keep only the values, as for a baseline that is not divided into batches."""
        unknown = np.full(len(self.n_batches), np.nan)
        ranges = self.ranges.mapped(lambda usual: Range(usual.value, unknown, unknown))
        return Usual(np.zeros_like(self.n_batches), ranges)

    def in_window(self, window: int) -> Statistics[UsualRange]:
        """Return the ranges of one window, with only the levels that are common in it."""
        is_batched = bool(self.n_batches[window])
        ranges = self.ranges.mapped(lambda usual: usual.of_window(window, is_batched))
        for key, shares in ranges.levels.items():
            ranges.levels[key] = {
                label: share for label, share in shares.items() if share.value >= COMMON_SHARE
            }
        return ranges

    def as_profile(
        self,
        fingerprints: NDArray[np.uint32],
        other_columns: list[str] | None,
        set_aside: list[str],
    ) -> Profile:
        """Return the first window in the form in which it is saved."""
        return Profile(
            int(self.n_batches[0]),
            *self.in_window(0),
            fingerprints=fingerprints[-_MAX_FINGERPRINTS:],
            other_columns=other_columns,
            set_aside=set_aside,
        )


class _Pooling:
    """Combines the statistics of batches into those of windows."""

    def __init__(self, windows: Windows, whole: Mapping[str, Floats]) -> None:
        self._windows = windows
        self._whole = whole

    def whole_ranges(self) -> dict[str, Range]:
        """Return the ranges of the statistics of the rows, and of the errors if there are any."""
        whole = self._whole
        rows = self._range(whole["rows"], self._sum(whole["rows"]))
        ranges = {
            "rows": rows,
            "used": self.average(whole["used"], "rows"),
            "duplicates": self.average(whole["duplicates"], "n_used"),
        }
        if "noise" not in whole:
            return ranges
        return ranges | self._error_ranges()

    def _error_ranges(self) -> dict[str, Range]:
        whole = self._whole
        n_scored = whole["n_scored"]
        weights = n_scored * whole["weight"]
        bias = whole["bias"]
        error_variances = np.nan_to_num(whole["noise"] ** 2) * (n_scored - 1) / weights
        of_errors = self._variance(error_variances, bias, weights)
        of_response = self._variance(whole["response_sd"] ** 2, whole["response_mean"], weights)
        of_fitted = self._variance(whole["fitted_sd"] ** 2, whole["response_mean"] - bias, weights)

        noise = np.sqrt(of_errors * self._sum(weights) / (self._sum(n_scored) - 1))
        correlation = correlation_from_variances(of_response, of_fitted, of_errors)
        has_correlation = varies(np.sqrt(of_fitted), self._mean(whole["response_mean"], weights))
        ranges = {
            "bias": self._range(bias, self._mean(bias, weights)),
            "noise": self._range(whole["noise"], noise),
            "response_sd": self._range(whole["response_sd"], np.sqrt(of_response)),
            "correlation": self._range(
                whole["correlation"], np.where(has_correlation, correlation, np.nan)
            ),
        }
        for name in ("ratio", "weight", "worst_group"):
            if name in whole:
                ranges[name] = self.average(whole[name], "n_scored")
        return ranges

    def column_ranges(self, column: Mapping[str, Floats]) -> dict[str, Range]:
        """Return the ranges of one column's statistics."""
        ranges = {}
        if "mean" in column:
            count = column["count"]
            ranges["mean"] = self._range(column["mean"], self._mean(column["mean"], count))
            variances = np.nan_to_num(column["sd"] ** 2) * (count - 1) / count
            n = self._sum(count)
            variance = self._variance(variances, column["mean"], count) * n / (n - 1)
            ranges["sd"] = self._range(column["sd"], np.sqrt(variance))
            lowest = self._range(column["min"], np.zeros(0))
            highest = self._range(column["max"], np.zeros(0))
            ranges["min"] = lowest._replace(value=lowest.low)
            ranges["max"] = highest._replace(value=highest.high)
            # A constant column gets its exact mean and an SD of zero, without any rounding error.
            is_constant = lowest.low == highest.high
            ranges["mean"].value[is_constant] = lowest.low[is_constant]
            ranges["sd"].value[is_constant] = 0
        ranges["gaps"] = self.average(column["gaps"], "rows")
        for name in ("changes", "new"):
            if name in column:
                ranges[name] = self.average(column[name], "n_used")
        return ranges

    def average(self, by_batch: Floats, weight_name: str) -> Range:
        """Return the range of a share or a mean, with its weighted average as the value."""
        return self._range(by_batch, self._mean(by_batch, self._whole[weight_name]))

    def _range(self, by_batch: Floats, value: Floats) -> Range:
        values = self._windows.values(by_batch)
        return Range(value, np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1))

    def _mean(self, by_batch: Floats, weights: Floats) -> Floats:
        values = self._windows.values(by_batch)
        weights = np.where(np.isnan(values), 0, weights[self._windows.positions])
        mean: Floats = np.nansum(values * weights, axis=1) / weights.sum(axis=1)
        return mean

    def _sum(self, by_batch: Floats) -> Floats:
        total: Floats = np.nansum(self._windows.values(by_batch), axis=1)
        return total

    def _variance(self, variances: Floats, means: Floats, weights: Floats) -> Floats:
        """Pool variances with the divisor n: the mean variance, plus the variance of the means."""
        windows = self._windows
        deviations = windows.values(means) - self._mean(means, weights)[:, None]
        squares = windows.values(weights) * (windows.values(variances) + deviations**2)
        variance: Floats = np.nansum(squares, axis=1) / self._sum(weights * np.isfinite(means))
        return variance


# The history of a model that is saved


class History(NamedTuple):
    """The batches that a model is fitted to."""

    batches: Batches
    windows: Windows  # only one

    @property
    def dropped(self) -> DroppedBatches:
        """The rule that leaves out the batches before the window, and those that are set aside."""
        return self.batches.dropping([], list(self.windows.set_aside(0)))


def with_history(request: Request, table: Table, formula: Formula) -> Request:
    """Limit a fit with --batch to the batches of --window that are not outlying."""
    order = order_batches(request, table)
    require_history(order, MIN_BATCHES)
    order = order.latest(request.options.window or len(order.labels))
    batches = measure_batches(request, table, formula, order)
    n_batches = len(order.labels)
    windows = Windows.before(np.array([n_batches]), n_batches)
    if "outlying-batches" not in request.allow:
        windows = windows.without_outliers(batches.statistics)
    if description := describe_set_aside(batches, windows, 0):
        advice = Message(" To keep every batch, add {}.", Flag("--allow", "outlying-batches"))
        table.notes.append(("outlying-batches", description + advice))
    history = History(batches, windows)
    return request._replace(history=history, dropped_batches=history.dropped)
