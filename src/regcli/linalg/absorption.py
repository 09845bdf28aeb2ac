"""Absorbing fixed effects: demeaning the columns by them.

With D the dummies of the effect that has the most levels (the main effect), and F those of the
others, a column x has the effects a and g that solve

    [ D'WD  D'WF ] [a]   [ D'Wx ]
    [ F'WD  F'WF ] [g] = [ F'Wx ]

The right side holds only sums by level, which share the pass for X'WX. D'WD is diagonal, so
a is eliminated exactly. What remains for g is the Schur complement S:

    S = F'WF - F'WD inverse(D'WD) D'WF
    S g = F'Wx - F'WD inverse(D'WD) D'Wx
    a = inverse(D'WD) (D'Wx - D'WF g)

S is inverted if it is small, and otherwise solved iteratively. The demeaned column is x - Da - Fg.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import ALL_BUT_CONSTANT, Role
from regcli.design.passes import LevelPart, LevelTotals, sums_by_level
from regcli.design.rows import Rows
from regcli.linalg.cross_tables import CrossTables, Effect, EffectLayout, as_dense, is_dense
from regcli.linalg.problem import Problem, WorkingRows, run_matrix_pass
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import DEMEANING_ROUNDING, NULL_EIGENVALUE, SUM_ROUNDING
from regcli.sources.table import Table

# sparse_effects imports SciPy, so it is loaded only where it is used.
if TYPE_CHECKING:
    from regcli.linalg.sparse_effects import IterativeSolver

# In multiplications by BLAS. Inversion then takes about as long as importing the iterative solver.
_MAX_INVERSION_COST = 2e9
_EIGEN_COST = 4  # times the cube of the matrix's size
_SPARSE_MULTIPLICATION_COST = 100


class EffectEquations(NamedTuple):
    """The normal equations of the fixed effects, for every column but the constant."""

    absorber: "Absorber"  # holds the left side
    sums: dict[str, Floats]  # the right side: each effect's weighted (column, level) sums


def absorb(problem: Problem, equations: EffectEquations, gram: Floats) -> tuple[Problem, Floats]:
    """Return the problem with its columns demeaned, and their cross-products. This takes no pass.

    `gram` is X'WX before demeaning. The within cross-products are X'WX minus the part that the
    effects explain. They are zero for the constant, which the effects absorb entirely.
    """
    absorber, sums = equations
    effects = absorber.solve(sums)
    within_gram = np.zeros_like(gram)
    without_constant = (slice(None), ALL_BUT_CONSTANT, ALL_BUT_CONSTANT)
    within_gram[without_constant] = gram[without_constant] - absorber.explained(sums, effects)
    return problem._replace(effects=effects), within_gram


def absorb_again(table: Table, problem: Problem, absorber: "Absorber", lengths: Floats) -> Problem:
    """Demean the demeaned columns once more, as one step of iterative refinement.

    `lengths` are the (group, column) norms of the demeaned columns. Afterwards the rounding error
    is relative to those norms, however large the effects were. This takes one pass, unless the
    problem has been corrected already.
    """
    if problem.corrections:
        return problem
    sums = ColumnSumsByLevel(problem, absorber.effects)
    run_matrix_pass(table, problem, [sums], "Absorbing", extended=True)
    column_squares = np.nansum(lengths[:, ALL_BUT_CONSTANT] ** 2, axis=0)
    return problem._replace(corrections=absorber.solve(sums.totals(), column_squares))


class ColumnSumsByLevel:
    """An accumulator of a problem's weighted column sums, within each level of some effects."""

    def __init__(self, problem: Problem, effects: Sequence[Effect]) -> None:
        width = problem.design.width
        self._keys = [effect.key for effect in effects]
        self.measure = partial(_sum_columns, self._keys, problem.design.roles != Role.CONSTANT)
        self._sums = [LevelTotals(width, len(effect.counts)) for effect in effects]

    def add(self, parts: Sequence[LevelPart]) -> None:
        for sums, part in zip(self._sums, parts, strict=True):
            sums.add(part)

    def totals(self) -> dict[str, Floats]:
        """Return each effect's (column, level) sums, without the constant."""
        totals = {}
        for key, sums in zip(self._keys, self._sums, strict=True):
            totals[key] = sums.totals[ALL_BUT_CONSTANT]
            if not np.isfinite(totals[key].sum()):  # A failed group must not spoil the others.
                np.nan_to_num(totals[key], copy=False)
        return totals


def _sum_columns(keys: Sequence[str], is_summed: Bools, rows: WorkingRows) -> list[LevelPart]:
    weighted = rows.matrix.keep_dense(is_summed).scaled(rows.weights)
    return [sums_by_level(weighted, rows.rows.codes(key), None) for key in keys]


class _SchurInverse(NamedTuple):
    """A generalised inverse of the Schur complement, with what is known of its null space."""

    matrix: Floats  # (other level, other level)
    null_diagonal: Floats  # (other level,): the diagonal of the projector onto the null space


class Absorber:
    """A solver for the fixed effects of any column, under one set of row weights.

    Attributes
    ----------
    has_leverage
        Whether the effects are small enough for leverages to be computed.
    can_invert
        Whether the Schur complement can be inverted, as `nullity` needs.
    is_direct
        Whether `solve` inverts it too, because that is faster than iterating.
    rounding
        The error that demeaning may leave, as a fraction of a column's norm.
    refined_rounding
        The error after `absorb_again`, as a fraction of the demeaned norm.
    """

    def __init__(self, layout: EffectLayout, tables: CrossTables, groups: int) -> None:
        self.effects = layout.effects
        self.has_leverage = layout.has_leverage
        self.rounding = DEMEANING_ROUNDING if layout.others else SUM_ROUNDING
        self.can_invert = layout.has_small_schur and tables.are_stored
        self.is_direct = self.can_invert and _inversion_cost(tables) <= _MAX_INVERSION_COST
        self.refined_rounding = SUM_ROUNDING if self.is_direct else DEMEANING_ROUNDING
        self._n_groups = groups
        self._main = layout.main
        self._others = layout.others
        self._used_levels = [np.flatnonzero(effect.counts) for effect in layout.others]
        self._tables = tables
        self._main_inverse = tables.main_inverse

    def level_weights(self) -> dict[str, Floats]:
        """Return the total weight of each level, as a (level,) array for each effect's key."""
        weights = {self._main.key: self._tables.main_weights}
        if self._others:
            weights |= self._by_effect(self._tables.level_weights)
        return weights

    def solve(self, sums: dict[str, Floats], squares: Floats | float = 0) -> dict[str, Floats]:
        """Return the fixed effects of some columns, given their weighted sums by level.

        Both dictionaries map the key of each effect to a (column, level) array. If the sums are
        nearly zero, pass the columns' sums of squares as `squares`. They tell the iterative solver
        how much of the sums is only rounding error.
        """
        main_sums = sums[self._main.key]
        if not self._others:
            return {self._main.key: main_sums * self._main_inverse}

        stacked = self._solve_for_others(sums, squares)
        main_sums = main_sums - self._tables.to_main_levels(stacked).T
        return {self._main.key: main_sums * self._main_inverse} | self._by_effect(stacked.T)

    def explained(self, sums: dict[str, Floats], solved: dict[str, Floats]) -> Floats:
        """Return the (group, column, column) cross-products that the effects explain.

        `solved` is the result of `solve` for these sums. For columns x and z, the entry is
        (D'Wx)' a + (F'Wx)' g, where a and g are the effects of z.
        """
        width = len(sums[self._main.key])
        total = np.zeros((self._n_groups, width, width))
        for effect in self.effects:
            levels = np.flatnonzero(effect.counts) if self._n_groups > 1 else slice(None)
            segments = Segments.of(effect.group[levels])
            total[segments.ids] += segments.cross(
                sums[effect.key][:, levels], solved[effect.key][:, levels]
            )
        # The result is symmetric in theory, and averaging makes it so despite rounding.
        return (total + total.swapaxes(1, 2)) / 2

    def leverage(self) -> Callable[[Rows], Floats] | None:
        """Return a function that gives the effects' part of each row's leverage per unit weight.

        The result is None if the effects have too many levels for that.
        """
        if not self._others:
            return _EffectLeverage(self._main.key, self._main_inverse).of_rows
        if not self.has_leverage:
            return None

        schur_inverse = self._schur_inverse.matrix
        means = np.hstack(self._tables.with_main) * self._main_inverse[:, None]
        cross_terms = means @ schur_inverse
        main_terms = self._main_inverse + np.einsum("lm,lm->l", cross_terms, means)
        positions = {}
        for effect, span in zip(self._others, self._tables.spans, strict=True):
            positions[effect.key] = effect.positions + span.start
        leverage = _EffectLeverage(
            self._main.key, main_terms, positions, cross_terms, schur_inverse
        )
        return leverage.of_rows

    def nullity(self) -> Floats:
        """Return the number of redundant levels in each group. This needs `can_invert`.

        That number is the trace of the group's part of the projector onto the null space of S.
        """
        pairs = zip(self._others, self._used_levels, strict=True)
        group_of_level = np.concatenate([effect.group[used] for effect, used in pairs])
        traces = np.bincount(group_of_level, self._schur_inverse.null_diagonal, self._n_groups)
        return np.round(traces)

    def component_labels(self, first: Effect, second: Effect) -> tuple[Ints, Ints]:
        """Label the connected components of two effects, whose levels are linked by shared rows.

        This returns a (level,) array for each effect. An unused level's label is meaningless.
        """
        from regcli.linalg.sparse_effects import connected_sets

        # Each table is stored once, with the larger effect along its rows.
        keys = [effect.key for effect in (self._main, *self._others)]
        if keys.index(first.key) > keys.index(second.key):
            second_labels, first_labels = self.component_labels(second, first)
            return first_labels, second_labels

        other_keys = keys[1:]
        j = other_keys.index(second.key)
        if first.key == self._main.key:
            row_labels, column_labels = connected_sets(self._tables.with_main[j])
            return row_labels, column_labels[second.positions]
        i = other_keys.index(first.key)
        row_labels, column_labels = connected_sets(self._tables.between_others[i, j])
        return row_labels[first.positions], column_labels[second.positions]

    def _by_effect(self, stacked: Floats) -> dict[str, Floats]:
        """Split a (..., other level) array by effect, and give the unused levels zeros."""
        arrays = {}
        spans = self._tables.spans
        for effect, used, span in zip(self._others, self._used_levels, spans, strict=True):
            arrays[effect.key] = np.zeros((*stacked.shape[:-1], len(effect.counts)))
            arrays[effect.key][..., used] = stacked[..., span]
        return arrays

    def _solve_for_others(self, sums: dict[str, Floats], squares: Floats | float) -> Floats:
        """Solve the Schur complement for g, which has the shape (other level, column)."""
        main_sums = sums[self._main.key]
        pairs = zip(self._others, self._used_levels, strict=True)
        other_sums = np.concatenate([sums[effect.key][:, used] for effect, used in pairs], axis=1)
        target = other_sums.T - self._tables.to_other_levels((main_sums * self._main_inverse).T)
        if self.is_direct:
            return self._schur_inverse.matrix @ target
        explained_by_main = (main_sums * main_sums) @ self._main_inverse
        return self._iterative_solver.solve(target, explained_by_main + squares)

    @cached_property
    def _iterative_solver(self) -> "IterativeSolver":
        from regcli.linalg.sparse_effects import IterativeSolver

        return IterativeSolver(self._tables)

    @cached_property
    def _schur_inverse(self) -> _SchurInverse:
        """Invert S through its eigenvalues, after scaling each level by its weight."""
        blocks = self._tables.schur_blocks(np.diag)
        schur = np.block([list(map(as_dense, row)) for row in blocks])
        scale = 1 / np.sqrt(self._tables.level_weights)
        eigenvalues, eigenvectors = np.linalg.eigh(schur * np.outer(scale, scale))
        is_null = eigenvalues < NULL_EIGENVALUE
        root = eigenvectors[:, ~is_null] * scale[:, None] / np.sqrt(eigenvalues[~is_null])
        return _SchurInverse(root @ root.T, np.square(eigenvectors[:, is_null]).sum(axis=1))


def _inversion_cost(tables: CrossTables) -> float:
    """Estimate the cost of forming and inverting the Schur complement."""
    size = sum(table.shape[1] for table in tables.with_main)
    dense_width = sum(table.shape[1] for table in tables.with_main if is_dense(table))
    cost = float(_EIGEN_COST * size**3 + len(tables.main_weights) * dense_width**2)
    if dense_width < size:
        cost += _SPARSE_MULTIPLICATION_COST * tables.sparse_multiplications
    return cost


class _EffectLeverage(NamedTuple):
    """The tables from which a worker looks up the effects' part of a row's leverage.

    Let M = inverse(D'WD) D'WF, with the row m for main level l. A data row at that level, with the
    dummies f for the other effects, has this leverage per unit of weight:

        inverse(D'WD)_ll + (f - m)' inverse(S) (f - m)
    """

    main_key: str
    main_terms: Floats  # (main level,): inverse(D'WD)_ll + m' inverse(S) m
    positions: dict[str, Ints] = {}  # for each other effect, the column of F of each level
    cross_terms: Floats = np.zeros((0, 0))  # (main level, other level): M inverse(S)
    schur_inverse: Floats = np.zeros((0, 0))

    def of_rows(self, rows: Rows) -> Floats:
        main_levels = rows.codes(self.main_key)
        other_levels = [position[rows.codes(key)] for key, position in self.positions.items()]
        total = self.main_terms[main_levels]
        for levels in other_levels:
            quadratic = sum(self.schur_inverse[levels, partner] for partner in other_levels)
            total += quadratic - 2 * self.cross_terms[main_levels, levels]
        return total
