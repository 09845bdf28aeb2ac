"""Averages of predictions over the rows, with their standard errors by the delta method.

With a link, the mean μ(η) must be worked out in every row. If d is the derivative of the row's
predictors x by some column, then

    a mean   μ           has the gradient   μ' x
    a slope  μ' · d'b    has the gradient   μ'' (d'b) x + μ' d

With the identity link an average is a'b, where a is the mean of the rows x. That has a shortcut:
only the terms that a scenario changes need summing. With any link, a term that the scenario wholly
sets is evaluated once for each group, and not in every row.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise, product
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.coding import CONSTANT, CodedTerm
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.passes import GroupSums, run_pass
from regcli.design.rows import Rows, UsedRows
from regcli.errors import UsageError, pluralize
from regcli.formula.terms import term_label
from regcli.hints import Flag, Message
from regcli.linalg.problem import Problem
from regcli.margins.scenarios import ColumnSetter, Scenario
from regcli.models.estimator import Fit
from regcli.models.fitted_model import Model, model_of
from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints, sum_squares
from regcli.numeric.segments import Segments
from regcli.vcov.wald import is_unidentified, t_tests

_ROUGH_BLOCKS = 64
_ROUGH_ROWS = 100_000


class Linearised(NamedTuple):
    """Some estimates, each with its gradient with respect to the coefficients."""

    value: Floats  # (group, estimate)
    gradient: Floats  # (group, estimate, column)
    size: Floats  # of what was added up to make the gradient, which bounds its rounding

    def pick(self, positions: Sequence[int] | slice) -> "Linearised":
        """Return some of the estimates."""
        return Linearised(
            self.value[:, positions], self.gradient[:, positions], self.size[:, positions]
        )

    def pick_by_group(self, positions: Ints) -> "Linearised":
        """Return the estimates at (group, estimate) positions, which may differ among groups."""
        index = (np.arange(len(self.value))[:, None], positions)
        return Linearised(self.value[index], self.gradient[index], self.size[index])

    @classmethod
    def joined(cls, parts: Sequence["Linearised"]) -> "Linearised":
        """Put the estimates of several parts one after the other."""
        return cls(
            value=np.concatenate([part.value for part in parts], axis=1),
            gradient=np.concatenate([part.gradient for part in parts], axis=1),
            size=np.concatenate([part.size for part in parts], axis=1),
        )

    def minus(self, other: "Linearised") -> "Linearised":
        """Return the differences between these estimates and some others."""
        return Linearised(
            self.value - other.value, self.gradient - other.gradient, self.size + other.size
        )


def require_few_gradients(fit: Fit, count: int, noun: str) -> None:
    """Refuse `count` estimates in each group if their gradients would take too much memory."""
    n_groups = fit.frame.n_groups
    most = limits.GROUP_CELLS // (n_groups * fit.design.width)
    if count <= most:
        return
    hint = f"Ask for fewer {noun} at a time."
    if n_groups > 1:
        hint = Message("Ask for fewer {}, or select fewer groups with {}.", noun, Flag("--where"))
    raise UsageError(
        f"There are too many {noun} to compute: {count:,} {noun} of "
        f"{pluralize(fit.design.n_coded_columns, 'coefficient')} in "
        f"{pluralize(n_groups, 'group')}. The limit for this model is {most:,} in each group.",
        hint=hint,
    )


class Averager:
    """Works out a fit's averages under scenarios, and the inference for estimates made of them."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        self.model = model_of(fit, {})

    def averages(
        self, scenarios: Sequence[Scenario], roughly: bool = False, linear: bool = False
    ) -> Linearised:
        """Average each scenario, in at most one pass.

        `roughly` may use a sample of the rows, for a plot. `linear` averages the linear predictor
        in place of the mean, which differs only in a model with a link.
        """
        require_few_gradients(self.fit, len(scenarios), "averages")
        if linear or not self.model.traits.has_link:
            return _linear_averages(self.fit, self.model, scenarios)
        if not self._are_single_predictions(scenarios):
            return _averages_with_link(self.fit, self.model, scenarios, roughly)

        predictors = _linear_averages(self.fit, self.model, scenarios)
        mean, slope, _ = self.model.traits.link.mean_derivatives(predictors.value)
        gradient = slope[..., None] * predictors.gradient
        return Linearised(mean, gradient, np.abs(gradient))

    def averages_of_each(
        self, sets: Sequence[Sequence[Scenario]], linear: bool = False
    ) -> list[Linearised]:
        """Return the averages of each set of scenarios. All of them take one pass together."""
        if not sets:
            return []
        all_scenarios = [scenario for scenarios in sets for scenario in scenarios]
        averages = self.averages(all_scenarios, linear=linear)
        ends = accumulate(map(len, sets), initial=0)
        return [averages.pick(slice(start, end)) for start, end in pairwise(ends)]

    def inference(self, estimates: Linearised) -> dict[str, Floats]:
        """Return each estimate's t test and confidence interval, or NaN if it is not identified."""
        unidentified = is_unidentified(self.fit.estimates, estimates.gradient, estimates.size)
        is_known = np.isfinite(estimates.value) & ~unidentified
        values = np.where(is_known, estimates.value, np.nan)
        variances = sum_squares(self.error_components(estimates))
        errors = np.where(is_known, np.sqrt(variances), np.nan)
        return t_tests(values, errors, self.model.df, self.fit.frame.options.level)

    def means(self, means: Linearised, are_predictions: bool = False) -> dict[str, Floats]:
        """Return the inference for means, with intervals that stay inside the family's range.

        The interval of a single row's prediction is made on the scale of the link. That of an
        average over many rows is cut off at the ends of the range.
        """
        columns = self.inference(means)
        family = self.model.traits.family
        if family is None:
            return columns
        for end in ("conf_low", "conf_high"):
            bound = columns[end]
            if are_predictions:
                linear = family.link.linear_predictor(columns["estimate"])
                step = (bound - columns["estimate"]) / family.link.mean_derivatives(linear).first
                bound = np.where(np.isfinite(linear), family.link.mean(linear + step), bound)
            columns[end] = np.clip(bound, 0, family.highest)
        return columns

    def error_components(self, estimates: Linearised) -> Floats:
        """Return a root R of the estimates' covariance matrix RR': (group, estimate, component).

        Fixed effects add one component, which is the error of their common level.
        """
        gradient = estimates.gradient
        of_constant = gradient[..., CONSTANT, None]
        if not self.model.effects:
            return (gradient - of_constant * self.model.shift[:, None]) @ self.model.root
        from_level = of_constant * np.sqrt(self._variance_of_common_level())[:, None, None]
        from_level = np.where(of_constant == 0, 0, from_level)
        return np.concatenate([gradient @ self.model.root, from_level], axis=2)

    def _are_single_predictions(self, scenarios: Sequence[Scenario]) -> bool:
        """Return whether each scenario gives all the rows the same prediction."""
        design = self.fit.design
        if self.model.effects or design.offset_indices or any(s.slope for s in scenarios):
            return False
        setter = ColumnSetter.for_fit(self.fit)
        pairs = product(scenarios, design.coding.terms)
        return all(setter.is_constant(scenario, coded) for scenario, coded in pairs)

    def _variance_of_common_level(self) -> Floats:
        """Return the variance of the fixed effects' mean, or NaN if it is not known.

        With a link every average needs it, so under robust standard errors the model's own
        variance is used, scaled by Pearson's dispersion.
        """
        fit = self.fit
        variance = fit.estimates.dispersion / fit.estimates.solution.weight
        if fit.traits.has_link:
            if fit.covariance.is_classical:
                return variance
            return fit.squared_residuals / fit.estimates.df_resid / fit.estimates.solution.weight
        if fit.covariance.is_classical and fit.frame.options.weights is None:
            return variance
        return np.full(1, np.nan)


def _averages_with_link(
    fit: Fit, model: Model, scenarios: Sequence[Scenario], roughly: bool
) -> Linearised:
    frame = fit.frame
    problem = fit.estimates.solution.problem
    table = frame.table
    if roughly and frame.n_rows.min() > 2 * _ROUGH_ROWS:
        table = table.subsample(_ROUGH_BLOCKS, int(_ROUGH_ROWS * table.n_rows / frame.n_rows.min()))

    setter = ColumnSetter.for_fit(fit)
    one_row_per_group = Segments.of(np.arange(frame.n_groups))
    constant_rows = np.zeros((frame.n_groups, len(scenarios), fit.design.width))
    changes = []
    for number, scenario in enumerate(scenarios):
        moved = setter.moved_terms(scenario, fit.design.coding.terms)
        terms = _split_terms(setter, scenario, moved)
        set_rows = setter.rows(None, one_row_per_group, scenario)
        matrix = scenario.term_matrix(fit.design, terms.constant, set_rows, differentiating=False)
        constant_rows[:, number] = matrix.expanded().T
        shift = matrix.times_in_doubles(model.coefficients.high)
        changes.append(_Change(scenario, moved, terms.varying, shift))

    work = _LinkSums(model, setter, problem if model.effects else None)
    sums = GroupSums(frame.n_groups, partial(work.measure, changes))
    run_pass(
        table, frame.row_filter, [sums], "Averaging", min(problem.max_block_rows(), CACHED_ROWS)
    )

    n_rows = sums["rows"][:, None]
    of_constant_terms = constant_rows * sums["factor"][..., None]
    gradient = (sums["gradient"] + of_constant_terms) / n_rows[..., None]
    gradient[..., fit.design.n_coded_columns :] = 0  # the offsets have no coefficients
    size = (sums["size"] + np.abs(of_constant_terms)) / n_rows[..., None]
    if model.effects:
        # Demeaning leaves only rounding error of a column that the fixed effects absorb. That
        # error is small beside the column as it was, and not beside itself.
        size = size + size[..., CONSTANT, None] * fit.totals.sds[:, None]
    return Linearised(sums["value"] / n_rows, gradient, size)


class _Change(NamedTuple):
    """What a scenario does to the linear predictor."""

    scenario: Scenario
    moved: list[CodedTerm]  # the terms whose values it changes
    varying: list[CodedTerm]  # those of them that then still differ among the rows
    shift: Floats  # (group,): what the other moved terms then add to the linear predictor


class _Unmoved(NamedTuple):
    """What is left of a block's rows without some terms. Scenarios that move these share it."""

    linear: Floats
    predictors: Matrix  # all of the observed ones
    removed: Matrix  # the observed columns of the moved terms
    counts: Floats | None  # how often each row counts in an average. None stands for once.


class _LinkSums(NamedTuple):
    """Sums a block's means or slopes, and their gradients, under each scenario."""

    model: Model
    setter: ColumnSetter
    demeaning: Problem | None  # takes the fixed effects out of the columns, if there are any

    def measure(self, changes: Sequence[_Change], rows: UsedRows) -> tuple[Ints, dict[str, Floats]]:
        design = self.model.design
        predictors = self.model.evaluate(rows).matrix
        linear = self.model.linear(rows, predictors) - design.offset(rows)
        # The fixed effects move with the coefficients, so a gradient is of the demeaned columns.
        if self.demeaning:
            predictors = self.demeaning.evaluate(rows).matrix
        counts = rows.weights if self.model.traits.has_trials else None

        parts = []
        for _, run in groupby(changes, key=lambda change: [coded.term for coded in change.moved]):
            similar = list(run)
            removed = design.term_matrix(similar[0].moved, rows)
            rest = linear - removed.times_in_doubles(self.model.coefficients.high)
            unmoved = _Unmoved(rest, predictors, removed, counts)
            parts += [self._sum_scenario(change, rows, unmoved) for change in similar]

        sums = {name: np.stack([part[name] for part in parts], axis=1) for name in parts[0]}
        sums["rows"] = rows.segments.sum(np.ones(rows.size) if counts is None else counts)
        return rows.segments.ids, sums

    def _sum_scenario(
        self, change: _Change, rows: UsedRows, unmoved: _Unmoved
    ) -> dict[str, Floats]:
        """Sum one scenario, and the factor of x in its gradient.

        The gradient leaves out the terms that are constant, which are to be multiplied by that sum.
        """
        design = self.model.design
        coefficients = self.model.coefficients.high
        scenario = change.scenario
        set_rows = self.setter.rows(rows, rows.segments, scenario)
        linear = unmoved.linear + (rows.segments.broadcast(change.shift) + design.offset(set_rows))
        varying = None
        if change.varying:
            varying = scenario.term_matrix(design, change.varying, set_rows, differentiating=False)
            linear += varying.times_in_doubles(coefficients)

        derivatives = self.model.traits.link.mean_derivatives(linear)
        if scenario.slope:
            counts = _times(scenario.chain_factor(set_rows), unmoved.counts)
            first = counts * derivatives.first
            sloping = self.setter.sloping_terms(scenario, design.coding.terms)
            d = scenario.term_matrix(design, sloping, set_rows, differentiating=True)
            slope_of_linear = d.times_in_doubles(coefficients) + design.offset(
                set_rows, scenario.slope
            )
            value = first * slope_of_linear
            factor_of_x = counts * derivatives.second * slope_of_linear
            gradients = [d.transpose_times(first)]
        else:
            value = _times(derivatives.mean, unmoved.counts)
            factor_of_x = _times(derivatives.first, unmoved.counts)
            gradients = []

        # Under the scenario, x is the observed predictors with the moved terms exchanged.
        gradients.append(unmoved.predictors.transpose_times(factor_of_x))
        gradients.append(-unmoved.removed.transpose_times(factor_of_x))
        if varying:
            gradients.append(varying.transpose_times(factor_of_x))
        return {
            "value": rows.segments.sum(value),
            "factor": rows.segments.sum(factor_of_x),
            "gradient": np.sum(gradients, axis=0),
            "size": np.abs(gradients).sum(axis=0),
        }


def _times(values: Floats, counts: Floats | None) -> Floats:
    return values if counts is None else values * counts


class _ChangedTerms(NamedTuple):
    """The terms that a scenario changes."""

    constant: list[CodedTerm]  # have the same value in every row
    varying: list[CodedTerm]


def _split_terms(
    setter: ColumnSetter, scenario: Scenario, terms: Sequence[CodedTerm]
) -> _ChangedTerms:
    """Split terms that a scenario changes into constant ones and those that vary by row."""
    changed = _ChangedTerms(constant=[], varying=[])
    for coded in terms:
        if setter.is_constant(scenario, coded):
            changed.constant.append(coded)
        else:
            changed.varying.append(coded)
    return changed


def _columns_filled_by(coded: CodedTerm) -> Ints:
    """Return a term's columns after the constant's, which is NaN for a level not in the fit."""
    return np.append(CONSTANT, coded.column_indices)


def _linear_averages(fit: Fit, model: Model, scenarios: Sequence[Scenario]) -> Linearised:
    design = fit.design
    frame = fit.frame
    is_weighted = frame.options.weights is not None
    work = _LinearSums(design, ColumnSetter.for_fit(fit), model if model.effects else None)
    changed = [work.changed_terms(scenario) for scenario in scenarios]

    # In a grid of values, many scenarios give a term the same columns, which are summed only once.
    keys = []
    varying: dict[str, tuple[Scenario, CodedTerm]] = {}
    for scenario, terms in zip(scenarios, changed, strict=True):
        by_key = {work.sum_key(scenario, coded): (scenario, coded) for coded in terms.varying}
        keys.append(list(by_key))
        varying |= by_key

    sums = GroupSums(frame.n_groups, partial(work.measure, scenarios, varying, is_weighted))
    if is_weighted or model.effects or design.offset_indices or varying:
        run_pass(frame.table, frame.row_filter, [sums], "Averaging", CACHED_ROWS)
    means = {name: (total.T / frame.n_rows).T for name, total in sums.totals.items()}

    # The fit has already found the columns' means, unless it weighted them.
    observed = (means["observed"] if is_weighted else fit.totals.means).copy()
    observed[:, design.n_coded_columns :] = 0
    observed[:, CONSTANT] = 1

    mean_rows = np.zeros((frame.n_groups, len(scenarios), design.width))
    one_row_per_group = Segments.of(np.arange(frame.n_groups))
    for number, (scenario, terms) in enumerate(zip(scenarios, changed, strict=True)):
        mean_row = mean_rows[:, number]
        if scenario.slope is None:
            mean_row[:] = observed
            for coded in [*terms.constant, *terms.varying]:
                mean_row[:, coded.column_indices.ravel()] = 0
        constant_part = work.sum_terms(None, one_row_per_group, scenario, terms.constant)
        mean_row += constant_part
        for key in keys[number]:
            _, coded = varying[key]
            mean_row[:, _columns_filled_by(coded)] += means[key]

    value = np.einsum("gci,gi->gc", mean_rows, model.coefficients.high) + means.get("offsets", 0)
    gradient = mean_rows
    if model.effects:
        # The fixed effects absorb the observed means, so the gradient is measured from those means.
        value += means["effects"][:, None] * mean_rows[..., CONSTANT]
        observed[:, CONSTANT] = 0
        gradient = mean_rows - mean_rows[..., CONSTANT, None] * observed[:, None]
    return Linearised(value, gradient, np.abs(mean_rows))


class _LinearSums(NamedTuple):
    """Sums what the linear averages need from a block's rows."""

    design: Design
    setter: ColumnSetter
    model_with_effects: Model | None

    def changed_terms(self, scenario: Scenario) -> _ChangedTerms:
        """Return the terms that a scenario moves, or those that have its slope."""
        select = self.setter.sloping_terms if scenario.slope else self.setter.moved_terms
        return _split_terms(self.setter, scenario, select(scenario, self.design.coding.terms))

    def sum_key(self, scenario: Scenario, coded: CodedTerm) -> str:
        """Return a name that scenarios share if they give a term the same sums."""
        values = [
            (
                setting.name,
                setting.code,
                None if setting.number is None else setting.number.tobytes(),
            )
            for setting in self.setter.settings_used(scenario, coded)
        ]
        expressions = sorted(scenario.expressions)
        return repr((term_label(coded.term), scenario.slope, scenario.per_log, expressions, values))

    def sum_terms(
        self, rows: Rows | None, segments: Segments, scenario: Scenario, terms: Sequence[CodedTerm]
    ) -> Floats:
        """Sum some terms' columns, or their derivatives, under a scenario: (group, column)."""
        set_rows = self.setter.rows(rows, segments, scenario)
        total = np.zeros((segments.count, self.design.width))
        for term in terms:
            matrix = scenario.term_matrix(self.design, [term], set_rows, bool(scenario.slope))
            total += matrix.transpose_times(scenario.chain_factor(set_rows))
        return total

    def measure(
        self,
        scenarios: Sequence[Scenario],
        varying: Mapping[str, tuple[Scenario, CodedTerm]],
        sums_observed: bool,
        rows: UsedRows,
    ) -> tuple[Ints, dict[str, Floats]]:
        segments = rows.segments
        sums = {}
        for key, (scenario, coded) in varying.items():
            total = self.sum_terms(rows, segments, scenario, [coded])
            sums[key] = total[:, _columns_filled_by(coded)]
        if sums_observed:
            sums["observed"] = self.design.evaluate(rows).matrix.transpose_times(np.ones(rows.size))
        if self.model_with_effects:
            sums["effects"] = segments.sum(self.model_with_effects.sum_of_effects(rows))
        if self.design.offset_indices:
            offsets = [self._sum_offsets(rows, scenario) for scenario in scenarios]
            sums["offsets"] = np.stack(offsets, axis=1)
        return segments.ids, sums

    def _sum_offsets(self, rows: UsedRows, scenario: Scenario) -> Floats:
        set_rows = self.setter.rows(rows, rows.segments, scenario)
        offset = self.design.offset(set_rows, scenario.slope)
        return rows.segments.sum(offset * scenario.chain_factor(set_rows))
