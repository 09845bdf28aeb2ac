"""Which arguments are files and which are formulas, and the command that a mistyped one meant."""

import glob
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NoReturn

import click

from regcli.declarations import pick
from regcli.errors import RegressError, UsageError, names_listed, nearest
from regcli.formula.syntax import quote_name
from regcli.hints import shell_word
from regcli.options import ReadOptions

COMMANDS = ("fit", "predict", "check", "describe")
DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"  # that slides and word processors make of - and --

_OPENING, _CLOSING = "\u201c\u201e\u2018", "\u201d\u201c\u2019"
_IMAGES = (".png", ".svg", ".pdf")
_WITH_EQUALS = "at|as|label|max-drift|test|where"
Mend = Callable[[list[str]], list[str]]

_SMALL_BYTES = 2**24
_TILDES = "\u223c\u02dc\uff5e\u2053\u301c\u2248"
_QUOTES = "\u201c\u201d\u201e\u2018\u2019\"'"
_FILE_NAME = (
    r"[^~=+]*(\.(csv|tsv|txt|dat|xls[xmb]?|ods|parquet|jsonl?|dta|sav|gz|zip|zst)|/[^~=+]*)"
)


def files_and_formulas(
    arguments: Sequence[str], given: Mapping[str, Any], loose: bool = True
) -> tuple[list[str], list[str]]:
    """An argument that holds ~ and is no existing path is a formula.

    With `loose`, other words that are no files may be parts of one.
    """
    is_formula = ["~" in argument and not _is_path(argument) for argument in arguments]
    formulas = [argument for argument, own in zip(arguments, is_formula, strict=True) if own]
    files = [argument for argument, own in zip(arguments, is_formula, strict=True) if not own]
    is_odd = not all(map(is_input, files)) or any(
        not formula[0].isascii() or formula[0] in "\"'" for formula in formulas
    )
    if loose and is_odd and given["response"] is None:
        refuse_loose_formula(arguments, given)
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


def is_input(argument: str) -> bool:
    """The home folder is what a shell makes of a ~ outside quotes."""
    is_home = argument == os.path.expanduser("~")
    return argument == "-" or (os.path.exists(expanded([argument])[0]) and not is_home)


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
        _refuse_with_formula(
            "the shell made a folder's name of the ~, which needs quotes", words, given
        )
    for own in filter(_is_in_quotes, formulas):
        _refuse_with_formula("the quotes around this formula are not the shell's own", [own], given)
    if not formulas and set(text) & set(_TILDES):
        _refuse_with_formula("this tilde is not a plain ~", words, given)
    if not formulas and words and not re.search(r"\w", text):  # as from a variable that is not set
        refuse_no_formula(
            [argument for argument in arguments if argument not in words], given, without=words
        )
    if not formulas and words and (len(arguments) > 1 or "=" in text):
        _refuse_with_formula("a formula needs a ~", words, given)
    if len(words) > len(formulas) and re.search(r"[+*:|~] | [-+*:|~]", _outline(words)):
        _refuse_with_formula("a formula with spaces needs quotes", words, given)


def suggest_formula(error: UsageError, files: Sequence[str], given: Mapping[str, Any]) -> None:
    """For one that cannot be parsed: the command, if the file's own names show what was meant."""
    if error.span and error.span.text in typed() and not _parses(text := error.span.text):
        meant = _formula([text], _column_names(files, given))
        if "~" in text and _parses(meant):
            error.guidance = to_try([meant if word == text else word for word in typed()])


def _parses(formula: str) -> bool:
    from regcli.formula.parser import parse_formula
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


def _refuse_with_formula(reason: str, words: Sequence[str], given: Mapping[str, Any]) -> NoReturn:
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
