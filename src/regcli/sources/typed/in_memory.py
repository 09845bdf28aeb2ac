"""DataFrames, Arrow tables and whatever else can become one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from regcli.numeric import arrow
from regcli.sources.cells.spelling import spelled
from regcli.sources.pieces import FormatMetadata, Origin
from regcli.sources.typed.arrow_types import clues_of, open_columns, python_column

if TYPE_CHECKING:
    import pandas as pd


def open_object(data: pd.DataFrame | pa.Table, file: str) -> Origin:
    return _open_table(data, file) if isinstance(data, pa.Table) else _open_frame(data, file)


def open_cells(cells: Mapping[str, str], file: str) -> Origin:
    """One row of text."""
    columns = [arrow.strings([cell]) for cell in cells.values()]
    return _open_table(pa.Table.from_arrays(columns, list(cells)), file)


def table_from_polars(frame: Any) -> pa.Table:
    """Convert a polars DataFrame. A column of a type that Arrow lacks is converted to text."""
    fields = []
    columns = []
    for series in frame.iter_columns():
        table = _polars_column(series)
        fields.append(table.field(0))
        columns.append(table.column(0))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _polars_column(series: Any) -> pa.Table:
    """Convert one column to a table, whose schema tells a Categorical from an Enum."""
    if not series.dtype.is_object():  # Arrow would receive the objects' addresses
        with suppress(pa.ArrowException):
            return pa.table(series.to_frame())
    if series.dtype.is_integer():  # of 128 bits
        return pa.table(series.cast(str).to_frame())
    return pa.Table.from_arrays([python_column(series.to_list())], [series.name])


def _open_table(table: pa.Table, file: str) -> Origin:
    def clues(position: int, column: pa.ChunkedArray) -> FormatMetadata:
        return _clues(table.field(position), column)

    return open_columns(file, table.column_names, table.num_rows, table.column, clues)


def _open_frame(frame: pd.DataFrame, file: str) -> Origin:
    def column(position: int) -> pa.ChunkedArray:
        converted = _converted(frame.iloc[:, position])
        return (
            converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])
        )

    def clues(position: int, column: pa.ChunkedArray) -> FormatMetadata:
        return _clues(pa.field("", column.type), column)

    return open_columns(file, list(map(str, frame.columns)), len(frame), column, clues)


def _clues(field: pa.Field, column: pa.ChunkedArray) -> FormatMetadata:
    found = [clues_of(field, chunk) for chunk in column.chunks]
    return reduce(FormatMetadata.merged, found) if found else FormatMetadata()


def _converted(series: pd.Series[Any]) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(series.to_numpy())
    mixed = series.dtype == object and pd.api.types.infer_dtype(series).startswith("mixed")
    if not mixed:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            converted = pa.array(series, from_pandas=True)
            kind = getattr(converted.type, "value_type", converted.type)
            if not getattr(kind, "extension_name", "").startswith("pandas."):
                return converted
    if isinstance(series.dtype, pd.CategoricalDtype):  # of periods or intervals
        labels = arrow.strings(list(map(spelled, series.cat.categories)))
        codes = series.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(arrow.from_numpy(codes, codes < 0), labels)
    return python_column(series.astype(object).where(series.notna(), None).tolist())
