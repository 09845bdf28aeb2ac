"""Find the levels of a table among the labels that a model has saved."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from regcli.numeric.arrays import Ints
from regcli.sources.level_codes import codes_of, combination_name, labels_of
from regcli.sources.levels import loose_key
from regcli.sources.table import Table

_Key = tuple[float | str, ...]


class LabelIndex:
    """A list of labels, or of combinations of labels, given as a sequence for each column.

    Matching a table with few levels takes a time that does not depend on the length of the list.
    That matters for a stream, in which each row may be a table of its column.
    """

    def __init__(self, labels: Mapping[str, Sequence[str]]) -> None:
        self.labels = labels
        self._size = max(map(len, labels.values()), default=0)

    def position_of_code(self, table: Table) -> Ints:
        """Return the position in the list of each code of the combined columns, or -1.

        A final -1 serves a missing value, whose code is -1.
        """
        n_levels = len(table.levels[combination_name(self.labels)])
        positions = self._candidates(table, n_levels)
        labels = {name: [column[i] for i in positions] for name, column in self.labels.items()}

        position_of_code = np.full(n_levels + 1, -1)
        position_of_code[codes_of(table, labels)] = positions
        position_of_code[-1] = -1  # The labels that the table lacks landed here.
        return position_of_code

    def _candidates(self, table: Table, n_levels: int) -> Sequence[int]:
        """Return the positions of all the entries that may match a level of the table."""
        has_aliases = any(table.levels[name].aliases for name in self.labels)
        if has_aliases or 2 * n_levels > self._size:  # The index would not save any time.
            return range(self._size)
        keys = set(_keys(labels_of(table, list(self.labels), np.arange(n_levels))))
        return sorted(position for key in keys for position in self._by_key.get(key, ()))

    @cached_property
    def _by_key(self) -> dict[_Key, list[int]]:
        by_key: dict[_Key, list[int]] = {}
        for position, key in enumerate(_keys(self.labels)):
            by_key.setdefault(key, []).append(position)
        return by_key


def _keys(labels: Mapping[str, Sequence[str]]) -> list[_Key]:
    return list(zip(*(map(loose_key, column) for column in labels.values()), strict=True))
