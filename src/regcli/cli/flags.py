"""The options that commands share, their help, and their completion in a shell."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import click

from regcli.cli import output
from regcli.cli.arguments import DASHES
from regcli.declarations import Declared, declared
from regcli.declarations import Option as Declaration
from regcli.errors import RegressError, UsageError, join_words
from regcli.options import ReadOptions, RunOptions
from regcli.rounding import DIGITS, MOST_DIGITS

_PLAIN = re.compile(r"[\w.]+")
_CLOSED = r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")"""  # a character, or a quoted stretch
_TYPED_WORD = re.compile(rf"""(?=\S){_CLOSED}*(?:['"].*)?""")

FORMATS = ("table", "json", "csv", "markdown", "latex", "html")
_BY_EXTENSION = {
    **{name: name for name in ("json", "csv", "html", "docx")},
    "txt": "table",
    "md": "markdown",
    "tex": "latex",
    "htm": "html",
}
_NOT_WRITTEN = ("doc", "xls", "xlsx", "pdf", "png", "svg")
_ELSEWHERE = {
    "--robust": "Use --se hc1, which is Stata's robust, or --se hc3.",
    "--predict": "Use --at x=5. For a file, fit with --save, and then use `regress predict`.",
    "--logit": "Use --family logit.",
    "--fe": 'Fixed effects go in the formula: "y ~ x | firm".',
    **dict.fromkeys(
        ("--assert", "--baseline", "--fail-on", "--config"), "It belongs to `regress check`."
    ),
}
_JOIN_CONDITIONS = 'Join the conditions with &, each in parentheses: "(a > 0) & (b > 0 | c > 0)".'
Decorator = Callable[[Any], Any]


def complete_columns(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    return _offered(incomplete, incomplete, [[name] for name in _starting(ctx, incomplete)])


def complete_arguments(
    ctx: click.Context, parameter: click.Parameter, incomplete: str
) -> list[Any]:
    """After a file: the name that a formula, or a list of columns, has reached. Otherwise files."""
    from click.shell_completion import CompletionItem

    from regcli.formula.syntax import quote_name, quote_text

    found = []
    if ctx.command.name == "describe":
        found = complete_columns(ctx, parameter, incomplete)
    elif "/" not in incomplete or "~" in incomplete:
        last = re.split(r"[~+\-*/:|( ]", incomplete)[-1]
        spellings = [[quote_name(own), f"Q({quote_text(own)})"] for own in _starting(ctx, last)]
        found = _offered(incomplete, last, spellings)
    return found or [CompletionItem(incomplete, type="file")]


def _starting(ctx: click.Context, start: str) -> list[str]:
    return [name for name in _columns(ctx) if name.casefold().startswith(start.casefold())]


def _offered(word: str, start: str, spellings: list[list[str]]) -> list[str]:
    """The word with its `start` completed, by the first spelling of each name that is safe.

    zsh and fish quote what they insert. bash and PowerShell insert it as it is.
    """
    shell = os.environ.get("_REGRESS_COMPLETE", "").removesuffix("_complete")
    before = word.removesuffix(start)
    if shell == "bash":
        return _for_bash(start, spellings)
    words = [before + spelling[0] for spelling in spellings]
    if shell == "powershell":
        return [own if _PLAIN.fullmatch(own) else _powershell_quoted(own) for own in words]
    return words


def _powershell_quoted(word: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def _for_bash(start: str, spellings: list[list[str]]) -> list[str]:
    """bash replaces the word as it was typed, or what follows a quote that is still open."""
    import shlex

    line = os.environ["COMP_WORDS"]  # click's script puts a word on each line
    words = line.split("\n") if "\n" in line else _TYPED_WORD.findall(line)
    typed = [*words, ""][min(int(os.environ["COMP_CWORD"]), len(words))]
    unclosed = re.sub(f"^{_CLOSED}*", "", typed, count=1)
    quote, replaced = unclosed[:1], unclosed[1:] if unclosed else typed
    # click's script drops backslashes, so none can be used to quote, or be given back.
    if "\\" in replaced or not replaced.endswith(start):
        return []
    before = replaced.removesuffix(start)
    if not quote:
        plain = (spelling[0] for spelling in spellings if "\\" not in spelling[0])
        return [before + (name if _PLAIN.fullmatch(name) else shlex.quote(name)) for name in plain]
    special = set("'\\" if quote == "'" else '"\\`$!')
    safe = (
        next((name for name in spelling if not special & set(name)), None) for spelling in spellings
    )
    return [before + name for name in safe if name]


def _columns(ctx: click.Context) -> list[str]:
    given = [*(ctx.params.get("arguments") or ()), *ctx.args]
    files = [argument for argument in given if os.path.isfile(argument)]
    if not files:
        return []
    from regcli.declarations import pick
    from regcli.options import ReadOptions
    from regcli.sources.opening import column_names_of

    try:
        names = column_names_of(files[0], pick(ReadOptions, ctx.params))
    except RegressError:
        return []
    # The shell's own script shows our answer as it is.
    return [name for name in names if name.isprintable()]


class Option(click.Option):
    section = ""


class Command(click.Command):
    """The `common` options come first in its help."""

    def __init__(
        self,
        *args: Any,
        examples: Sequence[str],
        usage: str,
        common: Sequence[str] = (),
        **more: Any,
    ) -> None:
        super().__init__(*args, **more)
        self.examples, self.usage, self.common = examples, usage, common

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"Usage: {self.usage}\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {example}\n" for example in self.examples))
        sections: dict[str, list[tuple[str, str]]] = {}
        places = {name: place for place, name in enumerate(self.common)}
        for parameter in sorted(
            self.get_params(ctx), key=lambda p: places.get(p.opts[-1], len(places))
        ):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                title = (
                    "Common"
                    if parameter.opts[-1] in places
                    else getattr(parameter, "section", "Running")
                )
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=22)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would keep the last of two values in silence, as with two --where."""
        seen = [arg.partition("=")[0] for arg in args]
        if not ctx.resilient_parsing and any(map(_has_odd_dashes, args)):
            from regcli.cli.arguments import refuse_dashes

            refuse_dashes()
        for parameter in () if ctx.resilient_parsing else self.params:
            single = isinstance(parameter, click.Option) and not (
                parameter.multiple or parameter.is_flag
            )
            if single and sum(map(seen.count, parameter.opts)) > 1:
                hint = _JOIN_CONDITIONS if parameter.name == "where" else None
                raise UsageError(f"{parameter.opts[0]} is given twice", hint=hint)
        try:
            with output.writing():  # --help prints from here
                return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if hint := _ELSEWHERE.get(error.option_name):
                raise UsageError(f"{error.option_name} is no option here", hint=hint) from error
            raise


def _has_odd_dashes(word: str) -> bool:
    """As in -plot, or with a dash that is no hyphen."""
    return len(word) > 1 and (
        word[0] in DASHES or (word[0] == "-" and word[1:3].isalpha() and len(word) > 2)
    )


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


def flags_of(
    group: type, without: Collection[str] = (), repeatable: Collection[str] = ()
) -> list[Decorator]:
    """The options that `regcli.options` declares for a group."""
    return [
        flag(f"{own.flag} {own.name}", own.option.metavar, own.option.help, **settings)
        for own in declared(group)
        if own.name not in without
        for settings in [_settings(own) | ({"multiple": True} if own.name in repeatable else {})]
    ]


class _Choice(click.Choice[str]):
    """A wrong one gets our own error, with a suggestion."""

    def __init__(self, declared: Declared) -> None:
        super().__init__(declared.option.choices, case_sensitive=False)
        self._declared = declared

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> Any:
        return value if ctx and ctx.resilient_parsing else self._declared.checked(value)


def _settings(own: Declared) -> dict[str, Any]:
    if own.option.choices:
        return {"type": _Choice(own)}
    if own.kind is tuple:
        return {"multiple": True}
    return {"type": own.kind} if own.kind in (int, float) else {}


NAMED_COLUMNS = (
    flag("-y --response", "COLUMN", "The response, in place of a formula."),
    flag(
        "-x --predictor",
        "COLUMN",
        "A predictor; repeatable. Default: all other columns.",
        multiple=True,
    ),
    flag("--no-intercept", "", "With -y: fit through the origin."),
)
_FORMAT = Declared("form", "--format", str, Declaration("", "", FORMATS, aliases=_BY_EXTENSION))
FORMAT = (
    flag("--format form", "FORMAT", f"{join_words(FORMATS, last='or')}.", type=_Choice(_FORMAT)),
    flag("-o --output", "FILE", "Write it there, as its extension says; .docx is Word."),
    flag("--json as_json", "", "Short for --format json."),
    flag("--verbatim", "", "In CSV, leave text that a spreadsheet would run as it is."),
)
ROUNDING = flag(
    "--digits",
    "N",
    f"Significant digits in tables. Default: {DIGITS}.",
    type=click.IntRange(1, MOST_DIGITS),
)
READING = section("Reading", *flags_of(ReadOptions))
RUNNING = section("Running", *flags_of(RunOptions))
RUNNING_LOCALLY = section("Running", *flags_of(RunOptions, without=["scheduler"]))


def output_form(given: Mapping[str, Any], default: str = "table") -> str:
    """The format, by --format, --json or the extension of --output."""
    path = given["output"]
    extension = os.path.splitext(path or "")[1][1:].lower()
    ways = {
        f"--format {given['form']}": given["form"],
        "--json": "json" if given["as_json"] else None,
    }
    ways = {way: own for way, own in (ways | {path: _BY_EXTENSION.get(extension)}).items() if own}
    if len(set(ways.values())) > 1:
        raise UsageError(f"{join_words(list(ways))} ask for different formats")
    if path is not None and (extension in _NOT_WRITTEN or not ways):
        known = join_words([f".{own}" for own in _BY_EXTENSION], len(_BY_EXTENSION), "or")
        hint = "Plots go to --plot-file. For a name without one of these, add --format."
        raise UsageError(f"--output takes a name that ends in {known}", hint=hint)
    form: str = next(iter(ways.values()), default)
    if given.get("digits") and form in ("json", "csv"):
        raise UsageError(f"--digits has no meaning for {form.upper()}, which is never rounded")
    if given["verbatim"] and form != "csv":
        raise UsageError("--verbatim has a meaning only with --format csv")
    return form


def refuse(given: Mapping[str, Any], names: Sequence[str], reason: str) -> None:
    """Options that cannot be combined are refused, never ignored."""
    flags = {
        parameter.name: parameter.opts[-1]
        for parameter in click.get_current_context().command.params
    }
    for name in names:
        value = given.get(name)
        if value is not None and value is not False and value != ():
            raise UsageError(f"{flags[name]} {reason}")
