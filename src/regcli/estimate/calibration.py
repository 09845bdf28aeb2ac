"""The value of one predictor at which a model gives an observed response.

Its interval is where the prediction band holds that response:

    (y - f(x))² ≤ t² (var f(x) + σ² / (replicates · weight))

With a link, y is a mean to reach, such as a dose that kills half, and only the first term counts.
Both are bracketed on a grid that is fine over the fitted range and reaches far beyond it, and are
then found by bisection.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope
from regcli.design.derived import DerivedColumns
from regcli.design.fixing import FixedRows
from regcli.design.rows import Rows
from regcli.estimate.model import Model
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.stats.inference import new_row_noise

_INSIDE = np.linspace(0, 1, 65)  # in widths of the fitted range
_OUTSIDE = np.r_[np.arange(1, 16) / 16, 2.0 ** np.arange(12), 8.0 ** np.arange(4, 8)]
_TOWARDS_ZERO = 4.0 ** -np.arange(1, 14)  # for a log, which ends there
_HALVINGS = 56


class Calibration(NamedTuple):
    model: Model
    column: str
    critical: Floats
    replicates: int
    weights: Node | None
    weighed: bool  # false if the model has weights and the input lacks their columns
    derived: DerivedColumns  # that move with the column
    ranged: str  # whose fitted range guides the search: the column itself, or its difference

    def solve(self, rows: Rows) -> list[Floats]:
        """In the order of the glossary's SOLVED.

        A solution inside the fitted range comes before any near it, and that before any other.
        """
        ends = self.model.ranges[self.ranged]
        origin = self._origin(rows)
        points = _grid(ends)
        grid = np.broadcast_to(rows.segments.spread(points) + origin, (points.shape[1], rows.size))
        low, high = rows.segments.spread(ends) + origin
        observed = self.model.design.response(rows)
        observed = self.model.family.link(observed) if self.model.family else observed
        gap, excess = np.stack([self._misses(rows, observed, x) for x in grid], axis=1)
        crosses = (gap[:-1] * gap[1:] < 0) | (gap[:-1] == 0)
        crosses &= grid[:-1] < grid[1:]
        inside = (grid[:-1] >= low) & ((grid[1:] <= high) | ((grid[:-1] == high) & (gap[:-1] == 0)))
        near = (grid[:-1] >= 2 * low - high) & (grid[1:] <= 2 * high - low)
        for zone in (inside, near):
            crosses = np.where((crosses & zone).any(axis=0), crosses & zone, crosses)
        count, step = crosses.sum(axis=0), crosses.argmax(axis=0)

        def root(part: int, start: Floats, end: Floats) -> Floats:
            return _bisected(lambda x: self._misses(rows, observed, x)[part], start, end)

        solved = np.where(count == 1, root(0, _at(grid, step), _at(grid, step + 1)), np.nan)
        below, above = (excess > 0) & (grid < solved), (excess > 0) & (grid > solved)
        outer = [len(grid) - 1 - below[::-1].argmax(axis=0), above.argmax(axis=0)]
        bounded = below.any(axis=0) & above.any(axis=0)
        bounds = [np.where(bounded, root(1, solved, _at(grid, own)), np.nan) for own in outer]
        outside = np.where(count == 1, (solved < low) | (solved > high), np.nan)
        return [solved, *bounds, np.where(np.isnan(gap).all(axis=0), np.nan, count), outside]

    def _origin(self, rows: Rows) -> Floats:
        """Return the column's value at which the ranged one is zero: 0, or its previous value."""
        at_zero = FixedRows(rows, rows.segments, {self.column: np.zeros(1)}, {}, self.derived)
        return -at_zero.values(self.ranged)

    def _misses(self, rows: Rows, observed: Floats, x: Floats) -> Floats:
        """f(x) - y, and by how much its square exceeds that of the band's half width."""
        model, spread = self.model, rows.segments.spread
        fixed = FixedRows(rows, rows.segments, {self.column: x}, {}, self.derived)
        matrix, _, faults = model.evaluate(fixed)
        fitted, variance = model.linear_and_variance(fixed, matrix)
        if faults:
            fitted[model.design.undefined(fixed)] = np.nan
        weight = np.asarray(1.0 if self.weighed else np.nan)
        if self.weights is not None and self.weighed:
            weight = to_double(evaluate(self.weights, ColumnScope(fixed, model.design.comparisons)))
        noise = new_row_noise(spread(model.sigma), self.replicates * np.abs(weight))
        variance = variance if model.family else variance + noise
        gap = fitted - observed
        return np.array([gap, gap**2 - spread(self.critical) ** 2 * variance])


def _grid(ends: Floats) -> Floats:
    """(group, point), in order."""
    low, high = ends[:, :1], ends[:, 1:]
    width = high - low
    points = [low - width * _OUTSIDE, low + width * _INSIDE[:-1], high, high + width * _OUTSIDE]
    return np.sort(np.hstack([*points, low * _TOWARDS_ZERO]), axis=1)


def _at(grid: Floats, steps: Ints) -> Floats:
    return np.take_along_axis(grid, steps[None], axis=0).reshape(steps.shape)


def _bisected(function: Callable[[Floats], Floats], start: Floats, end: Floats) -> Floats:
    """Where the function leaves the sign that it has at the start."""
    at_start = np.sign(function(start))
    for _ in range(_HALVINGS):
        middle = (start + end) / 2
        stays: Bools = (np.sign(function(middle)) == at_start) & (at_start != 0)
        start, end = np.where(stays, middle, start), np.where(stays, end, middle)
    return np.where(at_start == 0, start, (start + end) / 2)
