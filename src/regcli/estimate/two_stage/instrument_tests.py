"""The first stages' F tests and Wu and Hausman's, under the fit's own kind of standard error."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from regcli.accumulate.passes import Accumulator, run_matrix_pass
from regcli.accumulate.residuals import ResidualMaker, Residuals
from regcli.design.problem import WorkingRows
from regcli.estimate.model_frame import ModelFrame
from regcli.estimate.sandwich import Sandwich
from regcli.estimate.starting import Start
from regcli.numeric.arrays import Floats, any_each
from regcli.numeric.double_double import DoubleDouble
from regcli.stats.covariance import Covariance, Meat
from regcli.stats.estimates import Dispersion, Estimates
from regcli.stats.first_stage import Auxiliary
from regcli.stats.inference import FTest, f_test, wald


def auxiliary_tests(start: Start, regressions: Sequence[Auxiliary]) -> list[FTest]:
    """Robust errors take one pass, which all the regressions share."""
    frame, every = start.frame, list(map(_estimates, regressions))
    covariances = [_unit_covariance(own, None, own.sigma) for own in every]
    if frame.options.covariance != "classical":
        sandwiches = [
            Sandwich(frame, start.effects, _maker(frame, regression)) for regression in regressions
        ]
        problem = regressions[0].solution.problem
        shared = [_OnResiduals(sandwich.maker, sandwich.accumulators) for sandwich in sandwiches]
        run_matrix_pass(frame.table, problem, shared, "Testing instruments", expanded=True)
        covariances = [
            _unit_covariance(own, sandwich.meat(own), sandwich.maker.scale)
            for own, sandwich in zip(every, sandwiches, strict=True)
        ]
    return list(map(_test, regressions, every, covariances))


class _OnResiduals:
    """Accumulators of one regression's residuals, in a pass over the first stage's columns."""

    def __init__(self, maker: ResidualMaker, accumulators: Sequence[Accumulator]) -> None:
        self._accumulators = accumulators
        self.measure = partial(
            _measure, maker, [accumulator.measure for accumulator in accumulators]
        )

    def add(self, parts: list[Any]) -> None:
        for accumulator, part in zip(self._accumulators, parts, strict=True):
            accumulator.add(part)


def _measure(
    maker: ResidualMaker, measures: Sequence[Callable[[Residuals], Any]], rows: WorkingRows
) -> list[Any]:
    residuals = Residuals(maker, rows)
    return [measure(residuals) for measure in measures]


def _maker(frame: ModelFrame, regression: Auxiliary) -> ResidualMaker:
    maker = regression.solution.residual_maker(leverage=frame.options.needs_leverage)
    return maker._replace(
        residual_coefficients=DoubleDouble(regression.residuals), ill_conditioned=True
    )


def _estimates(regression: Auxiliary) -> Estimates:
    solution = regression.solution
    exact = np.sqrt(solution.rss) <= np.einsum(
        "gi,gi->g", np.abs(regression.residuals), solution.noise
    )
    return Estimates(solution, Dispersion(solution.rss / solution.df_resid, exact))


def _unit_covariance(estimates: Estimates, meat: Meat | None, scale: Floats) -> Covariance:
    """Of orthonormal coefficients."""
    identity = np.eye(estimates.kept.shape[1]) * estimates.kept[:, None]
    if meat is None:
        return Covariance(identity, identity, None, scale, estimates.df_resid)
    return Covariance(identity, identity, meat.total, scale, meat.df)


def _test(regression: Auxiliary, estimates: Estimates, covariance: Covariance) -> FTest:
    slots = np.flatnonzero(any_each(regression.tested, 0))
    tested = regression.tested[:, slots]
    statistic = wald(covariance, slots, regression.projections[:, slots], tested)
    return f_test(estimates, statistic, tested.sum(axis=1) - regression.spent_df, covariance.df)
