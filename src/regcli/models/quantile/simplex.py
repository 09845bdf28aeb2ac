"""The simplex method for quantile regression, for many problems at once.

The loss is Σ w ρ(y - x'b), where ρ(r) is τ r above the fit and (τ - 1) r below it. It has a minimum
at a vertex: a fit through as many rows as there are columns, which are called the basis. A pivot
releases one row of the basis, and moves along that edge for as long as the loss falls (Barrodale
and Roberts). The row at which it stops enters the basis.

Two infinitesimal changes settle every tie. A random jitter of the responses puts each row that lies
on the fit to one side of it, so the pivots cannot cycle. A preference among the coefficients picks
one vertex if the minimum is not unique, so the result does not depend on the order of the rows.
"""

from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats, Ints, any_along, matvec, sum_squares
from regcli.numeric.tolerances import SUM_ROUNDING

_INFINITESIMAL = 1e-200  # far below the rounding of any response that can be squared
_SMALLEST_PIVOT = 1e-11  # the cosine between a row and an edge, below which they are orthogonal
_DISTINCT_VERTICES = 1e-10  # the relative distance between two vertices that are not the same
_MOST_PIVOTS_PER_COLUMN = 200
_NEAREST_ROWS = 512  # Most pivots pass few rows, so only this many are sorted at first.

# With many columns, a pivot updates the inverse of the basis and the gradient.
_FEWEST_UPDATED_COLUMNS = 16
_MOST_UPDATES = 50  # before both are computed afresh
_UPDATED_SHARE = 0.05  # of the rows: if more scores change, the whole sum is quicker
_UPDATE_ERROR = 1e-10


class Programs(NamedTuple):
    """Some linear programs of one size. The columns should be roughly orthonormal under `w`.

    A program may be padded with rows of zeros, and with columns of zeros.
    """

    x: Floats  # (program, column, row)
    y: Floats  # (program, row)
    w: Floats  # (program, row)
    outside: Floats  # (program, column): Σ w ρ'(r) x of further rows, whose signs are known
    gradient_size: Floats  # (program,): a bound on the norm of that sum over all rows
    preference: Floats  # (program, column): of several minima, take the one with the least of this


class Vertices(NamedTuple):
    """The solution of each program."""

    coefficients: Floats  # (program, column)
    basis: Ints  # (program, column): the rows on the fit, or -1 for a column of zeros
    solved: Bools  # (program,): False if the loss has no minimum, or the pivots did not end
    unique: Bools  # (program,)
    jitter_fit: Floats  # (program, column): how far the coefficients move with the jitter


def solve_programs(programs: Programs, quantile: float, start: Floats) -> Vertices:
    """Minimise the loss of each program, from some (program, column) coefficients."""
    point = _Point.at(programs, start)
    solved = _descend(programs, quantile, point)
    coefficients = point.coefficients.copy()
    basis = point.basis.copy()
    jitter_fit = point.jitter_fit.copy()

    # The minimum is unique if the opposite preference leads to the same coefficients.
    _descend(programs._replace(preference=-programs.preference), quantile, point)
    distance = np.sqrt(sum_squares(point.coefficients - coefficients))
    unique = distance <= _DISTINCT_VERTICES * point.reach
    return Vertices(coefficients, basis, solved, unique, jitter_fit)


def draw_jitter(seed: int, n_rows: int) -> Floats:
    """Return a jitter for each row, which is uniform between -1 and 1."""
    return np.random.default_rng([seed, 1]).uniform(-1, 1, n_rows)


class _Point(NamedTuple):
    """The state of each program between two pivots, which change these arrays in place."""

    coefficients: Floats  # (program, column)
    reach: Floats  # (program,): the largest norm that they have had, which bounds their rounding
    basis: Ints  # (program, column): -1 stands for a weightless row that fixes one coefficient
    basis_rows: Floats  # (program, column, column)
    basis_weights: Floats  # (program, column)
    residuals: Floats  # (program, row): exactly zero for the rows on the fit
    jitter: Floats  # (program, row): the residuals of the jitter, which are zero in the basis
    jitter_fit: Floats  # (program, column)
    row_norms: Floats  # (program, row)
    inverse: Floats  # (program, column, column): of `basis_rows`
    scores: Floats  # (program, row): w ρ'(r)
    gradient: Floats  # (program, column): Σ w ρ'(r) x, with the rows outside

    @classmethod
    def at(cls, programs: Programs, start: Floats) -> "_Point":
        """Return a starting point, whose basis has no real row yet."""
        n_programs, n_columns, n_rows = programs.x.shape
        jitter = draw_jitter(0, n_rows)
        point = cls(
            coefficients=start.copy(),
            reach=np.sqrt(sum_squares(start)),
            basis=np.full((n_programs, n_columns), -1),
            basis_rows=np.tile(np.eye(n_columns), (n_programs, 1, 1)),
            basis_weights=np.zeros((n_programs, n_columns)),
            residuals=programs.y - _along_rows(programs, start),
            jitter=np.tile(jitter, (n_programs, 1)),
            jitter_fit=np.zeros_like(start),
            row_norms=np.sqrt(sum_squares(programs.x, 1)),
            inverse=np.tile(np.eye(n_columns), (n_programs, 1, 1)),
            scores=np.zeros_like(programs.y),
            gradient=programs.outside.copy(),
        )
        point.clear_rounding()
        return point

    def clear_rounding(self) -> None:
        """Put the rows whose residuals are only rounding error exactly on the fit."""
        rounding = self.row_norms * (SUM_ROUNDING * self.reach[:, None])
        self.residuals[np.abs(self.residuals) <= rounding] = 0


def _descend(programs: Programs, quantile: float, point: _Point) -> Bools:
    """Pivot until no edge lowers the loss, and flag the programs for which that happened."""
    n_programs, n_columns, _ = programs.x.shape
    solved = np.zeros(n_programs, dtype=bool)
    indices = np.arange(n_programs)
    running = np.ones(n_programs, dtype=bool)
    current = point
    for number in range(_MOST_PIVOTS_PER_COLUMN * (n_columns + 1)):
        may_update = n_columns >= _FEWEST_UPDATED_COLUMNS and number % _MOST_UPDATES > 0
        is_minimum, running = _pivot(programs, quantile, current, running, may_update)
        solved[indices[is_minimum]] = True
        if 2 * running.sum() > len(running):
            continue
        # Most programs have ended, so copying the others costs less than carrying them along.
        for whole, part in zip(point, current, strict=True):
            whole[indices] = part
        if not running.any():
            break
        programs = Programs._make(array[running] for array in programs)
        current = _Point._make(array[running] for array in current)
        indices = indices[running]
        running = running[running]
    else:
        solved[indices] = False
    return solved


def _pivot(
    programs: Programs, quantile: float, point: _Point, running: Bools, may_update: bool
) -> tuple[Bools, Bools]:
    """Move each running program to a better vertex. Flag those at a minimum, and those moved."""
    sides = np.where(point.residuals == 0, _INFINITESIMAL * point.jitter, point.residuals)
    scores = programs.w * (quantile * (sides != 0) - (sides < 0))
    edge = _edge_by_updating(programs, quantile, point, scores, running) if may_update else None
    if edge is None:
        point.inverse[...] = np.linalg.inv(point.basis_rows)
        point.gradient[...] = programs.outside + (programs.x @ scores[..., None])[..., 0]
        edge = _steepest_edge(programs, quantile, point)
    point.scores[...] = scores
    is_minimum = running & ~edge.descends
    running = running & edge.descends
    if not running.any():
        return is_minimum, running

    rates = _along_rows(programs, edge.direction)  # how fast each fitted value rises
    length = np.sqrt(sum_squares(edge.direction))
    rates[np.abs(rates) <= point.row_norms * (_SMALLEST_PIVOT * length[:, None])] = 0
    entering, is_bounded = _line_search(sides, rates, programs.w, edge.fall, running)
    running = running & is_bounded

    each = np.arange(len(running))
    rate = np.where(running, rates[each, entering], np.inf)
    step = (point.residuals[each, entering] / rate)[:, None]
    jitter_step = (point.jitter[each, entering] / rate)[:, None]
    point.jitter[...] -= jitter_step * rates
    point.jitter_fit[...] += jitter_step * edge.direction
    if step.any():
        point.residuals[...] -= step * rates
        point.coefficients[...] += step * edge.direction
        np.maximum(point.reach, np.sqrt(sum_squares(point.coefficients)), out=point.reach)
        point.clear_rounding()

    moved = np.flatnonzero(running)
    rows = entering[moved]
    places = edge.released[moved]
    if point.basis.shape[1] >= _FEWEST_UPDATED_COLUMNS:
        # This is Sherman and Morrison's formula, for the exchange of one row.
        exchange = programs.x[each, :, entering] - point.basis_rows[each, edge.released]
        column = edge.direction / rate[:, None]
        point.inverse[...] -= column[..., None] * (exchange[:, None] @ point.inverse)
    point.basis[moved, places] = rows
    point.basis_rows[moved, places] = programs.x[moved, :, rows]
    point.basis_weights[moved, places] = programs.w[moved, rows]
    with_row, place = np.nonzero(point.basis >= 0)
    point.residuals[with_row, point.basis[with_row, place]] = 0
    point.jitter[with_row, point.basis[with_row, place]] = 0
    return is_minimum, running


class _Edge(NamedTuple):
    """The edge along which each program leaves its vertex."""

    descends: Bools  # (program,): False at a minimum
    released: Ints  # (program,): the place in the basis of the row that leaves the fit
    direction: Floats  # (program, column)
    fall: Floats  # (program,): how fast the loss falls at first, less its rounding error


def _edge_by_updating(
    programs: Programs, quantile: float, point: _Point, scores: Floats, running: Bools
) -> _Edge | None:
    """Find the steepest edge from the updated inverse, and the rows whose scores have changed.

    Updates gather rounding error, so the result is None unless every edge is accurate and clearly
    descends. A minimum or a tie is thus always decided by a fresh computation.
    """
    changed = np.flatnonzero(any_along(scores != point.scores, 0))
    if _UPDATED_SHARE * scores.shape[1] < len(changed):
        return None
    change = scores[:, changed] - point.scores[:, changed]
    point.gradient[...] += matvec(programs.x[..., changed], change)
    edge = _steepest_edge(programs, quantile, point)

    # Along an edge, the fit moves by 1 at the released row, and stays at the others of the basis.
    moves = matvec(point.basis_rows, edge.direction)
    each = np.arange(len(moves))
    moves[each, edge.released] -= np.sign(moves[each, edge.released])
    clear_fall = _UPDATE_ERROR * programs.gradient_size * np.sqrt(sum_squares(edge.direction))
    is_reliable = (np.abs(moves).max(axis=1) < _UPDATE_ERROR) & (edge.fall > clear_fall)
    if not is_reliable[running].all():
        return None
    return edge._replace(direction=edge.direction - matvec(point.inverse, moves))


def _steepest_edge(programs: Programs, quantile: float, point: _Point) -> _Edge:
    """Find the edge along which the loss falls fastest, or else a level one that is preferred."""
    # Each row of the basis has two edges, which take the fit above it and below it.
    upwards = point.inverse.swapaxes(1, 2)
    edges: Floats = np.concatenate([upwards, -upwards], axis=1)
    weights = point.basis_weights
    cost_of_release = np.concatenate([(1 - quantile) * weights, quantile * weights], axis=1)
    falls = matvec(edges, point.gradient) - cost_of_release

    lengths = np.sqrt(sum_squares(edges))
    rounding = SUM_ROUNDING * programs.gradient_size[:, None] * lengths
    preferred = -matvec(edges, programs.preference) / lengths
    is_level = np.abs(falls) <= rounding
    steepness = np.where(is_level, _INFINITESIMAL * (preferred - SUM_ROUNDING), falls / lengths)

    each = np.arange(len(edges))
    best = steepness.argmax(axis=1)
    return _Edge(
        descends=steepness[each, best] > 0,
        released=best % weights.shape[1],
        direction=edges[each, best],
        fall=(falls - rounding)[each, best],
    )


def _line_search(
    sides: Floats, rates: Floats, weights: Floats, fall: Floats, running: Bools
) -> tuple[Ints, Bools]:
    """Return the row at which the loss stops falling along each edge, and whether there is one.

    Each row that the fit passes slows the fall by w |rate|, so this is a weighted quantile.
    """
    n_programs, n_rows = sides.shape
    # This is minus the reciprocal of the distance, so the rows ahead come first, nearest first.
    keys = np.divide(rates, -sides, out=np.zeros_like(rates), where=sides != 0)
    each = np.arange(n_programs)[:, None]
    n_nearest = _NEAREST_ROWS
    while True:
        sorts_all = 4 * n_nearest > n_rows
        if sorts_all:
            order = np.argsort(keys, axis=1)
        else:
            nearest = np.argpartition(keys, n_nearest, axis=1)[:, :n_nearest]
            order = nearest[each, np.argsort(keys[each, nearest], axis=1)]
        slowing = np.cumsum(weights[each, order] * np.abs(rates[each, order]), axis=1)
        stops = (slowing >= fall[:, None]) & (keys[each, order] < 0)
        is_bounded = any_along(stops)
        if sorts_all or is_bounded[running].all():
            return order[each[:, 0], stops.argmax(axis=1)], is_bounded
        n_nearest *= 16


def _along_rows(programs: Programs, coefficients: Floats) -> Floats:
    """Return x'b for each (program, row)."""
    return (coefficients[:, None] @ programs.x)[:, 0]
