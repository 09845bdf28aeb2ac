"""Taking the fixed effects out of every column."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import LevelPart, LevelSums, sums_by_level
from regcli.design.matrix import Matrix
from regcli.design.problem import Problem
from regcli.design.sample import Rows
from regcli.numeric.arrays import Floats
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.stats.absorption import Absorber


def absorb(
    table: Table, problem: Problem, absorber: "Absorber", gram: Floats
) -> tuple[Problem, Floats]:
    """The demeaned problem, and its cross-products: X'X less what the effects explain."""
    sums = _level_sums(table, problem, absorber, extended=False)
    effects = absorber.solve(sums)
    within = np.zeros_like(gram)
    within[:, 1:, 1:] = gram[:, 1:, 1:] - absorber.explained(sums, effects)
    return problem._replace(effects=effects), within


def absorb_again(table: Table, problem: Problem, absorber: "Absorber", lengths: Floats) -> Problem:
    """One step of iterative refinement: demean the demeaned columns, which have these lengths.

    What rounding then leaves is a share of those lengths, however large the effects were.
    """
    if problem.corrections:
        return problem
    sums = _level_sums(table, problem, absorber, extended=True)
    squares = np.nansum(lengths[:, 1:] ** 2, axis=0)
    return problem._replace(corrections=absorber.solve(sums, squares))


def _level_sums(
    table: Table, problem: Problem, absorber: "Absorber", extended: bool
) -> dict[str, Floats]:
    width = problem.design.width
    sums = {
        key: LevelSums(width, len(counts), partial(_sums_of, key, len(counts)))
        for key, _, counts, _ in absorber.effects
    }
    prepare, most_rows = partial(_columns, problem, extended), problem.most_rows()
    run_pass(table, problem.sample, list(sums.values()), "Absorbing", most_rows, prepare)
    return {key: np.nan_to_num(own.totals[1:], copy=False) for key, own in sums.items()}


def _columns(problem: Problem, extended: bool, rows: Rows) -> tuple[Rows, Matrix]:
    return rows, problem.evaluate(rows, extended).matrix.only(np.arange(problem.design.width) > 0)


def _sums_of(key: str, count: int, prepared: tuple[Rows, Matrix]) -> LevelPart:
    rows, matrix = prepared
    return sums_by_level(matrix, rows.codes(key), count, rows.weights)
