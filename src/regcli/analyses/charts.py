"""The numbers behind each plot. The terminal, image files and the page all draw these."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from regcli.accumulate.extremes import Points, joined, taken
from regcli.accumulate.plot_points import TAIL, PlotPoints
from regcli.design.sample import Rows
from regcli.errors import counted
from regcli.estimate.fitting import Estimate
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.results.records import Chart, Record, Series, row_place
from regcli.sources.table import Block, Layer, Partition
from regcli.stats.distributions import t_critical
from regcli.stats.influence import Scales, row_measures
from regcli.words.numbers import percent, short

_CURVE_POINTS, _QQ_POINTS = 121, 400
_MOST_SEGMENTS, _MOST_LINES, _MOST_TERMS, _MOST_LABELS = 40, 8, 40, 3
_HISTOGRAM_REACH = 8  # robust standard deviations; beyond them a few rows would flatten the rest


def charts_of(estimate: Estimate, record: Record, kinds: Sequence[str]) -> list[Chart]:
    rows = _RowCharts(estimate, record, estimate.plotted) if estimate.plotted else None
    return [_coefficients(record) if kind == "coef" else getattr(rows, kind)() for kind in kinds]


def _coefficients(record: Record) -> Chart:
    rows = [row for row in record["coefficients"] if row["estimate"] is not None]
    slopes = [row for row in rows if row["term"] != "Intercept"] or rows
    caption = f"The first {_MOST_TERMS} of {len(slopes):,} terms." * (len(slopes) > _MOST_TERMS)
    shown = slopes[:_MOST_TERMS][::-1]
    estimate, low, high = (
        np.array([row["estimate"] if row[name] is None else row[name] for row in shown], np.float64)
        for name in ("estimate", "conf_low", "conf_high")
    )
    y = np.arange(len(shown), dtype=np.float64)
    series = [
        Series("guide", np.zeros(2), np.array([-0.5, max(len(shown), 1) - 0.5])),
        Series("intervals", low, y, high),
        Series("points", estimate, y),
    ]
    title = f"Estimates with {percent(record['level'], 6)} intervals"
    return Chart("coef", title, "Estimate", "", series, caption, [row["term"] for row in shown])


class _RowCharts:
    def __init__(self, estimate: Estimate, record: Record, plotted: PlotPoints) -> None:
        self.estimate, self.record, self.plotted = estimate, record, plotted
        self.sample = self.measured(plotted.sample())
        self.footprint = self.measured(plotted.footprint()) if plotted.is_sampled else None
        self.every = joined([self.sample, self.footprint or self.sample])
        self.tails = plotted.tails * estimate.fitted.scale[0] * (not estimate.fit.exact[0])
        self.residual = "Weighted residual" if "weights" in record else "Residual"
        self.sampled = self.caption = ""
        if plotted.is_sampled:
            self.sampled = f"A sample of {len(self.sample['row']):,} of {record['nobs']:,} rows"
            self.caption = f"{self.sampled}; faint dots mark where the rest lie, outliers and all."

    def measured(self, points: Points) -> Points:
        fit = self.estimate.fit
        found = (points[name] for name in ("observed", "residual", "pearson", "leverage"))
        pearson = points["pearson"] * (not fit.exact[0])
        return points | row_measures(Scales.of(fit), *found) | {"pearson": pearson}

    def cloud(self, x: str, y: str) -> list[Series]:
        faint = [Series("faint", self.footprint[x], self.footprint[y])] if self.footprint else []
        return [*faint, Series("points", self.sample[x], self.sample[y])]

    def fit(self) -> Chart:
        design, ranges, response = (
            self.estimate.design,
            self.estimate.ranges,
            self.record["response"],
        )
        assert ranges is not None
        factors = list(design.factors.values())
        columns = {name.value for v in design.formula.variables for name in v.inner.names()}
        drawable = len(ranges.names) == 1 and not design.formula.effects
        drawable &= columns == {*ranges.names, *(factor.key for factor in factors)}
        drawable &= not any(
            test for test in design.comparisons if ranges.names[:1] and ranges.names[0] in test
        )
        drawable &= all(f.key not in ranges.names and len(f.labels) <= _MOST_LINES for f in factors)
        if not drawable or len(factors) > 1:
            ends = _ends(self.every["fitted"])
            series = [
                *self.cloud("fitted", "observed"),
                Series("line", ends, ends, label="observed = fitted"),
            ]
            return Chart(
                "fit",
                "Observed against fitted",
                f"Fitted {response}",
                response,
                series,
                self.caption,
            )

        name, series = ranges.names[0], self.cloud("x", "observed")[:-1]
        if len(self.sample["x"]) <= _MOST_SEGMENTS:
            series.append(
                Series("segments", self.sample["x"], self.sample["observed"], self.sample["fitted"])
            )
        if factors:
            for colour, label in enumerate(factors[0].labels):
                code = int(np.argmax(factors[0].position == colour))
                own, every = (taken(p, p["code"] == code) for p in (self.sample, self.every))
                series.append(Series("points", own["x"], own["observed"], colour=colour))
                if len(every["x"]):
                    curve = self.curve(name, _ends(every["x"]), {factors[0].key: code})
                    series += [
                        layer._replace(
                            colour=colour, label=layer.label and f"{factors[0].key} = {label}"
                        )
                        for layer in curve
                    ]
        else:
            series += [
                self.cloud("x", "observed")[-1],
                *self.curve(name, np.r_[ranges.low[0], ranges.high[0]], {}),
            ]
        means = {row["name"]: row["mean"] for row in self.record["variables"]}
        if name in means:
            series.append(
                Series("marks", np.array([means[name]]), np.array([means[response]]), label="means")
            )
        title = (
            f"{response} against {name}: the fit and its {percent(self.record['level'], 6)} band"
        )
        kind = self.estimate.frame.table.columns[name].kind
        is_date = kind if kind in ("date", "time") else None
        return Chart("fit", title, name, response, series, self.caption, x_is_date=is_date)

    def curve(self, name: str, ends: Floats, codes: dict[str, int]) -> list[Series]:
        """The model on a grid of made-up rows."""
        fitted, x = self.estimate.fitted, np.linspace(ends[0], ends[1], _CURVE_POINTS)
        layer = Layer(
            (name,), x[None], codes={key: np.full(len(x), code) for key, code in codes.items()}
        )
        block = Block(Partition("", "row", 0, 0, len(x), {}), slice(0, len(x)), [layer])
        matrix = fitted.problem.evaluate(
            Rows(block, None, Segments.whole(len(x))), True, False
        ).matrix
        y = -matrix.extended_combine(fitted.residual_coefficients).high
        spread = matrix.quadratic(self.estimate.covariance.roots()[1], None)
        margin = np.nan_to_num(
            t_critical(self.record["level"], self.estimate.covariance.df) * np.sqrt(spread)
        )
        return [Series("band", x, y - margin, y + margin), Series("line", x, y, label="fit")]

    def residuals(self) -> Chart:
        zero = Series("guide", _ends(self.every["fitted"]), np.zeros(2))
        series, fitted = (
            [*self.cloud("fitted", "pearson"), zero],
            f"Fitted {self.record['response']}",
        )
        return Chart(
            "residuals",
            "Residuals against fitted values",
            fitted,
            self.residual,
            series,
            self.caption,
            side=self.bars(),
        )

    def bars(self) -> Series:
        """Each bar's left edge, its density and its right edge."""
        values = self.sample["pearson"]
        first, middle, third = np.quantile(values, [0.25, 0.5, 0.75])
        reach = _HISTOGRAM_REACH * (third - first) / 1.349 if len(values) > 2 * TAIL else 0
        low, high = self.tails[0], self.tails[-1]
        if reach:
            low, high = max(low, middle - reach), min(high, middle + reach)
        bins = int(np.clip(2 * len(values) ** (1 / 3), 5, 60))
        counts, edges = np.histogram(
            values, bins, (low, high) if high > low else (low - 1, high + 1)
        )
        return Series("bars", edges[:-1], counts / len(values) / np.diff(edges), edges[1:])

    def hist(self) -> Chart:
        bars, sigma = self.bars(), self.record["sigma"]
        assert bars.other is not None
        series, caption = [bars], f"{self.sampled}. " * bool(self.sampled)
        if sigma:
            x = np.linspace(
                min(bars.x[0], -3 * sigma), max(bars.other[-1], 3 * sigma), _CURVE_POINTS
            )
            series.append(
                Series("line", x, np.array(list(map(NormalDist(0, sigma).pdf, x))), label="normal")
            )
        beyond = self.tails[(self.tails < bars.x[0]) | (self.tails > bars.other[-1])]
        if len(beyond):
            farthest = short(float(beyond[np.abs(beyond).argmax()]))
            some = "at least " * (len(beyond) >= TAIL) + counted(len(beyond), "residual")
            caption += f"Beyond the bars: {some}, out to {farthest}."
        return Chart(
            "hist",
            "Distribution of the residuals",
            self.residual,
            "Density",
            series,
            caption.strip(),
        )

    def qq(self) -> Chart:
        """The tails have their exact ranks; the sample fills in between them."""
        count, values = self.record["nobs"], np.sort(self.sample["pearson"])
        shares = (np.arange(len(values)) + 0.5) / len(values)
        if self.sampled:
            ranks = np.r_[np.arange(TAIL), count - TAIL + np.arange(TAIL)] + 0.5
            inner = (
                (np.abs(shares - 0.5) < 0.5 - TAIL / count)
                & (values > self.tails[TAIL - 1])
                & (values < self.tails[TAIL])
            )
            shares = np.insert(ranks / count, TAIL, shares[inner])
            values = np.insert(self.tails, TAIL, values[inner])
        x = np.array(list(map(NormalDist().inv_cdf, shares)))
        y = values / (self.record["sigma"] or 1)
        steps = np.floor(np.c_[x / np.ptp(x), y / (np.ptp(y) or 1)] * _QQ_POINTS).sum(axis=1)
        shown = np.unique(steps, return_index=True)[1]
        series = [
            Series("points", x[shown], y[shown]),
            Series("line", _ends(x), _ends(x), label="normal"),
        ]
        caption = f"{self.sampled}, and the {TAIL} farthest on each side." * bool(self.sampled)
        return Chart(
            "qq",
            "Normal Q–Q plot of the residuals",
            "Normal quantile",
            f"{self.residual} / σ",
            series,
            caption,
        )

    def leverage(self) -> Chart:
        rows = [
            row for row in self.record["influential"][:_MOST_LABELS] if row["leverage"] is not None
        ]
        x, y = (
            np.array([row[name] or 0 for row in rows], np.float64)
            for name in ("leverage", "std_residual")
        )
        series = [
            *self.cloud("leverage", "std_residual"),
            Series(
                "guide", np.array([0, np.nanmax(self.every["leverage"], initial=0)]), np.zeros(2)
            ),
            Series("marks", x, y, texts=list(map(row_place, rows))),
        ]
        caption = (
            "The labelled rows have the largest Cook's distance."
            if rows
            else "Leverage is unknown here."
        )
        title, y_label = "Residuals against leverage", "Standardised residual"
        return Chart(
            "leverage", title, "Leverage", y_label, series, f"{caption} {self.caption}".strip()
        )


def _ends(values: Floats) -> Floats:
    return np.array([values.min(), values.max()])
