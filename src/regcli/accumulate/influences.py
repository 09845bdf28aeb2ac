"""Each row's influence on some coefficients, as further columns of the sandwich."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from regcli.accumulate.residuals import ResidualMaker, Residuals
from regcli.design.matrix import Matrix
from regcli.design.rows import UsedRows
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import INPUT_ROUNDING, VISIBLE_RESIDUAL


class Influences(Residuals):
    """A coefficient is Σ w a'x y, where a is its column of inverse(X'WX). These are the a'x."""

    def __init__(
        self, maker: ResidualMaker, columns: Sequence[DoubleDouble], extended: Bools, rows: UsedRows
    ) -> None:
        super().__init__(maker, maker.problem.evaluate(rows, maker.extended))
        self.influences = np.array(
            [
                self.working.matrix.extended_combine(column).high
                if own
                else self.working.matrix.combine(column.high)
                for column, own in zip(columns, extended, strict=True)
            ]
        )

    @cached_property
    def score_regressors(self) -> Matrix:
        own = super().score_regressors
        added = own.width + np.arange(len(self.influences))
        slots, dense = np.r_[own.slots, added], np.r_[own.dense, self.influences]
        return Matrix(own.width + len(added), slots, dense, own.dummies, self.segments)


def influence_sizes(typical: Floats, rows: Influences) -> tuple[Ints, dict[str, Floats]]:
    """The squares of the scores, and of what the response's own rounding could put in them."""
    segments = rows.segments
    rounding = np.fmin(
        INPUT_ROUNDING * np.abs(rows.observed), VISIBLE_RESIDUAL * segments.spread(typical)
    )
    rounding = rows.working.weighted(rounding / segments.spread(rows.maker.scale))
    return segments.ids, {
        "scores": segments.sum((rows.influences * rows.score_residuals) ** 2),
        "rounding": segments.sum((rows.influences * rounding) ** 2),
    }
