"""The model of a constant and the offsets alone, and the one that fits every row exactly."""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.design import Design
from regcli.design.passes import GroupSums, run_pass
from regcli.design.rows import UsedRows
from regcli.errors import DataError
from regcli.formula.terms import Variable
from regcli.models.estimator import FitContext
from regcli.models.glm.default_errors import BinomialData, flag_rows
from regcli.models.glm.families import Family
from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints
from regcli.numeric.tolerances import NEWTON_STEP
from regcli.sources.levels import number_label

_MOST_STEPS, _LONGEST_STEP = 100, 2.0


class NullModel(NamedTuple):
    """By group."""

    constant: Floats
    loss: Floats
    least_loss: Floats  # of the saturated model
    saturated: Floats  # its log-likelihood
    shares: Floats  # the rows with a binomial response that is neither 0 nor 1
    binomial: BinomialData  # of all groups together

    def deviance(self, loss: Floats) -> Floats:
        return np.maximum(2 * (loss - self.least_loss), 0)


def fit_null_model(start: FitContext, family: Family) -> NullModel:
    """One pass, which also checks the response. Offsets take a few more, by Newton's method."""
    frame, design, means = start.frame, start.problem.design, start.products.means
    average = means[:, design.observed_index]
    constant = np.nan_to_num(family.link.linear_predictor(average), posinf=0, neginf=0)
    constant -= means[:, design.offset_indices].sum(axis=1)
    has_constant = design.formula.spans_constant
    constant, found = constant * has_constant, dict[str, Floats]()
    for _ in range(_MOST_STEPS):
        sums = GroupSums(frame.groups, partial(_sums, family, design, constant, not found))
        run_pass(frame.table, frame.row_filter, [sums], "Fitting", CACHED_ROWS)
        found |= sums.totals
        start.failures.add(~((average > 0) & (average < family.highest)), partial(_flat, start))
        if not (has_constant and design.offset_indices):
            break
        step = np.where(start.failures.failed, 0, found["score"] / found["curvature"])
        if not (np.abs(step) > NEWTON_STEP).any():
            break
        constant = constant + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
    return NullModel(
        constant=constant,
        loss=found["loss"],
        least_loss=found["least_loss"],
        saturated=found["saturated"],
        shares=found.get("shares", np.zeros(frame.groups)),
        binomial=BinomialData.of(found),
    )


def _flat(start: FitContext, group: int) -> DataError:
    name = start.problem.design.formula.response.label
    return DataError(f"the response {name} is the same in all rows used")


def _sums(
    family: Family, design: Design, constant: Floats, is_first: bool, rows: UsedRows
) -> tuple[Ints, dict[str, Floats]]:
    segments, y = rows.segments, np.broadcast_to(design.response(rows), rows.size)
    weights = np.ones(1) if rows.weights is None else rows.weights
    linear = segments.broadcast(constant) + design.offset(rows)
    by_row = {"loss": weights * family.loss(y, linear)}
    if design.offset_indices:
        _, score, curvature = family.derivatives(y, linear, expected=False)
        by_row |= {"score": weights * score, "curvature": weights * curvature}
    if is_first:
        _require_in_range(family, design, rows, y)
        if family.has_trials:
            by_row |= flag_rows(y, rows.weights)
        by_row["least_loss"] = weights * family.least_loss(y)
        by_row["saturated"] = family.saturated_log_likelihood(y, weights)
    return segments.ids, {
        name: segments.sum(np.broadcast_to(own, rows.size)) for name, own in by_row.items()
    }


def _require_in_range(family: Family, design: Design, rows: UsedRows, y: Floats) -> None:
    outside = ~family.is_valid(y)
    if outside.any():
        row, response = int(outside.argmax()), design.formula.response
        hint = _binomial_hint(response, y) if family.has_trials else None
        raise DataError(
            f"the response {response.label} is {y[row]:g}, but --family {family.name} takes "
            f"{family.valid_responses}",
            place=rows.place(row),
            hint=hint,
        )


def _binomial_hint(response: Variable, values: Floats) -> str:
    """Suggest how to turn a response with these values into 0 and 1, or into a share."""
    name = response.key if response.column else f"({response.key})"
    distinct = np.unique(values)
    if len(distinct) == 2:
        lower, higher = (f"I({name} == {number_label(value)})" for value in distinct.tolist())
        return f"Choose the value that counts as 1: write the response as {lower} or {higher}."
    return (
        f"For successes out of n trials, write I({name}/n) and add --weights n.\n"
        f"For a percentage, write I({name}/100). For a count, use --family poisson.\n"
        f"For whether it exceeds some threshold T, write I({name} > T)."
    )
