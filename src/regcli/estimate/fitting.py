"""One formula's fit: its design, a solution, and the residual pass that all else shares."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.cross_products import CrossProducts, sum_cross_products
from regcli.accumulate.moments import Moments
from regcli.accumulate.passes import Accumulator, run_pass
from regcli.accumulate.residuals import ResidualMaker
from regcli.design.design import Design
from regcli.design.problem import Problem
from regcli.design.slots import CONSTANT, RESPONSE
from regcli.errors import DataError
from regcli.estimate.designing import learn_design, yielding_baselines
from regcli.estimate.estimator import Estimator, Start
from regcli.estimate.failures import Failures
from regcli.estimate.model_frame import ModelFrame
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Floats, any_each
from regcli.numeric.tolerances import SQUARABLE, varies
from regcli.stats.covariance import Covariance, classical
from regcli.stats.estimates import Estimates
from regcli.stats.solution import Solution
from regcli.stats.sums_of_squares import Totals
from regcli.words.collinearity import describe_dependency

if TYPE_CHECKING:
    from regcli.estimate.sandwich import Sandwich
    from regcli.stats.effects import EffectStructure


class Fit(NamedTuple):
    frame: ModelFrame
    estimator: Estimator
    totals: Totals
    effects: "EffectStructure | None"
    estimates: Estimates
    covariance: Covariance
    residual_maker: ResidualMaker  # as the residual pass used it
    moments: Moments
    failures: Failures
    sandwich: "Sandwich | None" = None

    @property
    def design(self) -> Design:
        return self.estimates.solution.problem.design


def fit_formula(
    frame: ModelFrame,
    formula: Formula,
    estimator: Estimator,
    gatherers: Sequence[Callable[[Fit], Sequence[Accumulator]]] = (),
    leverage: bool = False,
) -> Fit:
    """Each gatherer is shown the draft of the fit, and may add to its residual pass."""
    start = _start(frame, formula)
    solution = estimator.solve(start)
    estimates = _estimates(frame, estimator, solution, solution.rss)
    if frame.options.collinear == "error":
        start.failures.add(any_each(estimates.dropped), partial(_collinear_error, estimates))
    draft = Fit(
        frame=frame,
        estimator=estimator,
        totals=Totals.of(start.products),
        effects=start.effects,
        estimates=estimates,
        covariance=classical(estimates),
        residual_maker=solution.residual_maker(leverage or frame.options.se in ("hc2", "hc3")),
        moments=Moments(frame.groups),
        failures=start.failures,
    )
    return _finished(draft, [own for gather in gatherers for own in gather(draft)])


def _start(frame: ModelFrame, formula: Formula) -> Start:
    failures = Failures(frame.group_labels, frame.groups)
    failures.add_error(frame.rows == 0, DataError("none of its rows can be used"))
    problem = Problem(frame.sample, learn_design(frame, formula, failures))
    products = sum_cross_products(frame.table, problem)
    _require_sound(problem.design, products, frame.rows, failures)
    effects = None
    if frame.effect_codes and formula.effects:
        effects = frame.effect_codes.structure(frame.table, frame.sample, formula)
    baselines = yielding_baselines(frame, problem.design)
    return Start(frame, problem, products, effects, baselines, failures)


def _finished(draft: Fit, others: Sequence[Accumulator]) -> Fit:
    """The residual pass, which settles the dispersion and the covariance."""
    frame, maker, sandwich = draft.frame, draft.residual_maker, None
    accumulators, expanded = [draft.moments, *others], maker.ill_conditioned
    if frame.options.covariance != "classical":
        from regcli.estimate.sandwich import Sandwich

        sandwich = Sandwich(frame, draft.effects, maker)
        accumulators, expanded = accumulators + sandwich.accumulators, expanded or sandwich.expands
    most_rows = maker.problem.most_rows(expanded)
    run_pass(frame.table, frame.sample, accumulators, "Checking residuals", most_rows, maker.on)

    squares = draft.moments.power(2) * maker.scale**2
    estimates = _estimates(frame, draft.estimator, draft.estimates.solution, squares)
    if sandwich is None:
        return draft._replace(estimates=estimates, covariance=classical(estimates))
    from regcli.estimate.robust import robust_covariance

    estimates, covariance = robust_covariance(sandwich, estimates, draft.failures)
    return draft._replace(estimates=estimates, covariance=covariance, sandwich=sandwich)


def _estimates(
    frame: ModelFrame, estimator: Estimator, solution: Solution, squares: Floats
) -> Estimates:
    dispersion, exact = estimator.dispersion(solution, squares)
    return Estimates(solution, dispersion, exact, frame.options.collinear == "pinv")


def _require_sound(
    design: Design, products: CrossProducts, rows: Floats, failures: Failures
) -> None:
    names, means, squares = design.names, products.means, products.about_zero
    names[CONSTANT] = "the weight"
    extreme = ~(squares < SQUARABLE) | ((squares < 1 / SQUARABLE) & (means != 0))

    def out_of_range(group: int) -> DataError:
        name = names[int(extreme[group].argmax())]
        hint = "Squares must lie between 1e-280 and 1e280. Change its units, as in I(x / 1e100)."
        return DataError(f"{name} is too large or too small to be squared", hint=hint)

    def constant(group: int) -> DataError:
        where = "the only row" if rows[group] == 1 else f"all {rows[group]:,.0f} rows"
        return DataError(
            f"the response {names[RESPONSE]} is {means[group, RESPONSE]:g} in {where} used, "
            "so there is nothing to explain"
        )

    failures.add_each(products.faults)
    failures.add(any_each(extreme), out_of_range)
    failures.add(~varies(np.sqrt(products.centred), np.sqrt(squares))[:, RESPONSE], constant)


def _collinear_error(estimates: Estimates, group: int) -> DataError:
    slot = int(estimates.dropped[group].argmax())
    hint = "Leave it out, or use --collinear drop or --collinear pinv."
    return DataError(describe_dependency(estimates, group, slot), hint=hint)
