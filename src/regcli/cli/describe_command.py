"""The command `regress describe`, which summarizes the columns of a file."""

import os
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import figure_files, flags, output
from regcli.cli.arguments import expand_patterns
from regcli.declarations import build_options
from regcli.files import require_writable
from regcli.options import ReadOptions, RunOptions
from regcli.rounding import DIGITS
from regcli.urls import is_url

if TYPE_CHECKING:
    from regcli.results import Record


@click.command(
    "describe",
    cls=flags.Command,
    usage="regress describe [FILE...] [COLUMN...] [OPTIONS]",
    examples=(
        "regress describe data.csv",
        "regress describe data.xlsx Height Weight --json",
        "regress describe data.csv price size region --plot",
    ),
)
@click.argument("arguments", nargs=-1, shell_complete=flags.complete_arguments)
@flags.section(
    "Output",
    *flags.FORMAT,
    flags.ROUNDING,
    flags.flag(
        "--plot",
        "",
        "Draw a scatterplot matrix (pairs plot) with histograms in the terminal, and box plots "
        "for the categorical columns.",
    ),
    flags.flag("--plot-file", "FILE", "Save that plot as a .png, .svg or .pdf file."),
    *figure_files.FLAGS,
    flags.flag("--title", "TEXT", 'Replace the title of the saved plot. "" removes it.'),
)
@flags.READING
@flags.RUNNING_LOCALLY
def command(arguments: Sequence[str], **params: Any) -> None:
    """Show summary statistics for the columns of a file, and their correlations.

    For each column, the output gives its type, its number of missing values, and its mean,
    standard deviation and range, or the counts of its levels. It also says how the file was read.
    To describe only some columns, name them after the file. With no file, the command reads
    standard input (stdin).
    """
    output_format = flags.choose_format(params)
    # The first argument is always a file. The columns begin at the next one that is not a file.
    patterns = [*arguments[:1], *takewhile(_names_files, arguments[1:])]
    columns = arguments[len(patterns) :]
    files = expand_patterns(patterns)
    require_writable(outputs=[params["output"], params["plot_file"]], inputs=files or ["-"])
    figure = figure_files.figure_options(params)
    _require_possible_plots(params, output_format)

    from regcli.commands.describe import describe, description_plot

    with output.executor_with_progress(build_options(RunOptions, params)) as executor:
        described = describe(files, columns, build_options(ReadOptions, params), executor)
        matrix = description_plot(described) if params["plot"] or params["plot_file"] else None

    if matrix and params["plot_file"]:
        from regcli.report.plots.matrix_image import MatrixDrawing

        figure_files.write_figure(MatrixDrawing(matrix), params["plot_file"], figure)
    printout = _DescriptionPrintout(described.record, params["digits"] or DIGITS)
    with output.redirected(params["output"]):
        output.show(printout, output_format, verbatim=params["verbatim"])
        if matrix and params["plot"] and output_format == "table":
            from regcli.report.plots.matrix_text import draw_matrix

            output.write_text("\n" + draw_matrix(matrix, output.screen()))


def _require_possible_plots(params: Mapping[str, Any], output_format: str) -> None:
    if params["plot_file"] is not None:
        from regcli.report.plots.image_formats import require_drawable

        require_drawable(params["plot_file"], None)
        return
    flags.refuse_options(params, ["title"], "applies only to a saved plot. Add --plot-file FILE.")
    figure_files.require_terminal_for_plot(params, output_format)


def _names_files(argument: str) -> bool:
    return is_url(argument) or all(os.path.isfile(path) for path in expand_patterns([argument]))


class _DescriptionPrintout(output.Printout):
    """The description of a file and its columns."""

    def __init__(self, description: "Record", digits: int) -> None:
        self._description = description
        self._digits = digits

    def notes(self) -> Sequence[str]:
        return [note["message"] for note in self._description["notes"]]

    def record(self) -> output.JsonContent:
        return output.JsonContent(self._description)

    def rows(self) -> "list[Record]":
        from regcli.commands.describe import description_rows

        return description_rows(self._description)

    def page(self, with_notes: bool) -> output.Page:
        from regcli.commands.describe import description_document

        description = self._description
        if not with_notes:
            description = description | {"notes": []}
        return output.Page(description_document(description, self._digits))
