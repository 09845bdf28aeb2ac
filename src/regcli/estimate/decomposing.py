"""R, by the quickest method that leaves no doubt: Cholesky, then QR, then QR of remainders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.householder import Householder, remainder_triangles
from regcli.accumulate.passes import gather
from regcli.design.coding import NamedBaseline
from regcli.design.problem import Problem
from regcli.estimate.absorbing import absorb_again
from regcli.numeric.arrays import Bools, Floats, Ints, any_each, diagonal
from regcli.numeric.tolerances import CANCELLED_LENGTH, CANCELLED_SQUARES, SUM_ROUNDING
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
    """What the first passes tell of the columns, by group and slot."""

    gram: Floats
    summed: Floats  # its diagonal before centring and demeaning cancelled any of it
    input_noise: Floats  # how much of each length may be the input's rounding
    active: Bools
    rows: Floats


class Decomposed(NamedTuple):
    problem: Problem
    decomposition: Decomposition
    active: Bools
    noise: Floats  # the input's rounding and the arithmetic's
    refined_noise: Floats  # what refinement leaves of that


def decompose(
    table: Table,
    problem: Problem,
    columns: Columns,
    absorber: "Absorber | None",
    careful: bool,
    baselines: Sequence[NamedBaseline],
) -> Decomposed:
    """`careful` asks for QR even where Cholesky would do."""
    lengths = np.sqrt(columns.summed)
    demeaning = np.nan_to_num(absorber.rounding * lengths) if absorber else np.zeros_like(lengths)
    noise = columns.input_noise + np.maximum(np.nan_to_num(SUM_ROUNDING * lengths), demeaning)
    decomposition, doubtful = from_cross_products(
        columns.gram, columns.summed, columns.active, noise
    )
    found = Decomposed(
        problem, decomposition, columns.active, noise, columns.input_noise + demeaning
    )

    cancelled = any_each(
        (decomposition.remainder**2 < CANCELLED_SQUARES * columns.summed) & _asked(found)
    )
    doubtful = (doubtful | cancelled | careful) & (columns.summed[:, -1] > 0)
    if not doubtful.any():
        return found
    found = _by_qr(table, found, columns, doubtful, baselines)
    unsure = _unsure(found, columns) & doubtful[:, None]
    # Refinement finds the response's remainder by itself, unless effects must be taken off again.
    if not unsure[:, : None if absorber else -1].any():
        return found
    return _by_remainders(table, found, columns, absorber, unsure)


def _asked(found: Decomposed) -> Bools:
    """The columns without a coefficient whose remainder matters.

    They are the response and, with no intercept, the constant: the terms may span it.
    """
    asked = np.zeros_like(found.active)
    asked[:, -1], asked[:, 0] = True, found.problem.shift is None
    return asked


def _by_qr(
    table: Table,
    found: Decomposed,
    columns: Columns,
    doubtful: Bools,
    baselines: Sequence[NamedBaseline],
) -> Decomposed:
    groups, focused = np.flatnonzero(doubtful), found.problem.focused(doubtful)
    householder = Householder(focused, columns.gram)
    gather(table, focused.sample, householder, "Factoring", focused.most_rows(expanded=True))
    root, noise, rows = householder.root(groups), found.noise[groups], columns.rows[groups]
    active = found.active.copy()
    decomposition = from_root(root, active[groups], noise, rows)
    for baseline in baselines:
        # If one of a term's columns must go, and the named baseline can be the one, it is.
        loses = any_each((active[groups] & ~decomposition.kept)[:, baseline.term_slots])
        if loses.any():
            without = active[groups]
            without[:, : baseline.columns.shape[1]] &= ~baseline.columns[groups]
            trial = from_root(root, without, noise, rows)
            same_span = np.flatnonzero(loses & (trial.kept.sum(1) == decomposition.kept.sum(1)))
            decomposition = decomposition.replaced(same_span, trial.of(same_span))
            active[groups[same_span]] = without[same_span]
    return found._replace(
        decomposition=found.decomposition.replaced(groups, decomposition), active=active
    )


def _unsure(found: Decomposed, columns: Columns) -> Bools:
    """The columns that QR left few digits of, unless the input's rounding explains what it left."""
    decomposition = found.decomposition
    left = np.where(
        decomposition.kept, np.abs(diagonal(decomposition.coordinates)), decomposition.remainder
    )
    unsure = (found.active | _asked(found)) & (left < CANCELLED_LENGTH * np.sqrt(columns.summed))
    slots = np.flatnonzero(any_each(unsure & ~decomposition.kept, 0)[:-1])
    explained = decomposition.remainder[:, slots] <= decomposition.rounding_left(
        slots, columns.input_noise
    )
    unsure[:, slots] &= decomposition.kept[:, slots] | ~explained
    return unsure


def _by_remainders(
    table: Table, found: Decomposed, columns: Columns, absorber: "Absorber | None", unsure: Bools
) -> Decomposed:
    """Work out those columns' remainders in double-double, and factor these in their place."""
    problem, decomposition, noise = found.problem, found.decomposition, columns.input_noise
    if absorber:
        problem = absorb_again(table, problem, absorber, decomposition.lengths)
        noise = noise + np.nan_to_num(absorber.refined_rounding * decomposition.lengths)
    doubtful, slots = any_each(unsure), np.flatnonzero(any_each(unsure, 0))
    # A column that is not in doubt is not worked out anew, and keeps its rounding if it is dropped.
    candidates = decomposition.kept | (unsure & found.active)
    recipes = _recipes(decomposition, np.union1d(slots, [0, decomposition.kept.shape[1] - 1]))
    focused, groups = problem.focused(doubtful), np.flatnonzero(doubtful)
    changed = np.flatnonzero((recipes != np.eye(recipes.shape[1])).any(axis=(0, 1)))
    triangles = remainder_triangles(focused, changed, recipes)
    gather(table, focused.sample, triangles, "Factoring", focused.most_rows(expanded=True) // 2)
    precise = from_remainders(
        triangles.total[groups], recipes[groups], candidates[groups], noise[groups]
    )
    return found._replace(
        problem=problem,
        decomposition=decomposition.replaced(groups, precise),
        noise=np.where(doubtful[:, None], noise + _of(SUM_ROUNDING, decomposition), found.noise),
        refined_noise=np.where(doubtful[:, None], noise, found.refined_noise),
    )


def _of(share: float, decomposition: Decomposition) -> Floats:
    return np.nan_to_num(share * decomposition.lengths)


def _recipes(decomposition: Decomposition, slots: Ints) -> Floats:
    """(group, slot, column): each of these columns less its regression on the earlier kept ones."""
    width = decomposition.kept.shape[1]
    earlier = np.arange(width)[:, None] < slots
    earlier[1:, slots == 0] = True  # the constant, if it is not kept, is regressed on them all
    recipes = np.tile(np.eye(width), (len(decomposition.kept), 1, 1))
    recipes[:, :, slots] -= decomposition.inverse @ (
        decomposition.coordinates[:, :, slots] * earlier
    )
    return recipes
