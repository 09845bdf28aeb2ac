"""Fixed effects, and the weighted cross-tabulations of their levels.

The main effect is the one with the most levels. Its dummy variables are D, with a column for
every level. The other effects have the dummies F = [F₁ F₂ …], with a column for each level that
occurs in the rows used. Each table D'WFᵢ or Fᵢ'WFⱼ is stored dense or sparse, as suits its size.

The tables are summed block by block, so nothing is kept for each row. But a table can have as many
nonzero cells as there are rows. If that is too many, it is implicit: it is not stored at all, and
each product with it takes a pass over the data.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from regcli.design.matrix import Matrix
from regcli.design.passes import (
    Accumulator,
    CellPart,
    CellSums,
    LevelPart,
    LevelSums,
    sums_by_cell,
    sums_by_level,
)
from regcli.design.rows import Rows
from regcli.numeric.arrays import Floats, Ints

CrossTable = Any  # a numpy array, one of SciPy's sparse arrays, or an `ImplicitTable`

# A function that finds the rows and their weights in whatever a pass measures.
WeightedRows = Callable[[Any], tuple[Rows, Floats | None]]

# A function that feeds the same rows and weights to some accumulators, in a further pass.
RunPass = Callable[[Sequence[Accumulator]], None]

# With up to this many cells for each data row, a dense table is about as small as a sparse one.
_MAX_DENSE_CELLS_PER_ROW = 2

_MAX_DIRECT_LEVELS = 1500  # the size of the largest Schur complement that is inverted
_MAX_LEVERAGE_CELLS = 2**23  # the size of the largest D'WF that is stored dense for leverages

# A table is implicit if it has more cells than this, and than this number for each of its levels.
# The driver of a cluster has the lower limit, because it may be a far smaller machine.
_MAX_LOCAL_CELLS = 2**28
_MAX_DRIVER_CELLS = 2**23
_MAX_CELLS_PER_LEVEL = 32
_SPARSE_CELL_COST = 4  # While it is summed, a sparse cell takes the memory of this many dense ones.
_MIN_BATCH_CELLS = 2**21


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
    has_small_schur: bool  # whether the Schur complement is small enough to invert
    has_leverage: bool  # whether the effects are small enough for leverages to be computed
    most_cells: int  # that any table may store

    @classmethod
    def of(cls, effects: Sequence[Effect], on_cluster: bool) -> "EffectLayout":
        """Choose the main effect and the method, from the numbers of levels."""
        main, *others = sorted(effects, key=lambda effect: -effect.size)
        n_other_levels = sum(effect.size for effect in others)
        has_small_schur = n_other_levels <= _MAX_DIRECT_LEVELS
        has_leverage = has_small_schur and len(main.counts) * n_other_levels <= _MAX_LEVERAGE_CELLS
        most_cells = max(
            _MAX_DRIVER_CELLS if on_cluster else _MAX_LOCAL_CELLS,
            _MAX_CELLS_PER_LEVEL * (main.size + n_other_levels),
        )
        return cls(effects, main, others, has_small_schur, has_leverage, most_cells)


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
    def are_stored(self) -> bool:
        """Tell whether no table is implicit."""
        tables = [*self.with_main, *self.between_others.values()]
        return not any(isinstance(table, ImplicitTable) for table in tables)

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

    @cached_property
    def sparse_multiplications(self) -> float:
        """Return the multiplications with sparse tables that forming the Schur complement takes."""
        if not self.are_stored:
            return math.inf
        all_cells = np.zeros(len(self.main_weights))
        sparse_cells = np.zeros(len(self.main_weights))
        for table in self.with_main:
            cells = stored_cells_per_row(table)
            all_cells += cells
            if not is_dense(table):
                sparse_cells += cells
        return float(sparse_cells @ all_cells)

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


def is_dense(table: CrossTable) -> bool:
    """Tell whether a table is a numpy array."""
    return isinstance(table, np.ndarray)


def as_dense(table: CrossTable) -> Floats:
    """Return a dense or sparse table as a numpy array."""
    return np.asarray(table if is_dense(table) else table.toarray())


def stored_cells_per_row(table: CrossTable) -> Ints:
    """Count the cells that a dense or sparse table stores in each of its rows."""
    if is_dense(table):
        n_rows, n_columns = table.shape
        return np.full(n_rows, n_columns)
    return np.asarray(np.diff(table.indptr))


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


@dataclass(frozen=True)
class ImplicitTable:
    """A cross-table that is not stored. It has the methods of an array that the solver needs."""

    axes: Sequence[_Axis]
    weighted_rows: WeightedRows
    run_pass: RunPass

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def T(self) -> "ImplicitTable":  # noqa: N802
        return ImplicitTable(self.axes[::-1], self.weighted_rows, self.run_pass)

    @property
    def cells_of_block(self) -> Callable[[Any], CellPart]:
        """Return the function that measures one block's part of the table."""
        return partial(_weights_by_cell, self.weighted_rows, self.axes)

    def __matmul__(self, values: Floats) -> Floats:
        columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
        measure = partial(_multiply_block, self.weighted_rows, self.axes, columns)
        sums = LevelSums(len(columns), self.shape[0], measure)
        self.run_pass([sums])
        return sums.totals.T.reshape(-1, *values.shape[1:])


def _multiply_block(
    weighted_rows: WeightedRows, axes: Sequence[_Axis], columns: Floats, measured: Any
) -> LevelPart:
    """Give each row the values of its level on the second axis, and sum those along the first."""
    rows, weights = weighted_rows(measured)
    by_row = columns.take(axes[1].indices(rows), axis=1, mode="clip")
    matrix = Matrix(len(by_row), np.arange(len(by_row)), by_row, [], rows.segments)
    return sums_by_level(matrix, axes[0].indices(rows), weights)


class Tabulation:
    """The accumulators of the cross-tables of some fixed effects.

    `counts_rows` promises that the rows have no weights.
    """

    def __init__(
        self,
        layout: EffectLayout,
        weighted_rows: WeightedRows,
        run_pass: RunPass,
        counts_rows: bool = False,
    ) -> None:
        self._n_others = len(layout.others)
        main_axis = _Axis.of_all_levels(layout.main)
        other_axes = [_Axis.of_used_levels(effect) for effect in layout.others]
        table_axes: list[tuple[_Axis, ...]] = [(main_axis, axis) for axis in other_axes]
        table_axes += combinations(other_axes, 2)

        n_rows = int(layout.main.counts.sum())
        most_dense_cells = min(_MAX_DENSE_CELLS_PER_ROW * n_rows, layout.most_cells)
        self.accumulators: list[CellSums | _SparseCellSums] = []
        # A single effect has a table with one axis, which is the weight of each level.
        for axes in table_axes or [(main_axis,)]:
            table = ImplicitTable(axes, weighted_rows, run_pass)
            if layout.has_leverage or math.prod(table.shape) <= most_dense_cells:
                dtype = np.min_scalar_type(axes[0].most_rows) if counts_rows else np.float64
                self.accumulators.append(CellSums(table.shape, table.cells_of_block, dtype))
            else:
                most_cells = layout.most_cells // _SPARSE_CELL_COST
                self.accumulators.append(_SparseCellSums(table, most_cells))

    def tables(self) -> CrossTables:
        """Return the tables, once the pass is over."""
        tables = [sums.totals for sums in self.accumulators]
        if not self._n_others:
            return CrossTables(tables[0], [], {})
        with_main = tables[: self._n_others]
        pairs = combinations(range(self._n_others), 2)
        between_others = dict(zip(pairs, tables[self._n_others :], strict=True))
        smallest = with_main[-1]
        main_weights = smallest @ np.ones(smallest.shape[1])
        return CrossTables(main_weights, with_main, between_others)


def _weights_by_cell(weighted_rows: WeightedRows, axes: Sequence[_Axis], measured: Any) -> CellPart:
    rows, weights = weighted_rows(measured)
    cells = axes[0].indices(rows)
    for axis in axes[1:]:
        cells = cells * np.intp(axis.length)
        cells += axis.indices(rows)
    return sums_by_cell(cells, weights)


class _SparseCellSums:
    """Totals the cells of a sparse table, and leaves it implicit if too many cells occur."""

    def __init__(self, table: ImplicitTable, most_cells: int) -> None:
        self.measure = table.cells_of_block
        self._implicit = table
        self._most_cells = most_cells
        self._table: CrossTable = None
        self._n_stored = 0
        self._batch: list[CellPart] = []
        self._n_waiting = 0

    def add(self, part: CellPart) -> None:
        if self._table is self._implicit:
            return
        self._batch.append(part)
        self._n_waiting += len(part.cells)
        # Each batch is large beside the table, so that adding them all takes linear time.
        if self._n_waiting > max(self._n_stored // 4, _MIN_BATCH_CELLS):
            self._add_batch()

    @property
    def totals(self) -> CrossTable:
        if self._batch:
            self._add_batch()
        return self._table

    def _add_batch(self) -> None:
        from scipy import sparse

        batch = CellPart.joined(self._batch)
        self._batch = []
        self._n_waiting = 0

        shape = self._implicit.shape
        rows, columns = np.divmod(batch.cells, shape[1])
        positions = (rows.astype(np.int32), columns.astype(np.int32))
        table = sparse.csr_array((batch.values, positions), shape=shape)
        self._table = table if self._table is None else self._table + table
        self._n_stored = self._table.nnz
        if self._n_stored > self._most_cells:
            self._table = self._implicit
