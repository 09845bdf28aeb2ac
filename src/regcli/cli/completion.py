"""Shell completion that knows a file's column names."""

import os
import re
from typing import Any

import click

from regcli.errors import RegressError


def complete_columns(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    return [name for name in _columns(ctx) if name.casefold().startswith(incomplete.casefold())]


def complete_arguments(
    ctx: click.Context, parameter: click.Parameter, incomplete: str
) -> list[Any]:
    """After a file: the name that a formula, or a list of columns, has reached. Otherwise files."""
    from click.shell_completion import CompletionItem

    from regcli.formula.tokens import quote_name

    last = (
        re.split(r"[~+\-*/:|( ]", incomplete)[-1] if ctx.command.name != "describe" else incomplete
    )
    spell = str if ctx.command.name == "describe" else quote_name
    names = (
        complete_columns(ctx, parameter, last) if "/" not in incomplete or "~" in incomplete else []
    )
    found = [incomplete.removesuffix(last) + spell(name) for name in names]
    return found or [CompletionItem(incomplete, type="file")]


def _columns(ctx: click.Context) -> list[str]:
    given = [*(ctx.params.get("arguments") or ()), *ctx.args]
    files = [argument for argument in given if os.path.isfile(argument)]
    if not files:
        return []
    from regcli.options import ReadOptions, pick
    from regcli.sources.opening import Inputs

    try:
        inputs = Inputs(files[:1], (), pick(ReadOptions, ctx.params), False)
    except RegressError:
        return []
    inputs.close()
    # The shell's own script splits our answer at commas, and shows it as it is.
    return [name for name in inputs.first.header.names if name and name.isprintable()]
