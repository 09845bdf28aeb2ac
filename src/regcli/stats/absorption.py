"""Fixed effects under some weights, solved on per-level sums.

With D the dummies of the effect that has the most levels, and F those of the others, a column x has
the effects a and g that solve

    [ D'WD  D'WF ] [a]   [ D'Wx ]
    [ F'WD  F'WF ] [g] = [ F'Wx ]

D'WD is diagonal, so a is eliminated exactly. What remains for g is the Schur complement: inverted
if it is small, and otherwise solved iteratively. D'WF is `links` below, and F'WF is `among`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import combinations
from operator import add
from typing import Any, NamedTuple

import numpy as np

from regcli.design.rows import Rows
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import (
    DEMEANING_ROUNDING,
    NULL_EIGENVALUE,
    SUM_ROUNDING,
)

_MOST_INVERTED = 1500
_MOST_DENSE_CELLS = 2**23


class Effect(NamedTuple):
    key: str
    codes: Ints  # of every row in use
    counts: Ints  # for each level
    group: Ints  # of each level

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.counts))


class Absorber:
    def __init__(self, effects: Sequence[Effect], weights: Floats | None, groups: int) -> None:
        self.effects, self.groups = effects, groups
        self.main, *self.rest = sorted(effects, key=lambda effect: -effect.size)
        mass = self.main.counts
        if weights is not None:
            mass = np.bincount(self.main.codes, weights, len(mass))
        self._share: Floats = np.divide(1, mass, where=mass > 0, out=np.zeros(len(mass)))
        self._used = [np.flatnonzero(effect.counts) for effect in self.rest]
        self._edges = np.cumsum([0, *map(len, self._used)])
        self._size = int(self._edges[-1])
        self._direct = self.solves_directly(effects)
        # The share of a column's length that demeaning may leave, and that a second round may.
        self.rounding = DEMEANING_ROUNDING if self.rest else SUM_ROUNDING
        self.refined_rounding = SUM_ROUNDING if self._direct else DEMEANING_ROUNDING
        if self.rest:
            self._build(weights)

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
            target = np.concatenate(own, axis=1).T - self._links.T @ (main * self._share).T
            if self._direct:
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

    @property
    def has_leverage(self) -> bool:
        return not self.rest or isinstance(self._links, np.ndarray)

    def leverage(self) -> Callable[[Rows], Floats] | None:
        """The effects' share of a row's leverage, per unit of weight, if it can be had."""
        if not self.rest:
            return _Leverage(self.main.key, self._share).of
        if not self.has_leverage:
            return None
        inverse, means = self._inverted[0], self._links * self._share[:, None]
        mixed = means @ inverse
        base = self._share + np.einsum("lm,lm->l", mixed, means)
        positions = {e.key: self._positions(n) for n, e in enumerate(self.rest)}
        return _Leverage(self.main.key, base, positions, mixed, inverse).of

    def _positions(self, number: int) -> Ints:
        return np.cumsum(self.rest[number].counts > 0) + (int(self._edges[number]) - 1)

    def _build(self, weights: Floats | None) -> None:
        """The weight that links each main level to each other level, and those to each other."""
        shape = (len(self.main.counts), self._size)
        dense = self._direct and shape[0] * shape[1] <= _MOST_DENSE_CELLS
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
