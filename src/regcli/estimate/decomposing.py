"""R, by the quickest method that leaves no doubt: Cholesky, then QR, then QR of remainders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.passes import run_matrix_pass
from regcli.design.coding import NamedBaseline
from regcli.design.problem import Problem
from regcli.design.slots import BESIDE_CONSTANT, CONSTANT, RESPONSE, Role
from regcli.numeric.arrays import Bools, Floats, Ints, any_each, diagonal
from regcli.numeric.tolerances import (
    CANCELLED_LENGTH,
    CANCELLED_SQUARES,
    SLIGHT_INFLATION,
    SUM_ROUNDING,
    WORN_LENGTH,
)
from regcli.sources.table import Table
from regcli.stats.decomposition import (
    Decomposition,
    from_cross_products,
    from_remainders,
    from_root,
)

if TYPE_CHECKING:
    from regcli.stats.absorption import Absorber


class Columns(NamedTuple):
    """What the first passes tell of the columns, by group and slot. A failed group has zeros."""

    gram: Floats
    summed: Floats  # its diagonal before centring and demeaning cancelled any of it
    input_noise: Floats  # how much of each length may be the input's rounding
    active: Bools


class Decomposed(NamedTuple):
    problem: Problem
    decomposition: Decomposition
    noise: Floats  # the input's rounding and the arithmetic's
    refined_noise: Floats  # what refinement leaves of that


def decompose(
    table: Table,
    problem: Problem,
    columns: Columns,
    *,
    rows: Floats,
    absorber: "Absorber | None",
    baselines: Sequence[NamedBaseline],
    careful: bool,
) -> Decomposed:
    """`careful` asks for QR wherever it would add a digit to Cholesky's."""
    lengths = np.nan_to_num(np.sqrt(columns.summed))
    demeaning = (absorber.rounding if absorber else 0) * lengths
    noise = columns.input_noise + np.maximum(SUM_ROUNDING * lengths, demeaning)
    cholesky, doubtful = from_cross_products(columns.gram, columns.summed, columns.active, noise)
    found = Decomposed(problem, cholesky, noise, columns.input_noise + demeaning)

    cancelled = (cholesky.remainder**2 < CANCELLED_SQUARES * columns.summed) & _asked_about(problem)
    could_gain = careful and ~(cholesky.inflation(columns.summed) <= SLIGHT_INFLATION)
    doubtful = (doubtful | any_each(cancelled) | could_gain) & (lengths[:, RESPONSE] > 0)
    if not doubtful.any():
        return found
    found = _by_qr(table, found, columns, rows, doubtful, baselines)
    unsure = _unsure(found, columns) & doubtful[:, None]
    # Refinement finds the response's remainder by itself, unless effects must be taken off again.
    if not (unsure if absorber else unsure[:, :RESPONSE]).any():
        return found
    return _by_remainders(table, found, columns.input_noise, absorber, unsure)


def _asked_about(problem: Problem) -> Bools:
    """The slots without a coefficient whose remainder matters.

    They are the response and, with no intercept, the constant: the terms may span it.
    """
    asked: Bools = problem.design.roles == Role.RESPONSE
    asked[CONSTANT] = problem.shift is None
    return asked


def _by_qr(
    table: Table,
    found: Decomposed,
    columns: Columns,
    rows: Floats,
    doubtful: Bools,
    baselines: Sequence[NamedBaseline],
) -> Decomposed:
    """One pass."""
    from regcli.accumulate.householder import Householder

    problem, groups = found.problem, np.flatnonzero(doubtful)
    householder = Householder(problem, columns.gram)
    run_matrix_pass(table, problem.focused(doubtful), [householder], "Factoring", expanded=True)
    root, noise, active = householder.root(groups), found.noise[groups], columns.active[groups]
    qr, left_out = from_root(root, active, noise, rows[groups]), np.zeros_like(columns.active)
    for baseline in baselines:
        # If one of a term's columns must go, and the named baseline can be the one, it is.
        active = active & ~left_out[groups]
        loses = any_each((active & ~qr.kept)[:, baseline.term_slots])
        if loses.any():
            trial = from_root(root, active & ~baseline.columns[groups], noise, rows[groups])
            same_span = np.flatnonzero(loses & (trial.kept.sum(axis=1) == qr.kept.sum(axis=1)))
            qr = qr.replaced(same_span, trial.of(same_span))
            left_out[groups[same_span]] |= baseline.columns[groups[same_span]]
    return found._replace(
        problem=problem._replace(design=problem.design.without(left_out)),
        decomposition=found.decomposition.replaced(groups, qr),
    )


def _unsure(found: Decomposed, columns: Columns) -> Bools:
    """The columns that QR left few digits of, unless the input's rounding explains what it left."""
    qr, design = found.decomposition, found.problem.design
    left = np.where(qr.kept, np.abs(diagonal(qr.coordinates)), qr.remainder)
    cancelled = left < np.where(qr.kept, WORN_LENGTH, CANCELLED_LENGTH) * np.sqrt(columns.summed)
    unsure = cancelled & (design.active | _asked_about(found.problem))
    slots = np.flatnonzero(any_each(unsure & ~qr.kept, 0) & (design.roles != Role.RESPONSE))
    explained = qr.remainder[:, slots] <= qr.rounding_left(slots, columns.input_noise)
    unsure[:, slots] &= qr.kept[:, slots] | ~explained
    return unsure


def _by_remainders(
    table: Table, found: Decomposed, noise: Floats, absorber: "Absorber | None", unsure: Bools
) -> Decomposed:
    """Work out those columns' remainders in double-double, and factor these in their place."""
    from regcli.accumulate.householder import remainder_triangles

    problem, qr = found.problem, found.decomposition
    lengths = np.nan_to_num(qr.lengths)
    if absorber:
        from regcli.estimate.absorbing import absorb_again

        problem = absorb_again(table, problem, absorber, lengths)
        noise = noise + absorber.refined_rounding * lengths
    doubtful, groups = any_each(unsure), np.flatnonzero(any_each(unsure))
    slots = np.flatnonzero(any_each(unsure, 0) | _asked_about(problem))
    recipes = _recipes(qr, slots)
    triangles = remainder_triangles(problem, slots, recipes)
    focused = problem.focused(doubtful)
    run_matrix_pass(table, focused, [triangles], "Factoring", extended=True, expanded=True)
    # A column that was dropped beyond doubt is not worked out anew, so it must not come back.
    candidates = qr.kept | (unsure & problem.design.active)
    precise = from_remainders(
        triangles.total[groups], recipes[groups], candidates[groups], noise[groups]
    )
    return Decomposed(
        problem,
        qr.replaced(groups, precise),
        noise=np.where(doubtful[:, None], noise + SUM_ROUNDING * lengths, found.noise),
        refined_noise=np.where(doubtful[:, None], noise, found.refined_noise),
    )


def _recipes(qr: Decomposition, slots: Ints) -> Floats:
    """(group, slot, column): each of these columns less its regression on the earlier kept ones."""
    width = qr.kept.shape[1]
    earlier = np.arange(width)[:, None] < slots
    earlier[BESIDE_CONSTANT, slots == CONSTANT] = True  # if it is asked about, on all of them
    recipes = np.tile(np.eye(width), (len(qr.kept), 1, 1))
    recipes[:, :, slots] -= qr.inverse @ (qr.coordinates[:, :, slots] * earlier)
    return recipes
