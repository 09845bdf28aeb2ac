"""The options that commands share, and help that comes in groups with examples first."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import click

from regcli.cli import output
from regcli.cli.completion import complete_columns
from regcli.declaring import Declared, declared
from regcli.errors import UsageError
from regcli.options import ModelOptions, ReadOptions, RunOptions
from regcli.words.numbers import DIGITS

FORMATS = ("table", "json", "csv", "markdown", "latex")
_ELSEWHERE = {
    "--robust": "Use --se hc1, which is Stata's robust, or --se hc3.",
    "--predict": "Use --at x=5. For a file, fit with --save, and then use `regress predict`.",
    **dict.fromkeys(
        ("--assert", "--baseline", "--fail-on", "--config"), "It belongs to `regress check`."
    ),
}
Decorator = Callable[[Any], Any]


class Option(click.Option):
    section = ""


class Command(click.Command):
    def __init__(self, *args: Any, examples: Sequence[str], usage: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples, self.usage = examples, usage

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"Usage: {self.usage}\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {example}\n" for example in self.examples))
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Running"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=22)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would keep the last of two values in silence, as with two --where."""
        seen = [arg.partition("=")[0] for arg in args]
        for parameter in () if ctx.resilient_parsing else self.params:
            single = isinstance(parameter, click.Option) and not (
                parameter.multiple or parameter.is_flag
            )
            if single and sum(map(seen.count, parameter.opts)) > 1:
                hint = "Join conditions with &." if parameter.name == "where" else None
                raise UsageError(f"{parameter.opts[0]} is given twice", hint=hint)
        try:
            with output.writing():  # --help prints from here
                return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if hint := _ELSEWHERE.get(error.option_name):
                raise UsageError(f"{error.option_name} is no option here", hint=hint) from error
            raise


def section(title: str, *options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for add_option in reversed(options):
            function = add_option(function)
            function.__click_params__[-1].section = title
        return function

    return decorate


def flag(flags: str, metavar: str, text: str, **settings: Any) -> Decorator:
    """An option of the shell alone. With no metavar it is a switch."""
    if metavar in ("FILE", "MODEL"):
        settings["type"] = click.Path(readable=False)
    elif metavar == "COLUMN":
        settings["shell_complete"] = complete_columns
    settings |= {"metavar": metavar} if metavar else {"is_flag": True}
    return click.option(*flags.split(), cls=Option, help=text, **settings)


def flags_of(group: type, without: Collection[str] = ()) -> list[Decorator]:
    """The options that `regcli.options` declares for a group."""
    return [
        flag(f"{own.flag} {own.name}", own.option.metavar, own.option.help, **_settings(own))
        for own in declared(group)
        if own.name not in without
    ]


def _settings(own: Declared) -> dict[str, Any]:
    if own.option.choices:
        return {"type": click.Choice(own.option.choices, case_sensitive=False)}
    if own.kind is tuple:
        return {"multiple": True}
    return {"type": own.kind} if own.kind in (int, float) else {}


MODEL = section(
    "Model",
    flag("-y --response", "COLUMN", "The response, in place of a formula."),
    flag(
        "-x --predictor",
        "COLUMN",
        "A predictor; repeatable. Default: all other columns.",
        multiple=True,
    ),
    flag("--no-intercept", "", "With -y: fit through the origin."),
    *flags_of(ModelOptions),
)
FORMAT = (
    flag(
        "--format style",
        "FORMAT",
        "table, json, csv, markdown or latex.",
        type=click.Choice(FORMATS),
    ),
    flag("--json as_json", "", "Short for --format json."),
    flag("--verbatim", "", "In CSV, leave text that a spreadsheet would run as it is."),
)
ROUNDING = flag(
    "--digits", "N", f"Significant digits in tables. Default: {DIGITS}.", type=click.IntRange(1, 17)
)
READING = section("Reading", *flags_of(ReadOptions))
RUNNING = section("Running", *flags_of(RunOptions))
RUNNING_LOCALLY = section("Running", *flags_of(RunOptions, without=["scheduler"]))


def output_style(given: Mapping[str, Any], default: str = "table") -> str:
    if given["as_json"] and given["style"] not in (None, "json"):
        raise UsageError(f"--json and --format {given['style']} ask for different things")
    style: str = "json" if given["as_json"] else given["style"] or default
    if given.get("digits") and style in ("json", "csv"):
        raise UsageError(f"--digits has no meaning for {style.upper()}, which is never rounded")
    if given["verbatim"] and style != "csv":
        raise UsageError("--verbatim has a meaning only with --format csv")
    return style


def files_and_formulas(
    arguments: Sequence[str], given: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """An argument that holds ~ and is no existing path is a formula."""
    is_formula = ["~" in own and not _is_path(own) for own in arguments]
    formulas = [argument for argument, own in zip(arguments, is_formula, strict=True) if own]
    files = [argument for argument, own in zip(arguments, is_formula, strict=True) if not own]
    if given["response"] is None and (given["predictor"] or given["no_intercept"]):
        raise UsageError("-x and --no-intercept go with -y", hint="In a formula, write y ~ 0 + x.")
    if given["response"] is not None and formulas:
        raise UsageError("give a formula or -y, not both")
    if given["response"] is not None:
        from regcli.formula.terms import formula_from_flags

        formulas = [
            formula_from_flags(given["response"], given["predictor"], not given["no_intercept"])
        ]
    return expanded(files), formulas


def _is_path(argument: str) -> bool:
    in_home = argument.startswith(("~/", "~\\"))
    return os.path.exists(expanded([argument])[0] if in_home else argument)


def expanded(patterns: Sequence[str]) -> list[str]:
    """As a shell would, for those that leave it to the program. No match stays as it is."""
    files = []
    for pattern in patterns:
        matches = []
        if not os.path.exists(pattern) and (pattern.startswith("~") or set("*?[") & set(pattern)):
            from glob import glob

            matches = sorted(glob(os.path.expanduser(pattern)))
        files += matches or [pattern]
    return files


def refuse(given: Mapping[str, Any], names: Sequence[str], reason: str) -> None:
    """Options that cannot be combined are refused, never ignored."""
    flags = {
        parameter.name: parameter.opts[-1]
        for parameter in click.get_current_context().command.params
    }
    for name in names:
        if given.get(name) not in (None, (), False) or type(given.get(name)) is int:
            raise UsageError(f"{flags[name]} {reason}")
