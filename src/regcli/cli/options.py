"""The options that commands share, and help that comes in groups with examples first."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from regcli.cli import output
from regcli.cli.completion import complete_columns
from regcli.errors import UsageError
from regcli.options import COLLINEAR, STANDARD_ERRORS
from regcli.words.numbers import DIGITS

FORMATS = ("table", "json", "csv", "markdown", "latex")
_ELSEWHERE = {
    "--robust": "Use --se hc1, which is Stata's robust, or --se hc3.",
    **dict.fromkeys(
        ("--predict", "--at"), "Fit with --save m.json, then: regress predict m.json --at x=5"
    ),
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


def section(title: str, *options: tuple[Any, ...]) -> Decorator:
    """Each option is its flags, its metavar (None for a switch), its help, and more for click."""

    def decorate(function: Any) -> Any:
        for flags, metavar, text, *more in reversed(options):
            settings = dict(*more, metavar=metavar) if metavar else {"is_flag": True}
            function = click.option(*flags.split(), cls=Option, help=text, **settings)(function)
            function.__click_params__[-1].section = title
        return function

    return decorate


MANY, WHOLE = {"multiple": True}, {"type": int}
COLUMN = {"shell_complete": complete_columns}
PATH = {"type": click.Path(readable=False)}

COLUMN_FLAGS = (
    ("-y --response", "COLUMN", "The response, in place of a formula.", COLUMN),
    (
        "-x --predictor",
        "COLUMN",
        "A predictor; repeatable. Default: all other columns.",
        MANY | COLUMN,
    ),
    ("--no-intercept", None, "With -y: fit through the origin."),
)
MODEL = (
    ("--where", "EXPR", "Use only the rows where this holds: \"x > 0 & site != 'b'\"."),
    ("--weights", "EXPR", "Analytic weights, such as n or 1/x^2."),
    ("--by", "COLUMN", "One fit for each group; repeatable.", MANY | COLUMN),
    ("--collinear", "HOW", "drop (default), pinv or error.", {"type": click.Choice(COLLINEAR)}),
    (
        "--se",
        "KIND",
        "classical (default), hc0, hc1, hc2, hc3 or hac.",
        {"type": click.Choice(STANDARD_ERRORS, False)},
    ),
    ("--lags", "N", "For --se hac. Default: 4 (n/100)^(2/9).", WHOLE),
    ("--cluster", "COLUMN", "Clustered errors; give it twice for two-way.", MANY | COLUMN),
    ("--level", "P", "Of the intervals. Default: 0.95.", {"type": float}),
)
FORMAT = (
    (
        "--format style",
        "FORMAT",
        "table, json, csv, markdown or latex.",
        {"type": click.Choice(FORMATS)},
    ),
    ("--json as_json", None, "Short for --format json."),
    ("--verbatim", None, "In CSV, leave text that a spreadsheet would run as it is."),
)
ROUNDING = (
    "--digits",
    "N",
    f"Significant digits in tables. Default: {DIGITS}.",
    {"type": click.IntRange(1, 17)},
)
JOBS = ("--jobs", "N", "Most threads to use. Default: one a core.", WHOLE)
SCHEDULER = ("--scheduler", "ADDRESS", "Run on this Dask cluster.")

reading_options = section(
    "Reading",
    ("--sep", "CHAR", "The separator, or tab or space. Default: found."),
    ("--skip", "N", "Lines above the header. Default: found.", WHOLE),
    ("--skip-footer", "N", "Lines below the table; 0 keeps a row that looks like totals.", WHOLE),
    ("--no-header", None, "The columns have no names; call them V1, V2, ..."),
    ("--encoding", "NAME", "Such as cp1252 or utf-16. Default: UTF-8."),
    ("--na", "TEXT", "What marks a gap, in place of the usual list; repeatable.", MANY),
    ("--decimal", "MARK", "Settles whether 1,234 has a decimal mark: . or ,"),
    ("--date-format", "FORMAT", "Such as %d/%m/%Y."),
    ("--sheet", "NAME", "A workbook's sheet, by name or number."),
    ("--block-size", "BYTES", "How much text a thread parses at a time.", WHOLE),
)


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
    is_formula = ["~" in argument and not os.path.exists(argument) for argument in arguments]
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
    return files, formulas


def refuse(given: Mapping[str, Any], names: Sequence[str], reason: str) -> None:
    """Options that cannot be combined are refused, never ignored."""
    flags = {
        parameter.name: parameter.opts[-1]
        for parameter in click.get_current_context().command.params
    }
    for name in names:
        if given.get(name) not in (None, (), False) or type(given.get(name)) is int:
            raise UsageError(f"{flags[name]} {reason}")
