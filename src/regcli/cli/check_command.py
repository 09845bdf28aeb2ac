"""The command `regress check`, which fails a pipeline when the data or a fit goes wrong."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from regcli.cli import flags, output
from regcli.cli.arguments import files_and_formulas
from regcli.declarations import build_options
from regcli.errors import RegressError, UsageError, join_words
from regcli.files import open_descriptor, require_writable, write_atomically
from regcli.options import Conditions, ModelOptions, ReadOptions, RunOptions

if TYPE_CHECKING:
    from regcli.checks.configuration import Check
    from regcli.checks.outcomes import CheckResult
    from regcli.results import Record

_CHECK_FAILED = 1  # the exit status
_ALLOWED_WITH_CONFIG = (
    "config",
    "backtest",
    "junit",
    "output",
    "format",
    "as_json",
    "verbatim",
    "quiet",
    "jobs",
    "scheduler",
)


class _CheckCommand(flags.Command):
    """A command that writes its JUnit file even if the command line is refused."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed_words = list(args)  # click empties the list as it parses
        try:
            return super().parse_args(ctx, args)
        except RegressError as error:
            self._record_refusal(error, typed_words)
            raise
        except click.UsageError as error:
            self._record_refusal(UsageError(error.format_message()), typed_words)
            raise

    def _record_refusal(self, error: RegressError, words: list[str]) -> None:
        """Parse the words again, ignoring their mistakes, to find the JUnit file and the inputs."""
        ctx = self.make_context(
            self.name, words, resilient_parsing=True, ignore_unknown_options=True
        )
        # The test is not named after its files, because a refused word may contain credentials.
        _write_early_error_as_junit(
            error, "regress check", ctx.params["arguments"] or (), ctx.params
        )


@click.command(
    "check",
    cls=_CheckCommand,
    usage="regress check [FILE...] [FORMULA] [OPTIONS]",
    examples=(
        'regress check feed.csv "y ~ x" --batch day',
        'regress check deliveries/*.csv "y ~ x" --batch file --backtest',
        'regress check orders.csv --assert "duplicates(id) == 0"',
        "regress check new.csv --baseline model.json --bad-rows bad.csv",
        'regress check new.csv "y ~ x" --assert "r_squared > 0.8"',
        "regress check new.csv --baseline model.json --max-drift x=10%",
        "regress check --config regress.toml --format markdown",
    ),
    epilog=(
        "The exit status is 0 if all conditions are met, 1 if a condition fails, 2 for a "
        "wrong option or formula, and 3 if the data cannot be read or fitted or the output "
        "cannot be written."
    ),
)
@click.argument("arguments", nargs=-1, shell_complete=flags.complete_arguments)
@flags.section(
    "Conditions",
    *flags.flags_of(Conditions),
    flags.flag("--config", "FILE", "Run all the checks that this TOML file lists."),
)
@flags.section(
    "Output",
    *flags.FORMAT,
    flags.flag("-q --quiet", "", "Show only the conditions that fail."),
    flags.flag("--junit", "FILE", "Also write the results as JUnit XML, for a CI server."),
)
@flags.section("Model", *flags.NAMED_COLUMNS, *flags.flags_of(ModelOptions))
@flags.READING
@flags.RUNNING
def command(arguments: Sequence[str], **params: Any) -> int:
    """Test new data in a pipeline or in CI, and exit with status 1 if a condition fails.

    With --batch, the command compares the last batch of the data with the batches before it. With
    --baseline, it compares the data with the data of a saved model. It looks for drift, missing
    values, duplicates and new levels. With a formula such as "y ~ x", which models y by x, it also
    looks for worse predictions. Add conditions of your own with --assert. With no file, it reads
    standard input (stdin).
    """
    inputs = list(arguments)
    try:
        output_format = flags.choose_format(params)
        checks = _requested_checks(arguments, params)
        inputs = _input_paths(checks)
        _require_writable_outputs(checks, inputs, params)
    except RegressError as error:
        name = params["config"] or join_words(arguments or ["standard input"], 3)
        _write_early_error_as_junit(error, name, inputs, params)
        raise

    results = []
    for check in checks:
        try:
            results.append(_run(check, params))
        except RegressError as error:
            output.report_error(error)
            results.append(check.error_result(error))

    if params["junit"]:
        _write_junit(params["junit"], results)
    _show(results, output_format, params)
    # An error, with the status 2 or 3, outranks a failed condition, with 1.
    return max(_exit_status(result) for result in results)


def _requested_checks(arguments: Sequence[str], params: Mapping[str, Any]) -> list["Check"]:
    """Return the checks of the config file, or the one check that the command line describes."""
    from regcli.checks.configuration import Check, as_backtests, read_checks

    if params["config"]:
        not_allowed = [name for name in params if name not in _ALLOWED_WITH_CONFIG]
        reason = "cannot be used with --config. Set it in the config file instead."
        flags.refuse_options(params, not_allowed, reason)
        if arguments:
            raise UsageError("With --config, name the data files and formulas in the config file.")
        checks = read_checks(params["config"])
        return as_backtests(checks) if params["backtest"] else checks

    files, formulas = files_and_formulas(arguments, params, expects_formula=not params["baseline"])
    if len(formulas) > 1:
        raise UsageError(
            "A check can have only one formula.", hint="To run several checks, use --config."
        )
    formula = formulas[0] if formulas else None
    reading = build_options(ReadOptions, params)
    options = build_options(ModelOptions, params)
    conditions = build_options(Conditions, params)
    check = Check(files, formula, reading, options, conditions)
    check.validate()
    return check.for_each_file()


def _input_paths(checks: Sequence["Check"]) -> list[str]:
    """Return the data files and the baselines of the checks."""
    paths: list[str] = []
    for check in checks:
        paths += check.files or ["-"]
        if check.conditions.baseline:
            paths.append(check.conditions.baseline)
    return paths


def _require_writable_outputs(
    checks: Sequence["Check"], inputs: Sequence[str], params: Mapping[str, Any]
) -> None:
    """Refuse any output that cannot be written, or that would replace an input of any check."""
    outputs = [params["junit"], params["output"]]
    outputs += [check.conditions.bad_rows for check in checks]
    require_writable(outputs, [path for path in (*inputs, params["config"]) if path])


def _run(check: "Check", params: Mapping[str, Any]) -> "CheckResult":
    """Run one check, and write its bad rows while the executor still holds the data."""
    from regcli.checks.running import run_check

    with output.executor_with_progress(build_options(RunOptions, params)) as executor:
        result = run_check(check, executor)
        if result.bad_rows and check.conditions.bad_rows:
            from regcli.checks.bad_rows import bad_rows_csv

            chunks = bad_rows_csv(result.bad_rows, params["verbatim"])
            write_atomically(check.conditions.bad_rows, chunks)
    return result._replace(bad_rows=None)


def _exit_status(result: "CheckResult") -> int:
    if result.error_status:
        return result.error_status
    return 0 if result.passed else _CHECK_FAILED


def _write_junit(path: str, results: Sequence["CheckResult"]) -> None:
    from regcli.checks.outcomes import junit_xml

    write_atomically(path, junit_xml(results))


def _write_early_error_as_junit(
    error: RegressError, test_name: str, inputs: Sequence[str], params: Mapping[str, Any]
) -> None:
    """Record an error that precedes the checks, or an old JUnit file would still show a pass."""
    path = params["junit"]
    if not path:
        return
    from regcli.checks.configuration import Check

    known_inputs = [*inputs, params["baseline"], params["config"]]
    # A failure to write must not replace the error, and its message could repeat credentials.
    with suppress(RegressError, OSError):
        require_writable([path], [name for name in known_inputs if name])
        # Some inputs may still be unknown, so nothing but a JUnit file is overwritten.
        if _is_junit_or_absent(path):
            check = Check(files=(), formula=None, name=test_name)
            _write_junit(path, [check.error_result(error)])


def _is_junit_or_absent(path: str) -> bool:
    if open_descriptor(path) is not None:  # an open stream is added to, and loses nothing
        return True
    if not os.path.isfile(path):
        return not os.path.exists(path)
    with open(path, "rb") as file:
        return b"<testsuite" in file.read(200)


def _show(results: Sequence["CheckResult"], output_format: str, params: Mapping[str, Any]) -> None:
    """Print the outcomes, unless they would only repeat the error of a single check."""
    is_plain_run = output_format == "table" and not params["config"] and not params["output"]
    if is_plain_run and len(results) == 1 and results[0].error is not None:
        return
    # A closed pipe must not change the exit status, as in `regress check ... | head`.
    with suppress(output.ClosedPipeError), output.redirected(params["output"]):
        output.show(_CheckPrintout(results, params["quiet"]), output_format, params["verbatim"])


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
        return output.Page(document, wrapped=output.screen().tables_must_fit)
