"""Conversions between Arrow and numpy that go directly through the memory buffers.

pyarrow's `to_numpy`, `pa.array` and `pa.scalar` import pandas, which adds 0.3 s to a run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regcli.numeric.arrays import Bools, Floats, Ints

# The positions of an Arrow array's buffers.
_VALIDITY_BUFFER = 0
_VALUES_BUFFER = 1

_OFFSET_BYTES = 4  # A string array has 32-bit offsets.


def view(array: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """Return the values of a fixed-width array without a copy. Nulls have arbitrary values."""
    buffer = array.buffers()[_VALUES_BUFFER] or b""
    item_size = np.dtype(dtype).itemsize
    return np.frombuffer(buffer, dtype, count=len(array), offset=array.offset * item_size)


def nulls(array: pa.Array) -> Bools:
    """Return a mask of the null entries."""
    if not array.null_count:
        return np.zeros(len(array), dtype=bool)
    return ~_unpack_bits(array, _VALIDITY_BUFFER)


def to_bools(array: pa.Array) -> Bools:
    """Convert a boolean array, with False for null."""
    return _unpack_bits(array, _VALUES_BUFFER) & ~nulls(array)


def floats(array: pa.Array) -> Floats:
    """Copy a float64 or int64 array to doubles, with NaN for null."""
    dtype = np.int64 if pa.types.is_int64(array.type) else np.float64
    values = view(array, dtype).astype(np.float64)
    if array.null_count:
        values[nulls(array)] = np.nan
    return values


def float_rows(batch: pa.RecordBatch, size: int) -> Floats:
    """Copy a batch of `size` records to a (column, record) array, with NaN for null."""
    if size == 0 or batch.num_columns == 0:
        return np.empty((batch.num_columns, size))
    values: Floats = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    return values


def text_buffers(array: pa.Array) -> tuple[Ints, NDArray[np.uint8]]:
    """Return the bounds and bytes of a string array: string i is data[bounds[i]:bounds[i + 1]]."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(
        offsets or bytes(_OFFSET_BYTES),
        np.int32,
        count=len(array) + 1,
        offset=array.offset * _OFFSET_BYTES,
    )
    return bounds, np.frombuffer(data or b"", np.uint8)


def from_text_buffers(bounds: Ints, data: Any, missing: Bools | None = None) -> pa.Array:
    """Build a string array from bounds and bytes. This is the inverse of `text_buffers`."""
    offsets = pa.py_buffer(bounds.astype(np.int32, copy=False))
    buffers = [_validity_bitmap(missing), offsets, pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)


def strings(values: Sequence[str]) -> pa.Array:
    """Build a string array from Python strings."""
    encoded = [value.encode(errors="replace") for value in values]
    bounds = np.cumsum([0, *map(len, encoded)])
    return from_text_buffers(bounds, b"".join(encoded))


def scalar(text: str) -> pa.Scalar:
    """Build a string scalar."""
    return strings([text])[0]


def from_numpy(values: NDArray[Any], missing: Bools | None = None) -> pa.Array:
    """Build an array of numbers or booleans, with null wherever `missing` is true."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [_validity_bitmap(missing), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def as_single_array(column: pa.ChunkedArray) -> pa.Array:
    """Return a chunked column as one array. A single chunk is not copied."""
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks()


def one_batch(table: pa.Table) -> pa.RecordBatch:
    """Return a table as a single record batch, even if the table is empty."""
    if table.num_rows and table.num_columns:
        return table.combine_chunks().to_batches()[0]
    columns = [as_single_array(column) for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, schema=table.schema)


def compact(array: pa.Array) -> pa.Array:
    """Return a copy that keeps no larger buffer alive, as a slice or a parser's column may."""
    return pa.concat_arrays([array])


def _validity_bitmap(missing: Bools | None) -> pa.Buffer | None:
    if missing is None:
        return None
    return pa.py_buffer(np.packbits(~missing, bitorder="little"))


def _unpack_bits(array: pa.Array, buffer_index: int) -> Bools:
    """Return one boolean per entry from one of the array's bitmaps."""
    packed = np.frombuffer(array.buffers()[buffer_index] or b"", np.uint8)
    bits = np.unpackbits(packed, bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)
