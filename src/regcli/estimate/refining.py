"""Iterative refinement (Björck): the equations are checked in double-double, and solved in doubles.

For X'WX b = t, a step is b += inverse(R'R) (t - X'WX b).
"""

from collections.abc import Sequence

import numpy as np

from regcli.accumulate.gradient import Gradient, log_sizes
from regcli.accumulate.passes import run_matrix_pass
from regcli.accumulate.sums import GroupSums
from regcli.numeric.arrays import Bools, Floats, squares, times
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import CONVERGED, EPSILON, REFINED_ROUNDING
from regcli.sources.table import Table
from regcli.stats.decomposition import Decomposition
from regcli.stats.solution import Solution

_MOST_STEPS = 8
_STAGE = "Refining"


def refine_solution(
    table: Table, solution: Solution, groups: Bools, until: float = CONVERGED
) -> Solution:
    problem, decomposition = solution.problem, solution.decomposition
    for _ in range(_MOST_STEPS):
        gradient, sizes = (
            Gradient(solution.residual_coefficients),
            GroupSums(len(groups), log_sizes),
        )
        run_matrix_pass(table, problem.focused(groups), [gradient, sizes], _STAGE, extended=True)
        coordinates = times(decomposition.inverse.swapaxes(1, 2), gradient.total.high)
        step = times(decomposition.inverse, coordinates)
        rss = np.maximum(gradient.squares - squares(coordinates), 0)
        solution = solution._replace(
            coefficients=solution.coefficients + step,
            rss=np.where(groups, rss, solution.rss),
            typical=np.where(groups, np.exp(sizes["logs"] / sizes["count"]), solution.typical),
            refined=True,
        )
        groups = groups & _still_moves(decomposition, solution.coefficients, step, until)
        if not groups.any():
            break
    return solution


def refine_inverse(
    table: Table, solution: Solution, targets: Sequence[Floats], groups: Bools
) -> list[DoubleDouble]:
    """inverse(X'WX) t for each target t, to the digits of double-double."""
    problem, decomposition = solution.problem, solution.decomposition
    solved = [DoubleDouble(solve_normal(decomposition, target)) for target in targets]
    for _ in range(_MOST_STEPS):
        gradients = list(map(Gradient, solved))
        run_matrix_pass(table, problem.focused(groups), gradients, _STAGE, extended=True)
        moving = np.zeros_like(groups)
        for number, (target, gradient) in enumerate(zip(targets, gradients, strict=True)):
            step = solve_normal(decomposition, (target - gradient.total).high) * groups[:, None]
            solved[number] = solved[number] + step
            moving |= _still_moves(decomposition, solved[number], step, REFINED_ROUNDING)
        groups = groups & moving
        if not groups.any():
            break
    return solved


def solve_normal(decomposition: Decomposition, target: Floats) -> Floats:
    """inverse(R'R) t."""
    return times(decomposition.inverse, times(decomposition.inverse.swapaxes(1, 2), target))


def _still_moves(
    decomposition: Decomposition, solved: DoubleDouble, step: Floats, until: float
) -> Bools:
    """Whether the next step could matter. Each shrinks by about EPSILON times the inflation."""
    lengths = decomposition.lengths
    shrinkage = np.minimum(100 * EPSILON * np.maximum(decomposition.inflation(lengths**2), 1), 1)
    longest_term = np.abs(solved.high * lengths).max(axis=1)
    moves: Bools = np.abs(step * lengths).max(axis=1) * shrinkage > until * longest_term
    return moves
