"""From a formula to its design: the levels, baselines and constants of the rows in use."""

from typing import TYPE_CHECKING

import numpy as np

from regcli.accumulate.passes import gather
from regcli.accumulate.survey import LevelsInUse, learn_constants
from regcli.design.coding import Factor, NamedBaseline, require_room
from regcli.design.design import Design
from regcli.design.transforms import Constants, Need, Recurrence, needed_constants
from regcli.errors import DataError, UsageError, quoted, suggestion
from regcli.estimate.failures import Failures
from regcli.estimate.model_frame import ModelFrame
from regcli.estimate.required_columns import factor_key
from regcli.formula.terms import Formula
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Ints, distinct
from regcli.numeric.tolerances import DEGENERATE_POWER, varies
from regcli.sources.keys import key_codes

if TYPE_CHECKING:
    from regcli.results.model_file import SavedFit


def learn_design(frame: ModelFrame, formula: Formula, failures: Failures) -> Design:
    table, saved = frame.table, frame.request.baseline
    pinned = saved_fits(frame)
    keyed = {
        variable: key
        for variable in formula.variables
        if (
            key := factor_key(table, variable)
            or (saved and variable.key in saved.levels and variable.column)
        )
    }
    in_use = LevelsInUse({key: len(table.levels[key]) for key in keyed.values()})
    if keyed:
        gather(table, frame.sample, in_use, "Finding levels")
    factors = {v.key: _factor(frame, v, key, in_use[key], failures) for v, key in keyed.items()}
    needs = needed_constants([formula.response, *formula.variables])
    constants = learn_constants(table, frame.sample, needs)
    for group, fit in pinned.items():
        _pin(group, fit, factors, constants)
    for need in needs:
        _require_spread(need, constants[need.inner.key], failures)
    complete = frozenset(name for name, column in table.columns.items() if column.complete)
    return Design(
        formula, factors, constants, frame.sample.comparisons, frame.sample.groups, complete
    )


def yielding_baselines(frame: ModelFrame, design: Design) -> list[NamedBaseline]:
    """A refit leaves out the same columns as the saved model did."""
    baselines = design.named_baselines()
    for group, fit in saved_fits(frame).items() if baselines else ():
        saved = list(design.coding.slots_of(fit.terms).values())
        for baseline in baselines:
            baseline.columns[group, saved] = False
    return baselines


def saved_fits(frame: ModelFrame) -> dict[int, "SavedFit"]:
    """The baseline's fit for each group that it has."""
    saved, group_of = frame.request.baseline, frame.sample.group_of
    if saved is None or group_of is None:
        return {0: saved.fits[0]} if saved else {}
    labels = {name: [fit.group[name] for fit in saved.fits] for name in frame.options.by}
    groups = group_of[key_codes.codes_of(frame.table, labels)].tolist()
    return {group: fit for group, fit in zip(groups, saved.fits, strict=True) if group >= 0}


def _factor(
    frame: ModelFrame, variable: Variable, key: str, pairs: Ints, failures: Failures
) -> Factor:
    levels, groups = frame.table.levels[key], frame.sample.groups
    group, code = np.divmod(pairs, len(levels))
    used = distinct(code)
    require_room(len(used), groups, f"{variable.label}, with its {len(used):,} levels,")
    position = np.full(len(levels) + 1, -1)
    position[used] = np.arange(len(used))
    present = np.zeros((groups, len(used)), dtype=bool)
    present[group, position[code]] = True
    labels, baseline = levels.labels(used), present.argmax(axis=1)
    refit = frame.request.baseline is not None  # the check then reports the levels that vanished
    if variable.reference is not None:
        wanted = (
            variable.reference.value
            if variable.reference.kind == "text"
            else variable.reference.label
        )
        chosen = position[levels.find([wanted])[0]]
        message = f"{variable.label} has no level {quoted(wanted)} in the rows used"
        if chosen < 0 and not refit:
            raise UsageError(
                message, span=variable.reference.span, hint=suggestion(wanted, labels, "levels")
            )
        has = present[:, chosen] & (chosen >= 0)
        baseline[has] = chosen
        failures.add(~has & (not refit), lambda _: DataError(message))

    def alone(group: int) -> DataError:
        only = quoted(labels[int(present[group].argmax())])
        message = f"{variable.label} has only one level, {only}, in the rows used"
        return DataError(
            message, hint="A factor needs two. Leave it out, or look at the rows dropped."
        )

    failures.add((present.sum(axis=1) == 1) & (not refit), alone)
    return Factor(key, labels, position, present, baseline)


def _pin(group: int, fit: "SavedFit", factors: dict[str, Factor], constants: Constants) -> None:
    for key, factor in factors.items():
        baseline = fit.factors[key].baseline if key in fit.factors else None
        if baseline in factor.labels and factor.present[group, factor.labels.index(baseline)]:
            factor.baseline[group] = factor.labels.index(baseline)
    for key, recurrence in constants.items():
        mean, centres, norms = recurrence
        mean[group], centres[group], norms[group] = fit.constants[key]


def _require_spread(need: Need, recurrence: Recurrence, failures: Failures) -> None:
    if not need.degree:
        return
    norms = recurrence.norms
    distinct_enough = varies(norms[:, 1], recurrence.mean)
    distinct_enough &= (norms[:, 2:] > DEGENERATE_POWER * norms[:, 1:2]).all(axis=1)
    wanted = f"{need.degree + 1} distinct values of {need.inner.label}"
    message = f"{need.label} needs {wanted} in the rows used"
    failures.add(~distinct_enough, lambda _: DataError(message))
