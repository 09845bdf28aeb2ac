"""How the commands declare their options to click, and how a shell completes them.

Most options are declared in `regcli.options`, and `flags_of` makes click options of them. Those
that exist only in the shell are declared with `flag`. The options that several commands share are
at the end of this module.
"""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import click

from regcli.cli import output
from regcli.cli.arguments import refuse_wrong_dashes
from regcli.declarations import DeclaredOption, build_options, declared_options
from regcli.declarations import Option as Declaration
from regcli.errors import RegressError, UsageError, join_words
from regcli.formula.syntax import quote_name, quote_text
from regcli.options import ReadOptions, RunOptions
from regcli.rounding import DIGITS, MOST_DIGITS
from regcli.urls import refuse_credentials

_Decorator = Callable[[Any], Any]
_Spellings = Sequence[str]  # the ways to write one column in a completion, the preferred one first

_FORMATS = ("table", "json", "csv", "parquet", "markdown", "latex", "html")
_FORMAT_BY_EXTENSION = {
    "json": "json",
    "csv": "csv",
    "parquet": "parquet",
    "html": "html",
    "docx": "docx",
    "txt": "table",
    "md": "markdown",
    "tex": "latex",
    "htm": "html",
}
# These promise a kind of file that --output cannot write, so they are refused even with --format.
_UNSUPPORTED_EXTENSIONS = ("doc", "xls", "xlsx", "pdf", "png", "svg")

_JOIN_CONDITIONS = 'Join the conditions with &, each in parentheses: "(a > 0) & (b > 0 | c > 0)"'

_NEEDS_NO_QUOTES = re.compile(r"[\w.]+")
# One character of a word in bash, or a stretch of the word in quotes that are closed.
_BASH_WORD_PART = r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")"""
_BASH_WORD = re.compile(rf"""(?=\S){_BASH_WORD_PART}*(?:['"].*)?""")  # a quote may still be open
_SPECIAL_IN_SINGLE_QUOTES = "'\\"
_SPECIAL_IN_DOUBLE_QUOTES = '"\\`$!'


class Command(click.Command):
    """A command whose help has examples and sections, and whose usage errors have hints.

    The flags in `common` come first in the help, in a section of their own.
    """

    def __init__(
        self,
        *args: Any,
        examples: Sequence[str],
        usage: str,
        common: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        self.usage = usage
        self.common = common

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"Usage: {self.usage}\n")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {example}\n")
        for title, options in self._sections(ctx).items():
            records = [option.get_help_record(ctx) for option in options]
            with formatter.section(title):
                formatter.write_dl([record for record in records if record], col_max=22)

    def _sections(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """Group the options by the titles of their sections in the help."""
        options = {
            parameter.opts[-1]: parameter
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option)
        }
        sections = {}
        if self.common:
            sections["Common"] = [options.pop(name) for name in self.common]
        for option in options.values():
            title = getattr(option, "section", "Running")  # click's --help has no section
            sections.setdefault(title, []).append(option)
        return sections

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_completing = ctx.resilient_parsing
        if not is_completing:
            for word in args:  # This comes first, because the other errors repeat the words.
                refuse_credentials(word)
            refuse_wrong_dashes(args)
            self._refuse_repeated_options(args)
        typed_words = list(args)  # click empties the list as it parses
        try:
            with output.translating_write_errors():  # --help prints from here
                return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            from regcli.cli.unknown_options import unknown_option_error

            raise unknown_option_error(error.option_name, typed_words, ctx) from error

    def _refuse_repeated_options(self, args: Sequence[str]) -> None:
        """Refuse two values for an option that takes one. click would silently keep the last."""
        typed_flags = [arg.partition("=")[0] for arg in args]
        for option in self.params:
            if not isinstance(option, click.Option) or option.multiple or option.is_flag:
                continue
            if sum(typed_flags.count(name) for name in option.opts) > 1:
                hints = {"where": _JOIN_CONDITIONS, "get": "For several values, use --json."}
                hint = hints.get(option.name or "")
                raise UsageError(f"{option.opts[0]} can be given only once.", hint=hint)


# Declaring options


class _Option(click.Option):
    """An option that knows the title of its section in the help."""

    section = ""

    def get_help_extra(self, ctx: click.Context) -> "click.types.OptionHelpExtra":
        """Leave out click's additions, such as [1<=x<=17]. The help says the same in words."""
        return {}


class _Choice(click.Choice[str]):
    """A choice whose error for a wrong value suggests the nearest right one."""

    def __init__(self, declaration: DeclaredOption) -> None:
        super().__init__(declaration.details.choices, case_sensitive=False)
        self._declaration = declaration

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> Any:
        if ctx and ctx.resilient_parsing:
            return value
        return self._declaration.checked(value)


def section(title: str, *options: _Decorator) -> _Decorator:
    """Return a decorator that adds options to a command, under one title in its help."""

    def decorate(function: Any) -> Any:
        for add_option in reversed(options):  # as stacked decorators would be applied
            function = add_option(function)
            function.__click_params__[-1].section = title
        return function

    return decorate


def flag(names: str, metavar: str, help_text: str, **settings: Any) -> _Decorator:
    """Return a decorator that adds one option. With an empty metavar, the option is a switch.

    `names` has the flags, and optionally the key in `params`, separated by spaces.
    """
    if not metavar:
        settings["is_flag"] = True
    else:
        settings["metavar"] = metavar
    if metavar in ("FILE", "MODEL"):
        settings["type"] = click.Path(readable=False)
    elif metavar == "COLUMN":
        settings["shell_complete"] = _complete_columns
    return click.option(*names.split(), cls=_Option, help=help_text, **settings)


def flags_of(
    group: type, without: Collection[str] = (), repeatable: Collection[str] = ()
) -> list[_Decorator]:
    """Return a decorator for each option of a group in `regcli.options`.

    `without` names options to leave out, and `repeatable` options that may be given several times
    although the group holds one value.
    """
    decorators = []
    for field in declared_options(group):
        if field.name in without:
            continue
        settings: dict[str, Any] = {}
        if field.details.choices:
            settings["type"] = _Choice(field)
        elif field.kind in (int, float):
            settings["type"] = field.kind
        if field.kind is tuple or field.name in repeatable:
            settings["multiple"] = True
        names = f"{field.flag} {field.name}"
        decorators.append(flag(names, field.details.metavar, field.details.help, **settings))
    return decorators


# Checking options


def choose_format(params: Mapping[str, Any], default: str = "table") -> str:
    """Return the output format that --format, --json or the extension of --output asks for."""
    path = params["output"]
    extension = os.path.splitext(path or "")[1].removeprefix(".").lower()

    requests: dict[str, str] = {}  # the formats, keyed by the words that ask for them
    if params["format"]:
        requests[f"--format {params['format']}"] = params["format"]
    if params["as_json"]:
        requests["--json"] = "json"
    if extension in _FORMAT_BY_EXTENSION:
        requests[path] = _FORMAT_BY_EXTENSION[extension]

    if len(set(requests.values())) > 1:
        raise UsageError(f"{join_words(list(requests))} ask for different formats. Choose one.")
    if path is not None and (extension in _UNSUPPORTED_EXTENSIONS or not requests):
        endings = [f".{known}" for known in _FORMAT_BY_EXTENSION]
        raise UsageError(
            f"The file of --output must end in {join_words(endings, len(endings), 'or')}.",
            hint="To save a plot, use --plot-file. To write text under another name, add --format.",
        )

    chosen = next(iter(requests.values()), default)
    if params.get("digits") and chosen in output.DATA_FORMATS:
        name = output.DATA_FORMATS[chosen]
        raise UsageError(f"--digits cannot be used with {name}, which is never rounded.")
    if chosen == "parquet" and path is None and output.on_terminal():
        raise UsageError(
            "Parquet is a binary format, so it cannot be shown in a terminal.",
            hint="Write it to a file, as in -o results.parquet",
        )
    if params["verbatim"] and chosen != "csv":
        raise UsageError("--verbatim can be used only with --format csv.")
    return chosen


def refuse_options(params: Mapping[str, Any], names: Sequence[str], reason: str) -> None:
    """Raise a usage error, with `reason` after the flag, if any of the named options is given.

    An option that cannot take effect is always refused, and never ignored.
    """
    command = click.get_current_context().command
    flag_by_name = {parameter.name: parameter.opts[-1] for parameter in command.params}
    for name in names:
        value = params.get(name)
        if value is not None and value is not False and value != ():  # zero counts as given
            raise UsageError(f"{flag_by_name[name]} {reason}")


# Completion. Column names come from a file that may be untrusted, so a completion must never
# insert text that the shell would run.


def complete_arguments(
    ctx: click.Context, parameter: click.Parameter, incomplete: str
) -> list[Any]:
    """Complete an argument with a column of the file that is named before it, or else as a file."""
    from click.shell_completion import CompletionItem

    completions = []
    may_be_path = "/" in incomplete and "~" not in incomplete
    if ctx.command.name == "describe":
        completions = _complete_columns(ctx, parameter, incomplete)
    elif not may_be_path:
        completions = _complete_formula(ctx, incomplete)
    return completions or [CompletionItem(incomplete, type="file")]


def _complete_columns(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    """Complete a word that is the name of a column."""
    candidates = [[name] for name in _columns_starting_with(ctx, incomplete)]
    return _completions(incomplete, incomplete, candidates)


def _complete_formula(ctx: click.Context, incomplete: str) -> list[str]:
    """Complete the name of the column that an unfinished formula ends in."""
    prefix = re.split(r"[~+\-*/:|( ]", incomplete)[-1]
    candidates = [
        [quote_name(name), f"Q({quote_text(name)})"] for name in _columns_starting_with(ctx, prefix)
    ]
    return _completions(incomplete, prefix, candidates)


def _columns_starting_with(ctx: click.Context, prefix: str) -> list[str]:
    """Return the matching columns of the first file on the command line, whatever their case."""
    arguments = ctx.params.get("arguments") or ()
    files = [word for word in (*arguments, *ctx.args) if os.path.isfile(word)]
    if not files:
        return []
    from regcli.sources.opening import column_names_of

    try:
        names = column_names_of(files[0], build_options(ReadOptions, ctx.params))
    except RegressError:
        return []
    # The shell shows the names as they are, so those with control codes are left out.
    printable = [name for name in names if name.isprintable()]
    return [name for name in printable if name.casefold().startswith(prefix.casefold())]


def _completions(word: str, prefix: str, candidates: Sequence[_Spellings]) -> list[str]:
    """Return `word` with its final `prefix` replaced by each candidate, quoted for the shell.

    zsh and fish quote what they insert. bash and PowerShell insert it as it is.
    """
    shell = os.environ.get("_REGRESS_COMPLETE", "").removesuffix("_complete")
    if shell == "bash":
        return _bash_completions(prefix, candidates)
    before = word.removesuffix(prefix)
    words = [before + candidate[0] for candidate in candidates]
    if shell == "powershell":
        return [_quote_for_powershell(word) for word in words]
    return words


def _quote_for_powershell(word: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(word):
        return word
    # PowerShell takes curly single quotes for plain ones, so they are doubled too.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def _bash_completions(prefix: str, candidates: Sequence[_Spellings]) -> list[str]:
    """Return the completions for bash.

    bash replaces the whole word as it was typed or, if a quote is still open, what follows it.
    """
    typed = _current_bash_word()
    from_open_quote = re.sub(f"^{_BASH_WORD_PART}*", "", typed, count=1)
    open_quote = from_open_quote[:1]
    replaced = from_open_quote[1:] if open_quote else typed
    # click's script drops backslashes, so none can be used to quote, or be given back.
    if "\\" in replaced or not replaced.endswith(prefix):
        return []

    before = replaced.removesuffix(prefix)
    spellings = [_safe_bash_spelling(candidate, open_quote) for candidate in candidates]
    return [before + spelling for spelling in spellings if spelling]


def _current_bash_word() -> str:
    """Return the word under the cursor as it was typed, with its quotes."""
    line = os.environ["COMP_WORDS"]
    # click's script puts each word on a line of its own.
    words = line.split("\n") if "\n" in line else _BASH_WORD.findall(line)
    index = int(os.environ["COMP_CWORD"])
    return words[index] if index < len(words) else ""


def _safe_bash_spelling(candidate: _Spellings, open_quote: str) -> str | None:
    """Return text that bash will read literally as the candidate, or None if there is none."""
    if open_quote:
        unsafe = _SPECIAL_IN_SINGLE_QUOTES if open_quote == "'" else _SPECIAL_IN_DOUBLE_QUOTES
        for spelling in candidate:
            if set(spelling).isdisjoint(unsafe):
                return spelling
        return None

    spelling = candidate[0]
    if "\\" in spelling:
        return None
    if _NEEDS_NO_QUOTES.fullmatch(spelling):
        return spelling
    return shlex.quote(spelling)


# The options that commands share

NAMED_COLUMNS = (
    flag("-y --response", "COLUMN", "Name the response column, instead of writing a formula."),
    flag(
        "-x --predictor",
        "COLUMN",
        "Name a predictor, with -y. Repeatable. Default: all other columns.",
        multiple=True,
    ),
    flag("--no-intercept", "", "Fit without an intercept. Requires -y."),
)
_FORMAT_CHOICE = _Choice(DeclaredOption("format", "--format", str, Declaration("", "", _FORMATS)))
FORMAT = (
    flag(
        "--format",
        "FORMAT",
        f"Choose the output format: {join_words(_FORMATS, len(_FORMATS), last='or')}.",
        type=_FORMAT_CHOICE,
    ),
    flag(
        "-o --output",
        "FILE",
        "Write the results to a file. Its extension chooses the format: .txt, .csv, .json, "
        ".parquet, .md, .tex, .html or .docx (Word).",
    ),
    flag("--json as_json", "", "Print JSON. This is short for --format json."),
    flag(
        "--verbatim",
        "",
        "In CSV output, do not escape text that a spreadsheet would run as a formula, such as =A1.",
    ),
)
ROUNDING = flag(
    "--digits",
    "N",
    f"Show N significant digits in tables, up to {MOST_DIGITS}. Default: {DIGITS}.",
    type=click.IntRange(1, MOST_DIGITS),
)
READING = section("Reading", *flags_of(ReadOptions))
RUNNING = section("Running", *flags_of(RunOptions))
RUNNING_LOCALLY = section("Running", *flags_of(RunOptions, without=["scheduler"]))
