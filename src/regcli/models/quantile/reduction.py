"""Exact quantile regression that keeps few rows in memory, after Portnoy and Koenker.

A row that is far from the fit enters the solution only through its sign. So a large group is solved
in three passes. The first draws a sample, whose fit is near the solution. The second keeps the rows
in a band around that fit, and sums the others by their signs. The third checks those signs against
the solution of this reduced problem, which is the solution of the whole one if they all hold. Rows
with wrong signs join the band. If there are many, the sample and the band are doubled.

If very many rows tie on the fit, as with a response that is mostly zero, the band cannot keep them
all. They are given signs by the simplex method's jitter, and only those in a band around the fit of
the jitter are kept. Either sign is right for a row that is still on the fit at the solution.

A small group is its own sample, and needs only the first pass.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE
from regcli.linalg.problem import Problem, WorkingRows, run_matrix_pass
from regcli.models.quantile.simplex import Programs, draw_jitter, solve_programs
from regcli.numeric.arrays import Bools, Floats, Ints, any_along, matvec, sum_squares
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import INPUT_ROUNDING, SUM_ROUNDING
from regcli.sources.table import Table

_STAGE = "Fitting the quantile"
_SAMPLE_FACTOR = 2.5  # The band then reaches about 3.5 standard errors of the sample's fit.
_SMALLEST_SAMPLE = 2_000
_MOST_REPAIRS = 4
_TIES_PER_BAND_ROW = 1.5
_SIMPLEX_CELLS = 6  # what the simplex method needs for a row, beyond its columns
_CELLS_IN_MEMORY = 2**21  # Groups take turns if their samples have more cells than this,
_MOST_TURNS = 32  # unless that would take too many passes.
_REFINEMENT_STEPS = 3


class Coordinates(NamedTuple):
    """The columns of a regression, and the map that makes its predictors orthonormal."""

    columns: Ints  # of the design: the constant first, and the response last
    shift: Floats  # (group, column): subtracted first
    transform: Floats  # (group, predictor, coordinate): zero for a predictor that is left out

    def of(self, values: Floats, segments: Segments) -> tuple[Floats, Floats]:
        """Convert (column, row) values to (coordinate, row) predictors, and shifted responses."""
        shifted = values - segments.broadcast(self.shift)
        maps = self.transform[segments.ids].swapaxes(1, 2)
        return segments.apply(maps, shifted[:RESPONSE]), shifted[RESPONSE]


class Minimum(NamedTuple):
    """The solution of each group."""

    coefficients: DoubleDouble  # (group, predictor), of the unshifted columns
    solved: Bools
    unique: Bools


def minimise_loss(
    table: Table,
    problem: Problem,
    coordinates: Coordinates,
    quantile: float,
    *,
    n_rows: Floats,
    weight: Floats,
    groups: Bools,
) -> Minimum:
    """Fit a quantile to the flagged groups. `weight` is the sum of each group's weights."""
    search = _Search(table, problem, coordinates, quantile, weight)
    n_columns = len(coordinates.columns)
    sizes = _SAMPLE_FACTOR * np.cbrt(n_rows**2 * (n_columns - 1))
    sizes = np.maximum(sizes, _SMALLEST_SAMPLE)
    thins_ties = True
    while groups.any():
        # A sample and a band of a third of the rows each would save little.
        sizes = np.where(3 * sizes < n_rows, sizes, np.inf)
        for turn in _turns(groups, np.minimum(sizes, n_rows) * (n_columns + _SIMPLEX_CELLS)):
            search.attempt(turn, sizes, thins_ties)
        groups = groups & ~search.minimum.solved & np.isfinite(sizes)
        sizes = 2 * sizes
        thins_ties = False
    return search.minimum


def _turns(groups: Bools, cells: Floats) -> Iterator[Bools]:
    """Divide some groups into sets whose cells fit in memory together."""
    cells = np.where(groups, cells, 0)
    cells_per_turn = max(_CELLS_IN_MEMORY, cells.sum() / _MOST_TURNS)
    turns = (np.cumsum(cells) - cells) // cells_per_turn
    for turn in sorted(set(turns[groups].tolist())):
        yield groups & (turns == turn)


# What the workers do


class _Kept(NamedTuple):
    """Rows that are kept in memory. Every array has the rows along its last axis."""

    values: Floats  # (column, row), unshifted
    groups: Ints
    weights: Floats
    counts: Floats  # the number of rows of the data that each stands for

    def take(self, rows: Ints) -> "_Kept":
        return _Kept._make(array.take(rows, axis=-1) for array in self)

    @classmethod
    def joined(cls, parts: list["_Kept"]) -> "_Kept":
        """Join some sets of rows, and sort them by group."""
        kept = cls._make(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        if (np.diff(kept.groups) >= 0).all():
            return kept
        return kept.take(np.argsort(kept.groups, kind="stable"))

    def merged(self) -> "_Kept":
        """Merge equal rows into one with their total weight. Discrete data has very many."""
        mixture = np.sqrt(np.arange(2, len(self.values) + 2))
        kept = self.take(np.lexsort([mixture @ self.values, self.groups]))
        is_new = np.diff(kept.groups, prepend=-1) != 0
        is_new[1:] |= (kept.values[:, 1:] != kept.values[:, :-1]).any(axis=0)
        starts = np.flatnonzero(is_new)
        return kept.take(starts)._replace(
            weights=np.add.reduceat(kept.weights, starts),
            counts=np.add.reduceat(kept.counts, starts),
        )


class _Block:
    """One block's rows, in the orthonormal coordinates."""

    def __init__(self, coordinates: Coordinates, rows: WorkingRows) -> None:
        self.rows = rows.rows
        self.segments = rows.segments
        self.values = rows.matrix.expanded(coordinates.columns % rows.matrix.width)
        self.weights = np.ones(rows.rows.size) if rows.weights is None else rows.weights
        self.x, self.y = coordinates.of(self.values, self.segments)
        self.norms = np.sqrt(sum_squares(self.x, 0))

    def kept(self, flags: Bools) -> _Kept:
        """Return the flagged rows."""
        groups = np.repeat(self.segments.ids, self.segments.sizes)
        every_row = _Kept(self.values, groups, self.weights, np.ones(len(groups)))
        return every_row.take(np.flatnonzero(flags))


def _distances(x: Floats, y: Floats, norms: Floats, segments: Segments, fit: Floats) -> Floats:
    """Return each residual over the norm of its row, to which the error of a fit is proportional.

    The distance is zero if it is only rounding error, and infinite for a row of zeros.
    """
    residuals = y - segments.apply(fit[segments.ids][:, None], x)[0]
    rounding = segments.broadcast(SUM_ROUNDING * np.sqrt(sum_squares(fit)))
    distances = np.divide(residuals, norms, out=np.full_like(y, np.inf), where=norms > 0)
    return np.where(np.abs(distances) > rounding, distances, 0)


def _draw_sample(coordinates: Coordinates, rates: Floats, rows: WorkingRows) -> _Kept:
    """Draw rows in proportion to their pull on the fit, so that a rare level is not missed."""
    block = _Block(coordinates, rows)
    chances = np.fmin(block.weights * block.norms * block.segments.broadcast(rates), 1)
    is_drawn = np.random.default_rng(rows.rows.block.start).random(len(chances)) < chances
    kept = block.kept(is_drawn)
    return kept._replace(weights=kept.weights / chances[is_drawn], counts=1 / chances[is_drawn])


class _Band(NamedTuple):
    """The rows near a preliminary fit."""

    coordinates: Coordinates
    quantile: float
    fit: Floats  # (group, coordinate)
    ends: Floats  # (group, 2): the lowest and the highest distance inside it
    jitter_fit: Floats  # (group, coordinate)
    jitter_reach: Floats  # (group,): the half-width for the rows on the fit; infinite keeps all

    def sides(self, block: _Block) -> Floats:
        """Return 1 for each row above the band, -1 for one below it, and 0 for one inside."""
        distances = _distances(block.x, block.y, block.norms, block.segments, self.fit)
        low, high = block.segments.broadcast(self.ends)
        sides: Floats = np.subtract(distances > high, distances < low, dtype=np.float64)
        if np.isinf(self.jitter_reach[block.segments.ids]).all():
            return sides

        rows = block.rows
        jitter = draw_jitter(rows.block.start, rows.block.size)[rows.positions]
        beyond = _distances(block.x, jitter, block.norms, block.segments, self.jitter_fit)
        is_thinned = np.abs(beyond) > block.segments.broadcast(self.jitter_reach)
        return np.where((distances == 0) & is_thinned, np.sign(beyond), sides)

    def scores(self, block: _Block, sides: Floats) -> Floats:
        """Return Σ w ρ'(r) x for each segment, over the rows whose side is not 0."""
        slopes = block.weights * (self.quantile * (sides != 0) - (sides < 0))
        return block.segments.cross(block.x, slopes[None])[..., 0]

    def split(self, rows: WorkingRows) -> tuple[_Kept, Ints, Floats]:
        """Return the rows inside the band, and each group's scores of those outside it."""
        block = _Block(self.coordinates, rows)
        sides = self.sides(block)
        return block.kept(sides == 0).merged(), block.segments.ids, self.scores(block, sides)

    def wrong_signs(
        self, fits: list[Floats], most: Floats, rows: WorkingRows
    ) -> tuple[_Kept, Ints, Floats]:
        """Return the rows that the last fit is the first to contradict, and minus their scores.

        A group with more than `most` such rows gets scores of NaN instead.
        """
        block = _Block(self.coordinates, rows)
        segments = block.segments
        sides = self.sides(block)
        is_wrong = np.zeros(len(sides), dtype=bool)
        for fit in fits:
            sides[is_wrong] = 0  # These rows have joined the band.
            is_wrong = sides * _distances(block.x, block.y, block.norms, segments, fit) < 0
        has_too_many = segments.count_true(is_wrong) > most[segments.ids]
        scores = np.where(has_too_many[:, None], np.nan, -self.scores(block, sides * is_wrong))
        return block.kept(is_wrong & ~segments.repeat(has_too_many)), segments.ids, scores


class _Collector:
    """Accumulates whatever is measured in each block, as a list."""

    def __init__(self, measure: Callable[[WorkingRows], object]) -> None:
        self.measure = measure
        self.parts: list[Any] = []

    def add(self, part: object) -> None:
        self.parts.append(part)


# What the main process does


class _Search:
    """The attempts to solve each group, and their results so far."""

    def __init__(
        self,
        table: Table,
        problem: Problem,
        coordinates: Coordinates,
        quantile: float,
        weight: Floats,
    ) -> None:
        self._table = table
        self._problem = problem
        self._coordinates = coordinates
        self._quantile = quantile

        n_groups, n_predictors, n_coordinates = coordinates.transform.shape
        is_used = any_along(coordinates.transform != 0)
        # Σ w |x|² is the rank, so this bounds Σ w |x|, by the Cauchy-Schwarz inequality.
        self._total_pull = np.sqrt(weight * is_used.sum(axis=1))
        # The lowest fit on average is preferred, and irrational numbers decide among the rest.
        self._preference = 1e-3 * is_used / np.sqrt(np.arange(n_coordinates) + np.pi)
        self._preference[:, 0] += np.sign(coordinates.transform[:, CONSTANT, 0])
        self._fit = np.zeros((n_groups, n_coordinates))
        self._jitter_fit = np.zeros_like(self._fit)
        self.minimum = Minimum(
            coefficients=DoubleDouble(np.zeros((n_groups, n_predictors))),
            solved=~any_along(is_used),
            unique=np.ones(n_groups, dtype=bool),
        )

    def attempt(self, groups: Bools, sizes: Floats, thins_ties: bool) -> None:
        """Try to solve some groups with samples and bands of these sizes, which may be infinite."""
        outside = np.zeros_like(self._fit)
        draw = partial(_draw_sample, self._coordinates, sizes / self._total_pull)
        sample = _Kept.joined(self._collect(groups, draw))
        solved = self._solve(sample, outside)
        self.minimum.solved[solved & np.isinf(sizes)] = True
        groups = solved & np.isfinite(sizes)
        if not groups.any():
            return

        band = self._band(sample, sizes, thins_ties)
        kept = self._with_more_rows([], outside, self._collect(groups, band.split))
        del sample
        fits = []
        for _ in range(_MOST_REPAIRS):
            kept = kept.take(np.flatnonzero(groups[kept.groups]))
            groups = self._solve(kept, outside)
            # The ties that were left out might make the solution unique.
            groups &= self.minimum.unique | np.isinf(band.jitter_reach)
            if not groups.any():
                return
            fits.append(self._fit.copy())
            wrong = self._collect(groups, partial(band.wrong_signs, fits, sizes / 10))
            n_before = np.bincount(kept.groups, minlength=len(groups))
            kept = self._with_more_rows([kept], outside, wrong)
            n_wrong = np.bincount(kept.groups, minlength=len(groups)) - n_before
            groups &= np.isfinite(outside).all(axis=1) & (n_wrong <= sizes)
            self.minimum.solved[groups & (n_wrong == 0)] = True
            groups &= n_wrong > 0
            if not groups.any():
                return

    def _collect(self, groups: Bools, measure: Callable[[WorkingRows], Any]) -> list[Any]:
        """Measure every block's rows of some groups, in one pass."""
        collector = _Collector(measure)
        problem = self._problem.focused(groups)
        run_matrix_pass(self._table, problem, [collector], _STAGE, expanded=True)
        return collector.parts

    @staticmethod
    def _with_more_rows(
        earlier: list[_Kept], outside: Floats, parts: list[tuple[_Kept, Ints, Floats]]
    ) -> _Kept:
        """Join the rows that a pass has kept to the earlier ones, and add its scores in place."""
        for _, group_ids, scores in parts:
            outside[group_ids] += scores
        return _Kept.joined([*earlier, *(kept for kept, _, _ in parts)])

    def _band(self, sample: _Kept, sizes: Floats, thins_ties: bool) -> _Band:
        """Return the band that has about half of `sizes` rows on each side of the present fit."""
        segments = Segments.of(sample.groups)
        x, y = self._coordinates.of(sample.values, segments)
        norms = np.sqrt(sum_squares(x, 0))
        distances = _distances(x, y, norms, segments, self._fit)

        # The jitter of a tied row is within a distance d of its fit with the chance d × its norm.
        ties = sample.counts * (distances == 0)
        n_kept = _TIES_PER_BAND_ROW * sizes[segments.ids]
        has_many = thins_ties & (segments.sum(ties) > 2 * n_kept)
        reach = np.full(len(sizes), np.inf)
        reach[segments.ids] = np.where(has_many, n_kept / segments.sum(ties * norms), np.inf)

        order = np.lexsort([distances, sample.groups])
        distances = distances[order]
        counts = sample.counts[order]

        n_up_to = np.cumsum(counts)
        n_before = (n_up_to - counts)[segments.starts]
        n_below = n_before + segments.sum(counts * (distances < 0))
        n_not_above = n_before + segments.sum(counts * (distances <= 0))
        half = sizes[segments.ids] / 2
        lowest = np.searchsorted(n_up_to, n_below - half)
        highest = np.searchsorted(n_up_to, n_not_above + half)

        # Rows that tie with an end belong inside, whatever their rounding.
        distances = np.append(distances, np.inf) * (1 + 1e-9)
        ends = np.zeros((len(sizes), 2))
        ends[segments.ids, 0] = np.where(lowest > segments.starts, distances[lowest], -np.inf)
        ends[segments.ids, 1] = np.where(highest < segments.ends, distances[highest], np.inf)
        fit = self._fit.copy()
        return _Band(self._coordinates, self._quantile, fit, ends, self._jitter_fit.copy(), reach)

    def _solve(self, kept: _Kept, outside: Floats) -> Bools:
        """Solve the program of each group that has rows here, and flag those with a minimum."""
        solved = np.zeros(len(outside), dtype=bool)
        segments = Segments.of(kept.groups)
        stacked = np.vstack([*self._coordinates.of(kept.values, segments), kept.weights])

        # Groups of similar sizes are padded to one size, and solved together.
        _, bit_lengths = np.frexp(segments.sizes)
        for bit_length in np.flatnonzero(np.bincount(bit_lengths)):
            batch = np.flatnonzero(bit_lengths == bit_length)
            groups = segments.ids[batch]
            padded = stacked[None]
            if segments.count > 1:
                padded = np.ascontiguousarray(segments.padded_rows(stacked, batch).swapaxes(1, 2))
            programs = Programs(
                x=padded[:, :-2],
                y=padded[:, -2],
                w=padded[:, -1],
                outside=outside[groups],
                gradient_size=self._total_pull[groups],
                preference=self._preference[groups],
            )
            vertices = solve_programs(programs, self._quantile, self._fit[groups])
            solved[groups] = vertices.solved
            self._fit[groups[vertices.solved]] = vertices.coefficients[vertices.solved]
            self._jitter_fit[groups] = vertices.jitter_fit
            self.minimum.unique[groups] = vertices.unique
            rows = kept.values.T[segments.starts[batch, None] + vertices.basis]
            self.minimum.coefficients[groups] = self._through(groups, rows, vertices.basis >= 0)
        return solved

    def _through(self, groups: Ints, rows: Floats, is_real: Bools) -> DoubleDouble:
        """Return the fit through some (group, row, column) values, refined to double-double."""
        rows = rows * is_real[..., None]
        x, y = rows[..., :RESPONSE], rows[..., RESPONSE]
        shift = self._coordinates.shift[groups, :RESPONSE]
        unshifting = self._coordinates.transform[groups]
        unshifting[:, CONSTANT] -= np.einsum("gi,gij->gj", shift, unshifting)
        placeholders = np.eye(rows.shape[1]) * ~is_real[..., None]
        inverse = unshifting @ np.linalg.inv(x @ unshifting + placeholders)

        coefficients = DoubleDouble(matvec(inverse, y))
        for _ in range(_REFINEMENT_STEPS):
            residuals = DoubleDouble(y)
            for index in range(x.shape[2]):
                residuals = residuals - coefficients[:, index, None] * x[..., index]
            coefficients = coefficients + matvec(inverse, residuals.high)

        # Tied responses often make a coefficient zero, apart from the rounding of the input.
        largest_terms = np.abs(coefficients.high) * np.abs(x).max(axis=1)
        is_zero = largest_terms <= INPUT_ROUNDING * np.abs(y).max(axis=1, keepdims=True)
        return coefficients.rearranged(lambda part: np.where(is_zero, 0, part))
