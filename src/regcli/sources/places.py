"""`line` and `file` as columns, for an input that has none of those names."""

from collections.abc import Collection
from functools import partial

import numpy as np

from regcli.numeric.arrays import Ints
from regcli.sources.keys import key_codes
from regcli.sources.keys.levels import Levels
from regcli.sources.table import Block, Column, Layer, Table


def add_places(table: Table, names: Collection[str], keys: Collection[str]) -> None:
    """`keys` are those of the names whose levels are needed."""
    table.places = names
    for name in names:
        if name.endswith("line"):
            _add_lines(table, name, name in keys)
        else:
            _add_files(table, name)


def _add_lines(table: Table, name: str, is_key: bool) -> None:
    table.add_layer(partial(_lines, name))
    table.columns[name] = Column("number", complete=True)
    if is_key:
        numbers = partial(key_codes.column_numbers, name)
        table.levels[name] = Levels(key_codes.index_numbers(table, name, numbers))


def _add_files(table: Table, name: str) -> None:
    files = list(dict.fromkeys(partition.file for partition in table.partitions))
    code = {file: number for number, file in enumerate(files)}
    table.columns[name] = Column("text")
    table.levels[name] = Levels(files)
    for partition in table.partitions:
        partition.coders[name] = partial(_same_code, code[partition.file])


def _lines(name: str, block: Block) -> tuple[Layer, None]:
    return Layer((name,), block.lines(np.arange(block.size))[None].astype(np.float64)), None


def _same_code(code: int, block: Block) -> Ints:
    return np.full(block.size, code)
