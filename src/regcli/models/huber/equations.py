"""Solve Huber's estimating equations for the coefficients b and the scale s, in all groups at once.

    Σ √w x clip(r, -k s, k s) = 0,   s = median |r| / 0.6745,   where r = √w (y - x'b)

Reweighted least squares has the same solution, but gains less than one digit in each pass. Here a
pass takes a Newton step in b, and a secant step in s. The equations are linear between the points
where a row crosses the cutoff k s, so the last steps are exact.

The steps are taken in the orthonormal basis of the least-squares fit. There the curvature is the
share of the information that lies in the rows within the cutoff, so it is between 0 and 1.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE
from regcli.design.passes import GroupSums, run_pass
from regcli.errors import DataError
from regcli.hints import Flag, Message
from regcli.linalg.least_squares import Solution, sum_log_responses
from regcli.linalg.problem import Residuals
from regcli.models.estimator import FitContext
from regcli.models.huber.medians import AbsoluteResiduals, Medians
from regcli.numeric.arrays import Bools, Floats, Ints, identity_outside, matvec, sum_squares
from regcli.numeric.tolerances import (
    AT_CUTOFF,
    CANCELLING_TERMS,
    FLAT_CURVATURE,
    HUBER_STEP,
    ZERO_SCALE,
)

TUNING_CONSTANT = 1.345  # k, which gives 95% of the efficiency of least squares for normal errors
_NORMAL_MAD = 0.6745  # in standard deviations, as MASS rounds it
_MOST_STEPS = 500
_FIRST_CURVATURE_FLOOR = 0.25
# The gain is the secant step in s, relative to the plain step. Each oscillation halves its limit.
_MOST_GAIN = 16
_LEAST_GAIN = 0.5
_LONGEST_LEAP = 1.25


class Root(NamedTuple):
    """The solution of the equations in each group."""

    solution: Solution  # the least-squares fit, with Huber's coefficients in place of its own
    scale: Floats  # zero for an exact fit
    n_downweighted: Floats
    is_unique: Bools


def solve_equations(context: FitContext, start: Solution) -> Root:
    """Iterate from the least-squares fit. A group without a solution is added to the failures."""
    failures = context.failures
    iteration = _Iteration(context, start)
    for step_number in range(_MOST_STEPS):
        if not iteration.pending.any():
            break
        iteration.advance(step_number)
    failures.add(iteration.pending, _not_converged)
    return iteration.root


def cancels_to_residuals(solution: Solution, term_norms: Floats, scale: Floats) -> Bools:
    """Flag the groups whose (group, column) terms are so large that doubles lose the residuals."""
    size_of_terms = term_norms.sum(axis=1) / np.sqrt(solution.rows)
    cancels: Bools = (size_of_terms > CANCELLING_TERMS * scale) & (scale > 0)
    return cancels


class _Measured(NamedTuple):
    """The equations at the present coefficients and cutoff, in the orthonormal basis."""

    curvatures: Floats  # (group, direction), in increasing order
    directions: Floats  # (group, column, direction)
    inner_scores: Floats  # (group, column): Σ √w x r over the rows within the cutoff
    outer_signs: Floats  # (group, column): Σ √w x sign(r) over the other rows
    n_outside: Floats
    medians: Medians

    def scores(self, scale: Floats) -> Floats:
        """Return the left side of the equations at some scale, if no row crosses the cutoff."""
        return self.inner_scores + TUNING_CONSTANT * scale[:, None] * self.outer_signs


class _Iteration:
    """The present estimates, and what the next step needs to know of the last one."""

    def __init__(self, context: FitContext, start: Solution) -> None:
        self._context = context
        n_groups = len(start.rows)
        self.pending = ~context.failures.failed & ~start.fits_exactly(start.rss)
        self.root = Root(
            solution=start,
            scale=np.where(self.pending, np.sqrt(start.rss / start.rows), 0),
            n_downweighted=np.zeros(n_groups),
            is_unique=np.ones(n_groups, dtype=bool),
        )
        self._brackets = np.full((n_groups, 2), np.nan)
        self._smallest_scale = np.zeros(n_groups)
        self._curvature_floor = np.full(n_groups, _FIRST_CURVATURE_FLOOR)
        self._has_overshot = np.zeros(n_groups, dtype=bool)
        self._last_step = np.zeros(start.active.shape)
        self._last_slope = np.zeros(n_groups)  # the scores along that step, where it began
        self._most_gain = np.full(n_groups, float(_MOST_GAIN))
        self._last_scale = np.full(n_groups, np.nan)
        self._last_target = np.full(n_groups, np.nan)

    def advance(self, step_number: int) -> None:
        """Make one pass, and take a step in each group that has not converged."""
        measured = self._measure(step_number)
        scale = self.root.scale
        target = measured.medians.values / _NORMAL_MAD
        self._brackets = measured.medians.brackets
        self.root.n_downweighted[self.pending] = measured.n_outside[self.pending]
        self.root.is_unique[self.pending] = measured.curvatures[self.pending, 0] > FLAT_CURVATURE

        is_zero = measured.medians.is_exact & (target <= self._smallest_scale)
        self._context.failures.add(is_zero, _zero_scale)
        imbalance = np.sqrt(sum_squares(measured.scores(scale)) / self.root.solution.rows)
        error = np.maximum(imbalance, np.abs(target - scale))
        converged = measured.medians.is_exact & (error <= HUBER_STEP * scale)
        self.pending &= ~converged & ~is_zero

        new_scale = np.maximum(self._secant_step(target), self._smallest_scale)
        new_scale = np.where(self.pending, new_scale, scale)
        step = self._newton_step(measured, new_scale)
        self.root = self.root._replace(solution=_moved(self.root.solution, step), scale=new_scale)

    def _measure(self, step_number: int) -> _Measured:
        solution, scale = self.root.solution, self.root.scale
        decomposition = solution.decomposition
        term_norms = np.abs(solution.coefficients.high) * decomposition.lengths
        needs_digits = cancels_to_residuals(solution, term_norms, scale) & self.pending
        maker = solution.residual_maker(leverage=False)._replace(extended=bool(needs_digits.any()))

        sums = GroupSums(len(scale), partial(_sum_equations, TUNING_CONSTANT * scale))
        absolute = AbsoluteResiduals(solution.rows, self._brackets, step_number)
        log_sums = GroupSums(len(scale), _sum_log_responses)
        run_pass(
            self._context.frame.table,
            solution.problem.focused(self.pending).row_filter,
            [sums, absolute] if step_number else [sums, absolute, log_sums],
            "Fitting",
            solution.problem.max_block_rows(maker.ill_conditioned),
            maker.residuals_of,
        )
        if not step_number:
            log_root_weight = self._context.products.log_weights / solution.rows / 2
            log_response = np.nan_to_num(log_sums["logs"] / log_sums["count"])
            self._smallest_scale = ZERO_SCALE * np.exp(log_response + log_root_weight)

        # An ill-conditioned fit has already converted each row.
        pending = self.pending
        kept = decomposition.kept[pending]
        if maker.ill_conditioned:
            basis = np.eye(kept.shape[1]) * kept[:, None]
        else:
            basis = decomposition.inverse[pending]
        transposed = basis.swapaxes(1, 2)

        # The last steps are for only a few groups, so the others' matrices are left alone.
        curvature = identity_outside(transposed @ sums["curvature"][pending] @ basis, kept)
        curvatures = np.ones(solution.active.shape)
        directions = np.zeros(decomposition.inverse.shape)
        curvatures[pending], directions[pending] = np.linalg.eigh(curvature)
        inner_scores, outer_signs = np.zeros_like(curvatures), np.zeros_like(curvatures)
        inner_scores[pending] = matvec(transposed, sums["inner_scores"][pending])
        outer_signs[pending] = matvec(transposed, sums["outer_signs"][pending])
        return _Measured(
            curvatures,
            directions,
            inner_scores,
            outer_signs,
            n_outside=sums["n_outside"],
            medians=absolute.medians(),
        )

    def _secant_step(self, target: Floats) -> Floats:
        """Return the scale that would equal its `target`, the scale from the median residual."""
        scale = self.root.scale
        gap = target - scale
        last_gap = self._last_target - self._last_scale
        oscillates = gap / last_gap < -0.5
        self._most_gain = np.maximum(self._most_gain / np.where(oscillates, 2, 1), _LEAST_GAIN)

        slope = np.nan_to_num((target - self._last_target) / (scale - self._last_scale))
        # Until the first step, the coefficients do not belong to the scale.
        self._last_scale = np.where(self._last_slope > 0, scale, np.nan)
        self._last_target = target

        gain = np.minimum(1 / np.clip(1 - slope, 1 / _MOST_GAIN, 2), self._most_gain)
        # A long leap could pass over a solution, and end at another one than rlm does.
        lowest, highest = target / _LONGEST_LEAP, target * _LONGEST_LEAP
        new_scale: Floats = np.clip(scale + gain * gap, lowest, highest)
        return new_scale

    def _newton_step(self, measured: _Measured, new_scale: Floats) -> Floats:
        """Return the step in the orthonormal coefficients.

        The curvature is zero along a direction in which every row is beyond the cutoff. So it has
        a floor, which lets the steps double until one overshoots, and then grow more slowly. A
        floor of 1 never overshoots.
        """
        slope = np.einsum("gi,gi->g", measured.scores(self.root.scale), self._last_step)
        overshot = slope < -self._last_slope / 2
        floor = np.minimum(self._curvature_floor * np.where(overshot, 4, 1), 1)
        curvatures = np.maximum(measured.curvatures, floor[:, None])
        self._has_overshot |= overshot
        growth = np.where(self._has_overshot, 1.2, 2)
        self._curvature_floor = np.maximum(curvatures[:, 0] / growth, FLAT_CURVATURE)

        scores = np.where(self.pending[:, None], measured.scores(new_scale), 0)
        along_directions = matvec(measured.directions.swapaxes(1, 2), scores)
        self._last_step = matvec(measured.directions, along_directions / curvatures)
        self._last_slope = np.einsum("gi,gi->g", scores, self._last_step)
        return self._last_step


def _moved(solution: Solution, orthonormal_step: Floats) -> Solution:
    """Take a step, and centre the response at the new fit, since an outlier distorts its mean."""
    coefficients = solution.coefficients + matvec(solution.decomposition.inverse, orthonormal_step)
    if solution.problem.shift is None:
        return solution._replace(coefficients=coefficients)
    shift = solution.shift.copy()
    shift[:, RESPONSE] += coefficients.high[:, CONSTANT]
    constant = coefficients[:, CONSTANT] + solution.shift[:, RESPONSE]
    coefficients[:, CONSTANT] = constant - shift[:, RESPONSE]
    problem = solution.problem._replace(shift=shift)
    return solution._replace(problem=problem, coefficients=coefficients)


def _sum_equations(cutoffs: Floats, residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    segments = residuals.segments
    pearson = residuals.pearson
    # A row at the cutoff marks the end of a flat range, which is seen only if it counts as outside.
    is_inside = np.abs(pearson) <= segments.broadcast(cutoffs * (1 - AT_CUTOFF))
    root_weights = residuals.working.root_weights
    if root_weights is None:
        root_weights = np.ones(1)
    inner_weights = root_weights * is_inside
    predictors = residuals.score_regressors
    return segments.ids, {
        "curvature": predictors.scaled(inner_weights).gram(),
        "inner_scores": predictors.transpose_times(pearson * inner_weights),
        "outer_signs": predictors.transpose_times(
            np.copysign(root_weights - inner_weights, pearson)
        ),
        "n_outside": segments.sizes - segments.count_true(is_inside),
    }


def _sum_log_responses(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    return sum_log_responses(residuals.working)


def _zero_scale(group: int) -> DataError:
    return DataError(
        "More than half of the rows are fitted exactly, so the median absolute residual is zero. "
        "Huber regression then has no scale by which to judge the other rows.",
        hint=Message(
            "This happens when most responses are equal, or when there are few rows for each "
            "coefficient. Use fewer terms, or least squares. For a 0/1 response use {}, and for "
            "counts use {}.",
            Flag("--family", "logit"),
            Flag("--family", "poisson"),
        ),
    )


def _not_converged(group: int) -> DataError:
    return DataError(
        f"The Huber regression did not converge in {_MOST_STEPS} steps. The likely cause is that "
        "there are few rows for each coefficient, or that very many rows are outliers.",
        hint=Message("Use fewer terms, or median regression: {}", Flag("--quantile", "0.5")),
    )
