"""What an estimator starts from, what it supplies, and the fit that results.

Arrays have a leading axis of groups, one for each fit of --by. A plain fit has one group.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE, NamedReference
from regcli.design.design import Design
from regcli.design.model_frame import Failures, ModelFrame, droppable_references, learn_design
from regcli.design.passes import Accumulator
from regcli.errors import DataError
from regcli.formula.terms import Formula
from regcli.linalg.cross_products import CrossProducts
from regcli.linalg.estimates import Dispersion, Estimates, SumsOfSquares, Totals
from regcli.linalg.least_squares import Solution, least_squares, sum_normal_equations
from regcli.linalg.problem import Problem, ResidualMaker, Residuals
from regcli.models.residual_moments import Moments
from regcli.models.traits import Traits
from regcli.numeric.arrays import Floats, any_along
from regcli.numeric.tolerances import MAX_SUM_OF_SQUARES, varies
from regcli.options import AnalysisOptions, ModelOptions
from regcli.results import Note, Results, ResultTable
from regcli.vcov.base import CovarianceEstimator
from regcli.vcov.covariance import Covariance

if TYPE_CHECKING:
    from regcli.linalg.effect_structure import EffectStructure

RowColumn = Callable[[Residuals], Floats]  # It runs on the workers, so it must be picklable.


class FitContext(NamedTuple):
    """Everything that is known about one formula's fit before anything is solved."""

    frame: ModelFrame
    problem: Problem  # with the user's own weights and response
    products: CrossProducts  # of that problem
    effects: "EffectStructure | None"
    references: list[NamedReference]  # the levels to drop first if a term must lose a column
    failures: Failures

    @classmethod
    def start(
        cls,
        frame: ModelFrame,
        formula: Formula,
        effects: "EffectStructure | None",
        failures: Failures,
    ) -> "FitContext":
        """Learn a formula's design from the rows of a frame, and sum its cross-products."""
        design = learn_design(frame, formula, failures)
        problem = Problem(frame.row_filter, design)
        # Only plain least squares solves this very problem, and so needs its sums by level.
        is_solved = not (frame.options.family or formula.instruments)
        products = sum_normal_equations(frame.table, problem, effects if is_solved else None)
        failures.add_each(products.faults)
        _require_squarable(design, products, failures)
        _require_varying_response(design, products, frame.n_rows, failures)
        references = droppable_references(frame, design)
        return cls(frame, problem, products, effects, references, failures)

    def least_squares(self, problem: Problem, products: CrossProducts | None = None) -> Solution:
        """Solve a least-squares problem on these rows. Known `products` save a pass."""
        left_out = self.failures.failed
        if problem.row_filter.only_groups is not None:
            left_out = left_out | ~problem.row_filter.only_groups
        return least_squares(
            self.frame.table,
            problem,
            rows=self.frame.n_rows,
            failed=left_out,
            effects=self.effects,
            baselines=self.references,
            products=products,
        )


def _require_squarable(design: Design, products: CrossProducts, failures: Failures) -> None:
    """Fail the groups in which a column's sum of squares overflows or underflows."""
    names = design.names
    names[CONSTANT] = "The weight"
    squares = products.squares_about_zero
    too_large = ~(squares < MAX_SUM_OF_SQUARES)
    too_small = (squares < 1 / MAX_SUM_OF_SQUARES) & (products.means != 0)
    extreme = too_large | too_small

    def error(group: int) -> DataError:
        column = int(extreme[group].argmax())
        example = "I(x * 1e100)" if too_small[group, column] else "I(x / 1e100)"
        size = "small" if too_small[group, column] else "large"
        message = f"{names[column]} has values that are too {size} to be squared."
        hint = (
            "The sum of squares must be between 1e-280 and 1e280. Rescale the values, as in "
            f"{example}."
        )
        return DataError(message, hint=hint)

    failures.add(any_along(extreme), error)


def _require_varying_response(
    design: Design, products: CrossProducts, n_rows: Floats, failures: Failures
) -> None:
    def error(group: int) -> DataError:
        rows = "the only row" if n_rows[group] == 1 else f"all {n_rows[group]:,.0f} rows"
        value = products.means[group, RESPONSE]
        return DataError(
            f"The response {design.names[RESPONSE]} is {value:g} in {rows} used, so there is no "
            "variation to explain."
        )

    column_varies = varies(np.sqrt(products.centred_squares), np.sqrt(products.squares_about_zero))
    failures.add(~column_varies[:, RESPONSE], error)


class Estimator(ABC):
    """A method of estimation, such as least squares or maximum likelihood.

    One instance is made for each formula, and it keeps what it finds until it reports. The calls
    come in this order: `prepare`, `solve`, `accumulators`, and after the residual pass the rest.
    """

    traits: Traits
    chose_errors = False  # `prepare` chose the kind of standard error, since the user named none
    uses_moments = True  # of the residuals, for more than the statistics of their shape

    @property
    def suits_negbin(self) -> bool:
        """Whether --family negbin would accept the response, and so may be advised."""
        return False

    def prepare(self, context: FitContext) -> ModelOptions:
        """Check that the data suits the estimator, and return the options with its defaults."""
        return context.frame.options

    @abstractmethod
    def solve(self, context: FitContext) -> Solution:
        """Estimate the coefficients, by one or more least-squares steps."""

    def dispersion(self, solution: Solution, pearson_squares: Floats) -> Dispersion:
        """Estimate the dispersion: σ² = Σ (Pearson residual)² / (n - k)."""
        is_exact = solution.fits_exactly(pearson_squares)
        df = solution.df_resid
        variance = np.where(is_exact, 0, pearson_squares) / df
        return Dispersion(np.where(df > 0, variance, np.nan), is_exact)

    def dispersion_needs_residuals(self, solution: Solution) -> bool:
        """Tell whether `dispersion` needs a residual pass, or can do with the solution's RSS."""
        return True

    def accumulators(self, draft: "Fit") -> Sequence[Accumulator]:
        """Return the sums that the estimator's statistics and notes need from the residual pass."""
        return []

    @abstractmethod
    def statistics(self, fit: "Fit") -> dict[str, Floats]:
        """Return the estimator's statistics for the summary, by their names in the glossary."""

    def deviance(self, fit: "Fit") -> Floats:
        """Return the deviance, which for least squares is the residual sum of squares."""
        return SumsOfSquares(fit.estimates, fit.totals).rss

    def tables(self, fit: "Fit") -> dict[str, ResultTable]:
        """Return the estimator's tables for the summary."""
        return {}

    def row_columns(self) -> Mapping[str, RowColumn]:
        """Return the columns that the estimator adds to --residuals, or computes differently."""
        return {}

    def notes(self, fit: "Fit") -> list[Note]:
        """Return the estimator's notes and warnings about a fit."""
        return []

    def linear_predictor_moments(self, fit: "Fit") -> tuple[Floats, Floats]:
        """Return a rough mean and SD of the linear predictor, which keep its powers in range."""
        return SumsOfSquares(fit.estimates, fit.totals).fitted_centre_and_scale

    def residual_sd(self, fit: "Fit") -> Floats:
        """Return the residual SD on the scale of the response, for a row of weight 1."""
        return fit.estimates.sigma


class Fit(NamedTuple):
    """One formula, fitted to each group. Every analysis starts from this.

    Before the residual pass it is a draft: it has its coefficients, but its dispersion is
    provisional, its covariance is classical and its moments are empty.
    """

    frame: ModelFrame
    estimator: Estimator
    totals: Totals
    effects: "EffectStructure | None"
    estimates: Estimates
    covariance: Covariance
    covariance_estimator: CovarianceEstimator
    residual_maker: ResidualMaker  # as the residual pass used it
    moments: Moments
    failures: Failures
    draft_estimates: Estimates | None = None  # kept only until the summary's sums are gathered

    @property
    def is_summarised(self) -> bool:
        """Whether the moments and the other sums for the summary and the notes are gathered."""
        return self.draft_estimates is None

    @property
    def traits(self) -> Traits:
        """What this kind of model has and supports."""
        return self.estimator.traits

    @property
    def design(self) -> Design:
        """The formula's columns, levels and constants."""
        return self.estimates.solution.problem.design

    @property
    def squared_residuals(self) -> Floats:
        """The sum of the squared Pearson residuals, which include their rows' weights."""
        return self.moments.power(2) * self.residual_maker.scale**2


class ResidualPassNeeds(NamedTuple):
    """What the analyses of one fit need from its residual pass."""

    gatherers: Sequence[Callable[[Fit], Sequence[Accumulator]]] = ()  # one for each analysis
    leverage: bool = False
    summary: bool = True  # If not, the sums for the summary and the notes are left for later.
    residual_shape: bool = True  # If not, nothing but the estimator may use `Fit.moments`.

    def accumulators(self, fit: Fit) -> list[Accumulator]:
        """Collect every analysis's accumulators for a fit, which may be a draft."""
        return [accumulator for gather in self.gatherers for accumulator in gather(fit)]


class Analysis(ABC):
    """Something that is reported about a fit, such as its coefficients or an ANOVA table.

    One instance is made for each formula, so it may keep its accumulators until it reports.
    """

    needs_leverage = False

    def accumulators(self, draft: Fit, asked: AnalysisOptions) -> Sequence[Accumulator]:
        """Return the sums that it needs from the residual pass. They are given `Residuals`."""
        return []

    @abstractmethod
    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        """Return the results of the earlier analyses, with this one's added."""
