"""Maximum likelihood by Newton's method, in which each step is a least-squares fit.

At the present η, a row has a score s and a curvature c. The step fits the working response
η + s / c with the weights c (Nelder and Wedderburn). A step that lowers the likelihood is halved.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.design import Evaluated
from regcli.design.model_frame import Failures
from regcli.design.passes import GroupSums
from regcli.design.rows import UsedRows
from regcli.design.survey import count_rows
from regcli.errors import DataError
from regcli.linalg.cross_products import CrossProducts, sum_cross_products
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import Problem, WorkingResponse, WorkingRows, run_matrix_pass
from regcli.models.estimator import FitContext
from regcli.models.glm.families import Family
from regcli.models.glm.linear_predictor import LinearPredictor
from regcli.models.glm.null_model import NullModel
from regcli.models.glm.separation import refuse_separation
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.tolerances import (
    CANCELLING_TERMS,
    LEAST_CURVATURE,
    LIKELIHOOD_STEP,
    SAFE_STEP,
    SAMPLE_STEP,
    SQUARABLE,
    STALLED_STEP,
    SUM_ROUNDING,
    TINIEST_WEIGHT,
)

_MOST_STEPS = 100
_PATIENCE = 5  # steps, after which slow progress suggests separation
_SAMPLE_BLOCKS, _SAMPLE_ROWS = 4, 150_000


class _Point(NamedTuple):
    """The last one that was accepted."""

    at: LinearPredictor
    loss: Floats


def maximise(start: FitContext, family: Family, null: NullModel) -> Solution:
    """Its problem is made at the maximum, so its residuals are the model's own."""
    iteration = _Iteration(start, family, null)
    solution, at = iteration.run(_from_a_sample(start, family, null), LIKELIHOOD_STEP)
    if family.uses_observed_curvature:
        solution = start.step(iteration.problem(at, expected=True))
    at_maximum = iteration.problem(at, expected=True)
    problem = solution.problem._replace(
        working_response=at_maximum.working_response, extended=at_maximum.extended
    )
    return solution._replace(problem=problem)


def loss_of(family: Family, rows: WorkingRows) -> tuple[Ints, dict[str, Floats]]:
    assert rows.linear is not None
    loss, weights = family.loss(rows.observed, rows.linear), rows.rows.weights
    total = rows.segments.sum(loss if weights is None else loss * weights)
    return rows.segments.ids, {"loss": total}


def _from_a_sample(start: FitContext, family: Family, null: NullModel) -> LinearPredictor | None:
    """A start from some of the blocks, which spares a large fit half of its passes."""
    frame = start.frame
    if start.effects or frame.groups > 1 or frame.rows[0] < 4 * _SAMPLE_ROWS:
        return None
    table = frame.table.thinned(_SAMPLE_BLOCKS, _SAMPLE_ROWS)
    frame = frame._replace(table=table, counts=count_rows(table, frame.row_filter))
    if not frame.rows[0]:
        return None
    sample = start._replace(frame=frame, failures=Failures({}, 1))
    try:
        return _Iteration(sample, family, null).run(None, SAMPLE_STEP)[1]
    except DataError:  # a sample may be separated where all the rows are not
        return None


class _Iteration:
    def __init__(self, start: FitContext, family: Family, null: NullModel) -> None:
        self._start, self._family, self._failures = start, family, start.failures
        self._effects = start.effects.effects if start.effects else ()
        self._null = _Point(
            LinearPredictor.constant(start.problem.design, null.constant), null.loss
        )

    def run(self, at: LinearPredictor | None, tolerance: float) -> tuple[Solution, LinearPredictor]:
        """From a given point, or else from each row's own response."""
        last, failures = self._null, self._failures
        if at is None:  # that first step may well be worse than the null model, if it is finite
            at = LinearPredictor.of(self._start.step(self._guessed()), failures.failed)
            last = last._replace(loss=np.full_like(last.loss, SQUARABLE))
        size, rank = self._distance(at, last.at), np.zeros(len(last.loss))
        for step in range(_MOST_STEPS):
            last, products = self._no_worse(at, last)
            solution = self._start.step(self.problem(last.at), products)
            at = LinearPredictor.of(solution, failures.failed)
            before, size = size, self._distance(at, last.at)
            kept = solution.decomposition.kept.sum(axis=1)
            # A column is lost only if the weights of all the rows that it needs have vanished.
            failures.add(kept < rank, _not_converged)
            rank = np.maximum(rank, kept)
            # Near a maximum each step is the square of the last. Under separation they stay alike.
            stalled = (size <= STALLED_STEP) & (size > before / 2)
            done = (size <= tolerance) | stalled
            done |= self._settled_beside_far_rows(at, last.at, size, tolerance, ~done)
            slow = (size > before / 4) & ~done & ~failures.failed
            if step >= _PATIENCE and slow.any():
                refuse_separation(self._start, self._family, [at.minus(last.at), at], slow)
            if (done | failures.failed).all():
                break
        failures.add(~done, _not_converged)
        return solution, at

    def problem(self, at: LinearPredictor, expected: bool = False) -> Problem:
        products = self._start.products
        sizes = np.sqrt(products.about_zero / products.weight[:, None])
        cancels = np.nansum(np.abs(at.coefficients.high * sizes), axis=1) > CANCELLING_TERMS
        rework = partial(_at_point, self._family, at, expected)
        return self._start.problem._replace(working_response=rework, extended=bool(cancels.any()))

    def _guessed(self) -> Problem:
        average = self._start.products.means[:, self._start.problem.design.observed_index]
        average = np.where(self._failures.failed, 0.5, average)
        return self._start.problem._replace(
            working_response=partial(_at_guess, self._family, average)
        )

    def _no_worse(self, at: LinearPredictor, last: _Point) -> tuple[_Point, CrossProducts]:
        """Halve each group's step until it is. One pass for each try."""
        table = self._start.frame.table
        while (far := (self._distance(at, last.at) > SAFE_STEP) & ~self._failures.failed).any():
            sums = GroupSums(len(far), partial(loss_of, self._family))
            products = sum_cross_products(table, self.problem(at), [sums])
            worse = far & ~(sums["loss"] <= last.loss + SUM_ROUNDING * np.abs(last.loss))
            if not worse.any():
                return _Point(at, sums["loss"]), products
            at = at.minus(at.minus(last.at).scaled(worse / 2, self._effects))
        return _Point(at, last.loss), sum_cross_products(table, self.problem(at))

    def _settled_beside_far_rows(
        self,
        at: LinearPredictor,
        last: LinearPredictor,
        size: Floats,
        tolerance: float,
        among: Bools,
    ) -> Bools:
        """Return the groups in which no row's step exceeds the tolerance, relative to its η.

        A far-out row may have an η of 1e12, whose rounding alone keeps the step's size large.
        """
        if not (among & (size > STALLED_STEP)).any():
            return np.zeros_like(among)
        candidates = among & (size <= tolerance * at.size(self._start.products, self._effects))
        if not candidates.any():
            return candidates
        sums = GroupSums(len(among), partial(_count_unsettled, at, at.minus(last), tolerance))
        problem = self._start.problem.focused(candidates)
        run_matrix_pass(self._start.frame.table, problem, [sums], "Fitting")
        settled: Bools = candidates & (sums["rows"] == 0)
        return settled

    def _distance(self, at: LinearPredictor, other: LinearPredictor) -> Floats:
        size = at.minus(other).size(self._start.products, self._effects)
        return np.where(np.isfinite(size), size, np.nan)


def _count_unsettled(
    at: LinearPredictor, step: LinearPredictor, tolerance: float, rows: WorkingRows
) -> tuple[Ints, dict[str, Floats]]:
    scale = np.maximum(np.abs(at.on(rows.rows, rows.matrix)), 1)
    unsettled = np.abs(step.on(rows.rows, rows.matrix)) > tolerance * scale
    return rows.segments.ids, {"rows": rows.segments.tally(unsettled)}


def _at_point(
    family: Family, at: LinearPredictor, expected: bool, rows: UsedRows, evaluated: Evaluated
) -> WorkingResponse:
    return _working(family, rows, evaluated.response, at.on(rows, evaluated.matrix), expected)


def _at_guess(
    family: Family, average: Floats, rows: UsedRows, evaluated: Evaluated
) -> WorkingResponse:
    guess = family.starting_mean(evaluated.response, rows.segments.broadcast(average))
    return _working(
        family, rows, evaluated.response, family.link.linear_predictor(guess), expected=True
    )


def _working(
    family: Family, rows: UsedRows, y: Floats, linear: Floats, expected: bool
) -> WorkingResponse:
    mean, score, curvature = family.derivatives(y, linear, expected)
    curvature = np.maximum(curvature, LEAST_CURVATURE * np.abs(score) + TINIEST_WEIGHT)
    weights = curvature if rows.weights is None else curvature * rows.weights
    return WorkingResponse({RESPONSE: linear + score / curvature}, weights, linear, mean)


def _not_converged(group: int) -> DataError:
    return DataError(
        "the likelihood did not converge to a maximum",
        hint="Look for extreme values with `regress describe`, or try fewer terms.",
    )
