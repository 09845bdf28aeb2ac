"""A root of the cross-products by blockwise Householder QR, which does not square the condition."""

from functools import partial

import numpy as np

from regcli.arrays import Floats, Ints, triangle_of
from regcli.design.problem import Problem
from regcli.design.sample import Rows


class Householder:
    """The largest set of dummies is orthogonal already, so it is projected out and not factored."""

    def __init__(self, problem: Problem, gram: Floats) -> None:
        groups, width = problem.design.active.shape
        dummies = problem.design.widest_dummies
        self._dummies = np.zeros(0, np.intp) if dummies is None else dummies
        self.rest = np.delete(np.arange(width), self._dummies)
        norms = np.sqrt(gram[:, self._dummies, self._dummies])[..., None]
        self._top = np.divide(
            gram[:, self._dummies],
            norms,
            where=norms > 0,
            out=np.zeros((groups, len(self._dummies), width)),
        )
        slopes = np.nan_to_num(self._top[..., self.rest] / norms)
        self.measure = partial(
            _measure, problem, self.rest, np.pad(slopes, ((0, 0), (0, 1), (0, 0)))
        )
        self._triangle = np.zeros((groups, len(self.rest), len(self.rest)))

    def add(self, part: tuple[Ints, Floats]) -> None:
        ids, triangles = part
        stacked = np.concatenate([self._triangle[ids], triangles], axis=1)
        self._triangle[ids] = triangle_of(stacked)

    def root(self, groups: Ints) -> Floats:
        """Square matrices A with A'A the cross-products."""
        bottom = np.zeros((len(groups), len(self.rest), self._top.shape[2]))
        bottom[..., self.rest] = self._triangle[groups]
        return np.concatenate([self._top[groups], bottom], axis=1)


def _measure(problem: Problem, rest: Ints, slopes: Floats, rows: Rows) -> tuple[Ints, Floats]:
    matrix, segments = problem.evaluate(rows).matrix.scaled(rows.root_weights), rows.segments
    columns = matrix.expanded(rest)
    if matrix.dummies:
        widest = max(matrix.dummies, key=lambda part: len(part.slots))
        explained = slopes[segments.repeat(segments.ids), widest.choice].T
        columns -= explained if widest.values is None else explained * widest.values
    return segments.ids, segments.triangles(columns)
