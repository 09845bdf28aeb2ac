"""`regcli.fit`, and the result that it gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from regcli.api import frames
from regcli.api.inputs import Data, Path, data_of, executor_for, path_of, with_values
from regcli.api.keywords import checked_digits, in_python, public, require_known, texts_of
from regcli.api.model import Model
from regcli.api.showing import Shown
from regcli.commands import fit as command
from regcli.commands.fit import Outcome, ask, plotted_columns
from regcli.commands.row_results import residual_rows
from regcli.commands.sharing import asked_of_one, style_of_one
from regcli.declarations import pick
from regcli.design.request import Request
from regcli.errors import UsageError, join_words, quoted
from regcli.files import require_writable
from regcli.glossary import SCHEMA
from regcli.models.estimator import Fit
from regcli.options import (
    PLOTS,
    Allowances,
    Analyses,
    ModelOptions,
    ReadOptions,
    RunOptions,
    TableColumns,
    TableStyle,
    require_plot,
)
from regcli.report.document import Document
from regcli.report.layouts import report_document
from regcli.report.plots.image_formats import require_drawable
from regcli.results import Report
from regcli.rounding import digits_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Shown):
    """One fit or several. Each key of `to_dict()` is an attribute too, such as `r_squared`."""

    def __init__(self, outcome: Outcome, asked: Analyses, style: TableStyle, data: Data) -> None:
        self._fits, self._asked, self._style, self._data = outcome.fits, asked, style, data
        self._inputs, self.__dict__["_outcome"] = data.paths, outcome

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """Indexed by term; before that by formula if there are several, and by group."""
        return frames.of_table(self._outcome.report, "coefficients", ["term"])

    @cached_property
    @public
    def vcov(self) -> pd.DataFrame:
        """The covariance of the coefficients, with their index."""
        return frames.covariances(self._only_fit("vcov"), self.coefficients.index)

    @cached_property
    @public
    def residuals(self) -> pd.DataFrame:
        """A row for each row of the data, empty where it was dropped."""
        with self._at_work():
            return frames.by_row(residual_rows(self._fits), self._data.rows)

    @cached_property
    def notes(self) -> list[dict[str, Any]]:
        """Each has a `code` and a `message`; among several fits, also its `group` or `formula`."""
        whose = ["group", *(["formula"] if len(self._fits) > 1 else [])]
        return [
            {**note, "message": in_python(note["message"])}
            | {k: record[k] for k in whose if k in record}
            for record in self._record.get("models", [self._record])
            for note in record.get("notes", [])
        ]

    @cached_property
    @public
    def model(self) -> Model:
        """All that predictions and checks need, without the data."""
        self._only_fit("a saved model")
        with self._at_work():
            return Model(ask(self._fits, Analyses(model=True)).saved_model())

    @public
    def predict(self, data: Any, **options: Any) -> pd.DataFrame:
        """Fitted values and intervals, a row for each row of the data."""
        return self.model.predict(data, **options)

    @public
    def save(self, path: Path) -> None:
        require_writable([path_of(path)], self._data.paths)
        self.model.save(path)

    @public
    def estimate(self, expression: str | Sequence[str]) -> pd.DataFrame:
        """Of any smooth expression of the coefficients, by the delta method."""
        return self._answer("estimates", ["expression"], estimate=expression)

    @public
    def test(self, hypothesis: str | Sequence[str]) -> pd.DataFrame:
        return self._answer("tests", ["hypothesis"], test=hypothesis)

    @public
    def means(self, column: str | None = None, at: Any = None) -> pd.DataFrame:
        """At each level of a column, at some values such as `at={"x": [1, 2]}`, or both."""
        return self._answer("means", [], means=column, at=at)

    @public
    def pairs(self, column: str, at: Any = None) -> pd.DataFrame:
        """The difference between each two levels, by Tukey's method."""
        return self._answer("pairs", ["level", "versus"], means=column, at=at)

    @public
    def slopes(self, column: str | Sequence[str], at: Any = None) -> pd.DataFrame:
        return self._answer("slopes", ["column"], slopes=column, at=at)

    @public
    def plot(self, kind: str | Sequence[str] | None = None, **style: Any) -> Figure:
        """The kinds of `regress --plot`. The default is fit, or among several fits coef."""
        from regcli.report.plots.images import figure_of

        require_drawable(None, None)
        usual = PLOTS if self._outcome.report.is_single else ("coef",)
        kinds = texts_of("kind", usual[0] if kind is None else kind)
        for own in kinds:
            require_plot(own, self._fits[0].frame.options.family)
        asked = Analyses(plots=usual if "all" in kinds else kinds)
        return figure_of(
            self._anew(asked, self._restyled(style)).charts(asked.plots, "all" in kinds)
        )

    @public
    def report(self, path: Path | None = None, digits: int | None = None, **style: Any) -> str:
        """One HTML page with the summary, its reading and plots. It is also written to the path."""
        from regcli.report.formats.html_output import report_page

        require_drawable(None, None if path is None else path_of(path))
        asked, chosen = self._asked.for_report(), self._restyled(style)
        outcome, digits = self._anew(asked, chosen), digits_of(chosen, checked_digits(digits))
        results, charts = outcome.report.models[0], outcome.charts(asked.plots, every=True)
        call = f"regcli.fit(data, {results.heading['formula']!r})"
        page = report_page(results, charts, call, digits, chosen.title)
        self._write(path, page.encode(errors="backslashreplace"))
        return page

    @public
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        report = self._outcome.shown(self._asked)
        records = list(report.records())
        if report.is_single:
            return records[0]
        compared = {"comparisons": report.comparison_records()} if report.comparisons else {}
        return {"schema": SCHEMA, "models": records} | compared

    @public
    def __getitem__(self, number: int) -> Result:
        """One of several formulas."""
        if not isinstance(number, int):
            raise UsageError("a result is indexed by the number of its formula, from 0")
        fit, results = self._fits[number], self._outcome.report.models[number]
        asked = asked_of_one(self._fits, number, self._asked)
        style = style_of_one(fit, results, self._style)
        return Result(Outcome(Report([results]), [fit]), asked, style, self._data)

    def __getstate__(self) -> dict[str, Any]:
        """The fits and their data. What is reported of them is worked out again when needed."""
        kept = ("_fits", "_asked", "_style", "_data", "_inputs")
        return {name: self.__dict__[name] for name in kept}

    @property
    def _chose_rows_by_values(self) -> bool:
        request = self._fits[0].frame.request
        return request.options.where in request.apart

    @cached_property
    def _outcome(self) -> Outcome:
        return self._anew(self._asked.for_table(self._style), self._style)

    def _document(self, form: str, digits: int | None, given: Mapping[str, Any]) -> Document:
        style, outcome = self._restyled(given), self._outcome
        if given:
            outcome = self._anew(self._asked.for_table(style), style)
        return report_document(outcome.shown(self._asked), digits_of(style, digits), style, form)

    def _restyled(self, given: Mapping[str, Any]) -> TableStyle:
        """The fit's own style, with these changes."""
        require_known(given, TableStyle)
        return pick(TableStyle, self._style._asdict() | dict(given))

    def _anew(self, asked: Analyses, style: TableStyle) -> Outcome:
        table = self._fits[0].frame.table
        for name in (column for column in plotted_columns(asked) if column not in table.columns):
            hint = f"Fit with also={name!r}, which keeps further columns for plots."
            raise UsageError(f"this result has not kept the column {quoted(name)}", hint=hint)
        with self._at_work():
            return ask(self._fits, asked).styled(style)

    def _answer(self, table: str, index: Sequence[str], **question: Any) -> pd.DataFrame:
        asked = pick(Analyses, question)
        if asked == Analyses():
            raise UsageError(
                f"there is nothing to work out: give {join_words([*question], last='or')}"
            )
        return frames.of_table(self._anew(asked, TableStyle()).report, table, index)

    def _only_fit(self, what: str) -> Fit:
        if len(self._fits) > 1:
            raise UsageError(f"{what} is of one formula", hint="Choose it, as in result[0].")
        return self._fits[0]

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._fits[0].frame.table.executor.rest()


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
