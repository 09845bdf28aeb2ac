"""Each group's exact quantiles, in memory that does not grow with the rows.

A double's bits, suitably flipped, sort as the number does. Each pass counts the next few bits of
the values that share the bits found so far, and so settles those of every wanted rank.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import GroupSums
from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.numeric.arrays import Floats, Ints
from regcli.sources.table import Table

Bits = NDArray[np.uint64]
Values = Callable[[UsedRows], Floats]

_SIGN = np.uint64(1 << 63)
_MOST_COUNTS = 2**20  # in a pass, over all groups and ranks
_FEWEST_BITS, _MOST_BITS = 2, 13  # of a pass


def quantiles(table: Table, sample: Sample, values: Values, shares: Floats) -> Floats:
    """(group, share). R's default: between the values whose ranks lie around (n - 1) · share."""
    groups, ranks = sample.groups.size, 2 * len(shares)
    digits = min(_MOST_COUNTS // ranks, table.rows) // groups
    step = int(np.clip(digits.bit_length(), _FEWEST_BITS, _MOST_BITS))

    def counted(found: Bits, known: int) -> Floats:
        sums = GroupSums(groups, partial(_count, values, found, known, min(step, 64 - known)))
        run_pass(table, sample, [sums], "Finding quantiles")
        return np.cumsum(sums["counts"], axis=2)

    found = np.zeros((groups, ranks), np.uint64)
    up_to = counted(found[:, :1], 0)
    position = (up_to[:, :, -1] - 1) * shares
    rank = np.c_[np.floor(position), np.ceil(position)]  # among those with the bits found
    for known in range(0, 64, step):
        up_to = counted(found, known) if known else up_to
        passed = up_to <= rank[:, :, None]
        rank -= (up_to * passed).max(axis=2)
        found = found << np.uint64(min(step, 64 - known)) | passed.sum(axis=2, dtype=np.uint64)
    low, high = np.hsplit(_number(found), 2)
    between: Floats = low + position % 1 * (high - low)
    return between


def _count(
    values: Values, found: Bits, known: int, step: int, rows: UsedRows
) -> tuple[Ints, dict[str, Floats]]:
    """(segment, rank, digit)."""
    segments, bits = rows.segments, _sortable(values(rows)) >> np.uint64(64 - known - step)
    leading, first_cell = bits >> np.uint64(step), np.arange(segments.count) << step
    cells = (bits & np.uint64(2**step - 1)).view(np.int64) + segments.repeat(first_cell)
    counts = [
        np.bincount(cells[leading == own], minlength=segments.count << step)
        for own in segments.spread(found)
    ]
    return segments.ids, {"counts": np.stack([c.reshape(segments.count, -1) for c in counts], 1)}


def _sortable(numbers: Floats) -> Bits:
    bits = np.ascontiguousarray(numbers).view(np.uint64)
    return np.where(bits < _SIGN, bits | _SIGN, ~bits)


def _number(bits: Bits) -> Floats:
    return np.where(bits < _SIGN, ~bits, bits ^ _SIGN).view(np.float64)
