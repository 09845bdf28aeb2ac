"""What every estimator starts from: the design, and the sums of its columns."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.cross_products import CrossProducts, sum_cross_products
from regcli.design.coding import NamedBaseline
from regcli.design.design import Design
from regcli.design.problem import Problem
from regcli.design.slots import CONSTANT, RESPONSE
from regcli.errors import DataError
from regcli.estimate.designing import learn_design, yielding_baselines
from regcli.estimate.failures import Failures
from regcli.estimate.least_squares import least_squares
from regcli.estimate.model_frame import ModelFrame
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Floats, any_each
from regcli.numeric.tolerances import SQUARABLE, varies
from regcli.stats.solution import Solution

if TYPE_CHECKING:
    from regcli.stats.effects import EffectStructure


class Start(NamedTuple):
    """All that is known before anything is solved."""

    frame: ModelFrame
    problem: Problem  # with the user's own weights and response
    products: CrossProducts  # of that problem
    effects: "EffectStructure | None"
    baselines: list[NamedBaseline]
    failures: Failures

    def with_formula(self, formula: Formula) -> "Start":
        """For another one on the same rows and effects. One pass at least."""
        return _start(self.frame, formula, self.effects, self.failures)

    def step(self, problem: Problem, products: CrossProducts | None = None) -> Solution:
        """Least squares, of a problem on the same rows."""
        return least_squares(
            self.frame.table,
            problem,
            rows=self.frame.rows,
            failed=self.failures.failed,
            effects=self.effects,
            baselines=self.baselines,
            products=products,
        )


def start_fit(frame: ModelFrame, formula: Formula, effects: "EffectStructure | None") -> Start:
    """Learn a formula's design from the rows of a frame, and sum its cross-products."""
    failures = Failures(frame.group_labels, frame.groups)
    failures.add_error(frame.rows == 0, DataError("none of its rows can be used"))
    return _start(frame, formula, effects, failures)


def _start(
    frame: ModelFrame, formula: Formula, effects: "EffectStructure | None", failures: Failures
) -> Start:
    problem = Problem(frame.sample, learn_design(frame, formula, failures))
    products = sum_cross_products(frame.table, problem)
    _require_sound(problem.design, products, frame.rows, failures)
    baselines = yielding_baselines(frame, problem.design)
    return Start(frame, problem, products, effects, baselines, failures)


def _require_sound(
    design: Design, products: CrossProducts, rows: Floats, failures: Failures
) -> None:
    names, means, squares = design.names, products.means, products.about_zero
    names[CONSTANT] = "the weight"
    extreme = ~(squares < SQUARABLE) | ((squares < 1 / SQUARABLE) & (means != 0))

    def out_of_range(group: int) -> DataError:
        name = names[int(extreme[group].argmax())]
        is_small = squares[group, int(extreme[group].argmax())] < 1
        example = "I(x * 1e100)" if is_small else "I(x / 1e100)"
        hint = f"Squares must lie between 1e-280 and 1e280. Change its units, as in {example}."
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
