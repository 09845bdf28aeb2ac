"""The command `regress predict`, which applies a saved model to new rows."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import figure_files, flags, output
from regcli.cli.arguments import expand_patterns
from regcli.declarations import build_options
from regcli.errors import RegressError, UsageError, pluralize, quoted
from regcli.files import require_writable, write_atomically
from regcli.glossary import SCHEMA
from regcli.options import PredictOptions, ReadOptions, RunOptions
from regcli.rounding import DIGITS, format_number

if TYPE_CHECKING:
    from regcli.commands.new_rows import PredictRequest
    from regcli.commands.predict import Prediction
    from regcli.forecast.result import Forecast
    from regcli.results import Record, RowStream

_SCORE_DIGITS = 6


@click.command(
    "predict",
    cls=flags.Command,
    usage="regress predict MODEL [FILE...] [OPTIONS]",
    examples=(
        'regress data.csv "y ~ x + group" --save model.json',
        "regress predict model.json new.csv > predicted.csv",
        "regress predict model.json --at x=70 --at group=b",
        "regress predict model.json sales.csv --ahead 12 --plot",
        "regress predict curve.json unknowns.csv --solve conc --replicates 3",
        "tail -n +1 -f readings.csv | regress predict model.json --stream",
    ),
)
@click.argument("model", type=click.Path(readable=False))
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@flags.section(
    "Prediction",
    flags.flag(
        "--at",
        "NAME=VALUE",
        "Predict at this value instead of reading a file. Repeat it for each predictor.",
        multiple=True,
    ),
    *flags.flags_of(PredictOptions),
    flags.flag(
        "--stream",
        "",
        "Write each row's prediction as soon as the row arrives on a pipe, as CSV, or with --json "
        "as JSON Lines.",
    ),
)
@flags.section(
    "Output",
    *flags.FORMAT,
    flags.ROUNDING,
    flags.flag("--plot", "", "Draw the history and the forecast of --ahead in the terminal."),
    flags.flag("--plot-file", "FILE", "Save the plot of --ahead as a .png, .svg or .pdf file."),
    *figure_files.FLAGS,
    flags.flag(
        "--report",
        "FILE",
        "Write one HTML page with the forecast of --ahead in words, as a plot and as a table.",
    ),
    flags.flag("--title", "TEXT", "Set the title of a forecast's table, plot and report."),
)
@flags.READING
@flags.RUNNING
def command(model: str, files: Sequence[str], **params: Any) -> None:
    """Predict the response for new rows, with confidence intervals and prediction intervals.

    MODEL is a file that was written with --save. The new rows come from FILE, from --at, or from
    standard input (stdin). A file's predictions are shown as a table in a terminal, and are
    written as CSV when the output is redirected. With --ahead, FILE is the past data, and the
    periods after it are forecast.
    """
    if params["scheduler"]:
        reason = "cannot be used with --scheduler. Remove one of the two options."
        flags.refuse_options(params, ["at", "ahead", "stream"], reason)
    if params["ahead"] is not None:
        _forecast(model, expand_patterns(files), params)
        return
    reason = "shows a forecast, so it needs --ahead N with the number of periods to forecast."
    flags.refuse_options(
        params, ["plot", "plot_file", "plot_size", "dpi", "report", "title"], reason
    )
    if params["stream"]:
        _stream(model, expand_patterns(files), params)
        return

    is_for_people = output.on_terminal() or params["at"] or params["digits"]
    output_format = flags.choose_format(params, default="table" if is_for_people else "csv")
    parts_folder = output.parts_folder(params, output_format)
    files = expand_patterns(files)
    request = _make_request(model, files, params, output_format)
    inputs = files or ["-"]
    output.require_outputs([params["output"]], [model, *inputs], parts_folder)

    from regcli.commands.predict import predict

    with output.executor_with_progress(build_options(RunOptions, params)) as executor:
        try:
            prediction = predict(request, executor)
        except RegressError as error:
            if params["at"] and error.place:  # the values came from options, which have no lines
                error.place = error.place._replace(line=None)
            raise
        printout = _PredictionPrintout(prediction, params["at"], params["digits"] or DIGITS)
        if parts_folder:
            output.write_from_workers(printout, parts_folder)
        else:
            with output.redirected(params["output"]):
                output.show(printout, output_format, params["verbatim"])

    if prediction.score:
        output.flush()  # so that the note follows the rows
        output.print_notes([_describe_score(prediction.score, prediction.is_in_sample)])


def _forecast(model: str, files: Sequence[str], params: Mapping[str, Any]) -> None:
    """Forecast the periods after the data, write any plot and report, and print the results."""
    reason = "cannot be used with --ahead, which needs the whole of the past data."
    flags.refuse_options(params, ["at", "stream"], reason)
    is_for_people = output.on_terminal() or params["digits"] or params["plot"]
    output_format = flags.choose_format(params, default="table" if is_for_people else "csv")
    figure_files.require_terminal_for_plot(params, output_format)
    figure = figure_files.figure_options(params)
    paths = [params[name] for name in ("output", "plot_file", "report")]
    require_writable(paths, [model, *(files or ["-"])])
    if params["plot_file"] or params["report"]:
        from regcli.report.plots.image_formats import require_drawable

        require_drawable(params["plot_file"], params["report"])
    request = _make_request(model, files, params, output_format)

    from regcli.commands.predict_ahead import forecast
    from regcli.report.forecasts import forecast_report
    from regcli.report.plots.forecast_chart import forecast_charts

    with output.executor_with_progress(build_options(RunOptions, params)) as executor:
        result = forecast(request._replace(cells=False, shows_time=False), executor)

    # The files come first, because the reader of standard output may leave early.
    digits = params["digits"] or DIGITS
    if params["plot_file"]:
        figure_files.write_figure(forecast_charts(result), params["plot_file"], figure)
    if params["report"]:
        page = forecast_report(
            result, digits, params["title"], shlex.join(["regress", *sys.argv[1:]])
        )
        write_atomically(params["report"], page.encode(errors="backslashreplace"))
    with output.redirected(params["output"]):
        printout = _ForecastPrintout(result, digits, params["title"])
        output.show(printout, output_format, params["verbatim"])
        if params["plot"]:
            from regcli.report.plots.text_plots import draw_chart

            for chart in forecast_charts(result, in_terminal=True):
                output.write_text("\n" + draw_chart(chart, output.screen()))


def _stream(model: str, files: Sequence[str], params: Mapping[str, Any]) -> None:
    """Write the predictions of each row as it arrives."""
    reason = "cannot be used with --stream, because the file would appear only at the end."
    flags.refuse_options(params, ["output"], reason + " Redirect the output with > instead.")
    reason = "cannot be used with --stream, which predicts every row of a pipe as it arrives."
    flags.refuse_options(params, ["at", "skip_footer", "skip_lines", "block_size", "jobs"], reason)
    output_format = flags.choose_format(params, default="csv")
    if output_format not in ("csv", "json"):
        raise UsageError(
            f"--stream cannot write the format {output_format}, which needs all the rows first.",
            hint="Use CSV, which is the default, or --json for JSON Lines.",
        )
    if len(files) > 1:
        raise UsageError("--stream can read only one input. Name one pipe, or use standard input.")
    request = _make_request(model, files or ["-"], params, output_format)

    from regcli.commands.predict_stream import predict_stream

    for number, prediction in enumerate(predict_stream(request)):
        is_first = number == 0
        if is_first:
            output.print_notes(prediction.all_notes)
        output.show_latest_rows(prediction.rows, output_format, params["verbatim"], is_first)


def _make_request(
    model: str, files: Sequence[str], params: Mapping[str, Any], output_format: str
) -> "PredictRequest":
    """Load the model, and pair it with the files or with the one row that --at describes."""
    from regcli.commands.new_rows import PredictRequest, input_from_at
    from regcli.persist import model_file
    from regcli.persist.restoring import restore
    from regcli.sources.opening import LAYOUT_OPTIONS

    restored = restore(model_file.load(model), model)
    reading = build_options(ReadOptions, params)
    options = build_options(PredictOptions, params)
    data: list[Any] = list(files)
    if params["at"]:
        if files:
            raise UsageError("Give the new values either in a file or with --at, but not both.")
        reason = "describes a file, so it cannot be used with --at."
        flags.refuse_options(params, LAYOUT_OPTIONS, reason)
        restored, row = input_from_at(restored, _parse_scenario(params["at"]), options)
        data = [row]
        reading = reading._replace(decimal=reading.decimal or ".")
    return PredictRequest(
        restored,
        data,
        reading,
        options,
        cells=output_format in output.FLAT_FORMATS or params["stream"],
        typed_cells=output_format == "parquet",
        shows_time=output_format not in output.DATA_FORMATS and not params["at"],
    )


def _parse_scenario(pairs: Sequence[str]) -> dict[str, str]:
    """Parse the NAME=VALUE pairs of --at."""
    scenario = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = name.strip(" `")
        if not equals or not value.strip():
            raise UsageError(f"--at must have the form NAME=VALUE, but it is {quoted(pair)}.")
        if name in scenario:
            raise UsageError(
                f"--at gives more than one value for {quoted(name)}.",
                hint="To predict at several values, put them in a file.",
            )
        scenario[name] = value
    return scenario


def _describe_score(score: "Record", is_in_sample: bool) -> str:
    """Say how well the predictions match the response in the input."""
    rmse = format_number(score["rmse"], _SCORE_DIGITS)
    r_squared = format_number(score["r_squared"], _SCORE_DIGITS)
    statistics = f"RMSE is {rmse} and R² is {r_squared}"
    rows = pluralize(score["rows"], "row")
    if is_in_sample:
        return f"On the {rows} that the model was fitted to (in sample), {statistics}."
    # This does not say "out of sample": a model stores no rows, so it may have seen some of these.
    return f"On the {rows} with an observed response, {statistics}."


class _PredictionPrintout(output.Printout):
    """The predictions for the rows of the input, or for the one scenario that --at describes."""

    def __init__(self, prediction: "Prediction", scenario: Sequence[str], digits: int) -> None:
        self._prediction = prediction
        self._scenario = scenario
        self._digits = digits

    def notes(self) -> Sequence[str]:
        return self._prediction.all_notes

    def record(self) -> output.JsonContent:
        prediction = self._prediction
        record = {"schema": SCHEMA, **prediction.heading, **prediction.scores}
        return output.JsonContent(record, "predictions", [prediction.rows])

    def rows(self) -> "RowStream":
        return self._prediction.rows

    def page(self, with_notes: bool) -> output.Page:
        from regcli.commands.predict import one_row_document, predictions_heading, rows_for_people

        prediction = self._prediction
        if self._scenario:
            return output.Page(
                one_row_document(prediction, self._scenario, with_notes, self._digits)
            )
        heading = predictions_heading(prediction, with_notes)
        return output.Page(heading, rows_for_people(prediction), self._digits)


class _ForecastPrintout(output.Printout):
    """The forecasts of --ahead."""

    def __init__(self, forecast: "Forecast", digits: int, title: str | None) -> None:
        self._forecast = forecast
        self._digits = digits
        self._title = title

    def notes(self) -> Sequence[str]:
        forecast = self._forecast
        return [*forecast.warnings, *forecast.notes, *forecast.column_notes]

    def record(self) -> output.JsonContent:
        record = {"schema": SCHEMA, **self._forecast.heading}
        record |= {"in_sample": None, "out_of_sample": None}
        return output.JsonContent(record | {"predictions": self._forecast.json_records()})

    def rows(self) -> "list[Record]":
        return self._forecast.flat_records()

    def page(self, with_notes: bool) -> output.Page:
        from regcli.report.forecasts import forecast_document

        return output.Page(forecast_document(self._forecast, self._digits, with_notes, self._title))
