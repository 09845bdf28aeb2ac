"""The levels of a fit's fixed effects, without those that tell nothing about the coefficients.

A level is dropped if it has a single row (a singleton), or if its response is always at the same
end of a family's range, so that its effect would be infinite.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope
from regcli.design.model_frame import ModelFrame
from regcli.design.passes import CellPart, CellSums, run_pass, sums_by_cell
from regcli.design.request import Request
from regcli.design.row_filter import NEVER_DROPPED, PRUNING_REASONS, RowFilter
from regcli.design.rows import UsedRows
from regcli.errors import UsageError
from regcli.formula.expressions import evaluate_in_doubles
from regcli.formula.terms import Formula, Variable
from regcli.hints import Flag, Message
from regcli.models.glm.families import FAMILIES, Family
from regcli.numeric.arrays import Bools, Floats, Ints, distinct
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.linalg.effect_structure import EffectStructure

_STAGE = "Finding levels"

# For each fixed effect, by its key, the number of rows in each level.
_Counts = Mapping[str, Ints]


def effect_structure(frame: ModelFrame, effects: Sequence[Sequence[str]]) -> "EffectStructure":
    """Return the structure of some fixed effects, each of which is given by its columns."""
    from regcli.linalg.cross_tables import Effect
    from regcli.linalg.effect_structure import EffectStructure

    grouping = frame.row_filter.groups
    keys = [grouping.key_within(columns) for columns in effects]
    if len(set(keys)) < len(keys):
        message = Message(
            "Two of the fixed effects are the same within each {} group.", Flag("--by")
        )
        raise UsageError(message, hint="Remove one of them from the formula.")
    described = [
        Effect(key, frame.level_counts[key], grouping.of_levels(frame.table, key)) for key in keys
    ]
    return EffectStructure(described, frame.table, frame.row_filter)


class _Response(NamedTuple):
    """The response of a model with a family."""

    variable: Variable
    family: Family


def prune_levels(
    table: Table, row_filter: RowFilter, models: Sequence[tuple[Formula, Request]]
) -> tuple[RowFilter, _Counts]:
    """Drop useless levels until none is left. Each dropped row may make another level useless.

    The models share their rows. The result is the filter without those levels, and the counts.
    """
    keys: dict[str, None] = {}
    responses = {}
    for formula, request in models:
        keys |= dict.fromkeys(map(row_filter.groups.key_within, formula.fixed_effects))
        if family := request.options.family:
            responses[formula.response.key, family] = _Response(formula.response, FAMILIES[family])
    if not keys:
        return row_filter, {}

    count_levels = partial(_count_levels, table, list(keys), list(responses.values()))
    counts, is_constant = count_levels(row_filter)
    idle_steps = 0  # consecutive steps that dropped nothing
    for step in itertools.count():
        if PRUNING_REASONS[step % len(PRUNING_REASONS)] == "singleton":
            remaining = _without_singletons(table, row_filter, counts)
        else:
            remaining = {key: np.where(is_constant[key], 0, counts[key]) for key in counts}
        if all(np.array_equal(remaining[key], counts[key]) for key in counts):
            idle_steps += 1
            if idle_steps == len(PRUNING_REASONS):
                break
            continue

        idle_steps = 0
        row_filter = _without_emptied_levels(row_filter, counts, remaining, step)
        if responses:  # The dropped rows have changed the levels of the other effects too.
            remaining, is_constant = count_levels(row_filter)
            row_filter = _without_emptied_levels(row_filter, counts, remaining, step)
        counts = remaining
    return row_filter, counts


def _without_emptied_levels(
    row_filter: RowFilter, before: _Counts, after: _Counts, step: int
) -> RowFilter:
    """Record in the filter the levels that have lost their last row in this step."""
    dropped_levels = dict(row_filter.dropped_levels)
    for key, counts in before.items():
        emptied = np.flatnonzero((counts > 0) & (after[key] == 0))
        if len(emptied) == 0:
            continue
        # The last entry is for a missing value, whose code is -1.
        none_dropped = np.full(len(counts) + 1, NEVER_DROPPED, np.int32)
        dropped_levels[key] = dropped_levels.get(key, none_dropped).copy()
        dropped_levels[key][emptied] = step
    return row_filter._replace(dropped_levels=dropped_levels)


def _count_levels(
    table: Table, keys: Sequence[str], responses: Sequence[_Response], row_filter: RowFilter
) -> tuple[_Counts, dict[str, Bools]]:
    """Count the rows of each level in one pass, and flag the levels without variation.

    In such a level, some response is always at its lowest, or always at its highest.
    """
    row_counts = {}
    end_sums = {}
    for key in keys:
        shape = (len(table.levels[key]),)
        row_counts[key] = CellSums(shape, partial(_count_rows, key))
        end_sums[key] = [
            CellSums(shape, partial(_sum_ends, key, number)) for number in range(len(responses))
        ]
    accumulators = [*row_counts.values(), *itertools.chain(*end_sums.values())]
    prepare = partial(_RowsWithEnds.of, row_filter, responses)
    run_pass(table, row_filter, accumulators, _STAGE, prepare=prepare)

    counts = {key: sums.totals.astype(np.int64) for key, sums in row_counts.items()}
    is_constant = {}
    for key in keys:
        is_constant[key] = np.zeros(len(counts[key]), dtype=bool)
        for sums in end_sums[key]:
            is_constant[key] |= np.abs(sums.totals) == counts[key]
    return counts, is_constant


class _RowsWithEnds(NamedTuple):
    """A block's rows, and where each response lies in its family's range."""

    rows: UsedRows
    ends: list[Floats]  # -1 where a response is at its lowest, 1 at its highest, and otherwise 0

    @classmethod
    def of(
        cls, row_filter: RowFilter, responses: Sequence[_Response], rows: UsedRows
    ) -> "_RowsWithEnds":
        ends = []
        for variable, family in responses:
            y = evaluate_in_doubles(variable.expression, ColumnScope(rows, row_filter.comparisons))
            is_lowest = (y == 0) & family.is_valid(np.zeros(1))  # An invalid zero is refused later.
            ends.append(np.subtract(y == family.highest, is_lowest, dtype=np.float64))
        return cls(rows, ends)


def _count_rows(key: str, block: _RowsWithEnds) -> CellPart:
    return sums_by_cell(block.rows.codes(key), None)


def _sum_ends(key: str, response_number: int, block: _RowsWithEnds) -> CellPart:
    return sums_by_cell(block.rows.codes(key), block.ends[response_number])


def _without_singletons(table: Table, row_filter: RowFilter, counts: _Counts) -> _Counts:
    """Return the counts that remain when singletons are dropped until there are no more.

    One pass sums, within each level, the codes that its rows have in each other effect. In a level
    with one row left, those sums are the codes of that row. So a chain of singletons of any length
    is followed without reading the rows again.
    """
    singletons = {key: np.flatnonzero(level_counts == 1) for key, level_counts in counts.items()}
    if not any(len(levels) for levels in singletons.values()):
        return counts

    code_sums = {}
    for key, other_key in itertools.permutations(counts, 2):
        measure = partial(_sum_other_codes, key, other_key)
        code_sums[key, other_key] = CellSums(counts[key].shape, measure)
    if code_sums:
        run_pass(table, row_filter, list(code_sums.values()), _STAGE)

    remaining = {key: level_counts.copy() for key, level_counts in counts.items()}
    while any(len(levels) for levels in singletons.values()):
        for key in counts:
            # A level that has been listed may since have lost its row through another effect.
            levels = distinct(singletons[key])
            levels = levels[remaining[key][levels] == 1]
            singletons[key] = levels[:0]
            codes = {key: levels}
            for other_key in counts.keys() - {key}:
                codes[other_key] = code_sums[key, other_key].totals[levels].astype(np.intp)

            for (first, second), sums in code_sums.items():
                np.subtract.at(sums.totals, codes[first], codes[second].astype(np.float64))
            for changed_key, changed in codes.items():
                np.subtract.at(remaining[changed_key], changed, 1)
                exposed = changed[remaining[changed_key][changed] == 1]
                singletons[changed_key] = np.concatenate([singletons[changed_key], exposed])
    return remaining


def _sum_other_codes(key: str, other_key: str, rows: UsedRows) -> CellPart:
    return sums_by_cell(rows.codes(key), rows.codes(other_key).astype(np.float64))
