"""What every kind of standard error supplies, and the classical kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from regcli.design.model_frame import Failures, ModelFrame
from regcli.design.passes import Accumulator
from regcli.formula.terms import Formula
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import ResidualMaker
from regcli.numeric.arrays import Floats
from regcli.results import Note, Record, ResultTable
from regcli.rounding import format_number
from regcli.vcov.covariance import Covariance, Meat, classical

if TYPE_CHECKING:
    from regcli.linalg.effect_structure import EffectStructure


class CovarianceEstimator(ABC):
    """One kind of standard error: its sums, its degrees of freedom and its label.

    One instance is made for each fit. The residual pass fills its `accumulators`, and then
    `covariance` gives the result. The class methods describe results that are already plain data.
    """

    abbreviation: str  # in a table whose columns have different kinds
    adjective = "robust"  # as in "the robust standard errors"
    is_robust = True  # to heteroscedasticity
    allows_correlation = False  # between the errors of different rows
    needs_leverage = False

    def __init__(
        self,
        frame: ModelFrame,
        effects: "EffectStructure | None",
        maker: ResidualMaker,
        *,
        is_default: bool = False,
        extra_scores: int = 0,
    ) -> None:
        """Prepare for the residual pass.

        `is_default` means that the user named no kind of standard error. `extra_scores` is the
        number of scores in each row beyond those of the design's columns.
        """
        self.frame = frame
        self.effects = effects
        self.maker = maker
        self.is_default = is_default
        self.n_scores = maker.problem.design.width + extra_scores
        self.accumulators = self.make_accumulators()

    @classmethod  # noqa: B027
    def require_suitable(cls, frame: ModelFrame, formula: Formula) -> None:
        """Refuse, before anything is fitted, data or a formula that this kind cannot serve."""

    @abstractmethod
    def make_accumulators(self) -> Sequence[Accumulator]:
        """Return the sums that the residual pass must gather."""

    def note_accumulators(self, draft: Estimates) -> Sequence[Accumulator]:
        """Return the further sums of the residual pass that only `notes` needs."""
        return []

    @property
    def expands_scores(self) -> bool:
        """Whether a block's scores may need memory for every row and column, dummies included."""
        return False

    def with_extra_scores(self, maker: ResidualMaker, extra_scores: int) -> Self:
        """Return a new estimator of the same kind, for a pass whose rows have more scores."""
        return type(self)(
            self.frame, self.effects, maker, is_default=self.is_default, extra_scores=extra_scores
        )

    @abstractmethod
    def meat(self, estimates: Estimates) -> Meat | None:
        """Return the middle of the sandwich with its degrees of freedom, if it is a sandwich."""

    @abstractmethod
    def covariance(self, estimates: Estimates, failures: Failures) -> tuple[Estimates, Covariance]:
        """Return the estimates, which may have been refined on the way, and their covariance."""

    def statistics(self) -> dict[str, Floats]:
        """Return this kind's statistics for the summary, by their names in the glossary."""
        return {}

    def tables(self) -> dict[str, ResultTable]:
        """Return this kind's tables for the summary."""
        return {}

    def notes(self, covariance: Covariance) -> list[Note]:
        """Return any warnings about the standard errors."""
        return []

    @classmethod
    @abstractmethod
    def label(cls, record: Record, with_counts: bool) -> str:
        """Describe a fit's standard errors. Without counts, the words hold for every group."""

    @classmethod
    def short_label(cls, record: Record) -> str:
        """Name a fit's standard errors in one cell of a table."""
        return cls.abbreviation

    @classmethod
    def test_df(cls, record: Record) -> float:
        """Return the denominator degrees of freedom of a fit's F tests."""
        df: float = record["df_resid"]
        return df


class Classical(CovarianceEstimator):
    """V = φ inverse(X'WX), where φ is the dispersion: σ² for least squares."""

    abbreviation = "classical"
    adjective = "classical"
    is_robust = False

    def make_accumulators(self) -> Sequence[Accumulator]:
        return []

    def meat(self, estimates: Estimates) -> None:
        return None

    def covariance(self, estimates: Estimates, failures: Failures) -> tuple[Estimates, Covariance]:
        return estimates, classical(estimates)

    @classmethod
    def label(cls, record: Record, with_counts: bool) -> str:
        if "se_multiplier" in record and not with_counts:
            return "classical standard errors, scaled for any overdispersion"
        multiplier = record.get("se_multiplier", 1)
        if multiplier != 1:
            return f"standard errors scaled by {format_number(multiplier, 3)} for overdispersion"
        return "classical standard errors"
