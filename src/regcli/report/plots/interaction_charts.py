"""Chart an interaction: the mean response along one predictor, for each value of another."""

from collections.abc import Collection, Iterator

import numpy as np

from regcli.diagnostics.influence import Points
from regcli.formula.terms import term_columns
from regcli.margins.scenarios import Scenario
from regcli.margins.settings import Setting, at_number, predictor_columns
from regcli.numeric.arrays import Bools
from regcli.report.plots.chart_rows import PlotData, code_field, value_field
from regcli.report.plots.coefficient_charts import Intervals, extent
from regcli.report.plots.fit_charts import (
    EFFECT_CURVE_POINTS,
    MAX_CURVES,
    effect_caption,
    has_partial_residuals,
    marginal_means,
    title_of_means,
)
from regcli.report.plots.predictor_values import column_levels, percentiles, value_label
from regcli.results import Chart, Series

MAX_AXIS_LEVELS = 12
_DODGE = 0.3  # The intervals of one level share this much of the distance between levels.


def interaction_charts(data: PlotData, names: Collection[str]) -> Iterator[tuple[set[str], Chart]]:
    """Yield the two columns and the chart of each interaction among some columns that has one."""
    seen = []
    for term in data.fit.design.formula.terms:
        columns = list(dict.fromkeys(term_columns(term)))
        pair = set(columns)
        if len(term) == len(columns) == 2 and pair <= set(names) and pair not in seen:
            seen.append(pair)
            chart = _interaction_chart(data, {name: column_levels(data, name) for name in columns})
            if chart is not None:
                yield pair, chart


def first_interaction_chart(data: PlotData, names: Collection[str]) -> Chart | None:
    """Return the chart of the first interaction among some columns that has one."""
    return next((chart for _, chart in interaction_charts(data, names)), None)


def _interaction_chart(data: PlotData, levels: dict[str, list[Setting]]) -> Chart | None:
    """Return None if the predictors have too many levels, or no mean is estimable."""
    # The predictor with more values goes on the axis, and a numeric one has the most.
    name, moderator = sorted(levels, key=lambda name: -(len(levels[name]) or np.inf))
    if len(levels[name]) > MAX_AXIS_LEVELS or len(levels[moderator]) > MAX_CURVES:
        return None

    moderator_values = levels[moderator] or percentiles(data, moderator, [10, 50, 90])
    if levels[name]:
        chart = _cell_means(data, levels[name], moderator_values)
    else:
        chart = _mean_curves(data, name, moderator_values, has_levels=bool(levels[moderator]))
    means = np.concatenate([series.y for series in chart.series if series.kind == "line"])
    if np.isnan(means).all():
        return None

    is_adjusted = len(predictor_columns(data.fit)) > 2 or bool(data.fit.effects)
    has_rows = not levels[name] and bool(levels[moderator]) and has_partial_residuals(data)
    caption = effect_caption(data, means, is_adjusted, has_rows)
    if not levels[moderator]:
        values = "its 10th, 50th and 90th percentiles"
        if len(moderator_values) < 3:  # Some percentiles were equal.
            values = "a low and a high value"
        caption = f"The lines show {data.labels(moderator)} at {values}. {caption}".strip()
    return data.with_response_on_y(chart._replace(caption=caption))


def _legend_label(data: PlotData, setting: Setting) -> str:
    return f"{data.labels(setting.name)} = {value_label(data, setting)}"


def _mean_curves(
    data: PlotData, name: str, moderator_values: list[Setting], has_levels: bool
) -> Chart:
    """Return a curve of the marginal mean along a numeric column, for each moderator value.

    If those values are levels, each curve spans only its own rows, and has their partial residuals.
    """
    x_field = value_field(name)
    series = []
    all_means = []
    for colour, value in enumerate(moderator_values):
        limits = data.ranges[name][0]
        if has_levels:
            level_x = data.shown_rows[x_field][_has_value(data.shown_rows, value)]
            limits = extent(level_x) if len(level_x) and np.ptp(level_x) > 0 else limits
        grid = data.curve_grid(name, limits, EFFECT_CURVE_POINTS)
        settings = [at_number(data.fit, name, number) for number in grid.tolist()]
        means = marginal_means(data, [Scenario([setting, value]) for setting in settings])
        all_means.append(means)

        if has_levels and has_partial_residuals(data):
            for kind, rows in data.row_layers():
                is_in_level = _has_value(rows, value)
                x = rows[x_field][is_in_level]
                y = np.interp(x, grid, means.estimate) + rows["residual"][is_in_level]
                series.append(Series(kind, x, y, colour=colour))
        label = _legend_label(data, value)
        series.append(Series("band", grid, means.low, means.high, colour=colour))
        series.append(Series("line", grid, means.estimate, label=label, colour=colour))

    phrase = f"vs {data.labels(name)} by {data.labels(moderator_values[0].name)}"
    title = title_of_means(data, phrase, _joined(all_means), "bands")
    chart = Chart("interaction", title, x_label="", y_label="", series=series)
    return data.with_column_on_x(chart, name)


def _has_value(rows: Points, level: Setting) -> Bools:
    """Flag the rows that have some level of a categorical or 0/1 column."""
    if level.number is None:
        return np.asarray(rows[code_field(level.name)] == level.code)
    return np.asarray(rows[value_field(level.name)] == level.number[0])


def _cell_means(data: PlotData, levels: list[Setting], moderator_values: list[Setting]) -> Chart:
    """Return the marginal means of a column's levels, joined by a line for each moderator value."""
    scenarios = [Scenario([level, value]) for value in moderator_values for level in levels]
    means = marginal_means(data, scenarios)
    n_lines = len(moderator_values)
    estimates, lows, highs = (values.reshape(n_lines, len(levels)) for values in means)

    # A level with no estimable mean gets no place on the axis.
    shown = np.flatnonzero(~np.isnan(estimates).all(axis=0))
    series = []
    for colour, value in enumerate(moderator_values):
        x = np.arange(len(shown), dtype=np.float64) + _DODGE * ((colour + 0.5) / n_lines - 0.5)
        y = estimates[colour, shown]
        series += [
            Series("line", x, y, label=_legend_label(data, value), colour=colour),
            Series("upright", x, lows[colour, shown], highs[colour, shown], colour=colour),
            Series("points", x, y, colour=colour),
        ]

    name = data.labels(levels[0].name)
    phrase = f"by {name} and {data.labels(moderator_values[0].name)}"
    return Chart(
        name="interaction",
        title=title_of_means(data, phrase, means, "intervals"),
        x_label=name,
        y_label="",
        series=series,
        x_names=[value_label(data, levels[index]) for index in shown],
    )


def _joined(parts: list[Intervals]) -> Intervals:
    return Intervals(*np.concatenate(parts, axis=1))
