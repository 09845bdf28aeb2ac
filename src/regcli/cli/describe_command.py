"""`regress describe FILE [COLUMN...]`."""

import os
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import flags as shared
from regcli.cli import output
from regcli.cli.arguments import expanded
from regcli.cli.flags import complete_arguments
from regcli.cli.output import working
from regcli.declarations import pick
from regcli.files import require_writable
from regcli.options import ReadOptions, RunOptions
from regcli.rounding import DIGITS

if TYPE_CHECKING:
    from regcli.results import Record


@click.command(
    "describe",
    cls=shared.Command,
    usage="regress describe [FILE...] [COLUMN...] [OPTIONS]",
    examples=("regress describe data.csv", "regress describe data.xlsx Height Weight --json"),
)
@click.argument("arguments", nargs=-1, shell_complete=complete_arguments)
@shared.section("Output", *shared.FORMAT, shared.ROUNDING)
@shared.READING
@shared.RUNNING_LOCALLY
def command(arguments: Sequence[str], **given: Any) -> None:
    """How a file is understood, what each column holds, and how the columns correlate."""
    from regcli.commands.describe import describe

    form = shared.output_form(given)
    files = [*arguments[:1], *takewhile(os.path.isfile, arguments[1:])]
    files, columns = expanded(files), arguments[len(files) :]
    require_writable([given["output"]], files or ["-"])
    with working(pick(RunOptions, given)) as executor:
        record = describe(files, columns, pick(ReadOptions, given), executor)
    with output.redirected(given["output"]):
        _show(record, form, given)


def _show(record: "Record", form: str, given: Mapping[str, Any]) -> None:
    from regcli.commands.describe import description_document, description_rows

    if form != "table":
        output.tell([note["message"] for note in record["notes"]])
    if form == "json":
        from regcli.report.formats.json_output import record_json

        output.write(record_json(record))
    elif form == "csv":
        from regcli.report.formats.csv_output import records_csv

        output.write(records_csv(description_rows(record), given["verbatim"]))
    else:
        shown = record if form == "table" else record | {"notes": []}
        output.write_document(description_document(shown, given["digits"] or DIGITS), form)
