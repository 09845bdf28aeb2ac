"""Single rows of a fit, and the most influential and most outlying of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regcli.accumulate.residuals import Residuals
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.batches import Batches
from regcli.numeric.segments import Segments

Points = dict[str, NDArray[Any]]
Order = Callable[[Floats, Floats], Floats]  # of the Pearson residuals and the leverages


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
