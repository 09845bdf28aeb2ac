"""Reading tables that are already in memory: pandas and polars DataFrames, and Arrow tables."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.sources.cells.spelling import typed_cell_text
from regcli.sources.pieces import FormatMetadata, OpenedInput
from regcli.sources.typed.arrow_types import (
    array_from_objects,
    field_metadata,
    flatten_structs,
    open_columns,
)

if TYPE_CHECKING:
    import pandas as pd

_PLAIN_NUMBERS = (np.dtype(np.float64), np.dtype(np.int64))


def open_in_memory_table(data: pd.DataFrame | pa.Table, file: str) -> OpenedInput:
    """Open a pandas DataFrame or an Arrow table. Messages refer to it as `file`."""
    if isinstance(data, pa.Table):
        return _open_arrow_table(flatten_structs(data), file)
    return _open_dataframe(data, file)


def open_single_row(cells: Mapping[str, str], file: str) -> OpenedInput:
    """Open a table of one row, from the text of each column's cell."""
    columns = [arrow.strings([cell]) for cell in cells.values()]
    return _open_arrow_table(pa.Table.from_arrays(columns, list(cells)), file)


def _open_arrow_table(table: pa.Table, file: str) -> OpenedInput:
    def get_metadata(position: int, column: pa.ChunkedArray) -> FormatMetadata:
        return _column_metadata(table.field(position), column)

    return open_columns(file, table.column_names, table.num_rows, table.column, get_metadata)


def _column_metadata(field: pa.Field, column: pa.ChunkedArray) -> FormatMetadata:
    """Merge the metadata of all chunks, since each chunk may have a dictionary of its own."""
    by_chunk = [field_metadata(field, chunk) for chunk in column.chunks]
    return reduce(FormatMetadata.merged, by_chunk) if by_chunk else FormatMetadata()


# pandas


def _open_dataframe(frame: pd.DataFrame, file: str) -> OpenedInput:
    labels = frame.columns.tolist()

    def get_column(position: int) -> pa.ChunkedArray:
        # Selecting by name is faster, but other kinds of label may select several columns.
        label = labels[position]
        has_name = isinstance(label, str) and frame.columns.is_unique
        array = _series_to_arrow(frame[label] if has_name else frame.iloc[:, position])
        if isinstance(array, pa.ChunkedArray):
            return array
        return pa.chunked_array([array])

    def get_metadata(position: int, column: pa.ChunkedArray) -> FormatMetadata:
        return _column_metadata(pa.field("", column.type), column)

    names = [str(label) for label in labels]
    return open_columns(file, names, len(frame), get_column, get_metadata)


def _series_to_arrow(series: pd.Series[Any]) -> pa.Array | pa.ChunkedArray:
    """Convert a pandas column. Values that Arrow cannot represent faithfully become text."""
    import pandas as pd

    if series.dtype in _PLAIN_NUMBERS:
        # Arrow's conversion would search the whole column for NaN, only to turn them into nulls.
        return arrow.from_numpy(np.asarray(series.values))
    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(series.to_numpy())

    is_mixed = series.dtype == object and pd.api.types.infer_dtype(series).startswith("mixed")
    if not is_mixed:
        with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
            array = pa.array(series, from_pandas=True)
            if not _is_pandas_extension(array.type):
                return array

    if isinstance(series.dtype, pd.CategoricalDtype):  # whose labels are periods or intervals
        labels = arrow.strings([typed_cell_text(category) for category in series.cat.categories])
        codes = series.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(arrow.from_numpy(codes, codes < 0), labels)
    objects = series.astype(object).where(series.notna(), None)
    return array_from_objects(objects.tolist())


def _is_pandas_extension(data_type: pa.DataType) -> bool:
    """Return whether a type, or the labels of a dictionary type, has a meaning only in pandas."""
    value_type = getattr(data_type, "value_type", data_type)
    extension_name: str = getattr(value_type, "extension_name", "")
    return extension_name.startswith("pandas.")


# polars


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
    """Convert one column to a table, whose schema distinguishes a Categorical from an Enum."""
    if not series.dtype.is_object():  # Arrow would receive the objects' addresses
        with suppress(pa.ArrowException):
            return pa.table(series.to_frame())
    if series.dtype.is_integer():  # it has 128 bits, or else Arrow would have taken it
        return pa.table(series.cast(str).to_frame())
    return pa.Table.from_arrays([array_from_objects(series.to_list())], [series.name])
