"""Taking the fixed effects out of every column."""

from functools import partial

import numpy as np

from regcli.accumulate.passes import Accumulator, run_matrix_pass
from regcli.accumulate.sums import LevelPart, LevelSums, RowValues, sums_by_level
from regcli.design.problem import Problem, WorkingRows
from regcli.design.slots import BESIDE_CONSTANT, Role
from regcli.numeric.arrays import Bools, Floats
from regcli.sources.table import Table
from regcli.stats.absorption import Absorber
from regcli.stats.effects import EffectStructure


def absorb(
    table: Table, problem: Problem, effects: EffectStructure, gram: Floats
) -> tuple[Problem, Absorber, Floats]:
    """One pass. Gives the demeaned problem and its cross-products: X'WX less what is explained."""
    weights = RowValues(effects.rows, np.float64, _weights)
    levels = {effect.key: len(effect.counts) for effect in effects.effects}
    sums = _level_sums(table, problem, levels, [weights])
    absorber = effects.absorber(weights.values if len(weights.values) else None)
    solved, within = absorber.solve(sums), np.zeros_like(gram)
    inner = (slice(None), BESIDE_CONSTANT, BESIDE_CONSTANT)
    within[inner] = gram[inner] - absorber.explained(sums, solved)
    return problem._replace(effects=solved), absorber, within


def absorb_again(table: Table, problem: Problem, absorber: Absorber, lengths: Floats) -> Problem:
    """One step of iterative refinement: demean the demeaned columns, which have these lengths.

    What rounding then leaves is a share of those lengths, however large the effects were.
    """
    if problem.corrections:
        return problem
    levels = {effect.key: len(effect.counts) for effect in absorber.effects}
    sums = _level_sums(table, problem, levels, [], extended=True)
    squares = np.nansum(lengths[:, BESIDE_CONSTANT] ** 2, axis=0)
    return problem._replace(corrections=absorber.solve(sums, squares))


def _level_sums(
    table: Table,
    problem: Problem,
    levels: dict[str, int],
    others: list[Accumulator],
    extended: bool = False,
) -> dict[str, Floats]:
    wanted = problem.design.roles != Role.CONSTANT
    sums = {
        key: LevelSums(len(wanted), count, partial(_sums_of, key, wanted))
        for key, count in levels.items()
    }
    run_matrix_pass(table, problem, [*sums.values(), *others], "Absorbing", extended=extended)
    return {
        key: np.nan_to_num(own.totals[BESIDE_CONSTANT], copy=False) for key, own in sums.items()
    }


def _sums_of(key: str, wanted: Bools, rows: WorkingRows) -> LevelPart:
    return sums_by_level(rows.matrix.only(wanted), rows.rows.codes(key), rows.weights)


def _weights(rows: WorkingRows) -> Floats | None:
    return rows.weights
