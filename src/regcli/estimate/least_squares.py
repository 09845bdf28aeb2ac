"""The passes that lead to a solution: cross-products always, and more where digits are at risk."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.cross_products import CrossProducts
from regcli.accumulate.passes import gather
from regcli.design.coding import NamedBaseline
from regcli.design.design import Design
from regcli.design.problem import Problem
from regcli.errors import DataError
from regcli.estimate.absorbing import absorb
from regcli.estimate.decomposing import Columns, decompose
from regcli.estimate.effect_codes import build_absorber, within_groups
from regcli.estimate.failures import Failures
from regcli.estimate.model_frame import ModelFrame
from regcli.estimate.refining import refine_solution
from regcli.numeric.arrays import Bools, Floats, any_each, diagonal, squares, times
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import (
    CANCELLED_SQUARES,
    FAINT_COEFFICIENT,
    INPUT_ROUNDING,
    SQUARABLE,
    varies,
)
from regcli.stats.estimates import Solution, Totals

if TYPE_CHECKING:
    from regcli.stats.absorption import Absorber

_SMALL_CELLS = 30_000  # full care then takes no time that anyone notices


class Solved(NamedTuple):
    problem: Problem
    totals: Totals
    solution: Solution
    absorber: "Absorber | None"


def solve(
    frame: ModelFrame, design: Design, failures: Failures, baselines: Sequence[NamedBaseline]
) -> Solved:
    table, problem = frame.table, Problem(frame.sample, design)
    cross = gather(table, frame.sample, CrossProducts(problem), "Fitting", problem.most_rows())
    failures.add_each(cross.faults)
    summed = cross.centre()
    totals = _totals(frame, cross)
    raw = totals.centred + totals.weight[:, None] * totals.means**2
    _require_sound(design, totals, raw, failures)

    gram, absorber = cross.gram, None
    if design.formula.intercept or design.formula.effects:
        problem = problem._replace(shift=np.where(failures.failed[:, None], 0, cross.shift))
    else:
        gram, summed = cross.uncentred(), raw
    gram[failures.failed], summed[failures.failed] = 0, 0
    if frame.panel and design.formula.effects:
        effects = [within_groups(table, frame.options, e) for e in design.formula.effects]
        absorber = build_absorber(table, frame.sample, frame.panel, effects)
        problem, gram = absorb(table, problem, absorber, gram)

    input_noise = np.nan_to_num(INPUT_ROUNDING * np.sqrt(raw))
    active = design.active & ~failures.failed[:, None]
    columns = Columns(gram, summed, input_noise, active, totals.rows)
    small = bool(totals.rows.sum() * design.width <= _SMALL_CELLS)
    problem, decomposition, active, noise, refined_noise = decompose(
        table, problem, columns, absorber, small, baselines
    )
    if (columns.active & ~active).any():
        problem = problem._replace(design=design.without(columns.active & ~active))
    solution = Solution(
        active=active,
        shift=np.zeros_like(cross.shift) if problem.shift is None else problem.shift,
        noise=noise,
        refined_noise=refined_noise,
        decomposition=decomposition,
        inflation=decomposition.inflation(decomposition.lengths**2),
        coefficients=DoubleDouble(
            times(decomposition.inverse, decomposition.coordinates[:, :, -1])
        ),
        rss=decomposition.remainder[:, -1] ** 2,
        typical=np.full(len(active), np.nan),
    )
    refined = (small | _lacks_digits(solution, summed)) & ~failures.failed
    if refined.any():
        solution = refine_solution(table, problem, solution, refined)
    if absorber:
        within = solution.rss + squares(decomposition.coordinates[:, :, -1], 1)
        totals = totals._replace(within=within, absorbed=absorber.rank())
    return Solved(problem, totals, solution, absorber)


def _lacks_digits(solution: Solution, summed: Floats) -> Bools:
    """The groups whose residuals, or one of whose coefficients, need refinement."""
    wobble = np.sqrt(squares(solution.decomposition.inverse)) * np.sqrt(summed[:, -1:])
    faint = np.abs(solution.coefficients.high) < FAINT_COEFFICIENT * wobble
    tight = solution.rss < CANCELLED_SQUARES * summed[:, -1]
    return tight | solution.ill_conditioned | any_each(faint[:, 1:])


def _totals(frame: ModelFrame, cross: CrossProducts) -> Totals:
    gram, weight = cross.gram, cross.gram[:, 0, 0].copy()
    offsets = gram[:, 0] / weight[:, None]
    centred = np.maximum(diagonal(gram) - gram[:, 0] * offsets, 0)
    with_response = gram[:, -1] - gram[:, -1, :1] * offsets
    rows, none = frame.counts.used[:-1].astype(np.float64), np.zeros(len(weight))
    return Totals(
        rows, weight, cross.log_weights, cross.shift + offsets, centred, with_response, None, none
    )


def _require_sound(design: Design, totals: Totals, raw: Floats, failures: Failures) -> None:
    response = design.formula.response.label
    names = [*design.coding.names, *(part.label for part in design.extras), response]
    names[0] = "the weight"
    extreme = ~(raw < SQUARABLE) | ((raw < 1 / SQUARABLE) & (totals.means != 0))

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
    failures.add(~varies(np.sqrt(totals.centred[:, -1]), np.sqrt(raw[:, -1])), constant)
