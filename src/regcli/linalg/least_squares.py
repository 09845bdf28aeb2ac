"""The one least-squares step that every estimator takes, its solution, and its refinement.

The solution of one weighted least-squares problem, for every group.

Coefficients are held in three bases.

    given        The design's own columns X, with coefficients b. Results are reported in it.
    working      Z = X - 1 shift', and less the fixed effects: what the passes see. A shift changes
                 only the constant's coefficient: c[0] = b[0] + shift' b - shift[response].
    orthonormal  Q = Z inverse(R), where R'R = Z'WZ. Its coefficients are R c, and in it the
                 classical covariance is σ² times the identity.

The one least-squares step: minimise Σ w (y - x'b)² in every group, with its fixed effects.

The problem supplies each block's weights and response, so an estimator that iterates is a loop
around this step. Cross-products take one pass, and fixed effects another. More follow only where
digits are at risk: see `decomposition.py`, and the refinement below.

Iterative refinement (Björck): the equations are checked in double-double, and solved in doubles.

For X'WX b = t, a step is b += inverse(R'R) (t - X'WX b).
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import BESIDE_CONSTANT, CONSTANT, RESPONSE, NamedReference
from regcli.design.passes import GroupSums
from regcli.linalg.cross_products import CrossProducts, Gradient, log_sizes, sum_cross_products
from regcli.linalg.decomposition import Columns, Decomposition, decompose
from regcli.linalg.problem import Problem, ResidualMaker, run_matrix_pass
from regcli.numeric.arrays import Bools, Floats, any_each, squares, times
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import (
    CANCELLED_SQUARES,
    CHOLESKY_INFLATION,
    CONVERGED,
    EPSILON,
    FAINT_COEFFICIENT,
    INPUT_ROUNDING,
    REFINED_ROUNDING,
    VISIBLE_RESIDUAL,
)
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.linalg.absorption import Absorber, EffectStructure


_SMALL_CELLS = 30_000  # full care then takes no time that anyone notices

_MOST_STEPS = 8
_STAGE = "Refining"


class Solution(NamedTuple):
    """In the working basis. Arrays are by group, and then by slot."""

    problem: Problem
    absorber: "Absorber | None"
    rows: Floats
    weight: Floats  # the sum of the weights
    absorbed: Floats  # the degrees of freedom that the fixed effects take
    decomposition: Decomposition
    inflation: Floats  # the largest variance inflation
    noise: Floats  # how much of each column's length may be rounding
    refined_noise: Floats  # the same, where only the input and demeaning have rounded it
    coefficients: DoubleDouble
    rss: Floats  # a first estimate; the residual pass gives the last word
    typical: Floats  # the geometric mean size of the response, once it is refined
    refined: bool = False

    @property
    def active(self) -> Bools:
        return self.problem.design.active

    @property
    def shift(self) -> Floats:
        return np.zeros(self.active.shape) if self.problem.shift is None else self.problem.shift

    @property
    def df_resid(self) -> Floats:
        df: Floats = self.rows - self.absorbed - self.decomposition.kept.sum(axis=1)
        return df

    @property
    def ill_conditioned(self) -> Bools:
        """Sums of raw columns would lose digits, so later passes make rows orthonormal first."""
        return self.inflation > CHOLESKY_INFLATION

    @property
    def residual_coefficients(self) -> DoubleDouble:
        """1 for the response, and minus each coefficient: the columns times these are residuals."""
        coefficients = -self.coefficients
        coefficients.high[:, RESPONSE] = 1
        return coefficients

    @property
    def constant(self) -> DoubleDouble:
        """b[0] = c[0] + shift[response] - shift' c, in double-double since it may all cancel."""
        parts = self.coefficients * self.shift
        bound = np.abs(parts.high).sum(axis=1, keepdims=True)
        total = parts.summed(lambda values: values.sum(axis=1), bound)
        return self.coefficients[:, CONSTANT] + self.shift[:, RESPONSE] - total

    def effect_values(self, slopes: Floats) -> dict[str, Floats]:
        """Each level's effect on y - Xb in the working basis, for these slopes b."""
        weights, found = -slopes[:, BESIDE_CONSTANT], {}
        weights[:, RESPONSE] = 1
        for key, _, _, group in self.absorber.effects if self.absorber else ():
            on_columns = self.problem.effects[key] + self.problem.corrections.get(key, 0)
            found[key] = np.einsum("li,il->l", weights[group], on_columns)
        return found

    def residual_maker(self, leverage: bool) -> ResidualMaker:
        """`leverage` prepares for it too, which can take some time."""
        inverse, ill_conditioned = self.decomposition.inverse, bool(self.ill_conditioned.any())
        spread = np.sqrt(self.rss / self.rows)
        return ResidualMaker(
            problem=self.problem,
            residual_coefficients=self.residual_coefficients,
            extended=self.refined,
            inverse=inverse,
            ill_conditioned=ill_conditioned,
            used=any_each(self.decomposition.kept, 0),
            scale=np.where(spread > 0, spread, 1),
            bread=inverse @ inverse.swapaxes(1, 2) if leverage and not ill_conditioned else None,
            effect_leverage=self.absorber.leverage() if self.absorber and leverage else None,
        )

    def fits_exactly(self, rss: Floats) -> Bools:
        return (self.df_resid <= 0) | (np.sqrt(rss) <= self.residual_rounding(self.refined_noise))

    def residual_rounding(self, noise: Floats) -> Floats:
        """How long the residuals may be from this much rounding alone."""
        bound = self.decomposition.rounding_left(np.array([RESPONSE]), noise)[:, 0]
        return np.fmin(bound, VISIBLE_RESIDUAL * self.typical * np.sqrt(self.weight))


def least_squares(
    table: Table,
    problem: Problem,
    *,
    rows: Floats,
    failed: Bools,
    effects: "EffectStructure | None" = None,
    baselines: Sequence[NamedReference] = (),
    products: CrossProducts | None = None,
) -> Solution:
    """`rows` and `failed` are by group. `products` of this very problem spare a pass.

    An estimator that iterates starts each step from its first problem, not from a solution's.
    """
    problem, columns = _shifted(problem, products or sum_cross_products(table, problem), failed)
    weight, absorber = columns.gram[:, CONSTANT, CONSTANT].copy(), None
    if effects:
        from regcli.linalg.absorption import absorb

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
    return refine_solution(table, solution, to_refine)


def _shifted(problem: Problem, products: CrossProducts, failed: Bools) -> tuple[Problem, Columns]:
    """Columns are centred only if an intercept or fixed effects make up for it."""
    design, about_zero = problem.design, products.about_zero
    if design.formula.intercept or design.formula.effects:
        gram, summed = products.gram, products.summed
        problem = problem._replace(shift=np.where(failed[:, None], 0, products.shift))
    else:
        gram, summed = products.as_given(design.dense_indices), about_zero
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
