"""The one least-squares step: minimise Σ w (y - x'b)² in every group, with its fixed effects.

The problem supplies each block's weights and response, so an estimator that iterates is a loop
around this step. Cross-products take one pass, and fixed effects another. More follow only where
digits are at risk: see `decomposing.py` and `refining.py`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from regcli.accumulate.cross_products import CrossProducts, sum_cross_products
from regcli.design.coding import NamedBaseline
from regcli.design.problem import Problem
from regcli.design.slots import BESIDE_CONSTANT, CONSTANT, RESPONSE
from regcli.estimate.decomposing import Columns, decompose
from regcli.numeric.arrays import Bools, Floats, any_each, squares
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import CANCELLED_SQUARES, FAINT_COEFFICIENT, INPUT_ROUNDING
from regcli.sources.table import Table
from regcli.stats.solution import Solution

if TYPE_CHECKING:
    from regcli.stats.effects import EffectStructure

_SMALL_CELLS = 30_000  # full care then takes no time that anyone notices


def least_squares(
    table: Table,
    problem: Problem,
    *,
    rows: Floats,
    failed: Bools,
    effects: "EffectStructure | None" = None,
    baselines: Sequence[NamedBaseline] = (),
    products: CrossProducts | None = None,
) -> Solution:
    """`rows` and `failed` are by group. `products` of this very problem spare a pass.

    An estimator that iterates starts each step from its first problem, not from a solution's.
    """
    problem, columns = _shifted(problem, products or sum_cross_products(table, problem), failed)
    weight, absorber = columns.gram[:, CONSTANT, CONSTANT].copy(), None
    if effects:
        from regcli.estimate.absorbing import absorb

        problem, absorber, within = absorb(table, problem, effects, columns.gram)
        columns = columns._replace(gram=within)

    small = bool(rows.sum() * problem.design.width <= _SMALL_CELLS)
    problem, decomposition, noise, refined_noise = decompose(
        table, problem, columns, rows=rows, absorber=absorber, baselines=baselines, careful=small
    )
    solution = Solution(
        problem=problem,
        absorber=absorber,
        rows=rows,
        weight=weight,
        absorbed=effects.rank if effects else np.zeros_like(rows),
        decomposition=decomposition,
        inflation=decomposition.inflation(decomposition.lengths**2),
        noise=noise,
        refined_noise=refined_noise,
        coefficients=DoubleDouble(decomposition.regression(np.array([RESPONSE]))[..., 0]),
        rss=decomposition.remainder[:, RESPONSE] ** 2,
        typical=np.full(len(rows), np.nan),
    )
    to_refine = (small | _lacks_digits(solution, columns.summed[:, RESPONSE])) & ~failed
    if not to_refine.any():
        return solution
    from regcli.estimate.refining import refine_solution

    return refine_solution(table, solution, to_refine)


def _shifted(problem: Problem, products: CrossProducts, failed: Bools) -> tuple[Problem, Columns]:
    """Columns are centred only if an intercept or fixed effects make up for it."""
    design, about_zero = problem.design, products.about_zero
    if design.formula.intercept or design.formula.effects:
        gram, summed = products.gram, products.summed
        problem = problem._replace(shift=np.where(failed[:, None], 0, products.shift))
    else:
        gram, summed = products.as_given(design.dense_slots), about_zero
    if failed.any():
        gram, summed = (
            np.where(failed[:, None, None], 0, gram),
            np.where(failed[:, None], 0, summed),
        )
    input_noise = np.nan_to_num(INPUT_ROUNDING * np.sqrt(about_zero))
    return problem, Columns(gram, summed, input_noise, design.active & ~failed[:, None])


def _lacks_digits(solution: Solution, response_squares: Floats) -> Bools:
    """The groups whose residuals, or one of whose slopes, need refinement."""
    reach = np.sqrt(squares(solution.decomposition.inverse)) * np.sqrt(response_squares)[:, None]
    faint = np.abs(solution.coefficients.high) < FAINT_COEFFICIENT * reach
    nearly_exact = solution.rss < CANCELLED_SQUARES * response_squares
    return nearly_exact | solution.ill_conditioned | any_each(faint[:, BESIDE_CONSTANT])
