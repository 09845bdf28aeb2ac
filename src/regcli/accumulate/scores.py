"""The meat of each sandwich: sums of products of the scores, x times the weighted residual."""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.residuals import Residuals
from regcli.accumulate.sums import LevelPart, LevelSums, add_at, sums_by_level
from regcli.errors import DataError
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import Segments
from regcli.numeric.tolerances import FULL_LEVERAGE


class RowMeat:
    """White's: Σ x x' e² / (1 - leverage)^power. The power is 1 for HC2 and 2 for HC3.

    A row with a leverage of 1 has a residual of zero, whatever its variance. With `fills_in`, such
    a row is given the average variance of all rows.
    """

    def __init__(self, groups: int, width: int, power: int, fills_in: bool) -> None:
        self.measure = partial(_row_meat, power, fills_in)
        self.total = np.zeros((groups, width, width))
        self.faults: dict[int, DataError] = {}

    def add(self, part: tuple[Ints, Floats, dict[int, DataError]]) -> None:
        add_at(self.total, *part[:2])
        self.faults = part[2] | self.faults


def _row_meat(
    power: int, fills_in: bool, residuals: Residuals
) -> tuple[Ints, Floats, dict[int, DataError]]:
    scores, faults = residuals.score_residuals, {}
    if fills_in:
        scores = residuals.with_average_variance(residuals.design_leverage > FULL_LEVERAGE)
    if power:
        room = 1 - residuals.leverage
        for group, row in residuals.rows.firsts(room == 0):
            faults[group] = DataError(
                f"this row has a leverage of 1, so HC{power + 1} is undefined",
                place=residuals.rows.place(row),
                hint="It alone fixes a coefficient. Use --se hc1, or leave it out with --where.",
            )
        scores = np.where(room > 0, scores / (room if power == 2 else np.sqrt(room)), 0)
    return residuals.segments.ids, residuals.score_regressors.scaled(scores).gram(), faults


def cluster_scores(key: str, width: int, count: int) -> LevelSums:
    """One more row, the last, is nonzero for the clusters that have rows."""
    return LevelSums(width + 1, count, partial(_cluster_scores, key))


def _cluster_scores(key: str, residuals: Residuals) -> LevelPart:
    codes, basis = residuals.rows.codes(key), residuals.score_regressors
    return sums_by_level(basis, codes, residuals.score_residuals, counted=True)


class _Edge(NamedTuple):
    """The scores of each segment's first or last rows, from the outside in; padded with zeros."""

    scores: Floats
    ticks: Floats


class _Lagged(NamedTuple):
    ids: Ints
    sizes: Ints
    meat: Floats
    head: _Edge
    tail: _Edge
    is_timed: bool  # otherwise ticks count the segment's own rows


class LaggedMeat:
    """Newey and West's: Σ (1 - |t - s| / (lags + 1)) score[t] score[s]', over the near pairs.

    Blocks meet through their first and last rows, as many as there are lags.
    """

    def __init__(self, width: int, lags: Ints) -> None:
        self.measure = partial(_lagged_meat, lags)
        self.total = np.zeros((len(lags), width, width))
        self._lags, self._steps, self._rows = lags, np.arange(lags.max()), np.zeros(len(lags))
        shape = (len(lags), len(self._steps))
        self._tail = _Edge(np.zeros((*shape, width)), np.zeros(shape))

    def add(self, part: _Lagged) -> None:
        ids, (scores, ticks) = part.ids, (own[part.ids] for own in self._tail)
        before = 0 if part.is_timed else self._rows[ids, None]
        distance = np.abs((part.head.ticks + before)[..., None] - ticks[:, None])
        weights = _bartlett(distance, self._lags[ids, None, None])
        across = part.head.scores.swapaxes(1, 2) @ (weights @ scores)
        add_at(self.total, ids, part.meat + across + across.swapaxes(1, 2))
        older = self._steps - part.sizes[:, None]
        is_new, at = older < 0, (np.arange(len(ids))[:, None], np.maximum(older, 0))
        self._tail.scores[ids] = np.where(is_new[..., None], part.tail.scores, scores[at])
        self._tail.ticks[ids] = np.where(is_new, part.tail.ticks + before, ticks[at])
        self._rows[ids] += part.sizes


def _lagged_meat(lags: Ints, residuals: Residuals) -> _Lagged:
    segments, most, timed = residuals.segments, int(lags.max()), residuals.rows.ticks
    ticks = (
        np.arange(float(segments.rows)) - segments.repeat(segments.starts)
        if timed is None
        else timed
    )
    scores = residuals.score_regressors.scaled(residuals.score_residuals).expanded()
    half = segments.cross(scores, _smoothed(scores, segments, ticks, lags[segments.ids]))
    head, tail = (
        _Edge(
            segments.leading(scores, slice(None), most, backwards),
            segments.leading(ticks[None], slice(None), most, backwards)[..., 0],
        )
        for backwards in (False, True)
    )
    meat = half + half.swapaxes(1, 2)
    return _Lagged(segments.ids, segments.sizes, meat, head, tail, timed is not None)


def _smoothed(scores: Floats, segments: Segments, ticks: Floats, lags: Ints) -> Floats:
    """Half of each score, plus the weighted scores before it in its own segment."""
    steps = np.minimum(np.diff(ticks, prepend=0), lags.max() + 1).astype(np.intp)
    steps[segments.starts] = lags.max() + 1
    spaced = np.cumsum(steps) - steps[0]
    result, padded = np.zeros_like(scores), np.zeros(spaced[-1] + 1)
    for lag in set(lags.tolist()):
        kernel = np.append(0.5, _bartlett(np.arange(1.0, lag + 1), lag))
        own = segments.repeat(lags) == lag
        for smooth, column in zip(result, scores, strict=True):
            if column.any():
                padded[spaced] = column
                np.copyto(smooth, np.convolve(padded, kernel)[spaced], where=own)
    return result


def _bartlett(distance: Floats, lags: Ints | int) -> Floats:
    return np.maximum(1 - distance / (lags + 1), 0)
