"""The response with the fitted curve and its band, or else against the fitted values."""

import numpy as np

from regcli.accumulate.extremes import taken
from regcli.analyses.charts.effects import effect_charts
from regcli.analyses.charts.plotted import Plotted, ends
from regcli.design.coding import Factor
from regcli.design.rows import Rows
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.results.charts import Chart, Series
from regcli.results.records import group_label
from regcli.words.numbers import percent

_MOST_SEGMENTS, _MOST_LINES = 40, 8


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
    if "family" in record:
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
