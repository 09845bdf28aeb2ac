"""Absorbing fixed effects: their structure, their solution, and the passes that demean by them.

Fixed effects under some weights, solved on per-level sums.

With D the dummies of the effect that has the most levels, and F those of the others, a column x has
the effects a and g that solve

    [ D'WD  D'WF ] [a]   [ D'Wx ]
    [ F'WD  F'WF ] [g] = [ F'Wx ]

D'WD is diagonal, so a is eliminated exactly. What remains for g is the Schur complement: inverted
if it is small, and otherwise solved iteratively.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import BESIDE_CONSTANT, Role
from regcli.design.passes import Accumulator, LevelPart, LevelSums, RowValues, sums_by_level
from regcli.design.rows import Rows
from regcli.linalg.cross_tables import CrossTables, Effect, as_dense
from regcli.linalg.problem import Problem, WorkingRows, run_matrix_pass
from regcli.numeric.arrays import Bools, Floats, Ints, binned
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import DEMEANING_ROUNDING, NULL_EIGENVALUE, SUM_ROUNDING
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.linalg.sparse_effects import IterativeSolver


_MOST_INVERTED = 1500
_MOST_DENSE_CELLS = 2**23

_GLANCE = 10_000  # rows, which mostly show that an effect is not nested


class Absorber:
    def __init__(self, effects: Sequence[Effect], weights: Floats | None, groups: int) -> None:
        self.effects, self.groups = effects, groups
        self.main, *self.rest = sorted(effects, key=lambda effect: -effect.size)
        _, codes, counts, _ = self.main
        mass = counts if weights is None else binned(codes, weights, len(counts))
        self._share: Floats = np.divide(1, mass, where=mass > 0, out=np.zeros(len(mass)))
        self._used = [np.flatnonzero(effect.counts) for effect in self.rest]
        self._direct = self.solves_directly(effects)
        cells = len(mass) * sum(map(len, self._used))
        self.has_leverage = not self.rest or (self._direct and cells <= _MOST_DENSE_CELLS)
        # The share of a column's length that demeaning may leave, and that a second round may.
        self.rounding = DEMEANING_ROUNDING if self.rest else SUM_ROUNDING
        self.refined_rounding = SUM_ROUNDING if self._direct else DEMEANING_ROUNDING
        self.tables = CrossTables.of(self.main, self.rest, weights, dense=self.has_leverage)

    @staticmethod
    def solves_directly(effects: Sequence[Effect]) -> bool:
        sizes = [effect.size for effect in effects]
        return sum(sizes) - max(sizes) <= _MOST_INVERTED

    def nullity(self) -> Floats:
        """Of each group's Schur complement: the trace of its part of the null space's projector."""
        group = np.concatenate([e.group[u] for e, u in zip(self.rest, self._used, strict=True)])
        return np.round(np.bincount(group, self._inverted[1], self.groups))

    def solve(self, sums: dict[str, Floats], squares: Floats | float = 0) -> dict[str, Floats]:
        """From weighted (column, level) sums to the effects that those columns have.

        Where the sums are nearly zero, the columns' own `squares` tell what is only rounding.
        """
        solved, main = {}, sums[self.main.key]
        if self.rest:
            own = [sums[e.key][:, used] for e, used in zip(self.rest, self._used, strict=True)]
            target = np.concatenate(own, axis=1).T - self.tables.gather((main * self._share).T)
            if self._direct:
                others = self._inverted[0] @ target
            else:
                others = self._iterative.solve(target, (main * main) @ self._share + squares)
            main = main - self.tables.spread(others).T
            for effect, used, span in zip(self.rest, self._used, self.tables.spans, strict=True):
                solved[effect.key] = np.zeros((len(main), len(effect.counts)))
                solved[effect.key][:, used] = others[span].T
        return {self.main.key: main * self._share, **solved}

    def explained(self, sums: dict[str, Floats], solved: dict[str, Floats]) -> Floats:
        """Each group's cross-products of what the effects explain of some columns."""
        width = len(sums[self.main.key])
        total = np.zeros((self.groups, width, width))
        for key, _, counts, group in self.effects:
            used = np.flatnonzero(counts) if self.groups > 1 else slice(None)
            segments = Segments.of(group[used])
            total[segments.ids] += segments.cross(sums[key][:, used], solved[key][:, used])
        return (total + total.swapaxes(1, 2)) / 2

    def leverage(self) -> Callable[[Rows], Floats] | None:
        """The effects' share of a row's leverage, per unit of weight, if it can be had."""
        if not self.rest:
            return _Leverage(self.main.key, self._share).of
        if not self.has_leverage:
            return None
        inverse, means = self._inverted[0], np.hstack(self.tables.of_main) * self._share[:, None]
        mixed = means @ inverse
        base = self._share + np.einsum("lm,lm->l", mixed, means)
        spans = zip(self.rest, self.tables.spans, strict=True)
        positions = {effect.key: effect.positions + span.start for effect, span in spans}
        return _Leverage(self.main.key, base, positions, mixed, inverse).of

    @cached_property
    def _iterative(self) -> "IterativeSolver":
        from regcli.linalg.sparse_effects import IterativeSolver

        return IterativeSolver(self.tables, self._share)

    @cached_property
    def _inverted(self) -> tuple[Floats, Floats]:
        """A generalised inverse of the Schur complement, and the diagonal of its null projector."""
        blocks = self.tables.schur(self._share, np.diag)
        schur = np.block([list(map(as_dense, row)) for row in blocks])
        scale = 1 / np.sqrt(self.tables.mass)
        values, vectors = np.linalg.eigh(schur * np.outer(scale, scale))
        null = values < NULL_EIGENVALUE
        root = vectors[:, ~null] * scale[:, None] / np.sqrt(values[~null])
        return root @ root.T, np.square(vectors[:, null]).sum(axis=1)


class _Leverage(NamedTuple):
    key: str
    base: Floats
    positions: dict[str, Ints] = {}
    mixed: Floats = np.zeros((0, 0))
    inverse: Floats = np.zeros((0, 0))

    def of(self, rows: Rows) -> Floats:
        main = rows.codes(self.key)
        places = [position[rows.codes(key)] for key, position in self.positions.items()]
        total = self.base[main]
        for own in places:
            total += sum(self.inverse[own, other] for other in places) - 2 * self.mixed[main, own]
        return total


class EffectStructure:
    def __init__(self, effects: Sequence[Effect], groups: int) -> None:
        self.effects, self.groups = effects, groups

    @property
    def rows(self) -> int:
        return len(self.effects[0].codes)

    def absorber(self, weights: Floats | None) -> Absorber:
        return self._unweighted if weights is None else Absorber(self.effects, weights, self.groups)

    def levels(self, effect: Effect) -> Floats:
        """For each group."""
        counts = np.bincount(effect.group[effect.counts > 0], minlength=self.groups)
        return counts.astype(np.float64)

    @property
    def most_levels(self) -> Floats:
        """Each group's number of levels of the fixed effect that has the most."""
        most: Floats = np.max([self.levels(effect) for effect in self.effects], axis=0)
        return most

    @cached_property
    def rank(self) -> Floats:
        """The degrees of freedom that the effects take in each group: levels less redundancies."""
        levels: Floats = np.sum([self.levels(effect) for effect in self.effects], axis=0)
        if len(self.effects) == 1:
            return levels
        if Absorber.solves_directly(self.effects):
            return levels - self._unweighted.nullity()
        # Each connected set of two effects is one redundancy. Among three, some may be missed.
        ordered = sorted(self.effects, key=lambda effect: -effect.size)
        for position, effect in enumerate(ordered[1:], 1):
            counts = [self._count_sets(other, effect) for other in ordered[:position]]
            levels = levels - np.max(counts, axis=0)
        return levels

    def nested_df(self, clusterings: Sequence[Ints]) -> Floats:
        """The levels, less one, of each effect that lies wholly inside one of the clusterings."""
        total = np.zeros(self.groups)
        for effect in self.effects:
            nested = np.any([self._is_nested(effect, own) for own in clusterings], axis=0)
            total += nested * (self.levels(effect) - 1)
        return total

    def connected_sets(self) -> dict[tuple[int, int], Ints]:
        """For two effects, by their numbers: the connected set of each level of the first.

        It is empty where the rank shows that all levels of each group are connected.
        """
        found: dict[tuple[int, int], Ints] = {}
        levels = np.sum([self.levels(effect) for effect in self.effects], axis=0)
        if (levels - self.rank < len(self.effects)).all() and Absorber.solves_directly(
            self.effects
        ):
            return found
        for (i, first), (j, second) in combinations(enumerate(self.effects), 2):
            found[i, j], found[j, i] = self._connected_sets(first, second)
        return found

    @cached_property
    def _unweighted(self) -> Absorber:
        return Absorber(self.effects, None, self.groups)

    def _count_sets(self, first: Effect, second: Effect) -> Ints:
        sets, used = self._connected_sets(first, second)[1], second.counts > 0
        one_each = np.unique(sets[used], return_index=True)[1]
        return np.bincount(second.group[used][one_each], minlength=self.groups)

    def _is_nested(self, effect: Effect, clusters: Ints) -> Bools:
        """For each group, whether all rows of each level are in one cluster."""
        nested = np.ones(self.groups, dtype=bool)
        if effect.codes is clusters:
            return nested
        for count in (_GLANCE, len(clusters)):
            levels, own = effect.codes[:count], clusters[:count]
            cluster_of_level = np.empty(len(effect.counts), own.dtype)
            cluster_of_level[levels] = own  # any one of its rows' clusters
            split_levels = levels[cluster_of_level[levels] != own]
            nested[effect.group[split_levels]] = False
            if not nested.any():
                break
        return nested

    def _connected_sets(self, first: Effect, second: Effect) -> tuple[Ints, Ints]:
        """Of each level of either. That of a level without rows means nothing."""
        from regcli.linalg.sparse_effects import connected_sets

        tables, rest = self._unweighted.tables, [effect.key for effect in self._unweighted.rest]
        i, j = (rest.index(own.key) if own.key in rest else -1 for own in (first, second))
        if i > j:
            return self._connected_sets(second, first)[::-1]
        rows, columns = connected_sets(tables.of_main[j] if i < 0 else tables.between[i, j])
        return rows if i < 0 else rows[first.positions], columns[second.positions]


def absorb(
    table: Table, problem: Problem, effects: EffectStructure, gram: Floats
) -> tuple[Problem, Absorber, Floats]:
    """One pass. Gives the demeaned problem and its cross-products: X'WX less what is explained."""
    weights = RowValues(effects.rows, np.float64, _weights)
    levels = {effect.key: len(effect.counts) for effect in effects.effects}
    sums = _level_sums(table, problem, levels, [weights])
    absorber = effects.absorber(weights.values if len(weights.values) else None)
    solved, within = absorber.solve(sums), np.zeros_like(gram)
    inner = (slice(None), BESIDE_CONSTANT, BESIDE_CONSTANT)
    within[inner] = gram[inner] - absorber.explained(sums, solved)
    return problem._replace(effects=solved), absorber, within


def absorb_again(table: Table, problem: Problem, absorber: Absorber, lengths: Floats) -> Problem:
    """One step of iterative refinement: demean the demeaned columns, which have these lengths.

    What rounding then leaves is a share of those lengths, however large the effects were.
    """
    if problem.corrections:
        return problem
    levels = {effect.key: len(effect.counts) for effect in absorber.effects}
    sums = _level_sums(table, problem, levels, [], extended=True)
    squares = np.nansum(lengths[:, BESIDE_CONSTANT] ** 2, axis=0)
    return problem._replace(corrections=absorber.solve(sums, squares))


def _level_sums(
    table: Table,
    problem: Problem,
    levels: dict[str, int],
    others: list[Accumulator],
    extended: bool = False,
) -> dict[str, Floats]:
    wanted = problem.design.roles != Role.CONSTANT
    sums = {
        key: LevelSums(len(wanted), count, partial(_sums_of, key, wanted))
        for key, count in levels.items()
    }
    run_matrix_pass(table, problem, [*sums.values(), *others], "Absorbing", extended=extended)
    return {
        key: np.nan_to_num(own.totals[BESIDE_CONSTANT], copy=False) for key, own in sums.items()
    }


def _sums_of(key: str, wanted: Bools, rows: WorkingRows) -> LevelPart:
    return sums_by_level(rows.matrix.only(wanted), rows.rows.codes(key), rows.weights)


def _weights(rows: WorkingRows) -> Floats | None:
    return rows.weights
