"""Fixed effects, and the weighted cross-tabulations of their levels.

The main effect is the one with the most levels. Its dummy variables are D, with a column for
every level. The other effects have the dummies F = [F₁ F₂ …], with a column for each level that
occurs in the rows used. Each table D'WFᵢ or Fᵢ'WFⱼ is stored dense or sparse, as suits its size.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints

CrossTable = Any  # a numpy array, or one of SciPy's sparse arrays

# With up to this many cells for each data row, a dense table is about as small as a sparse one.
_MAX_DENSE_CELLS_PER_ROW = 2


class Effect(NamedTuple):
    """One fixed effect. In a grouped fit, each of its levels belongs to a single group."""

    key: str  # the name under which the table stores the codes
    codes: Ints  # (row,): the level of every row used
    counts: Ints  # (level,): the number of rows, which is zero for a level that is not used
    group: Ints  # (level,): the group that each level belongs to

    @property
    def size(self) -> int:
        """Return the number of levels that are used."""
        return int(np.count_nonzero(self.counts))

    @property
    def positions(self) -> Ints:
        """Return each level's index among the used levels. It is meaningless for unused ones."""
        return np.cumsum(self.counts > 0, dtype=np.int32) - np.int32(1)


class CrossTables(NamedTuple):
    """The off-diagonal blocks of the normal equations of the fixed effects."""

    with_main: Sequence[CrossTable]  # D'WFᵢ, for each of the other effects
    between_others: Mapping[tuple[int, int], CrossTable]  # Fᵢ'WFⱼ, for i < j

    @classmethod
    def of(
        cls, main: Effect, others: Sequence[Effect], weights: Floats | None, always_dense: bool
    ) -> "CrossTables":
        """Tabulate every pair of effects. `always_dense` rules out sparse tables."""
        main_axis = _Axis(main.codes, len(main.counts))
        axes = [_axis_of_used_levels(effect) for effect in others]
        with_main = [_tabulate(main_axis, axis, weights, always_dense) for axis in axes]
        between_others = {}
        for i, j in combinations(range(len(others)), 2):
            between_others[i, j] = _tabulate(axes[i], axes[j], weights, always_dense)
        return cls(with_main, between_others)

    @property
    def spans(self) -> list[slice]:
        """Return the columns of F that belong to each of the other effects."""
        widths = [table.shape[1] for table in self.with_main]
        edges = np.cumsum([0, *widths]).tolist()
        return [slice(start, end) for start, end in pairwise(edges)]

    @property
    def level_weights(self) -> Floats:
        """Return the total weight of each level of the other effects: the diagonal of F'WF."""
        n_main_levels = self.with_main[0].shape[0]
        return self.to_other_levels(np.ones(n_main_levels))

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
        level_weights = self.level_weights
        n_others = len(self.with_main)
        blocks: list[list[CrossTable]] = [[None] * n_others for _ in range(n_others)]
        for i, span in enumerate(self.spans):
            blocks[i][i] = make_diagonal(level_weights[span])
        for (i, j), table in self.between_others.items():
            blocks[i][j] = table
            blocks[j][i] = table.T
        return blocks

    def schur_blocks(
        self, main_inverse: Floats, make_diagonal: Callable[[Floats], CrossTable]
    ) -> list[list[CrossTable]]:
        """Return the blocks of the Schur complement F'WF - F'WD inverse(D'WD) D'WF.

        `main_inverse` is the diagonal of inverse(D'WD).
        """
        blocks = self.gram_blocks(make_diagonal)
        for j, right in enumerate(self.with_main):
            means_by_main_level = right * main_inverse[:, None]
            for i in range(j, len(self.with_main)):
                blocks[i][j] = blocks[i][j] - self.with_main[i].T @ means_by_main_level
                blocks[j][i] = blocks[i][j].T
        return blocks


def as_dense(table: CrossTable) -> Floats:
    """Return a dense or sparse table as a numpy array."""
    return table if isinstance(table, np.ndarray) else table.toarray()


class _Axis(NamedTuple):
    """One axis of a cross-table."""

    indices: Ints  # (row,): where each data row falls on the axis
    length: int


def _axis_of_used_levels(effect: Effect) -> _Axis:
    if effect.counts.all():
        return _Axis(effect.codes, effect.size)
    return _Axis(effect.positions[effect.codes], effect.size)


def _tabulate(
    first: _Axis, second: _Axis, weights: Floats | None, always_dense: bool
) -> CrossTable:
    """Sum the weights of the data rows in each cell of a two-way table."""
    n_cells = first.length * second.length
    if always_dense or n_cells <= _MAX_DENSE_CELLS_PER_ROW * len(first.indices):
        return _dense_table(first, second, weights)
    return _sparse_table(first, second, weights)


def _dense_table(first: _Axis, second: _Axis, weights: Floats | None) -> Floats:
    table = np.zeros(first.length * second.length)
    for start in range(0, len(first.indices), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        cells = first.indices[rows] * np.intp(second.length) + second.indices[rows]
        np.add.at(table, cells, 1.0 if weights is None else weights[rows])
    return table.reshape(first.length, second.length)


def _sparse_table(first: _Axis, second: _Axis, weights: Floats | None) -> CrossTable:
    from scipy import sparse

    values = np.ones(len(first.indices), np.int32) if weights is None else weights
    shape = (first.length, second.length)
    table = sparse.csr_array((values, (first.indices, second.indices)), shape=shape)
    return table.astype(np.float64, copy=False)
