"""Measure the errors that a model makes in predicting some rows, in one pass.

As in `profiling.py`, everything is measured separately in each subset of the rows.
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.passes import GroupSums, run_pass
from regcli.design.row_filter import Grouping, RowFilter
from regcli.design.rows import UsedRows
from regcli.models.estimator import Fit
from regcli.models.fitted_model import Model
from regcli.numeric.arrays import Bools, Floats, Ints, stably_sorted
from regcli.numeric.segments import ColumnMoments, Segments
from regcli.numeric.tolerances import VISIBLE_RESIDUAL, varies
from regcli.persist.period_conditions import period_columns
from regcli.persist.profiling import MAX_TABLE_CELLS, block_rows
from regcli.sources.table import Table

# The columns of the moments that the pass sums.
_OBSERVED = 0
_FITTED = 1
_ERROR = 2

_MIN_GROUP_ROWS = 5  # The errors of a group are judged only if it has this many new rows,
_MIN_GROUP_DF = 10  # and if its fit had this many residual degrees of freedom.


class Predictions(NamedTuple):
    """A model's predictions of some rows. Each array has an entry for each row."""

    observed: Floats  # NaN wherever `fitted` is
    fitted: Floats  # NaN if the model has no fit for the row, or if a term is undefined
    undefined: Bools  # whether a term is undefined
    new_level_variance: Floats  # what guessing the fixed effects of new levels adds to the error


class Scorer(NamedTuple):
    """A model, and the grouping that tells which of its fits predicts each row."""

    model: Model
    groups: Grouping
    period_columns: Collection[str]  # Every later batch has new levels of these, as of the date.

    @classmethod
    def of_fit(cls, fit: Fit, model: Model) -> "Scorer":
        """Return the scorer of a fit's own model, for the table that it was fitted to."""
        table = fit.frame.table
        groups = fit.frame.row_filter.groups
        is_fitted = np.append(~fit.failures.failed, False)[groups.group_of]
        fitted_groups = groups._replace(group_of=np.where(is_fitted, groups.group_of, -1))
        periods = period_columns(fit.frame.options, table.columns, table.categorical_columns)
        return cls(model, fitted_groups, periods)

    def predict(self, rows: UsedRows) -> Predictions:
        """Predict some rows, in their order. Their division into segments is ignored."""
        group_of_row = self.groups.of_rows(rows.block)
        if group_of_row is None:
            ungrouped = UsedRows(rows.block, rows.index, Segments.whole(rows.size), None)
            return self._predict_by_segment(ungrouped)

        group_of_row = group_of_row[rows.positions]
        sorted_groups, order = stably_sorted(group_of_row, group_of_row >= 0)
        predictions = Predictions(
            observed=np.full(rows.size, np.nan),
            fitted=np.full(rows.size, np.nan),
            undefined=np.zeros(rows.size, bool),
            new_level_variance=np.zeros(rows.size),
        )
        if len(order):
            grouped = UsedRows(rows.block, rows.positions[order], Segments.of(sorted_groups), None)
            sorted_predictions = self._predict_by_segment(grouped)
            for values, sorted_values in zip(predictions, sorted_predictions, strict=True):
                values[order] = sorted_values
        return predictions

    def _predict_by_segment(self, rows: UsedRows) -> Predictions:
        """Predict rows whose segments are the model's groups."""
        model = self.model
        matrix, observed, has_undefined = model.design.evaluate(rows, model.extended)
        fitted, new_level_variance = model.mean_of_any_level(rows, matrix, self.period_columns)
        undefined = model.design.undefined(rows) if has_undefined else np.zeros(rows.size, bool)
        fitted[undefined] = np.nan
        observed = np.where(np.isnan(fitted), np.nan, observed)
        return Predictions(observed, fitted, undefined, new_level_variance)


class Scores(NamedTuple):
    """The statistics of a model's errors. Each array has an entry for each subset."""

    statistics: Mapping[str, Floats]
    worst_groups: Ints  # the group whose errors are largest relative to its σ, or -1


def measure_errors(table: Table, row_filter: RowFilter, scorer: Scorer, nobs: Floats) -> Scores:
    """Score a model in each group of a row filter. `nobs` is the size of each of its fits.

    `bias` is the mean of the errors and `noise` their SD. With weights, that is the SD for a row of
    weight 1, as σ is.
    """
    n_subsets = row_filter.groups.size
    by_group = 1 < scorer.groups.size <= MAX_TABLE_CELLS // n_subsets
    sums = GroupSums(n_subsets, partial(_sum_errors, scorer, by_group))
    accumulator = _MomentAccumulator(n_subsets)
    most_rows = block_rows(len(scorer.model.design.dense_indices))
    prepare = partial(_predict, scorer)
    run_pass(table, row_filter, [sums, accumulator], "Predicting", most_rows, prepare)

    def total(name: str) -> Floats:
        return sums.totals.get(name, np.zeros(n_subsets))

    moments = accumulator.moments
    n_scored = total("scored")
    total_weight = moments.weight[:, _ERROR]
    means = np.where(n_scored[:, None] > 0, moments.mean, np.nan)
    # A ratio shows a fall of a positive response better than a difference does.
    is_positive = (moments.minimum[:, _OBSERVED] >= 0) & (means[:, :_ERROR] > 0).all(axis=1)
    largest_fitted = np.fmax(np.abs(moments.minimum), np.abs(moments.maximum))[:, _FITTED]
    rounding_error = VISIBLE_RESIDUAL * np.nan_to_num(largest_fitted)
    statistics = {
        "n_complete": total("complete"),
        "n_scored": n_scored,
        "n_undefined": total("undefined"),
        "new_level_sd": np.sqrt(total("new_level_variance") / np.maximum(n_scored, 1)),
        # With the rounding error as its least value, an exact fit can pass a check.
        "sigma": np.maximum(_pooled_sigma(scorer.model, nobs), rounding_error),
        "bias": means[:, _ERROR],
        "ratio": np.where(is_positive, means[:, _OBSERVED] / means[:, _FITTED], np.nan),
        "noise": np.sqrt(moments.squares[:, _ERROR] / np.where(n_scored > 1, n_scored - 1, np.nan)),
        "correlation": _correlation(moments),
        "weight": total_weight / n_scored,
        "response_mean": means[:, _OBSERVED],
        "response_sd": np.sqrt(moments.squares[:, _OBSERVED] / total_weight),
        "fitted_sd": np.sqrt(moments.squares[:, _FITTED] / total_weight),
    }
    worst_groups = np.full(n_subsets, -1)
    if "group_rows" in sums.totals:
        ratios = _group_error_ratios(scorer.model, sums["group_rows"], sums["group_squares"])
        statistics["worst_group"] = np.fmax.reduce(ratios, axis=1)
        worst_groups = np.nan_to_num(ratios, nan=-1).argmax(axis=1)
    return Scores(statistics, worst_groups)


class _PredictedRows(NamedTuple):
    """Some rows, with their predictions and their errors (observed minus predicted)."""

    rows: UsedRows
    predictions: Predictions
    errors: Floats


def _predict(scorer: Scorer, rows: UsedRows) -> _PredictedRows:
    predictions = scorer.predict(rows)
    return _PredictedRows(rows, predictions, predictions.observed - predictions.fitted)


class _MomentAccumulator:
    """Accumulates the moments of the observed values, the fitted values and the errors."""

    def __init__(self, n_subsets: int) -> None:
        self.measure = _block_moments
        self.moments = ColumnMoments.empty(n_subsets, 3)

    def add(self, part: tuple[Ints, ColumnMoments]) -> None:
        self.moments.add(*part)


def _block_moments(predicted: _PredictedRows) -> tuple[Ints, ColumnMoments]:
    rows, predictions, errors = predicted
    columns = np.array([predictions.observed, predictions.fitted, errors])
    return rows.segments.ids, ColumnMoments.of(columns, rows.segments, rows.weights)


def _sum_errors(
    scorer: Scorer, by_group: bool, predicted: _PredictedRows
) -> tuple[Ints, dict[str, Floats]]:
    rows, predictions, errors = predicted
    segments = rows.segments
    is_scored = ~np.isnan(errors)
    sums = {"complete": segments.sizes.astype(np.float64), "scored": segments.count_true(is_scored)}
    if predictions.undefined.any():
        sums["undefined"] = segments.count_true(predictions.undefined)
    if scorer.model.effects:
        variance = np.where(is_scored, predictions.new_level_variance, 0)
        sums["new_level_variance"] = segments.sum(variance)
    if by_group:
        sums |= _sum_errors_by_group(scorer.groups, rows, errors, is_scored)
    return segments.ids, sums


def _sum_errors_by_group(
    groups: Grouping, rows: UsedRows, errors: Floats, is_scored: Bools
) -> dict[str, Floats]:
    """Count the scored rows and sum their weighted squared errors, as (segment, group)."""
    group_of_row = groups.of_rows(rows.block)
    assert group_of_row is not None
    n_segments = rows.segments.count
    segment_of_row = rows.segments.repeat(np.arange(n_segments))
    bins = (segment_of_row * groups.size + group_of_row[rows.positions])[is_scored]
    weights = 1 if rows.weights is None else rows.weights
    squares = (errors**2 * weights)[is_scored]

    def sum_by_bin(values: Floats | None) -> Floats:
        totals = np.bincount(bins, values, n_segments * groups.size)
        return totals.reshape(n_segments, -1).astype(np.float64)

    return {"group_rows": sum_by_bin(None), "group_squares": sum_by_bin(squares)}


def _pooled_sigma(model: Model, nobs: Floats) -> float:
    """Return the residual SD of a model, pooled over its groups."""
    has_sigma = (model.df > 0) & np.isfinite(model.sigma)
    sum_of_squares = (model.sigma**2 * nobs)[has_sigma].sum()
    return float(np.sqrt(sum_of_squares / max(nobs[has_sigma].sum(), 1)))


def _group_error_ratios(model: Model, n_rows: Floats, squares: Floats) -> Floats:
    """Return the root mean square error over the fit's σ, as (subset, group).

    The ratio is NaN for a group that is too small to be judged.
    """
    ratios = np.sqrt(squares / n_rows) / model.sigma
    is_judged = (n_rows >= _MIN_GROUP_ROWS) & (model.df >= _MIN_GROUP_DF) & (model.sigma > 0)
    return np.where(is_judged, ratios, np.nan)


def _correlation(moments: ColumnMoments) -> Floats:
    """Return the correlation of the observed and fitted values, or NaN if either is constant."""
    is_varying = varies(np.sqrt(moments.squares / moments.weight), moments.mean)
    both_vary = is_varying[:, _OBSERVED] & is_varying[:, _FITTED]
    return np.where(both_vary, correlation_from_variances(*moments.squares.T), np.nan)


def correlation_from_variances(observed: Floats, fitted: Floats, errors: Floats) -> Floats:
    """Return the correlation of y and f, from var(y - f) = var(y) + var(f) - 2 cov(y, f)."""
    covariance = (observed + fitted - errors) / 2
    return np.clip(covariance / np.sqrt(observed) / np.sqrt(fitted), -1, 1)
