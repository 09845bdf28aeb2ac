"""The rows and groups of one fit, and the design that is learned from them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from regcli.design.coding import Factor, NamedReference, require_within_column_limit
from regcli.design.design import Design, LearnedConstants
from regcli.design.request import EarlierFit, Request
from regcli.design.row_filter import RowFilter
from regcli.design.survey import RowCounts, Surveyor
from regcli.errors import DataError, RegressError, Remedy, UsageError, quoted, suggestion
from regcli.formula.syntax import formula_text, quote_text
from regcli.formula.terms import Formula, Variable
from regcli.hints import Message
from regcli.numeric.arrays import Bools, Floats, Ints, distinct
from regcli.options import ModelOptions
from regcli.results import group_label
from regcli.sources.levels import Levels
from regcli.sources.table import Table

_EarlierFit = TypeVar("_EarlierFit", bound=EarlierFit)


class ModelFrame(NamedTuple):
    """The data of a fit: a table, and the rules that choose and group its rows."""

    request: Request
    table: Table  # in the order of --time, if that is given
    table_as_read: Table  # in the order of the input
    formulas: Sequence[Formula]  # all that are fitted to these rows
    row_filter: RowFilter
    group_labels: Mapping[str, Sequence[str]]  # each group's label in each column of --by
    counts: RowCounts
    level_counts: Mapping[str, Ints]  # the number of rows in each level of each fixed effect
    surveyor: Surveyor

    @property
    def options(self) -> ModelOptions:
        return self.request.options

    @property
    def n_groups(self) -> int:
        """Return the number of groups."""
        return self.row_filter.groups.size

    @property
    def n_rows(self) -> Floats:
        """Return the number of rows used in each group."""
        return self.counts.used[:-1].astype(np.float64)


class Failures:
    """The groups that cannot be fitted, and the reason for each.

    The other groups go on. When the last group fails, an error is raised. There may be very many
    groups, so a group's error is only built when it is asked for.
    """

    def __init__(self, group_labels: Mapping[str, Sequence[str]], n_groups: int) -> None:
        self._group_labels = group_labels
        self._reasons = np.full(n_groups, -1)  # an index into `_error_factories`, or -1
        self._error_factories: list[Callable[[int], RegressError]] = []

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the errors themselves, because their factories may be closures."""
        errors = {group: self.error(group) for group in np.flatnonzero(self.failed).tolist()}
        reasons = np.minimum(self._reasons, 0)
        return self.__dict__ | {"_reasons": reasons, "_error_factories": [errors.get]}

    @property
    def failed(self) -> Bools:
        """Flag the groups that have failed."""
        return self._reasons >= 0

    def add(self, groups: Bools, make_error: Callable[[int], RegressError]) -> None:
        """Mark the flagged groups as failed. A group that has already failed keeps its reason."""
        self._reasons[groups & ~self.failed] = len(self._error_factories)
        self._error_factories.append(make_error)
        if self.failed.all():
            raise self._total_failure()

    def add_error(self, groups: Bools, error: RegressError) -> None:
        """Mark the flagged groups as failed, all with the same error."""
        self.add(groups, lambda _: error)

    def add_each(self, errors: Mapping[int, RegressError]) -> None:
        """Mark some groups as failed, each with a separate error."""
        groups = np.zeros(len(self._reasons), dtype=bool)
        groups[list(errors)] = True
        self.add(groups, errors.__getitem__)

    def error(self, group: int) -> RegressError:
        """Return the error of a group that has failed."""
        make_error = self._error_factories[int(self._reasons[group])]
        return make_error(group)

    def headline(self, group: int) -> str:
        """Return the reason why a group has failed, in one line."""
        return self.error(group).headline

    def _total_failure(self) -> RegressError:
        first = self.error(0)
        if not self._group_labels:
            return first
        label = group_label({name: labels[0] for name, labels in self._group_labels.items()})
        message = Message(
            "No group can be fitted. The first group is {}: {}", label, first.headline
        )
        return DataError(message, hint=first.hint)


def learn_design(frame: ModelFrame, formula: Formula, failures: Failures) -> Design:
    """Find the levels and constants that a formula needs, and return its design.

    A refit keeps the reference levels and constants of its saved model. A group whose data cannot
    support a factor or a transform is added to `failures`.
    """
    saved_fits = _baseline_fits(frame)
    factors = _learn_factors(frame, formula, failures)
    for key, factor in factors.items():
        factors[key] = _with_saved_references(key, factor, saved_fits)

    learned = _with_saved_constants(
        frame.surveyor.constants(formula.learning_transforms), saved_fits
    )
    for transform in formula.learning_transforms:
        unfit = transform.check_requirements(learned[transform.constants_key])
        if unfit:
            groups, requirement = unfit
            message = (
                f"{transform.call.label} cannot be computed from the rows used. It needs "
                f"{requirement}."
            )
            failures.add_error(groups, DataError(message))

    comparisons = frame.row_filter.comparisons
    complete = frame.table.complete_columns
    return Design(formula, factors, learned, comparisons, frame.n_groups, complete)


def droppable_references(frame: ModelFrame, design: Design) -> list[NamedReference]:
    """Return the reference levels named by `ref=` whose columns may be dropped if collinear.

    A refit keeps the columns that its saved model has.
    """
    references = design.named_references()
    if not references:
        return []
    in_saved_model = np.zeros_like(design.active)
    for group, fit in _baseline_fits(frame).items():
        saved_columns = design.coding.match_saved_names(fit.terms).values()
        in_saved_model[group, list(saved_columns)] = True
    return [
        reference._replace(columns=reference.columns & ~in_saved_model) for reference in references
    ]


def fits_by_group(frame: ModelFrame, fits: Sequence[_EarlierFit]) -> dict[int, _EarlierFit]:
    """Match the fits of a saved model with the groups of a frame, where both have the group."""
    groups = frame.row_filter.groups.of_labels(frame.table, [fit.group for fit in fits])
    return {group: fit for group, fit in zip(groups.tolist(), fits, strict=True) if group >= 0}


def _baseline_fits(frame: ModelFrame) -> dict[int, EarlierFit]:
    baseline = frame.request.baseline
    return fits_by_group(frame, baseline.fits) if baseline else {}


def _learn_factors(frame: ModelFrame, formula: Formula, failures: Failures) -> dict[str, Factor]:
    variables = [variable for variable in formula.variables if variable.is_factor]
    factors = {variable.key: _learn_factor(frame, variable) for variable in variables}
    # In a refit, the check itself reports the levels that have vanished.
    if frame.request.baseline is None:
        for variable in variables:
            _require_named_reference(frame, variable, factors[variable.key], failures)
            _require_two_levels(variable, factors[variable.key], failures)
    return factors


def _learn_factor(frame: ModelFrame, variable: Variable) -> Factor:
    """Find a factor's levels in each group.

    A group's reference level is the one that `ref=` names if it has that, and otherwise its first.
    """
    groups, codes = frame.surveyor.levels(variable.codes_key)
    levels = frame.table.levels[variable.codes_key]
    used_codes = distinct(codes)
    if variable.level_order:
        used_codes = _in_listed_order(variable, levels, used_codes)
    n_levels = len(used_codes)
    cause = f"{variable.label}, with its {n_levels:,} levels,"
    require_within_column_limit(n_levels, frame.n_groups, cause)

    position = np.full(len(levels) + 1, -1)
    position[used_codes] = np.arange(n_levels)
    present = np.zeros((frame.n_groups, n_levels), dtype=bool)
    present[groups, position[codes]] = True

    reference = present.argmax(axis=1)
    if variable.named_reference is not None:
        named = position[levels.find([variable.named_reference])[0]]
        if named >= 0:
            reference[present[:, named]] = named
    return Factor(variable.codes_key, levels.labels(used_codes), position, present, reference)


def _in_listed_order(variable: Variable, levels: Levels, used_codes: Ints) -> Ints:
    """Put the codes in use in the order of `levels=`, which must list all of them."""
    listed = np.array(list(dict.fromkeys(levels.find(variable.level_order).tolist())))
    unlisted = np.setdiff1d(used_codes, listed)
    if len(unlisted):
        (label,) = levels.labels(unlisted[:1])
        members = ", ".join(map(quote_text, variable.level_order))
        condition = f"{formula_text(variable.expression)} %in% c({members})"
        raise DataError(
            f"{variable.label} has the level {quoted(label)}, which is not listed in levels=.",
            span=variable.node.span,
            remedies=[Remedy("To drop the rows of unlisted levels", ["--where", condition])],
        )
    return listed[np.isin(listed, used_codes)]


def _require_named_reference(
    frame: ModelFrame, variable: Variable, factor: Factor, failures: Failures
) -> None:
    """Fail the groups that lack the level that `ref=` names. If all do, it is a usage error."""
    label = variable.named_reference
    if variable.reference is None or label is None:
        return
    code = frame.table.levels[factor.key].find([label])[0]
    level = factor.level_of_code[code]
    message = (
        f"{variable.label} has no level {quoted(label)} in the rows used, so that cannot be the "
        "reference level."
    )
    if level < 0:
        hint = suggestion(label, factor.labels, "levels")
        raise UsageError(message, span=variable.reference.span, hint=hint)
    failures.add_error(~factor.present[:, level], DataError(message))


def _require_two_levels(variable: Variable, factor: Factor, failures: Failures) -> None:
    def single_level_error(group: int) -> DataError:
        (label,) = factor.labels_in(group)
        return DataError(
            f"{variable.label} has only one level, {quoted(label)}, in the rows used.",
            hint=(
                "A categorical predictor needs at least two levels. Remove it from the formula, "
                "or check whether a filter or missing values removed the other levels."
            ),
        )

    failures.add(factor.present.sum(axis=1) == 1, single_level_error)


def _with_saved_references(key: str, factor: Factor, saved: Mapping[int, EarlierFit]) -> Factor:
    """Give each group the reference level of its saved fit, if the group still has that level."""
    level_of = {label: level for level, label in enumerate(factor.labels)}
    reference = factor.reference.copy()
    for group, fit in saved.items():
        if key not in fit.factors:
            continue
        level = level_of.get(fit.factors[key].baseline)
        if level is not None and factor.present[group, level]:
            reference[group] = level
    return factor._replace(reference=reference)


def _with_saved_constants(
    learned: LearnedConstants, saved: Mapping[int, EarlierFit]
) -> LearnedConstants:
    """Give each group the constants of its saved fit. Those of an instrument are not saved."""
    merged = {}
    for key, constants in learned.items():
        # Other formulas share the learned arrays, so these are copies.
        merged[key] = {name: values.copy() for name, values in constants.items()}
    for group, fit in saved.items():
        for key in merged.keys() & fit.constants.keys():
            for name, values in merged[key].items():
                values[group] = fit.constants[key][name]
    return merged
