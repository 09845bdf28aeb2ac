"""Whole columns to text at once, for output that has a line for every row or group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regcli.numeric import arrow
from regcli.results.glossary import BOOLEANS, WHOLE_NUMBERS


def numbers_as_text(name: str, values: NDArray[Any]) -> pa.Array:
    """At full precision, and null where undefined."""
    undefined = ~np.isfinite(values)
    if name in BOOLEANS or name in WHOLE_NUMBERS or values.dtype.kind != "f":
        values = np.where(undefined, 0, values).astype(bool if name in BOOLEANS else np.int64)
    else:
        values = values + 0.0  # no negative zero
    return arrow.from_numpy(values, undefined if undefined.any() else None).cast(pa.string())


def lines(parts: Sequence[pa.Array | str], null: str) -> memoryview:
    """Each row's parts, end to end. Plain text is the same in every row."""
    pieces = [arrow.scalar(part) if isinstance(part, str) else part for part in [*parts, ""]]
    joined = pc.binary_join_element_wise(*pieces, null_handling="replace", null_replacement=null)
    bounds, data = arrow.text_buffers(joined)
    return data[bounds[0] : bounds[-1]].data
