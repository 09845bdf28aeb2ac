"""The types, documentation and checks of the API's keyword arguments.

A function names its main options in its signature, and takes the rest as `**options`, typed by one
of the TypedDicts here. Their docstrings are numpydoc entries, which `documents` copies into the
docstring of each function that takes them. `tests/api/test_signatures.py` keeps all of this in step
with the declarations in `regcli.options`.
"""

import inspect
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypedDict, TypeVar

from regcli.declarations import DeclaredOption, Option, Texts, declared_options
from regcli.errors import UsageError, quoted, suggestion
from regcli.options import (
    OPTION_GROUPS,
    AllowanceCode,
    CollinearChoice,
    ColumnKind,
    DecimalMark,
    FamilyChoice,
    PeriodChoice,
    RowsChoice,
    ShowChoice,
    StandardErrorKind,
)
from regcli.rounding import MOST_DIGITS
from regcli.urls import refuse_credentials

_Function = TypeVar("_Function", bound=Callable[..., Any])


class SupportsArray(Protocol):
    """An array or a series of numpy, pandas, polars or pyarrow."""

    def __array__(self) -> Any: ...


Path = str | os.PathLike[str]
Strings = str | Sequence[str]  # a repeatable option
Assignments = Strings | Mapping[str, Any]  # a repeatable option of the form NAME=VALUE
ColumnOrValues = str | Sequence[Any] | SupportsArray  # a name or expression, or each row's value


class ReadKeywords(TypedDict, total=False):
    """The options for reading the data.

    na : str, list of str or dict
        The text that marks a missing value, in place of NA. Use a dict to set it for each column.
    as_ : dict, str or list of str
        Read columns as "number", "text" or "date", as in ``{"zip": "text"}``.
    decimal : str
        The decimal separator, for ambiguous numbers such as 1,234.
    date_format : str
        The format of dates, such as "%d/%m/%Y".
    sep : str
        The separator (delimiter) of a text file, or "tab" or "space". By default it is detected.
    skip : int
        The number of lines above the header. By default it is detected.
    skip_footer : int
        The number of lines to skip at the end. Use 0 to keep a last row that looks like totals.
    skip_lines : str or list of str
        The lines of a file to leave out, such as "9-11,40,408-".
    no_header : bool
        The file has no header, so its columns are named V1, V2 and so on.
    encoding : str
        The encoding of a text file, such as "cp1252". The default is UTF-8.
    sheet : str
        The name or the number of a sheet, a SAS dataset or a JSON array.
    block_size : int
        The number of bytes of text that a thread parses at a time.
    jobs : int
        The largest number of threads to use. The default is one for each core.
    """

    na: Assignments | float | Sequence[str | float] | None
    as_: Strings | Mapping[str, ColumnKind] | None
    decimal: DecimalMark | None
    date_format: str | None
    sep: str | None
    skip: int | None
    skip_footer: int | None
    skip_lines: Strings | None
    no_header: bool
    encoding: str | None
    sheet: str | None
    block_size: int | None
    jobs: int | None


class ModelKeywords(TypedDict, total=False):
    """The less common options of a model.

    huber : bool
        Give less weight to outliers in the response (Huber's robust regression). To compare it
        with least squares, use ``family=["ols", "huber"]`` instead.
    time : str or array-like
        The column that orders the rows, for ``lag()``, ``diff()`` and ``se="hac"`` or "dk".
    panel : str or array-like
        With `time`, the column that identifies the units of a panel.
    period : str
        With `time`, treat consecutive rows as one period apart, even if they are unevenly spaced.
    lags : int
        The number of lags for ``se="hac"`` or "dk". The default is 4*(n/100)^(2/9) for "hac", and
        the fourth root of the number of periods for "dk", rounded down.
    collinear : str
        How to handle perfect multicollinearity: drop the later term (the default), use the
        pseudoinverse, or raise an error.
    batch : str or array-like
        The column that identifies past batches of data. A check against the fitted model
        tolerates as much variation as those batches show. `check` with no baseline compares the
        last batch with those before it.
    window : int
        How many of the latest batches are the history. The default is 60 in `check`, and all of
        them in `fit`.
    scheduler : str
        The address of a Dask cluster to run on.
    """

    huber: bool
    time: ColumnOrValues | None
    panel: ColumnOrValues | None
    period: PeriodChoice | None
    lags: int | None
    collinear: CollinearChoice | None
    batch: ColumnOrValues | None
    window: int | None
    scheduler: str | None


class AnalysisKeywords(TypedDict, total=False):
    """The analyses that a fit adds to its summary.

    diagnose : bool
        Check for heteroskedasticity, nonlinearity, autocorrelation, multicollinearity (VIF),
        influential rows and outliers.
    explain : bool
        Interpret the results in plain English.
    anova : bool
        Add an analysis of variance (ANOVA) table, with type II tests.
    standardize : bool
        Add standardised coefficients.
    select : bool
        Add the best subset of the terms of each size, and mark the best by AIC, BIC and adjusted
        R².
    importance : bool
        Add each term's share of R², averaged over all orders of entry (LMG).
    cv : bool
        Add the leave-one-out cross-validation error.
    test : str or list of str
        Hypotheses to test, as in `Result.test`.
    estimate : str or list of str
        Expressions of the coefficients to estimate, as in `Result.estimate`.
    means : str
        A categorical column whose marginal means are estimated and compared, or ``"a:b"`` for
        every combination of several columns.
    versus : str
        A control level of `means`. The other levels are compared only with it, by Dunnett's method.
    slopes : str or list of str
        The columns whose average marginal effects are estimated, or ``"all"``.
    at : dict, str or list of str
        Predict the mean response at these values, such as ``{"x": [1, 2]}``, averaged over the
        other predictors. `means` and `slopes` are evaluated at these values too.
    """

    diagnose: bool
    explain: bool
    anova: bool
    standardize: bool
    select: bool
    importance: bool
    cv: bool
    test: Strings | None
    estimate: Strings | None
    means: str | None
    versus: str | None
    slopes: Strings | None
    at: Assignments | None


class StyleKeywords(TypedDict, total=False):
    """The options for showing a fit.

    label : dict, str or list of str
        The names to show for columns, levels or terms, as in ``{"meds": "Dose"}``.
    keep : str or list of str
        Show only these terms, in this order.
    drop : str or list of str
        Do not show these terms.
    decimals : int
        Round to this many decimals, in place of significant digits.
    stars : list of float or str
        The p-values for significance stars, or "none". The default is ``[0.05, 0.01, 0.001]``.
    stats : list of str or str
        The statistics below the table, such as ``["nobs", "r_squared"]``, or "none".
    title : str
        The title above the table. It also replaces the title of a single plot, and "" removes that.
    side_by_side : bool
        Show a regression table as in a paper, with a column for each model or each group.
    show : str
        The cells of that table: the coefficients, their odds ratios or rate ratios, or the average
        marginal effects.
    latex_label : str
        The key by which a LaTeX document refers to the table, such as "tab:wages". It needs
        `title`.
    """

    label: Assignments | None
    keep: Strings | None
    drop: Strings | None
    decimals: int | None
    stars: Sequence[float] | str | None
    stats: Strings | None
    title: str | None
    side_by_side: bool
    show: ShowChoice | None
    latex_label: str | None


class FigureKeywords(TypedDict, total=False):
    """The options for a figure.

    plot_size : pair of float or str
        The width and the height in inches, as in ``(3.4, 2.6)`` or "3.4x2.6".
    dpi : int, default 100
        The resolution in dots per inch, which the figure's `savefig` uses.
    """

    plot_size: Sequence[float] | str | None
    dpi: int | None


class PlotKeywords(FigureKeywords, StyleKeywords, total=False):
    """The options for a figure of a fit."""


class FitKeywords(ModelKeywords, AnalysisKeywords, StyleKeywords, ReadKeywords, total=False):
    """The options of `fit` that are not in its signature.

    rows : str
        With several formulas, whether each fit uses all the rows that it can (the default), or
        all fits use the same rows.
    allow : str or list of str
        "short-panel" permits logit or probit with fewer than 5 rows for each level of a fixed
        effect.
    """

    rows: RowsChoice | None
    allow: AllowanceCode | Sequence[AllowanceCode] | None


class CheckKeywords(ModelKeywords, ReadKeywords, total=False):
    """The options of `check` that are not in its signature.

    family, quantile, se, cluster, weights, where, by, level
        The options of the model, as in `fit`. A baseline uses the options that were saved with it.
        If one of those options was an array, give its values for the new rows.
    """

    family: FamilyChoice | None
    quantile: float | None
    se: StandardErrorKind | None
    cluster: ColumnOrValues | None
    weights: ColumnOrValues | None
    where: ColumnOrValues | None
    by: ColumnOrValues | None
    level: float | None


class PredictKeywords(ReadKeywords, total=False):
    """The options of `predict` that are not in its signature.

    by, time, panel, weights : array-like
        The values for the new rows, if the fit took that option as an array.
    scheduler : str
        The address of a Dask cluster to predict files on. A forecast cannot use it.
    """

    by: ColumnOrValues | None
    time: ColumnOrValues | None
    panel: ColumnOrValues | None
    weights: ColumnOrValues | None
    scheduler: str | None


def documents(*keyword_groups: type) -> Callable[[_Function], _Function]:
    """Return a decorator that completes a function's docstring for `help()`.

    It adds the entries of some TypedDicts as the section "Other Parameters", and lists the choices
    of every option that has any.
    """

    def decorate(function: _Function) -> _Function:
        if function.__doc__:  # `python -OO` removes docstrings.
            entries = "\n".join(_entries(group) for group in keyword_groups)
            docstring = add_section(function.__doc__, "Other Parameters", entries)
            function.__doc__ = _with_choices(docstring)
        return function

    return decorate


def add_section(docstring: str, title: str, body: str) -> str:
    """Add a numpydoc section above the docstring's Raises or Examples, or else at its end."""
    docstring = inspect.cleandoc(docstring)
    later_section = re.search(r"\n\n(Raises|Examples)\n-", docstring)
    position = later_section.start() if later_section else len(docstring)
    section = f"\n\n{title}\n{'-' * len(title)}\n{body}"
    return docstring[:position] + section + docstring[position:]


def _entries(keyword_group: type) -> str:
    """Return a TypedDict's docstring without its summary."""
    docstring = inspect.cleandoc(keyword_group.__doc__ or "")
    _, _, entries = docstring.partition("\n\n")
    return entries


def _with_choices(docstring: str) -> str:
    """Replace the type in an entry such as `se : str` with the option's choices."""
    for option in declared_options(*OPTION_GROUPS):
        if option.details.choices:
            choices = ", ".join(map(repr, option.details.choices))
            entry = f"\n{option.name} : "
            docstring = docstring.replace(entry + "str", entry + "{" + choices + "}")
    return docstring


def require_known(keywords: Mapping[str, Any], *groups: type, also: Collection[str] = ()) -> None:
    """Raise a `UsageError` for a keyword that is neither an option of the groups nor in `also`."""
    known = [option.name for option in declared_options(*groups) if not option.details.shell_only]
    known.extend(also)
    for name in keywords:
        if name not in known:
            raise _unknown_keyword_error(name, known)


def _unknown_keyword_error(name: str, known: Sequence[str]) -> UsageError:
    from regcli.equivalents import advice_for_option

    hint = advice_for_option(name, known) or suggestion(name, known, "options")
    return UsageError(f"This function has no option {quoted(name)}.", hint=hint)


def checked_strings(parameter: str, value: Strings) -> Texts:
    """Return an argument that is one string or several as a tuple, or raise a `UsageError`."""
    strings: Texts = DeclaredOption(parameter, parameter, tuple, Option("")).checked(value)
    return strings


def checked_digits(digits: int | None) -> int | None:
    """Return the `digits` argument, or raise a `UsageError` if it is out of range."""
    if digits is None:
        return None
    option = DeclaredOption("digits", "--digits", int, Option("", bounds=(1, MOST_DIGITS)))
    return int(option.checked(digits))


def checked_path(path: object, expected: str = "a path") -> str:
    """Return a path as a string, or raise a `UsageError` that says what was expected."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(
            f"This argument must be {expected}, but its type is {type(path).__name__}."
        )
    text = os.fsdecode(path)
    refuse_credentials(text)
    return text
