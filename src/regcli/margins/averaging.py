"""Averaging predictions over the rows with some columns set, and their standard errors.

The averaging pass of a linear mean: fix some columns, predict for every row, and average.

That average is a'b, where a is the mean of the design's rows. Only the terms that a fixed column
enters need summing anew, and one that is wholly fixed needs no rows.

The averaging pass of a mean μ(η) that has a link, and so must be worked out in every row.

a mean   μ          has the gradient   μ' x
a slope  μ' · d'b                      μ'' (d'b) x + μ' d,   where d is the derivative of x
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.coding import CONSTANT, CodedTerm
from regcli.design.comparisons import LabelComparisons
from regcli.design.derived_columns import DerivedColumns, FixedRows
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.passes import GroupSums, run_pass
from regcli.design.rows import ComputedFactor, Rows, UsedRows
from regcli.errors import UsageError
from regcli.formula.terms import term_columns
from regcli.linalg.problem import Problem
from regcli.margins.settings import Setting
from regcli.models.estimator import Fit
from regcli.models.fitted_model import Model, model_of
from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints, squares
from regcli.numeric.segments import Segments
from regcli.vcov.wald import is_unidentified, t_tests

_ROUGH_BLOCKS, _ROUGH_ROWS = 64, 100_000


class Scenario(NamedTuple):
    settings: Sequence[Setting] = ()
    slope: str | None = None  # the column to differentiate by, in place of predicting

    @property
    def names(self) -> set[str]:
        return {setting.name for setting in self.settings}


class Linearised(NamedTuple):
    """Some figures, and how each moves with the coefficients."""

    value: Floats  # (group, figure)
    gradient: Floats  # (group, figure, slot)
    size: Floats  # of what was added up to make the gradient, which bounds its rounding

    def pick(self, figures: Sequence[int] | slice) -> "Linearised":
        return Linearised(*(own[:, figures] for own in self))

    @classmethod
    def joined(cls, parts: Sequence["Linearised"]) -> "Linearised":
        """Put the figures of several parts one after the other."""
        return cls(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))

    def minus(self, other: "Linearised") -> "Linearised":
        return Linearised(
            self.value - other.value, self.gradient - other.gradient, self.size + other.size
        )


class Fixer(NamedTuple):
    """Sets a case's columns in some rows, and the factors that are computed from them."""

    comparisons: LabelComparisons
    computed: Mapping[str, ComputedFactor]
    derived: DerivedColumns

    @classmethod
    def of(cls, fit: Fit) -> "Fixer":
        found = {}
        for variable in fit.design.formula.variables:
            if variable.factor and variable.column is None:
                values = fit.frame.table.levels[variable.key].values
                if isinstance(values, list):
                    values = np.array([label == "TRUE" for label in values], np.float64)
                found[variable.key] = ComputedFactor(variable.inner, values)
        table = fit.frame.table
        derived = DerivedColumns.among(table.derived).for_table(table)
        return cls(fit.design.comparisons, found, derived)

    def moved_terms(self, case: Scenario, terms: Sequence[CodedTerm]) -> list[CodedTerm]:
        """Return the terms whose values the case's settings change."""
        moved = self.derived.moved_by(case.names)
        return [coded for coded in terms if moved.intersection(term_columns(coded.term))]

    def sloping_terms(self, case: Scenario, terms: Sequence[CodedTerm]) -> list[CodedTerm]:
        """Return the terms that have a derivative by the case's column."""
        sloping = []
        for coded in terms:
            numeric = [name for part in coded.term if not part.factor for name in part.names]
            if case.slope in self.derived.with_smooth_sources(numeric):
                sloping.append(coded)
        return sloping

    def is_constant(self, case: Scenario, coded: CodedTerm) -> bool:
        """Return whether the case gives a term, or its derivative, one value in every row."""
        needed = set(term_columns(coded.term))
        if case.slope:
            needed = self.derived.with_smooth_sources(needed)
        return needed <= self.derived.determined_by(case.names)

    def rows(self, others: Rows | None, segments: Segments, case: Scenario) -> FixedRows:
        def by_row(values: Floats) -> Floats:
            return values if len(values) == 1 else segments.broadcast(values)

        numbers = {
            setting.name: by_row(setting.number)
            for setting in case.settings
            if setting.number is not None
        }
        codes = {
            setting.name: np.array([setting.code])
            for setting in case.settings
            if setting.code is not None
        }
        moved = self.derived.moved_by(case.names)
        computed = {
            key: partial(factor.codes, comparisons=self.comparisons)
            for key, factor in self.computed.items()
            if moved.intersection(name.value for name in factor.inner.names())
        }
        return FixedRows(others, segments, numbers, codes, self.derived, computed)


def linear_averages(fit: Fit, model: Model, cases: Sequence[Scenario]) -> Linearised:
    """With fixed effects, the gradients are about the data's own means, which the effects hold."""
    design, frame = fit.design, fit.frame
    work = _Work(design, Fixer.of(fit), model if model.effects else None)
    weighted = frame.options.weights is not None
    changed = [work.changed_terms(case) for case in cases]
    by_rows = [varying for _, varying in changed]
    sums = GroupSums(frame.groups, partial(work.sums, cases, by_rows, weighted))
    if weighted or model.effects or design.offset_indices or any(by_rows):
        run_pass(frame.table, frame.row_filter, [sums], "Averaging", CACHED_ROWS)
    means = {name: (total.T / frame.rows).T for name, total in sums.totals.items()}
    observed = (means["observed"] if weighted else fit.totals.means).copy()
    observed[:, design.size :], observed[:, CONSTANT] = 0, 1
    rows = np.zeros((frame.groups, len(cases), design.width))
    one_each = Segments.of(np.arange(frame.groups))
    for number, case in enumerate(cases):
        own = rows[:, number]
        wholly, _ = changed[number]
        if case.slope is None:
            own[:] = observed
            for coded in [*wholly, *by_rows[number]]:
                own[:, coded.column_indices.ravel()] = 0
        own += means.get(str(number), 0) + work.of_case(None, one_each, case, wholly)
    value = np.einsum("gci,gi->gc", rows, model.coefficients.high) + means.get("offsets", 0)
    if model.effects:
        value += means["effects"][:, None] * rows[..., CONSTANT]
        observed[:, CONSTANT] = 0
        return Linearised(value, rows - rows[..., CONSTANT, None] * observed[:, None], np.abs(rows))
    return Linearised(value, rows, np.abs(rows))


class _Work(NamedTuple):
    design: Design
    fixer: Fixer
    with_effects: Model | None

    def changed_terms(self, case: Scenario) -> tuple[list[CodedTerm], list[CodedTerm]]:
        """Split the terms that a case changes into the constant ones and those that vary by row."""
        select = self.fixer.sloping_terms if case.slope else self.fixer.moved_terms
        constant: list[CodedTerm] = []
        varying: list[CodedTerm] = []
        for coded in select(case, self.design.coding.terms):
            if self.fixer.is_constant(case, coded):
                constant.append(coded)
            else:
                varying.append(coded)
        return constant, varying

    def of_case(
        self, rows: Rows | None, segments: Segments, case: Scenario, terms: Sequence[CodedTerm]
    ) -> Floats:
        fixed, ones = self.fixer.rows(rows, segments, case), np.ones(segments.rows)
        each = (self.design.term_matrix([term], fixed, case.slope).products(ones) for term in terms)
        return sum(each, np.zeros((segments.count, self.design.width)))

    def sums(
        self,
        cases: Sequence[Scenario],
        terms: Sequence[Sequence[CodedTerm]],
        observed: bool,
        rows: UsedRows,
    ) -> tuple[Ints, dict[str, Floats]]:
        segments = rows.segments
        found = {
            str(number): self.of_case(rows, segments, case, own)
            for number, (case, own) in enumerate(zip(cases, terms, strict=True))
            if own
        }
        if observed:
            found["observed"] = self.design.evaluate(rows).matrix.products(np.ones(rows.size))
        if self.with_effects:
            found["effects"] = segments.sum(self.with_effects.sum_of_effects(rows))
        if self.design.offset_indices:
            found["offsets"] = np.stack([self._offset_sums(rows, case) for case in cases], axis=1)
        return segments.ids, found

    def _offset_sums(self, rows: UsedRows, case: Scenario) -> Floats:
        offset = self.design.offset(self.fixer.rows(rows, rows.segments, case), case.slope)
        return rows.segments.sum(np.broadcast_to(offset, rows.size))


def linked_averages(fit: Fit, model: Model, cases: Sequence[Scenario], roughly: bool) -> Linearised:
    """`roughly` takes some of a large input's rows.

    Fixed effects move with the coefficients, so the gradients are of columns less their effects.
    """
    frame, problem = fit.frame, fit.estimates.solution.problem
    table = frame.table
    if roughly and frame.rows.min() > 2 * _ROUGH_ROWS:
        table = table.thinned(_ROUGH_BLOCKS, int(_ROUGH_ROWS * table.rows / frame.rows.min()))
    work = _LinkWork(model, Fixer.of(fit), problem if model.effects else None)
    sums = GroupSums(frame.groups, partial(work.sums, cases))
    run_pass(table, frame.row_filter, [sums], "Averaging", min(problem.most_rows(), CACHED_ROWS))
    value, gradient, size = ((sums[name].T / sums["rows"]).T for name in Linearised._fields)
    gradient[..., fit.design.size :] = 0
    return Linearised(value, gradient, size)


class _LinkWork(NamedTuple):
    model: Model
    fixer: Fixer
    absorbing: Problem | None

    def sums(self, cases: Sequence[Scenario], rows: UsedRows) -> tuple[Ints, dict[str, Floats]]:
        given = self.model.evaluate(rows).matrix
        linear = self.model.linear(rows, given) - self.model.design.offset(rows)
        origin = self.absorbing.evaluate(rows).matrix if self.absorbing else given
        found = zip(*(self._of_case(case, rows, linear, origin) for case in cases), strict=True)
        sums = {name: np.stack(own, 1) for name, own in zip(Linearised._fields, found, strict=True)}
        return rows.segments.ids, sums | {"rows": rows.segments.sum(self._counts(rows))}

    def _counts(self, rows: UsedRows) -> Floats:
        """Return how often each row counts in an average: once for each of its trials."""
        if self.model.traits.has_trials and rows.weights is not None:
            return rows.weights
        return np.ones(rows.size)

    def _of_case(
        self, case: Scenario, rows: UsedRows, linear: Floats, origin: Matrix
    ) -> Linearised:
        """Only the terms that the case moves are worked out anew."""
        design, link, estimates = (
            self.model.design,
            self.model.traits.link,
            self.model.coefficients.high,
        )
        fixed = self.fixer.rows(rows, rows.segments, case)
        moved = self.fixer.moved_terms(case, design.coding.terms)
        before, after = design.term_matrix(moved, rows), design.term_matrix(moved, fixed)
        linear = (
            linear + (after.combine(estimates) - before.combine(estimates)) + design.offset(fixed)
        )
        counts = self._counts(rows)
        value, by_linear, bend = (counts * part for part in link.mean_derivatives(linear))
        parts = []
        if case.slope:
            terms = self.fixer.sloping_terms(case, design.coding.terms)
            derivative = design.term_matrix(terms, fixed, case.slope)
            rate = derivative.combine(estimates) + design.offset(fixed, case.slope)
            parts.append(derivative.products(by_linear))
            value, by_linear = by_linear * rate, bend * rate
        parts += [
            origin.products(by_linear),
            after.products(by_linear),
            -before.products(by_linear),
        ]
        return Linearised(rows.segments.sum(value), np.sum(parts, 0), np.sum(np.abs(parts), 0))


class Answers:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.model = fit, model_of(fit, {})

    def averages(self, cases: Sequence[Scenario], roughly: bool = False) -> Linearised:
        """One pass at most. `roughly` is good enough for a plot."""
        design, groups = self.fit.design, self.fit.frame.groups
        if groups * len(cases) * design.width > limits.GROUP_CELLS:
            message = f"{len(cases):,} cases of {design.size:,} coefficients in {groups:,} groups"
            raise UsageError(f"{message} are too many", hint="Ask for fewer at a time.")
        if not self.model.traits.has_link:
            return linear_averages(self.fit, self.model, cases)
        return linked_averages(self.fit, self.model, cases, roughly)

    def averages_of_each(self, sets: Sequence[Sequence[Scenario]]) -> list[Linearised]:
        """Return the averages of each set of cases. All of them take one pass together."""
        if not sets:
            return []
        averages = self.averages([case for cases in sets for case in cases])
        ends = accumulate(map(len, sets), initial=0)
        return [averages.pick(slice(start, end)) for start, end in pairwise(ends)]

    def means(self, figures: Linearised, are_predictions: bool = False) -> dict[str, Floats]:
        """With a link, a prediction's interval is made on its scale. An average's is cut short."""
        found, family = self.inference(figures), self.model.traits.family
        if family is None:
            return found
        for end in ("conf_low", "conf_high"):
            if are_predictions:
                linear = family.link.linear_predictor(found["estimate"])
                step = (found[end] - found["estimate"]) / family.link.mean_derivatives(linear).first
                found[end] = np.where(
                    np.isfinite(linear), family.link.mean(linear + step), found[end]
                )
            found[end] = np.clip(found[end], 0, family.highest)
        return found

    def inference(self, figures: Linearised) -> dict[str, Floats]:
        """All is NaN for a figure that the data cannot identify."""
        known = np.isfinite(figures.value) & ~is_unidentified(
            self.fit.estimates, figures.gradient, figures.size
        )
        value, error = (
            np.where(known, own, np.nan) for own in (figures.value, self._errors(figures))
        )
        return t_tests(value, error, self.model.df, self.fit.frame.options.level)

    def _errors(self, figures: Linearised) -> Floats:
        """√(a'Va). Fixed effects add the error of their common level."""
        gradient, constant = figures.gradient, figures.gradient[..., CONSTANT]
        if not self.model.effects:
            working = gradient - constant[..., None] * self.model.shift[:, None]
            return np.sqrt(squares(working @ self.model.root))
        of_level = np.where(constant == 0, 0, constant**2 * self._variance_of_level()[:, None])
        return np.sqrt(squares(gradient @ self.model.root) + of_level)

    def _variance_of_level(self) -> Floats:
        """With a link every answer needs it, so it is the model's own under any errors."""
        fit = self.fit
        is_plain = fit.covariance.is_classical and fit.frame.options.weights is None
        variance = fit.estimates.dispersion / fit.estimates.solution.weight
        if fit.traits.has_link and not fit.covariance.is_classical:
            return variance * fit.squared_residuals / fit.estimates.df_resid
        return variance if is_plain or fit.traits.has_link else np.full(1, np.nan)
