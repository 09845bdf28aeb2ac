"""The output of --get: one value, or a line of tab-separated fields for each of several fits."""

from collections.abc import Sequence
from typing import NamedTuple

from regcli.commands.fit import Outcome
from regcli.commands.queries import Query
from regcli.errors import DataError, UsageError
from regcli.models.estimator import Fit
from regcli.options import LEAST_SQUARES, ModelOptions
from regcli.report.document import visible
from regcli.results import Report, group_label

UNDEFINED = "NA"  # R, pandas and this program all read it as a missing value

_Values = list[str | None]  # one formula's value in each group, or None where it is undefined


class QueryOutput(NamedTuple):
    """What --get prints on standard output, and the notes for standard error."""

    text: str
    notes: list[str]


def query_output(query: Query, outcome: Outcome) -> QueryOutput:
    """Evaluate an expression for every fit. It is an error if no fit has a value."""
    report = outcome.report
    values = _values_by_formula(query, outcome)
    if all(value is None for by_group in values for value in by_group):
        fits = "this fit" if report.is_single else "every fit"
        raise DataError(f"{query.text} is undefined for {fits}.")

    notes = report.brief_notes()
    if report.is_single:
        return QueryOutput(f"{values[0][0]}\n", notes)
    model_names = _model_names(outcome.fits)
    notes += _notes_on_undefined(query, report, model_names, values)
    return QueryOutput(_lines(report, model_names, values), notes)


def _model_names(fits: Sequence[Fit]) -> list[str]:
    """Name each model by its formula, and by the options that differ among that formula's models.

    The options share the formula's field, so that a script finds the value in the same field
    whichever way the models differ.
    """
    formulas = [fit.design.formula.text for fit in fits]
    choices = [_per_fit_choices(fit.frame.options) for fit in fits]
    names = []
    for formula, chosen in zip(formulas, choices, strict=True):
        of_same_formula = [choices[i] for i, text in enumerate(formulas) if text == formula]
        words = [formula]
        for option, value in chosen.items():
            if any(other[option] != value for other in of_same_formula):
                words.append(f"--{option} {value}")
        names.append(" ".join(words))
    return names


def _per_fit_choices(options: ModelOptions) -> dict[str, object]:
    """Return the value of each option in `PER_FIT_OPTIONS`, as it is written in a command."""
    family = "huber" if options.huber else options.family or LEAST_SQUARES
    se = options.covariance
    if options.cluster:
        se += ":" + ",".join(options.cluster)
    return {"family": family, "quantile": options.quantile, "se": se}


def _values_by_formula(query: Query, outcome: Outcome) -> list[_Values]:
    """Evaluate the expression. A formula may lack a term that it names, unless they all do."""
    values: list[_Values] = []
    errors = []
    for results, fit in zip(outcome.report.models, outcome.fits, strict=True):
        try:
            values.append(query.values_as_text(results, fit))
        except UsageError as error:
            errors.append(error)
            values.append([None] * len(results.failed))
    if len(errors) == len(values):
        raise errors[0]
    return values


def _lines(report: Report, model_names: Sequence[str], values: Sequence[_Values]) -> str:
    """Return a line for each fit, ordered by group and then by formula, as in JSON."""
    labels = [list(map(_field, levels)) for levels in report.models[0].groups.values()]
    lines_by_formula = []
    for name, by_group in zip(model_names, values, strict=True):
        columns = list(labels)
        if len(report.models) > 1:
            columns.append([_field(name)] * len(by_group))
        columns.append([UNDEFINED if value is None else _field(value) for value in by_group])
        lines_by_formula.append(["\t".join(fields) + "\n" for fields in zip(*columns, strict=True)])
    return "".join(line for lines in zip(*lines_by_formula, strict=True) for line in lines)


def _field(text: str) -> str:
    """Escape tabs, line breaks and other control codes with backslashes, as `jq @tsv` does."""
    return visible(text.replace("\\", "\\\\"))


def _notes_on_undefined(
    query: Query, report: Report, model_names: Sequence[str], values: Sequence[_Values]
) -> list[str]:
    """Say how many fits have no value, and name the first one."""
    undefined = [
        (group, number)
        for number, by_group in enumerate(values)
        for group, value in enumerate(by_group)
        if value is None
    ]
    if not undefined:
        return []
    group, number = min(undefined)
    model = report.models[number]
    names = [group_label(model.group(group))] if model.groups else []
    if len(report.models) > 1:
        names.append(model_names[number])
    n_fits = sum(map(len, values))
    return [
        f"{query.text} is undefined for {len(undefined):,} of {n_fits:,} fits, and is printed as "
        f"{UNDEFINED}. The first such fit is {', '.join(names)}."
    ]
