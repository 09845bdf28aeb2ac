"""Between Arrow and numpy by their buffers. pyarrow's own routes import pandas (0.3 s)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regcli.numeric.arrays import Bools, Floats, Ints


def view(array: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """The values, without a copy. Null slots hold anything."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * size)


def nulls(array: pa.Array) -> Bools:
    return ~_bits(array, 0) if array.null_count else np.zeros(len(array), dtype=bool)


def truths(array: pa.Array) -> Bools:
    return _bits(array, 1) & ~nulls(array)


def floats(array: pa.Array) -> Floats:
    """A float64 or int64 array as doubles, with NaN for null."""
    out = view(array, np.int64 if pa.types.is_int64(array.type) else np.float64).astype(np.float64)
    if array.null_count:
        out[nulls(array)] = np.nan
    return out


def float_rows(batch: pa.RecordBatch, size: int) -> Floats:
    """The same for many columns in one call: a row for each."""
    if not (size and batch.num_columns):
        return np.empty((batch.num_columns, size))
    rows: Floats = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
    return rows


def text_buffers(array: pa.Array) -> tuple[Ints, NDArray[np.uint8]]:
    """Where each string begins and the last one ends, and the bytes that this points into."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets or bytes(4), np.int32, len(array) + 1, array.offset * 4)
    return bounds, np.frombuffer(data or b"", np.uint8)


def from_text_buffers(bounds: Ints, data: Any, missing: Bools | None = None) -> pa.Array:
    offsets = pa.py_buffer(bounds.astype(np.int32, copy=False))
    buffers = [_validity(missing), offsets, pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)


def strings(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    return from_text_buffers(np.cumsum([0, *map(len, encoded)]), b"".join(encoded))


def scalar(text: str) -> pa.Scalar:
    return strings([text])[0]


def from_numpy(values: NDArray[Any], missing: Bools | None = None) -> pa.Array:
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffers = [_validity(missing), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def one_batch(table: pa.Table) -> pa.RecordBatch:
    if table.num_rows and table.num_columns:
        return table.combine_chunks().to_batches()[0]
    return pa.RecordBatch.from_arrays(list(map(whole, table.columns)), schema=table.schema)


def compact(array: pa.Array) -> pa.Array:
    """A copy that holds on to no larger buffer, as a slice or a parser's column may."""
    return pa.concat_arrays([array])


def _validity(missing: Bools | None) -> pa.Buffer | None:
    return None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))


def _bits(array: pa.Array, buffer: int) -> Bools:
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer] or b"", np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)
