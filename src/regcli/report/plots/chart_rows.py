"""The rows that a chart shows: all of them, or a seeded sample and the footprint of the rest.

A bounded picture of any number of rows: a seeded sample, the tails, and their footprint.

The footprint has one row for each occupied cell of a grid over residual, fitted value and
leverage. Every unusual row is laid on that grid, so a lone outlier is always in it.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.diagnostics.influence import (
    Points,
    Scales,
    count_of,
    describe_rows,
    joined,
    row_measures,
    taken,
)
from regcli.formula.expressions import INVERSES
from regcli.inference.hypotheses import LOGS
from regcli.inference.units import of_differences, with_unit
from regcli.linalg.problem import Residuals
from regcli.margins.averaging import Answers
from regcli.margins.settings import predictor_columns
from regcli.models.estimator import Fit
from regcli.models.traits import outcome_name
from regcli.numeric.arrays import Batches, Floats, Ints
from regcli.results import Chart, Results, Series

TAIL = 500
_SAMPLE, _SEED = 10_000, 1
_UNUSUAL = 3.0
_USUAL_ROWS = 400_000  # about this many of the others are enough to fill their cells
_CELLS_PER_UNIT = (28, 28, 3)

_MOST_BINS = 20
CURVE_POINTS = 121
MOST_PANELS = 9  # of one kind


class Outline(NamedTuple):
    centre: float  # of the fitted values
    spread: float
    mean_leverage: float
    columns: Sequence[str]  # to plot against
    keys: Sequence[str]
    added: Mapping[int, Floats]  # by slot: the combination that is what the others leave of it


class PlotPoints:
    def __init__(self, rows: int, used: int, outline: Outline) -> None:
        self.is_sampled = used > _SAMPLE
        chosen = _seeded_sample(rows, _SAMPLE * rows // used) if self.is_sampled else None
        self.measure = partial(_measure, chosen, max(used // _USUAL_ROWS, 1), outline)
        self.tails = np.zeros(0)  # the lowest and the highest unit residuals, in order
        self._sample: list[Points] = []
        self._footprint = Batches(_one_a_cell, count_of)

    def add(self, part: tuple[Points, Points, Floats]) -> None:
        sample, footprint, tails = part
        self._sample.append(sample)
        self._footprint.add(footprint)
        self.tails = _tails(np.concatenate([self.tails, tails]))

    def sample(self) -> Points:
        return joined(self._sample)

    def footprint(self) -> Points:
        return self._footprint.merged()


def _one_a_cell(parts: list[Points]) -> Points:
    points = joined(parts)
    return taken(points, np.unique(points["cell"], return_index=True)[1])


def _seeded_sample(rows: int, count: int) -> Ints:
    """One row from each of equal stretches, so that sorted input is covered evenly."""
    edges = np.arange(count + 1) * rows // count
    return np.random.default_rng(_SEED).integers(edges[:-1], edges[1:])


def _tails(values: Floats) -> Floats:
    ordered = np.sort(values)
    return ordered if len(values) <= 2 * TAIL else np.r_[ordered[:TAIL], ordered[-TAIL:]]


def _measure(
    chosen: Ints | None, stride: int, outline: Outline, residuals: Residuals
) -> tuple[Points, Points, Floats]:
    rows, start = residuals.rows, residuals.rows.block.start
    wanted = np.full(rows.block.size, chosen is None)
    if chosen is not None:
        wanted[chosen[slice(*np.searchsorted(chosen, [start, start + len(wanted)]))] - start] = True
    sample = np.flatnonzero(wanted if rows.index is None else wanted[rows.index])

    fitted = (residuals.linear - outline.centre) / outline.spread
    # Leverage counts only as far as the fitted value does not already imply it.
    axes = [residuals.unit, fitted, residuals.leverage / outline.mean_leverage / (1 + fitted**2)]
    laid = (np.abs(axes[0]) > _UNUSUAL) | (np.abs(axes[1]) > _UNUSUAL) | (axes[2] > _UNUSUAL)
    laid[-start % stride :: stride] = True
    at = np.flatnonzero(laid)
    cell = np.zeros(len(at), np.int64)
    for axis, fineness in zip(axes, _CELLS_PER_UNIT, strict=True):
        step = np.nan_to_num(np.arcsinh(axis[at]) * fineness).clip(-2000, 2000)
        cell = cell * 4096 + np.floor(step).astype(np.int64)
    cell, first = np.unique(cell, return_index=True)

    added = {
        column_index: residuals.working.matrix.combine(own)
        for column_index, own in outline.added.items()
    }

    def described(at: Ints) -> Points:
        points = describe_rows(residuals, at)
        points |= {f"value:{name}": rows.values(name)[at] for name in outline.columns}
        points |= {f"code:{key}": rows.codes(key)[at] for key in outline.keys}
        return points | {f"added:{column_index}": own[at] for column_index, own in added.items()}

    return described(sample), described(at[first]) | {"cell": cell}, _tails(residuals.unit)


def plot_points(draft: Fit, kinds: Sequence[str]) -> PlotPoints:
    """Charts show a fit without groups, which is group 0."""
    estimates, table = draft.estimates, draft.frame.table
    centre, spread = draft.estimator.linear_predictor_moments(draft)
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
    column_indices = [
        column_index for column_index in np.flatnonzero(kept).tolist() if column_index != CONSTANT
    ][:MOST_PANELS]
    return {
        column_index: (
            inverse @ inverse[column_index] / (inverse[column_index] @ inverse[column_index])
        )[None]
        for column_index in column_indices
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
        if not fit.traits.has_additive_errors:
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
        if not node.is_call(*LOGS) or self.fit.traits.has_link:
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
        if self.fit.traits.has_additive_errors or count < 3:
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
