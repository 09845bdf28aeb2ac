"""Level codes for numeric categorical columns, and for combinations of categorical columns.

A row's code is the index of its level, or -1 for a missing value. Codes mean the same in all
partitions. A combination is built one pair at a time: the two codes are packed into one number,
which is then indexed like any numeric column.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import BatchMerger, Floats, Ints, distinct, union
from regcli.sources.cells.spelling import EXACT_INTEGER_LIMIT
from regcli.sources.levels import Levels
from regcli.sources.table import Block, Layer, Table

# A function that returns a number for each row of a block, with NaN for a missing value.
_RowNumbers = Callable[[Block], Floats]

_STAGE = "Finding levels"

# Every integer in a column's range becomes a level if the range is shorter than the table. These
# are the lower and upper bounds on that limit.
_ALWAYS_DENSE_RANGE = 4096
_MAX_DENSE_RANGE = 2**23


class _ValueRange(NamedTuple):
    """The range of a block's numbers. It runs from +inf to -inf if all are missing."""

    low: float
    high: float
    all_integers: bool
    has_missing: bool


def index_numbers(table: Table, name: str, numbers: _RowNumbers) -> Floats:
    """Give each row a level code under `name`, and return the sorted values of the levels.

    For integers in a short range, every integer in the range is a level, even if no row has it. A
    row's code is then a subtraction, which needs no search and no storage.
    """
    if not table.n_rows:
        return np.zeros(0)
    ranges = list(table.map(partial(_value_range, numbers), _STAGE))
    low = min(block_range.low for block_range in ranges)
    high = max(block_range.high for block_range in ranges)
    all_integers = all(block_range.all_integers for block_range in ranges)
    has_missing = any(block_range.has_missing for block_range in ranges)
    if has_missing:
        table.complete_codes -= {name}
    else:
        table.complete_codes |= {name}

    dense_limit = max(min(table.n_rows, _MAX_DENSE_RANGE), _ALWAYS_DENSE_RANGE)
    if all_integers and max(-low, high) < EXACT_INTEGER_LIMIT and 0 <= high - low < dense_limit:
        for partition in table.partitions:
            partition.coders[name] = partial(_codes_by_offset, numbers, int(low), has_missing)
        return np.arange(low, high + 1)

    distinct_values = BatchMerger(union)
    for block_values in table.map(partial(_distinct_values, numbers), _STAGE):
        distinct_values.add(block_values)
    sorted_values: Floats = distinct_values.merged()
    table.add_layer(partial(_codes_by_search, name, numbers, sorted_values))
    return sorted_values


def column_numbers(name: str, block: Block) -> Floats:
    """Return a numeric column of a block. Unlike a lambda, a partial of this can be pickled."""
    return block.numbers[name]


def combination_name(columns: Iterable[str]) -> str:
    """Return the name under which a table holds the combination of some columns, in their order."""
    return "\0".join(dict.fromkeys(columns))


def index_combination(table: Table, columns: Iterable[str]) -> None:
    """Add a categorical column whose levels are the combinations of other columns' levels.

    Each column after the first takes one to three passes.
    """
    combination, *other_columns = dict.fromkeys(columns)
    for column in other_columns:
        extended = combination_name([combination, column])
        if extended not in table.levels:
            numbers = partial(_packed_codes, combination, column, len(table.levels[column]))
            values = index_numbers(table, extended, numbers)
            table.levels[extended] = Levels(values, parts=(combination, column))
        combination = extended


def part_codes(table: Table, combination: str, codes: Ints, part: str) -> Ints:
    """Convert the codes of a combination to the codes of `part`, one of the columns in it."""
    if combination == part:
        return codes
    levels = table.levels[combination]
    assert levels.parts is not None
    first, second = levels.parts
    packed = np.asarray(levels.values)[codes].astype(np.int64)
    first_codes, second_codes = np.divmod(packed, len(table.levels[second]))
    if part == second:
        return second_codes
    return part_codes(table, first, first_codes, part)


def labels_of(table: Table, columns: Sequence[str], codes: Ints) -> dict[str, list[str]]:
    """Convert the codes of a combination of columns to the labels of each column."""
    combination = combination_name(columns)
    labels = {}
    for name in columns:
        column_codes = part_codes(table, combination, codes, name)
        labels[name] = table.levels[name].labels(column_codes)
    return labels


def codes_of(table: Table, labels: Mapping[str, Sequence[str]]) -> Ints:
    """Convert the labels of each column to the codes of their combination.

    This is the inverse of `labels_of`. A combination that is not a level gets -1.
    """
    combination, *other_columns = labels
    codes = table.levels[combination].find(labels[combination])
    for column in other_columns:
        column_codes = table.levels[column].find(labels[column])
        is_unknown = (codes < 0) | (column_codes < 0)
        packed = np.where(is_unknown, -1, codes * len(table.levels[column]) + column_codes)

        combination = combination_name([combination, column])
        # The extra value keeps every result of the search within bounds.
        level_values = np.append(table.levels[combination].values, np.inf)
        codes = np.searchsorted(level_values, packed)
        codes[level_values[codes] != packed] = -1
    return codes


def _packed_codes(first: str, second: str, n_second_levels: int, block: Block) -> Floats:
    """Pack each row's codes in two columns into one number, or NaN if either is missing."""
    first_codes = block.codes(first)
    second_codes = block.codes(second)
    is_missing = (first_codes < 0) | (second_codes < 0)
    return np.where(is_missing, np.nan, first_codes * float(n_second_levels) + second_codes)


def _value_range(numbers: _RowNumbers, block: Block) -> _ValueRange:
    values = numbers(block)
    high = values.max()
    has_missing = bool(np.isnan(high))  # The maximum reveals a NaN without allocating a mask.
    if has_missing:
        values = values[~np.isnan(values)]
        high = values.max(initial=-np.inf)
    all_integers = bool((values == np.trunc(values)).all())
    return _ValueRange(values.min(initial=np.inf), high, all_integers, has_missing)


def _distinct_values(numbers: _RowNumbers, block: Block) -> Floats:
    values = numbers(block)
    return distinct(values[~np.isnan(values)])


def _codes_by_offset(
    numbers: _RowNumbers, lowest_level: int, has_missing: bool, block: Block
) -> Ints:
    values = numbers(block)
    if has_missing:
        values = np.fmax(values, lowest_level - 1)  # This replaces each NaN.
    codes = values.astype(np.intp)
    if lowest_level:
        codes -= lowest_level
    return codes


def _codes_by_search(
    name: str, numbers: _RowNumbers, sorted_values: Floats, block: Block
) -> tuple[Layer, None]:
    """Return a layer with the index of each row's number in `sorted_values`."""
    values = numbers(block)
    order = np.argsort(values)  # Searching in sorted order makes good use of the CPU cache.
    codes = np.empty(block.size, np.int32)
    codes[order] = np.searchsorted(sorted_values, values[order])
    codes[np.isnan(values)] = -1
    return Layer(codes={name: codes}), None
