"""The fixed effects of one set of rows: their normal equations, rank and nesting in clusters.

Everything here comes from sums by level, or by pair of levels, which workers compute block by
block. Memory therefore grows with the levels, and not with the rows.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from regcli.design.coding import ALL_BUT_CONSTANT
from regcli.design.passes import Accumulator, levels_of_block, run_pass
from regcli.design.row_filter import RowFilter
from regcli.design.rows import Rows, UsedRows
from regcli.linalg.absorption import Absorber, ColumnSumsByLevel, EffectEquations
from regcli.linalg.cross_products import CrossProducts, sum_cross_products
from regcli.linalg.cross_tables import CrossTables, Effect, EffectLayout, Tabulation
from regcli.linalg.problem import Problem, WorkingRows, run_matrix_pass
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.sources.table import Table

_STAGE = "Finding levels"
_SOLVING_STAGE = "Absorbing"

# A sample of this size is enough to find a rough centre for the columns. It usually also shows
# that an effect is not nested in the clusters.
_SAMPLE_BLOCKS = 1
_SAMPLE_ROWS = 10_000


class Nesting(NamedTuple):
    """How the levels of a fixed effect lie in some clusters."""

    is_nested: Bools  # (group,): whether every level lies within a single cluster
    cluster_of_level: Ints  # (level,): meaningful for the used levels of those groups


class EffectStructure:
    """The fixed effects of a model, and what has been found out about them."""

    def __init__(self, effects: Sequence[Effect], table: Table, row_filter: RowFilter) -> None:
        self.effects = effects
        self.groups = row_filter.groups.size
        self._layout = EffectLayout.of(effects, table.executor.remote)
        self._table = table
        self._row_filter = row_filter
        self._nestings: dict[tuple[str, str], Nesting] = {}
        self._unweighted: Absorber | None = None
        if len(effects) == 1:
            tables = CrossTables(effects[0].counts.astype(np.float64), [], {})
            self._unweighted = Absorber(self._layout, tables, self.groups)

    def sum_equations(self, problem: Problem, others: Sequence[Accumulator] = ()) -> CrossProducts:
        """Sum a problem's cross-products and the equations of its effects, in one pass.

        The accumulators in `others` share that pass.
        """
        centre = self._rough_centre(problem)
        sums = ColumnSumsByLevel(problem, self.effects)
        accumulators = [*others, sums]
        tabulation = None
        if problem.is_weighted or not self._unweighted:
            pass_again = partial(run_matrix_pass, self._table, problem, stage=_SOLVING_STAGE)
            counts_rows = not problem.is_weighted
            tabulation = Tabulation(self._layout, _with_working_weights, pass_again, counts_rows)
            accumulators += tabulation.accumulators
        products = sum_cross_products(self._table, problem, accumulators, centre)

        if tabulation:
            absorber = Absorber(self._layout, tabulation.tables(), self.groups)
        else:
            absorber = self._unweighted_absorber
        if not problem.is_weighted:
            self._unweighted = absorber

        # The cross-products are centred at the exact means, so the sums by level must follow.
        offsets = np.nan_to_num(centre - products.shift)[:, ALL_BUT_CONSTANT]
        totals = sums.totals()
        weights = absorber.level_weights()
        for effect in self.effects:
            by_level = offsets.T if self.groups == 1 else offsets[effect.group].T
            totals[effect.key] += by_level * weights[effect.key]
        return products._replace(effect_equations=EffectEquations(absorber, totals))

    def absorber_of(self, effects: Sequence[Effect]) -> Absorber:
        """Return a solver for only some of the effects, under the user's weights."""
        layout = EffectLayout.of(effects, self._table.executor.remote)
        return self._tabulate(layout, counts_rows=False)

    def levels(self, effect: Effect) -> Floats:
        """Return the number of levels of an effect that each group uses."""
        counts = np.bincount(effect.group[effect.counts > 0], minlength=self.groups)
        return counts.astype(np.float64)

    @property
    def max_levels(self) -> Floats:
        """Return each group's number of levels of the fixed effect that has the most."""
        most: Floats = np.max([self.levels(effect) for effect in self.effects], axis=0)
        return most

    @cached_property
    def rank(self) -> Floats:
        """Return the degrees of freedom that the effects take in each group.

        That is the number of levels minus the number of redundant levels.
        """
        rank = self._total_levels()
        if len(self.effects) == 1:
            return rank
        absorber = self._unweighted_absorber
        if absorber.is_direct or (absorber.can_invert and len(self.effects) > 2):
            return rank - absorber.nullity()

        # Each connected component of two effects makes one level redundant. With three or more
        # effects, this count may miss some redundant levels.
        by_size = [self._layout.main, *self._layout.others]
        for index in range(1, len(by_size)):
            counts = [self._count_components(larger, by_size[index]) for larger in by_size[:index]]
            rank = rank - np.max(counts, axis=0)
        return rank

    def nested_df(self, cluster_keys: Sequence[str]) -> Floats:
        """Return each group's degrees of freedom of the effects that are nested in clusters.

        An effect that is nested in any one of the clusterings counts with its number of levels
        minus one.
        """
        total = np.zeros(self.groups)
        for effect in self.effects:
            nested = np.zeros(self.groups, dtype=bool)
            for key in cluster_keys:
                nested |= self.nesting(effect, key).is_nested
            total += nested * (self.levels(effect) - 1)
        return total

    def nesting(self, effect: Effect, cluster_key: str) -> Nesting:
        """Find out whether an effect is nested in some clusters. This may take a pass."""
        if effect.key == cluster_key:
            return Nesting(np.ones(self.groups, dtype=bool), np.arange(len(effect.counts)))
        if (effect.key, cluster_key) not in self._nestings:
            nesting = self._find_nesting(self._sample, effect, cluster_key)
            if nesting.is_nested.any() and self._sample.n_rows < self._table.n_rows:
                nesting = self._find_nesting(self._table, effect, cluster_key)
            self._nestings[effect.key, cluster_key] = nesting
        return self._nestings[effect.key, cluster_key]

    def connected_sets(self) -> dict[tuple[int, int], Ints]:
        """Map each pair (i, j) of effects to the connected component of every level of effect i.

        The result is empty if the rank shows that all levels are connected within each group.
        """
        # Connected effects have one redundant level for each effect after the first.
        n_redundant = self._total_levels() - self.rank
        if self._unweighted_absorber.can_invert and (n_redundant < len(self.effects)).all():
            return {}

        labels = {}
        for i, j in combinations(range(len(self.effects)), 2):
            labels[i, j], labels[j, i] = self._unweighted_absorber.component_labels(
                self.effects[i], self.effects[j]
            )
        return labels

    @property
    def _unweighted_absorber(self) -> Absorber:
        """The absorber for rows without weights. It takes a pass, unless a fit has made it."""
        if not self._unweighted:
            self._unweighted = self._tabulate(self._layout, counts_rows=True)
        return self._unweighted

    def _tabulate(self, layout: EffectLayout, counts_rows: bool) -> Absorber:
        """Make an absorber in one pass, under the user's weights unless it only counts rows."""
        weighted_rows = _without_weights if counts_rows else _with_users_weights
        make_pass = partial(run_pass, self._table, self._row_filter, stage=_STAGE)
        tabulation = Tabulation(layout, weighted_rows, make_pass, counts_rows)
        make_pass(tabulation.accumulators)
        return Absorber(layout, tabulation.tables(), self.groups)

    @property
    def _sample(self) -> Table:
        return self._table.subsample(_SAMPLE_BLOCKS, _SAMPLE_ROWS)

    def _rough_centre(self, problem: Problem) -> Floats:
        """Return (group, column) values near the columns' weighted means.

        Sums by level keep their digits only if the columns are centred, and every block must use
        the same centre. A sample gives one, unless it misses a group.
        """
        if self.groups == 1:
            of_sample = sum_cross_products(self._sample, problem)
            if of_sample.weight[0] > 0:
                return of_sample.shift
        return sum_cross_products(self._table, problem).shift

    def _total_levels(self) -> Floats:
        total: Floats = np.sum([self.levels(effect) for effect in self.effects], axis=0)
        return total

    def _count_components(self, first: Effect, second: Effect) -> Ints:
        """Return the number of connected components of two effects in each group."""
        _, labels = self._unweighted_absorber.component_labels(first, second)
        used = second.counts > 0
        _, one_level_per_component = np.unique(labels[used], return_index=True)
        return np.bincount(second.group[used][one_level_per_component], minlength=self.groups)

    def _find_nesting(self, table: Table, effect: Effect, cluster_key: str) -> Nesting:
        clusters = _ClusterRanges(effect, cluster_key)
        run_pass(table, self._row_filter, [clusters], _STAGE)
        is_nested = np.ones(self.groups, dtype=bool)
        is_nested[effect.group[clusters.lowest < clusters.highest]] = False
        return Nesting(is_nested, clusters.highest)


def _with_working_weights(rows: WorkingRows) -> tuple[Rows, Floats | None]:
    return rows.rows, rows.weights


def _with_users_weights(rows: UsedRows) -> tuple[Rows, Floats | None]:
    return rows, rows.weights


def _without_weights(rows: UsedRows) -> tuple[Rows, Floats | None]:
    return rows, None


_NO_CLUSTER = np.iinfo(np.intp).max  # the lowest cluster of a level that has no rows


class _ClusterRanges:
    """Finds the lowest and the highest code of a cluster among the rows of each level."""

    def __init__(self, effect: Effect, cluster_key: str) -> None:
        self.measure = partial(_block_cluster_ranges, effect.key, cluster_key)
        self.lowest = np.full(len(effect.counts), _NO_CLUSTER)
        self.highest = np.zeros(len(effect.counts), np.intp)

    def add(self, part: tuple[Ints | slice, Ints, Ints]) -> None:
        levels, lowest, highest = part
        self.lowest[levels] = np.minimum(self.lowest[levels], lowest)
        self.highest[levels] = np.maximum(self.highest[levels], highest)


def _block_cluster_ranges(
    effect_key: str, cluster_key: str, rows: UsedRows
) -> tuple[Ints | slice, Ints, Ints]:
    levels, local_codes, n_levels = levels_of_block(rows.codes(effect_key))
    clusters = rows.codes(cluster_key).astype(np.intp, copy=False)
    lowest = np.full(n_levels, _NO_CLUSTER)
    highest = np.zeros(n_levels, np.intp)
    np.minimum.at(lowest, local_codes, clusters)
    np.maximum.at(highest, local_codes, clusters)
    return levels, lowest, highest
