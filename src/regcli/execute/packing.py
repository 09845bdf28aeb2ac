"""Halving what goes to disk. Most exported numbers have few decimals, and fit 32 bits exactly."""

import io
import pickle
from typing import Any

import numpy as np

from regcli.numeric.arrays import Floats, Ints

_SCALES = 10.0 ** np.arange(10)
_GLANCE = 32


def take_apart(payload: Any, packed: bool) -> tuple[bytes, list[memoryview]]:
    """An outline, and the payload's arrays. `pickle.loads` puts the two together again."""
    outline, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = _Packer if packed else pickle.Pickler
    pickler(outline, protocol=5, buffer_callback=buffers.append).dump(payload)
    return outline.getvalue(), [buffer.raw() for buffer in buffers]


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_matrix = isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype == np.float64
        parts = _pack(value) if is_matrix and value.shape[1] > _GLANCE else None
        return (_unpack, parts) if parts else NotImplemented


def _pack(columns: Floats) -> tuple[Ints, Floats] | None:
    """Whole numbers and each column's power of ten, if they give back every value."""
    head, tried = columns[:, :_GLANCE], _SCALES[:, None, None]
    fits = (np.rint(head * tried) / tried == head).all(axis=2)
    if not fits.any(axis=0).all():
        return None
    scales = _SCALES[fits.argmax(axis=0)][:, None]
    whole = np.empty(columns.shape, np.int32)
    for own, column, scale in zip(whole, columns, scales, strict=True):
        np.rint(column * scale, out=own, casting="unsafe")
        if not np.array_equal(own / scale, column):
            return None
    return whole, scales


def _unpack(whole: Ints, scales: Floats) -> Floats:
    return whole / scales
