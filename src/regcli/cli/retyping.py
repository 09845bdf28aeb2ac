"""Slips outside the formula: in an option's dashes or spaces, in quotes, or in a command."""

import os
import re
from collections.abc import Callable, Collection, Sequence

import click

from regcli.cli.main import COMMANDS
from regcli.cli.options import DASHES
from regcli.errors import UsageError, nearest, shell_word

_OPENING, _CLOSING = "\u201c\u201e\u2018", "\u201d\u201c\u2019"
_IMAGES = (".png", ".svg", ".pdf")
_WITH_EQUALS = "at|as|label|max-drift|test|where"
Mend = Callable[[list[str]], list[str]]


def typed() -> list[str]:
    return list(click.get_current_context().meta["typed"])


def to_try(words: Sequence[str]) -> str:
    return "Try:\n  regress " + " ".join(map(_for_a_shell, words))


def refuse_dashes() -> None:
    """Before the options are parsed."""
    _refuse({"an option begins with two plain hyphens": lambda words: _with_hyphens(words, ())})


def refuse_strays(strays: Collection[str], columns: Collection[str]) -> None:
    """After that, for the arguments that are neither files nor formulas nor columns."""
    strays = [word for word in strays if word.casefold() not in map(str.casefold, columns)]
    mends: dict[str, Mend] = {
        "curly quotes are not the shell's own": lambda words: _requoted(words, strays),
        "NAME=VALUE has no spaces around its =": lambda words: _joined_pairs(words, strays),
        "plots are saved with --plot-file": lambda words: _to_a_file(words, strays),
        "an option begins with two plain hyphens": lambda words: _with_hyphens(words, strays),
        "a command comes first, as it is spelled": lambda words: _command_first(words, strays),
    }
    _refuse(mends)


def _refuse(mends: dict[str, Mend]) -> None:
    """With the first reason, and with all of them mended."""
    words, reasons = typed(), []
    for reason, mend in mends.items():
        before, words = words, mend(words)
        reasons += [reason] if words != before else []
    if reasons:
        raise UsageError(reasons[0], hint=to_try(words))


def _with_hyphens(words: list[str], strays: Collection[str]) -> list[str]:
    context = click.get_current_context()
    options = [
        parameter
        for parameter in context.command.get_params(context)
        if isinstance(parameter, click.Option)
    ]
    takes_value = {flag: not option.is_flag for option in options for flag in option.opts}

    def mended(word: str, before: str) -> str:
        name = word.lstrip(DASHES + "-")
        known = [lead + name for lead in ("--", "-") if lead + name.split("=")[0] in takes_value]
        is_meant = name != word or (word in strays and len(word) > 1)
        is_value = takes_value.get(before) and before != "--plot"
        return known[0] if known and is_meant and not (is_value or os.path.exists(word)) else word

    return list(map(mended, words, ["", *words]))


def _requoted(words: list[str], strays: Collection[str]) -> list[str]:
    """The shell split what stood between curly quotes, and left them on."""
    if not any(word[-1:] in _CLOSING for word in strays if word):
        return words
    pattern = rf"(?<![^\0])[{_OPENING}](.*?)[{_CLOSING}](?![^\0])"
    line = "\0".join("~" if word == os.path.expanduser("~") else word for word in words)
    return re.sub(pattern, lambda found: found[1].replace("\0", " "), line).split("\0")


def _joined_pairs(words: list[str], strays: Collection[str]) -> list[str]:
    if not any(word.startswith("=") for word in strays):
        return words
    return re.sub(rf"(\0--(?:{_WITH_EQUALS})\0[^\0]+)\0=\0?", r"\1=", "\0".join(words)).split("\0")


def _to_a_file(words: list[str], strays: Collection[str]) -> list[str]:
    return [
        "--plot-file" if word == "--plot" and after in strays and after.endswith(_IMAGES) else word
        for word, after in zip(words, [*words[1:], ""], strict=True)
    ]


def _command_first(words: list[str], strays: Collection[str]) -> list[str]:
    for word in strays if len(strays) == 1 else ():
        if word in words and word.isalpha() and (near := nearest(word, COMMANDS[1:])):
            return [near[0], *(other for other in words if other != word)]
    return words


def _for_a_shell(word: str) -> str:
    """In double quotes, as the manual writes formulas, wherever those are safe."""
    is_plain = word.isprintable() and not set(word) & set('"`$!\\')
    return f'"{word}"' if is_plain and shell_word(word) != word else shell_word(word)
