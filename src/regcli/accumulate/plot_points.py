"""A bounded picture of any number of rows: a seeded sample, the tails, and their footprint.

The footprint has one row for each occupied cell of a grid over residual, fitted value and
leverage. Every unusual row is laid on that grid, so a lone outlier is always in it.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.extremes import Points, count_of, describe_rows, joined, taken
from regcli.accumulate.residuals import Residuals
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.batches import Batches

TAIL = 500
_SAMPLE, _SEED = 10_000, 1
_UNUSUAL = 3.0
_USUAL_ROWS = 400_000  # about this many of the others are enough to fill their cells
_CELLS_PER_UNIT = (28, 28, 3)


class Outline(NamedTuple):
    centre: float  # of the fitted values
    spread: float
    mean_leverage: float
    columns: Sequence[str]  # to plot against
    keys: Sequence[str]
    added: Mapping[int, Floats]  # by slot: the combination that is what the others leave of it


class PlotPoints:
    def __init__(self, rows: int, used: int, outline: Outline) -> None:
        self.is_sampled = used > _SAMPLE
        chosen = _seeded_sample(rows, _SAMPLE * rows // used) if self.is_sampled else None
        self.measure = partial(_measure, chosen, max(used // _USUAL_ROWS, 1), outline)
        self.tails = np.zeros(0)  # the lowest and the highest unit residuals, in order
        self._sample: list[Points] = []
        self._footprint = Batches(_one_a_cell, count_of)

    def add(self, part: tuple[Points, Points, Floats]) -> None:
        sample, footprint, tails = part
        self._sample.append(sample)
        self._footprint.add(footprint)
        self.tails = _tails(np.concatenate([self.tails, tails]))

    def sample(self) -> Points:
        return joined(self._sample)

    def footprint(self) -> Points:
        return self._footprint.merged()


def _one_a_cell(parts: list[Points]) -> Points:
    points = joined(parts)
    return taken(points, np.unique(points["cell"], return_index=True)[1])


def _seeded_sample(rows: int, count: int) -> Ints:
    """One row from each of equal stretches, so that sorted input is covered evenly."""
    edges = np.arange(count + 1) * rows // count
    return np.random.default_rng(_SEED).integers(edges[:-1], edges[1:])


def _tails(values: Floats) -> Floats:
    ordered = np.sort(values)
    return ordered if len(values) <= 2 * TAIL else np.r_[ordered[:TAIL], ordered[-TAIL:]]


def _measure(
    chosen: Ints | None, stride: int, outline: Outline, residuals: Residuals
) -> tuple[Points, Points, Floats]:
    rows, start = residuals.rows, residuals.rows.block.start
    wanted = np.full(rows.block.size, chosen is None)
    if chosen is not None:
        wanted[chosen[slice(*np.searchsorted(chosen, [start, start + len(wanted)]))] - start] = True
    sample = np.flatnonzero(wanted if rows.index is None else wanted[rows.index])

    fitted = (residuals.linear - outline.centre) / outline.spread
    # Leverage counts only as far as the fitted value does not already imply it.
    axes = [residuals.unit, fitted, residuals.leverage / outline.mean_leverage / (1 + fitted**2)]
    laid = (np.abs(axes[0]) > _UNUSUAL) | (np.abs(axes[1]) > _UNUSUAL) | (axes[2] > _UNUSUAL)
    laid[-start % stride :: stride] = True
    at = np.flatnonzero(laid)
    cell = np.zeros(len(at), np.int64)
    for axis, fineness in zip(axes, _CELLS_PER_UNIT, strict=True):
        step = np.nan_to_num(np.arcsinh(axis[at]) * fineness).clip(-2000, 2000)
        cell = cell * 4096 + np.floor(step).astype(np.int64)
    cell, first = np.unique(cell, return_index=True)

    added = {slot: residuals.working.matrix.combine(own) for slot, own in outline.added.items()}

    def described(at: Ints) -> Points:
        points = describe_rows(residuals, at)
        points |= {f"value:{name}": rows.values(name)[at] for name in outline.columns}
        points |= {f"code:{key}": rows.codes(key)[at] for key in outline.keys}
        return points | {f"added:{slot}": own[at] for slot, own in added.items()}

    return described(sample), described(at[first]) | {"cell": cell}, _tails(residuals.unit)
