"""Feeding forecasts back as lags, and the variance that this adds.

Let d[h] be the state h periods ahead, less the starting value that its window was filled with. The
model is linear in the state, so that

    d[h] = c[h] + Σ a[k, h] d[h - k] + e[h] / w[h],

where k runs over the lags, e is the error, and w is the response's slope in the current state. The
slopes a and w are found by moving one lag of the state at a time. They may differ between periods,
as with `lag(y):x`.

A forecast's error has two independent parts. One is the future errors e, which the recursion passes
on. The other is the error of the coefficients, whose variance is g'Vg for the forecast's gradient g
(the delta method). Arrays have the shape (series, period), after any axis of lags.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.derived_columns import DerivedColumn
from regcli.design.design import RowScope
from regcli.design.matrix import Matrix
from regcli.design.rows import UsedRows
from regcli.errors import UsageError
from regcli.forecast.feedback import Feedback
from regcli.formula.expressions import evaluate_in_doubles
from regcli.formula.syntax import Node, lag_periods
from regcli.hints import Flag, Message
from regcli.models.fitted_model import Model
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import Number
from regcli.numeric.segments import Segments
from regcli.sources.table import Block

_CELLS_AT_ONCE = 4_000_000
_UNIT_ROOT_ROUNDING = 1e-6  # A differenced response has a persistence of 1, apart from rounding.
# The multiple m in `_without_bias`. Theory gives about 2 and 3 at the true persistence, but the
# estimated one is too low. These values were chosen by the coverage of simulated forecasts.
_BIAS_MULTIPLE = 3
_BIAS_MULTIPLE_WITH_TREND = 5


class Estimate(NamedTuple):
    """Forecasts of one quantity."""

    mean: Floats
    mean_variance: Floats  # from the coefficients
    noise_variance: Floats  # from the future errors


class Paths(NamedTuple):
    """The forecasts of some series."""

    response: Estimate
    state: Estimate
    extrapolated: Floats
    response_slope: Floats  # w


class _FedBackRows(UsedRows):
    """Rows of the windows, in which the columns that are made from the state follow given values.

    `moved` maps a lag of the state to an amount that is added to it. The rows are `offset` periods
    before those of `index`.
    """

    def __init__(
        self,
        recursion: "Recursion",
        index: Ints,
        segments: Segments,
        moved: dict[int, Floats],
        offset: int = 0,
    ) -> None:
        super().__init__(recursion.block, index - offset, segments, None)
        self._recursion = recursion
        self._index = index
        self._moved = moved
        self._offset = offset

    def state(self) -> Floats:
        """Return the state in each row."""
        state: Floats = self._recursion.state[self.positions]
        return state + self._moved.get(self._offset, 0.0)

    def evaluate(self, node: Node) -> Floats:
        """Return an expression's value in each row."""
        return evaluate_in_doubles(node, _StateScope(self, self._recursion))

    def values(self, name: str) -> Floats:
        feedback = self._recursion.feedback
        if name not in feedback.calls or not feedback.affects(name):
            return super().values(name)
        column = DerivedColumn(name, feedback.calls[name])
        offset = self._offset + lag_periods(column.call)
        earlier = _FedBackRows(self._recursion, self._index, self.segments, self._moved, offset)
        if column.is_difference:
            return self.evaluate(column.argument) - earlier.evaluate(column.argument)
        return earlier.evaluate(column.argument)


class _StateScope(RowScope):
    """Gives an expression the state, and the state in its original units."""

    def __init__(self, rows: _FedBackRows, recursion: "Recursion") -> None:
        design = recursion.model.design
        super().__init__(rows, design.comparisons, design.learned)
        self._rows = rows
        self._feedback = recursion.feedback

    def lookup(self, node: Node) -> Number | None:
        feedback = self._feedback
        if node.key == feedback.state.key:
            return self._rows.state()
        if feedback.inverse and node.key == feedback.original.key:
            return feedback.inverse(self._rows.state())
        return super().lookup(node)


def state_in(rows: UsedRows, model: Model, feedback: Feedback) -> Floats:
    """Return the state in some rows, as their columns give it."""
    scope = RowScope(rows, model.design.comparisons, model.design.learned)
    return evaluate_in_doubles(feedback.state, scope)


class Recursion:
    """Forecasts series from the one block of their windows.

    `groups` has the group of each series, and `future` the positions to forecast in a window.
    """

    def __init__(
        self,
        model: Model,
        feedback: Feedback,
        block: Block,
        groups: Ints,
        future: slice,
        has_trend: bool,
    ) -> None:
        self.model = model
        self.feedback = feedback
        self.block = block
        self.state = np.full(block.size, np.nan)
        self._groups = groups
        self._windows = np.arange(block.size).reshape(len(groups), -1)
        self._future = future
        self._bias_multiple = _BIAS_MULTIPLE_WITH_TREND if has_trend else _BIAS_MULTIPLE

    def run(self, noise: Floats) -> Paths:
        """Forecast every series, given the variance of the error in each of its periods."""
        order = np.argsort(self._groups, kind="stable")
        n_at_once = max(_CELLS_AT_ONCE // self._cells_per_series(noise.shape[1]), 1)
        results = np.empty((8, *noise.shape))
        for start in range(0, len(order), n_at_once):
            series = order[start : start + n_at_once]
            response, state, *others = self._forecast(series, noise[series])
            results[:, series] = [*response, *state, *others]
        return Paths(Estimate(*results[:3]), Estimate(*results[3:6]), *results[6:])

    def _cells_per_series(self, ahead: int) -> int:
        n_lags = len(self.feedback.lags)
        cells_per_period = (n_lags + 1) * self.model.design.width
        if cells_per_period * ahead > limits.FORECAST_CELLS:
            template = "A model with this many lags and terms can forecast at most {:,} periods."
            most = limits.FORECAST_CELLS // cells_per_period
            raise UsageError(
                template.format(most), hint=Message("Use {}.", Flag("--ahead", str(most)))
            )
        return cells_per_period * ahead + min(max(self.feedback.lags, default=0), ahead) ** 2

    def _forecast(self, series: Ints, noise: Floats) -> Paths:
        """Forecast some series, which are in the order of their groups."""
        model = self.model
        lags = self.feedback.lags
        shape = noise.shape
        groups = self._groups[series]
        windows = self._windows[series]
        all_rows = UsedRows(self.block, windows.ravel(), _segments(groups, windows.shape[1]), None)
        self.state[windows.ravel()] = state_in(all_rows, model, self.feedback)

        index = windows[:, self._future].ravel()
        segments = _segments(groups, shape[1])
        start = self.state[index]
        step = np.abs(start) + segments.broadcast(model.sigma)
        step = np.where(step > 0, step, 1)

        def evaluate(moved: dict[int, Floats]) -> tuple[_FedBackRows, Matrix, Floats]:
            rows = _FedBackRows(self, index, segments, moved)
            response = rows.evaluate(model.design.formula.response.expression)
            return rows, model.evaluate(rows).matrix, response

        rows, matrix, response = evaluate({})
        columns = self._columns(matrix, shape)
        current_slope = ((evaluate({0: step})[2] - response) / step).reshape(shape)  # w
        response_slopes = np.empty((len(lags), *shape))
        column_slopes = np.empty((len(lags), *columns.shape))
        for number, lag in enumerate(lags):
            _, moved_matrix, moved_response = evaluate({lag: step})
            response_slopes[number] = ((moved_response - response) / step).reshape(shape)
            column_slopes[number] = self._columns(moved_matrix, shape) - columns
        column_slopes /= (step.reshape(shape) * current_slope)[..., None]

        slopes = np.einsum("kshp,sp->ksh", column_slopes, model.coefficients.high[groups])
        slopes -= response_slopes / current_slope
        shortfall = (model.linear(rows, matrix) - response).reshape(shape)
        self.state[index] += _recur(shortfall / current_slope, slopes, lags).ravel()

        rows, matrix, response = evaluate({})
        if not model.effects:
            slopes = self._without_bias(slopes, column_slopes, groups)
        gradient = _recur(self._columns(matrix, shape) / current_slope[..., None], slopes, lags)
        response_gradient = current_slope[..., None] * gradient
        for lag, slope in zip(lags, response_slopes, strict=True):
            response_gradient[:, lag:] += slope[:, lag:, None] * gradient[:, :-lag]
        state_noise, response_noise = _noise_variances(
            noise / current_slope**2, slopes, lags, current_slope, response_slopes
        )
        return Paths(
            Estimate(
                response.reshape(shape), self._variance(response_gradient, groups), response_noise
            ),
            Estimate(
                self.state[index].reshape(shape), self._variance(gradient, groups), state_noise
            ),
            model.extrapolates(rows, matrix).reshape(shape).astype(np.float64),
            current_slope,
        )

    def _columns(self, matrix: Matrix, shape: tuple[int, ...]) -> Floats:
        """Return the design's columns in the working basis: (series, period, column)."""
        return matrix.shifted(self.model.shift).expanded().T.reshape(*shape, -1)

    def _variance(self, gradient: Floats, groups: Ints) -> Floats:
        """Return g'Vg. It is NaN with fixed effects, since their uncertainty is not kept."""
        if self.model.effects:
            return np.full(gradient.shape[:2], np.nan)
        variance = _as_matrix(gradient, groups).quadratic(self.model.root, None)
        return variance.reshape(gradient.shape[:2])

    def _without_bias(self, slopes: Floats, column_slopes: Floats, groups: Ints) -> Floats:
        """Return the slopes with which uncertainty is passed on to later periods.

        Least squares underestimates the persistence ρ, which is the sum of the slopes, by about
        m var(ρ) / (1 - ρ). Intervals that ignore this are too narrow in a short series. So the
        coefficients are moved as they covary with ρ, until ρ has risen by that much or reached 1.

        If the response is a difference, ρ is 1 by construction. The persistence of the differences
        then takes its place, and that is 1 - Σ k a[k].
        """
        root = self.model.root
        reversion = 1 - slopes[:, :, 0].sum(axis=0)  # the speed of mean reversion, 1 - ρ
        is_differenced = np.abs(reversion) < _UNIT_ROOT_ROUNDING
        lags = np.array(self.feedback.lags)[:, None]
        reversion = np.where(is_differenced, (lags * slopes[:, :, 0]).sum(axis=0), reversion)
        lag_weights = np.where(is_differenced, -lags, 1.0)  # (lag, series)
        by_column = np.einsum("ks,kshp->shp", lag_weights, column_slopes[:, :, :1])
        gradient = _as_matrix(by_column, groups).transformed(root)
        variance = np.square(gradient.dense).sum(axis=0)
        covariance = gradient.transformed(root.swapaxes(1, 2)).dense  # (column, series)
        distance = np.minimum(self._bias_multiple / reversion, reversion / variance)
        distance = np.where(reversion > _UNIT_ROOT_ROUNDING, distance, 0)
        changes: Floats = np.einsum("kshp,ps->ksh", column_slopes, covariance * distance)
        return slopes + changes


def _segments(groups: Ints, n_periods: int) -> Segments:
    return Segments.of(np.repeat(groups, n_periods))


def _as_matrix(columns: Floats, groups: Ints) -> Matrix:
    """Make a matrix with a row for each series and period of a (series, period, column) array."""
    _, n_periods, width = columns.shape
    dense = np.ascontiguousarray(columns.reshape(-1, width).T)
    return Matrix(width, np.arange(width), dense, [], _segments(groups, n_periods))


def _recur(inputs: Floats, slopes: Floats, lags: Sequence[int]) -> Floats:
    """Solve x[h] = inputs[h] + Σ slopes[k, h] x[h - k]. The inputs may have a further axis."""
    solution = inputs.copy()
    for period in range(inputs.shape[1]):
        earlier = [period - lag for lag in lags if lag <= period]
        in_use = slopes[: len(earlier), :, period]
        solution[:, period] += np.einsum("ks,sk...->s...", in_use, solution[:, earlier])
    return solution


def _noise_variances(
    noise: Floats,
    slopes: Floats,
    lags: Sequence[int],
    current_slope: Floats,
    response_slopes: Floats,
) -> tuple[Floats, Floats]:
    """Return the variances that the future errors give the state and the response.

    This keeps the covariances of the latest states in a ring buffer, where period h has the index
    h modulo the buffer's size.
    """
    n_series, ahead = noise.shape
    buffer_size = min(max(lags, default=0) + 1, ahead)
    covariances = np.zeros((n_series, buffer_size, buffer_size))
    of_state = np.empty(noise.shape)
    of_response = np.empty(noise.shape)
    for period in range(ahead):
        current = period % buffer_size
        earlier = [(period - lag) % buffer_size for lag in lags if lag <= period]
        in_use = slopes[: len(earlier), :, period].T
        latest = np.einsum("sk,skj->sj", in_use, covariances[:, earlier])
        latest[:, current] = (in_use * latest[:, earlier]).sum(axis=1) + noise[:, period]
        covariances[:, current] = latest
        covariances[:, :, current] = latest
        of_state[:, period] = latest[:, current]

        indices = [current, *earlier]
        weights = np.vstack([current_slope[:, period], response_slopes[: len(earlier), :, period]])
        among_states = covariances[:, np.array(indices)[:, None], indices]
        of_response[:, period] = np.einsum("is,sij,js->s", weights, among_states, weights)
    return of_state, of_response
