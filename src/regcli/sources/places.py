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
    if "line" in names:
        table.add_layer(_lines)
        table.columns["line"] = Column("number", complete=True)
    if "line" in names and "line" in keys:
        numbers = partial(key_codes.column_numbers, "line")
        table.levels["line"] = Levels(key_codes.index_numbers(table, "line", numbers))
    if "file" in names:
        files = list(dict.fromkeys(partition.file for partition in table.partitions))
        code = {file: number for number, file in enumerate(files)}
        table.columns["file"], table.levels["file"] = Column("text"), Levels(files)
        for partition in table.partitions:
            partition.coders["file"] = partial(_same_code, code[partition.file])


def _lines(block: Block) -> tuple[Layer, None]:
    return Layer(("line",), block.lines(np.arange(block.size))[None].astype(np.float64)), None


def _same_code(code: int, block: Block) -> Ints:
    return np.full(block.size, code)
