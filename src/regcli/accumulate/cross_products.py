"""Cross-products of [1 X y], centred block by block so that offsets cost no digits."""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.sums import add_at
from regcli.design.problem import Problem
from regcli.design.sample import Rows
from regcli.errors import DataError
from regcli.numeric.arrays import Floats, Ints, diagonal


class _Part(NamedTuple):
    ids: Ints
    shift: Floats
    gram: Floats
    log_weights: Floats
    faults: dict[int, DataError]


class CrossProducts:
    def __init__(self, problem: Problem) -> None:
        groups, width = problem.design.active.shape
        self.measure = partial(_measure, problem)
        self.gram = np.zeros((groups, width, width))
        self.shift = np.zeros((groups, width))
        self.log_weights = np.zeros(groups)
        self.faults: dict[int, DataError] = {}
        self._dense = problem.design.dense_slots

    def add(self, part: _Part) -> None:
        new = self.gram[part.ids, 0, 0] == 0
        self.shift[part.ids[new]] = part.shift[new]
        _move(part.gram, part.shift - self.shift[part.ids], self._dense)
        add_at(self.gram, part.ids, part.gram)
        self.log_weights[part.ids] += part.log_weights
        self.faults = part.faults | self.faults

    def centre(self) -> Floats:
        """Move each shift to the mean. Gives the diagonal from before, which bounds the error."""
        summed = diagonal(self.gram).copy()
        mean = self.shift.copy()
        mean[:, self._dense] += np.nan_to_num(self.gram[:, 0, self._dense] / self.gram[:, :1, 0])
        mean[:, 0] = 0
        _move(self.gram, self.shift - mean, self._dense)
        self.shift = mean
        return summed

    def uncentred(self) -> Floats:
        gram = self.gram.copy()
        _move(gram, self.shift, self._dense)
        return gram


def _measure(problem: Problem, rows: Rows) -> _Part:
    matrix, _, faults = problem.evaluate(rows)
    segments, weights = rows.segments, rows.weights
    if weights is None:
        sums = segments.sum(matrix.dense)
    else:
        sums = segments.cross(matrix.dense, weights[None])[..., 0]
    means = sums / sums[:, :1]
    means[:, 0] = 0
    matrix.subtract(segments.repeat(means))
    shift = np.zeros((segments.count, matrix.width))
    shift[:, matrix.slots] = means
    logs = np.zeros(segments.count) if weights is None else segments.sum(np.log(weights))
    return _Part(segments.ids, shift, matrix.scaled(rows.root_weights).gram(), logs, faults)


def _move(gram: Floats, offsets: Floats, dense: Ints) -> None:
    """In place, as if the offsets had been added to the dense columns."""
    rows = slice(None) if len(dense) == offsets.shape[1] else dense
    halfway = gram[:, 0] + 0.5 * offsets * gram[:, :1, 0]
    change = offsets[:, rows, None] * halfway[:, None, :]
    gram[:, rows] += change
    gram[:, :, rows] += change.swapaxes(1, 2)
