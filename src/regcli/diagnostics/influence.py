"""Each row's residual, leverage and Cook's distance, and the rows that stand out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regcli.design.passes import Accumulator
from regcli.glossary import MOST_OUTLIERS
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Batches, Floats, Ints
from regcli.numeric.distributions import t_tails
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import DELETED_SQUARES
from regcli.options import Analyses
from regcli.results import Results, ResultTable

Points = dict[str, NDArray[Any]]
Order = Callable[[Floats, Floats], Floats]  # of the Pearson residuals and the leverages

_INFLUENTIAL, _NOTABLE = 5, 10
_OUTLIER_LEVEL = 0.01  # at 5%, one healthy file in twenty would fail a check


class Scales(NamedTuple):
    """What the measures need of each group's fit."""

    sigma: Floats
    df_resid: Floats  # infinite if σ is known, and then no row has an outlier test
    parameters: Floats
    exact: Floats

    @classmethod
    def of(cls, estimates: Estimates) -> "Scales":
        sigma = np.where(estimates.exact, np.nan, estimates.sigma)
        df = estimates.df_of_tests(estimates.df_resid)
        return cls(sigma, df, estimates.parameters, estimates.exact.astype(np.float64))

    def by_row(self, spread: Callable[[Floats], Floats]) -> "Scales":
        return Scales(*map(spread, self))


def outlier_p_values(scales: Scales, pearson: Floats, leverage: Floats) -> Floats:
    """Bonferroni's: n times that of t = r √((df - 1) / (df - r²)), for the standardised r.

    An unknown leverage is taken as zero, which can only hide an outlier.
    """
    squared = (pearson / scales.sigma) ** 2 / (1 - np.nan_to_num(leverage))
    squared = np.where(leverage == 1, np.nan, squared)
    student = np.sqrt(squared * (scales.df_resid - 1) / np.maximum(scales.df_resid - squared, 0))
    rows = scales.df_resid + scales.parameters
    return np.minimum(rows * t_tails(student, scales.df_resid - 1), 1)


def row_measures(
    scales: Scales, observed: Floats, residual: Floats, pearson: Floats, leverage: Floats
) -> dict[str, Floats]:
    residual = np.where((scales.exact > 0) | (leverage == 1), 0, residual)
    room = np.where(leverage < 1, 1 - leverage, np.nan)
    standard = pearson / (scales.sigma * np.sqrt(room))
    # What is left of the residual sum of squares without this row; none makes the ratio infinite.
    left = scales.df_resid - standard**2
    left = np.where(
        (left > DELETED_SQUARES * scales.df_resid) & (scales.df_resid > 1), left, np.nan
    )
    without = np.where(np.isinf(scales.df_resid), 1, (scales.df_resid - 1) / left)
    return {
        "observed": observed,
        "fitted": observed - residual,
        "residual": residual,
        "std_residual": standard,
        "student_residual": standard * np.sqrt(without),
        "leverage": leverage,
        "cooks_distance": standard**2 * leverage / (scales.parameters * room),
    }


def describe_rows(residuals: Residuals, at: Ints) -> Points:
    rows, segments = residuals.rows, residuals.segments
    positions = rows.positions[at]
    return {
        "group": segments.ids[np.searchsorted(segments.ends, at, "right")],
        "row": rows.block.input_rows(positions),
        "line": rows.block.lines(positions),
        "observed": residuals.observed[at],
        "residual": residuals.raw[at],
        "pearson": residuals.pearson[at],
        "leverage": residuals.leverage[at],
    }


def joined(parts: Sequence[Points]) -> Points:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def count_of(points: Points) -> int:
    return len(points["row"])


def taken(points: Points, at: NDArray[Any]) -> Points:
    return {name: values[at] for name, values in points.items()}


def influence_order(pearson: Floats, leverage: Floats) -> Floats:
    """Rises with Cook's distance; with the residual's size where leverage is unknown."""
    if np.isnan(leverage[:1]).any():
        return np.abs(pearson)
    order = pearson * pearson * leverage / (1 - leverage) ** 2
    order[leverage == 1] = np.inf
    return order


def outlier_order(pearson: Floats, leverage: Floats) -> Floats:
    """Rises with the studentised residual. An unknown leverage is taken as zero."""
    room = 1 - np.nan_to_num(leverage)
    return np.where(room > 0, pearson * pearson / room, 0)


class ExtremeRows:
    """Each group's highest rows in some order, the highest first."""

    def __init__(self, count: int, order: Order) -> None:
        self.measure, self._count, self._order = partial(_highest, count, order), count, order
        self._found = Batches(self._highest_of, count_of)

    def add(self, part: Points) -> None:
        self._found.add(part)

    def points(self) -> Points:
        return self._found.merged()

    def _highest_of(self, parts: list[Points]) -> Points:
        points = joined(parts)
        order = self._order(points["pearson"], points["leverage"])
        return taken(points, _leading(order, points["group"], self._count))


def _highest(count: int, rank: Order, residuals: Residuals) -> Points:
    order, segments = rank(residuals.pearson, residuals.leverage), residuals.segments
    if segments.count == 1:
        return describe_rows(residuals, _largest(order, count))
    return describe_rows(residuals, _leading(order, segments.repeat(segments.ids), count))


def _leading(values: Floats, group: Ints, count: int) -> Ints:
    order = np.lexsort((-values, group))
    segments = Segments.of(group[order])
    return np.compress(np.arange(len(order)) - segments.repeat(segments.starts) < count, order)


def _largest(values: Floats, count: int) -> Ints:
    """In row order, with ties going to the earlier rows."""
    if len(values) <= count:
        return np.arange(len(values))
    floor = np.partition(values, -count)[-count]
    at = np.flatnonzero(values >= floor)
    return np.sort(at[np.argsort(-values[at], kind="stable")[:count]])


class InfluentialRows(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._rows = ExtremeRows(_NOTABLE if asked.notable else _INFLUENTIAL, influence_order)
        return [self._rows]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        return results.with_added(tables={"influential": _table(fit, self._rows.points())})


class Outliers(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._rows = ExtremeRows(MOST_OUTLIERS, outlier_order)
        return [self._rows]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        points = self._rows.points()
        p_values = outlier_p_values(_scales(fit, points), points["pearson"], points["leverage"])
        columns, present = _table(fit, points, p_value=p_values)
        significant = present & (np.asarray(columns["p_value"]) < _OUTLIER_LEVEL)
        return results.with_added(tables={"outliers": ResultTable(columns, significant)})


def _scales(fit: Fit, points: Points) -> Scales:
    return Scales.of(fit.estimates).by_row(lambda values: values[points["group"]])


def _table(fit: Fit, points: Points, **more: Floats) -> ResultTable:
    """The points are sorted by group, and within it by rank."""
    found = {"line": points["line"]}
    if len({partition.file for partition in fit.frame.table.partitions}) > 1:
        found = {"file": fit.frame.table.files_of(points["row"])} | found
    measured = (points[name] for name in ("observed", "residual", "pearson", "leverage"))
    found |= row_measures(_scales(fit, points), *measured) | more

    group, segments = points["group"], Segments.of(points["group"])
    rank = np.arange(len(group)) - segments.repeat(segments.starts)
    present = np.zeros((fit.frame.groups, rank.max() + 1), dtype=bool)
    present[group, rank] = True
    columns = {name: np.zeros(present.shape, values.dtype) for name, values in found.items()}
    for name, values in found.items():
        columns[name][group, rank] = values
    return ResultTable(columns, present)
