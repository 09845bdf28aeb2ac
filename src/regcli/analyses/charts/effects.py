"""Each predictor's part in the fit: its adjusted curve or means, and its added-variable plot."""

import numpy as np

from regcli.accumulate.extremes import Points
from regcli.analyses.charts.plotted import MOST_PANELS, Plotted, ends
from regcli.estimate.cases import Case
from regcli.estimate.settings import absorbed_with, at_number, each_level, predictor_columns
from regcli.numeric.arrays import Floats
from regcli.results.charts import Chart, Series
from regcli.words.numbers import percent, short

MOST_LEVELS = 40
_CURVE_POINTS = 41  # each may be a sum over all rows
_JITTER = 0.18  # of the distance between levels


def effect_charts(plotted: Plotted) -> list[Chart]:
    factors = {factor.key for factor in plotted.fit.design.factors.values()}
    names = [n for n in predictor_columns(plotted.fit) if n in factors or n in plotted.ranges]
    names = [name for name in names if not absorbed_with(plotted.fit, [name])]
    shown = [name for name in names if name in predictor_columns(plotted.fit)[:MOST_PANELS]]
    charts = [(_means if name in factors else _curve)(plotted, name) for name in shown]
    return _with_count(charts, len(names), "predictors")


def added_charts(plotted: Plotted) -> list[Chart]:
    """What the other columns leave of the response, against what they leave of each one."""
    fit, response, charts = plotted.fit, plotted.response, []
    for key in (key for key in plotted.sample if key.startswith("added:")):
        slot = int(key.removeprefix("added:"))
        name, slope = (
            plotted.say(fit.design.coding.names[slot]),
            fit.estimates.solution.coefficients.high[0, slot],
        )
        series = [
            Series(kind, points[key], points["residual"] + slope * points[key])
            for kind, points in plotted.layers()
        ]
        span = ends(plotted.every[key])
        series.append(Series("line", span, slope * span, label=f"slope {short(float(slope))}"))
        labels = f"{name}, given the others", f"{response}, given the others"
        charts.append(
            Chart("added", f"Added-variable plot of {name}", *labels, series, plotted.caption)
        )
    return _with_count(charts, int(fit.estimates.df_model[0]), "coefficients")


def jittered(positions: Floats, points: Points) -> Floats:
    """The same for a row in every run: multiples of the golden ratio fill an interval evenly."""
    return positions + _JITTER * (2 * (points["row"] * (5**0.5 - 1) / 2 % 1) - 1)


def _curve(plotted: Plotted, name: str) -> Chart:
    x = plotted.curve_points(name, plotted.ranges[name][0], _CURVE_POINTS)
    y, low, high = _adjusted(
        plotted, [Case([at_number(plotted.fit, name, own)]) for own in x.tolist()]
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
    mean, low, high = _adjusted(plotted, [Case([level]) for level in levels])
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


def _adjusted(plotted: Plotted, cases: list[Case]) -> tuple[Floats, Floats, Floats]:
    """The estimates and their bounds. One without an interval is its own."""
    found = plotted.answers.means(plotted.answers.averages(cases, roughly=True), _is_alone(plotted))
    mean, low, high = (found[name][0] for name in ("estimate", "conf_low", "conf_high"))
    return mean, np.where(np.isnan(low), mean, low), np.where(np.isnan(high), mean, high)


def _is_alone(plotted: Plotted) -> bool:
    return len(predictor_columns(plotted.fit)) == 1 and not plotted.fit.effects


def _has_dots(plotted: Plotted) -> bool:
    """With a link, a residual belongs to its own row's mean, and cannot be moved to another."""
    return "family" not in plotted.record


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
