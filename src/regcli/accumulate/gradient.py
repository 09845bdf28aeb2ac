"""X'WXc in double-double, for refining a solution."""

from functools import partial

import numpy as np

from regcli.design.problem import WorkingRows
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import DoubleDouble


class Gradient:
    """If c is 1 for the response and minus each coefficient, Xc are the residuals."""

    def __init__(self, combination: DoubleDouble) -> None:
        self.measure = partial(_measure, combination)
        self.total = DoubleDouble(np.zeros_like(combination.high))
        self.squares = np.zeros(len(combination.high))  # of Xc

    def add(self, part: tuple[Ints, DoubleDouble, Floats]) -> None:
        ids, products, squares = part
        self.total[ids] = self.total[ids] + products
        self.squares[ids] += squares


def log_sizes(rows: WorkingRows) -> tuple[Ints, dict[str, Floats]]:
    """For the geometric mean of the responses that are not zero."""
    sizes = np.abs(rows.observed)
    logs = np.log(sizes, where=sizes > 0, out=np.zeros_like(sizes))
    sums = {"logs": rows.segments.sum(logs), "count": rows.segments.sum(np.sign(sizes))}
    return rows.segments.ids, sums


def _measure(combination: DoubleDouble, rows: WorkingRows) -> tuple[Ints, DoubleDouble, Floats]:
    values = rows.matrix.extended_combine(combination)
    weighted = values if rows.weights is None else values * rows.weights
    squares = rows.segments.sum(weighted.high * values.high)
    return rows.segments.ids, rows.matrix.extended_products(weighted), squares
