"""Which rows a fit uses, in which group of --by, and with what weight.

The answer is not stored. A `RowFilter` works it out again for each block of each pass.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.rows import UsedRows, codes_among
from regcli.errors import DataError
from regcli.formula.expressions import evaluate_in_doubles
from regcli.formula.syntax import Node
from regcli.hints import Flag, Message
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, stably_sorted
from regcli.numeric.segments import Segments
from regcli.sources.level_codes import codes_of, combination_name, part_codes
from regcli.sources.table import Block, Table

# Useless levels of fixed effects are dropped in steps, which take turns between these kinds of
# `DropReason`. Step 0 drops singletons.
PRUNING_REASONS = ("singleton", "no-variation")
NEVER_DROPPED = np.iinfo(np.int32).max

# For each fixed effect that lost levels, the step at which each code lost its last row, or else
# `NEVER_DROPPED`.
DroppedLevels = Mapping[str, Ints]


class Grouping(NamedTuple):
    """The groups of --by. Without any columns, all rows are in one group."""

    columns: tuple[str, ...] = ()
    size: int = 1  # the number of groups
    # The group of each code of the combined columns, or -1. A final -1 serves a missing value.
    group_of: Ints = np.zeros(0, np.intp)

    @classmethod
    def numbered(cls, table: Table, columns: Sequence[str], codes: Ints) -> "Grouping":
        """Make a group for each of these codes of the combined columns.

        A code of -1 makes a group that has no rows.
        """
        group_of = np.full(len(table.levels[combination_name(columns)]) + 1, -1)
        group_of[codes] = np.arange(len(codes))
        group_of[-1] = -1
        return cls(tuple(columns), len(codes), group_of)

    @property
    def key(self) -> str:
        """Return the name under which the table has the codes of the combined columns."""
        return combination_name(self.columns)

    def key_within(self, columns: Sequence[str]) -> str:
        """Return the name of the codes for some columns when each group has separate levels."""
        return combination_name([*self.columns, *columns])

    def of_rows(self, block: Block) -> Ints | None:
        """Return the group of each row, or -1. Return None if there is no --by."""
        if not self.columns:
            return None
        return self.group_of[block.codes(self.key)]

    def of_levels(self, table: Table, key: str) -> Ints:
        """Return the group of each level of a name from `key_within`."""
        codes = np.arange(len(table.levels[key]))
        if not self.columns:
            return np.zeros_like(codes)
        return self.group_of[part_codes(table, key, codes, self.key)]

    def of_labels(self, table: Table, groups: Sequence[Mapping[str, str]]) -> Ints:
        """Return the group that each set of labels names, or -1."""
        if not self.columns:
            return np.zeros(len(groups), np.intp)
        return self.group_of[group_codes(table, self.columns, groups)]


def group_codes(table: Table, columns: Sequence[str], groups: Sequence[Mapping[str, str]]) -> Ints:
    """Return the code of the combined columns for each set of labels, or -1 if it never occurs."""
    labels = {}
    for name in columns:
        labels[name] = [group[name] for group in groups]
    return codes_of(table, labels)


class DropReason(NamedTuple):
    """Why rows were left out."""

    kind: str  # where, window, outlying, missing, zero-weight, or one of PRUNING_REASONS
    column: str | None = None  # in which the value is missing


class MissingValueRule(NamedTuple):
    """Columns that may have missing values, and in which a missing value drops the row."""

    numeric: tuple[str, ...]  # the numeric columns
    categorical: tuple[str, ...]  # the categorical columns
    # The row stays if this expression has a value all the same, as ifelse(is.na(x), 0, x) does.
    unless_defined: Node | None = None


class DroppedBatches(NamedTuple):
    """The batches of --batch that are left out."""

    column: str
    by_reason: Mapping[str, Bools]  # by the kind of `DropReason`: a flag for each code

    def rows(self, block: Block) -> dict[str, Bools]:
        """Flag the rows of a block that are left out for each reason."""
        codes = block.codes(self.column)
        return {kind: is_dropped[codes] for kind, is_dropped in self.by_reason.items()}


class Screening(NamedTuple):
    """What a row filter makes of a block. Each array has an entry for every row of the block."""

    used: Bools | None  # None if all rows are used
    weights: Floats | None
    dropped: dict[DropReason, Bools]


class RowFilter(NamedTuple):
    """The rules that select, group and weight the rows of a block."""

    comparisons: LabelComparisons
    missing_value_rules: tuple[MissingValueRule, ...] = ()
    where: Node | None = None
    weights: Node | None = None
    groups: Grouping = Grouping()
    dropped_levels: DroppedLevels = {}
    # The sorted indices of the input rows that the fixed effects predict perfectly.
    separated: Ints | None = None
    only_groups: Bools | None = None  # by group, to limit a pass to some of the groups
    dropped_batches: DroppedBatches | None = None

    @property
    def takes_every_row(self) -> bool:
        """Return whether it is known without a pass that all rows are used, in one group."""
        may_drop = self.missing_value_rules or self.where or self.weights or self.dropped_levels
        is_divided = self.groups.columns or self.dropped_batches
        return not (may_drop or is_divided) and self.separated is None

    def unpruned(self) -> "RowFilter":
        """Take back the rows that were left out only because of the fixed effects."""
        return self._replace(dropped_levels={}, separated=None)

    def rows(self, block: Block) -> UsedRows | None:
        """Return the rows of a block that are in use, sorted by group, or None if it has none."""
        used, weights, _ = self.screen(block)
        groups = self.groups.of_rows(block)
        if groups is None:
            index = None if used is None else np.flatnonzero(used)
            segments = Segments.whole(block.size if index is None else len(index))
        elif used is None and self.only_groups is None and _are_sorted_groups(groups):
            index = None
            segments = Segments.of(groups)
        else:
            wanted = (
                groups >= 0
                if self.only_groups is None
                else np.append(self.only_groups, False)[groups]
            )
            if used is not None:
                wanted &= used
            groups, index = stably_sorted(groups, wanted)
            segments = Segments.of(groups)

        if not segments.rows:
            return None
        if weights is not None and index is not None:
            weights = weights[index]
        return UsedRows(block, index, segments, weights)

    def chosen(self, block: Block) -> Bools | None:
        """Flag the rows of the batches in use that pass --where. Return None if that is all."""
        in_batches = self.in_batches(block)
        if self.where is None:
            return in_batches
        holds = self.evaluate(self.where, block)
        chosen: Bools = (holds != 0) & ~np.isnan(holds)
        return chosen if in_batches is None else chosen & in_batches

    def in_batches(self, block: Block) -> Bools | None:
        """Flag the rows of the batches in use. Return None if no batch is left out."""
        if self.dropped_batches is None:
            return None
        in_batches: Bools = ~np.logical_or.reduce(list(self.dropped_batches.rows(block).values()))
        return in_batches

    def screen(self, block: Block) -> Screening:
        """Decide which rows of a block are used, and why each of the others is not.

        A row is dropped for the first reason that applies. But a row with several missing values
        is listed under each of their columns.
        """
        dropped: dict[DropReason, Bools] = {}
        chosen = self.chosen(block)
        used = chosen
        if chosen is not None:
            not_chosen = ~chosen
            by_batch = self.dropped_batches.rows(block) if self.dropped_batches else {}
            for kind, is_dropped in by_batch.items():
                dropped[DropReason(kind)] = is_dropped
                not_chosen &= ~is_dropped
            dropped[DropReason("where")] = not_chosen

        def drop(reason: DropReason, rows: Bools, among: Bools | None) -> None:
            """Leave some rows out, and list under the reason those that are `among` others."""
            nonlocal used
            if not rows.any():
                return
            listed = rows if among is None else rows & among
            dropped[reason] = dropped[reason] | listed if reason in dropped else listed
            used = ~rows if used is None else used & ~rows

        for rule in self.missing_value_rules:
            for name, is_missing in self._missing_values(rule, block).items():
                drop(DropReason("missing", name), is_missing, among=chosen)

        weights = None
        if self.weights is not None:
            weights = self.checked_weights(block, used)
            drop(DropReason("zero-weight"), weights == 0, among=used)

        if self.separated is not None:
            input_rows = block.input_rows(np.arange(block.size))
            drop(DropReason("separation"), codes_among(self.separated, input_rows) >= 0, among=used)

        if self.dropped_levels:
            for kind, is_pruned in self._pruned_rows(block).items():
                drop(DropReason(kind), is_pruned, among=used)
        return Screening(used, weights, dropped)

    def checked_weights(self, block: Block, used: Bools | None, strict: bool = True) -> Floats:
        """Return every row's weight, or raise an error if that of a `used` row is invalid.

        A negative weight is always invalid. A NaN or infinite one is invalid only if `strict`.
        """
        assert self.weights is not None
        weights = self.evaluate(self.weights, block)
        is_invalid = ~((weights >= 0) & (weights < np.inf)) if strict else weights < 0
        if used is not None:
            is_invalid &= used
        if is_invalid.any():
            row = int(is_invalid.argmax())
            hint = Message(
                "Weights must be finite and not negative. Correct the data, or exclude such rows "
                "with {}.",
                Flag("--where"),
            )
            message = f"The weight {self.weights.label} is {weights[row]:g}."
            raise DataError(message, place=block.place(row), hint=hint)
        return weights

    def evaluate(self, node: Node, block: Block) -> Floats:
        """Return an expression's value in every row of a block."""
        values = evaluate_in_doubles(node, ColumnScope(block, self.comparisons))
        return np.broadcast_to(values, block.size)

    def _pruned_rows(self, block: Block) -> dict[str, Bools]:
        """Flag the rows whose levels were dropped, for each of the `PRUNING_REASONS` in a block."""
        # A row was dropped at the first step that emptied one of its levels.
        by_effect = [steps.take(block.codes(key)) for key, steps in self.dropped_levels.items()]
        step = reduce(np.minimum, by_effect)
        rows = np.flatnonzero(step != NEVER_DROPPED)
        turns = step[rows] % len(PRUNING_REASONS)
        flags = {}
        for turn in distinct(turns):
            flags[PRUNING_REASONS[turn]] = np.zeros(block.size, dtype=bool)
            flags[PRUNING_REASONS[turn]][rows[turns == turn]] = True
        return flags

    def _missing_values(self, rule: MissingValueRule, block: Block) -> dict[str, Bools]:
        """Flag, for each column of a rule, the rows that a missing value in it drops."""
        missing = {name: np.isnan(block.values(name)) for name in rule.numeric}
        missing |= {name: block.codes(name) < 0 for name in rule.categorical}
        if rule.unless_defined is not None:
            is_undefined = np.isnan(self.evaluate(rule.unless_defined, block))
            for is_missing in missing.values():
                is_missing &= is_undefined
        return missing


def _are_sorted_groups(groups: Ints) -> bool:
    """Return whether every row has a group, and the rows are already in the order of those."""
    return bool(groups[0] >= 0 and (groups[1:] >= groups[:-1]).all())
