"""The response with the fitted curve and its band, or else against the fitted values."""

import numpy as np

from regcli.accumulate.extremes import taken
from regcli.analyses.charts.plotted import CURVE_POINTS, Plotted, ends
from regcli.design.coding import Factor
from regcli.design.rows import Rows
from regcli.estimate.model import Model
from regcli.estimate.saving import model_of
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.results.records import Chart, Series
from regcli.words.numbers import percent

_MOST_SEGMENTS, _MOST_LINES = 40, 8


def fit_chart(plotted: Plotted) -> Chart:
    if not _has_one_curve_a_level(plotted):
        return _observed_against_fitted(plotted)
    (name,), record, sample = plotted.ranges, plotted.record, plotted.sample
    model, response = model_of(plotted.fit, plotted.ranges), record["response"]
    series = plotted.faint("x", "observed")
    if len(sample["x"]) <= _MOST_SEGMENTS:
        series.append(Series("segments", sample["x"], sample["observed"], sample["fitted"]))
    for factor in model.design.factors.values():
        series += _by_level(plotted, model, name, factor)
    if not model.design.factors:
        series.append(Series("points", sample["x"], sample["observed"]))
        series += _curve(model, record["level"], name, plotted.ranges[name][0], {})
    means = {row["name"]: np.array([row["mean"]]) for row in record["variables"]}
    if name in means:
        series.append(Series("marks", means[name], means[response], label="means"))
    title = f"{response} against {name}: the fit and its {percent(record['level'], 6)} band"
    kind = plotted.fit.frame.table.columns[name].kind
    x_is_date = kind if kind in ("date", "time") else None
    labels = name if x_is_date else plotted.label(name), plotted.response_label
    return Chart("fit", title, *labels, series, plotted.caption, x_is_date=x_is_date)


def _has_one_curve_a_level(plotted: Plotted) -> bool:
    """Whether the model is a function of one numeric column, and of at most one small factor."""
    design, numeric = plotted.fit.design, list(plotted.ranges)
    factors = list(design.factors.values())
    if len(numeric) != 1 or len(factors) > 1 or design.formula.effects:
        return False
    columns = {name.value for own in design.formula.variables for name in own.inner.names()}
    return (
        columns == {*numeric, *(factor.key for factor in factors)}
        and not any(numeric[0] in sides for sides in design.comparisons)
        and all(own.key not in numeric and len(own.labels) <= _MOST_LINES for own in factors)
    )


def _observed_against_fitted(plotted: Plotted) -> Chart:
    response, diagonal = plotted.response_label, ends(plotted.every["fitted"])
    line = Series("line", diagonal, diagonal, label="observed = fitted")
    series = [*plotted.cloud("fitted", "observed"), line]
    title = "Observed against fitted"
    return Chart("fit", title, f"Fitted {response}", response, series, plotted.caption)


def _by_level(plotted: Plotted, model: Model, name: str, factor: Factor) -> list[Series]:
    series = []
    for colour, label in enumerate(factor.labels):
        code = int(np.argmax(factor.position == colour))
        own, every = (taken(p, p["code"] == code) for p in (plotted.sample, plotted.every))
        series.append(Series("points", own["x"], own["observed"], colour=colour))
        if len(every["x"]):
            level, span = plotted.record["level"], ends(every["x"])
            band, line = _curve(model, level, name, span, {factor.key: code})
            series.append(band._replace(colour=colour))
            series.append(line._replace(colour=colour, label=f"{factor.key} = {label}"))
    return series


def _curve(
    model: Model, level: float, name: str, span: Floats, levels: dict[str, int]
) -> tuple[Series, Series]:
    x = np.linspace(span[0], span[1], CURVE_POINTS)
    codes = {key: np.full(len(x), code) for key, code in levels.items()}
    rows = Rows(Segments.whole(len(x)), {name: x}, codes)
    y, variance = model.mean_and_variance(rows, model.evaluate(rows).matrix)
    margin = np.nan_to_num(model.critical(level) * np.sqrt(variance))
    return Series("band", x, y - margin, y + margin), Series("line", x, y, label="fit")
