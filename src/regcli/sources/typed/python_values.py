"""A column of Python objects, as JSON and a DataFrame's `object` columns give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.sources.cells.spelling import EXACT_WHOLE, spelled


def python_column(values: Sequence[Any]) -> pa.Array:
    """Numbers only if all of them are: Arrow would take `true` among numbers for 1."""
    kinds = set(map(type, values)) - {type(None)}
    is_long = int in kinds and any(
        type(value) is int and abs(value) >= EXACT_WHOLE for value in values
    )
    if kinds <= {int, float} and not is_long:
        return arrow.from_numpy(
            np.array(values, np.float64), np.array([v is None for v in values], bool)
        )
    return arrow.strings(["" if value is None else spelled(value) for value in values])
