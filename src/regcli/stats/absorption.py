"""Fixed effects, solved on per-level sums.

The effect with the most levels is eliminated exactly. What remains is a system in the levels of
the others (the Schur complement): inverted if it is small, and otherwise solved iteratively.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import combinations
from operator import add
from typing import Any, NamedTuple

import numpy as np

from regcli.design.sample import Rows
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import (
    DEMEANING_ROUNDING,
    NULL_EIGENVALUE,
    SUM_ROUNDING,
    UNEVEN_WEIGHTS,
)

_MOST_INVERTED = 1500
_MOST_DENSE_CELLS = 2**23


class Effect(NamedTuple):
    key: str
    codes: Ints  # of every row in use
    counts: Ints  # for each level
    group: Ints  # of each level


class Absorber:
    def __init__(self, effects: Sequence[Effect], weights: Floats | None, groups: int) -> None:
        self.effects, self.groups = effects, groups
        self.main, *self.rest = sorted(effects, key=lambda e: -np.count_nonzero(e.counts))
        mass = self.main.counts
        if weights is not None:
            mass = np.bincount(self.main.codes, weights, len(mass))
        self._share: Floats = np.divide(1, mass, where=mass > 0, out=np.zeros(len(mass)))
        self._used = [np.flatnonzero(effect.counts) for effect in self.rest]
        self._edges = np.cumsum([0, *map(len, self._used)])
        self._size = int(self._edges[-1])
        self._uneven = weights is not None and weights.max() > UNEVEN_WEIGHTS * weights.min()
        # The share of a column's length that demeaning may leave, and that a second round may.
        self.rounding = DEMEANING_ROUNDING if self.rest else SUM_ROUNDING
        self.refined_rounding = DEMEANING_ROUNDING if self._size > _MOST_INVERTED else SUM_ROUNDING
        if self.rest:
            self._build(weights)

    def levels(self, effect: Effect) -> Floats:
        """For each group."""
        return np.bincount(effect.group[effect.counts > 0], minlength=self.groups).astype(
            np.float64
        )

    def rank(self) -> Floats:
        """The degrees of freedom that the effects take in each group."""
        rank = sum(map(self.levels, self.rest), self.levels(self.main))
        if not self.rest:
            return rank
        if self._uneven and self._size <= _MOST_INVERTED:
            return Absorber(self.effects, None, self.groups).rank()
        if self._size <= _MOST_INVERTED:
            # The projector on the null space has no links between groups, so its trace splits.
            group = np.concatenate([e.group[u] for e, u in zip(self.rest, self._used, strict=True)])
            return rank - np.round(np.bincount(group, self._inverted[1], self.groups))
        ordered = [self.main, *self.rest]
        for position, effect in enumerate(ordered[1:], 1):
            rank -= np.max([self._set_count(other, effect) for other in ordered[:position]], axis=0)
        return rank

    def solve(self, sums: dict[str, Floats], squares: Floats | float = 0) -> dict[str, Floats]:
        """From weighted (column, level) sums to the effects that those columns have.

        Where the sums are nearly zero, the columns' own `squares` tell what is only rounding.
        """
        solved, main = {}, sums[self.main.key]
        if self.rest:
            own = [sums[e.key][:, used] for e, used in zip(self.rest, self._used, strict=True)]
            target = np.concatenate(own, axis=1).T - self._links.T @ (main * self._share).T
            if self._size <= _MOST_INVERTED:
                others = self._inverted[0] @ target
            else:
                from regcli.stats.sparse_effects import solve_iteratively

                scale = (main * main) @ self._share + squares
                others = solve_iteratively(self._among, self._links, self._share, target, scale)
            main = main - (self._links @ others).T
            for effect, used, first in zip(self.rest, self._used, self._edges, strict=False):
                solved[effect.key] = np.zeros((len(main), len(effect.counts)))
                solved[effect.key][:, used] = others[first : first + len(used)].T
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
        if self._size > _MOST_INVERTED or not isinstance(self._links, np.ndarray):
            return None
        inverse, means = self._inverted[0], self._links * self._share[:, None]
        mixed = means @ inverse
        base = self._share + np.einsum("lm,lm->l", mixed, means)
        positions = {e.key: self._positions(n) for n, e in enumerate(self.rest)}
        return _Leverage(self.main.key, base, positions, mixed, inverse).of

    def connected_sets(self) -> list[tuple[int, int, Ints, Ints]]:
        """For pairs of effects, by their numbers: the connected set of each one's levels."""
        from regcli.stats.sparse_effects import connected_sets

        pairs = combinations(enumerate(self.effects), 2)
        return [
            (i, j, *connected_sets(a.codes, b.codes, len(a.counts), len(b.counts)))
            for (i, a), (j, b) in pairs
        ]

    def _set_count(self, first: Effect, second: Effect) -> Ints:
        from regcli.stats.sparse_effects import connected_sets

        sets = connected_sets(first.codes, second.codes, len(first.counts), len(second.counts))[1]
        used = second.counts > 0
        one_each = np.unique(sets[used], return_index=True)[1]
        return np.bincount(second.group[used][one_each], minlength=self.groups)

    def _positions(self, number: int) -> Ints:
        return np.cumsum(self.rest[number].counts > 0) + (int(self._edges[number]) - 1)

    def _build(self, weights: Floats | None) -> None:
        """The weight that links each main level to each other level, and those to each other."""
        shape = (len(self.main.counts), self._size)
        dense = self._size <= _MOST_INVERTED and shape[0] * shape[1] <= _MOST_DENSE_CELLS
        tabulate: Callable[..., Any] = _dense_table
        if not dense:
            from regcli.stats.sparse_effects import sparse_table as tabulate
        places = [
            e.codes
            if len(e.counts) == self._size == len(self._used[0])
            else self._positions(n)[e.codes]
            for n, e in enumerate(self.rest)
        ]
        link = partial(tabulate, weights=weights)
        self._links: Any = reduce(add, (link(self.main.codes, own, shape) for own in places))
        every = np.arange(self._size)
        square = (self._size, self._size)
        self._among = tabulate(every, every, square, weights=np.ravel(self._links.sum(axis=0)))
        for first, second in combinations(places, 2):
            table = link(first, second, square)
            self._among = self._among + table + table.T

    @cached_property
    def _inverted(self) -> tuple[Floats, Floats]:
        """A generalised inverse of the Schur complement, and the diagonal of its null projector."""
        schur = self._among - self._links.T @ (self._links * self._share[:, None])
        schur = schur if isinstance(schur, np.ndarray) else schur.toarray()
        scale = 1 / np.sqrt(self._among.diagonal())
        values, vectors = np.linalg.eigh(schur * np.outer(scale, scale))
        null = values < NULL_EIGENVALUE
        root = vectors[:, ~null] * scale[:, None] / np.sqrt(values[~null])
        return root @ root.T, np.square(vectors[:, null]).sum(axis=1)


def _dense_table(
    rows: Ints, columns: Ints, shape: tuple[int, int], weights: Floats | None
) -> Floats:
    table = np.zeros(shape[0] * shape[1])
    for start in range(0, len(rows), 2**17):  # in parts that stay in the cache
        part = slice(start, start + 2**17)
        cells = rows[part] * np.intp(shape[1]) + columns[part]
        np.add.at(table, cells, 1.0 if weights is None else weights[part])
    return table.reshape(shape)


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
