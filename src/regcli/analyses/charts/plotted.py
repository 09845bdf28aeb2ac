"""The rows that a chart shows: all of them, or a sample and the footprint of the rest."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from regcli.accumulate.extremes import Points, joined
from regcli.accumulate.plot_points import Outline, PlotPoints
from regcli.design.slots import CONSTANT
from regcli.estimate.answers import Answers
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import predictor_columns
from regcli.formula.functions import INVERSES
from regcli.numeric.arrays import Floats
from regcli.results.charts import Chart, Series
from regcli.results.records import Results
from regcli.stats.influence import Scales, row_measures
from regcli.words.families import outcome_name
from regcli.words.origins import LOGS
from regcli.words.units import of_differences, with_unit

_MOST_BINS = 20
CURVE_POINTS = 121
MOST_PANELS = 9  # of one kind


def plot_points(draft: Fit, kinds: Sequence[str]) -> PlotPoints:
    """Charts show a fit without groups, which is group 0."""
    estimates, table = draft.estimates, draft.frame.table
    centre, spread = draft.estimator.spread_of_fit(draft)
    names = [*predictor_columns(draft)[:MOST_PANELS], *draft.frame.request.described]
    outline = Outline(
        centre=float(centre[0]),
        spread=float(spread[0]),
        mean_leverage=float(estimates.parameters[0] / estimates.nobs[0]),
        columns=[n for n in names if n in table.columns and n not in table.text_columns],
        keys=[name for name in names if name in table.levels],
        added=_added_directions(draft) if "added" in kinds else {},
    )
    return PlotPoints(table.rows, int(estimates.nobs[0]), outline)


def _added_directions(draft: Fit) -> dict[int, Floats]:
    """What the other columns leave of column j is X c / c[j], for c column j of inverse(X'WX)."""
    inverse, kept = draft.estimates.decomposition.inverse[0], draft.estimates.kept[0]
    slots = [slot for slot in np.flatnonzero(kept).tolist() if slot != CONSTANT][:MOST_PANELS]
    return {
        slot: (inverse @ inverse[slot] / (inverse[slot] @ inverse[slot]))[None] for slot in slots
    }


class Plotted:
    def __init__(self, fit: Fit, results: Results, points: PlotPoints) -> None:
        record = results.record()
        self.fit, self.record, self.ranges, self.say = fit, record, results.ranges, results.labels
        self.response = outcome_name(record | {"response": self.say(record["response"])})
        self.sample = self._measured(points.sample())
        self.footprint = self._measured(points.footprint()) if points.is_sampled else None
        self.every = joined([self.sample, self.footprint or self.sample])
        self.tails = self._unless_exact(points.tails * fit.residual_maker.scale[0])
        self.response_label = with_unit(self.response, self._unit(record["response"]))
        self.residual_label = "Weighted residual"
        if "family" in record:
            self.residual_label = "Pearson residual"
        elif "weights" not in record:
            self.residual_label = with_unit(
                "Residual", of_differences(self._unit(record["response"]))
            )
        self.sampled = self.caption = ""
        if points.is_sampled:
            self.sampled = f"A sample of {len(self.sample['row']):,} of {record['nobs']:,} rows"
            self.caption = f"{self.sampled}; faint dots mark where the rest lie, outliers and all."

    @cached_property
    def answers(self) -> Answers:
        return Answers(self.fit)

    def is_logged(self, name: str) -> bool:
        """Whether a column enters the model only through its log."""
        uses = [
            variable.inner
            for variable in self.fit.design.formula.variables
            if name in variable.names
        ]
        logged = (n.args[0].bare.span for use in uses for n in use.walk() if n.is_call(*LOGS))
        named = {node.span for use in uses for node in use.names() if node.value == name}
        return bool(named) and named <= set(logged)

    def along(self, chart: Chart, name: str) -> Chart:
        """With a column on the x axis: as dates, or on a log scale if the model takes its log."""
        kind = self.fit.frame.table.columns[name].kind
        if kind in ("date", "time"):
            return chart._replace(x_label=self.say(name), x_is_date=kind)
        return chart._replace(x_label=self.label(name), x_is_log=self.is_logged(name))

    def of_response(self, chart: Chart) -> Chart:
        """With the response on the y axis. A logged one is shown as itself, on a log scale."""
        node = self.fit.design.formula.response.node.bare
        if not node.is_call(*LOGS) or "family" in self.record:
            return chart._replace(y_label=self.response_label)
        back = INVERSES[node.value]
        series = [
            layer._replace(
                y=back(layer.y), other=None if layer.other is None else back(layer.other)
            )
            for layer in chart.series
        ]
        return chart._replace(series=series, y_label=self.label(node.args[0].label), y_is_log=True)

    def curve_points(self, name: str, span: Floats, count: int = CURVE_POINTS) -> Floats:
        return (np.geomspace if self.is_logged(name) else np.linspace)(span[0], span[1], count)

    def label(self, name: str) -> str:
        return with_unit(self.say(name), self._unit(name))

    def _unit(self, name: str) -> str | None:
        unit: str | None = self.record.get("units", {}).get(name)
        return unit

    def layers(self) -> list[tuple[str, Points]]:
        """The kinds of series that show the rows, each with its own."""
        return [*([("faint", self.footprint)] if self.footprint else []), ("points", self.sample)]

    def faint(self, x: str, y: str) -> list[Series]:
        return [Series("faint", self.footprint[x], self.footprint[y])] if self.footprint else []

    def cloud(self, x: str, y: str) -> list[Series]:
        return [*self.faint(x, y), Series("points", self.sample[x], self.sample[y])]

    def binned(self, x: str, y: str) -> list[Series]:
        """With --family: means in bins of equal counts, since rows of 0 and 1 show no pattern."""
        known = np.flatnonzero(np.isfinite(self.sample[x]))
        count = min(int(np.sqrt(len(known)) / 2), _MOST_BINS)
        if "family" not in self.record or count < 3:
            return []
        values = self.sample[x][known]
        edges = np.quantile(values, np.arange(1, count) / count)
        bins = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
        means = (np.bincount(bins, self.sample[own][known]) / np.bincount(bins) for own in (x, y))
        return [Series("marks", next(means), next(means), label="means in bins")]

    def _measured(self, points: Points) -> Points:
        found = (points[name] for name in ("observed", "residual", "pearson", "leverage"))
        measures = row_measures(Scales.of(self.fit.estimates), *found)
        return points | measures | {"pearson": self._unless_exact(points["pearson"])}

    def _unless_exact(self, residuals: Floats) -> Floats:
        return np.zeros_like(residuals) if self.fit.estimates.exact[0] else residuals


def ends(values: Floats) -> Floats:
    return np.array([values.min(), values.max()])
