"""Slips in a formula. Each is refused with the command as it was meant."""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NoReturn

from regcli.cli.arguments import expanded, is_input
from regcli.cli.options import DASHES
from regcli.cli.retyping import refuse_strays, to_try, typed
from regcli.declaring import pick
from regcli.errors import RegressError, UsageError, names_listed
from regcli.formula.tokens import quote_name
from regcli.options import ReadOptions

_SMALL_BYTES = 2**24
_TILDES = "\u223c\u02dc\uff5e\u2053\u301c\u2248"
_QUOTES = "\u201c\u201d\u201e\u2018\u2019\"'"
_FILE_NAME = (
    r"[^~=+]*(\.(csv|tsv|txt|dat|xls[xmb]?|ods|parquet|jsonl?|dta|sav|gz|zip|zst)|/[^~=+]*)"
)


def refuse_loose_formula(arguments: Sequence[str], given: Mapping[str, Any]) -> None:
    """Some arguments are neither files nor formulas. Files that are missing are left to fail."""
    home, given = os.path.expanduser("~"), {**given, "arguments": arguments}
    strays = [word for word in arguments if not is_input(word) and "~" not in word]
    refuse_strays(strays, _column_names(list(filter(is_input, arguments)), given))
    words = [
        argument
        for argument in arguments
        if argument == home or not (is_input(argument) or _is_file_name(argument))
    ]
    formulas, text = [word for word in words if "~" in word], " ".join(words)
    if home in words:
        _refuse("the shell made a folder's name of the ~, which needs quotes", words, given)
    for own in filter(_is_in_quotes, formulas):
        _refuse("the quotes around this formula are not the shell's own", [own], given)
    if not formulas and set(text) & set(_TILDES):
        _refuse("this tilde is not a plain ~", words, given)
    if not formulas and words and not re.search(r"\w", text):  # as from a variable that is not set
        refuse_no_formula(
            [argument for argument in arguments if argument not in words], given, without=words
        )
    if not formulas and words and (len(arguments) > 1 or "=" in text):
        _refuse("a formula needs a ~", words, given)
    if len(words) > len(formulas) and re.search(r"[+*:|~] | [-+*:|~]", _outline(words)):
        _refuse("a formula with spaces needs quotes", words, given)


def suggest_formula(error: UsageError, files: Sequence[str], given: Mapping[str, Any]) -> None:
    """For one that cannot be parsed: the command, if the file's own names show what was meant."""
    if error.span and error.span.text in typed() and not _parses(text := error.span.text):
        meant = _formula([text], _column_names(files, given))
        if "~" in text and _parses(meant):
            error.guidance = to_try([meant if word == text else word for word in typed()])


def _parses(formula: str) -> bool:
    from regcli.formula.sides import parse_formula
    from regcli.formula.terms import expand

    try:
        expand(parse_formula(formula), ["any other"])
    except UsageError:
        return False
    return True


def _is_in_quotes(text: str) -> bool:
    return text[0] in _QUOTES and text[-1] in _QUOTES and text[0] not in text[1:-1]


def _is_file_name(word: str) -> bool:
    """Or one without its extension."""
    return bool(
        re.fullmatch(_FILE_NAME, word, re.IGNORECASE) or glob.glob(f"{glob.escape(word)}.*")
    )


def _outline(words: Sequence[str]) -> str:
    """Only their first and last characters, which show whether they join on."""
    return " ".join(word[:1] + word[-1:] for word in words)


def refuse_no_formula(
    files: Sequence[str], given: Mapping[str, Any], without: Collection[str] = ()
) -> NoReturn:
    names = _column_names(files, given, must_open=True)
    if len(names) < 2:
        raise UsageError("there is no formula", hint='Write one in quotes: regress FILE "y ~ x"')
    response, predictor = map(quote_name, _likely_pair(files, names, given))
    command = to_try(
        [*(word for word in typed() if word not in without), f"{response} ~ {predictor}"]
    )
    raise UsageError(
        "there is no formula", hint=f"The columns are {names_listed(names)}.\n{command}"
    )


def _refuse(reason: str, words: Sequence[str], given: Mapping[str, Any]) -> NoReturn:
    files = [own for own in given["arguments"] if own not in words]
    kept = [word for word in typed() if word not in words]
    kept.insert(typed().index(words[0]), _formula(words, _column_names(files, given)))
    raise UsageError(reason, hint=to_try(kept))


def _formula(words: Sequence[str], names: Sequence[str]) -> str:
    """With a ~, and with each name as the file has it, in backticks if it needs them."""
    text = " ".join("~" if word == os.path.expanduser("~") else word for word in words)
    text = re.sub(f"[{_TILDES}]", "~", text).strip()
    text = text.strip(_QUOTES) if _is_in_quotes(text) else text
    text = re.sub(f" [{DASHES}] ", " - ", text).replace(" × ", " * ")
    by_fold = {name.casefold(): name for name in sorted(names, key=len, reverse=True)}
    known = "|".join([*(rf"(?<![\w.]){re.escape(name)}(?![\w.])" for name in by_fold), r"(?!)"])
    tokens = re.findall(rf"`[^`]*`|'[^']*'|{known}|[\w.]+|\s+|.", text, re.I)
    is_column = [token.strip("'`").casefold() in by_fold for token in tokens]
    tokens = [_as_named(token, by_fold) for token in tokens]
    for at in range(1, len(tokens) - 1) if "~" in tokens else ():
        if tokens[at].isspace() and is_column[at - 1] and is_column[at + 1]:
            tokens[at] = " + "
    if "~" not in tokens and "=" in tokens:
        tokens[tokens.index("=")] = "~"
    if "~" not in tokens:
        response, *others = (token for token in tokens if token.strip(" ,+"))
        is_list = all(re.match(r"[\w`]", own) for own in others)
        rest = " + ".join(others) if is_list else "".join(tokens[1:])
        return f"{response} ~ {rest.strip() or '.'}"
    return re.sub(r"\s*~\s*", " ~ ", "".join(tokens))


def _as_named(token: str, by_fold: Mapping[str, str]) -> str:
    name = by_fold.get(token.casefold()) or by_fold.get(token.strip("'").casefold())
    return quote_name(name) if name else token


def _column_names(
    files: Sequence[str], given: Mapping[str, Any], must_open: bool = False
) -> list[str]:
    if not files or files[0] == "-":
        return []
    from regcli.sources.opening import column_names_of

    try:
        return column_names_of(expanded(files)[0], pick(ReadOptions, given))
    except RegressError:
        if must_open:
            raise
        return []


def _likely_pair(files: Sequence[str], names: Sequence[str], given: Mapping[str, Any]) -> list[str]:
    """The last two columns of numbers, since IDs come first. A large file is not read for it."""
    from regcli.commands.describe import describe
    from regcli.execute.threads import Threads

    path = expanded(files)[0]
    if os.path.isfile(path) and os.path.getsize(path) < _SMALL_BYTES:
        with suppress(RegressError), closing(Threads()) as executor:
            columns = describe([path], (), pick(ReadOptions, given), executor)["columns"]
            numbers = [
                column["name"] for column in columns if column["kind"] == "number" and column["sd"]
            ]
            names = [*(name for name in names if name not in numbers), *numbers]
    return [names[-1], names[-2]]
