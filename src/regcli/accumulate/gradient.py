"""X'WXc in double-double, for refining a solution."""

from functools import partial

import numpy as np

from regcli.design.design import Evaluated
from regcli.design.problem import Problem
from regcli.design.sample import Rows
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import DoubleDouble

Prepared = tuple[Rows, Evaluated]


def in_double_double(problem: Problem, rows: Rows) -> Prepared:
    return rows, problem.evaluate(rows, extended=True)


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


def log_sizes(prepared: Prepared) -> tuple[Ints, dict[str, Floats]]:
    """For the geometric mean of the responses that are not zero."""
    rows, evaluated = prepared
    sizes = np.abs(np.broadcast_to(evaluated.response, rows.size))
    logs = np.log(sizes, where=sizes > 0, out=np.zeros(rows.size))
    sums = {"logs": rows.segments.sum(logs), "count": rows.segments.sum(np.sign(sizes))}
    return rows.segments.ids, sums


def _measure(combination: DoubleDouble, prepared: Prepared) -> tuple[Ints, DoubleDouble, Floats]:
    rows, evaluated = prepared
    values = evaluated.matrix.extended_combine(combination)
    weighted = values if rows.weights is None else values * rows.weights
    squares = rows.segments.sum(weighted.high * values.high)
    return rows.segments.ids, evaluated.matrix.extended_products(weighted), squares
