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
from regcli.numeric.double_double import Number

_BLOCK_CELLS = 2**20
_LEAST_ROWS = 2048

Effects = Mapping[str, Floats]  # for each fixed effect, (slot, level), without the constant


class Reworked(NamedTuple):
    """What an estimator makes of some rows, for least squares to fit in their place."""

    columns: Mapping[int, Number]  # by slot, as given
    weights: Floats | None  # they replace the user's, so they include them
    linear: Floats | None = None  # with a link: the linear predictor that they were made at
    mean: Floats | None = None


Rework = Callable[[UsedRows, Evaluated], Reworked]  # runs on workers, so it must be picklable


class WorkingRows:
    """A block's share of the problem, in the working basis."""

    def __init__(self, rows: UsedRows, evaluated: Evaluated, reworked: Reworked) -> None:
        self.rows, self.segments = rows, rows.segments
        _, self.weights, self.linear, self.mean = reworked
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
    rework: Rework | None = None
    shift: Floats | None = None  # (group, slot): taken off each dense column
    effects: Effects = {}
    corrections: Effects = {}  # to the effects; taking them off needs double-double
    extended: bool = False  # the rework needs double-double

    def evaluate(self, rows: UsedRows, extended: bool = False) -> WorkingRows:
        evaluated = self.design.evaluate(rows, extended or self.extended or bool(self.corrections))
        matrix = evaluated.matrix
        reworked = self.rework(rows, evaluated) if self.rework else Reworked({}, rows.weights)
        for slot, column in reworked.columns.items():
            matrix.replace(slot, column)
        for slot in self.design.offset_slots:
            matrix.replace(RESPONSE, matrix.column(RESPONSE) - matrix.column(slot))
        if self.shift is not None:
            matrix.subtract(matrix.by_row(self.shift))
        for key, effects in [*self.effects.items(), *self.corrections.items()]:
            matrix.subtract(np.take(effects, rows.codes(key), axis=1), BESIDE_CONSTANT)
        return WorkingRows(rows, evaluated, reworked)

    def focused(self, groups: Bools) -> "Problem":
        """For a pass that only some groups need."""
        return self._replace(sample=self.sample._replace(focus=groups))

    def most_rows(self, expanded: bool = False) -> int:
        """How many rows a block may have, for its matrix to stay small."""
        width = self.design.width if expanded else len(self.design.dense_slots)
        return max(_BLOCK_CELLS // width, _LEAST_ROWS)
