"""Separation: the likelihood rises for ever in some direction, so there is no estimate.

Such a direction moves no row's η away from its response: not down where that is at its highest, not
up where it is zero, and not at all in between (Albert and Anderson). Newton's steps settle on one,
so a step that does this proves it.

If the direction moves only fixed effects, the coefficients still have estimates. They are those of
the fit without the separated rows (Correia, Guimarães and Zylkin).
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.design import Design
from regcli.design.passes import GroupSums, RowValues
from regcli.errors import DataError, join_words
from regcli.formula.terms import term_label
from regcli.linalg.problem import WorkingRows, run_matrix_pass
from regcli.models.estimator import FitContext
from regcli.models.frame_builder import SeparatedRowsError
from regcli.models.glm.families import Family
from regcli.models.glm.linear_predictor import LinearPredictor
from regcli.numeric.arrays import Bools, Floats, Ints, any_each
from regcli.numeric.tolerances import MOVED, SEPARATED, SEPARATED_AMONG_EFFECTS

_STAGE = "Checking for separation"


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
    """What a direction of separation does, by group."""

    rows: Floats  # how many it predicts
    alone: Bools  # (group, slot): the columns that separate by themselves
    involved: Bools  # (group, slot): the columns whose coefficients it moves


def refuse_separation(
    start: FitContext, family: Family, directions: Sequence[LinearPredictor], suspects: Bools
) -> None:
    """Fail the suspected groups that one of the directions separates.

    It takes one pass, and more only if that finds something. If the fixed effects alone separate
    some rows, `SeparatedRowsError` is raised instead.
    """
    problem = start.problem.focused(suspects)
    directions = [_without_offsets(direction, problem.design) for direction in directions]
    all_moves = [_Moves(start.frame.groups, family, direction) for direction in directions]
    run_matrix_pass(start.frame.table, problem, all_moves, _STAGE)

    has_several_effects = len(problem.design.formula.effects) > 1
    tolerance = SEPARATED_AMONG_EFFECTS if has_several_effects else SEPARATED
    for direction, moves in zip(directions, all_moves, strict=True):
        separated = (moves.away < tolerance * moves.towards) & suspects & ~start.failures.failed
        if separated.any():
            # One far-out row moves so much more than the others that they seem not to move at all.
            separated &= moves.away < tolerance * _typical_move(start, direction, separated)
        if not separated.any():
            continue

        least_move = MOVED * tolerance * moves.towards
        evidence = _evidence(start, family, direction, least_move, separated)
        names_a_term = any_each(evidence.alone | evidence.involved)
        by_effects = separated & ~names_a_term & (evidence.rows < start.frame.rows)
        if start.effects and by_effects.any():
            raise SeparatedRowsError(_moved_rows(start, direction, least_move, by_effects))
        start.failures.add(separated, partial(_error, start, evidence))


def _typical_move(start: FitContext, direction: LinearPredictor, groups: Bools) -> Floats:
    """Return the most that one column, at its typical size, or one fixed effect moves η.

    A column's typical size is the geometric mean of its nonzero values, which a few far-out rows
    hardly change.
    """
    sums = GroupSums(len(groups), _log_sizes)
    run_matrix_pass(start.frame.table, start.problem.focused(groups), [sums], _STAGE)
    typical_size = np.exp(sums["logs"] / np.maximum(sums["nonzero"], 1))
    largest: Floats = np.abs(direction.coefficients.high * typical_size).max(axis=1)
    for effect in start.effects.effects if start.effects else ():
        np.maximum.at(largest, effect.group, np.abs(direction.effects[effect.key]))
    return largest


def _log_sizes(rows: WorkingRows) -> tuple[Ints, dict[str, Floats]]:
    ones = np.ones(rows.rows.size)
    logs = rows.matrix.mapped(lambda values: np.log(np.abs(values) + (values == 0)))
    nonzero = rows.matrix.mapped(lambda values: np.where(values == 0, 0.0, 1.0))
    return rows.segments.ids, {"logs": logs.products(ones), "nonzero": nonzero.products(ones)}


def _without_offsets(direction: LinearPredictor, design: Design) -> LinearPredictor:
    coefficients = direction.coefficients.rearranged(np.copy)
    coefficients.high[:, design.offset_indices] = 0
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
        far = np.full((len(design.active), len(design.dense_indices)), np.inf)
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
        found[:, self._design.dense_indices] = (rising | falling) & varies
        return found & self._design.active


def _ranges(family: Family, rows: WorkingRows) -> tuple[Ints, _Ranges]:
    dense, starts, ends = rows.matrix.dense, rows.segments.starts, []
    for kind in (rows.observed < family.highest, rows.observed > 0):
        ends.append(np.minimum.reduceat(np.where(kind, dense, np.inf), starts, axis=1).T)
        ends.append(np.maximum.reduceat(np.where(kind, dense, -np.inf), starts, axis=1).T)
    return rows.segments.ids, _Ranges(*ends)


def _evidence(
    start: FitContext, family: Family, direction: LinearPredictor, least: Floats, groups: Bools
) -> _Evidence:
    design = start.problem.design
    counts = GroupSums(len(groups), partial(_count_moved, direction, least))
    overlaps = _Overlaps(design, family)
    problem = start.problem.focused(groups)
    run_matrix_pass(start.frame.table, problem, [counts, overlaps], _STAGE)

    products = start.products
    lengths = np.sqrt(products.centred * (start.frame.rows / products.weight)[:, None])
    involved = np.abs(direction.coefficients.high) * lengths > least[:, None]
    return _Evidence(counts["rows"], overlaps.separating(design.formula.spans_constant), involved)


def _moved_rows(
    start: FitContext, direction: LinearPredictor, least: Floats, groups: Bools
) -> Ints:
    """Return the positions in the input of the rows that a direction predicts."""
    table = start.frame.table
    rows = RowValues(table.rows, np.intp, partial(_positions_moved, direction, least))
    run_matrix_pass(table, start.problem.focused(groups), [rows], _STAGE)
    return rows.values


def _is_moved(direction: LinearPredictor, least: Floats, rows: WorkingRows) -> Bools:
    moved: Bools = np.abs(direction.on(rows.rows, rows.matrix)) > rows.segments.broadcast(least)
    return moved


def _count_moved(
    direction: LinearPredictor, least: Floats, rows: WorkingRows
) -> tuple[Ints, dict[str, Floats]]:
    return rows.segments.ids, {"rows": rows.segments.tally(_is_moved(direction, least, rows))}


def _positions_moved(direction: LinearPredictor, least: Floats, rows: WorkingRows) -> Ints:
    return rows.rows.block.input_rows(rows.rows.positions[_is_moved(direction, least, rows)])


def _error(start: FitContext, evidence: _Evidence, group: int) -> DataError:
    design = start.problem.design
    culprits = evidence.alone[group] if evidence.alone[group].any() else evidence.involved[group]
    names: list[str] = []
    for term, column_indices in zip(design.formula.terms, design.coding.term_indices, strict=True):
        own = [
            design.coding.names[column_index]
            for column_index in column_indices[culprits[column_indices]]
        ]
        names += [term_label(term)] if len(own) == len(column_indices) or len(own) > 3 else own
    together = "" if evidence.alone[group].any() or len(names) < 2 else " together"
    if start.effects and not evidence.alone[group].any():
        names.append("the fixed effects")
    verb = "predict" if len(names) > 1 or names == ["the fixed effects"] else "predicts"
    rows, every = evidence.rows[group], start.frame.rows[group]
    where = f"all {every:,.0f} rows" if rows == every else f"{rows:,.0f} of the {every:,.0f} rows"
    return DataError(
        f"{join_words(names)}{together} {verb} {design.formula.response.label} perfectly in {where}, "
        "so the estimates would be infinite (separation)",
        hint="Leave out such a term, merge its rare levels, or leave those rows out with --where.",
    )
