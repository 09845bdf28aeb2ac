"""Charts of the fit: its curve and band, and each predictor's part in it."""

import numpy as np

from regcli.design.coding import Factor
from regcli.design.rows import Rows
from regcli.diagnostics.influence import Points, taken
from regcli.margins.averaging import Scenario
from regcli.margins.settings import absorbed_with, at_number, each_level, predictor_columns
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.report.plots.chart_rows import MOST_PANELS, Plotted, ends
from regcli.results import Chart, Series, group_label
from regcli.rounding import format_short, percent

MOST_LEVELS = 40
_CURVE_POINTS = 41  # each may be a sum over all rows
_JITTER = 0.18  # of the distance between levels

_MOST_SEGMENTS, _MOST_LINES = 40, 8


def effect_charts(plotted: Plotted) -> list[Chart]:
    factors = {factor.key for factor in plotted.fit.design.factors.values()}
    names = [n for n in predictor_columns(plotted.fit) if n in factors or n in plotted.ranges]
    names = [name for name in names if not absorbed_with(plotted.fit, [name])]
    shown = [name for name in names if name in predictor_columns(plotted.fit)[:MOST_PANELS]]
    charts = [(_means if name in factors else _effect_curve)(plotted, name) for name in shown]
    return _with_count(charts, len(names), "predictors")


def added_charts(plotted: Plotted) -> list[Chart]:
    """What the other columns leave of the response, against what they leave of each one."""
    fit, response, charts = plotted.fit, plotted.response, []
    for key in (key for key in plotted.sample if key.startswith("added:")):
        column_index = int(key.removeprefix("added:"))
        name, slope = (
            plotted.say(fit.design.coding.names[column_index]),
            fit.estimates.solution.coefficients.high[0, column_index],
        )
        series = [
            Series(kind, points[key], points["residual"] + slope * points[key])
            for kind, points in plotted.layers()
        ]
        span = ends(plotted.every[key])
        series.append(
            Series("line", span, slope * span, label=f"slope {format_short(float(slope))}")
        )
        labels = f"{name}, given the others", f"{response}, given the others"
        charts.append(
            Chart("added", f"Added-variable plot of {name}", *labels, series, plotted.caption)
        )
    return _with_count(charts, int(fit.estimates.df_model[0]), "coefficients")


def jittered(positions: Floats, points: Points) -> Floats:
    """The same for a row in every run: multiples of the golden ratio fill an interval evenly."""
    return positions + _JITTER * (2 * (points["row"] * (5**0.5 - 1) / 2 % 1) - 1)


def _effect_curve(plotted: Plotted, name: str) -> Chart:
    x = plotted.curve_points(name, plotted.ranges[name][0], _CURVE_POINTS)
    y, low, high = _adjusted(
        plotted, [Scenario([at_number(plotted.fit, name, own)]) for own in x.tolist()]
    )
    series = [
        Series(kind, own, np.interp(own, x, y) + points["residual"])
        for kind, points in plotted.layers()
        for own in [points[f"value:{name}"]]
        if _has_dots(plotted)
    ]
    series += [Series("band", x, low, high), Series("line", x, y, label="adjusted fit")]
    title = f"{plotted.response} along {plotted.say(name)}, with its {_level(plotted)} band"
    chart = Chart("effects", title, "", "", series, _caption(plotted, y))
    return plotted.of_response(plotted.along(chart, name))


def _means(plotted: Plotted, name: str) -> Chart:
    every = each_level(plotted.fit, name)
    levels = every[:MOST_LEVELS][::-1]
    mean, low, high = _adjusted(plotted, [Scenario([level]) for level in levels])
    place = np.full(len(plotted.fit.frame.table.levels[name]), -1)
    place[[level.code or 0 for level in levels]] = np.arange(len(levels))
    own = place[plotted.every[f"code:{name}"]]
    partial = np.where(own >= 0, mean[own] + plotted.every["residual"], np.nan)
    y = np.arange(len(levels), dtype=np.float64)
    series = [Series("intervals", low, y, high), Series("points", mean, y)]
    if _has_dots(plotted):
        series.insert(0, Series("faint", partial, jittered(own.astype(np.float64), plotted.every)))
    title = f"Mean {plotted.response} by {plotted.say(name)}, with {_level(plotted)} intervals"
    more = f" The first {len(levels)} of {len(every):,} levels." if len(every) > len(levels) else ""
    names = [plotted.say.level(name, level.shown) for level in levels]
    return Chart(
        "effects", title, plotted.response_label, "", series, _caption(plotted, mean) + more, names
    )


def _adjusted(plotted: Plotted, cases: list[Scenario]) -> tuple[Floats, Floats, Floats]:
    """The estimates and their bounds. One without an interval is its own."""
    found = plotted.answers.means(plotted.answers.averages(cases, roughly=True), _is_alone(plotted))
    mean, low, high = (found[name][0] for name in ("estimate", "conf_low", "conf_high"))
    return mean, np.where(np.isnan(low), mean, low), np.where(np.isnan(high), mean, high)


def _is_alone(plotted: Plotted) -> bool:
    return len(predictor_columns(plotted.fit)) == 1 and not plotted.fit.effects


def _has_dots(plotted: Plotted) -> bool:
    """With a link, a residual belongs to its own row's mean, and cannot be moved to another."""
    return not plotted.fit.traits.has_link


def _level(plotted: Plotted) -> str:
    return percent(plotted.record["level"], 6)


def _caption(plotted: Plotted, means: Floats) -> str:
    dots = "; dots add each row's residual" if _has_dots(plotted) else ""
    adjusted = "" if _is_alone(plotted) else f"Averaged over the other predictors{dots}."
    if np.isnan(means).any():
        adjusted += " It is blank where the data cannot identify it."
    return f"{adjusted} {plotted.caption}".strip()


def _with_count(charts: list[Chart], count: int, noun: str) -> list[Chart]:
    if charts and count > len(charts):
        more = f"Only the first {len(charts)} of {count:,} {noun} are plotted."
        charts[-1] = charts[-1]._replace(caption=f"{charts[-1].caption} {more}".strip())
    return charts


def fit_chart(plotted: Plotted) -> Chart:
    if is_one_way(plotted):
        return effect_charts(plotted)[0]._replace(name="fit")
    if not has_one_curve_a_level(plotted):
        return _observed_against_fitted(plotted)
    (name,), record, sample = plotted.ranges, plotted.record, plotted.sample
    model, response, x = plotted.answers.model, record["response"], sample[f"value:{name}"]
    series = plotted.faint(f"value:{name}", "observed")
    if len(x) <= _MOST_SEGMENTS:
        series.append(Series("segments", x, sample["observed"], sample["fitted"]))
    for factor in model.design.factors.values():
        series += _by_level(plotted, name, factor)
    if not model.design.factors:
        series.append(Series("points", x, sample["observed"]))
        series += _curve(plotted, name, plotted.ranges[name][0], {})
    means = {row["name"]: np.array([row["mean"]]) for row in record["variables"]}
    if plotted.fit.traits.has_link:
        series += [] if model.design.factors else plotted.binned(f"value:{name}", "observed")
    elif name in means:
        series.append(Series("marks", means[name], means[response], label="means"))
    band = f"the fit and its {percent(record['level'], 6)} band"
    title = f"{plotted.response} against {plotted.say(name)}: {band}"
    chart = Chart("fit", title, "", "", series, plotted.caption)
    return plotted.of_response(plotted.along(chart, name))


def is_one_way(plotted: Plotted) -> bool:
    formula = plotted.fit.design.formula
    only = formula.variables[0] if len(formula.variables) == 1 else None
    return only is not None and only.factor and only.column is not None and not formula.effects


def has_one_curve_a_level(plotted: Plotted) -> bool:
    """Whether the model is a function of one numeric column, and of at most one small factor."""
    design, numeric = plotted.fit.design, list(plotted.ranges)
    factors = list(design.factors.values())
    if len(numeric) != 1 or len(factors) > 1 or design.formula.effects:
        return False
    columns = {
        name.value for variable in design.formula.variables for name in variable.inner.names()
    }
    return (
        columns == {*numeric, *(factor.key for factor in factors)}
        and not any(numeric[0] in sides for sides in design.comparisons)
        and all(
            factor.key not in numeric and len(factor.labels) <= _MOST_LINES for factor in factors
        )
    )


def _observed_against_fitted(plotted: Plotted) -> Chart:
    response, diagonal = plotted.response_label, ends(plotted.every["fitted"])
    line = Series("line", diagonal, diagonal, label="observed = fitted")
    series = [*plotted.cloud("fitted", "observed"), line, *plotted.binned("fitted", "observed")]
    title = "Observed against fitted"
    return Chart("fit", title, f"Fitted {response}", response, series, plotted.caption)


def _by_level(plotted: Plotted, name: str, factor: Factor) -> list[Series]:
    series, x, codes = [], f"value:{name}", f"code:{factor.key}"
    for colour, label in enumerate(factor.labels):
        code = int(np.argmax(factor.position == colour))
        own, every = (taken(p, p[codes] == code) for p in (plotted.sample, plotted.every))
        series.append(Series("points", own[x], own["observed"], colour=colour))
        if len(every[x]):
            band, line = _curve(plotted, name, ends(every[x]), {factor.key: code})
            series.append(band._replace(colour=colour))
            series.append(
                line._replace(
                    colour=colour, label=group_label(plotted.say.group({factor.key: label}))
                )
            )
    return series


def _curve(
    plotted: Plotted, name: str, span: Floats, levels: dict[str, int]
) -> tuple[Series, Series]:
    model, level, x = (
        plotted.answers.model,
        plotted.record["level"],
        plotted.curve_points(name, span),
    )
    codes = {key: np.full(len(x), code) for key, code in levels.items()}
    rows = Rows(Segments.whole(len(x)), {name: x}, codes)
    linear, variance = model.linear_and_variance(rows, model.evaluate(rows).matrix)
    margin = np.nan_to_num(model.critical(level) * np.sqrt(variance))
    low, y, high = map(model.to_mean, (linear - margin, linear, linear + margin))
    return Series("band", x, low, high), Series("line", x, y, label="fit")
