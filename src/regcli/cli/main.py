"""The `regress` command: it chooses a subcommand, and turns any failure into an exit status."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from regcli.cli import output
from regcli.cli.arguments import COMMANDS, remember_typed_words
from regcli.errors import DataError, RegressError, UsageError
from regcli.version import __version__

_INTERRUPTED = 130  # the status that shells report for Ctrl-C
_FIRST_SCREEN = """\
regress fits regression models to a CSV, Excel, Parquet or Stata file, or stdin.

Usage: regress FILE "RESPONSE ~ PREDICTORS" [OPTIONS]

The ~ means "is modelled by", so "y ~ a + b" predicts column y from a and b.

Examples:
  regress data.csv "Weight ~ Height"                    linear regression
  regress data.csv "Weight ~ Height" --plot --explain   plot and interpretation
  regress data.csv "y ~ x + group" --diagnose           tests of the assumptions
  regress data.csv "y ~ x + group" --se hc1             robust standard errors
  regress data.csv "bought ~ price" --family logit      logistic regression
  regress data.csv "y ~ x" "y ~ x + z" -o table.docx    table for a paper

More help:
  regress data.csv          List the file's columns, and suggest a command.
  regress describe FILE     Show summary statistics and correlations.
  regress predict --help    Predict new rows from a saved model.
  regress check --help      Test the data or a fit in a pipeline or CI.
  regress --help            List all options, and the syntax of formulas."""


def main(arguments: list[str] | None = None) -> int:
    """Run `regress` with some arguments, or with the process's, and return the exit status."""
    try:
        # On Windows, click would expand the * of a formula. `expand_patterns` expands only files.
        status = regress.main(
            arguments, "regress", standalone_mode=False, windows_expand_args=False
        )
        with suppress(output.ClosedPipeError):
            output.flush()
        return status or 0
    except output.ClosedPipeError:
        return 0
    except (KeyboardInterrupt, click.Abort):
        return _INTERRUPTED
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        return error.exit_code
    except RegressError as error:
        return output.report_error(error)
    except MemoryError:
        return output.report_error(DataError("There is not enough memory to fit this model."))
    except Exception as error:
        # Python would exit with status 1, which must only ever mean that a check failed.
        if os.environ.get("REGRESS_DEBUG"):
            raise
        hint = "This is a bug in regress. Set REGRESS_DEBUG=1 to see the traceback."
        return output.report_error(DataError(f"An internal error occurred: {error!r}.", hint=hint))


class _Commands(click.Group):
    """A group that loads a command only when it is used, and whose default command is `fit`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"regcli.cli.{cmd_name}_command").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        remember_typed_words(ctx, args)
        args = _translate_help_command(args)
        is_completing = ctx.resilient_parsing
        if not is_completing:
            _show_first_screen_if_wanted(ctx, args)

        # While the first word is being completed, it may still become the name of a command.
        names_command = args[0] in (*COMMANDS, "--version") if args else is_completing
        if not names_command:
            args = ["fit", *args]
        with output.translating_write_errors():  # --version prints from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would print a blank line
            return _INTERRUPTED

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        """Complete the first word as a command, but only if no file begins in the same way."""
        commands = super().shell_complete(ctx, incomplete)
        if commands and not any(name.startswith(incomplete) for name in os.listdir()):
            return commands
        return [click.shell_completion.CompletionItem(incomplete, type="file")]


def _translate_help_command(args: list[str]) -> list[str]:
    """Read `help predict` as `predict --help`, unless there is a file named `help`."""
    if len(args) < 2 or args[0] != "help" or os.path.exists("help"):
        return args
    if args[1] in COMMANDS:
        return [args[1], "--help"]
    return ["--help"]


def _show_first_screen_if_wanted(ctx: click.Context, args: list[str]) -> None:
    """Print the short help and exit. If there are no arguments at all, that is a usage error."""
    if not args:
        with suppress(OSError):
            click.echo(_FIRST_SCREEN, err=True)
        ctx.exit(UsageError.exit_status)
    if args in (["-h"], ["help"]):
        with output.translating_write_errors():
            click.echo(_FIRST_SCREEN)
        ctx.exit(0)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="regress %(version)s")
def regress() -> None:
    """Linear regression as a shell command."""
