"""Which rows a fit uses, in which group of --by, and with what weight."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.rows import UsedRows
from regcli.errors import DataError
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Bools, Floats, Ints, stably_sorted
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import Segments
from regcli.sources.level_codes import codes_of, combined_key, part_codes
from regcli.sources.table import Block, Table


class Grouping(NamedTuple):
    columns: tuple[str, ...] = ()
    size: int = 1
    group_of: Ints = np.zeros(0, np.intp)  # each code's group, or -1; ends in -1 for a gap

    @classmethod
    def numbered(cls, table: Table, columns: Sequence[str], codes: Ints) -> "Grouping":
        """A group for each of these codes of the columns' combined key. Some may be -1."""
        group_of = np.full(len(table.levels[combined_key(columns)]) + 1, -1)
        group_of[codes] = np.arange(len(codes))
        group_of[-1] = -1
        return cls(tuple(columns), len(codes), group_of)

    @property
    def key(self) -> str:
        return combined_key(self.columns)

    def key_within(self, columns: Sequence[str]) -> str:
        """The key for some columns' levels, of which each group has its own."""
        return combined_key([*self.columns, *columns])

    def of_rows(self, block: Block) -> Ints | None:
        return self.group_of[block.codes(self.key)] if self.columns else None

    def of_levels(self, table: Table, key: str) -> Ints:
        """The group of each level of a key from `key_within`."""
        every = np.arange(len(table.levels[key]))
        if not self.columns:
            return np.zeros_like(every)
        return self.group_of[part_codes(table, key, every, self.key)]

    def of_labels(self, table: Table, groups: Sequence[Mapping[str, str]]) -> Ints:
        """The group that each set of labels names, or -1."""
        if not self.columns:
            return np.zeros(len(groups), np.intp)
        return self.group_of[group_codes(table, self.columns, groups)]


def group_codes(table: Table, columns: Sequence[str], groups: Sequence[Mapping[str, str]]) -> Ints:
    return codes_of(table, {name: [group[name] for group in groups] for name in columns})


class DropReason(NamedTuple):
    """Why rows were left out."""

    kind: str  # where, missing, zero-weight, singleton, no-variation or separation
    column: str | None = None


class MissingValueRule(NamedTuple):
    """Columns in which a gap may occur, and costs a row its place."""

    numbers: tuple[str, ...]
    keys: tuple[str, ...]
    unless_defined: Node | None = None  # as ifelse(is.na(x), 0, x) is, in spite of the gap


DeadLevels = Mapping[str, Mapping[str, Bools]]  # of the fixed effects: by cause, key and code


class RowFilter(NamedTuple):
    comparisons: LabelComparisons
    missing_value_rules: tuple[MissingValueRule, ...] = ()
    where: Node | None = None
    weights: Node | None = None
    groups: Grouping = Grouping()
    dead_levels: DeadLevels = {}
    separated: Bools | None = None  # by row of the input: the fixed effects predict it perfectly
    focus: Bools | None = None  # a pass for some groups only

    @property
    def takes_every_row(self) -> bool:
        """Into one group, as is known without a look at them."""
        screens = self.missing_value_rules or self.where or self.weights or self.dead_levels
        return not (screens or self.groups.columns) and self.separated is None

    def unpruned(self) -> "RowFilter":
        """Take back the rows that were left out only because of the fixed effects."""
        return self._replace(dead_levels={}, separated=None)

    def rows(self, block: Block) -> UsedRows | None:
        """None if the block has no row in use."""
        used, weights, _ = self.screen(block)
        group = self.groups.of_rows(block)
        if group is None:
            index = None if used is None else np.flatnonzero(used)
            segments = Segments.whole(block.size if index is None else len(index))
        elif used is None and self.focus is None and _is_ordered(group):
            index, segments = None, Segments.of(group)
        else:
            inside = group >= 0 if self.focus is None else np.append(self.focus, False)[group]
            group, index = stably_sorted(group, inside if used is None else inside & used)
            segments = Segments.of(group)
        if weights is not None and index is not None:
            weights = weights[index]
        return UsedRows(block, index, segments, weights) if segments.rows else None

    def chosen(self, block: Block) -> Bools | None:
        """The rows that pass --where."""
        if self.where is None:
            return None
        holds = self.evaluate(self.where, block)
        chosen: Bools = (holds != 0) & ~np.isnan(holds)
        return chosen

    def screen(self, block: Block) -> tuple[Bools | None, Floats | None, dict[DropReason, Bools]]:
        """The rows in use (None for all), every row's weight, and the rows lost to each cause."""
        lost: dict[DropReason, Bools] = {}
        used = chosen = self.chosen(block)
        if chosen is not None:
            lost[DropReason("where")] = ~chosen

        def drop(cause: DropReason, rows: Bools, among: Bools | None) -> None:
            nonlocal used
            if rows.any():
                own = rows if among is None else rows & among
                lost[cause] = lost[cause] | own if cause in lost else own
                used = ~rows if used is None else used & ~rows

        for numbers, keys, node in self.missing_value_rules:
            gaps = {name: np.isnan(block.values(name)) for name in numbers}
            gaps |= {key: block.codes(key) < 0 for key in keys}
            undefined = None if node is None else np.isnan(self.evaluate(node, block))
            for name, rows in gaps.items():
                drop(
                    DropReason("missing", name),
                    rows if undefined is None else rows & undefined,
                    chosen,
                )
        weights = None
        if self.weights is not None:
            weights = self.weigh(block, used)
            drop(DropReason("zero-weight"), weights == 0, used)
        if self.separated is not None:
            drop(
                DropReason("separation"),
                self.separated[block.input_rows(np.arange(block.size))],
                used,
            )
        for kind, by_key in self.dead_levels.items():
            dead = [levels[block.codes(key)] for key, levels in by_key.items()]
            drop(DropReason(kind), np.logical_or.reduce(dead), used)
        return used, weights, lost

    def weigh(self, block: Block, used: Bools | None, gaps: bool = False) -> Floats:
        """Every row's weight. Those in use must be sound, unless `gaps` allows undefined ones."""
        node = self.weights
        assert node is not None
        weights = self.evaluate(node, block)
        bad = weights < 0 if gaps else ~((weights >= 0) & (weights < np.inf))
        bad = bad if used is None else bad & used
        if bad.any():
            row = int(bad.argmax())
            raise DataError(
                f"the weight {node.label} is {weights[row]:g}",
                place=block.place(row),
                hint="Weights are finite and not negative. Leave such rows out with --where.",
            )
        return weights

    def evaluate(self, node: Node, block: Block) -> Floats:
        return np.broadcast_to(
            to_double(evaluate(node, ColumnScope(block, self.comparisons))), block.size
        )


def _is_ordered(group: Ints) -> bool:
    return bool(group[0] >= 0 and (group[1:] >= group[:-1]).all())
