"""Rows that are alone in a level of a fixed effect, and those that their removal leaves alone."""

from collections.abc import Sequence

import numpy as np

from regcli.numeric.arrays import Bools, Ints, distinct


def surviving_rows(codes: Sequence[Ints], counts: Sequence[Ints]) -> Bools | None:
    """None if all survive. `counts` are the rows in each level of each effect."""
    lone = [np.flatnonzero(count == 1) for count in counts]
    if not any(map(len, lone)):
        return None
    # In a level with one row left, the sum of the row numbers is that row: no round scans all rows.
    numbers, counts = np.arange(len(codes[0]), dtype=np.int64), [own.copy() for own in counts]
    sums = [np.zeros(len(count), np.int64) for count in counts]
    for total, own in zip(sums, codes, strict=True):
        np.add.at(total, own, numbers)
    alive = np.ones(len(numbers), dtype=bool)
    while any(map(len, lone)):
        rows = distinct(np.concatenate([total[at] for total, at in zip(sums, lone, strict=True)]))
        alive[rows], lone = False, []
        for total, count, own in zip(sums, counts, codes, strict=True):
            touched = own[rows]
            np.subtract.at(total, touched, rows)
            np.subtract.at(count, touched, 1)
            lone.append(touched[count[touched] == 1])
    return alive
