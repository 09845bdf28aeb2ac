"""The passes that lead to a solution: cross-products always, QR and refinement where needed."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.cross_products import CrossProducts
from regcli.accumulate.gradient import Gradient
from regcli.accumulate.householder import Householder
from regcli.accumulate.passes import gather, run_pass
from regcli.accumulate.sums import LevelPart, LevelSums, sums_by_level
from regcli.arrays import EPSILON, Bools, Floats, diagonal, squares, times
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.problem import Problem
from regcli.design.sample import Rows
from regcli.errors import DataError
from regcli.pipeline.failures import Failures
from regcli.pipeline.panel import build_absorber, within_groups
from regcli.pipeline.study import Study
from regcli.sources.table import Table
from regcli.stats.factorisation import Factor, from_cross_products, from_root, noise_floor
from regcli.stats.fit import Solution, Totals
from regcli.wide import Wide

if TYPE_CHECKING:
    from regcli.stats.absorption import Absorber

_SMALL_CELLS = 30_000  # full care then takes no time that anyone notices
_TIGHT = 1e-6  # a smaller share of a column's squares left over is lost in cross-products
_REFINED_INFLATION, _DELICATE_INFLATION = 1e5, 1e7
_MOST_REFINEMENTS = 5


class Solved(NamedTuple):
    problem: Problem
    totals: Totals
    solution: Solution
    absorber: "Absorber | None"


def solve(study: Study, design: Design, failures: Failures) -> Solved:
    table, problem = study.table, Problem(study.sample, design)
    cross = gather(table, study.sample, CrossProducts(problem), "Fitting", problem.most_rows())
    failures.add_each(cross.faults)
    summed = cross.centre()
    totals = _totals(study, cross)
    raw = totals.centred + totals.weight[:, None] * totals.means**2
    _require_sound(design, totals, raw, failures)

    gram, absorber, rounding = cross.gram, None, 0.0
    if design.formula.intercept or design.formula.effects:
        problem = problem._replace(shift=np.where(failures.failed[:, None], 0, cross.shift))
    else:
        gram, summed = cross.uncentred(), raw
    gram[failures.failed], summed[failures.failed] = 0, 0
    if study.panel and design.formula.effects:
        effects = [within_groups(table, study.options, e) for e in design.formula.effects]
        absorber = build_absorber(table, study.sample, study.panel, effects)
        problem, rounding = _absorb(table, problem, absorber, gram), absorber.rounding

    active = design.active & ~failures.failed[:, None]
    noise = np.nan_to_num(noise_floor(summed, raw, rounding))
    small = totals.rows.sum() * design.width <= _SMALL_CELLS
    factor, doubtful = from_cross_products(gram, summed, active, noise)
    tight = factor.remainder**2 < _TIGHT * summed
    # With no intercept, whether the terms span the constant is a question of rank too.
    doubtful |= small | tight[:, -1] | (tight[:, 0] & (problem.shift is None))
    doubtful &= ~failures.failed
    if doubtful.any():
        groups, focused = np.flatnonzero(doubtful), _focused(problem, doubtful)
        qr = gather(
            table, focused.sample, Householder(focused, gram), "Factoring", problem.most_rows(True)
        )
        factor.update(
            groups, from_root(qr.root(groups), active[groups], noise[groups], totals.rows[groups])
        )

    inflation = factor.inflation(diagonal(gram))
    tight = factor.remainder[:, -1] ** 2 < _TIGHT * summed[:, -1]
    refined = (small | tight | (inflation > _REFINED_INFLATION)) & ~failures.failed
    coefficients = Wide(times(factor.inverse, factor.coordinates[:, :, -1]))
    shift = np.zeros_like(cross.shift) if problem.shift is None else problem.shift
    rss, delicate = factor.remainder[:, -1] ** 2, inflation > _DELICATE_INFLATION
    solution = Solution(
        active, shift, noise, factor, coefficients, rss, bool(refined.any()), delicate
    )
    if refined.any():
        solution = _refine(table, problem, solution, refined, np.sqrt(summed), inflation)
    if absorber:
        within = solution.rss + squares(factor.coordinates[:, :, -1], 1)
        totals = totals._replace(within=within, absorbed=absorber.rank())
    return Solved(problem, totals, solution, absorber)


def _totals(study: Study, cross: CrossProducts) -> Totals:
    gram, weight = cross.gram, cross.gram[:, 0, 0].copy()
    offsets = gram[:, 0] / weight[:, None]
    centred = np.maximum(diagonal(gram) - gram[:, 0] * offsets, 0)
    with_response = gram[:, -1] - gram[:, -1, :1] * offsets
    rows, none = study.counts.used[:-1].astype(np.float64), np.zeros(len(weight))
    return Totals(
        rows, weight, cross.log_weights, cross.shift + offsets, centred, with_response, None, none
    )


def _require_sound(design: Design, totals: Totals, raw: Floats, failures: Failures) -> None:
    response = design.formula.response.label
    names = [*design.coding.names, *(part.label for part in design.extras), response]
    names[0] = "the weight"
    extreme = ~(raw < 1e280) | ((raw < 1e-280) & (totals.means != 0))

    def out_of_range(group: int) -> DataError:
        name = names[int(extreme[group].argmax())]
        hint = "Squares must lie between 1e-280 and 1e280. Change its units, as in I(x / 1e100)."
        return DataError(f"{name} is too large or too small to be squared", hint=hint)

    def constant(group: int) -> DataError:
        value, rows = totals.means[group, -1], int(totals.rows[group])
        where = "in the only row used" if rows == 1 else f"in all {rows:,} rows used"
        return DataError(
            f"the response {response} is {value:g} {where}, so there is nothing to explain"
        )

    failures.add(extreme.any(axis=1), out_of_range)
    failures.add(np.sqrt(totals.centred[:, -1]) <= noise_floor(0 * raw, raw)[:, -1], constant)


def _focused(problem: Problem, groups: Bools) -> Problem:
    return problem._replace(sample=problem.sample._replace(focus=groups))


def _absorb(table: Table, problem: Problem, absorber: "Absorber", gram: Floats) -> Problem:
    """The problem with its effects taken out. They are taken out of `gram` too, in place."""
    width = problem.design.width
    sums = {
        key: LevelSums(width, len(counts), partial(_level_sums, key, len(counts)))
        for key, _, counts, _ in absorber.effects
    }
    prepare, most_rows = partial(_columns, problem), problem.most_rows()
    run_pass(table, problem.sample, list(sums.values()), "Absorbing", most_rows, prepare)
    totals = {key: np.nan_to_num(own.totals[1:], copy=False) for key, own in sums.items()}
    effects = absorber.solve(totals)
    gram[:, 1:, 1:] -= absorber.explained(totals, effects)
    gram[:, 0] = gram[:, :, 0] = 0
    return problem._replace(effects=effects)


def _columns(problem: Problem, rows: Rows) -> tuple[Rows, Matrix]:
    return rows, problem.evaluate(rows).matrix.only(np.arange(problem.design.width) > 0)


def _level_sums(key: str, count: int, prepared: tuple[Rows, Matrix]) -> LevelPart:
    rows, matrix = prepared
    return sums_by_level(matrix, rows.codes(key), count, rows.weights)


def _refine(
    table: Table,
    problem: Problem,
    solution: Solution,
    groups: Bools,
    lengths: Floats,
    inflation: Floats,
) -> Solution:
    """Newton steps on X'r = 0, with X'r in double-double, until the next could change nothing."""
    factor: Factor = solution.factor
    shrinkage = np.minimum(100 * EPSILON * np.maximum(inflation, 1), 1)
    for _ in range(_MOST_REFINEMENTS):
        focused = _focused(problem, groups)
        gradient = Gradient(focused, solution.contrast)
        gather(table, focused.sample, gradient, "Refining", problem.most_rows() // 4)
        coordinates = times(factor.inverse.swapaxes(1, 2), gradient.total.high)
        step = times(factor.inverse, coordinates)
        rss = np.where(groups, np.maximum(gradient.rss - squares(coordinates), 0), solution.rss)
        solution = solution._replace(coefficients=solution.coefficients + step, rss=rss)
        size = np.abs(solution.coefficients.high * lengths).max(axis=1)
        groups = groups & (np.abs(step * lengths).max(axis=1) * shrinkage > 1e-20 * size)
        if not groups.any():
            break
    return solution
