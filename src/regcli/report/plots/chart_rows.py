"""Choose the rows that charts show, so that a chart of any number of rows has a bounded size.

Small data is shown in full. Large data is represented by three sets of rows:

- The *sample* is a random sample with a fixed seed.
- The *footprint* has one row for each occupied cell of a grid over the residual, the fitted value
  and the leverage. Every unusual row is placed on that grid, so a lone outlier is always shown.
- The *tails* are the lowest and the highest residuals.

`RowCollector` gathers these in the residual pass, and `PlotData` offers them to the charts.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.design.rows import UsedRows
from regcli.diagnostics.influence import (
    Points,
    ResidualScales,
    concatenate_points,
    count_points,
    points_of_rows,
    row_measures,
    select_points,
)
from regcli.formula.expressions import INVERSES
from regcli.inference.hypotheses import LOG_FUNCTIONS
from regcli.inference.units import difference_unit, with_unit
from regcli.linalg.problem import Residuals
from regcli.margins.averaging import Averager
from regcli.margins.settings import predictor_columns
from regcli.models.estimator import Fit
from regcli.models.traits import outcome_name
from regcli.numeric.arrays import BatchMerger, Floats, Ints
from regcli.report.plots.coefficient_charts import MAX_PANELS
from regcli.report.plots.ticks import are_whole
from regcli.results import Chart, Results, Series

TAIL_SIZE = 500  # the number of residuals kept at each end
CURVE_POINTS = 121
MAX_LEVELS = 40  # on one axis
MAX_COMPARED = 20  # the most effect sizes in one chart
MAIN_CHART = "main"  # the kind of chart that best shows the model's finding

_SAMPLE_SIZE = 10_000
_SAMPLE_SEED = 1

_UNUSUAL_THRESHOLD = 3.0  # on any axis of the footprint's grid
_ORDINARY_ROWS = 400_000  # About this many of the other rows are enough to fill their cells.
_CELLS_PER_UNIT = (28, 28, 3)  # along the residual, the fitted value and the leverage

_MIN_BINS = 3
_MAX_BINS = 20
_STEP_WIDTH = 0.04  # of the line at a bin's mean, as a share of the axis
_LOG_SCALE = " (log scale)"
_JITTER = 0.18  # as a share of the distance between levels


def value_field(name: str) -> str:
    """Return the field of `Points` that holds the values of a numeric column."""
    return f"value:{name}"


def code_field(name: str) -> str:
    """Return the field of `Points` that holds the level codes of a categorical column."""
    return f"code:{name}"


def added_field(column_index: int) -> str:
    """Return the field of `Points` that holds a design column's residuals on the other columns."""
    return f"added:{column_index}"


class _CollectionPlan(NamedTuple):
    """What a worker needs to know to choose and describe the rows of a block."""

    sample_positions: Ints | None  # sorted positions in the table, or None for all rows
    grid_stride: int  # One ordinary row in this many is placed on the grid.
    fitted_centre: float  # on the scale of the linear predictor
    fitted_scale: float
    mean_leverage: float
    numeric_columns: Sequence[str]
    categorical_columns: Sequence[str]
    added_combinations: Mapping[int, Floats]  # See `_added_variable_combinations`.


class _BlockRows(NamedTuple):
    """One block's contribution to the sample, the footprint and the tails."""

    sample: Points
    footprint: Points
    tails: Floats


class RowCollector:
    """Collects the sample, the footprint and the tails of a fit without groups.

    Attributes
    ----------
    is_sampled
        Whether there are too many rows to show them all.
    added_columns
        The indices of the design columns that get an added-variable plot.
    tails
        The lowest and the highest scaled Pearson residuals, in ascending order.
    """

    def __init__(self, draft: Fit, kinds: Sequence[str]) -> None:
        plan = _plan_collection(draft, kinds)
        self.measure = partial(_collect_block, plan)
        self.is_sampled = plan.sample_positions is not None
        self.added_columns = list(plan.added_combinations)
        self.tails = np.zeros(0)
        self._sample_parts: list[Points] = []
        self._footprint = BatchMerger(_one_row_per_cell, count_points)

    def add(self, part: _BlockRows) -> None:
        self._sample_parts.append(part.sample)
        self._footprint.add(part.footprint)
        self.tails = _tails(np.concatenate([self.tails, part.tails]))

    def sample(self) -> Points:
        """Return the sampled rows, which are all the rows if the data is small."""
        return concatenate_points(self._sample_parts)

    def footprint(self) -> Points:
        """Return one row for each occupied cell of the grid."""
        return self._footprint.merged()


def _plan_collection(draft: Fit, kinds: Sequence[str]) -> _CollectionPlan:
    """Decide which rows and columns to keep. A fit without groups is group 0 of each array."""
    table = draft.frame.table
    estimates = draft.estimates
    n_used = int(estimates.nobs[0])

    sample_positions = None
    if n_used > _SAMPLE_SIZE:
        # Some of the table's rows are not in the fit, so proportionally more are drawn.
        sample_positions = _stratified_sample(table.n_rows, _SAMPLE_SIZE * table.n_rows // n_used)

    centre, scale = draft.estimator.linear_predictor_moments(draft)
    names = [*predictor_columns(draft)[:MAX_COMPARED], *draft.frame.request.extra_columns]
    needs_added = "added" in kinds or (MAIN_CHART in kinds and estimates.df_model[0] == 1)
    return _CollectionPlan(
        sample_positions=sample_positions,
        grid_stride=max(n_used // _ORDINARY_ROWS, 1),
        fitted_centre=float(centre[0]),
        fitted_scale=float(scale[0]),
        mean_leverage=float(estimates.parameters[0] / estimates.nobs[0]),
        numeric_columns=[
            name for name in names if name in table.columns and name not in table.text_columns
        ],
        categorical_columns=[name for name in names if name in table.levels],
        added_combinations=_added_variable_combinations(draft) if needs_added else {},
    )


def _stratified_sample(n_rows: int, size: int) -> Ints:
    """Draw one row from each of `size` equal ranges, so that sorted input is covered evenly."""
    edges = np.arange(size + 1) * n_rows // size
    return np.random.default_rng(_SAMPLE_SEED).integers(edges[:-1], edges[1:])


def _added_variable_combinations(draft: Fit) -> dict[int, Floats]:
    """Return, by column index, the combination of columns that gives its residual on the others.

    The residual of column j is X c / c[j], where c is column j of (X'WX)⁻¹. Each combination
    c / c[j] has the shape (1, column).
    """
    root = draft.estimates.decomposition.inverse[0]  # (X'WX)⁻¹ = root root'
    kept_columns = np.flatnonzero(draft.estimates.kept[0]).tolist()
    slope_columns = [index for index in kept_columns if index != CONSTANT]

    combinations = {}
    for index in slope_columns[:MAX_PANELS]:
        combination = root @ root[index] / (root[index] @ root[index])
        combinations[index] = combination[None]
    return combinations


def _collect_block(plan: _CollectionPlan, residuals: Residuals) -> _BlockRows:
    """Choose and describe the rows of one block. This runs on a worker."""
    rows = residuals.rows
    sample_rows = _sampled_rows(rows, plan.sample_positions)
    footprint_rows, cells = _footprint_rows(plan, residuals)

    column_residuals = {}
    for column_index, combination in plan.added_combinations.items():
        column_residuals[column_index] = residuals.working.matrix.times_in_doubles(combination)

    def describe(indices: Ints) -> Points:
        points = points_of_rows(residuals, indices)
        for name in plan.numeric_columns:
            points[value_field(name)] = rows.values(name)[indices]
        for name in plan.categorical_columns:
            points[code_field(name)] = rows.codes(name)[indices]
        for column_index, values in column_residuals.items():
            points[added_field(column_index)] = values[indices]
        return points

    return _BlockRows(
        sample=describe(sample_rows),
        footprint=describe(footprint_rows) | {"cell": cells},
        tails=_tails(residuals.scaled_pearson),
    )


def _sampled_rows(rows: UsedRows, sample_positions: Ints | None) -> Ints:
    """Return the indices, among a block's rows that are in the fit, of those in the sample."""
    block = rows.block
    if sample_positions is None:
        in_sample = np.ones(block.size, bool)
    else:
        first, last = np.searchsorted(sample_positions, [block.start, block.start + block.size])
        in_sample = np.zeros(block.size, bool)
        in_sample[sample_positions[first:last] - block.start] = True
    if rows.index is not None:
        in_sample = in_sample[rows.index]
    return np.flatnonzero(in_sample)


def _footprint_rows(plan: _CollectionPlan, residuals: Residuals) -> tuple[Ints, Ints]:
    """Return the first row of each grid cell that a block occupies, and the ids of those cells."""
    residual = residuals.scaled_pearson
    fitted = (residuals.linear - plan.fitted_centre) / plan.fitted_scale
    # Leverage counts only as far as the fitted value does not already imply it.
    leverage = residuals.leverage / plan.mean_leverage / (1 + fitted**2)

    on_grid = np.abs(residual) > _UNUSUAL_THRESHOLD
    on_grid |= np.abs(fitted) > _UNUSUAL_THRESHOLD
    on_grid |= leverage > _UNUSUAL_THRESHOLD
    first_ordinary = -residuals.rows.block.start % plan.grid_stride
    on_grid[first_ordinary :: plan.grid_stride] = True
    candidates = np.flatnonzero(on_grid)

    # The arcsinh makes cells larger far from the centre. Each coordinate takes 12 bits of the id.
    cells = np.zeros(len(candidates), np.int64)
    for axis, cells_per_unit in zip((residual, fitted, leverage), _CELLS_PER_UNIT, strict=True):
        coordinate = np.nan_to_num(np.arcsinh(axis[candidates]) * cells_per_unit).clip(-2000, 2000)
        cells = cells * 4096 + np.floor(coordinate).astype(np.int64)
    occupied_cells, first_in_cell = np.unique(cells, return_index=True)
    return candidates[first_in_cell], occupied_cells


def _one_row_per_cell(parts: list[Points]) -> Points:
    points = concatenate_points(parts)
    _, first_in_cell = np.unique(points["cell"], return_index=True)
    return select_points(points, first_in_cell)


def _tails(values: Floats) -> Floats:
    """Return the lowest and the highest `TAIL_SIZE` values, in ascending order."""
    ordered = np.sort(values)
    if len(ordered) <= 2 * TAIL_SIZE:
        return ordered
    return np.concatenate([ordered[:TAIL_SIZE], ordered[-TAIL_SIZE:]])


class PlotData:
    """The rows, the labels and the axis conventions that all charts of a fit share.

    Attributes
    ----------
    ranges
        The minimum and maximum of each numeric predictor, of shape (1, 2).
    sample
        The sampled rows, which are all the rows if the data is small.
    footprint
        The rows of the footprint, or None if the data is small.
    shown_rows
        The sample followed by the footprint. Without one it holds the sample twice.
    tails
        The lowest and the highest Pearson residuals, in ascending order.
    response
        The name of the response. `response_label` adds its unit.
    sample_note
        A sentence without its full stop, which gives the size of the sample. It is empty if the
        data is small.
    caption
        The caption of a chart that shows both the sample and the footprint.
    """

    def __init__(self, fit: Fit, results: Results, collector: RowCollector) -> None:
        self.fit = fit
        self.record = results.record()
        self.ranges = results.ranges
        self.labels = results.labels
        self.added_columns = collector.added_columns

        self.sample = self._with_diagnostics(collector.sample())
        self.footprint: Points | None = None
        self.sample_note = ""
        self.caption = ""
        if collector.is_sampled:
            self.footprint = self._with_diagnostics(collector.footprint())
            n_rows = self.record["nobs"]
            n_sampled = count_points(self.sample)
            self.sample_note = f"The plot shows a random sample of {n_sampled:,} of {n_rows:,} rows"
            self.caption = (
                f"{self.sample_note}. Faint dots show where the other rows lie, including outliers."
            )
        self.shown_rows = concatenate_points([self.sample, self.footprint or self.sample])
        self.tails = self._zero_if_exact(collector.tails * fit.residual_maker.scale[0])

        response = self.record["response"]
        self.response = outcome_name(self.record | {"response": self.labels(response)})
        self.response_label = with_unit(self.response, self._unit(response))

    @cached_property
    def averager(self) -> Averager:
        """The calculator of the fit's marginal means."""
        return Averager(self.fit)

    @property
    def residual_label(self) -> str:
        """The label of an axis of Pearson residuals."""
        if self.fit.traits.family:
            return "Pearson residual"
        if "weights" in self.record:
            return "Weighted residual"
        return with_unit("Residual", difference_unit(self._unit(self.record["response"])))

    def row_layers(self) -> list[tuple[str, Points]]:
        """Return the footprint, if there is one, and the sample, each with its kind of series."""
        if self.footprint:
            return [("faint", self.footprint), ("points", self.sample)]
        return [("points", self.sample)]

    def scatter(self, x_field: str, y_field: str) -> list[Series]:
        """Return the series that plot one field of the rows against another."""
        return [Series(kind, rows[x_field], rows[y_field]) for kind, rows in self.row_layers()]

    def footprint_scatter(self, x_field: str, y_field: str) -> list[Series]:
        """Return the series for the footprint alone, if there is one."""
        if not self.footprint:
            return []
        return [Series("faint", self.footprint[x_field], self.footprint[y_field])]

    def binned_means(self, x_field: str, y_field: str) -> list[Series]:
        """Return a series of the means in bins of equal counts, if the model is a GLM.

        A scatter of responses that are all 0 or 1 shows no pattern without them.
        """
        is_known = np.isfinite(self.sample[x_field])
        x = self.sample[x_field][is_known]
        y = self.sample[y_field][is_known]
        n_bins = min(int(np.sqrt(len(x)) / 2), _MAX_BINS)
        if not self.fit.traits.family or n_bins < _MIN_BINS:
            return []

        edges = np.quantile(x, np.arange(1, n_bins) / n_bins)
        # Ties can leave a bin empty, so the occupied bins are numbered afresh.
        _, bins = np.unique(np.searchsorted(edges, x), return_inverse=True)
        counts = np.bincount(bins)
        mean_x = np.bincount(bins, x) / counts
        mean_y = np.bincount(bins, y) / counts
        ends = np.add.outer(mean_x, np.ptp(x) * np.array([-0.5, 0.5]) * _STEP_WIDTH)
        ends = ends.ravel().clip(x.min(), x.max())
        return [Series("steps", ends, mean_y.repeat(2), label="binned means")]

    def curve_grid(self, name: str, limits: Floats, count: int = CURVE_POINTS) -> Floats:
        """Return values of a column between two limits, evenly spaced on the column's axis."""
        if self._is_logged(name):
            return np.geomspace(limits[0], limits[1], count)
        return np.linspace(limits[0], limits[1], count)

    def with_column_on_x(self, chart: Chart, name: str) -> Chart:
        """Label the x axis for a column, and use dates or a log scale where they suit it."""
        kind = self.fit.frame.table.columns[name].kind
        if kind in ("date", "time"):
            return chart._replace(x_label=self.labels(name), x_is_date=kind)
        is_log = self._is_logged(name)
        return chart._replace(
            x_label=self._axis_label(name) + (_LOG_SCALE if is_log else ""),
            x_is_log=is_log,
            x_is_whole=are_whole(self.shown_rows[value_field(name)]),
        )

    @property
    def logged_response(self) -> str | None:
        """The name of y if the response is log(y), which a y axis shows as y on a log scale."""
        response = self.fit.design.formula.response.node.unwrapped
        if response.is_call(*LOG_FUNCTIONS) and not self.fit.traits.has_link:
            return response.args[0].label
        return None

    def with_response_on_y(self, chart: Chart) -> Chart:
        """Label the y axis for the response. For log(y), show y itself on a log scale."""
        if self.fit.traits.has_trials:
            return chart._replace(y_label=f"Probability of {self.response}")
        if self.logged_response is None:
            # Means need finer ticks than the data, and so does a response of only 0 and 1.
            observed = self.shown_rows["observed"]
            is_whole = chart.name == "fit" and are_whole(observed) and np.ptp(observed) > 1
            return chart._replace(y_label=self.response_label, y_is_whole=bool(is_whole))

        exponentiate = INVERSES[self.fit.design.formula.response.node.unwrapped.value]
        series = []
        for layer in chart.series:
            second_y = None if layer.other is None else exponentiate(layer.other)
            series.append(layer._replace(y=exponentiate(layer.y), other=second_y))
        y_label = self._axis_label(self.logged_response) + _LOG_SCALE
        return chart._replace(series=series, y_label=y_label, y_is_log=True)

    def _is_logged(self, name: str) -> bool:
        """Return whether a column enters the model only through its log."""
        # Each mention of the column is identified by its place in the text of the formula.
        mentions = set()
        log_arguments = set()
        for variable in self.fit.design.formula.variables:
            if name not in variable.column_names:
                continue
            for node in variable.expression.names():
                if node.value == name:
                    mentions.add(node.span)
            for node in variable.expression.walk():
                if node.is_call(*LOG_FUNCTIONS):
                    log_arguments.add(node.args[0].unwrapped.span)
        return bool(mentions) and mentions <= log_arguments

    def _axis_label(self, name: str) -> str:
        return with_unit(self.labels(name), self._unit(name))

    def _unit(self, name: str) -> str | None:
        unit: str | None = self.record.get("units", {}).get(name)
        return unit

    def _with_diagnostics(self, points: Points) -> Points:
        """Add the fitted values, the standardised residuals and Cook's distances to some rows."""
        diagnostics = row_measures(
            ResidualScales.of_fit(self.fit),
            points["observed"],
            points["residual"],
            points["pearson"],
            points["leverage"],
        )
        return points | diagnostics | {"pearson": self._zero_if_exact(points["pearson"])}

    def _zero_if_exact(self, residuals: Floats) -> Floats:
        """Return zeros for an exact fit, whose residuals are only rounding error."""
        return np.zeros_like(residuals) if self.fit.estimates.exact[0] else residuals


def jittered(positions: Floats, points: Points) -> Floats:
    """Move each row a little from its position, by an amount that is the same in every run.

    The fractional parts of multiples of the golden ratio fill the unit interval evenly.
    """
    fractions = points["row"] * (5**0.5 - 1) / 2 % 1
    return positions + _JITTER * (2 * fractions - 1)
