"""Charts of the residuals: against the fit and the leverage, and their distribution."""

from statistics import NormalDist

import numpy as np

from regcli.errors import pluralize
from regcli.report.plots.chart_rows import CURVE_POINTS, TAIL, Plotted, ends
from regcli.report.plots.fit_charts import MOST_LEVELS, jittered
from regcli.results import Chart, Series, row_place
from regcli.rounding import format_short

_QQ_POINTS, _MOST_LABELS = 400, 3
_HISTOGRAM_REACH = 8  # robust standard deviations; beyond them a few rows would flatten the rest
_NORMAL_IQR = 1.349


def against_fitted(plotted: Plotted) -> Chart:
    zero = Series("guide", ends(plotted.every["fitted"]), np.zeros(2))
    return Chart(
        name="residuals",
        title="Residuals against fitted values",
        x_label=f"Fitted {plotted.response_label}",
        y_label=plotted.residual_label,
        series=[*plotted.cloud("fitted", "pearson"), zero, *plotted.binned("fitted", "pearson")],
        caption=plotted.caption,
        side=_bars(plotted) if plotted.fit.traits.has_additive_errors else None,
    )


def against_column(plotted: Plotted, name: str) -> Chart:
    title, table = f"Residuals against {plotted.say(name)}", plotted.fit.frame.table
    if name not in table.text_columns:
        values = plotted.every[f"value:{name}"]
        span = ends(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(2)
        series = [*plotted.cloud(f"value:{name}", "pearson"), Series("guide", span, np.zeros(2))]
        series += plotted.binned(f"value:{name}", "pearson")
        chart = Chart("residuals", title, "", plotted.residual_label, series, plotted.caption)
        return plotted.along(chart, name)
    codes = plotted.every[f"code:{name}"]
    every = np.unique(codes[codes >= 0])
    shown = every[:MOST_LEVELS][::-1]
    place = np.full(len(table.levels[name]) + 1, np.nan)
    place[shown] = np.arange(len(shown))
    series = [
        Series(kind, points["pearson"], jittered(place[points[f"code:{name}"]], points))
        for kind, points in plotted.layers()
    ]
    series.append(Series("guide", np.zeros(2), np.array([-0.5, max(len(shown), 1) - 0.5])))
    more = f"The first {len(shown)} levels. " if len(every) > len(shown) else ""
    names = [plotted.say.level(name, label) for label in table.levels[name].labels(shown)]
    return Chart(
        "residuals", title, plotted.residual_label, "", series, more + plotted.caption, names
    )


def histogram(plotted: Plotted) -> Chart:
    bars, sigma, tails = _bars(plotted), plotted.record["sigma"], plotted.tails
    assert bars.other is not None
    series, (low, high) = [bars], (bars.x[0], bars.other[-1])
    if sigma:
        x = np.linspace(min(low, -3 * sigma), max(high, 3 * sigma), CURVE_POINTS)
        density = np.array(list(map(NormalDist(0, sigma).pdf, x)))
        series.append(Series("line", x, density, label="normal"))
    sentences = [f"{plotted.sampled}."] if plotted.sampled else []
    if len(beyond := tails[(tails < low) | (tails > high)]):
        some = ("at least " if len(beyond) >= TAIL else "") + pluralize(len(beyond), "residual")
        farthest = format_short(float(beyond[np.abs(beyond).argmax()]))
        sentences.append(f"Beyond the bars: {some}, out to {farthest}.")
    title = "Distribution of the residuals"
    return Chart("hist", title, plotted.residual_label, "Density", series, " ".join(sentences))


def normal_quantiles(plotted: Plotted) -> Chart:
    """The tails have their exact ranks; the sample fills in between them."""
    count, tails, values = plotted.record["nobs"], plotted.tails, np.sort(plotted.sample["pearson"])
    shares, caption = (np.arange(len(values)) + 0.5) / len(values), ""
    if plotted.sampled:
        ranks = np.r_[np.arange(TAIL), count - TAIL + np.arange(TAIL)] + 0.5
        inner = np.abs(shares - 0.5) < 0.5 - TAIL / count
        inner &= (values > tails[TAIL - 1]) & (values < tails[TAIL])
        shares = np.insert(ranks / count, TAIL, shares[inner])
        values = np.insert(tails, TAIL, values[inner])
        caption = f"{plotted.sampled}, and the {TAIL} farthest on each side."
    x = np.array(list(map(NormalDist().inv_cdf, shares)))
    y = values / (plotted.record["sigma"] or 1)
    steps = np.floor(np.c_[x / np.ptp(x), y / (np.ptp(y) or 1)] * _QQ_POINTS).sum(axis=1)
    shown = np.unique(steps, return_index=True)[1]
    return Chart(
        name="qq",
        title="Normal Q–Q plot of the residuals",
        x_label="Normal quantile",
        y_label=f"{plotted.residual_label} / σ",
        series=[
            Series("points", x[shown], y[shown]),
            Series("line", ends(x), ends(x), label="normal"),
        ],
        caption=caption,
    )


def against_leverage(plotted: Plotted) -> Chart:
    rows = plotted.record["influential"][:_MOST_LABELS]
    rows = [row for row in rows if row["leverage"] is not None]
    x, y = (
        np.array([row[name] or 0 for row in rows], np.float64)
        for name in ("leverage", "std_residual")
    )
    highest = np.nanmax(plotted.every["leverage"], initial=0)
    labels = "The labelled rows have the largest Cook's distance."
    return Chart(
        name="leverage",
        title="Residuals against leverage",
        x_label="Leverage",
        y_label="Standardised residual",
        series=[
            *plotted.cloud("leverage", "std_residual"),
            Series("guide", np.array([0, highest]), np.zeros(2)),
            Series("marks", x, y, texts=list(map(row_place, rows))),
        ],
        caption=f"{labels if rows else 'Leverage is unknown here.'} {plotted.caption}".strip(),
    )


def _bars(plotted: Plotted) -> Series:
    """Each bar's left edge, its density and its right edge."""
    values, low, high = plotted.sample["pearson"], plotted.tails[0], plotted.tails[-1]
    first, middle, third = np.quantile(values, [0.25, 0.5, 0.75])
    if len(values) > 2 * TAIL and third > first:
        reach = _HISTOGRAM_REACH * (third - first) / _NORMAL_IQR
        low, high = max(low, middle - reach), min(high, middle + reach)
    bins = int(np.clip(2 * len(values) ** (1 / 3), 5, 60))
    counts, edges = np.histogram(values, bins, (low, high) if high > low else (low - 1, high + 1))
    return Series("bars", edges[:-1], counts / len(values) / np.diff(edges), edges[1:])
