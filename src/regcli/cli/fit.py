"""`regress FILE FORMULA`, the default command."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import options as shared
from regcli.cli import output
from regcli.cli.completion import complete_arguments
from regcli.declaring import declared, pick
from regcli.errors import UsageError
from regcli.files import require_writable
from regcli.options import (
    LEAST_SQUARES_PLOTS,
    PLOTS,
    Analyses,
    ModelOptions,
    ReadOptions,
    RunOptions,
)
from regcli.words.numbers import DIGITS

if TYPE_CHECKING:
    from regcli.commands.fit import Outcome
    from regcli.estimate.fitting import Fit
    from regcli.results.records import Chart, RowStream

_SHORT_TABLE = 40
_CSV_TABLES = {own.name: own.option.table for own in declared(Analyses) if own.option.table}


class _Fit(shared.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A bare --plot must not take the file or formula after it for its value."""
        following = [*args[1:], ""]
        bare = [
            arg == "--plot" and not all(map(_is_plot, after.split(",")))
            for arg, after in zip(args, following, strict=False)
        ]
        if not args and not ctx.resilient_parsing:
            with suppress(OSError):
                click.echo(self.get_help(ctx), err=True)
            ctx.exit(2)
        return super().parse_args(
            ctx, ["--plot=fit" if own else arg for arg, own in zip(args, bare, strict=True)]
        )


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
    epilog="""\b
This is the default command, `fit`. The others have their own --help:
  regress describe FILE         how a file is read, and what it holds
  regress predict MODEL [FILE]  apply a model saved with --save
  regress check FILE FORMULA    gate a pipeline on a fit
  regress --version

Exit status: 0 done, 1 a check failed, 2 wrong usage, 3 bad data or output.""",
)
@click.argument("arguments", nargs=-1, shell_complete=complete_arguments)
@shared.MODEL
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
@shared.READING
@shared.RUNNING
def command(arguments: Sequence[str], **given: Any) -> None:
    """Linear regression from CSV, Parquet, xlsx, JSON, Stata, SPSS or SAS, or standard input.

    Formulas are R's: y ~ a + b, a*b, a:b, x^2, log(x), C(x), poly(x, 3), 0 for no intercept, . for
    all other columns, `Odd name` in backticks, and | firm for fixed effects.
    """
    files, formulas = shared.files_and_formulas(arguments, given)
    if not formulas:
        hint = 'Write one in quotes: "y ~ x". `regress describe FILE` lists the columns.'
        raise UsageError("there is no formula", hint=hint)
    style = shared.output_style(given)
    _require_compatible(given, style, len(formulas))
    require_writable([given["save"], given["plot_file"], given["report"]], files or ["-"])
    if given["plot_file"] or given["report"]:
        from regcli.render.plots.image_formats import require_drawable

        require_drawable(given["plot_file"], given["report"])

    from regcli.commands.fit import fit
    from regcli.estimate.request import Request

    query = None
    if given["get"] is not None:
        from regcli.commands.queries import Query

        query = Query(given["get"])
        query.require_no_baseline()
    analyses = pick(Analyses, given)._replace(
        plots=tuple(dict.fromkeys([*(PLOTS if given["report"] else ()), *_plots(given, formulas)])),
        cv=given["cv"] or bool(query and query.needs_cv),
        diagnose=given["diagnose"] or bool(given["report"] or (query and query.needs_diagnosis)),
        explain=given["explain"] or bool(given["report"]),
        notable=given["residuals"] and style == "table" and output.on_terminal(),
        model=bool(given["save"]),
    )
    cells = given["residuals"] and style == "csv"
    request = Request(files, formulas, pick(ReadOptions, given), pick(ModelOptions, given), cells)
    request = request._replace(described=query.columns if query else ())
    with output.working(pick(RunOptions, given)) as executor:
        outcome = fit(request, analyses, executor)
        _write_files(outcome, given)
        if query is None:
            _show(outcome, given, style)
        else:
            value = query.bare_value(outcome.report.models[0], outcome.fits[0])
            output.tell([note["message"] for note in outcome.report.models[0].brief_notes()])
            output.write([f"{value}\n".encode(errors="replace")])


def _is_plot(kind: str) -> bool:
    return kind in (*PLOTS, "all") or kind.startswith("residuals:")


def _plots(given: Mapping[str, Any], models: Sequence[Any]) -> tuple[str, ...]:
    kinds = [kind for value in given["plot"] for kind in value.split(",")]
    for kind in (kind for kind in kinds if not _is_plot(kind)):
        raise UsageError(f"--plot takes {', '.join(PLOTS)}, residuals:COLUMN or all, not {kind!r}")
    for kind in (kind for kind in kinds if given["family"] and kind in LEAST_SQUARES_PLOTS):
        hint = "Try --plot fit, residuals, leverage or effects."
        raise UsageError(f"--plot {kind} is for least squares, not for --family", hint=hint)
    if _all_plots(given):
        kinds = [*(["coef"] if given["by"] or len(models) > 1 else PLOTS), *kinds]
    return tuple(kind for kind in dict.fromkeys(kinds) if kind != "all")


def _all_plots(given: Mapping[str, Any]) -> bool:
    kinds = ",".join(given["plot"]).split(",")
    return "all" in kinds or bool(given["plot_file"] and not given["plot"])


def _charts(outcome: "Outcome", given: Mapping[str, Any]) -> list["Chart"]:
    return outcome.charts(_plots(given, outcome.fits), _all_plots(given))


def _require_compatible(given: Mapping[str, Any], style: str, formulas: int) -> None:
    if given["get"] is not None:
        analyses = [own.name for own in declared(Analyses)]
        others = ["style", "as_json", "digits", "by", "plot", *analyses]
        shared.refuse(given, others, "does not go with --get, which prints one bare value")
    if formulas > 1:
        shared.refuse(given, ("get", "save"), "takes one formula")
    if given["scheduler"]:
        shared.refuse(
            given, ("residuals", "plot", "plot_file", "report"), "is not served with --scheduler"
        )
    if style != "table" and not given["plot_file"]:
        shared.refuse(
            given, ("plot",), f"draws in the terminal; with --format {style} use --plot-file"
        )
    if style == "csv":
        shared.refuse(given, ("explain",), "is prose, which has no place in CSV")
        tables = _csv_tables(given)
        second = (*tables[1:], "standardize") if tables else ()
        shared.refuse(
            given, second, f"does not fit in one CSV table with --{''.join(tables[:1])}; use --json"
        )


def _csv_tables(given: Mapping[str, Any]) -> list[str]:
    """The options that each ask for a table. --at and --means only say where a slope is taken."""
    served = {"at"} if given["means"] else set()
    served |= {"at", "means"} if given["slopes"] else set()
    return [name for name in _CSV_TABLES if given[name] and name not in served]


def _write_files(outcome: "Outcome", given: Mapping[str, Any]) -> None:
    """Before standard output, whose reader may leave early."""
    from regcli.files import write_atomically

    if given["save"]:
        from regcli.results import model_file

        model_file.save(outcome.saved_model(), given["save"])
    if given["plot_file"]:
        from regcli.render.plots.images import figure_bytes

        image, lacking = figure_bytes(_charts(outcome, given), given["plot_file"])
        write_atomically(given["plot_file"], image)
        if lacking:
            output.tell(
                [f"No installed font has {lacking}, so the plot shows boxes. SVG has none."]
            )
    if given["report"]:
        import shlex

        from regcli.render.formats.page import report_page

        typed = shlex.join(["regress", *sys.argv[1:]])
        page = report_page(
            outcome.report.models[0].record(),
            outcome.charts(list(dict.fromkeys([*PLOTS, *_plots(given, outcome.fits)])), every=True),
            typed,
            given["digits"] or DIGITS,
        )
        write_atomically(given["report"], page.encode(errors="backslashreplace"))


def _show(outcome: "Outcome", given: Mapping[str, Any], style: str) -> None:
    report, fits = outcome.shown(pick(Analyses, given)), outcome.fits
    if style != "table":
        output.tell(report.brief_notes())
    if style == "json":
        from regcli.render.formats.json_format import report_json

        apart = [fits] if report.models[0].groups else [[fit] for fit in fits]
        output.write(
            report_json(report, [_residual_rows(own) for own in apart if given["residuals"]])
        )
    elif style == "csv":
        from regcli.render.formats.csv_format import report_csv, stream_csv

        table = next(map(_CSV_TABLES.__getitem__, _csv_tables(given)), "coefficients")
        if table == "residuals":
            output.write(stream_csv(_residual_rows(fits), given["verbatim"]))
        else:
            output.write(report_csv(report, table, given["verbatim"]))
    else:
        _show_document(outcome, given, style)


def _show_document(outcome: "Outcome", given: Mapping[str, Any], style: str) -> None:
    from regcli.render.documents.layouts import notable_rows, report_document

    report, digits = outcome.shown(pick(Analyses, given)), given["digits"] or DIGITS
    document = report_document(report, digits, notes=style == "table")
    rows = _residual_rows(outcome.fits) if given["residuals"] else None
    if rows and style == "table" and output.on_terminal() and rows.size > _SHORT_TABLE:
        document, rows = document + notable_rows(outcome.report, rows.size, digits), None
    output.write_document(document, style)
    if rows:
        output.write_rows(rows, style, digits)
    if given["plot"] and style == "table":
        from regcli.render.plots.text_plots import draw_chart

        for chart in _charts(outcome, given):
            output.write_text("\n" + draw_chart(chart, output.screen()))


def _residual_rows(fits: Sequence["Fit"]) -> "RowStream":
    from regcli.commands.rows import residual_rows

    return residual_rows(fits)
