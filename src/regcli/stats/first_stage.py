"""Two-stage least squares, from one decomposition of [exogenous, instruments, instrumented, y].

In its orthonormal basis, the coordinates of an instrumented column D fall into three blocks. Those
on the exogenous columns and the instruments are its fit D̂, and the rest is its residual V̂.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.slots import RESPONSE, Role
from regcli.numeric.arrays import Bools, Floats, Ints, any_each, squares, times
from regcli.numeric.double_double import DoubleDouble
from regcli.stats.decomposition import Decomposition, from_root
from regcli.stats.solution import Solution


class Auxiliary(NamedTuple):
    """A regression on some of the first stage's directions, with a test of the last of them."""

    solution: Solution  # its slots are orthonormal directions, and no longer columns
    residuals: Floats  # (group, slot): the combination of the first stage's columns that they are
    tested: Bools  # (group, direction)
    spent_df: Ints | int = 0  # of the test, on coefficients that were estimated for its response

    @property
    def projections(self) -> Floats:
        return self.solution.coefficients.high * self.tested


class FirstStage:
    def __init__(self, solution: Solution) -> None:
        self.solution, self._qr, roles = solution, solution.decomposition, solution.problem.design
        self.instrumented = roles.slots(Role.INSTRUMENTED)
        self.instruments = self._qr.kept & (roles.roles == Role.INSTRUMENT)
        self._own = self._qr.kept & (roles.roles == Role.INSTRUMENTED)  # the directions of V̂
        self._exogenous = self._qr.kept & ~self.instruments & ~self._own
        self._known = self._exogenous | self.instruments

    @cached_property
    def second_stage(self) -> Decomposition:
        """Of the exogenous columns and D̂, in that order. A D̂ that it drops is not identified."""
        solution = self.solution
        active = solution.active & (solution.problem.design.roles != Role.INSTRUMENT)
        root = self._qr.coordinates * self._known[..., None]
        return from_root(root, active, solution.noise, solution.rows)

    @property
    def absorbed(self) -> Bools:
        """(group, slot): the instrumented columns that the exogenous ones leave nothing of."""
        qr = self._qr
        left = np.sqrt(squares(qr.coordinates * ~self._exogenous[..., None], 1) + qr.remainder**2)
        every = np.arange(left.shape[1])
        return (left <= qr.rounding_left(every, self.solution.noise)) & self.solution.active

    @cached_property
    def slopes(self) -> Floats:
        """(group, slot) of two-stage least squares."""
        return self.second_stage.regression(np.array([RESPONSE]))[..., 0]

    def regression_of(self, slot: int) -> Auxiliary:
        """Of an instrumented column on all that is exogenous, with a test of the instruments."""
        return self._on_instruments(self._single_column(slot))

    def conditional_regression_of(self, slot: int) -> Auxiliary:
        """Return Sanderson and Windmeijer's regression for one of several instrumented columns.

        Its response is d - Dδ, where δ is the two-stage estimate of the column d on the other
        instrumented columns D. The instruments explain it only as far as they move d apart from D.
        With L instruments and K instrumented columns, the test has L - K + 1 degrees of freedom.
        """
        others = self.instrumented[self.instrumented != slot]
        fitted = self._qr.coordinates * self.instruments[..., None] * self.solution.active[:, None]
        fitted = np.nan_to_num(fitted)
        lengths = np.sqrt(squares(fitted[..., others], 1))
        lengths[lengths == 0] = 1
        unit_columns = fitted[..., others] / lengths[:, None]
        delta = times(np.linalg.pinv(unit_columns), fitted[..., slot]) / lengths

        combination = self._single_column(slot)
        combination[:, others] = -delta
        spent = self.solution.active[:, others].sum(axis=1)
        return self._on_instruments(combination)._replace(spent_df=spent)

    def control_function(self) -> Auxiliary:
        """Of y on the predictors and V̂, with a test of V̂: Wu and Hausman's."""
        second, coordinates = self.second_stage, self._qr.coordinates
        # Directions: the exogenous ones, then what D adds to them, then what V̂ adds to both.
        given = coordinates[..., self.instrumented] * ~self._exogenous[..., None]
        given = given * second.kept[:, None, self.instrumented]
        residual = coordinates[..., self.instrumented] * self._own[..., None]
        residual = residual * self._own[:, None, self.instrumented]
        added, spanned = _orthonormal(np.concatenate([given, residual], axis=2))
        exogenous = np.eye(coordinates.shape[1]) * self._exogenous[:, None]
        kept = np.c_[self._exogenous, spanned]
        tested = kept & (np.arange(kept.shape[1]) >= kept.shape[1] - len(self.instrumented))
        order = np.argsort(~kept, axis=1, kind="stable")[:, : coordinates.shape[1]]
        directions = np.take_along_axis(np.concatenate([exogenous, added], 2), order[:, None], 2)
        kept, tested = (np.take_along_axis(own, order, axis=1) for own in (kept, tested))
        return self._auxiliary(self._single_column(RESPONSE), directions, kept, tested)

    def sargan(self, rss: Floats) -> tuple[Floats, Floats]:
        """n R² of the residuals on all that is exogenous, and its degrees of freedom."""
        df = self._known.sum(axis=1) - self.second_stage.kept.sum(axis=1)
        statistic = self.solution.rows * self.second_stage.remainder[:, RESPONSE] ** 2 / rss
        return np.where(df > 0, statistic, np.nan), df.astype(np.float64)

    def _single_column(self, slot: int) -> Floats:
        combination = np.zeros(self._known.shape)
        combination[:, slot] = 1
        return combination

    def _on_instruments(self, combination: Floats) -> Auxiliary:
        identity = np.broadcast_to(np.eye(self._known.shape[1]), self._qr.inverse.shape)
        return self._auxiliary(combination, identity, self._known, self.instruments)

    def _auxiliary(
        self, combination: Floats, directions: Floats, kept: Bools, tested: Bools
    ) -> Auxiliary:
        """Regress a (group, slot) combination of the columns on the `kept` directions."""
        qr = self._qr
        directions = directions * kept[:, None]
        response = times(qr.coordinates, combination)
        projections = times(directions.swapaxes(1, 2), response)
        explained = times(directions, projections)
        residuals = combination - times(qr.inverse, explained)
        outside_basis = np.where((combination != 0) & ~qr.kept, qr.remainder * combination, 0)
        solution = self.solution._replace(
            decomposition=qr._replace(kept=kept, inverse=qr.inverse @ directions),
            coefficients=DoubleDouble(projections),
            rss=squares(response - explained) + squares(outside_basis),
        )
        return Auxiliary(solution, residuals, tested)


def _orthonormal(columns: Floats) -> tuple[Floats, Bools]:
    """Gram and Schmidt's directions, of the columns that are not zero."""
    filled = any_each(columns != 0, 1)
    spare = np.eye(columns.shape[2]) * ~filled[:, None]
    basis = np.linalg.qr(np.concatenate([columns, spare], axis=1))[0]
    return np.asarray(basis[:, : columns.shape[1]] * filled[:, None], np.float64), filled
