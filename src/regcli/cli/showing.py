"""A fit's outcome, as the options ask for it: in files, and on standard output."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from regcli.cli import output
from regcli.cli.plot_kinds import Plots
from regcli.declaring import declared, pick
from regcli.files import write_atomically
from regcli.options import Analyses, TableStyle
from regcli.words.numbers import digits_of

if TYPE_CHECKING:
    from regcli.commands.fit import Outcome
    from regcli.estimate.fitting import Fit
    from regcli.results.records import Report
    from regcli.results.rows import RowStream

_SHORT_TABLE = 40
_CSV_TABLES = {own.name: own.option.table for own in declared(Analyses) if own.option.table}


class Showing:
    def __init__(
        self, given: Mapping[str, Any], form: str, style: TableStyle, plots: Plots
    ) -> None:
        self.given, self.form, self.style, self.plots = given, form, style, plots
        self.digits, self._asked = digits_of(style, given["digits"]), pick(Analyses, given)

    def analyses(self) -> Analyses:
        """Those that are asked for, and those that the outputs need."""
        asked = self._asked._replace(
            plots=self.plots.kinds,
            notable=self._asked.residuals and self._is_on_terminal,
            model=bool(self.given["save"]),
        )
        return (asked.for_report() if self.given["report"] else asked).for_table(self.style)

    def write_files(self, outcome: "Outcome") -> None:
        """Before standard output, whose reader may leave early."""
        given = self.given
        if given["save"]:
            from regcli.results import model_file

            model_file.save(outcome.saved_model(), given["save"])
        if given["plot_file"]:
            from regcli.render.plots.images import figure_bytes

            image, lacking = figure_bytes(outcome.charts(*self.plots), given["plot_file"])
            write_atomically(given["plot_file"], image)
            if lacking:
                boxes = f"No installed font has {lacking}, so the plot shows boxes. SVG has none."
                output.tell([boxes])
        if given["report"]:
            import shlex

            from regcli.render.formats.page import report_page

            typed, results = shlex.join(["regress", *sys.argv[1:]]), outcome.report.models[0]
            charts = outcome.charts(self.analyses().plots, every=True)
            page = report_page(results, charts, typed, self.digits, self.style.title)
            write_atomically(given["report"], page.encode(errors="backslashreplace"))

    def show(self, outcome: "Outcome") -> None:
        report = outcome.shown(self._asked)
        if self.form != "table":
            output.tell(report.brief_notes())
        if self.form == "json":
            self._show_json(report, outcome.fits)
        elif self.form == "csv":
            self._show_csv(report, outcome.fits)
        else:
            self._show_document(report, outcome)

    @property
    def _is_on_terminal(self) -> bool:
        return self.form == "table" and not self.given["output"] and output.on_terminal()

    def _show_json(self, report: "Report", fits: Sequence["Fit"]) -> None:
        from regcli.render.formats.json_format import report_json

        apart = [fits] if report.models[0].groups else [[fit] for fit in fits]
        rows = [_residual_rows(own) for own in apart if self._asked.residuals]
        output.write(report_json(report, rows))

    def _show_csv(self, report: "Report", fits: Sequence["Fit"]) -> None:
        from regcli.render.formats.csv_format import report_csv, stream_csv

        table = next(map(_CSV_TABLES.__getitem__, csv_tables(self.given)), "coefficients")
        if table == "residuals":
            output.write(stream_csv(_residual_rows(fits), self.given["verbatim"]))
        else:
            output.write(report_csv(report, table, self.given["verbatim"]))

    def _show_document(self, report: "Report", outcome: "Outcome") -> None:
        from regcli.render.documents.layouts import notable_rows, report_document

        document = report_document(report, self.digits, self.style, self.form)
        rows = _residual_rows(outcome.fits) if self._asked.residuals else None
        if rows is None:
            output.write_document(document, self.form)
        elif self._is_on_terminal and rows.size > _SHORT_TABLE:
            document += notable_rows(outcome.report, rows.size, self.digits)
            output.write_document(document, self.form)
        else:
            output.write_with_rows(document, rows, self.form, self.digits)
        if self.given["plot"] and self.form == "table":
            from regcli.render.plots.text_plots import draw_chart

            for chart in outcome.charts(*self.plots):
                output.write_text("\n" + draw_chart(chart, output.screen()))


def csv_tables(given: Mapping[str, Any]) -> list[str]:
    """The options that each ask for a table. --at and --means only say where a slope is taken."""
    served = {"at"} if given["means"] else set()
    served |= {"at", "means"} if given["slopes"] else set()
    return [name for name in _CSV_TABLES if given[name] and name not in served]


def _residual_rows(fits: Sequence["Fit"]) -> "RowStream":
    from regcli.commands.rows import residual_rows

    return residual_rows(fits)
