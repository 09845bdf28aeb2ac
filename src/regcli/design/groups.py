"""The groups of --by. A plain fit has one group, with no columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Ints
from regcli.sources.keys import key_codes
from regcli.sources.table import Block, Table


class Grouping(NamedTuple):
    columns: tuple[str, ...] = ()
    size: int = 1
    group_of: Ints = np.zeros(0, np.intp)  # each code's group, or -1; ends in -1 for a gap

    @classmethod
    def numbered(cls, table: Table, columns: Sequence[str], codes: Ints) -> "Grouping":
        """A group for each of these codes of the columns' combined key. Some may be -1."""
        group_of = np.full(len(table.levels[key_codes.combined_key(columns)]) + 1, -1)
        group_of[codes] = np.arange(len(codes))
        group_of[-1] = -1
        return cls(tuple(columns), len(codes), group_of)

    @property
    def key(self) -> str:
        return key_codes.combined_key(self.columns)

    def key_within(self, columns: Sequence[str]) -> str:
        """The key for some columns' levels, of which each group has its own."""
        return key_codes.combined_key([*self.columns, *columns])

    def of_rows(self, block: Block) -> Ints | None:
        return self.group_of[block.codes(self.key)] if self.columns else None

    def of_levels(self, table: Table, key: str) -> Ints:
        """The group of each level of a key from `key_within`."""
        every = np.arange(len(table.levels[key]))
        if not self.columns:
            return np.zeros_like(every)
        return self.group_of[key_codes.part_codes(table, key, every, self.key)]

    def of_labels(self, table: Table, groups: Sequence[Mapping[str, str]]) -> Ints:
        """The group that each set of labels names, or -1."""
        if not self.columns:
            return np.zeros(len(groups), np.intp)
        return self.group_of[group_codes(table, self.columns, groups)]


def group_codes(table: Table, columns: Sequence[str], groups: Sequence[Mapping[str, str]]) -> Ints:
    return key_codes.codes_of(table, {name: [group[name] for group in groups] for name in columns})
