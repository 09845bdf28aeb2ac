"""`regcli.fit`, and the result that it returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from regcli.api import frames
from regcli.api.attributes import FitAttributes, attribute_entries
from regcli.api.calls import public
from regcli.api.inputs import arrays_to_columns, as_inputs, executor_for
from regcli.api.model import Model
from regcli.api.showing import BaseResult
from regcli.api.signatures import (
    AnalysisKeywords,
    Assignments,
    ColumnOrValues,
    FigureKeywords,
    FitKeywords,
    ModelKeywords,
    Path,
    PlotKeywords,
    PredictKeywords,
    ReadKeywords,
    Strings,
    StyleKeywords,
    SupportsArray,
    add_section,
    checked_digits,
    checked_path,
    checked_strings,
    documents,
    require_known,
)
from regcli.commands import fit as command
from regcli.commands.fit import Outcome, analyse_again, plotted_columns
from regcli.commands.row_results import residual_rows
from regcli.commands.sharing import asked_of_one, style_of_one
from regcli.declarations import build_options
from regcli.design.request import Request
from regcli.errors import UsageError, quoted
from regcli.files import require_writable
from regcli.glossary import SCHEMA
from regcli.models.estimator import Fit
from regcli.models.fitting import summarised
from regcli.models.support import all_supported_plots
from regcli.options import (
    Allowances,
    AnalysisOptions,
    FamilyChoice,
    FigureOptions,
    ModelOptions,
    PlotKind,
    ReadOptions,
    RunOptions,
    StandardErrorKind,
    TableColumns,
    TableStyle,
    UnseenChoice,
    require_plot,
)
from regcli.report.document import Document
from regcli.report.layouts import report_document
from regcli.report.plots.image_formats import require_drawable
from regcli.results import Report
from regcli.rounding import chosen_digits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OPTION_GROUPS = (
    ModelOptions,
    Allowances,
    TableColumns,
    AnalysisOptions,
    TableStyle,
    ReadOptions,
    RunOptions,
)


@public
@documents(ModelKeywords, FitKeywords, AnalysisKeywords, StyleKeywords, ReadKeywords)
def fit(
    data: Any,
    formula: str | Sequence[str],
    *,
    family: FamilyChoice | Sequence[FamilyChoice] | None = None,
    quantile: float | Sequence[float] | SupportsArray | None = None,
    se: StandardErrorKind | Sequence[StandardErrorKind] | list[str] | None = None,
    cluster: ColumnOrValues | None = None,
    weights: ColumnOrValues | None = None,
    where: ColumnOrValues | None = None,
    by: ColumnOrValues | None = None,
    level: float = 0.95,
    also: Strings = (),
    **options: Unpack[FitKeywords],
) -> Result:
    """Fit a regression model, or several, to files or to a table in memory.

    Parameters
    ----------
    data : path, list of paths, DataFrame, dict or table
        Files, a pandas or polars frame, a dict of columns, a list of dicts, or anything that
        `pyarrow.table` accepts.
    formula : str or list of str
        The model, such as "y ~ x + g". The response is on the left of the ~, and the predictors
        are on its right. Write "y ~ x | firm" for fixed effects, and "y ~ x | d ~ z" for
        instrumental variables. Several formulas are fitted to the same data and shown in one table.
    family : str or list, optional
        "logit" for logistic regression, "probit", "poisson" or "negbin" for counts, or "gamma" for
        positive amounts. The default is linear regression by least squares.
        A list gives one family for each model in the table.
    quantile : float or array-like, optional
        Model this quantile of the response instead of its mean, such as 0.5 for the median. A list
        gives one quantile for each model in the table.
    se : str or list, optional
        The kind of standard errors. "hc0" to "hc3" are robust standard errors, "hac" is
        Newey-West, "dk" is Driscoll-Kraay, and "jackknife" leaves out each cluster in turn.
        The default is "classical", except for Poisson models, proportions and sampling
        weights, where it is usually "hc1". A list gives one kind for each model in the table,
        and ``["cluster:firm", "cluster:firm,year"]`` gives each model its own clusters.
    cluster : str, array-like or list of those, optional
        The column to cluster the standard errors by, or two columns for two-way clustering.
        With "state:year", the clusters are the combinations of those columns.
    weights : str or array-like, optional
        Analytic weights: a column, an expression such as "1/x^2", or a value for each row.
    where : str or array-like, optional
        Use only the rows where a condition such as "x > 0" or a boolean array is true.
    by : str, array-like or list of those, optional
        Fit the model separately to each group of these columns.
    level : float, default 0.95
        The level of the confidence intervals.
    also : str or list of str, optional
        Columns outside the model to keep, so that residuals can be plotted against them.
    **options
        The options under Other Parameters.

    Returns
    -------
    Result
        The coefficients and statistics, with methods to predict, test, plot and export.

    Raises
    ------
    UsageError
        If the formula or an option is wrong.
    DataError
        If the data cannot be read, or the model cannot be fitted.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}
    >>> result = regcli.fit(data, "y ~ x", se="hc3")
    >>> result.coefficients["estimate"].round(2).to_dict()
    {'Intercept': 2.2, 'x': 0.6}
    >>> result.nobs, round(result.r_squared, 2)
    (5, 0.6)
    """
    require_known(options, *_OPTION_GROUPS)
    formulas = _checked_formulas(formula)
    all_options = {
        "family": family,
        "quantile": quantile,
        "se": se,
        "cluster": cluster,
        "weights": weights,
        "where": where,
        "by": by,
        "level": level,
        **options,
    }
    inputs, all_options = arrays_to_columns(as_inputs(data), all_options)

    request = Request.of(inputs.sources, formulas, all_options)
    request = request._replace(
        passed_as_arrays=inputs.added_columns, extra_columns=checked_strings("also", also)
    )
    analyses = build_options(AnalysisOptions, all_options)
    style = build_options(TableStyle, all_options)
    executor = executor_for(inputs, all_options)
    # Analyses and styles can be refused, and a cluster may be gone later, so those cannot wait.
    can_wait = analyses == AnalysisOptions() and style == TableStyle() and not executor.remote
    try:
        if can_wait:
            outcome = command.fit_coefficients(request, executor)
        else:
            outcome = command.fit(request, analyses.for_table(style), executor).styled(style)
    finally:
        # The executor stays open, because the result makes further passes over the data.
        executor.release_threads()
    return Result(outcome, analyses, style, inputs.paths, inputs.row_index, inputs.from_polars)


def _checked_formulas(formula: Any) -> Sequence[str]:
    formulas = formula if isinstance(formula, list | tuple) else [formula]
    if not formulas or not all(isinstance(text, str) for text in formulas):
        raise UsageError(
            'The formula must be a string such as "y ~ x", or a list of such strings.',
            hint="The data is the first argument, and the formula is the second.",
        )
    return formulas


class Result(BaseResult, FitAttributes):
    """One fit or several, as returned by `fit`.

    Each key of `to_dict()` is an attribute too, such as `r_squared`. Some keys are present only
    with the model or the option that produces them. With several formulas or with `by`, the keys
    of each fit are in `models` instead, and ``result[0]`` selects the first formula.

    A result keeps a copy of the columns that the model uses, and so does a pickle of it. The
    summary statistics and the notes are computed from that copy when they are first used.

    Tables are pandas DataFrames. If the data came from polars, the terms and groups in the index
    are columns too, so that ``polars.from_pandas(result.coefficients)`` keeps them.
    """

    _from_polars = False  # for pickles that lack it

    def __init__(
        self,
        outcome: Outcome,
        analyses: AnalysisOptions,
        style: TableStyle,
        input_paths: Sequence[str],
        row_index: pd.Index[Any] | None,
        from_polars: bool,
    ) -> None:
        self._fits = outcome.fits
        self._coefficient_report = outcome.report
        if all(fitted.is_summarised for fitted in outcome.fits):
            self._outcome = outcome
        self._analyses = analyses
        self._style = style
        self._input_paths = input_paths
        self._row_index = row_index
        self._from_polars = from_polars

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """A DataFrame of the estimates, standard errors, tests and confidence intervals.

        It is indexed by term. With several formulas or with `by`, the formula's number and the
        group come before the term.
        """
        return frames.for_caller(self._coefficient_table(), self._from_polars)

    @cached_property
    @public
    def vcov(self) -> pd.DataFrame:
        """A DataFrame of the covariance matrix of the coefficients, indexed as they are."""
        only_fit = self._require_one_formula("vcov")
        return frames.covariance_matrix(only_fit, self._coefficient_table().index)

    @cached_property
    @public
    def residuals(self) -> pd.DataFrame:
        """A DataFrame of the fitted values, residuals, leverage and Cook's distance.

        It has the index of the data. A row that the fit dropped contains NaN.
        """
        with self._using_executor() as fits:
            return frames.from_rows(residual_rows(fits), self._row_index)

    @cached_property
    def notes(self) -> list[dict[str, Any]]:
        """The notes and warnings about the fit, each as a dict with a `code` and a `message`.

        With `by`, a note also has its `group`, and with several formulas its `formula`.
        """
        notes = []
        for record in self._record.get("models", [self._record]):
            origin = {}
            if "group" in record:
                origin["group"] = record["group"]
            if len(self._fits) > 1:
                origin["formula"] = record["formula"]
            for note in record.get("notes", []):
                notes.append(note | origin)
        return notes

    @cached_property
    @public
    def model(self) -> Model:
        """The `Model`, which can predict and be a check's baseline. It contains no data rows."""
        self._require_one_formula("Saving or predicting")
        with self._using_executor() as fits:
            saved = analyse_again(fits, AnalysisOptions(model=True)).saved_model()
        return Model(saved, from_polars=self._from_polars)

    @public
    def predict(
        self,
        data: Any,
        *,
        level: float | None = None,
        unseen: UnseenChoice = "error",
        solve: str | None = None,
        replicates: int | None = None,
        ahead: int | None = None,
        **options: Unpack[PredictKeywords],
    ) -> pd.DataFrame:
        """Predict the response for new rows. See `Model.predict` for the parameters."""
        return self.model.predict(
            data,
            level=level,
            unseen=unseen,
            solve=solve,
            replicates=replicates,
            ahead=ahead,
            **options,
        )

    predict.__doc__ = Model.predict.__doc__

    @public
    def save(self, path: Path) -> None:
        """Write the model as a JSON file, which `load` and the command can read.

        Parameters
        ----------
        path : str or path-like
            The file to write. It must not be one of the files that were fitted.
        """
        require_writable([checked_path(path)], self._input_paths)
        self.model.save(path)

    @public
    def estimate(self, expression: Strings) -> pd.DataFrame:
        """Estimate functions of the coefficients, with standard errors by the delta method.

        Parameters
        ----------
        expression : str or list of str
            Smooth expressions of the coefficients, such as "a / b".

        Returns
        -------
        pandas.DataFrame
            The estimate, standard error, test and confidence interval, indexed by expression.

        Examples
        --------
        >>> result = regcli.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y ~ x")
        >>> result.estimate("10 * x")["estimate"].round(2).tolist()
        [6.0]
        """
        return self._analysis_table("estimates", ["expression"], estimate=expression)

    @public
    def test(self, hypothesis: Strings) -> pd.DataFrame:
        """Test linear hypotheses about the coefficients, with Wald tests.

        Parameters
        ----------
        hypothesis : str or list of str
            Equations to test jointly, such as "a = 0, b - 2*c = 1", or the name of a categorical
            column to test all its levels. Each item of a list is a separate test.

        Returns
        -------
        pandas.DataFrame
            The test statistic, degrees of freedom and p-value, indexed by hypothesis.

        Examples
        --------
        >>> result = regcli.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y ~ x")
        >>> result.test("x = 1")["f_statistic"].round(2).tolist()
        [2.0]
        """
        return self._analysis_table("tests", ["hypothesis"], test=hypothesis)

    @public
    def means(self, column: str | None = None, at: Assignments | None = None) -> pd.DataFrame:
        """Estimate marginal means: the mean response, averaged over the other predictors.

        Parameters
        ----------
        column : str, optional
            A categorical column. A mean is estimated for each of its levels. ``"a:b"`` gives
            every combination of the levels of several columns.
        at : dict, str or list of str, optional
            The values at which to fix some predictors, such as ``{"x": [1, 2]}``. Give `column`,
            `at` or both.

        Returns
        -------
        pandas.DataFrame
            The mean, standard error and confidence interval, indexed by the values and levels.
            `column` adds `letters`, and a logged response adds the geometric mean, `original`.

        Examples
        --------
        >>> result = regcli.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y ~ x")
        >>> result.means(at={"x": [1, 5]})["estimate"].round(2).tolist()
        [2.8, 5.2]
        """
        return self._analysis_table("means", [], means=column, at=at)

    @public
    def pairs(
        self, column: str, at: Assignments | None = None, versus: str | None = None
    ) -> pd.DataFrame:
        """Compare the marginal means of each pair of levels, by Tukey's method.

        Parameters
        ----------
        column : str
            A categorical column, or ``"a:b"`` for every combination of several columns.
        at : dict, str or list of str, optional
            The values at which to fix other predictors, such as ``{"x": [1, 2]}``.
        versus : str, optional
            A control level. The other levels are compared only with it, by Dunnett's method.

        Returns
        -------
        pandas.DataFrame
            The difference, standard error, test and confidence interval, indexed by the `at`
            values, `level` and `versus`. A logged response adds the `ratio` of geometric means.
        """
        return self._analysis_table(
            "pairs", ["level", "versus"], means=column, at=at, versus=versus
        )

    @public
    def slopes(self, column: Strings, at: Assignments | None = None) -> pd.DataFrame:
        """Estimate the average marginal effects of some predictors.

        Parameters
        ----------
        column : str or list of str
            The predictors, or ``"all"`` for every predictor that has a marginal effect.
        at : dict, str or list of str, optional
            The values at which to fix some predictors, such as ``{"x": [1, 2]}``.

        Returns
        -------
        pandas.DataFrame
            The marginal effect, standard error, test and confidence interval, indexed by the `at`
            values and `column`.

        Examples
        --------
        >>> result = regcli.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y ~ x")
        >>> result.slopes("x")["estimate"].round(2).tolist()
        [0.6]
        """
        return self._analysis_table("slopes", ["column"], slopes=column, at=at)

    @public
    @documents(FigureKeywords, StyleKeywords)
    def plot(
        self, kind: PlotKind | Strings | None = None, **options: Unpack[PlotKeywords]
    ) -> Figure:
        """Draw plots of the fit, which needs matplotlib.

        Parameters
        ----------
        kind : str or list of str, optional
            "fit", "residuals", "hist", "qq", "leverage", "coef", "effects", "added", "all",
            "interaction", "observed", "main", or "residuals:COLUMN" for the residuals against a
            column. The default is "fit". With several formulas or with `by`, the default and only
            kind is "coef".
        **options
            The figure's size and resolution, and table options that replace those given to `fit`.

        Returns
        -------
        matplotlib.figure.Figure
            One figure that contains all the plots.
        """
        from regcli.report.plots.images import make_figure

        require_drawable(None, None)
        if kind is None:
            kind = "fit" if self._outcome.report.is_single else "coef"
        kinds, draws_all = self._plot_kinds("kind", kind)
        require_known(options, FigureOptions, TableStyle)
        style = build_options(TableStyle, {**self._style._asdict(), **options})
        figure_options = build_options(FigureOptions, options)._replace(title=style.title)
        outcome = self._analyse(AnalysisOptions(plots=kinds), style)
        return make_figure(outcome.charts(kinds, draws_all), figure_options)

    @public
    @documents(StyleKeywords)
    def report(
        self,
        path: Path | None = None,
        digits: int | None = None,
        plot: PlotKind | Strings | None = None,
        **style: Unpack[StyleKeywords],
    ) -> str:
        """Make one HTML page that opens with the findings and the main plot. It needs matplotlib.

        Parameters
        ----------
        path : str or path-like, optional
            A file to write the page to.
        digits : int, default 4
            The number of significant digits.
        plot : str or list of str, optional
            The kinds of plot to show, as in the method `plot`. The first is the main plot. By
            default the report has the plot that best suits the model, and plots of the residuals.
        **style
            Table options that replace those given to `fit`.

        Returns
        -------
        str
            The page, which needs no other files.
        """
        from regcli.report.html_report import ReportOptions, html_report

        require_drawable(None, None if path is None else checked_path(path))
        table_style = self._restyled(style)
        digits = chosen_digits(table_style, checked_digits(digits))
        kinds, draws_all = self._plot_kinds("plot", () if plot is None else plot)
        options = ReportOptions(self._analyses, table_style, digits, kinds, draws_all)
        analyses = options.add_needed_analyses(self._analyses, self._outcome.report.is_single)
        outcome = self._analyse(analyses.for_table(table_style), table_style)

        formulas = [model.heading["formula"] for model in outcome.report.models]
        call = f"regcli.fit(data, {formulas[0] if len(formulas) == 1 else formulas!r})"
        page = html_report(outcome.report, outcome.charts, options, call)
        self._write(path, page.encode(errors="backslashreplace"))
        return page

    @public
    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain Python values.

        Returns
        -------
        dict
            The same content as the command's JSON output. An undefined statistic is None.
        """
        report = self._outcome.shown(self._analyses)
        records = list(report.records())
        if report.is_single:
            return records[0]
        document: dict[str, Any] = {"schema": SCHEMA, "models": records}
        if report.comparisons:
            document["comparisons"] = report.comparison_records()
        return document

    @public
    def __getitem__(self, number: int) -> Result:
        """Select one of several formulas.

        Parameters
        ----------
        number : int
            The position of the formula, from 0.

        Returns
        -------
        Result
            The result of that formula alone.
        """
        if not isinstance(number, int):
            raise UsageError("The index of a result must be the position of a formula, from 0.")
        selected_fit = self._outcome.fits[number]
        results = self._outcome.report.models[number]
        return Result(
            Outcome(Report([results]), [selected_fit]),
            asked_of_one(self._fits, number, self._analyses),
            style_of_one(selected_fit, results, self._style),
            self._input_paths,
            self._row_index,
            self._from_polars,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fits and their data, but not the report, which is rebuilt when needed."""
        kept_names = ("_fits", "_analyses", "_style", "_input_paths", "_row_index", "_from_polars")
        return {name: getattr(self, name) for name in kept_names}

    @cached_property
    @public
    def _outcome(self) -> Outcome:
        """The fits with their whole report. The constructor sets it if `fit` had to compute it."""
        return self._analyse(self._analyses.for_table(self._style), self._style)

    @cached_property
    def _coefficient_report(self) -> Report:
        """A report with the coefficients. The constructor sets it, so only a copy computes it."""
        return self._outcome.report

    @property
    def _was_filtered_by_array(self) -> bool:
        request = self._fits[0].frame.request
        return request.options.where in request.passed_as_arrays

    def _document(self, format_name: str, digits: int | None, style: Mapping[str, Any]) -> Document:
        table_style = self._restyled(style)
        if style:
            outcome = self._analyse(self._analyses.for_table(table_style), table_style)
        else:
            outcome = self._outcome
        report = outcome.shown(self._analyses)
        return report_document(report, chosen_digits(table_style, digits), table_style, format_name)

    def _plot_kinds(self, keyword: str, value: Strings) -> tuple[tuple[str, ...], bool]:
        """Check some kinds of plot. Return them with "all" expanded, and whether it was there."""
        kinds = tuple(checked_strings(keyword, value))
        for name in kinds:
            require_plot(name, self._fits[0].frame.options.family)
        if "all" not in kinds:
            return kinds, False
        if not self._outcome.report.is_single:
            return ("coef",), True
        return all_supported_plots(self._fits[0].frame.options), True

    def _restyled(self, changes: Mapping[str, Any]) -> TableStyle:
        """Return the style that was given to `fit`, with some changes."""
        require_known(changes, TableStyle)
        return build_options(TableStyle, {**self._style._asdict(), **changes})

    def _analyse(self, analyses: AnalysisOptions, style: TableStyle) -> Outcome:
        """Run some analyses on the existing fits, without refitting."""
        kept_columns = self._fits[0].frame.table.columns
        for name in plotted_columns(analyses):
            if name not in kept_columns:
                hint = f"Fit the model again with also={name!r}, which keeps the column for plots."
                raise UsageError(
                    f"This result does not contain the column {quoted(name)}.", hint=hint
                )
        with self._using_executor() as fits:
            return analyse_again(fits, analyses).styled(style)

    def _analysis_table(
        self, table_name: str, index_columns: Sequence[str], **options: Any
    ) -> pd.DataFrame:
        """Run the analysis that some options ask for, and return one of its tables."""
        analyses = build_options(AnalysisOptions, options)
        if analyses == AnalysisOptions():
            wanted = "a column or at=" if table_name == "means" else "its first argument"
            raise UsageError(f"There is nothing to compute. Give this method {wanted}.")
        report = self._analyse(analyses, TableStyle()).report
        table = frames.from_report(report, table_name, index_columns)
        return frames.for_caller(table, self._from_polars)

    def _coefficient_table(self) -> pd.DataFrame:
        return frames.from_report(self._coefficient_report, "coefficients", ["term"])

    def _require_one_formula(self, subject: str) -> Fit:
        """Return the only fit, or raise a `UsageError` if there are several formulas."""
        if len(self._fits) > 1:
            raise UsageError(
                f"{subject} needs one formula, but this result has {len(self._fits)}.",
                hint="Select one formula first, as in result[0].",
            )
        return self._fits[0]

    @contextmanager
    def _using_executor(self) -> Iterator[Sequence[Fit]]:
        """Give one caller at a time the fits, ready for any analysis.

        The executor's threads are stopped afterwards, so that none outlives the call.
        """
        executor = self._fits[0].frame.table.executor
        with executor.lock:
            try:
                self._fits = [summarised(fitted) for fitted in self._fits]
                yield self._fits
            finally:
                executor.release_threads()


if Result.__doc__:  # `python -OO` removes docstrings.
    Result.__doc__ = add_section(Result.__doc__, "Attributes", attribute_entries())
