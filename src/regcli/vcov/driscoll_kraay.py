"""Driscoll and Kraay's standard errors, for panels whose units share the shocks of each period.

The scores are summed within each period, and the meat is Newey and West's for that one series. As
in fixest, the periods that have rows count as consecutive, and tests have T - 1 degrees of freedom.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.matrix import Matrix
from regcli.design.model_frame import Failures, ModelFrame
from regcli.design.passes import Accumulator
from regcli.design.timeline import quarters_of_levels
from regcli.errors import DataError, join_words, pluralize
from regcli.formula.terms import Term, term_label
from regcli.hints import Flag, Message
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Floats, Ints, bin_sums, diagonal
from regcli.numeric.segments import Segments
from regcli.results import Note, Record
from regcli.vcov.cluster_shares import (
    DOMINANT_SHARE,
    examined_columns,
    influence_weights,
    squared_influences,
)
from regcli.vcov.covariance import Covariance, Meat, scaled_meat
from regcli.vcov.hac import bartlett_products
from regcli.vcov.sandwich import Sandwich

FEW_PERIODS = 30


class DriscollKraay(Sandwich):
    """Driscoll-Kraay standard errors, times T / (T - 1) · (n - 1) / (n - k) for T periods."""

    abbreviation = "Driscoll–Kraay"
    adjective = "Driscoll–Kraay"
    allows_correlation = True

    def make_accumulators(self) -> Sequence[Accumulator]:
        self._sums = PeriodSums(self.frame, _scores)
        return [self._sums]

    def note_accumulators(self, draft: Estimates) -> Sequence[Accumulator]:
        columns, _ = examined_columns(draft, self._has_period_dummies)
        self._examined_names = [draft.solution.problem.design.names[column] for column in columns]
        summands = partial(squared_influences, influence_weights(draft, columns))
        self._shares = PeriodSums(self.frame, summands)
        return [self._shares]

    def _has_period_dummies(self, term: Term) -> bool:
        factors = {variable.codes_key for variable in term if variable.is_factor}
        return self.frame.options.time in factors

    @property
    def expands_scores(self) -> bool:
        return True  # A block may have as many periods as rows.

    def require_defined(self, estimates: Estimates, failures: Failures) -> None:
        options = self.frame.options
        message = Message(
            "{} has only one period in the rows used.", Flag("--time", options.time or "")
        )
        hint = Message(
            "Driscoll–Kraay standard errors need many periods. Use {} instead.", Flag("--se", "hc1")
        )
        failures.add_error(self._n_periods < 2, DataError(message, hint=hint))

        def too_many_lags(group: int) -> DataError:
            message = Message(
                "{} needs more than {}, but the rows used have {:,.0f}.",
                Flag("--lags", str(options.lags)),
                pluralize(self._lags[group], "period"),
                self._n_periods[group],
            )
            return DataError(message, hint="Use fewer lags.")

        failures.add(self._lags >= self._n_periods, too_many_lags)

    def meat(self, estimates: Estimates) -> Meat:
        periods = self._sums.merged()
        segments = Segments.of(periods.groups)
        positions = np.arange(float(segments.rows))
        total = np.zeros((self.frame.n_groups, self.n_scores, self.n_scores))
        lags = self._lags[segments.ids]
        total[segments.ids] = bartlett_products(periods.sums, segments, positions, lags)

        n_periods = self._n_periods
        factor = n_periods / (n_periods - 1) * (estimates.nobs - 1) / estimates.df_resid
        return scaled_meat(estimates, Meat(total, diagonal(total), df=n_periods - 1), factor)

    def statistics(self) -> dict[str, Floats]:
        return {"lags": self._lags.astype(np.float64), "periods": self._n_periods}

    def notes(self, covariance: Covariance) -> list[Note]:
        def few_periods(group: int) -> str:
            return (
                f"With only {pluralize(self._n_periods[group], 'period')}, Driscoll–Kraay "
                "standard errors and p-values tend to be too small."
            )

        advice = (
            f"They are more reliable with {FEW_PERIODS} or more periods, so treat borderline "
            "results with caution."
        )
        has_few = self._n_periods < FEW_PERIODS
        return [
            self._on_one_period(),
            self._on_period_dummies(),
            Note("few-periods", has_few, few_periods, advice, is_warning=True),
        ]

    def _on_one_period(self) -> Note:
        """Warn of the coefficients that have most of their information from one period."""
        shares = self._shares.merged()
        positions, periods = np.nonzero(shares.sums > DOMINANT_SHARE)
        groups = shares.groups[periods]

        def statement(group: int) -> str:
            names = [self._examined_names[position] for position in positions[groups == group]]
            return (
                f"A single period supplies most of the information about {join_words(names)}, so "
                "the Driscoll–Kraay standard error and p-value are not valid, and can be far too "
                "small."
            )

        applies = np.isin(np.arange(self.frame.n_groups), groups)
        advice = (
            "This happens with an event in only one period, which cannot be told apart from that "
            "period's common shock. Use a permutation (placebo) test over the periods instead."
        )
        return Note("one-period", applies, statement, advice, is_warning=True)

    def _on_period_dummies(self) -> Note:
        """Warn of the terms that have a dummy for each period, whose scores always sum to zero."""
        terms = self.maker.problem.design.formula.terms
        labels = [term_label(term) for term in terms if self._has_period_dummies(term)]
        statement = (
            f"The coefficients of {join_words(labels)} each describe a single period, so their "
            "Driscoll–Kraay standard errors and p-values are not valid, and can be far too small."
        )
        advice = (
            "If the periods are only controls, absorb them as fixed effects by putting the time "
            "column after | in the formula."
        )
        applies = np.full(self.frame.n_groups, bool(labels))
        return Note.warning("one-period", applies, statement, advice)

    @classmethod
    def label(cls, record: Record, with_counts: bool) -> str:
        label = "Driscoll–Kraay standard errors"
        if with_counts:
            label += f" with {pluralize(record['lags'], 'lag')} ({record['periods']:,} periods)"
        return label

    @classmethod
    def test_df(cls, record: Record) -> float:
        n_periods: float = record["periods"]
        return n_periods - 1

    @cached_property
    def _n_periods(self) -> Floats:
        return bin_sums(self._sums.merged().groups, None, self.frame.n_groups)

    @cached_property
    def _lags(self) -> Ints:
        """Each group's number of lags: --lags, or else the fourth root of T, rounded down."""
        lags = self.frame.options.lags
        if lags is None:
            return np.sqrt(np.sqrt(self._n_periods)).astype(np.intp)
        return np.full(self.frame.n_groups, lags)


def _scores(residuals: Residuals) -> tuple[Matrix, Floats]:
    return residuals.score_regressors, residuals.score_residuals


class Periods(NamedTuple):
    """Sums within the periods of --time. Each group of --by has periods of its own."""

    groups: Ints  # (period,)
    times: Floats  # (period,)
    sums: Floats  # (column, period)


# Such a function returns some columns of a block, and optionally a factor for each row.
_Summands = Callable[[Residuals], tuple[Matrix, Floats | None]]


class PeriodSums:
    """Accumulates the sums of some columns within each period that has rows."""

    def __init__(self, frame: ModelFrame, summands: _Summands) -> None:
        time = frame.options.time
        assert time is not None
        is_text = frame.table.columns[time].kind == "text"
        quarters = quarters_of_levels(frame.table, time) if is_text else None
        self.measure = partial(_block_periods, time, quarters, summands)
        self._parts: list[Periods] = []
        self._n_unmerged = 0

    def add(self, part: Periods) -> None:
        self._parts.append(part)
        self._n_unmerged += len(part.times)
        # Merging only when the parts have doubled keeps both the memory and the sorting small.
        if self._n_unmerged > 2 * len(self._parts[0].times):
            self.merged()

    def merged(self) -> Periods:
        """Return the totals, in the order of the groups and then of time."""
        if len(self._parts) > 1:
            fields = zip(*self._parts, strict=True)
            groups, times, sums = (np.concatenate(field, axis=-1) for field in fields)
            order = np.lexsort((times, groups))
            groups = groups[order]
            times = times[order]
            starts = np.flatnonzero(np.r_[True, (np.diff(groups) != 0) | (np.diff(times) != 0)])
            totals = np.add.reduceat(sums[:, order], starts, axis=1)
            self._parts = [Periods(groups[starts], times[starts], totals)]
            self._n_unmerged = 0
        return self._parts[0]


def _block_periods(
    time: str, quarters: Floats | None, summands: _Summands, residuals: Residuals
) -> Periods:
    """Sum a block's columns by group and time. `quarters` are the times of a column of labels."""
    rows = residuals.rows
    segments = residuals.segments
    row_times = rows.values(time) if quarters is None else quarters[rows.codes(time)]
    times, codes = np.unique(row_times, return_inverse=True)
    cells = np.arange(len(times))
    if segments.count > 1:
        offsets = segments.repeat(np.arange(segments.count) * len(times))
        cells, codes = np.unique(offsets + codes, return_inverse=True)

    matrix, factor = summands(residuals)
    sums = np.zeros((matrix.width, len(cells)))
    for column_indices, by_cell in matrix.sums_by(codes, len(cells), factor):
        sums[column_indices] = by_cell
    return Periods(segments.ids[cells // len(times)], times[cells % len(times)], sums)
