"""Separation: the likelihood rises for ever in some direction, so there is no estimate.

Such a direction moves no row's η away from its response: not down where that is at its highest, not
up where it is zero, and not at all in between (Albert and Anderson). Newton's steps settle on one,
so a step that does this proves it.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.passes import run_matrix_pass
from regcli.accumulate.sums import GroupSums
from regcli.design.design import Design
from regcli.design.problem import WorkingRows
from regcli.errors import DataError, listed
from regcli.estimate.glm.linear_predictor import LinearPredictor
from regcli.estimate.starting import Start
from regcli.formula.terms import term_label
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.tolerances import MOVED, SEPARATED
from regcli.stats.families import Family


class _Moves:
    """By group: how far a direction takes any row towards its response, and away from it."""

    def __init__(self, groups: int, family: Family, direction: LinearPredictor) -> None:
        self.measure = partial(_moves, family, direction)
        self.towards, self.away = np.zeros((2, groups))

    def add(self, part: tuple[Ints, Floats, Floats]) -> None:
        ids, towards, away = part
        self.towards[ids] = np.maximum(self.towards[ids], towards)
        self.away[ids] = np.maximum(self.away[ids], away)


class _Evidence(NamedTuple):
    """By group."""

    rows: Floats  # that the direction predicts
    alone: Bools  # (group, slot): the columns that separate by themselves


def refuse_separation(
    start: Start, family: Family, directions: Sequence[LinearPredictor], suspects: Bools
) -> None:
    """One pass, and another to tell of what it finds."""
    problem, groups = start.problem.focused(suspects), start.frame.groups
    directions = [_without_offsets(own, problem.design) for own in directions]
    found = [_Moves(groups, family, own) for own in directions]
    run_matrix_pass(start.frame.table, problem, found, "Checking for separation")
    for direction, moves in zip(directions, found, strict=True):
        separated = (moves.away < SEPARATED * moves.towards) & suspects & ~start.failures.failed
        if separated.any():
            evidence = _evidence(start, family, direction, moves.towards, separated)
            start.failures.add(separated, partial(_error, start, direction, moves, evidence))


def _without_offsets(direction: LinearPredictor, design: Design) -> LinearPredictor:
    coefficients = direction.coefficients.rearranged(np.copy)
    coefficients.high[:, design.offset_slots] = 0
    return direction._replace(coefficients=coefficients)


def _moves(
    family: Family, direction: LinearPredictor, rows: WorkingRows
) -> tuple[Ints, Floats, Floats]:
    move, starts = direction.on(rows.rows, rows.matrix), rows.segments.starts
    away = np.maximum(move * (rows.observed < family.highest), -move * (rows.observed > 0))
    farthest = (np.maximum.reduceat(own, starts) for own in (np.abs(move), away))
    return rows.segments.ids, next(farthest), next(farthest)


class _Ranges(NamedTuple):
    """Each is by group and column."""

    lowest_of_low: Floats
    highest_of_low: Floats
    lowest_of_high: Floats
    highest_of_high: Floats


class _Overlaps:
    """Each dense column's range among the rows with a low response, and with a high one.

    A row is low unless its response is the highest, and high unless that is zero.
    """

    def __init__(self, design: Design, family: Family) -> None:
        self.measure, self._design = partial(_ranges, family), design
        far = np.full((len(design.active), len(design.dense_slots)), np.inf)
        self._ranges = _Ranges(far.copy(), -far, far.copy(), -far)

    def add(self, part: tuple[Ints, _Ranges]) -> None:
        ids, ranges = part
        for total, new, extreme in zip(
            self._ranges, ranges, [np.minimum, np.maximum] * 2, strict=True
        ):
            total[ids] = extreme(total[ids], new)

    def separating(self, has_constant: bool) -> Bools:
        """A column does if a threshold has one kind of row at or below it, the other above."""

        def parted(below: Floats, above: Floats) -> Bools:
            return below <= above if has_constant else (below <= 0) & (above >= 0)

        ranges, found = self._ranges, np.zeros(self._design.active.shape, dtype=bool)
        rising = parted(ranges.highest_of_low, ranges.lowest_of_high)
        falling = parted(ranges.highest_of_high, ranges.lowest_of_low)
        highest = np.maximum(ranges.highest_of_low, ranges.highest_of_high)
        varies = highest > np.minimum(ranges.lowest_of_low, ranges.lowest_of_high)
        found[:, self._design.dense_slots] = (rising | falling) & varies
        return found & self._design.active


def _ranges(family: Family, rows: WorkingRows) -> tuple[Ints, _Ranges]:
    dense, starts, ends = rows.matrix.dense, rows.segments.starts, []
    for kind in (rows.observed < family.highest, rows.observed > 0):
        ends.append(np.minimum.reduceat(np.where(kind, dense, np.inf), starts, axis=1).T)
        ends.append(np.maximum.reduceat(np.where(kind, dense, -np.inf), starts, axis=1).T)
    return rows.segments.ids, _Ranges(*ends)


def _evidence(
    start: Start, family: Family, direction: LinearPredictor, largest: Floats, groups: Bools
) -> _Evidence:
    design = start.problem.design
    counts = GroupSums(len(groups), partial(_count_moved, direction, MOVED * largest))
    overlaps = _Overlaps(design, family)
    problem = start.problem.focused(groups)
    run_matrix_pass(start.frame.table, problem, [counts, overlaps], "Checking for separation")
    return _Evidence(counts["rows"], overlaps.separating(design.formula.spans_constant))


def _count_moved(
    direction: LinearPredictor, least: Floats, rows: WorkingRows
) -> tuple[Ints, dict[str, Floats]]:
    moved = np.abs(direction.on(rows.rows, rows.matrix)) > rows.segments.spread(least)
    return rows.segments.ids, {"rows": rows.segments.tally(moved)}


def _error(
    start: Start, direction: LinearPredictor, moves: _Moves, evidence: _Evidence, group: int
) -> DataError:
    design, products = start.problem.design, start.products
    culprits = evidence.alone[group]
    if not culprits.any():
        lengths = np.sqrt(
            products.centred[group] * start.frame.rows[group] / products.weight[group]
        )
        reach = np.abs(direction.coefficients.high[group]) * lengths
        culprits = reach > MOVED * moves.towards[group]
    names: list[str] = []
    for term, slots in zip(design.formula.terms, design.coding.term_slots, strict=True):
        own = [design.coding.names[slot] for slot in slots[culprits[slots]]]
        names += [term_label(term)] if len(own) == len(slots) or len(own) > 3 else own
    together = "" if evidence.alone[group].any() or len(names) < 2 else " together"
    if start.effects and not evidence.alone[group].any():
        names.append("the fixed effects")
    verb = "predict" if len(names) > 1 or names == ["the fixed effects"] else "predicts"
    rows, every = evidence.rows[group], start.frame.rows[group]
    where = f"all {every:,.0f} rows" if rows == every else f"{rows:,.0f} of the {every:,.0f} rows"
    return DataError(
        f"{listed(names)}{together} {verb} {design.formula.response.label} perfectly in {where}, "
        "so the estimates would be infinite (separation)",
        hint="Leave out such a term, merge its rare levels, or leave those rows out with --where.",
    )
