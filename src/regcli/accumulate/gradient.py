"""X'r in double-double, for refining a solution."""

from functools import partial

import numpy as np

from regcli.arrays import Floats, Ints
from regcli.design.problem import Problem
from regcli.design.sample import Rows
from regcli.wide import Wide


class Gradient:
    def __init__(self, problem: Problem, contrast: Wide) -> None:
        """The contrast gives residuals: 1 for the response, and minus each coefficient."""
        self.measure = partial(_measure, problem, contrast)
        self.total = Wide(np.zeros_like(contrast.high))
        self.rss = np.zeros(len(contrast.high))

    def add(self, part: tuple[Ints, Wide, Floats]) -> None:
        ids, products, rss = part
        self.total[ids] = self.total[ids] + products
        self.rss[ids] += rss


def _measure(problem: Problem, contrast: Wide, rows: Rows) -> tuple[Ints, Wide, Floats]:
    matrix = problem.evaluate(rows, wide=True).matrix
    residual = matrix.wide_combine(contrast)
    weighted = residual if rows.weights is None else residual * rows.weights
    rss = rows.segments.sum(weighted.high * residual.high)
    return rows.segments.ids, matrix.wide_products(weighted), rss
