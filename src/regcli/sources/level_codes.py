"""Keys made of numbers, or of other keys: each row gets a code, the same in all partitions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from regcli.numeric.arrays import Batches, Floats, Ints, distinct, union
from regcli.sources.cells.spelling import EXACT_WHOLE
from regcli.sources.levels import Levels
from regcli.sources.table import Block, Layer, Table

Numbers = Callable[[Block], Floats]
_STAGE = "Finding levels"


def index_numbers(table: Table, key: str, numbers: Numbers) -> Floats:
    """The candidate levels of a numeric key. Close whole numbers need no search."""
    if not table.rows:
        return np.zeros(0)
    lows, highs, wholes = zip(*table.map(partial(_extent, numbers), _STAGE), strict=True)
    low, high = min(lows), max(highs)
    countable = all(wholes) and max(-low, high) < EXACT_WHOLE
    if countable and 0 <= high - low < max(min(table.rows, 2**23), 4096):
        for partition in table.partitions:
            partition.coders[key] = partial(_offset_codes, numbers, low)
        return np.arange(low, high + 1)
    found = Batches(union)
    for values in table.map(partial(_distinct, numbers), _STAGE):
        found.add(values)
    ordered: Floats = found.merged()
    table.add_layer(partial(_searched_codes, key, numbers, ordered))
    return ordered


def combined_key(columns: Iterable[str]) -> str:
    """The name of the key whose levels are the combinations of the columns', in their order."""
    return "\0".join(dict.fromkeys(columns))


def index_combination(table: Table, columns: Iterable[str]) -> None:
    """Give the table the columns' combined key. That takes a pass or two for each further one."""
    first, *rest = dict.fromkeys(columns)
    for second in rest:
        pair = combined_key([first, second])
        if pair not in table.levels:
            numbers = partial(_pair_numbers, first, second, len(table.levels[second]))
            table.levels[pair] = Levels(index_numbers(table, pair, numbers), (first, second))
        first = pair


def part_codes(table: Table, key: str, codes: Ints, part: str) -> Ints:
    """For levels of a combined key, the codes of one of the keys that it was made from."""
    if key == part:
        return codes
    levels = table.levels[key]
    assert levels.parts is not None
    first, second = levels.parts
    left, right = np.divmod(
        np.asarray(levels.values)[codes].astype(np.int64), len(table.levels[second])
    )
    return right if part == second else part_codes(table, first, left, part)


def labels_of(table: Table, columns: Sequence[str], codes: Ints) -> dict[str, list[str]]:
    """Each column's labels for some levels of the columns' combined key."""
    key = combined_key(columns)
    return {
        name: table.levels[name].labels(part_codes(table, key, codes, name)) for name in columns
    }


def codes_of(table: Table, labels: Mapping[str, Sequence[str]]) -> Ints:
    """The reverse of `labels_of`, with -1 for a combination that the table lacks."""
    (key, codes), *rest = ((name, table.levels[name].find(own)) for name, own in labels.items())
    for second, right in rest:
        wanted = np.where((codes < 0) | (right < 0), -1, codes * len(table.levels[second]) + right)
        key = combined_key([key, second])
        values = np.append(table.levels[key].values, np.inf)
        codes = np.searchsorted(values, wanted)
        codes[values[codes] != wanted] = -1
    return codes


def column_numbers(name: str, block: Block) -> Floats:
    return block.numbers[name]


def _pair_numbers(first: str, second: str, width: int, block: Block) -> Floats:
    left, right = block.codes(first), block.codes(second)
    return np.where((left < 0) | (right < 0), np.nan, left * float(width) + right)


def _extent(numbers: Numbers, block: Block) -> tuple[float, float, bool]:
    values = numbers(block)
    if np.isnan(values.max()):
        values = values[~np.isnan(values)]
    whole = bool((values == np.trunc(values)).all())
    return values.min(initial=np.inf), values.max(initial=-np.inf), whole


def _distinct(numbers: Numbers, block: Block) -> Floats:
    values = numbers(block)
    return distinct(values[~np.isnan(values)])


def _offset_codes(numbers: Numbers, low: float, block: Block) -> Ints:
    offsets = numbers(block) - low
    if np.isnan(offsets.max()):
        offsets[np.isnan(offsets)] = -1
    return offsets.astype(np.intp)


def _searched_codes(
    key: str, numbers: Numbers, ordered: Floats, block: Block
) -> tuple[Layer, None]:
    values = numbers(block)
    order = np.argsort(values)  # searching in order keeps a large table in the cache
    codes = np.empty(block.size, np.int32)
    codes[order] = np.searchsorted(ordered, values[order])
    codes[np.isnan(values)] = -1
    return Layer(codes={key: codes}), None
