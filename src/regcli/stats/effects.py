"""The structure of fixed effects: which rows share a level. No weight or value plays a part."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.stats.absorption import Absorber
from regcli.stats.cross_tables import Effect

_GLANCE = 10_000  # rows, which mostly show that an effect is not nested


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
        from regcli.stats.sparse_effects import connected_sets

        tables, rest = self._unweighted.tables, [effect.key for effect in self._unweighted.rest]
        i, j = (rest.index(own.key) if own.key in rest else -1 for own in (first, second))
        if i > j:
            return self._connected_sets(second, first)[::-1]
        rows, columns = connected_sets(tables.of_main[j] if i < 0 else tables.between[i, j])
        return rows if i < 0 else rows[first.positions], columns[second.positions]
