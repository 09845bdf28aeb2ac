"""A least-squares problem as a pass over the data sees it, and the residuals of its solution.

`Problem` and `ResidualMaker` are sent to the workers. There they turn a block of rows into
`WorkingRows` and `Residuals`. `least_squares.py` describes the given and the working basis.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import ALL_BUT_CONSTANT, RESPONSE
from regcli.design.design import Design, Evaluated
from regcli.design.matrix import Matrix
from regcli.design.passes import Accumulator, run_pass
from regcli.design.row_filter import RowFilter
from regcli.design.rows import Rows, UsedRows
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import DoubleDouble, Number
from regcli.numeric.tolerances import FULL_LEVERAGE, INPUT_ROUNDING, SUM_ROUNDING
from regcli.sources.table import Table

_MAX_BLOCK_CELLS = 2**20
_MIN_BLOCK_ROWS = 2048
_DOUBLE_DOUBLE_MEMORY_FACTOR = 4

# This maps the key of each fixed effect to a (column, level) array, which omits the constant.
_EffectsOnColumns = Mapping[str, Floats]


class WorkingResponse(NamedTuple):
    """The columns and weights that an estimator wants least squares to fit for some rows.

    A GLM replaces the response and the weights. Two-stage least squares replaces predictors.
    """

    columns: Mapping[int, Number]  # replacements in the given basis, by column index
    weights: Floats | None  # These replace the user's weights, so they must include them.
    linear: Floats | None = None  # in a GLM, the linear predictor η of the current iteration
    mean: Floats | None = None  # in a GLM, the mean μ at that linear predictor
    pearson: Floats | None = None  # the model's own residuals, if they are not those of this step


# Such a function runs on the workers, so it must be picklable.
WorkingResponseFunction = Callable[[UsedRows, Evaluated], WorkingResponse]


class WorkingRows:
    """One block's part of a problem, with its design matrix in the working basis."""

    def __init__(
        self, rows: UsedRows, evaluated: Evaluated, working_response: WorkingResponse
    ) -> None:
        self.rows = rows
        self.segments = rows.segments
        self.matrix = evaluated.matrix
        self.observed = evaluated.response
        self.faults = evaluated.faults
        self.weights = working_response.weights
        self.linear = working_response.linear
        self.mean = working_response.mean
        self.pearson = working_response.pearson

    @cached_property
    def root_weights(self) -> Floats | None:
        """Return √w for each row, or None if there are no weights."""
        return None if self.weights is None else np.sqrt(self.weights)

    def weighted(self, values: Floats) -> Floats:
        """Multiply each row's value by its weight."""
        return values if self.weights is None else values * self.weights

    def weighted_matrix(self) -> Matrix:
        """Return √W X, whose cross-products are X'WX."""
        return self.matrix.scaled(self.root_weights)


class Problem(NamedTuple):
    """The recipe that turns a block of data into the rows of a least-squares problem."""

    row_filter: RowFilter
    design: Design
    working_response: WorkingResponseFunction | None = None
    keeps_weights: bool = False  # whether the working response leaves the user's weights alone
    shift: Floats | None = None  # (group, column): subtracted from each dense column
    effects: _EffectsOnColumns = {}  # subtracted from the columns, to demean them
    corrections: _EffectsOnColumns = {}  # refinements of `effects`, subtracted in double-double
    extended: bool = False  # whether the working response needs double-double

    @property
    def is_weighted(self) -> bool:
        """Tell whether the rows have weights, either the user's or the estimator's."""
        is_reweighted = self.working_response is not None and not self.keeps_weights
        return is_reweighted or self.row_filter.weights is not None

    def evaluate(self, rows: UsedRows, extended: bool = False) -> WorkingRows:
        """Build a block's matrix in the working basis. `extended` asks for double-double."""
        extended = extended or self.extended or bool(self.corrections)
        evaluated = self.design.evaluate(rows, extended)
        if self.working_response:
            working_response = self.working_response(rows, evaluated)
        else:
            working_response = WorkingResponse({}, rows.weights)

        matrix = evaluated.matrix
        for index, column in working_response.columns.items():
            matrix.replace(index, column)
        for offset_index in self.design.offset_indices:
            matrix.replace(RESPONSE, matrix.column(RESPONSE) - matrix.column(offset_index))
        if self.shift is not None:
            matrix.subtract(matrix.by_row(self.shift))
        for key, by_level in [*self.effects.items(), *self.corrections.items()]:
            matrix.subtract(by_level.take(rows.codes(key), axis=1, mode="clip"), ALL_BUT_CONSTANT)
        return WorkingRows(rows, evaluated, working_response)

    def focused(self, groups: Bools) -> "Problem":
        """Return the problem restricted to some groups, for a pass that only those groups need."""
        return self._replace(row_filter=self.row_filter._replace(only_groups=groups))

    def max_block_rows(self, expanded: bool = False) -> int:
        """Return how many rows a block may have for its matrix to stay small.

        `expanded` says that the dummy variables will be stored as full columns.
        """
        width = self.design.width if expanded else len(self.design.dense_indices)
        return max(_MAX_BLOCK_CELLS // width, _MIN_BLOCK_ROWS)


def run_matrix_pass(
    table: Table,
    problem: Problem,
    accumulators: Sequence[Accumulator],
    stage: str,
    *,
    extended: bool = False,
    expanded: bool = False,
) -> None:
    """Make one pass over the data, and give each block's `WorkingRows` to the accumulators.

    `stage` names the pass in the progress display. `extended` asks for double-double, and
    `expanded` says that the accumulators store dummy variables as full columns. Both need more
    memory for each row, so they make the blocks shorter.
    """
    max_rows = problem.max_block_rows(expanded)
    if extended:
        max_rows //= _DOUBLE_DOUBLE_MEMORY_FACTOR
    prepare = partial(problem.evaluate, extended=extended)
    run_pass(table, problem.row_filter, accumulators, stage, max_rows, prepare)


class ResidualMaker(NamedTuple):
    """The parts of a solution that a worker needs to compute residuals and leverages."""

    problem: Problem
    residual_coefficients: DoubleDouble  # (group, column): the c for which Xc are the residuals
    extended: bool  # whether the residuals need double-double
    inverse: Floats  # (group, column, column): inverse(R), which makes the columns orthonormal
    ill_conditioned: bool  # whether any group is ill-conditioned
    used: Bools  # (column,): the columns that have a coefficient in some group
    scale: Floats  # (group,): roughly the residual SD, which keeps fourth powers in range
    bread: Floats | None = None  # inverse(X'WX), a faster route to leverages where it is accurate
    effect_leverage: Callable[[Rows], Floats] | None = None  # see `Absorber.leverage`

    @property
    def lacks_leverage(self) -> bool:
        """Tell whether there are fixed effects whose part of the leverage is not available."""
        return bool(self.problem.effects) and self.effect_leverage is None

    def residuals_of(self, rows: UsedRows) -> "Residuals":
        """Compute the residuals of a block's rows."""
        return Residuals(self, self.problem.evaluate(rows, self.extended))


class Residuals:
    """The residuals of one block, and the quantities derived from them. Arrays are (row,).

    Attributes
    ----------
    observed
        The response as the user gave it.
    unweighted
        The residuals e = y - Xb. In a GLM these are the working residuals.
    pearson
        The Pearson residuals √w e.
    """

    def __init__(self, maker: ResidualMaker, working: WorkingRows) -> None:
        self.maker = maker
        self.working = working
        self.rows = working.rows
        self.segments = working.segments
        self.observed = working.observed
        self.unweighted = working.matrix.times(maker.residual_coefficients)
        if working.pearson is not None:
            self.pearson = working.pearson
        elif working.root_weights is not None:
            self.pearson = self.unweighted * working.root_weights
        else:
            self.pearson = self.unweighted

    @cached_property
    def fitted(self) -> Floats:
        """Return the fitted values on the scale of the response."""
        if self.working.mean is None:
            return self.observed - self.unweighted
        return self.working.mean

    @property
    def linear(self) -> Floats:
        """Return the fitted values on the scale of the link function."""
        return self.fitted if self.working.linear is None else self.working.linear

    @property
    def raw(self) -> Floats:
        """Return observed minus fitted values, on the scale of the response even in a GLM."""
        return self.unweighted if self.working.mean is None else self.observed - self.fitted

    @property
    def without_rounding(self) -> Floats:
        """Return the residuals y - Xb, with exactly 0 for those that are only rounding error."""
        coefficients = np.abs(self.maker.residual_coefficients.high)
        terms = self.working.matrix.mapped(np.abs).times_in_doubles(coefficients)
        rounding = SUM_ROUNDING * terms + INPUT_ROUNDING * np.abs(self.observed)
        return np.where(np.abs(self.raw) > rounding, self.raw, 0)

    @cached_property
    def scaled_pearson(self) -> Floats:
        """Return the Pearson residuals, scaled to have a variance near 1."""
        scaled: Floats = self.pearson * self.segments.broadcast(1 / self.maker.scale)
        return scaled

    @cached_property
    def score_residuals(self) -> Floats:
        """Return w e / scale. A row's score is this times its `score_regressors`."""
        scaled = self.unweighted * self.segments.broadcast(1 / self.maker.scale)
        return self.working.weighted(scaled)

    def with_average_variance(self, rows: Bools) -> Floats:
        """Return the score residuals, with a Pearson residual of average size in the given rows."""
        root_weights = self.working.root_weights
        return np.where(rows, 1.0 if root_weights is None else root_weights, self.score_residuals)

    @cached_property
    def score_regressors(self) -> Matrix:
        """Return the predictors: orthonormal if the fit is ill-conditioned, else as they are."""
        if self.maker.ill_conditioned:
            return self.working.matrix.transformed(self.maker.inverse)
        return self.working.matrix.keep_dense(self.maker.used)

    @cached_property
    def design_leverage(self) -> Floats:
        """Return w x' inverse(X'WX) x, the leverage without the part that fixed effects add."""
        quadratic_form = self.working.matrix.quadratic(self.maker.inverse, self.maker.bread)
        return self.working.weighted(quadratic_form)

    @cached_property
    def leverage(self) -> Floats:
        """Return each row's leverage, or NaN if the fixed effects' part is not available."""
        maker = self.maker
        leverage = self.design_leverage
        if maker.problem.effects:
            of_effects = maker.effect_leverage(self.rows) if maker.effect_leverage else np.nan
            leverage = leverage + self.working.weighted(np.broadcast_to(of_effects, leverage.shape))
        return np.where(leverage > FULL_LEVERAGE, 1.0, leverage)
