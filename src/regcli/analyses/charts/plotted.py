"""The rows that a chart shows: all of them, or a sample and the footprint of the rest."""

from collections.abc import Mapping

import numpy as np

from regcli.accumulate.extremes import Points, joined
from regcli.accumulate.plot_points import Outline, PlotPoints
from regcli.analyses.ranges import numeric_columns
from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import Floats
from regcli.results.records import Record, Series
from regcli.stats.influence import Scales, row_measures
from regcli.stats.sums_of_squares import SumsOfSquares
from regcli.words.units import of_differences, with_unit

CURVE_POINTS = 121


def plot_points(draft: Fit) -> PlotPoints:
    """Charts show a fit without groups, which is group 0."""
    estimates = draft.estimates
    centre, spread = SumsOfSquares(estimates, draft.totals).of_fitted
    outline = Outline(
        centre=float(centre[0]),
        spread=float(spread[0]),
        mean_leverage=float(estimates.parameters[0] / estimates.nobs[0]),
        column=next(iter(numeric_columns(draft)), None),
        factor=next((factor.key for factor in draft.design.factors.values()), None),
    )
    return PlotPoints(draft.frame.table.rows, int(estimates.nobs[0]), outline)


class Plotted:
    def __init__(
        self, fit: Fit, record: Record, ranges: Mapping[str, Floats], points: PlotPoints
    ) -> None:
        self.fit, self.record, self.ranges = fit, record, ranges
        self.sample = self._measured(points.sample())
        self.footprint = self._measured(points.footprint()) if points.is_sampled else None
        self.every = joined([self.sample, self.footprint or self.sample])
        self.tails = self._unless_exact(points.tails * fit.residual_maker.scale[0])
        self.response_label = self.label(record["response"])
        self.residual_label = "Weighted residual"
        if "weights" not in record:
            self.residual_label = with_unit(
                "Residual", of_differences(self._unit(record["response"]))
            )
        self.sampled = self.caption = ""
        if points.is_sampled:
            self.sampled = f"A sample of {len(self.sample['row']):,} of {record['nobs']:,} rows"
            self.caption = f"{self.sampled}; faint dots mark where the rest lie, outliers and all."

    def label(self, name: str) -> str:
        return with_unit(name, self._unit(name))

    def _unit(self, name: str) -> str | None:
        unit: str | None = self.record.get("units", {}).get(name)
        return unit

    def faint(self, x: str, y: str) -> list[Series]:
        return [Series("faint", self.footprint[x], self.footprint[y])] if self.footprint else []

    def cloud(self, x: str, y: str) -> list[Series]:
        return [*self.faint(x, y), Series("points", self.sample[x], self.sample[y])]

    def _measured(self, points: Points) -> Points:
        found = (points[name] for name in ("observed", "residual", "pearson", "leverage"))
        measures = row_measures(Scales.of(self.fit.estimates), *found)
        return points | measures | {"pearson": self._unless_exact(points["pearson"])}

    def _unless_exact(self, residuals: Floats) -> Floats:
        return np.zeros_like(residuals) if self.fit.estimates.exact[0] else residuals


def ends(values: Floats) -> Floats:
    return np.array([values.min(), values.max()])
