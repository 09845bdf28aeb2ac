"""Chart the fitted model: its curve, the effect of each predictor, and added-variable plots."""

import re
from collections.abc import Collection
from itertools import compress

import numpy as np

from regcli.design.coding import Factor
from regcli.design.rows import Rows
from regcli.glossary import INTERCEPT
from regcli.linalg.collinearity import format_linear_combination
from regcli.margins.scenarios import Scenario
from regcli.margins.settings import (
    absorbed_with,
    at_number,
    each_level,
    factor_of,
    predictor_columns,
)
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.report.document import NO_BREAK_SPACE
from regcli.report.plots.chart_rows import (
    MAX_LEVELS,
    PlotData,
    added_field,
    code_field,
    jittered,
    value_field,
)
from regcli.report.plots.coefficient_charts import MAX_PANELS, Intervals, append_to_caption, extent
from regcli.results import Chart, Series, group_label
from regcli.rounding import format_number, format_short, percent, rounded_near_one

EFFECT_CURVE_POINTS = 41  # There are few, because each may be an average over all rows.
_MAX_RESIDUAL_SEGMENTS = 40  # With more rows, none is joined to its fitted value.
MAX_CURVES = 8
_MAX_EQUATION_TERMS = 4
_DATE_UNITS = {"date": "days", "time": "seconds"}
_TIMES = f"{NO_BREAK_SPACE}×{NO_BREAK_SPACE}"
_UNBREAKABLE_EQUALS = f"{NO_BREAK_SPACE}={NO_BREAK_SPACE}"


def fit_chart(data: PlotData) -> Chart:
    """Return the data with the means or the curves of a model that one plot can show in full."""
    if is_one_way(data):
        (name,) = predictor_columns(data.fit)
        return effect_chart(data, name)._replace(name="fit")
    return _response_against_predictor(data)


def is_one_way(data: PlotData) -> bool:
    """Return whether the model's only predictor is a categorical column."""
    formula = data.fit.design.formula
    if len(formula.variables) != 1 or formula.fixed_effects:
        return False
    variable = formula.variables[0]
    return variable.is_factor and variable.column is not None


def has_one_curve_per_level(data: PlotData) -> bool:
    """Return whether the model is a function of one numeric column and at most one small factor."""
    design = data.fit.design
    factors = list(design.factors.values())
    if len(data.ranges) != 1 or len(factors) > 1 or design.formula.fixed_effects:
        return False

    (numeric_column,) = data.ranges
    if any(numeric_column in sides for sides in design.comparisons):
        return False
    for factor in factors:
        if factor.key == numeric_column or len(factor.labels) > MAX_CURVES:
            return False

    used_columns: set[str] = set()
    for variable in design.formula.variables:
        used_columns.update(node.value for node in variable.expression.names())
    return used_columns == {numeric_column} | {factor.key for factor in factors}


def observed_against_fitted(data: PlotData) -> Chart:
    """Return a scatter plot of the response against the fitted values."""
    diagonal = extent(data.shown_rows["fitted"])
    return Chart(
        name="fit",
        title="Observed vs fitted values",
        x_label=f"Fitted {data.response_label}",
        y_label=data.response_label,
        series=[
            *data.scatter("fitted", "observed"),
            Series("line", diagonal, diagonal, label="observed = fitted"),
            *data.binned_means("fitted", "observed"),
        ],
        caption=data.caption,
    )


def _response_against_predictor(data: PlotData) -> Chart:
    """Return a scatter plot against the only numeric predictor, with the fitted curves."""
    (name,) = data.ranges
    factors = list(data.averager.model.design.factors.values())
    x_field = value_field(name)
    x = data.sample[x_field]
    observed = data.sample["observed"]

    series = data.footprint_scatter(x_field, "observed")
    if len(x) <= _MAX_RESIDUAL_SEGMENTS:
        series.append(Series("segments", x, observed, data.sample["fitted"]))
    if factors:
        series += _series_per_level(data, name, factors[0])
    else:
        series.append(Series("points", x, observed))
        band, curve = _band_and_curve(data, name, data.ranges[name][0], level_codes={})
        series += [band, curve._replace(label=_equation(data, name))]
        if data.fit.traits.has_link:
            series += data.binned_means(x_field, "observed")
        elif data.fit.traits.predicts_mean:
            series += _lines_to_means(data, name)

    level = _confidence_level(data)
    bands = "bands" if factors else "band"
    response = data.labels(data.logged_response) if data.logged_response else data.response
    title = f"{response} vs {data.labels(name)}, with {level} confidence {bands}"
    chart = Chart("fit", title, x_label="", y_label="", series=series, caption=data.caption)
    return data.with_response_on_y(data.with_column_on_x(chart, name))


def _equation(data: PlotData, name: str) -> str:
    """Return the fitted equation and R², or only a name for the curve if the equation is long."""
    terms = [
        (row["estimate"], "" if row["term"] == INTERCEPT else data.labels(row["term"]))
        for row in data.record["coefficients"]
        if row["estimate"] is not None
    ]
    variables = data.fit.design.formula.variables
    # The coefficients of a spline or an orthogonal polynomial mean nothing without its basis.
    has_basis = any(variable.width > 1 for variable in variables)
    text = "fitted"
    if 0 < len(terms) <= _MAX_EQUATION_TERMS and not has_basis:
        right_side = format_linear_combination(terms, format_number, _TIMES)
        # A line may break only before a sign.
        right_side = re.sub(r"(^| )-", r"\1−", right_side)
        right_side = re.sub(r"( [+−]) ", rf"\1{NO_BREAK_SPACE}", right_side)
        right_side += "".join(f" + {offset}" for offset in data.record.get("offsets", []))
        text = f"{data.fit.traits.equation_side.format(data.response)} = {right_side}"
        if unit := _DATE_UNITS.get(data.fit.frame.table.columns[name].kind):
            text += f" (in {unit} since 1970)"

    r_squared = data.record.get("r_squared")
    if data.fit.traits.is_ordinary and r_squared is not None:
        text += f", R² = {rounded_near_one(r_squared, 3)}".replace(" = ", _UNBREAKABLE_EQUALS)
    return text


def _lines_to_means(data: PlotData, name: str) -> list[Series]:
    """Return lines from the axes to the means of a column and the response, if it is a term."""
    means = {row["name"]: row["mean"] for row in data.record["variables"]}
    if name not in means:
        return []
    mean_x = means[name]
    mean_y = means[data.record["response"]]
    x = np.array([data.ranges[name][0, 0], mean_x, mean_x])
    y = np.array([mean_y, mean_y, data.shown_rows["observed"].min()])
    return [Series("rule", x, y, label="means")]


def _series_per_level(data: PlotData, name: str, factor: Factor) -> list[Series]:
    """Return the points, the band and the curve of each level of a factor, in its own colour."""
    x_field = value_field(name)
    level_field = code_field(factor.key)
    series = []
    for level, level_label in enumerate(factor.labels):
        code = int(np.argmax(factor.level_of_code == level))
        in_level = data.sample[level_field] == code
        x = data.sample[x_field][in_level]
        series.append(Series("points", x, data.sample["observed"][in_level], colour=level))

        shown_x = data.shown_rows[x_field][data.shown_rows[level_field] == code]
        if len(shown_x):
            band, curve = _band_and_curve(data, name, extent(shown_x), {factor.key: code})
            label = group_label(data.labels.group({factor.key: level_label}))
            series.append(band._replace(colour=level))
            series.append(curve._replace(colour=level, label=label))
    return series


def _band_and_curve(
    data: PlotData, name: str, limits: Floats, level_codes: dict[str, int]
) -> tuple[Series, Series]:
    """Return the confidence band and the fitted mean along a column, with any factor fixed."""
    model = data.averager.model
    x = data.curve_grid(name, limits)
    codes = {column: np.full(len(x), code) for column, code in level_codes.items()}
    rows = Rows(Segments.whole(len(x)), {name: x}, codes)

    linear, variance = model.linear_and_variance(rows, model.evaluate(rows).matrix)
    margin = np.nan_to_num(model.critical_value(data.record["level"]) * np.sqrt(variance))
    band = Series("band", x, model.to_mean(linear - margin), model.to_mean(linear + margin))
    curve = Series("line", x, model.to_mean(linear), label="fitted")
    return band, curve


def all_effect_charts(data: PlotData, without: Collection[str]) -> list[Chart]:
    """Return the effect chart of each predictor apart from some, as far as there is room."""
    plottable = [name for name in plottable_predictors(data) if name not in without]
    collected = predictor_columns(data.fit)[:MAX_PANELS]
    charts = [effect_chart(data, name) for name in collected if name in plottable]
    return _note_omitted(charts, len(plottable), "predictors")


def plottable_predictors(data: PlotData) -> list[str]:
    """Return the predictors that can be set to other values without changing a fixed effect."""
    return [
        name
        for name in predictor_columns(data.fit)
        if (factor_of(data.fit, name) or name in data.ranges)
        and not absorbed_with(data.fit, [name])
    ]


def effect_chart(data: PlotData, name: str) -> Chart:
    """Return a chart of the mean response against one predictor, averaged over the others."""
    if factor_of(data.fit, name):
        return _categorical_effect(data, name)
    return _numeric_effect(data, name)


def _numeric_effect(data: PlotData, name: str) -> Chart:
    """Return a curve of the marginal mean along a numeric column, with partial residuals."""
    grid = data.curve_grid(name, data.ranges[name][0], EFFECT_CURVE_POINTS)
    scenarios = [Scenario([at_number(data.fit, name, value)]) for value in grid.tolist()]
    means = marginal_means(data, scenarios)

    series = []
    if has_partial_residuals(data):
        for kind, points in data.row_layers():
            x = points[value_field(name)]
            partial_residuals = np.interp(x, grid, means.estimate) + points["residual"]
            series.append(Series(kind, x, partial_residuals))
    series.append(Series("band", grid, means.low, means.high))
    series.append(
        Series("line", grid, means.estimate, label=f"predicted {data.fit.traits.estimand}")
    )

    title = title_of_means(data, f"vs {data.labels(name)}", means, "band")
    caption = _single_effect_caption(data, means.estimate)
    chart = Chart("effects", title, x_label="", y_label="", series=series, caption=caption)
    return data.with_response_on_y(data.with_column_on_x(chart, name))


def _categorical_effect(data: PlotData, name: str) -> Chart:
    """Return the marginal mean of each level of a categorical column, with partial residuals."""
    all_levels = each_level(data.fit, name)
    levels = all_levels[:MAX_LEVELS][::-1]  # The y axis runs upwards, and the first goes on top.
    all_means = marginal_means(data, [Scenario([level]) for level in levels])
    means = all_means
    is_estimable = ~np.isnan(means.estimate)
    if is_estimable.any():  # The other levels get no place on the axis.
        levels = list(compress(levels, is_estimable))
        means = Intervals(*(values[is_estimable] for values in means))

    series = []
    if has_partial_residuals(data):
        rows = data.shown_rows
        position_of_code = np.full(len(data.fit.frame.table.levels[name]), -1)
        position_of_code[[level.code or 0 for level in levels]] = np.arange(len(levels))
        positions = position_of_code[rows[code_field(name)]]
        partial_residuals = means.estimate[positions] + rows["residual"]
        partial_residuals[positions < 0] = np.nan  # These rows belong to levels that are not shown.
        jittered_positions = jittered(positions.astype(np.float64), rows)
        series.append(Series("faint", partial_residuals, jittered_positions))
    y = np.arange(len(levels), dtype=np.float64)
    series.append(Series("intervals", means.low, y, means.high))
    series.append(Series("points", means.estimate, y))

    caption = _single_effect_caption(data, all_means.estimate)
    if len(all_levels) > MAX_LEVELS:
        caption += f" Only the first {MAX_LEVELS} of {len(all_levels):,} levels are plotted."
    return Chart(
        name="effects",
        title=title_of_means(data, f"by {data.labels(name)}", means, "intervals", on_y=False),
        x_label=data.response_label,
        y_label=data.labels(name),
        series=series,
        caption=caption,
        y_names=[data.labels.level(name, level.shown) for level in levels],
    )


def marginal_means(data: PlotData, scenarios: list[Scenario]) -> Intervals:
    """Estimate the mean response in each scenario. A missing bound is replaced by the estimate."""
    averages = data.averager.averages(scenarios, roughly=True)
    inference = data.averager.means(averages, are_predictions=_has_single_predictor(data))
    estimate = inference["estimate"][0]
    low = inference["conf_low"][0]
    high = inference["conf_high"][0]
    return Intervals(
        estimate=estimate,
        low=np.where(np.isnan(low), estimate, low),
        high=np.where(np.isnan(high), estimate, high),
    )


def title_of_means(
    data: PlotData, predictor_phrase: str, means: Intervals, shape: str, on_y: bool = True
) -> str:
    """Return the title of a chart of means. `shape` names their confidence band or intervals.

    Means of log(y) that are on the y axis are transformed back, which makes them geometric means.
    """
    traits = data.fit.traits
    quantity = "Probability of" if traits.has_trials else traits.estimand.capitalize()
    title = f"{quantity} {data.response} {predictor_phrase}"
    if on_y and data.logged_response:
        quantity = "Geometric mean" if traits.predicts_mean else quantity
        title = f"{quantity} {data.labels(data.logged_response)} {predictor_phrase}"
    if not np.any(means.high > means.low):  # With fixed effects, means may have no intervals.
        return title
    return f"{title}, with {_confidence_level(data)} confidence {shape}"


def _single_effect_caption(data: PlotData, means: Floats) -> str:
    is_adjusted = not _has_single_predictor(data)
    return effect_caption(data, means, is_adjusted, has_rows=has_partial_residuals(data))


def effect_caption(data: PlotData, means: Floats, is_adjusted: bool, has_rows: bool) -> str:
    """Return the caption of a chart of means, which may be adjusted and may also show the rows."""
    sentences = []
    if is_adjusted:
        sentences.append(f"The {data.fit.traits.estimand}s are averaged over the other predictors.")
        if has_rows:
            sentences.append("The dots are the data, adjusted in the same way (partial residuals).")
    if np.isnan(means).any():
        sentences.append("Means that are not estimable are left out.")
    if has_rows and data.caption:
        sentences.append(data.caption)
    return " ".join(sentences)


def _has_single_predictor(data: PlotData) -> bool:
    return len(predictor_columns(data.fit)) == 1 and not data.fit.effects


def has_partial_residuals(data: PlotData) -> bool:
    """Return whether the residuals can be added to a marginal mean.

    With a link function, a residual belongs to its own row's mean and cannot be moved to another.
    """
    return not data.fit.traits.has_link


def added_variable_charts(data: PlotData) -> list[Chart]:
    """Return an added-variable plot for each coefficient other than the intercept."""
    charts = [_added_variable_chart(data, column_index) for column_index in data.added_columns]
    return _note_omitted(charts, int(data.fit.estimates.df_model[0]), "coefficients")


def _added_variable_chart(data: PlotData, column_index: int) -> Chart:
    """Plot the response against one design column, with the other columns regressed out of both.

    By the Frisch-Waugh-Lovell theorem, the response's residual on the other columns is e + b x.
    Here x is the column's residual on them, b is its coefficient and e is the fit's residual.
    """
    name = data.labels(data.fit.design.coding.names[column_index])
    slope = data.fit.estimates.solution.coefficients.high[0, column_index]
    x_field = added_field(column_index)

    series = []
    for kind, points in data.row_layers():
        x = points[x_field]
        series.append(Series(kind, x, points["residual"] + slope * x))
    limits = extent(data.shown_rows[x_field])
    label = f"slope {format_short(float(slope))}"
    series.append(Series("line", limits, slope * limits, label=label))
    return Chart(
        name="added",
        title=f"Added-variable plot of {name}",
        x_label=f"{name}, adjusted for the other terms",
        y_label=f"{data.response}, adjusted for the other terms",
        series=series,
        caption=data.caption,
    )


def _confidence_level(data: PlotData) -> str:
    return percent(data.record["level"], 6)


def _note_omitted(charts: list[Chart], n_possible: int, plural_noun: str) -> list[Chart]:
    """Say in the last chart's caption that there was no room for all the possible charts."""
    if charts and n_possible > len(charts):
        note = f"Only the first {len(charts)} of {n_possible:,} {plural_noun} are plotted."
        charts[-1] = append_to_caption(charts[-1], note)
    return charts
