"""Maximum likelihood by Newton's method, in which each step is a least-squares fit.

At the present η, a row has a score s and a curvature c. The step fits the working response
η + s / c with the weights c (Nelder and Wedderburn). A step that lowers the likelihood is halved.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.design import Design, Evaluated
from regcli.design.model_frame import Failures
from regcli.design.passes import CellPart, CellSums, GroupSums, run_pass, sums_by_cell
from regcli.design.rows import UsedRows
from regcli.design.survey import count_rows
from regcli.errors import DataError
from regcli.hints import DESCRIBE, Message
from regcli.linalg.cross_products import CrossProducts
from regcli.linalg.least_squares import Solution, sum_normal_equations
from regcli.linalg.problem import Problem, WorkingResponse, WorkingRows, run_matrix_pass
from regcli.models.estimator import FitContext
from regcli.models.glm.families import Family
from regcli.models.glm.linear_predictor import LinearPredictor
from regcli.models.glm.null_model import NullModel
from regcli.models.glm.separation import fail_separated_groups
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.tolerances import (
    CANCELLING_TERMS,
    LIKELIHOOD_STEP,
    MAX_SUM_OF_SQUARES,
    MIN_CURVATURE,
    MIN_WEIGHT,
    PROFILE_STEP,
    SAFE_STEP,
    SAMPLE_STEP,
    STALLED_STEP,
    SUM_ROUNDING,
)

if TYPE_CHECKING:
    from regcli.linalg.cross_tables import Effect

_MOST_STEPS = 100
_PATIENCE = 5  # steps, after which slow progress suggests separation
_SAMPLE_BLOCKS = 4
_SAMPLE_ROWS = 150_000


class _AcceptedPoint(NamedTuple):
    predictor: LinearPredictor
    loss: Floats


class _Averages(NamedTuple):
    """The average response of each group, or of each level of a fixed effect."""

    values: Floats
    effect_key: str | None = None

    def of_rows(self, rows: UsedRows) -> Floats:
        if self.effect_key is None:
            return rows.segments.broadcast(self.values)
        return self.values.take(rows.codes(self.effect_key), mode="clip")


def maximise(
    context: FitContext, family: Family, null: NullModel, start: LinearPredictor | None = None
) -> Solution:
    """Maximise the likelihood.

    The solution's problem is made at the maximum, so that its residuals are the model's own.
    """
    iteration = _Iteration(context, family, null)
    start = start or _start_from_sample(context, family, null)
    solution, maximum = iteration.run(start, LIKELIHOOD_STEP)
    at_maximum = iteration.problem(maximum, expected=True)
    if family.uses_observed_curvature:  # the covariance is made of the expected one
        solution = context.least_squares(at_maximum)
    problem = solution.problem._replace(
        working_response=at_maximum.working_response, extended=at_maximum.extended
    )
    return solution._replace(problem=problem)


def approach_maximum(
    context: FitContext, family: Family, null: NullModel, start: LinearPredictor | None = None
) -> tuple[Problem, LinearPredictor]:
    """Return a problem whose rows have the η and μ of the maximum, and that maximum.

    This saves the last passes of `maximise`, which only the standard errors need.
    """
    iteration = _Iteration(context, family, null)
    _, maximum = iteration.run(start or _start_from_sample(context, family, null), PROFILE_STEP)
    return iteration.problem(maximum), maximum


def sum_loss(family: Family, rows: WorkingRows) -> tuple[Ints, dict[str, Floats]]:
    """Sum the weighted loss of a block's rows, by group."""
    assert rows.linear is not None
    loss = family.in_rows(rows.segments).loss(rows.observed, rows.linear)
    if rows.rows.weights is not None:
        loss = loss * rows.rows.weights
    return rows.segments.ids, {"loss": rows.segments.sum(loss)}


def _start_from_sample(
    context: FitContext, family: Family, null: NullModel
) -> LinearPredictor | None:
    """Fit a few of the blocks for a starting point, which saves a large fit half of its passes."""
    frame = context.frame
    if context.effects or frame.n_groups > 1 or frame.n_rows[0] < 4 * _SAMPLE_ROWS:
        return None
    table = frame.table.subsample(_SAMPLE_BLOCKS, _SAMPLE_ROWS)
    frame = frame._replace(table=table, counts=count_rows(table, frame.row_filter))
    if not frame.n_rows[0]:
        return None

    sample = context._replace(frame=frame, failures=Failures({}, 1))
    try:
        _, maximum = _Iteration(sample, family, null).run(None, SAMPLE_STEP)
    except DataError:  # a sample may be separated although the whole data is not
        return None
    return maximum


class _Iteration:
    """Newton's method for all groups at once. Each step takes one pass, unless it is halved."""

    def __init__(self, context: FitContext, family: Family, null: NullModel) -> None:
        self._context = context
        self._family = family
        self._failures = context.failures
        self._effects = context.effects.effects if context.effects else ()
        constant = LinearPredictor.constant(context.problem.design, null.constant)
        self._visited: Bools | None = None  # the groups that a pass visits, unless that is all
        self._null_point = _AcceptedPoint(constant, null.loss)

    def run(
        self, start: LinearPredictor | None, tolerance: float
    ) -> tuple[Solution, LinearPredictor]:
        """Iterate until the steps are within the tolerance. Return the last, and the maximum.

        Without a `start`, the first step is taken from each row's own response.
        """
        failures = self._failures
        accepted = self._null_point
        if start is None:
            proposed = self._predictor(self._context.least_squares(self._starting_problem()))
            # This step may well be worse than the null model, so any finite loss is accepted.
            accepted = accepted._replace(loss=np.full_like(accepted.loss, MAX_SUM_OF_SQUARES))
        else:
            proposed = start

        step_size = self._distance(proposed, accepted.predictor)
        highest_rank = np.zeros(len(accepted.loss))
        converged = np.zeros(len(accepted.loss), dtype=bool)
        for step_number in range(_MOST_STEPS):
            moving = ~(converged | failures.failed)
            self._narrow_passes(moving)
            accepted, products = self._halve_until_no_worse(proposed, accepted)
            solution = self._context.least_squares(self.problem(accepted.predictor), products)
            maximum = self._predictor(solution)
            previous_size = step_size
            step_size = self._distance(maximum, accepted.predictor)

            # A column is lost only if the weights of all the rows that it needs have vanished.
            rank = solution.decomposition.kept.sum(axis=1)
            failures.add(moving & (rank < highest_rank), _not_converged)
            highest_rank = np.maximum(highest_rank, rank)

            # Near a maximum each step is the square of the last. Under separation they stay alike.
            stalled = (step_size <= STALLED_STEP) & (step_size > previous_size / 2)
            converged |= moving & ((step_size <= tolerance) | stalled)
            converged |= self._converged_beside_far_rows(
                maximum, accepted.predictor, step_size, tolerance, among=moving & ~converged
            )
            slow = (step_size > previous_size / 4) & ~converged & ~failures.failed
            if step_number >= _PATIENCE and slow.any():
                directions = [maximum.minus(accepted.predictor), maximum]
                fail_separated_groups(self._context, self._family, directions, slow)
            if (converged | failures.failed).all():
                break
            # A group that has converged stays where it is, as it would if it were fitted alone.
            proposed = maximum.replaced(converged, accepted.predictor, self._effects)
        failures.add(~converged, _not_converged)

        if self._visited is not None:
            self._visited = None
            solution = self._context.least_squares(self.problem(accepted.predictor))
            maximum = self._predictor(solution)
        return solution, maximum

    def problem(self, predictor: LinearPredictor, expected: bool = False) -> Problem:
        """Return the least-squares problem of a step, with the expected or observed curvature."""
        products = self._context.products
        column_sizes = np.sqrt(products.squares_about_zero / products.weight[:, None])
        size_of_terms = np.nansum(np.abs(predictor.coefficients.high * column_sizes), axis=1)
        is_fitted = ~self._failures.failed if self._visited is None else self._visited
        problem = self._context.problem._replace(
            working_response=partial(_working_response_at, self._family, predictor, expected),
            extended=bool((size_of_terms[is_fitted] > CANCELLING_TERMS).any()),
        )
        return problem if self._visited is None else problem.focused(self._visited)

    def _narrow_passes(self, moving: Bools) -> None:
        """Visit only the groups that are still moving, once those have under half of the rows.

        The other groups then need one more pass at the end. Fixed effects are solved for all
        groups together, so they rule this out.
        """
        n_rows = self._context.frame.n_rows
        if not self._effects and 2 * n_rows[moving].sum() < n_rows.sum():
            self._visited = moving

    def _starting_problem(self) -> Problem:
        """Return the problem of a step from means that lie between each response and its average.

        With fixed effects, that is the average within the row's level of the largest effect. Levels
        can differ a thousandfold, and each step comes down from too high a start by only 1 in η.
        """
        problem = self._context.problem
        average = self._context.products.means[:, problem.design.observed_index]
        averages = _Averages(np.where(self._failures.failed, 0.5, average))
        if self._effects:
            largest = max(self._effects, key=lambda effect: effect.size)
            averages = _averages_by_level(self._context, largest, averages.values)
        return problem._replace(
            working_response=partial(_starting_working_response, self._family, averages)
        )

    def _predictor(self, solution: Solution) -> LinearPredictor:
        return LinearPredictor.from_solution(solution, self._failures.failed)

    def _halve_until_no_worse(
        self, proposed: LinearPredictor, accepted: _AcceptedPoint
    ) -> tuple[_AcceptedPoint, CrossProducts]:
        """Halve each group's step until it does not raise the loss. Each try takes one pass.

        The result is the new point, and the cross-products for the next step from there.
        """
        table = self._context.frame.table
        effects = self._context.effects
        while True:
            is_long = self._distance(proposed, accepted.predictor) > SAFE_STEP
            is_long &= ~self._failures.failed
            if not is_long.any():  # a short step is safe, so its loss is not worked out
                products = sum_normal_equations(table, self.problem(proposed), effects)
                return _AcceptedPoint(proposed, accepted.loss), products

            sums = GroupSums(len(is_long), partial(sum_loss, self._family))
            products = sum_normal_equations(table, self.problem(proposed), effects, [sums])
            highest_loss = accepted.loss + SUM_ROUNDING * np.abs(accepted.loss)
            is_worse = is_long & ~(sums["loss"] <= highest_loss)
            if not is_worse.any():
                return _AcceptedPoint(proposed, sums["loss"]), products

            step = proposed.minus(accepted.predictor)
            proposed = proposed.minus(step.scaled(is_worse / 2, self._effects))

    def _converged_beside_far_rows(
        self,
        proposed: LinearPredictor,
        previous: LinearPredictor,
        step_size: Floats,
        tolerance: float,
        among: Bools,
    ) -> Bools:
        """Return the groups in which no row's step exceeds the tolerance, relative to its η.

        A far-out row may have an η of 1e12, whose rounding alone keeps the step's size large.
        """
        if not (among & (step_size > STALLED_STEP)).any():
            return np.zeros_like(among)
        predictor_size = proposed.size(self._context.products, self._effects)
        candidates = among & (step_size <= tolerance * predictor_size)
        if not candidates.any():
            return candidates

        step = proposed.minus(previous)
        sums = GroupSums(len(among), partial(_count_moving_rows, proposed, step, tolerance))
        problem = self._context.problem.focused(candidates)
        run_matrix_pass(self._context.frame.table, problem, [sums], "Fitting")
        converged: Bools = candidates & (sums["rows"] == 0)
        return converged

    def _distance(self, first: LinearPredictor, second: LinearPredictor) -> Floats:
        size = first.minus(second).size(self._context.products, self._effects)
        return np.where(np.isfinite(size), size, np.nan)


def _averages_by_level(context: FitContext, effect: "Effect", of_groups: Floats) -> _Averages:
    """Average the response within each level. A level without a positive one gets its group's."""
    measure = partial(_sum_responses, context.problem.design, effect.key)
    sums = CellSums(effect.counts.shape, measure)
    run_pass(context.frame.table, context.frame.row_filter, [sums], "Fitting")
    means = sums.totals / effect.counts
    is_usable = (means > 0) & ~context.failures.failed[effect.group]
    return _Averages(np.where(is_usable, means, of_groups[effect.group]), effect.key)


def _sum_responses(design: Design, key: str, rows: UsedRows) -> CellPart:
    return sums_by_cell(rows.codes(key), design.response(rows))


def _count_moving_rows(
    predictor: LinearPredictor, step: LinearPredictor, tolerance: float, rows: WorkingRows
) -> tuple[Ints, dict[str, Floats]]:
    scale = np.maximum(np.abs(predictor.evaluate(rows.rows, rows.matrix)), 1)
    is_moving = np.abs(step.evaluate(rows.rows, rows.matrix)) > tolerance * scale
    return rows.segments.ids, {"rows": rows.segments.count_true(is_moving)}


def _working_response_at(
    family: Family, predictor: LinearPredictor, expected: bool, rows: UsedRows, evaluated: Evaluated
) -> WorkingResponse:
    linear = predictor.evaluate(rows, evaluated.matrix)
    return _working_response(family, rows, evaluated.response, linear, expected)


def _starting_working_response(
    family: Family, averages: _Averages, rows: UsedRows, evaluated: Evaluated
) -> WorkingResponse:
    mean = family.starting_mean(evaluated.response, averages.of_rows(rows))
    linear = family.link.linear_predictor(mean)
    return _working_response(family, rows, evaluated.response, linear, expected=True)


def _working_response(
    family: Family, rows: UsedRows, y: Floats, linear: Floats, expected: bool
) -> WorkingResponse:
    """Return the working response η + s / c and its weights c."""
    mean, score, curvature = family.in_rows(rows.segments).derivatives(y, linear, expected)
    # Far in a tail the curvature underflows before the score does, and s / c would be infinite.
    curvature = np.maximum(curvature, MIN_CURVATURE * np.abs(score) + MIN_WEIGHT)
    weights = curvature if rows.weights is None else curvature * rows.weights
    return WorkingResponse({RESPONSE: linear + score / curvature}, weights, linear, mean)


def _not_converged(group: int) -> DataError:
    return DataError(
        "The maximum likelihood estimation did not converge.",
        hint=Message("Look for extreme values with {}, or try a model with fewer terms.", DESCRIBE),
    )
