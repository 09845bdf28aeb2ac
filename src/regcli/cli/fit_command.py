"""`regress FILE FORMULA`, the default command, and how its outcome is shown."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from regcli.cli import flags as shared
from regcli.cli import output
from regcli.cli.arguments import files_and_formulas
from regcli.cli.flags import complete_arguments
from regcli.cli.output import working
from regcli.declarations import declared, pick
from regcli.errors import UsageError
from regcli.files import require_writable, write_atomically
from regcli.options import (
    BY_COLUMN,
    PLOTS,
    Allowances,
    Analyses,
    ModelOptions,
    RunOptions,
    TableColumns,
    TableStyle,
    pick_columns,
    require_plot,
)
from regcli.rounding import digits_of

if TYPE_CHECKING:
    from regcli.commands.fit import Outcome
    from regcli.models.estimator import Fit
    from regcli.results import RowStream


_SHORT_TABLE = 40
_CSV_TABLES = {own.name: own.option.table for own in declared(Analyses) if own.option.table}


class Plots(NamedTuple):
    kinds: tuple[str, ...]
    every: bool  # all were asked for, so those that do not suit the model are left out


def with_default(args: Sequence[str]) -> list[str]:
    """A bare --plot must not take the file, formula or option after it for its value."""
    return [
        "--plot=fit" if arg == "--plot" and not _may_be_kinds(after) else arg
        for arg, after in zip(args, [*args[1:], ""], strict=False)
    ]


def chosen(given: Mapping[str, Any], families: Sequence[str | None]) -> Plots:
    kinds = [kind for value in given["plot"] for kind in value.split(",")]
    for kind in kinds:
        require_plot(kind, families[0])
    every = "all" in kinds or bool(given["plot_file"] and not kinds)
    usual = ["coef"] if given["by"] or len(families) > 1 else PLOTS
    kinds = [*(usual if every else ()), *kinds]
    return Plots(tuple(kind for kind in dict.fromkeys(kinds) if kind != "all"), every)


def _may_be_kinds(word: str) -> bool:
    """A plain word that names no file is one that is misspelled."""
    first = word.partition(",")[0]
    if first in (*PLOTS, "all") or first.startswith("residuals:"):
        return True
    return re.fullmatch(r"[a-zA-Z][\w,:-]*", word) is not None and not os.path.exists(word)


class Showing:
    def __init__(
        self, given: Mapping[str, Any], form: str, style: TableStyle, plots: Plots
    ) -> None:
        self.given, self.form, self.style, self.plots = given, form, style, plots
        self.digits, self.asked = digits_of(style, given["digits"]), pick(Analyses, given)

    def analyses(self) -> Analyses:
        """Those that are asked for, and those that the outputs need."""
        asked = self.asked._replace(
            plots=self.plots.kinds,
            notable=self.asked.residuals and self.is_on_terminal,
            model=bool(self.given["save"]),
        )
        return (asked.for_report() if self.given["report"] else asked).for_table(self.style)

    def write_files(self, outcome: "Outcome") -> None:
        """Before standard output, whose reader may leave early."""
        given = self.given
        if given["save"]:
            from regcli.persist import model_file

            model_file.save(outcome.saved_model(), given["save"])
        if given["plot_file"]:
            from regcli.report.plots.images import figure_bytes

            image, lacking = figure_bytes(outcome.charts(*self.plots), given["plot_file"])
            write_atomically(given["plot_file"], image)
            if lacking:
                boxes = f"No installed font has {lacking}, so the plot shows boxes. SVG has none."
                output.tell([boxes])
        if given["report"]:
            import shlex

            from regcli.report.formats.html_output import report_page

            typed, results = shlex.join(["regress", *sys.argv[1:]]), outcome.report.models[0]
            charts = outcome.charts(self.analyses().plots, every=True)
            page = report_page(results, charts, typed, self.digits, self.style.title)
            write_atomically(given["report"], page.encode(errors="backslashreplace"))

    def show(self, outcome: "Outcome") -> None:
        output.show(_FitPrintout(outcome, self), self.form, self.given["verbatim"])
        if self.given["plot"] and self.form == "table":
            from regcli.report.plots.text_plots import draw_chart

            for chart in outcome.charts(*self.plots):
                output.write_text("\n" + draw_chart(chart, output.screen()))

    @property
    def is_on_terminal(self) -> bool:
        return self.form == "table" and not self.given["output"] and output.on_terminal()


class _FitPrintout(output.Printout):
    """The fitted models, with the residuals of every row if --residuals asks for them."""

    def __init__(self, outcome: "Outcome", showing: Showing) -> None:
        self._outcome = outcome
        self._showing = showing
        self._report = outcome.shown(showing.asked)

    def notes(self) -> Sequence[str]:
        return self._report.brief_notes()

    def record(self) -> output.JsonContent:
        fits = self._outcome.fits
        if not self._showing.asked.residuals:
            streams = []
        elif self._report.models[0].groups:
            streams = [_residual_rows(fits)]
        else:
            streams = [_residual_rows([fit]) for fit in fits]
        return output.JsonContent(self._report, "residuals", streams)

    def rows(self) -> "output.ReportTable | RowStream":
        options = csv_tables(self._showing.given)
        table_name = _CSV_TABLES[options[0]] if options else "coefficients"
        if table_name == "residuals":
            return _residual_rows(self._outcome.fits)
        return output.ReportTable(self._report, table_name)

    def page(self, with_notes: bool) -> output.Page:
        from regcli.report.layouts import notable_rows, report_document

        # The layout chooses its notes by the format, since every format keeps the warnings.
        showing = self._showing
        document = report_document(self._report, showing.digits, showing.style, showing.form)
        if not showing.asked.residuals:
            return output.Page(document)

        rows = _residual_rows(self._outcome.fits)
        if showing.is_on_terminal and rows.size > _SHORT_TABLE:
            influential = notable_rows(self._outcome.report, rows.size, showing.digits)
            return output.Page(document + influential)
        return output.Page(document, rows, showing.digits)


def csv_tables(given: Mapping[str, Any]) -> list[str]:
    """The options that each ask for a table. --at and --means only say where a slope is taken."""
    served = {"at"} if given["means"] else set()
    served |= {"at", "means"} if given["slopes"] else set()
    return [name for name in _CSV_TABLES if given[name] and name not in served]


def _residual_rows(fits: Sequence["Fit"]) -> "RowStream":
    from regcli.commands.row_results import residual_rows

    return residual_rows(fits)


class _Fit(shared.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_default(args))


@click.command(
    "fit",
    cls=_Fit,
    usage="regress [FILE...] FORMULA... [OPTIONS]",
    examples=(
        'regress data.csv "Weight ~ Height" --plot --explain',
        'regress data.csv "log(y) ~ x + x^2 + group" --se hc3 --diagnose',
        'regress data.csv "y ~ x" "y ~ x + z" --format latex',
        'regress panel.csv "y ~ x | firm + year" --cluster firm',
        'zcat big.csv.gz | regress "y ~ ." --json',
    ),
    common=(
        *("--plot", "--explain", "--diagnose", "--where", "--by", "--se", "--cluster", "--family"),
        *("--at", "--output", "--json", "--save"),
    ),
    epilog="""\b
This is the default command, `fit`. The others have their own --help:
  regress describe FILE         how a file is read, and what it holds
  regress predict MODEL [FILE]  apply a model saved with --save
  regress check FILE FORMULA    gate a pipeline on a fit
  regress --version

Exit status: 0 done, 1 a check failed, 2 wrong usage, 3 bad data or output.""",
)
@click.argument("arguments", nargs=-1, shell_complete=complete_arguments)
@shared.section(
    "Model",
    *shared.NAMED_COLUMNS,
    *shared.flags_of(ModelOptions, repeatable=BY_COLUMN),
    *shared.flags_of(Allowances),
)
@shared.section("Analyses", *shared.flags_of(Analyses))
@shared.section(
    "Output",
    *shared.FORMAT,
    shared.ROUNDING,
    shared.flag("--get", "EXPR", 'Print one bare value, such as "coef(x)" or r_squared.'),
    shared.flag(
        "--plot",
        "[KIND]",
        f"In the terminal: {', '.join(PLOTS)}, residuals:COLUMN or all. Default: fit.",
        multiple=True,
    ),
    shared.flag("--plot-file", "FILE", "The plots as .png, .svg or .pdf. Default: all of them."),
    shared.flag("--report", "FILE", "One HTML page with the summary, its reading and plots."),
    shared.flag("--save", "FILE", "Save the model, for predict and for check --baseline."),
)
@shared.section("Tables", *shared.flags_of(TableStyle), *shared.flags_of(TableColumns))
@shared.READING
@shared.RUNNING
def command(arguments: Sequence[str], **given: Any) -> None:
    """Linear regression from CSV, Parquet, xlsx, JSON, Stata, SPSS or SAS, or standard input.

    Formulas are R's: y ~ a + b, a*b, a:b, x^2, log(x), C(x), poly(x, 3), 0 for no intercept, . for
    all other columns, `Odd name` in backticks, | firm for fixed effects, and | d ~ z for
    instruments.
    """
    files, formulas = files_and_formulas(arguments, given)
    if not formulas:
        from regcli.cli.arguments import refuse_no_formula

        refuse_no_formula(files, given)
    form, style = shared.output_form(given), pick(TableStyle, given)
    families = [options.family for _, options in pick_columns(formulas, given)]
    _require_compatible(given, form, families)
    plots = chosen(given, families)
    written = [given[name] for name in ("output", "save", "plot_file", "report")]
    require_writable(written, files or ["-"])
    if given["plot_file"] or given["report"]:
        from regcli.report.plots.image_formats import require_drawable

        require_drawable(given["plot_file"], given["report"])
    try:
        _run(files, formulas, given, Showing(given, form, style, plots))
    except UsageError as error:
        from regcli.cli.arguments import suggest_formula

        suggest_formula(error, files, given)
        raise


def _run(
    files: Sequence[str], formulas: Sequence[str], given: Mapping[str, Any], showing: Showing
) -> None:
    from regcli.commands.fit import fit
    from regcli.design.request import Request

    query = None
    if given["get"] is not None:
        from regcli.commands.queries import Query

        query = Query(given["get"])
        query.require_no_baseline()
    request = Request.of(files, formulas, given)._replace(
        cells=given["residuals"] and showing.form == "csv", described=query.columns if query else ()
    )
    analyses = showing.analyses()
    if query:
        diagnose = analyses.diagnose or query.needs_diagnosis
        analyses = analyses._replace(cv=query.needs_cv, diagnose=diagnose)
    with working(pick(RunOptions, given)) as executor:
        outcome = fit(request, analyses, executor).styled(showing.style)
        showing.write_files(outcome)
        if query is None:
            with output.redirected(given["output"]):
                showing.show(outcome)
        else:
            value = query.bare_value(outcome.report.models[0], outcome.fits[0])
            output.tell([note["message"] for note in outcome.report.models[0].brief_notes()])
            output.write([f"{value}\n".encode(errors="replace")])


def _require_compatible(
    given: Mapping[str, Any], form: str, families: Sequence[str | None]
) -> None:
    """Each column of the table has a family, or None."""
    styles = [own.name for own in declared(TableStyle) if own.name != "label"]
    if given["batch"] and not given["save"]:
        raise UsageError("--batch goes with --save, which records how the deliveries vary")
    if given["get"] is not None:
        analyses = [own.name for own in declared(Analyses)]
        others = ["form", "as_json", "output", "digits", "by", "plot", *analyses, *styles]
        shared.refuse(given, others, "does not go with --get, which prints one bare value")
    if len(families) > 1:
        shared.refuse(
            given, ("get", "save"), "takes one formula, with one family and one kind of error"
        )
    if given["scheduler"]:
        served_not = ("residuals", "plot", "plot_file", "report")
        shared.refuse(given, served_not, "is not served with --scheduler")
    if form != "table" and not given["plot_file"]:
        shared.refuse(given, ("plot",), f"draws in the terminal; with {form} use --plot-file")
    if form in ("json", "csv") and not (given["report"] or given["plot_file"]):
        shared.refuse(given, styles, f"is for tables that people read; {form.upper()} has it all")
    if form == "csv" and len(set(families)) > 1:
        raise UsageError("fits of different families do not fit in one CSV table; use --json")
    if form == "csv":
        shared.refuse(given, ("explain",), "is prose, which has no place in CSV")
        if tables := csv_tables(given):
            reason = f"does not fit in one CSV table with --{tables[0]}; use --json"
            shared.refuse(given, (*tables[1:], "standardize"), reason)
