"""`regress describe FILE [COLUMN...]`."""

import os
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import click

from regcli.cli import options as shared
from regcli.cli import output
from regcli.cli.completion import complete_arguments
from regcli.declaring import pick
from regcli.options import ReadOptions, RunOptions
from regcli.words.numbers import DIGITS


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
    from regcli.render.documents.description import description_document, description_rows

    style = shared.output_style(given)
    files = [*arguments[:1], *takewhile(os.path.isfile, arguments[1:])]
    files, columns = shared.expanded(files), arguments[len(files) :]
    with output.working(pick(RunOptions, given)) as executor:
        record = describe(files, columns, pick(ReadOptions, given), executor)
    if style != "table":
        output.tell([note["message"] for note in record["notes"]])
    if style == "json":
        from regcli.render.formats.json_format import record_json

        output.write(record_json(record))
    elif style == "csv":
        from regcli.render.formats.csv_format import records_csv

        output.write(records_csv(description_rows(record), given["verbatim"]))
    else:
        shown = record if style == "table" else record | {"notes": []}
        output.write_document(description_document(shown, given["digits"] or DIGITS), style)
