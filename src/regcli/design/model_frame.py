"""The rows and groups of one fit, and the design that is learned from them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from regcli.design.coding import Factor, NamedReference, require_within_column_limit
from regcli.design.design import Design, Learned
from regcli.design.request import EarlierFit, Request
from regcli.design.sample import DeadLevels, RowFilter
from regcli.design.survey import RowCounts, Surveyor
from regcli.errors import DataError, RegressError, UsageError, quoted, suggestion
from regcli.formula.terms import Formula, Variable
from regcli.numeric.arrays import Bools, Floats, Ints, distinct
from regcli.options import ModelOptions
from regcli.results import group_label
from regcli.sources.table import Table

if TYPE_CHECKING:
    pass


_EarlierFit = TypeVar("_EarlierFit", bound=EarlierFit)


class Failures:
    def __init__(self, groups: Mapping[str, Sequence[str]], count: int) -> None:
        self._groups = groups
        self._reason = np.full(count, -1)
        self._makers: list[Callable[[int], RegressError]] = []

    def __getstate__(self) -> dict[str, Any]:
        """The errors themselves, in place of what makes them."""
        errors = {group: self.error(group) for group in np.flatnonzero(self.failed).tolist()}
        return self.__dict__ | {"_reason": np.minimum(self._reason, 0), "_makers": [errors.get]}

    @property
    def failed(self) -> Bools:
        return self._reason >= 0

    def add(self, groups: Bools, make: Callable[[int], RegressError]) -> None:
        """A group keeps its first reason."""
        self._reason[groups & ~self.failed] = len(self._makers)
        self._makers.append(make)
        if self.failed.all():
            first = self.error(0)
            if not self._groups:
                raise first
            label = group_label({name: labels[0] for name, labels in self._groups.items()})
            raise DataError(
                f"no group can be fitted; for {label}: {first.headline}", hint=first.hint
            )

    def add_error(self, groups: Bools, error: RegressError) -> None:
        self.add(groups, lambda _: error)

    def add_each(self, errors: Mapping[int, RegressError]) -> None:
        groups = np.zeros(len(self._reason), dtype=bool)
        groups[list(errors)] = True
        self.add(groups, errors.__getitem__)

    def headline(self, group: int) -> str:
        return self.error(group).headline

    def error(self, group: int) -> RegressError:
        return self._makers[int(self._reason[group])](group)


class EffectCodes(NamedTuple):
    """The level of each fixed effect and cluster in every row that a fit uses."""

    codes: Mapping[str, Ints]  # of the effects, and of the clusters
    counts: Mapping[str, Ints]  # the rows in each level of each effect
    dead_levels: DeadLevels  # whose rows are left out


class ModelFrame(NamedTuple):
    request: Request
    table: Table  # in the order of --time, if there is one
    as_read: Table
    formulas: Sequence[Formula]  # all that share it
    row_filter: RowFilter
    group_labels: Mapping[str, Sequence[str]]  # by column of --by
    counts: RowCounts
    effect_codes: EffectCodes | None
    surveyor: Surveyor

    @property
    def options(self) -> ModelOptions:
        return self.request.options

    @property
    def groups(self) -> int:
        return self.row_filter.groups.size

    @property
    def rows(self) -> Floats:
        """Those used, in each group."""
        return self.counts.used[:-1].astype(np.float64)


def learn_design(frame: ModelFrame, formula: Formula, failures: Failures) -> Design:
    """A refit keeps the baselines and constants of its saved model."""
    table, sample, surveyor, saved = (
        frame.table,
        frame.row_filter,
        frame.surveyor,
        _baseline_fits(frame),
    )
    variables = [variable for variable in formula.variables if variable.factor]
    factors = {
        each.key: _factor(frame, each, *surveyor.levels(each.codes_key)) for each in variables
    }
    if frame.request.baseline is None:  # or else the check reports the levels that vanished
        for variable in variables:
            _require_levels(frame, variable, factors[variable.key], failures)
    factors = {key: _with_saved_baselines(key, factor, saved) for key, factor in factors.items()}

    learned = _with_saved_constants(surveyor.constants(formula.learners), saved)
    for transform in formula.learners:
        if unfit := transform.unfit(learned[transform.constants_key]):
            message = f"{transform.call.label} needs {unfit[1]} in the rows used"
            failures.add_error(unfit[0], DataError(message))
    return Design(
        formula, factors, learned, sample.comparisons, frame.groups, table.complete_columns
    )


def yielding_references(frame: ModelFrame, design: Design) -> list[NamedReference]:
    """The named baselines that may be left out. A refit keeps those that its saved model has."""
    baselines = design.named_references()
    in_saved_model = np.zeros_like(design.active)
    for group, fit in _baseline_fits(frame).items() if baselines else ():
        in_saved_model[group, list(design.coding.slots_of(fit.terms).values())] = True
    return [baseline._replace(columns=baseline.columns & ~in_saved_model) for baseline in baselines]


def _baseline_fits(frame: ModelFrame) -> dict[int, EarlierFit]:
    baseline = frame.request.baseline
    return fits_by_group(frame, baseline.fits) if baseline else {}


def fits_by_group(frame: ModelFrame, fits: Sequence[_EarlierFit]) -> dict[int, _EarlierFit]:
    """Match the fits of a saved model with the groups of a frame, where both have the group."""
    groups = frame.row_filter.groups.of_labels(frame.table, [fit.group for fit in fits])
    return {group: fit for group, fit in zip(groups.tolist(), fits, strict=True) if group >= 0}


def _factor(frame: ModelFrame, variable: Variable, group: Ints, code: Ints) -> Factor:
    """From the pairs of a group and a code that occur."""
    levels, used = frame.table.levels[variable.codes_key], distinct(code)
    require_within_column_limit(
        len(used), frame.groups, f"{variable.label}, with its {len(used):,} levels,"
    )
    position = np.full(len(levels) + 1, -1)
    position[used] = np.arange(len(used))
    present = np.zeros((frame.groups, len(used)), dtype=bool)
    present[group, position[code]] = True
    baseline = present.argmax(axis=1)
    if variable.named_reference is not None:
        named = position[levels.find([variable.named_reference])[0]]
        baseline[present[:, named] & (named >= 0)] = named
    return Factor(variable.codes_key, levels.labels(used), position, present, baseline)


def _require_levels(
    frame: ModelFrame, variable: Variable, factor: Factor, failures: Failures
) -> None:
    if variable.reference is not None and variable.named_reference is not None:
        named = factor.position[frame.table.levels[factor.key].find([variable.named_reference])[0]]
        message = (
            f"{variable.label} has no level {quoted(variable.named_reference)} in the rows used"
        )
        if named < 0:
            hint = suggestion(variable.named_reference, factor.labels, "levels")
            raise UsageError(message, span=variable.reference.span, hint=hint)
        failures.add_error(~factor.present[:, named], DataError(message))

    def alone(group: int) -> DataError:
        only = quoted(factor.labels[int(factor.present[group].argmax())])
        return DataError(
            f"{variable.label} has only one level, {only}, in the rows used",
            hint="A factor needs two. Leave it out, or look at the rows dropped.",
        )

    failures.add(factor.present.sum(axis=1) == 1, alone)


def _with_saved_baselines(key: str, factor: Factor, saved: Mapping[int, EarlierFit]) -> Factor:
    baseline, place = factor.reference.copy(), {label: n for n, label in enumerate(factor.labels)}
    for group, fit in saved.items():
        level = place.get(fit.factors[key].baseline) if key in fit.factors else None
        if level is not None and factor.present[group, level]:
            baseline[group] = level
    return factor._replace(reference=baseline)


def _with_saved_constants(learned: Learned, saved: Mapping[int, EarlierFit]) -> Learned:
    kept = {key: {n: own.copy() for n, own in each.items()} for key, each in learned.items()}
    for group, fit in saved.items():
        for key in kept.keys() & fit.constants.keys():  # an instrument's are not saved
            for name, values in kept[key].items():
                values[group] = fit.constants[key][name]
    return kept
