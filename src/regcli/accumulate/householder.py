"""A root of the cross-products by blockwise Householder QR, which does not square the condition."""

from collections.abc import Callable
from functools import partial

import numpy as np

from regcli.design.problem import Problem, WorkingRows
from regcli.numeric.arrays import Floats, Ints, triangle_of
from regcli.numeric.double_double import DoubleDouble


class Triangles:
    """Each group's R. The R of two blocks is the R of their Rs, one above the other."""

    def __init__(
        self, groups: int, size: int, measure: Callable[[WorkingRows], tuple[Ints, Floats]]
    ):
        self.total, self.measure = np.zeros((groups, size, size)), measure

    def add(self, part: tuple[Ints, Floats]) -> None:
        ids, triangles = part
        self.total[ids] = triangle_of(np.concatenate([self.total[ids], triangles], axis=1))


class Householder(Triangles):
    """The largest set of dummies is orthogonal already, so it is projected out and not factored."""

    def __init__(self, problem: Problem, gram: Floats) -> None:
        groups, width = problem.design.active.shape
        dummies = problem.design.widest_dummies
        dummies = np.zeros(0, np.intp) if dummies is None else dummies
        self._rest = np.delete(np.arange(width), dummies)
        norms = np.sqrt(gram[:, dummies, dummies])[..., None]
        self._top = np.zeros((groups, len(dummies), width))
        np.divide(gram[:, dummies], norms, where=norms > 0, out=self._top)
        slopes = np.nan_to_num(self._top[..., self._rest] / norms)
        slopes = np.pad(slopes, ((0, 0), (0, 1), (0, 0)))  # for the rows that have no dummy
        measure = partial(_beside_dummies, self._rest, slopes)
        super().__init__(groups, len(self._rest), measure)

    def root(self, groups: Ints) -> Floats:
        """Square matrices A with A'A the cross-products."""
        bottom = np.zeros((len(groups), len(self._rest), self._top.shape[2]))
        bottom[..., self._rest] = self.total[groups]
        return np.concatenate([self._top[groups], bottom], axis=1)


def remainder_triangles(problem: Problem, slots: Ints, recipes: Floats) -> Triangles:
    """Of the columns, with those in `slots` replaced by combinations. It needs double-double."""
    groups, width = problem.design.active.shape
    return Triangles(groups, width, partial(_remainders, slots, recipes))


def _beside_dummies(rest: Ints, slopes: Floats, rows: WorkingRows) -> tuple[Ints, Floats]:
    matrix, segments = rows.weighted_matrix(), rows.segments
    columns = matrix.expanded(rest)
    if matrix.dummies:
        widest = max(matrix.dummies, key=lambda part: len(part.slots))
        explained = slopes[segments.repeat(segments.ids), widest.choice].T
        columns -= explained if widest.values is None else explained * widest.values
    return segments.ids, segments.triangles(columns)


def _remainders(slots: Ints, recipes: Floats, rows: WorkingRows) -> tuple[Ints, Floats]:
    columns = rows.matrix.expanded().copy()
    for slot in slots:
        columns[slot] = rows.matrix.times(DoubleDouble(recipes[:, :, slot]))
    if rows.root_weights is not None:
        columns *= rows.root_weights
    return rows.segments.ids, rows.segments.triangles(columns)
