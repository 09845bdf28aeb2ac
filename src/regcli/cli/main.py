"""The commands of `regress`, and its exit status."""

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from regcli.cli import output
from regcli.cli.arguments import COMMANDS
from regcli.errors import DataError, RegressError, UsageError
from regcli.version import __version__

_INTERRUPTED = 130
_FIRST_SCREEN = """\
regress: linear regression from a CSV, Excel, Parquet or Stata file, or a pipe.

Usage: regress FILE "RESPONSE ~ PREDICTORS" [OPTIONS]

Examples:
  regress data.csv "Weight ~ Height"                     fit a line
  regress data.csv "Weight ~ Height" --plot --explain    see it, and read it
  regress data.csv "y ~ x + x^2 + group" --diagnose      check the assumptions
  regress data.csv "bought ~ price" --family logit       model a yes or no
  regress data.csv "y ~ x" "y ~ x + z" -o table.docx     make a paper's table

Where to go next:
  regress data.csv          the file's columns, and a command to try
  regress describe FILE     what each column holds
  regress predict --help    apply a saved model to new rows
  regress check --help      fail a pipeline when the data goes wrong
  regress --help            every option, the common ones first"""


class _Commands(click.Group):
    """Loads a command only when it runs. Without a command's name, the command is `fit`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"regcli.cli.{cmd_name}_command").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = list(args)
        if args[:1] == ["help"] and len(args) > 1 and not os.path.exists("help"):
            args = [*(arg for arg in args[1:2] if arg in COMMANDS), "--help"]
        if args in ([], ["-h"], ["help"]) and not ctx.resilient_parsing:
            with output.writing() if args else suppress(OSError):
                click.echo(_FIRST_SCREEN, err=not args)
            ctx.exit(0 if args else UsageError.exit_status)
        named = args[0] in (*COMMANDS, "--version") if args else ctx.resilient_parsing
        with output.writing():  # --version prints from here
            return super().parse_args(ctx, args if named else ["fit", *args])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would print a line
            return _INTERRUPTED

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        named = super().shell_complete(ctx, incomplete)
        if named and not any(name.startswith(incomplete) for name in os.listdir()):
            return named
        return [click.shell_completion.CompletionItem(incomplete, type="file")]


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="regress %(version)s")
def regress() -> None:
    """Linear regression as a shell command."""


def main(arguments: list[str] | None = None) -> int:
    try:
        # click would expand the * of a formula on Windows. `arguments.expanded` does only files.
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
        return output.report_error(DataError("there is not enough memory for this model"))
    except Exception as error:  # status 1 means a failed check, so not even a bug may give it
        if os.environ.get("REGRESS_DEBUG"):
            raise
        hint = "This is a bug in regress. Set REGRESS_DEBUG=1 to see where."
        return output.report_error(DataError(f"internal error: {error!r}", hint=hint))
