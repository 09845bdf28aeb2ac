"""`regcli.fit`."""

from collections.abc import Sequence
from typing import Any

from regcli.api.inputs import data_of, executor_for, with_values
from regcli.api.keywords import public, require_known, texts_of
from regcli.api.result import Result
from regcli.commands import fit as command
from regcli.declaring import pick
from regcli.errors import UsageError
from regcli.estimate.request import Request
from regcli.options import (
    Allowances,
    Analyses,
    ModelOptions,
    ReadOptions,
    RunOptions,
    TableColumns,
    TableStyle,
)


@public
def fit(
    data: Any, formula: str | Sequence[str], *, also: str | Sequence[str] = (), **options: Any
) -> Result:
    """Fit a formula, or a list of them, to files or to a table in memory.

    The options are those of `regress`, with underscores. A repeatable one takes a list too.
    `also` names columns outside the model that residuals will be plotted against.
    """
    require_known(
        options,
        ModelOptions,
        Allowances,
        TableColumns,
        Analyses,
        TableStyle,
        ReadOptions,
        RunOptions,
    )
    formulas = [formula] if isinstance(formula, str) else formula
    if not (
        isinstance(formulas, list | tuple)
        and formulas
        and all(isinstance(f, str) for f in formulas)
    ):
        raise UsageError('a formula is text such as "y ~ x", or a list of those')
    inputs, options = with_values(data_of(data), options)
    request = Request.of(inputs.items, formulas, options)
    request = request._replace(apart=inputs.apart, described=texts_of("also", also))
    asked, style = pick(Analyses, options), pick(TableStyle, options)
    executor = executor_for(inputs, options)
    try:
        outcome = command.fit(request, asked.for_table(style), executor).styled(style)
    finally:
        executor.rest()
    return Result(outcome, asked, style, inputs._replace(items=inputs.paths))
