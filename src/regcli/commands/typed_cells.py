"""Give types to the input's own columns, where they are copied to an output that has types.

The engine keeps these columns as text, unless the input has them as doubles. One that the model
uses as numbers is written with the values that the model used. Any other gets a type only if all of
its cells plainly have that type.
"""

from collections.abc import Container, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regcli.numeric import arrow
from regcli.report.formats.column_types import narrowest_type, types_of_texts
from regcli.sources.cells.spelling import markers_among_numbers
from regcli.sources.header import Header
from regcli.sources.table import Block, Column, Table

_PROBED_CELLS = 100  # so many nearly always show that a column of numbers has fractions


class TypedCells(NamedTuple):
    """The type of each column of the input, and how to convert its cells."""

    types: list[pa.DataType]
    numeric_names: Mapping[int, str]  # of the columns that the model uses as numbers, by position

    @classmethod
    def of(cls, table: Table) -> "TypedCells":
        """Find the types, in one pass over the cells."""
        header = Header("", table.names)
        used = [*table.categorical_columns.items(), *table.columns.items()]
        numeric_names = _names_by_position(header, table.columns.items(), "number")
        text_positions = _names_by_position(header, used, "text")
        has_decimal_commas = any(column.decimal == "," for _, column in used)

        types = []
        possible_types = partial(_possible_types, numeric_names)
        by_block = list(table.map(possible_types, "Finding the types of the columns"))
        for position in range(len(table.names)):
            candidates = [of_block[position] for of_block in by_block] or [set()]
            arrow_type = narrowest_type(set.intersection(*candidates))
            if position in numeric_names:
                arrow_type = arrow_type if arrow_type == pa.int64() else pa.float64()
            elif position in text_positions:
                arrow_type = pa.string()
            elif has_decimal_commas and arrow_type == pa.float64():
                arrow_type = pa.string()  # 1.250 may mean 1250
            types.append(arrow_type)
        return cls(types, numeric_names)

    def convert(self, block: Block) -> list[pa.Array]:
        """Return every column of the input, with its type."""
        return [
            self._convert_column(block, position, cells)
            for position, cells in enumerate(block.stored_cells())
        ]

    def _convert_column(self, block: Block, position: int, cells: pa.Array) -> pa.Array:
        arrow_type = self.types[position]
        if arrow_type == pa.string():
            texts = cells.cast(pa.string())
            return _nulled(texts, pc.equal(texts, arrow.scalar("")))
        if position not in self.numeric_names:
            if cells.type == arrow_type:
                return _nulled(cells, pc.is_nan(cells))
            return _present_texts(cells).cast(arrow_type)

        values = block.values(self.numeric_names[position])
        is_missing = np.isnan(values)
        if arrow_type == pa.float64():
            return arrow.from_numpy(values, is_missing)
        # The cells have every digit of a long integer, which the model's doubles may lack.
        return _nulled(_present_texts(cells).cast(arrow_type), arrow.from_numpy(is_missing))


def _names_by_position(
    header: Header, columns: Iterable[tuple[str, Column]], kind: str
) -> dict[int, str]:
    """Find the columns of one kind in the header. Derived columns, such as lags, are not there."""
    return {
        header.position(name): name
        for name, column in columns
        if column.kind == kind and name in header
    }


def _possible_types(numeric_positions: Container[int], block: Block) -> list[set[pa.DataType]]:
    types = []
    for position, cells in enumerate(block.stored_cells()):
        has_numbers = position in numeric_positions or cells.type == pa.float64()
        if has_numbers and pa.int64() not in types_of_texts(_present_texts(cells[:_PROBED_CELLS])):
            types.append({pa.float64()})
        else:
            types.append(types_of_texts(_present_texts(cells)))
    return types


def _present_texts(cells: pa.Array) -> pa.Array:
    """Trim the cells, and replace the usual markers of missing numbers by null."""
    trimmed = pc.ascii_trim_whitespace(cells.cast(pa.string()))
    markers = arrow.strings(list(markers_among_numbers(())))
    return _nulled(trimmed, pc.is_in(trimmed, markers))


def _nulled(array: pa.Array, is_null: pa.Array) -> pa.Array:
    if not is_null.true_count:
        return array
    return pc.if_else(is_null, pa.nulls(len(array), array.type), array)
