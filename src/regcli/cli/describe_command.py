"""`regress describe FILE [COLUMN...]`."""

import os
from collections.abc import Sequence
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
        output.show(
            _DescriptionPrintout(record, given["digits"] or DIGITS), form, given["verbatim"]
        )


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
