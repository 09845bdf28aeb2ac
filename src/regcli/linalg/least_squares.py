"""Weighted least squares: minimise Σ w (y - x'b)² in every group, with its fixed effects.

Every estimator is built on this step. The `Problem` supplies each block's weights and response,
so an estimator that iterates is a loop around `least_squares`. Cross-products and fixed effects
take one pass over the data. More passes follow only where digits are at risk: QR in
`decomposition.py`, and iterative refinement here.

Coefficients are held in three bases.

    given        The design's columns X, with coefficients b. Results are reported in this basis.
    working      Z = X - 1 shift', demeaned by any fixed effects, with coefficients c. The passes
                 see these columns. The shift changes only the coefficient of the constant:
                 c[0] = b[0] + shift' b - shift[response].
    orthonormal  Q = Z inverse(R), where R'R = Z'WZ. Its coefficients are R c, and their classical
                 covariance is σ² times the identity.

Iterative refinement follows Björck. To solve Z'WZ c = t, each step computes the residual of the
equations in double-double, and solves for the correction in doubles:

    c += inverse(R'R) (t - Z'WZ c)
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import ALL_BUT_CONSTANT, CONSTANT, RESPONSE, NamedReference
from regcli.design.passes import Accumulator, GroupSums
from regcli.linalg.cross_products import CrossProducts, Gradient, sum_cross_products
from regcli.linalg.decomposition import ColumnSums, Decomposition, decompose
from regcli.linalg.error_bounds import shows_rounding
from regcli.linalg.problem import Problem, ResidualMaker, WorkingRows, run_matrix_pass
from regcli.numeric.arrays import Bools, Floats, Ints, any_along, matvec, sum_squares
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import (
    CANCELLED_SQUARES,
    CHOLESKY_INFLATION,
    CONVERGED,
    EPSILON,
    INPUT_ROUNDING,
    REFINED_ROUNDING,
    TINY_COEFFICIENT,
    VISIBLE_RESIDUAL,
)
from regcli.sources.table import Table

# The code for fixed effects is loaded only by models that have them.
if TYPE_CHECKING:
    from regcli.linalg.absorption import Absorber
    from regcli.linalg.effect_structure import EffectStructure

# Up to this many cells in the design matrix, QR and refinement are used even for the last digits.
_SMALL_PROBLEM_CELLS = 30_000

_MAX_REFINEMENT_STEPS = 8
_REFINEMENT_STAGE = "Refining"


class Solution(NamedTuple):
    """The solution of one least-squares problem for every group, in the working basis."""

    problem: Problem  # with the shift and the fixed effects that define the working basis
    absorber: "Absorber | None"
    rows: Floats  # (group,): the number of rows
    weight: Floats  # (group,): the sum of the weights
    absorbed_df: Floats  # (group,): the degrees of freedom that the fixed effects take
    decomposition: Decomposition
    inflation: Floats  # (group,): the largest variance inflation factor
    noise: Floats  # (group, column): how much of each column's norm may be rounding error
    refined_noise: Floats  # (group, column): the part of that due to the input and to demeaning
    coefficients: DoubleDouble  # (group, column): zero for the columns that are not kept
    rss: Floats  # (group,): a first estimate, which the residual pass supersedes
    typical_response: (
        Floats  # (group,): the geometric mean of the nonzero |y|, or NaN unless refined
    )
    refined: bool = False  # whether any group has been refined

    @property
    def active(self) -> Bools:
        """Return the (group, column) mask of the columns that each group's model includes."""
        return self.problem.design.active

    @property
    def refined_groups(self) -> Bools:
        """Flag the groups that have been refined."""
        return ~np.isnan(self.typical_response)

    @property
    def shift(self) -> Floats:
        """Return the (group, column) values that were subtracted to centre the columns."""
        return np.zeros(self.active.shape) if self.problem.shift is None else self.problem.shift

    @property
    def df_resid(self) -> Floats:
        """Return each group's residual degrees of freedom."""
        df: Floats = self.rows - self.absorbed_df - self.decomposition.kept.sum(axis=1)
        return df

    @property
    def ill_conditioned(self) -> Bools:
        """Flag the groups in which later passes must use orthonormal columns to keep digits."""
        return self.inflation > CHOLESKY_INFLATION

    @property
    def residual_coefficients(self) -> DoubleDouble:
        """Return the combination of columns that gives the residuals: -c, and 1 for y."""
        coefficients = -self.coefficients
        coefficients.high[:, RESPONSE] = 1
        return coefficients

    @property
    def intercept(self) -> DoubleDouble:
        """Return each group's intercept in the given basis: c[0] + shift[response] - shift' c.

        The sum is taken in double-double, since its terms may cancel entirely.
        """
        terms = self.coefficients * self.shift
        bound = np.abs(terms.high).sum(axis=1, keepdims=True)
        total = terms.summed(lambda values: values.sum(axis=1), bound)
        return self.coefficients[:, CONSTANT] + self.shift[:, RESPONSE] - total

    def effect_values(self, slopes: Floats) -> dict[str, Floats]:
        """Return the fixed effects of y - Xb in the working basis, as (level,) arrays by key.

        `slopes` is the (group, column) array b. Demeaning is linear, so the result is the same
        combination of the effects that were found for y and for each column of X.
        """
        if self.absorber is None:
            return {}
        combination = -slopes[:, ALL_BUT_CONSTANT]
        combination[:, RESPONSE] = 1
        values = {}
        for effect in self.absorber.effects:
            correction = self.problem.corrections.get(effect.key, 0)
            on_columns = self.problem.effects[effect.key] + correction
            values[effect.key] = np.einsum("li,il->l", combination[effect.group], on_columns)
        return values

    def residual_maker(self, leverage: bool) -> ResidualMaker:
        """Collect what the workers need to compute residuals.

        With `leverage`, this also prepares for leverages, which can take some time.
        """
        inverse = self.decomposition.inverse
        ill_conditioned = bool(self.ill_conditioned.any())
        residual_sd = np.sqrt(self.rss / self.rows)

        bread = None
        if leverage and not ill_conditioned:
            bread = inverse @ inverse.swapaxes(1, 2)
        effect_leverage = None
        if leverage and self.absorber:
            effect_leverage = self.absorber.leverage()

        return ResidualMaker(
            problem=self.problem,
            residual_coefficients=self.residual_coefficients,
            extended=self.refined,
            inverse=inverse,
            ill_conditioned=ill_conditioned,
            used=any_along(self.decomposition.kept, axis=0),
            scale=np.where(residual_sd > 0, residual_sd, 1),
            bread=bread,
            effect_leverage=effect_leverage,
        )

    def fits_exactly(self, rss: Floats) -> Bools:
        """Flag the groups with no residual df, or whose residuals are only rounding error."""
        return (self.df_resid <= 0) | (np.sqrt(rss) <= self.residual_rounding(self.refined_noise))

    def residual_rounding(self, noise: Floats) -> Floats:
        """Return the largest residual norm, by group, that this noise in the columns explains."""
        bound = self.decomposition.rounding_bound(np.array([RESPONSE]), noise)[:, 0]
        return np.fmin(bound, VISIBLE_RESIDUAL * self.typical_response * np.sqrt(self.weight))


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
    """Solve a weighted least-squares problem in every group.

    Args:
        problem: The problem in the given basis. An estimator that iterates must derive each step
            from its first problem, because the problem of a `Solution` is in the working basis.
        rows: (group,) The number of rows.
        failed: (group,) The groups to leave out.
        effects: The fixed effects to absorb.
        baselines: The reference levels to drop first if their term is collinear.
        products: The cross-products of exactly this problem, if they are known. They save a pass.
    """
    if products is None or (effects and not products.effect_equations):
        products = sum_normal_equations(table, problem, effects)
    problem, sums = _centre(problem, products, failed)
    weight = sums.gram[:, CONSTANT, CONSTANT].copy()

    absorber = None
    if products.effect_equations:
        from regcli.linalg.absorption import absorb

        absorber = products.effect_equations.absorber
        problem, within_gram = absorb(problem, products.effect_equations, sums.gram)
        sums = sums._replace(gram=within_gram)

    is_small = is_small_problem(problem, rows)
    decomposed = decompose(
        table, problem, sums, rows=rows, absorber=absorber, references=baselines, prefer_qr=is_small
    )
    decomposition = decomposed.decomposition
    solution = Solution(
        problem=decomposed.problem,
        absorber=absorber,
        rows=rows,
        weight=weight,
        absorbed_df=effects.rank if effects else np.zeros_like(rows),
        decomposition=decomposition,
        inflation=decomposition.inflation(decomposition.lengths**2),
        noise=decomposed.noise,
        refined_noise=decomposed.refined_noise,
        coefficients=DoubleDouble(decomposition.regression(np.array([RESPONSE]))[..., 0]),
        rss=decomposition.residual_norms[:, RESPONSE] ** 2,
        typical_response=np.full(len(rows), np.nan),
    )

    lacks_digits = _lacks_digits(solution, sums.raw_squares[:, RESPONSE])
    if is_small:
        lacks_digits |= shows_rounding(solution)
    to_refine = lacks_digits & ~failed
    if not to_refine.any():
        return solution
    return refine_solution(table, solution, to_refine)


def is_small_problem(problem: Problem, rows: Floats) -> bool:
    """Tell whether further passes over this many rows in each group take no noticeable time."""
    return bool(rows.sum() * problem.design.width <= _SMALL_PROBLEM_CELLS)


def sum_normal_equations(
    table: Table,
    problem: Problem,
    effects: "EffectStructure | None",
    others: Sequence[Accumulator] = (),
) -> CrossProducts:
    """Sum all that `least_squares` needs in one pass, which the accumulators in `others` share."""
    if effects:
        return effects.sum_equations(problem, others)
    return sum_cross_products(table, problem, others)


def _centre(problem: Problem, products: CrossProducts, failed: Bools) -> tuple[Problem, ColumnSums]:
    """Set the problem's shift, and return it with the sums of the shifted columns.

    The columns are centred only if an intercept or fixed effects make up for the shift.
    """
    design = problem.design
    squares_about_zero = products.squares_about_zero
    if design.formula.intercept or design.formula.fixed_effects:
        gram = products.gram
        raw_squares = products.raw_squares
        problem = problem._replace(shift=np.where(failed[:, None], 0, products.shift))
    else:
        gram = products.unshifted_gram(design.dense_indices)
        raw_squares = squares_about_zero

    if failed.any():
        gram = np.where(failed[:, None, None], 0, gram)
        raw_squares = np.where(failed[:, None], 0, raw_squares)
    sums = ColumnSums(
        gram=gram,
        raw_squares=raw_squares,
        input_noise=np.nan_to_num(INPUT_ROUNDING * np.sqrt(squares_about_zero)),
        active=design.active & ~failed[:, None],
    )
    return problem, sums


def _lacks_digits(solution: Solution, response_squares: Floats) -> Bools:
    """Flag the groups whose residuals or slopes need refinement to be accurate."""
    # Coefficient j is at most |y| times the norm of row j of inverse(R).
    row_norms = np.sqrt(sum_squares(solution.decomposition.inverse))
    largest_possible = row_norms * np.sqrt(response_squares)[:, None]
    is_tiny = np.abs(solution.coefficients.high) < TINY_COEFFICIENT * largest_possible
    nearly_exact = solution.rss < CANCELLED_SQUARES * response_squares
    return nearly_exact | solution.ill_conditioned | any_along(is_tiny[:, ALL_BUT_CONSTANT])


def refine_solution(
    table: Table, solution: Solution, groups: Bools, until: float = CONVERGED
) -> Solution:
    """Refine the coefficients and the RSS of some groups, with one pass for each step.

    A group is done when the next step would change its largest term by a fraction below `until`.
    """
    decomposition = solution.decomposition
    for _ in range(_MAX_REFINEMENT_STEPS):
        gradient = Gradient(solution.residual_coefficients)
        log_sums = GroupSums(len(groups), sum_log_responses)
        focused = solution.problem.focused(groups)
        run_matrix_pass(table, focused, [gradient, log_sums], _REFINEMENT_STAGE, extended=True)

        # Q'e is the part of the residuals that the columns can still explain.
        orthonormal_step = matvec(decomposition.inverse.swapaxes(1, 2), gradient.total.high)
        step = matvec(decomposition.inverse, orthonormal_step)
        rss = np.maximum(gradient.squares - sum_squares(orthonormal_step), 0)
        geometric_mean = np.exp(log_sums["logs"] / log_sums["count"])
        solution = solution._replace(
            coefficients=solution.coefficients + step,
            rss=np.where(groups, rss, solution.rss),
            typical_response=np.where(groups, geometric_mean, solution.typical_response),
            refined=True,
        )
        groups = groups & _needs_another_step(decomposition, solution.coefficients, step, until)
        if not groups.any():
            break
    return solution


def refine_inverse(
    table: Table, solution: Solution, targets: Sequence[Floats], groups: Bools
) -> list[DoubleDouble]:
    """Return inverse(Z'WZ) t for each (group, column) target t.

    The results of the chosen groups are refined to double-double, with one pass for each step.
    """
    decomposition = solution.decomposition
    results = [DoubleDouble(solve_normal(decomposition, target)) for target in targets]
    for _ in range(_MAX_REFINEMENT_STEPS):
        gradients = [Gradient(result) for result in results]
        focused = solution.problem.focused(groups)
        run_matrix_pass(table, focused, gradients, _REFINEMENT_STAGE, extended=True)

        unconverged = np.zeros_like(groups)
        for index, target in enumerate(targets):
            residual = target - gradients[index].total
            step = solve_normal(decomposition, residual.high) * groups[:, None]
            results[index] = results[index] + step
            unconverged |= _needs_another_step(
                decomposition, results[index], step, REFINED_ROUNDING
            )
        groups = groups & unconverged
        if not groups.any():
            break
    return results


def solve_normal(decomposition: Decomposition, target: Floats) -> Floats:
    """Solve the normal equations R'R c = t in doubles, for a (group, column) target t."""
    inverse = decomposition.inverse
    return matvec(inverse, matvec(inverse.swapaxes(1, 2), target))


def _needs_another_step(
    decomposition: Decomposition, current: DoubleDouble, step: Floats, until: float
) -> Bools:
    """Flag the groups whose next step could exceed the fraction `until` of the largest term.

    Each step is smaller than the last by a factor of about EPSILON times the variance inflation.
    """
    norms = decomposition.lengths
    inflation = np.maximum(decomposition.inflation(norms**2), 1)
    contraction = np.minimum(100 * EPSILON * inflation, 1)
    next_step = np.abs(step * norms).max(axis=1) * contraction
    largest_term = np.abs(current.high * norms).max(axis=1)
    unconverged: Bools = next_step > until * largest_term
    return unconverged


def sum_log_responses(rows: WorkingRows) -> tuple[Ints, dict[str, Floats]]:
    """Sum log |y| over a block's nonzero responses and count them, for their geometric mean."""
    magnitudes = np.abs(rows.observed)
    logs = np.log(magnitudes, where=magnitudes > 0, out=np.zeros_like(magnitudes))
    sums = {"logs": rows.segments.sum(logs), "count": rows.segments.sum(np.sign(magnitudes))}
    return rows.segments.ids, sums
