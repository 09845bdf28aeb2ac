"""A least-squares problem as the passes see it: rows in, working matrices and weights out."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.design import Design, Evaluated
from regcli.design.matrix import Matrix
from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.design.slots import BESIDE_CONSTANT, RESPONSE
from regcli.numeric.arrays import Bools, Floats

_BLOCK_CELLS = 2**20
_LEAST_ROWS = 2048

Effects = Mapping[str, Floats]  # for each fixed effect, (slot, level), without the constant
Linearise = Callable[[UsedRows, Evaluated], tuple[Floats, Floats]]
"""For an estimator that iterates: the working weights and response of some rows, as given.

It runs on workers, so it must be picklable. Its weights replace the user's, so they include them.
"""


class WorkingRows:
    """A block's share of the problem, in the working basis."""

    def __init__(self, rows: UsedRows, evaluated: Evaluated, weights: Floats | None) -> None:
        self.rows, self.segments, self.weights = rows, rows.segments, weights
        self.matrix, self.observed, self.faults = evaluated

    @cached_property
    def root_weights(self) -> Floats | None:
        return None if self.weights is None else np.sqrt(self.weights)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def weighted_matrix(self) -> Matrix:
        return self.matrix.scaled(self.root_weights)


class Problem(NamedTuple):
    sample: Sample
    design: Design
    linearise: Linearise | None = None
    shift: Floats | None = None  # (group, slot): taken off each dense column
    effects: Effects = {}
    corrections: Effects = {}  # to the effects; taking them off needs double-double

    def evaluate(self, rows: UsedRows, extended: bool = False) -> WorkingRows:
        evaluated = self.design.evaluate(rows, extended or bool(self.corrections))
        matrix, weights = evaluated.matrix, rows.weights
        if self.linearise:
            weights, matrix.dense[RESPONSE] = self.linearise(rows, evaluated)
        if self.shift is not None:
            matrix.subtract(matrix.by_row(self.shift))
        for key, effects in [*self.effects.items(), *self.corrections.items()]:
            matrix.subtract(np.take(effects, rows.codes(key), axis=1), BESIDE_CONSTANT)
        return WorkingRows(rows, evaluated, weights)

    def focused(self, groups: Bools) -> "Problem":
        """For a pass that only some groups need."""
        return self._replace(sample=self.sample._replace(focus=groups))

    def most_rows(self, expanded: bool = False) -> int:
        """How many rows a block may have, for its matrix to stay small."""
        width = self.design.width if expanded else len(self.design.dense_slots)
        return max(_BLOCK_CELLS // width, _LEAST_ROWS)
