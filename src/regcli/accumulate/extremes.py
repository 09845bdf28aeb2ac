"""Bounded collections of single rows: the most influential, and those that plots show."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regcli.accumulate.residuals import Residuals
from regcli.arrays import Floats, Ints
from regcli.design.segments import Segments

Points = dict[str, NDArray[Any]]
HISTOGRAM_STEP, HISTOGRAM_BINS = 1 / 256, 4096  # on the scale of asinh(unit residual)
_SAMPLE, _TAIL, _SEED = 10_000, 50, 20_270_101
_UNUSUAL = 3.0  # standard deviations
_CELLS_PER_UNIT = 40


def describe_rows(residuals: Residuals, at: Ints) -> Points:
    rows, segments = residuals.rows, residuals.segments
    positions = rows.positions[at]
    return {
        "group": segments.ids[np.searchsorted(segments.ends, at, "right")],
        "row": positions + rows.block.start,
        "line": rows.block.lines(positions),
        "observed": residuals.observed[at],
        "residual": residuals.raw[at],
        "pearson": residuals.pearson[at],
        "leverage": residuals.leverage[at],
    }


def joined(parts: Sequence[Points]) -> Points:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def taken(points: Points, at: NDArray[Any]) -> Points:
    return {name: values[at] for name, values in points.items()}


def influence_order(pearson: Floats, leverage: Floats) -> Floats:
    """Rises with Cook's distance; with the residual's size where leverage is unknown."""
    if np.isnan(leverage[:1]).any():
        return np.abs(pearson)
    order = pearson * pearson * leverage / (1 - leverage) ** 2
    order[leverage == 1] = np.inf
    return order


class Influential:
    """Each group's most influential rows, the most first."""

    def __init__(self, count: int) -> None:
        self.measure, self._count = partial(_influential, count), count
        self._parts: list[Points] = []

    def add(self, part: Points) -> None:
        self._parts.append(part)
        sizes = [len(own["row"]) for own in self._parts]
        if sum(sizes) > 3 * sizes[0]:
            self._parts = [self.points()]

    def points(self) -> Points:
        points = joined(self._parts)
        order = influence_order(points["pearson"], points["leverage"])
        return taken(points, _leading(order, points["group"], self._count))


def _influential(count: int, residuals: Residuals) -> Points:
    order, segments = influence_order(residuals.pearson, residuals.leverage), residuals.segments
    if segments.count == 1:
        return describe_rows(residuals, _largest(order, count))
    return describe_rows(residuals, _leading(order, segments.repeat(segments.ids), count))


def _leading(values: Floats, group: Ints, count: int) -> Ints:
    order = np.lexsort((-values, group))
    segments = Segments.of(group[order])
    return order[np.arange(len(order)) - segments.repeat(segments.starts) < count]


def _largest(values: Floats, count: int) -> Ints:
    """In row order, with ties going to the earlier rows."""
    if len(values) <= count:
        return np.arange(len(values))
    floor = np.partition(values, -count)[-count]
    at = np.flatnonzero(values >= floor)
    return np.sort(at[np.argsort(-values[at], kind="stable")[:count]])


class PlotPoints:
    """A seeded sample, the residuals' histogram and tails, and a row for every unusual spot.

    A row is unusual if its residual, fitted value or leverage is. Such rows are laid on a fine
    grid and the first in each cell is kept, so a lone outlier is always among them.
    """

    def __init__(
        self,
        rows: int,
        used: int,
        centre: float,
        spread: float,
        mean_leverage: float,
        more: Callable[[Residuals, Ints], Points],
    ) -> None:
        chosen = _seeded_sample(rows, _SAMPLE * rows // used) if used > _SAMPLE else None
        self.measure = partial(_plot_points, chosen, centre, spread, mean_leverage, more)
        self.histogram = np.zeros(HISTOGRAM_BINS, np.int64)
        self._sample: list[Points] = []
        self._unusual: list[Points] = []
        self._tails = np.zeros(0)

    def add(self, part: tuple[Points, Points, Ints, Floats]) -> None:
        sample, unusual, histogram, tails = part
        self._sample.append(sample)
        self._unusual.append(unusual)
        if len(self._unusual) > 32:
            self._unusual = [self.unusual()]
        self.histogram += histogram
        self._tails = _tails(np.concatenate([self._tails, tails]))

    def sample(self) -> Points:
        return joined(self._sample)

    def unusual(self) -> Points:
        points = joined(self._unusual)
        return taken(points, np.unique(points["cell"], return_index=True)[1])

    def tails(self) -> Floats:
        """The lowest and the highest unit residuals, in order."""
        return self._tails


def _seeded_sample(rows: int, count: int) -> Ints:
    """One row from each of equal stretches, so that sorted input is covered evenly."""
    edges = np.arange(count + 1) * rows // count
    return np.random.default_rng(_SEED).integers(edges[:-1], edges[1:])


def _tails(values: Floats) -> Floats:
    ordered = np.sort(values)
    return ordered if len(values) <= 2 * _TAIL else np.r_[ordered[:_TAIL], ordered[-_TAIL:]]


def _plot_points(
    chosen: Ints | None,
    centre: float,
    spread: float,
    mean_leverage: float,
    more: Callable[[Residuals, Ints], Points],
    residuals: Residuals,
) -> tuple[Points, Points, Ints, Floats]:
    rows, unit = residuals.rows, residuals.unit
    start = rows.block.start
    wanted = np.full(rows.block.size, chosen is None)
    if chosen is not None:
        wanted[chosen[slice(*np.searchsorted(chosen, [start, start + len(wanted)]))] - start] = True
    sample = np.flatnonzero(wanted if rows.index is None else wanted[rows.index])

    axes = [unit, (residuals.fitted - centre) / spread, residuals.leverage / mean_leverage]
    far = (np.abs(axes[0]) > _UNUSUAL) | (np.abs(axes[1]) > _UNUSUAL) | (axes[2] > _UNUSUAL)
    at = np.flatnonzero(far)
    cell = np.zeros(len(at), np.int64)
    for axis, fineness in zip(axes, (_CELLS_PER_UNIT, _CELLS_PER_UNIT / 2, 4), strict=True):
        step = np.nan_to_num(np.arcsinh(axis[at]) * fineness).clip(-2000, 2000)
        cell = cell * 4096 + np.floor(step).astype(np.int64)
    cell, first = np.unique(cell, return_index=True)

    bins = np.arcsinh(unit.astype(np.float32)) * (1 / HISTOGRAM_STEP) + HISTOGRAM_BINS / 2
    histogram = np.bincount(
        bins.clip(0, HISTOGRAM_BINS - 1).astype(np.intp), minlength=HISTOGRAM_BINS
    )
    return (
        describe_rows(residuals, sample) | more(residuals, sample),
        describe_rows(residuals, at[first]) | more(residuals, at[first]) | {"cell": cell},
        histogram,
        _tails(unit),
    )
