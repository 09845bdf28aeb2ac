"""Column sums, and the totals row that they give away."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from regcli.arrays import Floats
from regcli.errors import DataError, Place, listed, quoted

_ROUNDING = 1e-4  # a total of unrounded figures differs a little from that of the printed ones
_LEAST_ROWS = 4  # 1, 2, 3 is no total


class Tally(NamedTuple):
    total: float
    filled: int
    last: float


Tallies = dict[str, Tally]


def tally(names: Sequence[str], numbers: Floats) -> Tallies:
    if not numbers.size:
        return {}
    totals, counts = numbers.sum(axis=1), np.full(len(names), numbers.shape[1])
    for row in np.flatnonzero(np.isnan(totals)):
        present = numbers[row][~np.isnan(numbers[row])]
        totals[row], counts[row] = present.sum(), len(present)
    figures = map(Tally, totals.tolist(), counts.tolist(), numbers[:, -1].tolist())
    return dict(zip(names, figures, strict=True))


def combined(tallies: Iterable[Tallies], name: str) -> Tally:
    totals, counts, lasts = zip(*(partition[name] for partition in tallies), strict=True)
    return Tally(sum(totals), sum(counts), lasts[-1])


def require_no_totals_row(
    tallies: Sequence[Tallies], names: Sequence[str], last: Place, skipped: int
) -> None:
    """`tallies` are those of one file's partitions."""
    for name in names:
        total, count, value = combined(tallies, name)
        if count < _LEAST_ROWS or not math.isclose(value, total - value, rel_tol=_ROUNDING):
            return
    if any(tallies[-1][name].last for name in names):
        raise DataError(
            f"the last row is the sum of the others in {listed([quoted(n) for n in names])}",
            place=last,
            hint=f"Leave a totals row out with --skip-footer {skipped + 1}."
            + ("" if skipped else " If it is data, keep it with --skip-footer 0."),
        )
