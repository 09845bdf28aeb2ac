"""`predict --solve`: the value of one predictor at which a model gives a response.

The value of one predictor at which a model gives an observed response.

Its interval is where the prediction band holds that response:

    (y - f(x))² ≤ t² (var f(x) + σ² / (replicates · weight))

With a link, y is a mean to reach, such as a dose that kills half, and only the first term counts.
Both are bracketed on a grid that is fine over the fitted range and reaches far beyond it, and are
then found by bisection.
"""

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.comparisons import ColumnScope
from regcli.design.derived_columns import DerivedColumnPlan, DerivedColumns, FixedRows
from regcli.design.required_columns import required_by
from regcli.design.rows import Rows
from regcli.design.sample import RowFilter
from regcli.errors import Place, UsageError, pluralize, quoted, suggestion
from regcli.formula.expressions import evaluate, moves_in_steps
from regcli.formula.syntax import DATE_PARTS, Node
from regcli.margins.settings import find_column
from regcli.models.fitted_model import Model
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.persist.restoring import Restored
from regcli.sources.table import Block, Table
from regcli.vcov.wald import new_row_noise

_INSIDE = np.linspace(0, 1, 65)  # in widths of the fitted range
_OUTSIDE = np.r_[np.arange(1, 16) / 16, 2.0 ** np.arange(12), 8.0 ** np.arange(4, 8)]
_TOWARDS_ZERO = 4.0 ** -np.arange(1, 14)  # for a log, which ends there
_HALVINGS = 56

MOST_ROWS = 2**12  # of a block, each of which is tried at every point of a grid
_TROUBLES = (
    "no {} gives the response",
    "more than one {} gives the response",
    "a gap or an undefined term leaves {} unknown",
    "the band never leaves the response, so {} has no bounded interval",
)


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
        grid = np.broadcast_to(
            rows.segments.broadcast(points) + origin, (points.shape[1], rows.size)
        )
        low, high = rows.segments.broadcast(ends) + origin
        observed = self.model.design.response(rows)
        observed = self.model.traits.link.linear_predictor(observed)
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
        model, spread = self.model, rows.segments.broadcast
        fixed = FixedRows(rows, rows.segments, {self.column: x}, {}, self.derived)
        matrix, _, faults = model.evaluate(fixed)
        fitted, variance = model.linear_and_variance(fixed, matrix)
        if faults:
            fitted[model.design.undefined(fixed)] = np.nan
        weight = np.asarray(1.0 if self.weighed else np.nan)
        if self.weights is not None and self.weighed:
            weight = to_double(evaluate(self.weights, ColumnScope(fixed, model.design.comparisons)))
        noise = new_row_noise(spread(model.sigma), self.replicates * np.abs(weight))
        variance = variance + noise if model.traits.has_additive_errors else variance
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


def solved_column(restored: Restored, name: str) -> str:
    formula = restored.formula
    derived = DerivedColumns.among(_derived_calls(restored))
    expressions = [variable.inner for variable in formula.variables]
    expressions += [call.args[0] for call in derived.calls.values()]
    steps = [node for part in expressions for node in part.walk() if moves_in_steps(node)]
    steps += [variable.inner for variable in formula.variables if variable.factor]
    steps += [call for call in derived.calls.values() if call.value in DATE_PARTS]
    categorical = [name.value for node in steps for name in node.names()]
    categorical += [name for effect in formula.effects for name in effect]
    stepped = derived.with_sources(categorical)
    known = [name for name in ranged_columns(restored) if name not in stepped]
    found = find_column(name, known)
    if found is None:
        message = f"--solve takes a predictor that moves the fit smoothly, and not {quoted(name)}"
        raise UsageError(message, hint=suggestion(name, known, "ones that do"))
    return found


def ranged_columns(restored: Restored) -> dict[str, str]:
    """Map each numeric column to the one with a saved range: itself, or else its difference."""
    ranged = {name: name for name in restored.saved.fits[0].ranges}
    for name, call in _derived_calls(restored).items():
        source = call.args[0].bare
        if name in ranged and call.value == "diff" and source.kind == "name":
            ranged.setdefault(source.value, name)
    return ranged


def moving_columns(restored: Restored, column: str, given: Container[str]) -> DerivedColumns:
    """Return the derived columns that move with the one that is solved for, such as diff(x).

    One that is `given` as a column of the input keeps its values.
    """
    calls = {name: call for name, call in _derived_calls(restored).items() if name not in given}
    moved = DerivedColumns.among(calls).moved_by([column]) - {column}
    return DerivedColumns({name: call for name, call in calls.items() if name in moved})


def _derived_calls(restored: Restored) -> Mapping[str, Node]:
    required = required_by([restored.formula], fitting=False)
    return DerivedColumnPlan.judging_by_names(required, restored.saved.constant_pi).calls


class Solver(NamedTuple):
    row_filter: RowFilter
    calibration: Calibration

    def solve(self, block: Block) -> list[Floats]:
        rows = self.row_filter.rows(block)
        if rows is None:
            return [np.full(block.size, np.nan)] * len(glossary.SOLVED)
        return list(map(rows.scattered, self.calibration.solve(rows)))

    def notes(self, table: Table, has_intervals: bool) -> list[str]:
        """One pass, so that the rows without an answer are told of before any is written."""
        counts, places = np.zeros(len(_TROUBLES), np.int64), dict[int, Place]()
        for found in table.map(partial(_troubles, self), "Solving", MOST_ROWS):
            for trouble, (count, place) in found.items():
                counts[trouble] += count
                places.setdefault(trouble, place)
        notes = []
        for trouble, place in sorted(places.items()):
            where = f"In {pluralize(counts[trouble], 'row')}, first on {place.unit} {place.line}, "
            text = _TROUBLES[trouble].format(self.calibration.column)
            if has_intervals or trouble < 3:
                notes.append(f"{where if table.rows > 1 else 'Here '}{text}.")
        return notes


def _troubles(solver: Solver, block: Block) -> dict[int, tuple[int, Place]]:
    _, low, _, count, _ = solver.solve(block)
    kinds = enumerate([count == 0, count > 1, np.isnan(count), (count == 1) & np.isnan(low)])
    return {
        n: (int(rows.sum()), block.place(int(rows.argmax()))) for n, rows in kinds if rows.any()
    }
