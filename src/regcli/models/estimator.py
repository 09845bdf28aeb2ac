"""What an estimator starts from, what it supplies, and the fit that results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE, NamedReference
from regcli.design.design import Design
from regcli.design.model_frame import Failures, ModelFrame, learn_design, yielding_references
from regcli.design.passes import Accumulator
from regcli.errors import DataError
from regcli.formula.terms import Formula
from regcli.linalg.cross_products import CrossProducts, sum_cross_products
from regcli.linalg.estimates import Dispersion, Estimates, SumsOfSquares, Totals
from regcli.linalg.least_squares import Solution, least_squares
from regcli.linalg.problem import Problem, ResidualMaker
from regcli.models.residual_moments import Moments
from regcli.models.traits import Traits
from regcli.numeric.arrays import Floats, any_each
from regcli.numeric.tolerances import SQUARABLE, varies
from regcli.options import Analyses, ModelOptions
from regcli.results import Note, Results, ResultTable
from regcli.vcov.base import CovarianceEstimator
from regcli.vcov.covariance import Covariance

if TYPE_CHECKING:
    from regcli.linalg.absorption import EffectStructure


class FitContext(NamedTuple):
    """All that is known before anything is solved."""

    frame: ModelFrame
    problem: Problem  # with the user's own weights and response
    products: CrossProducts  # of that problem
    effects: "EffectStructure | None"
    baselines: list[NamedReference]
    failures: Failures

    def with_formula(self, formula: Formula) -> "FitContext":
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


def start_fit(frame: ModelFrame, formula: Formula, effects: "EffectStructure | None") -> FitContext:
    """Learn a formula's design from the rows of a frame, and sum its cross-products."""
    failures = Failures(frame.group_labels, frame.groups)
    failures.add_error(frame.rows == 0, DataError("none of its rows can be used"))
    return _start(frame, formula, effects, failures)


def _start(
    frame: ModelFrame, formula: Formula, effects: "EffectStructure | None", failures: Failures
) -> FitContext:
    problem = Problem(frame.row_filter, learn_design(frame, formula, failures))
    products = sum_cross_products(frame.table, problem)
    _require_sound(problem.design, products, frame.rows, failures)
    baselines = yielding_references(frame, problem.design)
    return FitContext(frame, problem, products, effects, baselines, failures)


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


class Estimator(ABC):
    """One is made for each formula, and keeps what it finds until it reports.

    The calls come in this order: `prepare`, `solve`, `accumulators`, and after the residual pass
    all the rest.
    """

    traits: Traits
    chose_errors = False  # `prepare` chose the kind of standard error, since the user named none

    @property
    def name(self) -> str:
        return self.traits.estimator

    def prepare(self, start: FitContext) -> ModelOptions:
        """Check that the data suits the estimator, and return the options with its defaults."""
        return start.frame.options

    @abstractmethod
    def solve(self, start: FitContext) -> Solution:
        """By one or more least-squares steps."""

    def dispersion(self, solution: Solution, squares: Floats) -> Dispersion:
        """σ² = Σ (Pearson residual)² / (n - k)."""
        exact, df = solution.fits_exactly(squares), solution.df_resid
        return Dispersion(np.where(df > 0, np.where(exact, 0, squares) / df, np.nan), exact)

    def accumulators(self, draft: "Fit") -> Sequence[Accumulator]:
        """What it needs of the residual pass."""
        return []

    @abstractmethod
    def statistics(self, fit: "Fit") -> dict[str, Floats]:
        """Its own for the summary, by their names in the glossary."""

    def deviance(self, fit: "Fit") -> Floats:
        """For least squares, that is the residual sum of squares."""
        return SumsOfSquares(fit.estimates, fit.totals).rss

    def tables(self, fit: "Fit") -> dict[str, ResultTable]:
        return {}

    def notes(self, fit: "Fit") -> list[Note]:
        return []

    def linear_predictor_moments(self, fit: "Fit") -> tuple[Floats, Floats]:
        """Roughly, the centre and spread of the linear predictor."""
        return SumsOfSquares(fit.estimates, fit.totals).of_fitted

    def residual_sd(self, fit: "Fit") -> Floats:
        """On the scale of the response, for a row of weight 1."""
        return fit.estimates.sigma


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
    covariance_estimator: CovarianceEstimator

    @property
    def traits(self) -> Traits:
        return self.estimator.traits

    @property
    def design(self) -> Design:
        return self.estimates.solution.problem.design

    @property
    def squared_residuals(self) -> Floats:
        """The sum of Pearson's, which carry their weights."""
        return self.moments.power(2) * self.residual_maker.scale**2


class ResidualPassNeeds(NamedTuple):
    """Of the residual pass. Each gatherer is shown a fit, which may be a draft, and adds to it."""

    gatherers: Sequence[Callable[[Fit], Sequence[Accumulator]]] = ()
    leverage: bool = False

    def accumulators(self, fit: Fit) -> list[Accumulator]:
        return [accumulator for gather in self.gatherers for accumulator in gather(fit)]


class Analysis(ABC):
    """One is made for each formula, so it may keep its accumulators until it reports."""

    needs_leverage = False

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        """They get `Residuals`. The draft has its coefficients, but no covariance of its own."""
        return []

    @abstractmethod
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        """The results of the analyses before it, with its own added."""
