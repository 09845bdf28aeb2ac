"""`regress predict MODEL [FILE]`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import flags as shared
from regcli.cli import output
from regcli.cli.arguments import expanded
from regcli.cli.output import working
from regcli.declarations import pick
from regcli.errors import RegressError, UsageError, pluralize, quoted
from regcli.files import require_writable
from regcli.glossary import SCHEMA
from regcli.options import PredictOptions, ReadOptions, RunOptions
from regcli.rounding import DIGITS, format_number

if TYPE_CHECKING:
    from regcli.commands.predict import Prediction
    from regcli.results import RowStream


@click.command(
    "predict",
    cls=shared.Command,
    usage="regress predict MODEL [FILE...] [OPTIONS]",
    examples=(
        'regress data.csv "y ~ x + group" --save model.json',
        "regress predict model.json new.csv > predicted.csv",
        "regress predict model.json --at x=70 --at group=b",
        "regress predict curve.json unknowns.csv --solve conc --replicates 3",
    ),
)
@click.argument("model", type=click.Path(readable=False))
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@shared.section(
    "Prediction",
    shared.flag("--at", "NAME=VALUE", "Predict one case, with no file; repeatable.", multiple=True),
    *shared.flags_of(PredictOptions),
)
@shared.section("Output", *shared.FORMAT, shared.ROUNDING)
@shared.READING
@shared.RUNNING_LOCALLY
def command(model: str, files: Sequence[str], **given: Any) -> None:
    """Fitted values with confidence and prediction intervals, one for each row of the input.

    A file's predictions come as a table on a terminal, and as CSV anywhere else.
    """
    from regcli.commands.new_rows import PredictRequest, one_case
    from regcli.commands.predict import predict
    from regcli.persist import model_file
    from regcli.persist.restoring import restore
    from regcli.sources.opening import LAYOUT_OPTIONS

    for_people = output.on_terminal() or given["at"] or given["digits"]
    form = shared.output_form(given, "table" if for_people else "csv")
    restored = restore(model_file.load(model), model)
    reading, data = pick(ReadOptions, given), list[Any](expanded(files))
    options = pick(PredictOptions, given)
    if given["at"]:
        if files:
            raise UsageError("--at predicts one case, and takes no file")
        shared.refuse(given, LAYOUT_OPTIONS, "does not go with --at")
        restored, *data = one_case(restored, _case(given["at"]), options)
        reading = reading._replace(decimal=reading.decimal or ".")
    require_writable([given["output"]], [model, *(expanded(files) or ["-"])])
    request = PredictRequest(restored, data, reading, options, cells=form == "csv")
    with working(pick(RunOptions, given)) as executor:
        try:
            prediction = predict(request, executor)
        except RegressError as error:
            if given["at"] and error.place:
                error.place = error.place._replace(line=None)
            raise
        with output.redirected(given["output"]):
            printout = _PredictionPrintout(prediction, given["at"], given["digits"] or DIGITS)
            output.show(printout, form, given["verbatim"])
    if score := prediction.score:
        output.flush()
        figures = (
            f"RMSE {format_number(score['rmse'], 6)}, R² {format_number(score['r_squared'], 6)}"
        )
        rows = pluralize(score["rows"], "row")
        if prediction.is_in_sample:
            output.tell([f"In sample, on the {rows} that the model was fitted to: {figures}."])
        else:  # a model holds no rows, so some of these may still be among its own
            output.tell([f"On the {rows} with a response: {figures}."])


def _case(pairs: Sequence[str]) -> dict[str, str]:
    case = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or not value.strip() or name.strip(" `") in case:
            raise UsageError(f"--at takes NAME=VALUE, once for each name; got {quoted(pair)}")
        case[name.strip(" `")] = value
    return case


class _PredictionPrintout(output.Printout):
    """The predictions for the rows of the input, or for the one scenario that --at describes."""

    def __init__(self, prediction: "Prediction", scenario: Sequence[str], digits: int) -> None:
        self._prediction = prediction
        self._scenario = scenario
        self._digits = digits

    def notes(self) -> Sequence[str]:
        return self._prediction.notes

    def record(self) -> output.JsonContent:
        prediction = self._prediction
        record = {"schema": SCHEMA, **prediction.heading, **prediction.scores}
        return output.JsonContent(record, "predictions", [prediction.rows])

    def rows(self) -> "RowStream":
        return self._prediction.rows

    def page(self, with_notes: bool) -> output.Page:
        from regcli.commands.predict import one_case, preamble

        heading = self._prediction.heading
        notes = self.notes() if with_notes else []
        if self._scenario:
            return output.Page(one_case(heading, self.rows(), self._scenario, notes, self._digits))
        return output.Page(preamble(heading, notes), self.rows(), self._digits)
