"""The jackknife's columns for the fixed effects that are not nested in the clusters.

Let F be the dummies of these crossed effects, and F̃ the same demeaned by the nested effects. The
fit's columns and residuals are already orthogonal to the nested effects, within each cluster. So
their products with F̃ are those with F, which are sums by cluster and level. F̃'WF̃ follows from sums
of the weights alone.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from regcli.design.matrix import Matrix
from regcli.design.passes import (
    Accumulator,
    CellPart,
    CellSums,
    LevelPart,
    LevelSums,
    add_at,
    sums_by_cell,
    sums_by_level,
)
from regcli.design.rows import Rows
from regcli.linalg.cross_tables import Effect
from regcli.linalg.effect_structure import EffectStructure
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Floats, Ints, diagonal, outer, stably_sorted
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import NULL_EIGENVALUE
from regcli.vcov.cluster_levels import ClusterLevels

_Columns = Callable[[Residuals], Matrix]


class _Dummies(NamedTuple):
    """The columns of F that belong to one crossed effect."""

    key: str
    column_of_level: Ints

    def column_of_rows(self, rows: Rows) -> Ints:
        return self.column_of_level[rows.codes(self.key)]


class CrossedEffects:
    """The columns of F, and their cross-products within each cluster.

    The groups of --by have separate levels, but they share the numbering of these columns.
    """

    def __init__(self, structure: EffectStructure, levels: ClusterLevels) -> None:
        self._structure = structure
        self._levels = levels
        self._nested: list[Effect] = []
        self._crossed: list[_Dummies] = []
        self.n_columns = 0
        for effect in structure.effects:
            if structure.nesting(effect, levels.key).is_nested.all():
                self._nested.append(effect)
            else:
                column_of_level = self.n_columns + _positions_in_groups(effect)
                self._crossed.append(_Dummies(effect.key, column_of_level))
                self.n_columns += int(structure.levels(effect).max())

    @property
    def n_nested_cells(self) -> int:
        """The size of the tables that demean F by the nested effects."""
        return self.n_columns * sum(len(effect.counts) for effect in self._nested)

    def accumulators(self, width: int, columns: _Columns) -> Sequence[Accumulator]:
        """Return the sums for the products of F with some columns, which number `width`."""
        n_clusters = self._levels.size
        measure = partial(_sum_columns, columns, self._levels.key, self.n_columns)
        sums = [
            LevelSums(width, n_clusters * self.n_columns, partial(measure, dummies))
            for dummies in self._crossed
        ]
        # The effects fill different cells, so they can share one array.
        self._cell_sums = sums[0].totals
        for other in sums[1:]:
            other.totals = self._cell_sums

        pairs = list(product(self._crossed, repeat=2))
        self._pair_weights = self._weight_sums(self._levels.key, n_clusters, pairs)  # F'WF
        self._nested_weights = {}  # F'W times the dummies of each nested effect
        for effect in self._nested:
            singles = [(dummies,) for dummies in self._crossed]
            self._nested_weights[effect.key] = self._weight_sums(
                effect.key, len(effect.counts), singles
            )
        return [*sums, self._pair_weights, *self._nested_weights.values()]

    def orthonormal_products(self, clusters: Ints) -> tuple[Floats, Floats]:
        """Return the products of F̃ with itself and with the columns, within some clusters.

        F̃ is first made orthonormal in each whole group. The shapes are (cluster, level, level) and
        (cluster, level, column).
        """
        inverse = self._inverse_roots[self._levels.groups[clusters]]
        transposed = inverse.swapaxes(1, 2)
        sums = self._cell_sums.reshape(-1, self._levels.size, self.n_columns)[:, clusters]
        return transposed @ self._grams[clusters] @ inverse, transposed @ sums.transpose(1, 2, 0)

    def _weight_sums(
        self, key: str, n_levels: int, combinations: Sequence[Sequence[_Dummies]]
    ) -> CellSums:
        """Return the sums of the weights by the levels of `key` and by one or two columns of F."""
        shape = (n_levels, *[self.n_columns] * len(combinations[0]))
        return CellSums(shape, partial(_sum_weights, key, self.n_columns, combinations))

    @cached_property
    def _level_weights(self) -> Floats:
        """The (group, column) diagonal of F'WF."""
        weights = np.zeros((self._structure.groups, self.n_columns))
        np.add.at(weights, self._levels.groups, diagonal(self._pair_weights.totals))
        return weights

    @cached_property
    def _grams(self) -> Floats:
        """Each cluster's F̃'WF̃."""
        grams = self._pair_weights.totals
        if self._nested:
            grams = grams.copy()
            self._subtract_nested(grams)
        return grams

    def _subtract_nested(self, grams: Floats) -> None:
        """Subtract from each cluster's F'WF the part that the nested effects explain."""
        sums = {key: weights.totals.T for key, weights in self._nested_weights.items()}
        solved = self._structure.absorber_of(self._nested).solve(sums)
        for effect in self._nested:
            cluster_of_level = self._structure.nesting(effect, self._levels.key).cluster_of_level
            clusters, levels = stably_sorted(cluster_of_level, effect.counts > 0)
            segments = Segments.of(clusters)
            explained = segments.cross(sums[effect.key][:, levels], solved[effect.key][:, levels])
            add_at(grams, segments.ids, np.negative(explained, out=explained))

    @cached_property
    def _inverse_roots(self) -> Floats:
        """Each group's matrix that makes F̃ orthonormal, with zeros for the redundant levels."""
        n_groups = self._structure.groups
        totals = np.zeros((n_groups, self.n_columns, self.n_columns))
        # A cluster of no group has no rows, so it adds only zeros.
        np.add.at(totals, self._levels.groups, self._grams)

        scale = np.where(self._level_weights > 0, self._level_weights, np.inf) ** -0.5

        eigenvalues, eigenvectors = np.linalg.eigh(totals * outer(scale, scale))
        lengths = np.sqrt(np.where(eigenvalues < NULL_EIGENVALUE, np.inf, eigenvalues))
        roots: Floats = eigenvectors * scale[..., None] / lengths[:, None]
        return roots


def _positions_in_groups(effect: Effect) -> Ints:
    """Return each used level's position among the used levels of its group."""
    used = np.flatnonzero(effect.counts)
    segments = Segments.of(effect.group[used])
    positions = np.zeros(len(effect.counts), np.intp)
    positions[used] = np.arange(len(used)) - segments.repeat(segments.starts)
    return positions


def _sum_columns(
    columns: _Columns, cluster_key: str, n_columns: int, dummies: _Dummies, residuals: Residuals
) -> LevelPart:
    """Sum the weighted columns within each combination of a cluster and a level of one effect."""
    rows = residuals.rows
    cells = rows.codes(cluster_key) * np.intp(n_columns) + dummies.column_of_rows(rows)
    return sums_by_level(columns(residuals), cells, residuals.working.weights)


def _sum_weights(
    key: str, n_columns: int, combinations: Sequence[Sequence[_Dummies]], residuals: Residuals
) -> CellPart:
    """Sum the weights by the levels of `key` and the columns of F, for each combination."""
    rows = residuals.rows
    parts = []
    for combination in combinations:
        cells = rows.codes(key)
        for dummies in combination:
            cells = cells * np.intp(n_columns) + dummies.column_of_rows(rows)
        parts.append(sums_by_cell(cells, residuals.working.weights))
    return CellPart.joined(parts)
