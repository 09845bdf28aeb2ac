"""`regress FILE FORMULA`, the default command."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from regcli.cli import options as shared
from regcli.cli import output, plot_kinds
from regcli.cli.arguments import files_and_formulas
from regcli.cli.completion import complete_arguments
from regcli.cli.progress import working
from regcli.cli.showing import Showing, csv_tables
from regcli.declaring import declared, pick
from regcli.errors import UsageError
from regcli.files import require_writable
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
)


class _Fit(shared.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, plot_kinds.with_default(args))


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
        from regcli.cli.slips import refuse_no_formula

        refuse_no_formula(files, given)
    form, style = shared.output_form(given), pick(TableStyle, given)
    families = [options.family for _, options in pick_columns(formulas, given)]
    _require_compatible(given, form, families)
    plots = plot_kinds.chosen(given, families)
    written = [given[name] for name in ("output", "save", "plot_file", "report")]
    require_writable(written, files or ["-"])
    if given["plot_file"] or given["report"]:
        from regcli.render.plots.image_formats import require_drawable

        require_drawable(given["plot_file"], given["report"])
    try:
        _run(files, formulas, given, Showing(given, form, style, plots))
    except UsageError as error:
        from regcli.cli.slips import suggest_formula

        suggest_formula(error, files, given)
        raise


def _run(
    files: Sequence[str], formulas: Sequence[str], given: Mapping[str, Any], showing: Showing
) -> None:
    from regcli.commands.fit import fit
    from regcli.estimate.request import Request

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
