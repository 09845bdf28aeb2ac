"""A model's errors on some rows, whether or not it was fitted to them."""

from typing import NamedTuple

import numpy as np

from regcli.design.groups import Grouping
from regcli.design.rows import UsedRows
from regcli.estimate.model import Model
from regcli.numeric.arrays import Bools, Floats, stably_sorted
from regcli.numeric.segments import Segments
from regcli.numeric.spreads import Spreads

SCORES = OBSERVED, FITTED, ERROR = range(3)  # the columns of `Scorer.sums`


class Scored(NamedTuple):
    """By row. The first two are NaN where the model has no fit, or a term is undefined."""

    observed: Floats
    fitted: Floats
    undefined: Bools
    guessed: Floats  # the variance of the fixed effects whose levels are new


class Scorer(NamedTuple):
    model: Model
    groups: Grouping  # the model's
    by_group: bool = False  # also sum each group's errors

    def score(self, rows: UsedRows) -> Scored:
        """In the order of the rows, whose own segments play no part."""
        group = self.groups.of_rows(rows.block)
        if group is None:
            return self._score(UsedRows(rows.block, rows.index, Segments.whole(rows.size), None))
        group = group[rows.positions]
        group, order = stably_sorted(group, group >= 0)
        unknown = np.full((2, rows.size), np.nan)
        scored = Scored(unknown[0], unknown[1], np.zeros(rows.size, bool), np.zeros(rows.size))
        if len(order):
            grouped = UsedRows(rows.block, rows.positions[order], Segments.of(group), None)
            for column, own in zip(scored, self._score(grouped), strict=True):
                column[order] = own
        return scored

    def sums(self, rows: UsedRows) -> tuple[Spreads, dict[str, Floats]]:
        """For each of the rows' segments."""
        observed, fitted, undefined, guessed = self.score(rows)
        segments, error = rows.segments, observed - fitted
        scored = ~np.isnan(error)
        sums = {"scored": segments.tally(scored)}
        if undefined.any():
            sums["undefined"] = segments.tally(undefined)
        if self.model.effects:
            sums["guessed"] = segments.sum(scored * guessed)
        if self.by_group:
            sums["groups"] = self._by_group(rows, error, scored)
        return Spreads.of(np.array([observed, fitted, error]), segments, rows.weights), sums

    def _score(self, rows: UsedRows) -> Scored:
        model = self.model
        matrix, observed, faults = model.design.evaluate(rows, model.extended)
        fitted, guessed = model.mean_of_any_level(rows, matrix)
        undefined = model.design.undefined(rows) if faults else np.zeros(rows.size, dtype=bool)
        fitted[undefined] = np.nan
        return Scored(np.where(np.isnan(fitted), np.nan, observed), fitted, undefined, guessed)

    def _by_group(self, rows: UsedRows, error: Floats, scored: Bools) -> Floats:
        """(segment, 2, group): the rows, and their weighted squared errors."""
        groups, count = self.groups.size, rows.segments.count
        of_rows = self.groups.of_rows(rows.block)
        assert of_rows is not None
        cells = (rows.segments.repeat(np.arange(count)) * groups + of_rows[rows.positions])[scored]
        squares = (error**2 * (1 if rows.weights is None else rows.weights))[scored]
        sums = [
            np.bincount(cells, own, count * groups).reshape(count, -1) for own in (None, squares)
        ]
        return np.stack(sums, axis=1).astype(np.float64)
