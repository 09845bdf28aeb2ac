"""The weight that each level of one fixed effect shares with each level of another.

The main effect, which has the most levels, has the dummies D. The others have F₁, F₂, …, with a
column for each level in use. Each table D'WFᵢ or Fᵢ'WFⱼ is dense or sparse, as suits it.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints

CrossTable = Any  # a numpy array, or one of SciPy's sparse ones
_CELLS_PER_ROW = 2  # up to which a dense table is about as small as a sparse one may be


class Effect(NamedTuple):
    key: str
    codes: Ints  # of every row in use
    counts: Ints  # for each level
    group: Ints  # of each level

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.counts))

    @property
    def positions(self) -> Ints:
        """Of each level, among those in use."""
        return np.cumsum(self.counts > 0, dtype=np.int32) - np.int32(1)


class CrossTables(NamedTuple):
    of_main: Sequence[CrossTable]  # D'WFᵢ
    between: Mapping[tuple[int, int], CrossTable]  # Fᵢ'WFⱼ, for i < j

    @classmethod
    def of(
        cls, main: Effect, rest: Sequence[Effect], weights: Floats | None, dense: bool
    ) -> "CrossTables":
        """`dense` asks for dense tables, however few of their cells are filled."""

        def table(first: tuple[Ints, int], second: tuple[Ints, int]) -> CrossTable:
            rows, columns, shape = first[0], second[0], (first[1], second[1])
            if dense or shape[0] * shape[1] <= _CELLS_PER_ROW * len(rows):
                return _dense_table(rows, columns, shape, weights)
            return _sparse_table(rows, columns, shape, weights)

        places = [(e.codes if e.counts.all() else e.positions[e.codes], e.size) for e in rest]
        pairs = combinations(range(len(rest)), 2)
        return cls(
            [table((main.codes, len(main.counts)), own) for own in places],
            {(i, j): table(places[i], places[j]) for i, j in pairs},
        )

    @property
    def spans(self) -> list[slice]:
        """Where each effect's levels stand among those of all the others."""
        edges = np.cumsum([0, *(table.shape[1] for table in self.of_main)]).tolist()
        return [slice(*ends) for ends in pairwise(edges)]

    @property
    def mass(self) -> Floats:
        """The diagonal of F'WF."""
        return self.gather(np.ones(self.of_main[0].shape[0]))

    def spread(self, others: Floats) -> Floats:
        """D'WF times these."""
        first, *more = (t @ others[span] for t, span in zip(self.of_main, self.spans, strict=True))
        return np.asarray(sum(more, first))

    def gather(self, main: Floats) -> Floats:
        """F'WD times these."""
        return np.concatenate([table.T @ main for table in self.of_main])

    def among(self, diagonal: Callable[[Floats], CrossTable]) -> list[list[CrossTable]]:
        """The blocks of F'WF."""
        mass, count = self.mass, len(self.of_main)
        blocks = {(i, i): diagonal(mass[span]) for i, span in enumerate(self.spans)}
        for (i, j), table in self.between.items():
            blocks[i, j], blocks[j, i] = table, table.T
        return [[blocks[i, j] for j in range(count)] for i in range(count)]

    def schur(
        self, share: Floats, diagonal: Callable[[Floats], CrossTable]
    ) -> list[list[CrossTable]]:
        """The blocks of F'WF - F'WD inverse(D'WD) D'WF. `share` is that inverse's diagonal."""
        blocks = self.among(diagonal)
        for j, right in enumerate(self.of_main):
            means = right * share[:, None]
            for i, left in enumerate(self.of_main[j:], j):
                blocks[i][j] = blocks[i][j] - left.T @ means
                blocks[j][i] = blocks[i][j].T
        return blocks


def as_dense(table: CrossTable) -> Floats:
    return table if isinstance(table, np.ndarray) else table.toarray()


def _dense_table(rows: Ints, columns: Ints, shape: Sequence[int], weights: Floats | None) -> Floats:
    table = np.zeros(shape[0] * shape[1])
    for start in range(0, len(rows), CACHED_ROWS):
        part = slice(start, start + CACHED_ROWS)
        cells = rows[part] * np.intp(shape[1]) + columns[part]
        np.add.at(table, cells, 1.0 if weights is None else weights[part])
    return table.reshape(shape)


def _sparse_table(
    rows: Ints, columns: Ints, shape: Sequence[int], weights: Floats | None
) -> CrossTable:
    from scipy import sparse

    values = np.ones(len(rows), np.int32) if weights is None else weights
    return sparse.csr_array((values, (rows, columns)), shape=shape).astype(np.float64, copy=False)
