"""Shell completion that knows a file's column names."""

import os
import re
from typing import Any

import click

from regcli.errors import RegressError

_PLAIN = re.compile(r"[\w.]+")
_CLOSED = r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")"""  # a character, or a quoted stretch
_TYPED_WORD = re.compile(rf"""(?=\S){_CLOSED}*(?:['"].*)?""")


def complete_columns(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    return _offered(incomplete, incomplete, [[name] for name in _starting(ctx, incomplete)])


def complete_arguments(
    ctx: click.Context, parameter: click.Parameter, incomplete: str
) -> list[Any]:
    """After a file: the name that a formula, or a list of columns, has reached. Otherwise files."""
    from click.shell_completion import CompletionItem

    from regcli.formula.tokens import quote_name, quote_text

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
    from regcli.declaring import pick
    from regcli.options import ReadOptions
    from regcli.sources.opening import column_names_of

    try:
        names = column_names_of(files[0], pick(ReadOptions, ctx.params))
    except RegressError:
        return []
    # The shell's own script shows our answer as it is.
    return [name for name in names if name.isprintable()]
