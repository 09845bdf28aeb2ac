"""`regress check`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import flags as shared
from regcli.cli import output
from regcli.cli.arguments import files_and_formulas
from regcli.cli.flags import complete_arguments
from regcli.cli.output import working
from regcli.declarations import pick
from regcli.errors import RegressError, UsageError
from regcli.files import open_descriptor, require_writable, write_atomically
from regcli.options import Conditions, ModelOptions, ReadOptions, RunOptions

if TYPE_CHECKING:
    from regcli.checks.configuration import Check
    from regcli.checks.outcomes import CheckResult
    from regcli.results import Record

_BESIDE_CONFIG = (
    "config",
    "junit",
    "output",
    "form",
    "as_json",
    "verbatim",
    "quiet",
    "jobs",
    "scheduler",
)


@click.command(
    "check",
    cls=shared.Command,
    usage="regress check [FILE...] [FORMULA] [OPTIONS]",
    examples=(
        'regress history/*.csv "y ~ x" --batch file --save model.json',
        "regress check new.csv --baseline model.json --bad-rows bad.csv",
        'regress check new.csv "y ~ x" --assert "r_squared > 0.8"',
        'regress check new.csv "y ~ x" --assert "0 < coef(x) < 2" --junit out.xml',
        "regress check new.csv --baseline model.json --max-drift x=10%",
        "regress check --config regress.toml --format markdown",
    ),
    epilog="Exit status: 0 all conditions hold, 1 one fails, 2 wrong usage, 3 bad data or output.",
)
@click.argument("arguments", nargs=-1, shell_complete=complete_arguments)
@shared.section(
    "Conditions",
    *shared.flags_of(Conditions),
    shared.flag("--config", "FILE", "Run the checks in this TOML file."),
)
@shared.section(
    "Output",
    *shared.FORMAT,
    shared.flag("-q --quiet", "", "Show only what fails."),
    shared.flag("--junit", "FILE", "Also write JUnit XML."),
)
@shared.section("Model", *shared.NAMED_COLUMNS, *shared.flags_of(ModelOptions))
@shared.READING
@shared.RUNNING
def command(arguments: Sequence[str], **given: Any) -> int:
    """Fail if the data is unlike a baseline's, or a fit does not meet every condition."""
    from regcli.checks.configuration import Check
    from regcli.checks.outcomes import junit_xml

    form = shared.output_form(given)
    try:
        checks = _checks(arguments, given)
    except UsageError as error:
        if given["junit"]:  # or an earlier run's file would still say that all is well
            require_writable(
                [given["junit"]], filter(None, [*arguments, given["baseline"], given["config"]])
            )
            if _is_junit(given["junit"]):
                broken = Check(arguments, None, name=given["config"]).failure(error)
                write_atomically(given["junit"], junit_xml([broken]))
        raise
    read = [path for check in checks for path in (*(check.files or "-"), check.conditions.baseline)]
    written = [given["junit"], given["output"], *(check.conditions.bad_rows for check in checks)]
    require_writable(written, filter(None, [*read, given["config"]]))
    results = []
    for check in checks:
        try:
            results.append(_run(check, given))
        except RegressError as error:
            output.report_error(error)
            results.append(check.failure(error))
    if given["junit"]:
        write_atomically(given["junit"], junit_xml(results))
    # The status must survive `| head`.
    with suppress(output.ClosedPipeError), output.redirected(given["output"]):
        if given["config"] or given["output"] or form != "table" or results[0].error is None:
            output.show(_CheckPrintout(results, given["quiet"]), form, given["verbatim"])
    return max(result.error_status or int(not result.passed) for result in results)


def _run(check: "Check", given: Mapping[str, Any]) -> "CheckResult":
    from regcli.checks.running import run_check

    with working(pick(RunOptions, given)) as executor:
        result = run_check(check, executor)
        if result.bad_rows and check.conditions.bad_rows:
            from regcli.checks.batches import bad_rows_csv

            write_atomically(
                check.conditions.bad_rows, bad_rows_csv(result.bad_rows, given["verbatim"])
            )
    return result._replace(bad_rows=None)


def _is_junit(path: str) -> bool:
    """Or absent. With a broken config the inputs are unknown, so nothing else is overwritten."""
    if open_descriptor(path) is not None:
        return True
    if not os.path.isfile(path):
        return not os.path.exists(path)
    with open(path, "rb") as file:
        return b"<testsuite" in file.read(200)


def _checks(arguments: Sequence[str], given: Mapping[str, Any]) -> list["Check"]:
    from regcli.checks.configuration import Check

    if given["config"]:
        from regcli.checks.configuration import read_checks

        shared.refuse(
            given,
            [name for name in given if name not in _BESIDE_CONFIG],
            "belongs in the --config file",
        )
        if arguments:
            raise UsageError("with --config, the files and formulas belong in the config file")
        return read_checks(given["config"])
    files, formulas = files_and_formulas(arguments, given, loose=not given["baseline"])
    if len(formulas) > 1:
        raise UsageError("a check takes one formula", hint="--config runs several checks.")
    formula = next(iter(formulas), None)
    reading, options = pick(ReadOptions, given), pick(ModelOptions, given)
    check = Check(files, formula, reading, options, pick(Conditions, given))
    check.validate()
    return [check]


class _CheckPrintout(output.Printout):
    """The outcomes of the checks. With `quiet`, only the failures are shown."""

    def __init__(self, results: Sequence["CheckResult"], quiet: bool) -> None:
        self._results = results
        self._quiet = quiet

    def notes(self) -> Sequence[str]:
        if self._quiet:
            return []
        return [note["message"] for result in self._results for note in result.notes]

    def record(self) -> output.JsonContent:
        from regcli.checks.outcomes import checks_record

        return output.JsonContent(checks_record(self._results, self._quiet))

    def rows(self) -> "list[Record]":
        from regcli.checks.outcomes import checks_rows

        return checks_rows(self._results, self._quiet)

    def page(self, with_notes: bool) -> output.Page:
        from regcli.checks.outcomes import checks_document

        # Plain text is read as a log: a line for each condition, unbroken so that it can be
        # searched. The other formats make a job summary, which has a table and repeats the notes.
        is_summary = not with_notes
        document = checks_document(self._results, is_summary, self._quiet)
        return output.Page(document, wrapped=output.screen().bounded)
