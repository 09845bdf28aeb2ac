"""A least-squares problem as the passes see it, and a solution applied to its rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import BESIDE_CONSTANT, RESPONSE
from regcli.design.design import Design, Evaluated
from regcli.design.matrix import Matrix
from regcli.design.passes import Accumulator, run_pass
from regcli.design.rows import Rows, UsedRows
from regcli.design.sample import RowFilter
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import DoubleDouble, Number
from regcli.numeric.tolerances import FULL_LEVERAGE
from regcli.sources.table import Table

_BLOCK_CELLS = 2**20
_LEAST_ROWS = 2048

Effects = Mapping[str, Floats]  # for each fixed effect, (slot, level), without the constant


class WorkingResponse(NamedTuple):
    """What an estimator makes of some rows, for least squares to fit in their place."""

    columns: Mapping[int, Number]  # by slot, as given
    weights: Floats | None  # they replace the user's, so they include them
    linear: Floats | None = None  # with a link: the linear predictor that they were made at
    mean: Floats | None = None


WorkingResponseFunction = Callable[
    [UsedRows, Evaluated], WorkingResponse
]  # runs on workers, so it must be picklable


class WorkingRows:
    """A block's share of the problem, in the working basis."""

    def __init__(self, rows: UsedRows, evaluated: Evaluated, reworked: WorkingResponse) -> None:
        self.rows, self.segments = rows, rows.segments
        _, self.weights, self.linear, self.mean = reworked
        self.matrix, self.observed, self.faults = evaluated

    @cached_property
    def root_weights(self) -> Floats | None:
        return None if self.weights is None else np.sqrt(self.weights)

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def weighted_matrix(self) -> Matrix:
        return self.matrix.scaled(self.root_weights)


class Problem(NamedTuple):
    row_filter: RowFilter
    design: Design
    working_response: WorkingResponseFunction | None = None
    shift: Floats | None = None  # (group, slot): taken off each dense column
    effects: Effects = {}
    corrections: Effects = {}  # to the effects; taking them off needs double-double
    extended: bool = False  # the rework needs double-double

    def evaluate(self, rows: UsedRows, extended: bool = False) -> WorkingRows:
        evaluated = self.design.evaluate(rows, extended or self.extended or bool(self.corrections))
        matrix = evaluated.matrix
        reworked = (
            self.working_response(rows, evaluated)
            if self.working_response
            else WorkingResponse({}, rows.weights)
        )
        for column_index, column in reworked.columns.items():
            matrix.replace(column_index, column)
        for column_index in self.design.offset_indices:
            matrix.replace(RESPONSE, matrix.column(RESPONSE) - matrix.column(column_index))
        if self.shift is not None:
            matrix.subtract(matrix.by_row(self.shift))
        for key, effects in [*self.effects.items(), *self.corrections.items()]:
            matrix.subtract(np.take(effects, rows.codes(key), axis=1), BESIDE_CONSTANT)
        return WorkingRows(rows, evaluated, reworked)

    def focused(self, groups: Bools) -> "Problem":
        """For a pass that only some groups need."""
        return self._replace(row_filter=self.row_filter._replace(focus=groups))

    def most_rows(self, expanded: bool = False) -> int:
        """How many rows a block may have, for its matrix to stay small."""
        width = self.design.width if expanded else len(self.design.dense_indices)
        return max(_BLOCK_CELLS // width, _LEAST_ROWS)


def run_matrix_pass(
    table: Table,
    problem: Problem,
    accumulators: Sequence[Accumulator],
    stage: str,
    *,
    extended: bool = False,
    expanded: bool = False,
) -> None:
    """The accumulators get `WorkingRows`. `expanded` says that they multiply the dummies out."""
    most_rows = problem.most_rows(expanded) // (4 if extended else 1)
    prepare = partial(problem.evaluate, extended=extended)
    run_pass(table, problem.row_filter, accumulators, stage, most_rows, prepare)


class ResidualMaker(NamedTuple):
    """What a worker needs of a solution."""

    problem: Problem
    residual_coefficients: DoubleDouble
    extended: bool  # residuals need double-double
    inverse: Floats  # of R: it takes the columns to orthonormal ones
    ill_conditioned: bool
    used: Bools  # the slots that have a coefficient in some group
    scale: Floats  # near each group's residual SD; keeps fourth powers in range
    bread: Floats | None = None  # inverse(X'WX): a quicker way to leverages, where it is safe
    effect_leverage: Callable[[Rows], Floats] | None = None

    @property
    def lacks_leverage(self) -> bool:
        return bool(self.problem.effects) and self.effect_leverage is None

    def on(self, rows: UsedRows) -> "Residuals":
        return Residuals(self, self.problem.evaluate(rows, self.extended))


class Residuals:
    def __init__(self, maker: ResidualMaker, working: WorkingRows) -> None:
        self.maker, self.working = maker, working
        self.rows, self.segments = working.rows, working.segments
        self.observed, root_weights = self.working.observed, self.working.root_weights
        self.unweighted = self.working.matrix.times(maker.residual_coefficients)
        self.pearson = self.unweighted if root_weights is None else self.unweighted * root_weights

    @cached_property
    def fitted(self) -> Floats:
        return self.observed - self.unweighted if self.working.mean is None else self.working.mean

    @property
    def linear(self) -> Floats:
        """The fitted values on the scale of the link."""
        return self.fitted if self.working.linear is None else self.working.linear

    @property
    def raw(self) -> Floats:
        """Observed less fitted. With a link, `unweighted` is on its scale, and this is not."""
        return self.unweighted if self.working.mean is None else self.observed - self.fitted

    @cached_property
    def unit(self) -> Floats:
        """Pearson residuals with a variance near 1."""
        unit: Floats = self.pearson * self.segments.broadcast(1 / self.maker.scale)
        return unit

    @cached_property
    def score_residuals(self) -> Floats:
        """w e / scale. A row's score is this times its score regressors."""
        return self.working.weighted(
            self.unweighted * self.segments.broadcast(1 / self.maker.scale)
        )

    def with_average_variance(self, rows: Bools) -> Floats:
        """Return the score residuals, with a Pearson residual of average size in the given rows."""
        root_weights = self.working.root_weights
        return np.where(rows, 1.0 if root_weights is None else root_weights, self.score_residuals)

    @cached_property
    def score_regressors(self) -> Matrix:
        """The predictors: orthonormal in an ill-conditioned fit, and otherwise as they are."""
        if self.maker.ill_conditioned:
            return self.working.matrix.transformed(self.maker.inverse)
        return self.working.matrix.only(self.maker.used)

    @cached_property
    def design_leverage(self) -> Floats:
        """w x' inverse(X'WX) x: the leverage without the part that fixed effects add."""
        maker = self.maker
        return self.working.weighted(self.working.matrix.quadratic(maker.inverse, maker.bread))

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage, or NaN where fixed effects put it out of reach."""
        maker = self.maker
        leverage = self.design_leverage
        if maker.problem.effects:
            of_effects = maker.effect_leverage(self.rows) if maker.effect_leverage else np.nan
            leverage = leverage + self.working.weighted(np.broadcast_to(of_effects, leverage.shape))
        return np.where(leverage > FULL_LEVERAGE, 1.0, leverage)
