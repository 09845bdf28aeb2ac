"""The default command, `regress FILE FORMULA`, which fits models and shows the results."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from regcli.cli import figure_files, flags, output
from regcli.cli.arguments import files_and_formulas, refuse_no_formula, suggest_formula
from regcli.declarations import build_options, declared_options
from regcli.errors import UsageError
from regcli.files import write_atomically
from regcli.options import (
    PER_FIT_OPTIONS,
    PLOTS,
    Allowances,
    AnalysisOptions,
    ModelOptions,
    RunOptions,
    TableColumns,
    TableStyle,
    options_per_fit,
    require_plot,
)
from regcli.rounding import chosen_digits

if TYPE_CHECKING:
    from regcli.commands.fit import Outcome
    from regcli.commands.queries import Query
    from regcli.models.estimator import Fit
    from regcli.results import RowStream

_HELP = """Fit a linear regression to a data file, or to standard input (stdin) if no file is named.
The file can be CSV, Excel, Parquet, JSON, Stata, SPSS or SAS.

Write the formula in quotes, as in R. The ~ means "is modelled by". The response (dependent
variable) is on its left, and the predictors (independent variables) are on its right.

\b
  y ~ a + b          two predictors and an intercept
  y ~ .              all other columns as predictors
  y ~ 0 + x          no intercept
  y ~ a*b            a, b and their interaction, which is a:b
  log(y) ~ x + x^2   a logarithm and a square; see also poly(x, 3)
  y ~ C(zip)         a numeric column as categorical (dummy variables)
  y ~ x | firm       fixed effects for firm
  y ~ x | d ~ z      instrumental variables (2SLS): z is an instrument for d
  'y ~ `Body mass`'  a name with spaces, in backticks and single quotes
"""
_EPILOG = """\b
This is the default command, `fit`. Each other command has its own --help:
  regress describe FILE         Show summary statistics and correlations.
  regress predict MODEL [FILE]  Predict from a model saved with --save.
  regress check FILE FORMULA    Test the data or a fit in a pipeline or CI.
  regress --version             Show the version.

The exit status is 0 for success, 1 for a failed check, 2 for a wrong option or formula, and 3 if
the data cannot be read or fitted or the output cannot be written."""

# With more rows than this, --residuals shows only the most influential ones on a terminal.
_MAX_ROWS_ON_TERMINAL = 40
# The table that CSV or Parquet output contains for each option that has one.
_TABLE_BY_OPTION = {
    field.name: field.details.table
    for field in declared_options(AnalysisOptions)
    if field.details.table
}


class _FitCommand(flags.Command):
    """A command in which the value of --plot is optional."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A bare --plot must not take the file, formula or option after it as its value.
        completed = list(args)
        for index, word in enumerate(args):
            following = args[index + 1] if index + 1 < len(args) else ""
            if word == "--plot" and not _may_be_plot_kinds(following):
                completed[index] = "--plot=fit"
        return super().parse_args(ctx, completed)


def _may_be_plot_kinds(word: str) -> bool:
    """Return whether a word is a list of plots, or is plain enough to be a misspelled one."""
    first_kind, _, _ = word.partition(",")
    if first_kind in (*PLOTS, "all") or first_kind.startswith("residuals:"):
        return True
    return re.fullmatch(r"[a-zA-Z][\w,:-]*", word) is not None and not os.path.exists(word)


@click.command(
    "fit",
    cls=_FitCommand,
    usage="regress [FILE...] FORMULA... [OPTIONS]",
    examples=(
        'regress data.csv "Weight ~ Height" --plot --explain',
        'regress data.csv "log(y) ~ x + x^2 + group" --se hc3 --diagnose',
        'regress data.csv "bought ~ price" --family logit --slopes price',
        'regress data.csv "y ~ x" "y ~ x + z" --format latex',
        'regress panel.csv "y ~ x | firm + year" --cluster firm',
        'zcat big.csv.gz | regress "y ~ ." --json',
    ),
    common=(
        "--plot",
        "--explain",
        "--diagnose",
        "--where",
        "--by",
        "--se",
        "--cluster",
        "--family",
        "--slopes",
        "--at",
        "--output",
        "--json",
        "--save",
    ),
    help=_HELP,
    epilog=_EPILOG,
)
@click.argument("arguments", nargs=-1, shell_complete=flags.complete_arguments)
@flags.section(
    "Model",
    *flags.NAMED_COLUMNS,
    *flags.flags_of(ModelOptions, repeatable=PER_FIT_OPTIONS),
    *flags.flags_of(Allowances),
)
@flags.section("Analyses", *flags.flags_of(AnalysisOptions))
@flags.section(
    "Output",
    *flags.FORMAT,
    flags.ROUNDING,
    flags.flag(
        "--get",
        "EXPR",
        'Print only this value, for a script, such as "coef(x)" or r_squared. With --by or several '
        "formulas, print a line for each fit.",
    ),
    flags.flag(
        "--plot",
        "[KIND]",
        f"Draw a plot in the terminal. KIND is fit (the default), {', '.join(PLOTS[1:])}, "
        "residuals:COLUMN or all. The kind added is an added-variable plot, observed is observed "
        "against fitted, effects is the prediction along each predictor, and main is the plot of "
        "the main finding. KIND also chooses the plots of --plot-file and --report. Repeatable.",
        multiple=True,
    ),
    flags.flag(
        "--plot-file",
        "FILE",
        "Save the main plot, or the plots of --plot, as a .png, .svg or .pdf file.",
    ),
    *figure_files.FLAGS,
    flags.flag(
        "--report",
        "FILE",
        "Write one HTML page, with the findings and the main plot first. --plot chooses its plots.",
    ),
    flags.flag(
        "--save",
        "FILE",
        "Save the model as JSON, for `regress predict` and `regress check --baseline`.",
    ),
)
@flags.section("Tables", *flags.flags_of(TableStyle), *flags.flags_of(TableColumns))
@flags.READING
@flags.RUNNING
def command(arguments: Sequence[str], **params: Any) -> None:
    """Check the options, fit the models and write the results."""
    files, formulas = files_and_formulas(arguments, params)
    if not formulas:
        refuse_no_formula(files, params)
    output_format = flags.choose_format(params)
    style = build_options(TableStyle, params)
    models = [options for _, options in options_per_fit(formulas, params)]
    families = [options.family for options in models]
    _require_compatible(params, output_format, families)
    if params["report"]:
        from regcli.models.support import require_report_supported

        for options in models:
            require_report_supported(options)
    plots = _choose_plots(params, models)
    _require_writable_outputs(files, params, output_format)

    try:
        plan = _OutputPlan(params, output_format, style, plots, _is_single(params, models))
        _run(files, formulas, params, plan)
    except UsageError as error:
        suggest_formula(error, files, params)
        raise


def _require_compatible(
    params: Mapping[str, Any], output_format: str, families: Sequence[str | None]
) -> None:
    """Refuse options that cannot be combined.

    `families` has an element for each model, which is None for least squares.
    """
    style_options = [field.name for field in declared_options(TableStyle) if field.name != "label"]
    if params["batch"] and not params["save"]:
        raise UsageError(
            "--batch can only be used with --save. It records in the saved model how much the "
            "batches vary."
        )
    if params["get"] is not None:
        output_options = ["format", "as_json", "output", "digits", "plot"]
        analysis_options = [field.name for field in declared_options(AnalysisOptions)]
        reason = "cannot be used with --get, which prints only one value for each fit."
        flags.refuse_options(params, output_options + analysis_options + style_options, reason)
    if len(families) > 1:
        reason = "needs a single model. Give one formula, and at most one --family and one --se."
        if len(params["quantile"]) > 1:
            reason = "needs a single model. Give one formula and one --quantile."
        flags.refuse_options(params, ["save"], reason)
    if params["scheduler"]:
        reason = "cannot be used with --scheduler. Remove one of the two options."
        flags.refuse_options(params, ["plot", "plot_file", "report"], reason)
    writes_plots = params["plot_file"] or params["report"]
    if not writes_plots:
        figure_files.require_terminal_for_plot(params, output_format)
    if output_format in output.DATA_FORMATS and not writes_plots:
        reason = (
            "changes only formatted tables, so it cannot be used with "
            f"{output.DATA_FORMATS[output_format]} output, which always contains the full results."
        )
        flags.refuse_options(params, style_options, reason)
    if output_format != "latex":
        reason = "applies only to LaTeX output. Add --format latex or -o table.tex."
        flags.refuse_options(params, ["latex_label"], reason)
    if output_format in output.FLAT_FORMATS:
        _require_one_table(params, families, output.FLAT_FORMATS[output_format])


def _require_one_table(
    params: Mapping[str, Any], families: Sequence[str | None], format_name: str
) -> None:
    if len(set(families)) > 1:
        raise UsageError(
            f"Models of different families cannot share one {format_name} table. "
            "Use --json instead."
        )
    reason = (
        f"writes sentences, so it cannot be used with {format_name} output. Use --json instead."
    )
    flags.refuse_options(params, ["explain"], reason)
    table_options = _options_with_tables(params)
    if table_options:
        first, *others = table_options
        reason = (
            f"and --{first} cannot share one {format_name} table. "
            "Use --json, or run the command twice."
        )
        flags.refuse_options(params, [*others, "standardize"], reason)


def _options_with_tables(params: Mapping[str, Any]) -> list[str]:
    """Name the options that are given, and that each ask for a table of their own."""
    # Beside these options, --at and --means only say where the means or slopes are evaluated.
    subordinate = set()
    if params["means"]:
        subordinate = {"at"}
    if params["slopes"]:
        subordinate = {"at", "means"}
    return [name for name in _TABLE_BY_OPTION if params[name] and name not in subordinate]


def _parts_folder(params: Mapping[str, Any], output_format: str) -> str | None:
    """Return the folder in which a cluster's workers write the residuals, if they do."""
    return output.parts_folder(params, output_format) if params["residuals"] else None


def _require_writable_outputs(
    files: Sequence[str], params: Mapping[str, Any], output_format: str
) -> None:
    paths = [params[name] for name in ("output", "save", "plot_file", "report")]
    output.require_outputs(paths, files or ["-"], _parts_folder(params, output_format))
    if params["plot_file"] or params["report"]:
        from regcli.report.plots.image_formats import require_drawable

        require_drawable(params["plot_file"], params["report"])


class _Plots(NamedTuple):
    """The plots that the user asked for."""

    kinds: tuple[str, ...]
    every: bool  # all were asked for, so those that do not suit the model are left out


def _choose_plots(params: Mapping[str, Any], models: Sequence[ModelOptions]) -> _Plots:
    """Check the values of --plot, and expand `all`. --plot-file alone saves the main plot."""
    named = [kind for value in params["plot"] for kind in value.split(",")]
    for kind in named:
        require_plot(kind, models[0].family)

    is_single = _is_single(params, models)
    every = "all" in named
    kinds = [kind for kind in named if kind != "all"]
    if every:
        from regcli.models.support import all_supported_plots

        kinds = [*(all_supported_plots(models[0]) if is_single else ["coef"]), *kinds]
    elif params["plot_file"] and not named:
        kinds = ["main" if is_single else "coef"]
    return _Plots(tuple(dict.fromkeys(kinds)), every)


def _is_single(params: Mapping[str, Any], models: Sequence[ModelOptions]) -> bool:
    """Return whether the command makes only one fit."""
    return len(models) == 1 and not params["by"]


class _OutputPlan:
    """The outputs that the options ask for, and the analyses that those outputs need."""

    def __init__(
        self,
        params: Mapping[str, Any],
        output_format: str,
        style: TableStyle,
        plots: _Plots,
        is_single: bool,
    ) -> None:
        self.format = output_format
        self.style = style
        self.plots = plots
        self.figure = figure_files.figure_options(params)
        self.digits = chosen_digits(style, params["digits"])
        self.is_on_terminal = (
            output_format == "table" and not params["output"] and output.on_terminal()
        )

        table_options = _options_with_tables(params)
        self.flat_table = _TABLE_BY_OPTION[table_options[0]] if table_options else "coefficients"

        # The requested analyses are shown. Others may be needed for a plot, a file or a statistic.
        self.requested = build_options(AnalysisOptions, params)
        needed = self.requested._replace(
            plots=plots.kinds,
            notable=self.requested.residuals and self.is_on_terminal,
            model=bool(params["save"]),
        )
        if params["report"]:
            from regcli.report.html_report import ReportOptions

            chosen_plots = plots.kinds if params["plot"] else ()
            self.report = ReportOptions(
                self.requested, style, self.digits, chosen_plots, plots.every
            )
            needed = self.report.add_needed_analyses(needed, is_single)
        self.needed = needed.for_table(style)


def _run(
    files: Sequence[str], formulas: Sequence[str], params: Mapping[str, Any], plan: _OutputPlan
) -> None:
    """Fit the models, write the files, and print the results."""
    from regcli.commands.fit import fit
    from regcli.design.request import Request

    query = _parse_query(params["get"])
    request = Request.of(files, formulas, params)
    request = request._replace(cells=params["residuals"] and plan.format in output.FLAT_FORMATS)
    analyses = plan.needed
    if query is not None:
        request = request._replace(extra_columns=query.columns, extra_labels=query.key_columns)
        diagnose = analyses.diagnose or query.needs_diagnosis
        analyses = analyses._replace(cv=query.needs_cv, diagnose=diagnose)
    elif plan.format in output.FLAT_FORMATS and analyses == AnalysisOptions():
        # The output is only the coefficient table, which can save a pass over the data.
        analyses = AnalysisOptions(residual_shape=False)

    with output.executor_with_progress(build_options(RunOptions, params)) as executor:
        outcome = fit(request, analyses, executor).styled(plan.style)
        # The files come first, because the reader of standard output may leave early.
        _write_files(outcome, params, plan)
        if query is None:
            _print_results(outcome, params, plan)
        else:
            _print_value(outcome, query)


def _parse_query(text: str | None) -> "Query | None":
    """Parse the expression of --get, if there is one."""
    if text is None:
        return None
    from regcli.commands.queries import Query

    query = Query(text)
    query.reject_baseline_calls()
    return query


def _write_files(outcome: "Outcome", params: Mapping[str, Any], plan: _OutputPlan) -> None:
    if params["save"]:
        from regcli.persist import model_file

        model_file.save(outcome.saved_model(), params["save"])
    if params["plot_file"]:
        charts = outcome.charts(plan.plots.kinds, plan.plots.every)
        figure_files.write_figure(charts, params["plot_file"], plan.figure)
    if params["report"]:
        _write_report(outcome, params["report"], plan)


def _write_report(outcome: "Outcome", path: str, plan: _OutputPlan) -> None:
    from regcli.report.html_report import html_report

    command_line = shlex.join(["regress", *sys.argv[1:]])
    page = html_report(outcome.report, outcome.charts, plan.report, command_line)
    write_atomically(path, page.encode(errors="backslashreplace"))


def _print_value(outcome: "Outcome", query: "Query") -> None:
    from regcli.commands.query_output import query_output

    text, notes = query_output(query, outcome)
    output.print_notes(notes)
    output.write([text.encode(errors="replace")])


def _print_results(outcome: "Outcome", params: Mapping[str, Any], plan: _OutputPlan) -> None:
    printout = _FitPrintout(outcome, plan)
    if parts_folder := _parts_folder(params, plan.format):
        output.write_from_workers(printout, parts_folder)
        return
    with output.redirected(params["output"]):
        output.show(printout, plan.format, params["verbatim"])
        if params["plot"] and plan.format == "table":
            from regcli.report.plots.text_plots import draw_chart
            from regcli.report.plots.titles import with_title

            charts = outcome.charts(plan.plots.kinds, plan.plots.every)
            for chart in with_title(charts, plan.style.title):
                output.write_text("\n" + draw_chart(chart, output.screen()))


class _FitPrintout(output.Printout):
    """The fitted models, with the residuals of every row if --residuals asks for them."""

    def __init__(self, outcome: "Outcome", plan: _OutputPlan) -> None:
        self._outcome = outcome
        self._plan = plan
        self._report = outcome.shown(plan.requested)

    def notes(self) -> Sequence[str]:
        return self._report.brief_notes()

    def record(self) -> output.JsonContent:
        fits = self._outcome.fits
        if not self._plan.requested.residuals:
            streams = []
        elif self._report.models[0].groups:
            streams = [_residual_rows(fits)]
        else:
            streams = [_residual_rows([fit]) for fit in fits]
        return output.JsonContent(self._report, "residuals", streams)

    def rows(self) -> "output.ReportTable | RowStream":
        if self._plan.flat_table == "residuals":
            return _residual_rows(self._outcome.fits, typed_cells=self._plan.format == "parquet")
        return output.ReportTable(self._report, self._plan.flat_table)

    def page(self, with_notes: bool) -> output.Page:
        from regcli.report.layouts import influential_rows_document, report_document

        # The layout chooses its notes by the format, since every format keeps the warnings.
        plan = self._plan
        document = report_document(self._report, plan.digits, plan.style, plan.format)
        if not plan.requested.residuals:
            return output.Page(document)

        rows = _residual_rows(self._outcome.fits)
        has_influence = all(fit.traits.has_influence for fit in self._outcome.fits)
        if has_influence and plan.is_on_terminal and rows.size > _MAX_ROWS_ON_TERMINAL:
            influential = influential_rows_document(self._outcome.report, rows.size, plan.digits)
            return output.Page(document + influential)
        return output.Page(document, rows, plan.digits)


def _residual_rows(fits: Sequence["Fit"], typed_cells: bool = False) -> "RowStream":
    from regcli.commands.row_results import residual_rows

    return residual_rows(fits, typed_cells)
