"""Fixed effects, and the weighted cross-tabulations of their levels.

The main effect is the one with the most levels. Its dummy variables are D, with a column for
every level. The other effects have the dummies F = [F₁ F₂ …], with a column for each level that
occurs in the rows used. Each table D'WFᵢ or Fᵢ'WFⱼ is stored dense or sparse, as suits its size.

The tables are summed block by block, so nothing is kept for each row.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from regcli.design.passes import CellPart, CellSums, sums_by_cell
from regcli.design.rows import Rows
from regcli.numeric.arrays import BatchMerger, Floats, Ints, run_starts

CrossTable = Any  # a numpy array, or one of SciPy's sparse arrays

# A function that finds the rows and their weights in whatever a pass measures.
WeightedRows = Callable[[Any], tuple[Rows, Floats | None]]

# With up to this many cells for each data row, a dense table is about as small as a sparse one.
_MAX_DENSE_CELLS_PER_ROW = 2

_MAX_DIRECT_LEVELS = 1500  # the size of the largest Schur complement that is inverted
_MAX_LEVERAGE_CELLS = 2**23  # the size of the largest D'WF that is stored dense for leverages


class Effect(NamedTuple):
    """One fixed effect. In a grouped fit, each of its levels belongs to a single group."""

    key: str  # the name under which the table stores the codes
    counts: Ints  # (level,): the number of rows, which is zero for a level that is not used
    group: Ints  # (level,): the group that each level belongs to

    @property
    def size(self) -> int:
        """Return the number of levels that are used."""
        return int(np.count_nonzero(self.counts))

    @property
    def positions(self) -> Ints:
        """Return each level's index among the used levels. It is meaningless for unused ones."""
        return np.cumsum(self.counts > 0) - 1


class EffectLayout(NamedTuple):
    """The place of each fixed effect in the normal equations, and how those are solved."""

    effects: Sequence[Effect]  # in the order of the formula
    main: Effect
    others: Sequence[Effect]  # from the most levels to the fewest
    is_direct: bool  # whether the Schur complement is small enough to invert
    has_leverage: bool  # whether the effects are small enough for leverages to be computed

    @classmethod
    def of(cls, effects: Sequence[Effect]) -> "EffectLayout":
        """Choose the main effect and the method, from the numbers of levels."""
        main, *others = sorted(effects, key=lambda effect: -effect.size)
        n_other_levels = sum(effect.size for effect in others)
        is_direct = n_other_levels <= _MAX_DIRECT_LEVELS
        has_leverage = is_direct and len(main.counts) * n_other_levels <= _MAX_LEVERAGE_CELLS
        return cls(effects, main, others, is_direct, has_leverage)


class CrossTables:
    """The left side of the normal equations of the fixed effects.

    Attributes
    ----------
    main_weights
        (main level,) The diagonal of D'WD.
    with_main
        D'WFᵢ, for each of the other effects.
    between_others
        Fᵢ'WFⱼ, for each pair (i, j) with i < j.
    """

    def __init__(
        self,
        main_weights: Floats,
        with_main: Sequence[CrossTable],
        between_others: Mapping[tuple[int, int], CrossTable],
    ) -> None:
        self.main_weights = main_weights
        self.with_main = with_main
        self.between_others = between_others

    @property
    def spans(self) -> list[slice]:
        """Return the columns of F that belong to each of the other effects."""
        widths = [table.shape[1] for table in self.with_main]
        edges = np.cumsum([0, *widths]).tolist()
        return [slice(start, end) for start, end in pairwise(edges)]

    @cached_property
    def main_inverse(self) -> Floats:
        """Return the diagonal of inverse(D'WD), with zero for the levels that have no weight."""
        inverse = np.zeros(len(self.main_weights))
        np.divide(1, self.main_weights, where=self.main_weights > 0, out=inverse)
        return inverse

    @cached_property
    def level_weights(self) -> Floats:
        """Return the total weight of each level of the other effects: the diagonal of F'WF."""
        return self.to_other_levels(np.ones(len(self.main_weights)))

    def to_main_levels(self, values: Floats) -> Floats:
        """Multiply by D'WF: (other level, ...) → (main level, ...)."""
        spans = self.spans
        total = self.with_main[0] @ values[spans[0]]
        for table, span in zip(self.with_main[1:], spans[1:], strict=True):
            total = total + table @ values[span]
        return np.asarray(total)

    def to_other_levels(self, values: Floats) -> Floats:
        """Multiply by F'WD: (main level, ...) → (other level, ...)."""
        return np.concatenate([table.T @ values for table in self.with_main])

    def gram_blocks(self, make_diagonal: Callable[[Floats], CrossTable]) -> list[list[CrossTable]]:
        """Return the blocks of F'WF. `make_diagonal` builds a dense or sparse diagonal matrix."""
        n_others = len(self.with_main)
        blocks: list[list[CrossTable]] = [[None] * n_others for _ in range(n_others)]
        for i, span in enumerate(self.spans):
            blocks[i][i] = make_diagonal(self.level_weights[span])
        for (i, j), table in self.between_others.items():
            blocks[i][j] = table
            blocks[j][i] = table.T
        return blocks

    def schur_blocks(self, make_diagonal: Callable[[Floats], CrossTable]) -> list[list[CrossTable]]:
        """Return the blocks of the Schur complement F'WF - F'WD inverse(D'WD) D'WF."""
        blocks = self.gram_blocks(make_diagonal)
        for j, right in enumerate(self.with_main):
            means_by_main_level = right * self.main_inverse[:, None]
            for i in range(j, len(self.with_main)):
                blocks[i][j] = blocks[i][j] - self.with_main[i].T @ means_by_main_level
                blocks[j][i] = blocks[i][j].T
        return blocks


def as_dense(table: CrossTable) -> Floats:
    """Return a dense or sparse table as a numpy array."""
    return table if isinstance(table, np.ndarray) else table.toarray()


class _Axis(NamedTuple):
    """One axis of a cross-table."""

    key: str
    length: int
    most_rows: int  # in any one level
    positions: Ints | None  # of each level on the axis, unless that is the level's code

    @classmethod
    def of_all_levels(cls, effect: Effect) -> "_Axis":
        return cls(effect.key, len(effect.counts), int(effect.counts.max()), None)

    @classmethod
    def of_used_levels(cls, effect: Effect) -> "_Axis":
        axis = cls.of_all_levels(effect)
        if effect.counts.all():
            return axis
        return axis._replace(length=effect.size, positions=effect.positions)

    def indices(self, rows: Rows) -> Ints:
        """Return where each row falls on the axis."""
        codes = rows.codes(self.key)
        return codes if self.positions is None else self.positions.take(codes, mode="clip")


class Tabulation:
    """The accumulators of the cross-tables of some fixed effects.

    `counts_rows` promises that the rows have no weights.
    """

    def __init__(
        self, layout: EffectLayout, weighted_rows: WeightedRows, counts_rows: bool = False
    ) -> None:
        self._n_others = len(layout.others)
        main_axis = _Axis.of_all_levels(layout.main)
        other_axes = [_Axis.of_used_levels(effect) for effect in layout.others]
        table_axes: list[tuple[_Axis, ...]] = [(main_axis, axis) for axis in other_axes]
        table_axes += combinations(other_axes, 2)

        most_dense_cells = _MAX_DENSE_CELLS_PER_ROW * int(layout.main.counts.sum())
        self.accumulators: list[CellSums | _SparseCellSums] = []
        # A single effect has a table with one axis, which is the weight of each level.
        for axes in table_axes or [(main_axis,)]:
            shape = tuple(axis.length for axis in axes)
            measure = partial(_weights_by_cell, weighted_rows, axes)
            if layout.has_leverage or math.prod(shape) <= most_dense_cells:
                dtype = np.min_scalar_type(axes[0].most_rows) if counts_rows else np.float64
                self.accumulators.append(CellSums(shape, measure, dtype))
            else:
                self.accumulators.append(_SparseCellSums(shape, measure))

    def tables(self) -> CrossTables:
        """Return the tables, once the pass is over."""
        tables = [sums.totals for sums in self.accumulators]
        if not self._n_others:
            return CrossTables(tables[0], [], {})
        with_main = tables[: self._n_others]
        pairs = combinations(range(self._n_others), 2)
        between_others = dict(zip(pairs, tables[self._n_others :], strict=True))
        main_weights = with_main[0] @ np.ones(with_main[0].shape[1])
        return CrossTables(main_weights, with_main, between_others)


def _weights_by_cell(weighted_rows: WeightedRows, axes: Sequence[_Axis], measured: Any) -> CellPart:
    rows, weights = weighted_rows(measured)
    cells = axes[0].indices(rows)
    for axis in axes[1:]:
        cells = cells * np.intp(axis.length)
        cells += axis.indices(rows)
    return sums_by_cell(cells, weights)


class _SparseCellSums:
    """Totals the cells of a sparse table. Its memory grows with the cells that occur."""

    def __init__(self, shape: tuple[int, ...], measure: Callable[[Any], CellPart]) -> None:
        self.measure = measure
        self._shape = shape
        self._parts: BatchMerger[CellPart] = BatchMerger(_merge_cells, lambda part: len(part.cells))

    def add(self, part: CellPart) -> None:
        self._parts.add(part)

    @property
    def totals(self) -> CrossTable:
        from scipy import sparse

        merged = self._parts.merged()
        positions = np.divmod(merged.cells, self._shape[1])
        return sparse.csr_array((merged.values, positions), shape=self._shape)


def _merge_cells(parts: list[CellPart]) -> CellPart:
    """Return each cell of some parts once, in ascending order, with the total of its sums."""
    joined = CellPart.joined(parts)
    order = np.argsort(joined.cells)
    cells = joined.cells[order]
    starts = run_starts(cells)
    return CellPart(cells[starts], np.add.reduceat(joined.values[order], starts))
