"""`predict --ahead`: forecasting the periods that follow the data."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from regcli import glossary, limits
from regcli.commands.new_rows import (
    Predictor,
    PredictRequest,
    RowsPlan,
    UnseenLevel,
    date_columns,
    read_rows,
    saved_condition,
)
from regcli.commands.predict import (
    note_on_original,
    notes_on_input,
    notes_on_intervals,
    notes_on_missing_predictions,
    prediction_heading,
    probability_label,
    unseen_error,
    warnings_of_fit,
)
from regcli.design.required_columns import required_by_time
from regcli.design.timeline import gather_codes
from regcli.errors import DataError, UsageError, join_words
from regcli.execute.executor import Executor
from regcli.forecast.components import describe_components
from regcli.forecast.feedback import Feedback, source_offsets
from regcli.forecast.future import (
    IS_FUTURE,
    History,
    Windows,
    make_windows,
    without_incomplete_series,
)
from regcli.forecast.recursion import Estimate, Recursion, state_in
from regcli.forecast.result import Forecast, Past
from regcli.forecast.times import TimeColumn
from regcli.formula.syntax import Node
from regcli.hints import Flag, Message
from regcli.linalg.problem import Problem
from regcli.models.support import require_supported_options
from regcli.models.traits import traits_for
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.persist.restoring import RestoredModel
from regcli.rounding import format_short
from regcli.sources.level_codes import column_numbers
from regcli.sources.periods import EACH_ROW, Period, Timeline, find_period
from regcli.sources.table import Block, Table
from regcli.vcov.wald import new_row_noise

_AHEAD = Flag("--ahead")
_STAGE = "Forecasting"
# Residuals count as autocorrelated above this correlation, if that is also three standard errors.
_NOTABLE_AUTOCORRELATION = 0.3


@np.errstate(all="ignore")
def forecast(request: PredictRequest, executor: Executor) -> Forecast:
    """Forecast each series of the input for the periods after its last response."""
    ahead = request.options.ahead
    assert ahead is not None
    restored = _with_time(request.restored)
    options = restored.saved.options
    require_supported_options(traits_for(options), request.options)
    level = request.options.level or options.level
    table, plan = read_rows(request._replace(restored=restored), executor)
    feedback = Feedback.of(restored.formula, table.derived, traits_for(options))
    weights = source_offsets(plan.weights.names, table.derived)
    if not feedback.columns.isdisjoint(weights):  # Their future values are unknown.
        plan = plan._replace(has_weights=False)

    meets = None if plan.condition is None else plan.condition_test(table)
    history = _history(table, plan, feedback, meets, has_stated_time=restored is request.restored)
    is_chosen = np.ones(table.n_rows, bool) if meets is None else table.gather(meets, _STAGE)
    history, condition_notes = _with_chosen_series(history, is_chosen, plan)
    windows, series_notes = _windows(history, plan, feedback, ahead)
    results, response_slope = _predict_windows(windows, plan, feedback, level)
    residuals, pasts = _look_back(windows, plan.predictor(table, level), feedback, response_slope)
    residuals[~is_chosen] = np.nan

    heading = prediction_heading(restored, level) | {"ahead": ahead, "time": history.time.name}
    is_median = feedback.inverse is not None
    response = restored.formula.response.label
    quantity = response
    column_notes = []
    if "original" in results:
        quantity = feedback.original.label
        column_notes.append(note_on_original(response, quantity, is_median))
    notes = [*notes_on_input(table), *condition_notes, *_notes_on_unapplied(plan), *series_notes]
    notes += _notes(windows, plan, feedback, results)
    return Forecast(
        heading=heading,
        time=history.time,
        series=history.labels(windows.series),
        times=windows.times[:, windows.future],
        results=results,
        quantity=probability_label(restored) or quantity,
        is_median=is_median,
        components=describe_components(restored.formula, windows, feedback),
        pasts=pasts,
        warnings=warnings_of_fit(restored)
        + _autocorrelation_warnings(history, residuals, feedback),
        notes=notes,
        column_notes=column_notes,
    )


def _with_time(restored: RestoredModel) -> RestoredModel:
    """Return a model that has a time column. Without --time, it is the formula's one date."""
    saved = restored.saved
    if saved.options.time:
        return restored
    dates = date_columns(restored)
    if len(dates) == 1:
        options = saved.options._replace(time=dates[0])
        return RestoredModel(saved._replace(options=options), restored.path, restored.formula)

    numbers = [name for name in saved.fits[0].ranges if name in saved.columns]
    column = numbers[0] if len(numbers) == 1 and not dates else "COLUMN"
    raise UsageError(
        Message("{} needs a model that was fitted with {}.", _AHEAD, Flag("--time")),
        hint=Message(
            "Fit and save the model again, and name the column of dates or period numbers with: {}",
            Flag("--time", column),
        ),
    )


def _history(
    table: Table,
    plan: RowsPlan,
    feedback: Feedback,
    meets: Callable[[Block], Bools] | None,
    has_stated_time: bool,
) -> History:
    """Put the input in time order, and find the origin of each series."""
    restored = plan.restored
    options = restored.saved.options
    assert options.time is not None
    observed = np.ones(table.n_rows, bool)
    for name in feedback.columns:
        observed &= _has_value(table, name)
    try:
        timeline = table.timeline or _timeline(table, plan, meets)
    except DataError as error:
        if not has_stated_time:
            template = "For panel data, fit and save the model again with {} and {}."
            error.guidance = Message(template, Flag("--time", options.time), Flag("--panel"))
        raise
    if not observed[timeline.order].any():
        raise DataError(
            f"The data has no row with both {options.time} and {restored.formula.response.label}, "
            "so the forecast has no starting point.",
            hint="Give the past data, followed by any rows with future values of the predictors.",
        )

    time, times = TimeColumn.read(table, options.time)
    history = History.of(table, timeline, time, times, observed)
    _require_same_spacing(history)
    return history._replace(time=time._replace(period=_calendar_period(history, timeline)))


def _timeline(table: Table, plan: RowsPlan, meets: Callable[[Block], Bools] | None) -> Timeline:
    """Put all rows in time order. If their times repeat, take those that meet the condition."""
    restored = plan.restored
    find = partial(plan.columns.derived.timeline, table, restored.saved.options, restored.clock)
    try:
        return find()
    except DataError:
        if meets is None:
            raise
        return find(meets)


def _with_chosen_series(
    history: History, is_chosen: Bools, plan: RowsPlan
) -> tuple[History, list[str]]:
    """Keep the series in which a row meets the fit's --where, and return notes that say so.

    Their other rows stay, because the fit's lags also came from all rows.
    """
    if plan.condition is None or is_chosen.all():
        return history, []
    fitted_to = f"The model was fitted only to rows where {plan.condition.span.excerpt}"
    in_timeline = is_chosen[history.timeline.order]
    has_chosen_row = np.bincount(history.series, in_timeline) > 0
    if not (history.origins[has_chosen_row] >= 0).any():
        raise DataError(
            f"{fitted_to}, and the data has no such row with a response.",
            hint="Give data that contains those rows, or fit a model to this data.",
        )
    if in_timeline[has_chosen_row[history.series]].all():
        note = f"{fitted_to}, so only those rows are forecast."
    else:
        note = f"{fitted_to}, so the forecast is valid only for periods that meet that condition."
    return history._replace(left_out=np.flatnonzero(~has_chosen_row)), [note]


def _notes_on_unapplied(plan: RowsPlan) -> list[str]:
    """Say so if the data lacks a column of the fit's --where, which then cannot choose series."""
    condition = saved_condition(plan.restored)
    if condition is None:
        return []
    applied = {name.value for name in plan.condition.names()} if plan.condition else set()
    names = sorted({name.value for name in condition.names()} - applied)
    if not names:
        return []
    return [
        f"The model was fitted only to rows where {condition.span.excerpt}. The condition on "
        f"{join_words(names)} cannot be checked in this data, so the forecast assumes that it "
        "is met."
    ]


def _has_value(table: Table, name: str) -> Bools:
    if name in table.columns and name not in table.text_columns:
        is_missing: Bools = np.isnan(table.gather(partial(column_numbers, name), _STAGE))
        return ~is_missing
    return gather_codes(table, name) >= 0


def _require_same_spacing(history: History) -> None:
    """Refuse data whose rows are never one of the model's periods apart."""
    timeline = history.timeline
    steps = np.diff(timeline.ticks)[np.diff(history.series) == 0]
    if len(steps) > 1 and not (steps == 1).any():
        raise DataError(
            f"The model's period is {timeline.clock.period}, but no two values of "
            f"{history.time.name} in the data are one period apart.",
            hint="Give data with the same spacing as the data that the model was fitted to.",
        )


def _calendar_period(history: History, timeline: Timeline) -> Period | None:
    """Return the period by which times continue, or None if they are not evenly spaced."""
    times = history.times[timeline.order]
    same_series = np.diff(history.series) == 0
    period = timeline.clock.period
    if period == EACH_ROW:
        period = find_period(times, same_series, history.time.has_dates)
        if period and not (period.count_between(times)[same_series] == 1).all():
            return None
    if period and period.scale == "number" and period.step % 1:
        # Times such as 1960.917 are rounded, so the mean interval is more exact than any one.
        intervals = np.diff(times)[same_series & (np.diff(timeline.ticks) == 1)]
        if len(intervals):
            return period._replace(step=float(intervals.mean()))
    return period


def _windows(
    history: History, plan: RowsPlan, feedback: Feedback, ahead: int
) -> tuple[Windows, list[str]]:
    """Gather the rows to forecast, and return them with notes on the series that are left out."""
    calls = history.table.derived
    options = plan.restored.saved.options
    time = history.time.name
    if (
        time in plan.essential.categorical
        or time in plan.essential.values.keys() & history.table.text_columns
    ):
        raise UsageError(
            f"The model has a separate effect for each value of {time}, so it cannot forecast a "
            "new one.",
            hint=f"Use a trend instead. For seasons, use a term such as C(month({time}))."
            if history.time.form in ("date", "time")
            else "Use a trend instead, with a column that counts the periods.",
        )

    needed = source_offsets([*plan.essential.names, *plan.response.names], calls)
    others = [*plan.columns.required.names, *required_by_time(options).names]
    wanted = source_offsets([*others, *history.timeline.clock.units], calls)
    windows = make_windows(history, ahead, wanted, feedback.columns, options.by)
    return without_incomplete_series(windows, needed, plan.essential.may_be_missing)


def _predict_windows(
    windows: Windows, plan: RowsPlan, feedback: Feedback, level: float
) -> tuple[dict[str, Floats], Floats]:
    """Return the results for each future period, and the slope of the response in the state."""
    table = windows.as_table()
    plan.columns.derived.add_to(table, plan.restored.saved.options, None)
    predictor = plan.predictor(table, level)
    block = table.call_on_first_block(lambda block: block)
    future = np.arange(block.size).reshape(windows.times.shape)[:, windows.future]
    is_future = Node("name", feedback.state.span, IS_FUTURE)
    only_future = predictor.row_filter._replace(where=is_future)
    predictor = predictor._replace(row_filter=only_future)
    _require_predictable(predictor, block, table, windows, plan.restored)

    is_response_state = feedback.state.key == plan.restored.formula.response.expression.key
    if feedback.lags or not is_response_state:
        has_trend = _has_trend(windows, plan)
        results, slope = _feed_back(predictor, block, future, windows, feedback, has_trend)
        if is_response_state and not feedback.inverse:
            results = {name: results[name] for name in glossary.PREDICTIONS}
        return results, slope

    fields = (*glossary.PREDICTIONS, *glossary.BACK_TRANSFORMED)
    columns = [column[future] for column in predictor.predict(block)]
    return dict(zip(fields, columns, strict=False)), np.ones(future.shape)


def _has_trend(windows: Windows, plan: RowsPlan) -> bool:
    """Return whether a predictor is the time, its year, or a column that counts the periods."""
    time = windows.history.time.name
    values = plan.essential.values
    return (
        time in values or f"year({time})" in values or not values.keys().isdisjoint(windows.trends)
    )


def _require_predictable(
    predictor: Predictor, block: Block, table: Table, windows: Windows, restored: RestoredModel
) -> None:
    """Raise an error for the first future period with a new level or an undefined term."""
    try:
        outcome = predictor._replace(has_response=False).inspect(block)
        if isinstance(outcome, UnseenLevel):
            raise unseen_error(outcome, table, restored)
    except DataError as error:
        if error.place and error.place.line:  # It is a row of the windows, and not of the input.
            number, position = divmod(error.place.line - 1, windows.times.shape[1])
            period = windows.periods_text(number, np.arange(windows.times.shape[1]) == position)
            column = f"The forecast for {period} cannot be made"
            if error.place.column:
                column += f", because of {error.place.column}"
            error.message = f"{column}. {error.message}"
            error.place = None
            if not error.remedies:
                error.guidance = None  # That advice is for a fit.
        raise


def _feed_back(
    predictor: Predictor,
    block: Block,
    future: Ints,
    windows: Windows,
    feedback: Feedback,
    has_trend: bool,
) -> tuple[dict[str, Floats], Floats]:
    """Run the recursion, and return the results with the slope of the response in the state."""
    model = predictor.model
    groups = predictor.row_filter.groups.of_rows(block)
    groups = np.zeros(future.shape, np.intp) if groups is None else groups[future]
    if (groups != groups[:, :1]).any():
        template = "{} cannot feed forecasts back in a series that moves between the groups of {}."
        raise UsageError(
            Message(template, _AHEAD, Flag("--by")),
            hint="Fit one model with interactions instead.",
        )
    is_unseen = groups[:, :1] < 0
    groups = groups[:, 0].clip(min=0)

    weights = np.broadcast_to(predictor.weights(block), block.size)[future]
    recursion = Recursion(model, feedback, block, groups, windows.future, has_trend)
    paths = recursion.run(new_row_noise(model.row_sd[groups, None], weights))
    critical = predictor.critical[groups, None]
    state, _, _, state_low, state_high = _with_intervals(paths.state, critical)
    columns = [
        *_with_intervals(paths.response, critical),
        paths.extrapolated,
        *map(feedback.in_original_units, (state, state_low, state_high)),
    ]
    is_undefined = is_unseen | ~np.isfinite(state)
    fields = (*glossary.PREDICTIONS, *glossary.BACK_TRANSFORMED)
    results = {
        name: np.where(is_undefined | ~np.isfinite(column), np.nan, column)
        for name, column in zip(fields, columns, strict=True)
    }
    return results, paths.response_slope


def _with_intervals(estimate: Estimate, critical: Floats) -> list[Floats]:
    """Return the mean, and the limits of its confidence and prediction intervals."""
    mean = estimate.mean
    confidence = critical * np.sqrt(estimate.mean_variance)
    prediction = critical * np.sqrt(estimate.mean_variance + estimate.noise_variance)
    return [mean, mean - confidence, mean + confidence, mean - prediction, mean + prediction]


def _look_back(
    windows: Windows, predictor: Predictor, feedback: Feedback, response_slope: Floats
) -> tuple[Floats, list[Past]]:
    """Return the residual of every row of the input, and the past of the first few series."""
    history = windows.history
    model = predictor.model
    most_rows = Problem(predictor.row_filter, model.design).max_block_rows(model.extended)
    by_block = history.table.map(partial(_past_columns, predictor, feedback), _STAGE, most_rows)
    state, residuals = np.concatenate(list(by_block), axis=1)

    pasts = []
    for series, slopes in zip(
        windows.series[: limits.FORECAST_PLOTS], response_slope, strict=False
    ):
        first = np.searchsorted(history.series, series)
        rows = history.timeline.order[first : history.origins[series] + 1]
        # The fit is known in the original units only if the response has a constant slope.
        slope = slopes[0] if np.allclose(slopes, slopes[0], atol=0) else np.nan
        fitted = state[rows] - residuals[rows] / slope
        pasts.append(
            Past(
                history.times[rows],
                feedback.in_original_units(state[rows]),
                feedback.in_original_units(fitted),
            )
        )
    return residuals, pasts


def _past_columns(predictor: Predictor, feedback: Feedback, block: Block) -> Floats:
    """Return the state and the residual in each row of a block: (2, row)."""
    model = predictor.model
    columns = np.full((2, block.size), np.nan)
    # The state is known even in a row that lacks a predictor.
    rows = predictor.row_filter._replace(missing_value_rules=()).rows(block)
    if rows is not None:
        columns[0] = rows.scattered(state_in(rows, model, feedback))
    rows = predictor.row_filter.rows(block)
    if rows is not None:
        fitted = model.to_mean(model.linear(rows, model.evaluate(rows).matrix))
        residuals = model.design.response(rows) - fitted
        columns[1] = rows.scattered(np.where(model.design.undefined(rows), np.nan, residuals))
    return columns


def _autocorrelation_warnings(history: History, residuals: Floats, feedback: Feedback) -> list[str]:
    """Warn if each residual resembles the previous one, which the intervals assume it does not."""
    ordered = residuals[history.timeline.order]
    is_pair = (np.diff(history.timeline.ticks) == 1) & np.isfinite(np.diff(ordered))
    earlier = ordered[:-1][is_pair]
    later = ordered[1:][is_pair]
    correlation = (earlier @ later) / np.sqrt((earlier @ earlier) * (later @ later))
    if not correlation > max(_NOTABLE_AUTOCORRELATION, 3 / np.sqrt(is_pair.sum())):
        return []
    return [
        f"The model's errors in consecutive periods are correlated (autocorrelation "
        f"{correlation:.2f}), so the forecasts and their intervals may be unreliable. "
        f"Try adding {'another' if feedback.lags else 'a'} lag of the response to the model."
    ]


def _notes(
    windows: Windows, plan: RowsPlan, feedback: Feedback, results: Mapping[str, Floats]
) -> list[str]:
    """Say what the forecast assumes, and why any of its results are empty."""
    saved = plan.restored.saved
    history = windows.history
    notes = [
        f"{name} changes by {format_short(step)} in every period of the data, and the forecast "
        "continues that trend."
        for name, step in windows.counters.items()
        if not windows.has_row[:, windows.future].all()
    ]
    for name, (length, rise) in windows.cycles.items():
        pattern = f"rises by {rise}" if rise else "repeats"
        notes.append(
            f"{name} {pattern} every {length} periods in the data, and the forecast continues "
            "that pattern."
        )
    continued = {*feedback.columns, *windows.counters, *windows.cycles}
    given = _given_predictors(windows, plan, continued)
    if given:
        notes.append(
            f"The forecast treats the values of {join_words(given)} as known. Any error in them "
            "is not included in its intervals."
        )
    if np.isnan(windows.times[:, windows.future]).any():
        notes.append(
            f"The values of {history.time.name} are not evenly spaced, so the forecasts have no "
            "times. To give them times, add rows with an empty response to the end of the data."
        )
    last_times = windows.times[:, windows.n_past - 1]
    if last_times.min() < last_times.max():
        notes.append(
            "The series end at different times. Each is forecast from its own last response."
        )

    has_prediction = ~np.isnan(results["fitted"])
    n_without_weight = 0
    if saved.options.weights and not saved.effects:
        n_without_weight = int((has_prediction & np.isnan(results["pred_low"])).sum())
    notes += notes_on_intervals(saved, plan.has_weights, n_without_weight)
    if saved.effects:
        notes[-1] += " To get intervals, write each fixed effect as a term, such as C(firm)."
    return notes + notes_on_missing_predictions(int((~has_prediction).sum()), has_prediction.size)


def _given_predictors(windows: Windows, plan: RowsPlan, continued: Collection[str]) -> list[str]:
    """Name the columns whose future values come from the user's rows."""
    history = windows.history
    known = {*continued, history.time.name, *history.timeline.clock.units}
    known.update(plan.restored.saved.options.by)
    offsets = source_offsets(plan.essential.names, history.table.derived)
    return [name for name in offsets if name not in known and min(offsets[name]) < windows.ahead]
