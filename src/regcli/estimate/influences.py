"""Robust variances that the meat has lost, summed again from each row's influence.

Beside one huge residual, a coefficient that this row cannot move has a variance far below the
rounding of the meat. Its influences, a'x times the residual, leave that row out before any square
is taken. They are worked out in doubles, and in double-double if that leaves doubt too.
"""

from functools import partial

import numpy as np

from regcli.accumulate.influences import Influences, influence_sizes
from regcli.accumulate.passes import run_pass
from regcli.accumulate.residuals import Fitted
from regcli.accumulate.sums import GroupSums
from regcli.errors import DataError
from regcli.estimate.failures import Failures
from regcli.estimate.refining import refine_inverse, solve_normal
from regcli.estimate.sandwich import Sandwich
from regcli.numeric.arrays import Bools, Floats, Ints, any_each, diagonal, outer, squares
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import (
    CHOLESKY_INFLATION,
    EPSILON,
    REFINED_ROUNDING,
    SANDWICH_ERROR,
    SUM_ROUNDING,
    VISIBLE_RESIDUAL,
    ZERO_SANDWICH,
)
from regcli.stats.covariance import Covariance, orthonormal
from regcli.stats.estimates import Fit


def lost_variances(fit: Fit, covariance: Covariance, largest: Floats) -> Bools:
    """(group, slot): the coefficients whose variance may be off by more than SANDWICH_ERROR."""
    assert covariance.meat is not None
    reach = squares(fit.root)
    variances = np.einsum("gij,gij->gi", fit.root @ covariance.meat, fit.root) / reach
    in_the_meat = EPSILON * largest[:, None] > SANDWICH_ERROR * np.abs(variances)
    in_the_rows = EPSILON * np.sqrt(fit.solution.inflation) > SANDWICH_ERROR
    lost: Bools = (in_the_meat | in_the_rows[:, None]) & (reach > 0) & ~fit.exact[:, None]
    return lost


def from_influences(
    sandwich: Sandwich,
    fit: Fit,
    fitted: Fitted,
    coarse: Covariance,
    largest: Floats,
    lost: Bools,
    failures: Failures,
) -> Covariance:
    """The fit must be refined."""
    groups, slots = any_each(lost), np.flatnonzero(any_each(lost, 0))
    lost, table, width = lost[:, slots], sandwich.table, fit.kept.shape[1]
    reach = np.sqrt(squares(fit.root[:, slots]))
    reported = fit.as_reported(np.broadcast_to(np.eye(width), fit.decomposition.inverse.shape))
    targets = np.where(lost[..., None], reported[:, slots] / reach[..., None], 0).swapaxes(0, 1)

    columns = [DoubleDouble(solve_normal(fit.decomposition, target)) for target in targets]
    extended = np.zeros(len(slots), dtype=bool)
    while True:
        meat, sizes = _gather(sandwich, fit, fitted, columns, extended, groups)
        errors, scores = np.sqrt(np.abs(diagonal(meat)[:, width:])), np.sqrt(sizes["scores"])
        ours = _our_rounding(fit, fitted.scale, largest, extended)
        doubtful = lost & (ours > SANDWICH_ERROR * np.maximum(errors, ZERO_SANDWICH * scores))
        if extended.any() or not doubtful.any():
            break
        extended = any_each(doubtful, 0)
        refined = refine_inverse(
            table, fitted.problem, fit.decomposition, list(targets[extended]), groups
        )
        for number, column in zip(np.flatnonzero(extended), refined, strict=True):
            columns[number] = column

    # A coefficient that the scores cannot move has an error of zero, not of rounding.
    zero = errors <= ours + SUM_ROUNDING * scores + np.sqrt(sizes["rounding"])
    typical = fit.solution.typical / fitted.scale
    failures.add(
        any_each(doubtful & zero & (ours > VISIBLE_RESIDUAL * typical[:, None])), _too_uneven
    )
    stretch = np.where(lost & ~zero, np.sqrt(largest)[:, None] / errors, 0)
    return _joined(fit, coarse, meat, slots, lost, reach, stretch)


def _gather(
    sandwich: Sandwich,
    fit: Fit,
    fitted: Fitted,
    columns: list[DoubleDouble],
    extended: Bools,
    groups: Bools,
) -> tuple[Floats, GroupSums]:
    problem, scores = fitted.problem.focused(groups), sandwich.widened(len(columns))
    sizes = GroupSums(len(groups), partial(influence_sizes, fit.solution.typical))
    prepare = partial(Influences, fitted, columns, extended)
    most_rows = problem.most_rows(expanded=True) // 2
    accumulators = [*scores.accumulators, sizes]
    run_pass(sandwich.table, problem.sample, accumulators, "Refining", most_rows, prepare)
    return scores.meat(fit).total, sizes


def _our_rounding(fit: Fit, scale: Floats, largest: Floats, extended: Bools) -> Floats:
    """How far the arithmetic may move a standard error, in units of a classical one."""
    inflation = np.maximum(fit.solution.inflation, 1)
    condition = np.maximum(np.minimum(inflation, CHOLESKY_INFLATION), np.sqrt(inflation))
    precision = np.where(
        extended[:, None], REFINED_ROUNDING * np.sqrt(inflation), EPSILON * condition
    )
    residuals = REFINED_ROUNDING * np.sqrt(fit.totals.centred[:, -1] / fit.totals.weight) / scale
    rounding: Floats = (precision * np.sqrt(largest) + residuals).T
    return rounding


def _joined(
    fit: Fit,
    coarse: Covariance,
    summed: Floats,
    slots: Ints,
    lost: Bools,
    reach: Floats,
    stretch: Floats,
) -> Covariance:
    """The influences as further scores, each stretched to the size of the largest."""
    assert coarse.meat is not None
    width, added = fit.kept.shape[1], fit.kept.shape[1] + np.arange(len(slots))
    stretches = np.c_[np.ones(fit.kept.shape), stretch]
    meat = summed * outer(stretches, stretches)
    meat[:, :width, :width] = np.where(
        any_each(lost)[:, None, None], orthonormal(fit, meat[:, :width, :width]), coarse.meat
    )
    if not fit.solution.ill_conditioned.any():
        meat[:, :width, width:] = fit.decomposition.inverse.swapaxes(1, 2) @ meat[:, :width, width:]
        meat[:, width:, :width] = meat[:, :width, width:].swapaxes(1, 2)

    padding = ((0, 0), (0, 0), (0, len(slots)))
    bread = np.pad(coarse.bread, padding)
    bread[:, slots] *= ~lost[..., None]
    bread[:, slots, added] = np.where(lost, reach / np.where(stretch > 0, stretch, 1), 0)
    # Predictions can rest on these rows only where adding them up does not cancel.
    offsets = np.abs(fit.solution.shift) * np.sqrt(squares(fit.decomposition.inverse))
    offsets = (offsets**2).sum(axis=1) * fit.totals.weight
    mild = (np.maximum(offsets, fit.solution.inflation) < CHOLESKY_INFLATION)[:, None, None]
    shifted = np.where(mild, fit.shifted(bread), np.pad(coarse.shifted_bread, padding))
    return Covariance(bread, shifted, meat, coarse.scale, coarse.df, orthonormal=coarse)


def _too_uneven(group: int) -> DataError:
    return DataError(
        "the response spans too many orders of magnitude for its robust errors to be worked out",
        hint="If its extreme value marks a gap, name it with --na. `regress describe` shows it.",
    )
