"""`regress predict MODEL [FILE]`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import options as shared
from regcli.cli import output
from regcli.errors import RegressError, UsageError, counted, quoted
from regcli.options import ReadOptions, RunOptions, pick
from regcli.words.numbers import DIGITS, number

if TYPE_CHECKING:
    from regcli.commands.predict import Prediction


@click.command(
    "predict",
    cls=shared.Command,
    usage="regress predict MODEL [FILE...] [OPTIONS]",
    examples=(
        'regress data.csv "y ~ x + group" --save model.json',
        "regress predict model.json new.csv > predicted.csv",
        "regress predict model.json --at x=70 --at group=b",
    ),
)
@click.argument("model", type=click.Path(readable=False))
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@shared.section(
    "Prediction",
    ("--at", "NAME=VALUE", "Predict one case, with no file; repeatable.", shared.MANY),
    (
        "--unseen",
        "HOW",
        "For a level that was not fitted: error (default) or missing.",
        {"type": click.Choice(["error", "missing"]), "default": "error"},
    ),
    ("--level", "P", "Of the intervals. Default: the model's.", {"type": float}),
)
@shared.section("Output", *shared.FORMAT, shared.ROUNDING)
@shared.reading_options
@shared.section("Running", shared.JOBS)
def command(model: str, files: Sequence[str], **given: Any) -> None:
    """Fitted values with confidence and prediction intervals, one for each row of the input.

    A file's predictions come as a table on a terminal, and as CSV anywhere else.
    """
    from regcli.commands.predict import PredictRequest, one_case, predict
    from regcli.results import model_file

    for_people = output.on_terminal() or given["at"] or given["digits"]
    style = shared.output_style(given, "table" if for_people else "csv")
    saved, reading, data = model_file.load(model), pick(ReadOptions, given), list[Any](files)
    if given["at"]:
        if files:
            raise UsageError("--at predicts one case, and takes no file")
        shared.refuse(
            given,
            ("sep", "skip", "skip_footer", "no_header", "encoding", "sheet"),
            "does not go with --at",
        )
        data, reading = (
            [one_case(saved, model, _case(given["at"]))],
            reading._replace(sep=",", skip=0, decimal=reading.decimal or "."),
        )
    request = PredictRequest(
        saved, model, data, reading, given["level"], given["unseen"], style == "csv"
    )
    with output.working(pick(RunOptions, given)) as executor:
        try:
            prediction = predict(request, executor)
        except RegressError as error:
            if given["at"] and error.place:
                error.place = error.place._replace(line=None)
            raise
        _show(prediction, given, style)
    if score := prediction.score:
        output.flush()
        figures = f"RMSE {number(score['rmse'], 6)}, R² {number(score['r_squared'], 6)}"
        output.tell([f"Out of sample, on {counted(score['rows'], 'row')}: {figures}."])


def _case(pairs: Sequence[str]) -> dict[str, str]:
    case = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not value.strip() or name.strip(" `") in case:
            raise UsageError(f"--at takes NAME=VALUE, once for each name; got {quoted(pair)}")
        case[name.strip(" `")] = value
    return case


def _show(prediction: "Prediction", given: Mapping[str, Any], style: str) -> None:
    from regcli.render.documents import predictions
    from regcli.render.formats import csv_format, json_format
    from regcli.results.glossary import SCHEMA

    output.tell(prediction.notes if style != "table" else [])
    if style == "json":
        heading = {"schema": SCHEMA, **prediction.heading, "out_of_sample": prediction.score}
        output.write(json_format.record_json(heading, "predictions", prediction.rows))
    elif style == "csv":
        output.write(csv_format.stream_csv(prediction.rows, given["verbatim"]))
    else:
        digits, notes = given["digits"] or DIGITS, prediction.notes if style == "table" else []
        if given["at"]:
            output.write_document(
                predictions.one_case(
                    prediction.heading, prediction.rows, given["at"], notes, digits
                ),
                style,
            )
        else:
            output.write_document(predictions.preamble(prediction.heading, notes), style)
            output.write_rows(prediction.rows, style, digits)
