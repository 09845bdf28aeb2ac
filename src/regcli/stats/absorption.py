"""Fixed effects under some weights, solved on per-level sums.

With D the dummies of the effect that has the most levels, and F those of the others, a column x has
the effects a and g that solve

    [ D'WD  D'WF ] [a]   [ D'Wx ]
    [ F'WD  F'WF ] [g] = [ F'Wx ]

D'WD is diagonal, so a is eliminated exactly. What remains for g is the Schur complement: inverted
if it is small, and otherwise solved iteratively.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.rows import Rows
from regcli.numeric.arrays import Floats, Ints, binned
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import (
    DEMEANING_ROUNDING,
    NULL_EIGENVALUE,
    SUM_ROUNDING,
)
from regcli.stats.cross_tables import CrossTables, Effect, as_dense

if TYPE_CHECKING:
    from regcli.stats.sparse_effects import IterativeSolver

_MOST_INVERTED = 1500
_MOST_DENSE_CELLS = 2**23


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
        from regcli.stats.sparse_effects import IterativeSolver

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
