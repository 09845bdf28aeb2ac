"""Which arguments are files and which are formulas, and what a mistyped command was meant to be.

`files_and_formulas` is the entry point. Most of the module handles the mistakes of a first attempt,
such as a formula without quotes, or the curly quotes and dashes of a command copied from a slide.
Such a command is refused, never guessed at, and the error offers a corrected command to paste.
"""

import glob
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any, NoReturn

import click

from regcli.declarations import build_options
from regcli.errors import RegressError, UsageError, names_listed, nearest, quoted
from regcli.formula.syntax import quote_name
from regcli.hints import shell_word
from regcli.options import ReadOptions
from regcli.urls import is_url

COMMANDS = ("fit", "predict", "check", "describe")

# The characters that slides and word processors put in place of -, --, ~ and quotes.
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_TILDES = "\u223c\u02dc\uff5e\u2053\u301c\u2248"
_OPENING_QUOTES = "\u201c\u201e\u2018"
_CLOSING_QUOTES = "\u201d\u201c\u2019"
_ALL_QUOTES = "\u201c\u201d\u201e\u2018\u2019\"'"

_IMAGE_EXTENSIONS = (".png", ".svg", ".pdf")
_OPTIONS_WITH_EQUALS = "at|as|label|max-drift|test|where"  # their values may contain an =
# A word without the operators of a formula, which has a data file's extension or a slash.
_FILE_NAME = (
    r"[^~=+]*(\.(csv|tsv|txt|dat|xls[xmb]?|ods|parquet|jsonl?|dta|sav|gz|zip|zst)|/[^~=+]*)"
)
_SMALL_FILE_BYTES = 2**24  # a larger file is not read just to suggest a formula
_NO_FORMULA = "The command has no formula."
_WRONG_DASHES = "The name of an option must begin with two ordinary hyphens (--)."

# A fix takes the words of a command and its stray words, and returns the corrected words. A stray
# word is an argument that is neither a file, nor a formula, nor the name of a column.
_Fix = Callable[[list[str], Sequence[str]], list[str]]


def files_and_formulas(
    arguments: Sequence[str], params: Mapping[str, Any], expects_formula: bool = True
) -> tuple[list[str], list[str]]:
    """Split the arguments into files and formulas. With -y, the formula is built from the options.

    If `expects_formula` is set, arguments that are not files are examined as the parts of a
    mistyped formula.
    """
    files = []
    formulas = []
    for argument in arguments:
        if _is_formula(argument):
            formulas.append(argument)
        else:
            files.append(argument)

    if params["response"] is not None:
        if formulas:
            raise UsageError("The command has both a formula and -y. Use only one of them.")
        _refuse_value_after_switch(files)
        return expand_patterns(files), [_formula_from_options(params)]

    if expects_formula and _may_be_mistyped(files, formulas):
        _refuse_mistyped_arguments(arguments, params)
    if params["predictor"] or params["no_intercept"]:
        flag = "-x" if params["predictor"] else "--no-intercept"
        raise UsageError(
            f"{flag} can be used only with -y, which replaces the formula.",
            hint='Put the predictors in the formula. For no intercept, write: "y ~ 0 + x"',
        )
    return expand_patterns(files), formulas


def expand_patterns(patterns: Sequence[str]) -> list[str]:
    """Expand wildcards and a leading ~, which some shells leave to the program.

    A pattern that matches nothing stays as it is.
    """
    files = []
    for pattern in patterns:
        if is_url(pattern):
            from regcli.sources.object_storage import expand_pattern

            files += expand_pattern(pattern)
            continue
        has_wildcard = pattern.startswith("~") or any(mark in pattern for mark in "*?[")
        matches = []
        if has_wildcard and not os.path.exists(pattern):
            matches = sorted(glob.glob(os.path.expanduser(pattern)))
        files += matches or [pattern]
    return files


def _is_formula(argument: str) -> bool:
    """Return whether an argument contains a ~ and is neither a URL nor an existing path."""
    if "~" not in argument or is_url(argument):
        return False
    path = argument
    if argument.startswith(("~/", "~\\")):
        path = expand_patterns([argument])[0]
    return not os.path.exists(path)


def _is_input(argument: str) -> bool:
    """Return whether an argument is standard input, a URL, or an existing file or folder."""
    if argument == "-" or is_url(argument):
        return True
    return not _is_expanded_tilde(argument) and os.path.exists(expand_patterns([argument])[0])


def _is_expanded_tilde(word: str) -> bool:
    """Return whether a word is the home folder, which a shell makes of a ~ outside quotes."""
    return word == os.path.expanduser("~")


def _restore_tildes(words: Sequence[str]) -> list[str]:
    return ["~" if _is_expanded_tilde(word) else word for word in words]


def _formula_from_options(params: Mapping[str, Any]) -> str:
    from regcli.formula.terms import formula_from_flags

    has_intercept = not params["no_intercept"]
    return formula_from_flags(params["response"], params["predictor"], has_intercept)


def _may_be_mistyped(files: Sequence[str], formulas: Sequence[str]) -> bool:
    """Return whether some file does not exist, or some formula may begin with a quote."""
    if not all(_is_input(file) for file in files):
        return True
    return any(formula[0] in "\"'" or not formula[0].isascii() for formula in formulas)


# Offering a corrected command


def remember_typed_words(ctx: click.Context, args: Sequence[str]) -> None:
    """Keep the command as it was typed, so that an error can offer a corrected copy."""
    ctx.meta["typed"] = list(args)


def _typed_words() -> list[str]:
    return list(click.get_current_context().meta["typed"])


def _try_hint(words: Sequence[str]) -> str:
    return "Try:\n  regress " + " ".join(map(_quote_for_shell, words))


def _quote_for_shell(word: str) -> str:
    """Quote a word if it needs it. Double quotes are preferred, since the manual uses them."""
    escaped = shell_word(word)
    is_safe_in_double_quotes = word.isprintable() and set(word).isdisjoint('"`$!\\')
    if escaped != word and is_safe_in_double_quotes:
        return f'"{word}"'
    return escaped


# Mistyped options and commands


def refuse_wrong_dashes(args: Sequence[str]) -> None:
    """Refuse an option such as -plot, or one with a dash that is not a hyphen.

    This runs before the options are parsed, since click would read -plot as -p -l -o -t.
    """
    if any(_has_wrong_dashes(word) for word in args):
        _refuse_if_fixable({_WRONG_DASHES: _fix_hyphens}, strays=())


def _has_wrong_dashes(word: str) -> bool:
    if len(word) > 1 and word[0] in _DASHES:
        return True
    return len(word) > 2 and word[0] == "-" and word[1:3].isalpha()


def _refuse_stray_words(arguments: Sequence[str], params: Mapping[str, Any]) -> None:
    """Refuse the command if one of the known mistakes explains its stray words."""
    inputs = [word for word in arguments if _is_input(word)]
    columns = {name.casefold() for name in _column_names_if_readable(inputs, params)}
    strays = [
        word
        for word in arguments
        if word not in inputs and "~" not in word and word.casefold() not in columns
    ]
    fixes: dict[str, _Fix] = {
        "The command contains curly quotes. Use straight quotes.": _fix_curly_quotes,
        "Write NAME=VALUE without spaces around the = sign.": _fix_spaces_around_equals,
        "--plot takes a kind of plot. To save a plot, use --plot-file.": _fix_plot_to_file,
        _WRONG_DASHES: _fix_hyphens,
        "The name of a command must come first and be spelled exactly.": _fix_command_name,
    }
    _refuse_if_fixable(fixes, strays)


def _refuse_value_after_switch(files: Sequence[str]) -> None:
    """Refuse a word such as the `best` of `--select best`, which click has taken for a file."""
    strays = [word for word in files if _may_be_part_of_formula(word)]
    if len(strays) != 1:
        return
    words = _typed_words()
    options = _options_of_current_command()
    for index, (flag, word) in enumerate(pairwise(words), 1):
        if word != strays[0] or flag not in options or not options[flag].is_flag:
            continue
        # A first argument is more likely to be a file that is missing, as in `--json data "y ~ x"`.
        if not any(earlier in files or "~" in earlier for earlier in words[:index]):
            return
        corrected = words[:index] + words[index + 1 :]
        raise UsageError(
            f"{flag} takes no value, so remove {quoted(word)}.",
            hint=f"{flag}: {options[flag].help}\n{_try_hint(corrected)}",
        )


def _refuse_if_fixable(fixes: Mapping[str, _Fix], strays: Sequence[str]) -> None:
    """Apply the fixes, which are keyed by their reasons, and refuse the command if it changes.

    The error gives the first reason that applies, and offers the command with all the fixes.
    """
    words = _typed_words()
    reasons = []
    for reason, fix in fixes.items():
        fixed = fix(words, strays)
        if fixed != words:
            reasons.append(reason)
        words = fixed
    if reasons:
        raise UsageError(reasons[0], hint=_try_hint(words))


def _fix_hyphens(words: list[str], strays: Sequence[str]) -> list[str]:
    """Give the right hyphens to each option that has other dashes, too few, or none."""
    options = _options_of_current_command()
    fixed = []
    previous = ""
    for word in words:
        has_dashes = word.startswith((*_DASHES, "-"))
        may_be_option = has_dashes or (word in strays and len(word) > 1)
        takes_value = previous in options and not options[previous].is_flag
        is_value = takes_value and previous != "--plot"  # its value is optional
        if may_be_option and not is_value and not os.path.exists(word):
            fixed.append(_as_option(word, options))
        else:
            fixed.append(word)
        previous = word
    return fixed


def _options_of_current_command() -> dict[str, click.Option]:
    """Map each flag of the running command to its option."""
    context = click.get_current_context()
    options = {}
    for parameter in context.command.get_params(context):
        if isinstance(parameter, click.Option):
            for flag in parameter.opts:
                options[flag] = parameter
    return options


def _as_option(word: str, flags: Collection[str]) -> str:
    """Return a word with the hyphens that make it a known flag, or unchanged if none do."""
    bare = word.lstrip(_DASHES + "-")
    name, _, _ = bare.partition("=")
    for hyphens in ("--", "-"):
        if hyphens + name in flags:
            return hyphens + bare
    return word


def _fix_curly_quotes(words: list[str], strays: Sequence[str]) -> list[str]:
    """Rejoin the words between curly quotes, which the shell has split, and drop the quotes."""
    if not any(word.endswith(tuple(_CLOSING_QUOTES)) for word in strays):
        return words
    # No argument can contain NUL, so it marks the boundaries between words.
    line = "\0".join(_restore_tildes(words))
    quoted_words = rf"(?<![^\0])[{_OPENING_QUOTES}](.*?)[{_CLOSING_QUOTES}](?![^\0])"
    line = re.sub(quoted_words, lambda match: match[1].replace("\0", " "), line)
    return line.split("\0")


def _fix_spaces_around_equals(words: list[str], strays: Sequence[str]) -> list[str]:
    """Turn `--at x = 2` into `--at x=2`."""
    if not any(word.startswith("=") for word in strays):
        return words
    line = "\0".join(words)
    line = re.sub(rf"(\0--(?:{_OPTIONS_WITH_EQUALS})\0[^\0]+)\0=\0?", r"\1=", line)
    return line.split("\0")


def _fix_plot_to_file(words: list[str], strays: Sequence[str]) -> list[str]:
    """Turn `--plot fit.png` into `--plot-file fit.png`."""
    fixed = list(words)
    for index, following in enumerate(words[1:]):
        is_image = following in strays and following.endswith(_IMAGE_EXTENSIONS)
        if words[index] == "--plot" and is_image:
            fixed[index] = "--plot-file"
    return fixed


def _fix_command_name(words: list[str], strays: Sequence[str]) -> list[str]:
    """If the only stray word resembles the name of a command, put that command first."""
    if len(strays) != 1:
        return words
    stray = strays[0]
    if stray not in words or not stray.isalpha():
        return words
    commands = [command for command in COMMANDS if command != "fit"]
    if stray.casefold() not in commands and any("~" in word for word in words):
        commands = ["check"]  # The other commands take no formula.
    matches = nearest(stray, commands)
    if not matches:
        return words
    return [matches[0], *(word for word in words if word != stray)]


# Mistyped formulas


def _refuse_mistyped_arguments(arguments: Sequence[str], params: Mapping[str, Any]) -> None:
    """Refuse the command if a known mistake explains the arguments that are not files.

    An argument that only looks like a missing file is left alone, and fails when it is opened.
    """
    _refuse_stray_words(arguments, params)

    parts = [argument for argument in arguments if _may_be_part_of_formula(argument)]
    formulas = [part for part in parts if "~" in part]
    text = " ".join(parts)
    if formulas:
        _refuse_value_after_switch([word for word in arguments if word not in formulas])

    def refuse(reason: str, words: Sequence[str]) -> NoReturn:
        """Offer the command with one repaired formula in place of `words`."""
        files = [argument for argument in arguments if argument not in words]
        formula = _repair_formula(words, _column_names_if_readable(files, params))
        typed = _typed_words()
        corrected = [word for word in typed if word not in words]
        corrected.insert(typed.index(words[0]), formula)
        raise UsageError(reason, hint=_try_hint(corrected))

    if any(_is_expanded_tilde(part) for part in parts):
        refuse("The formula needs quotes, or the shell replaces ~ with your home folder.", parts)
    for formula in formulas:
        if _is_in_quotes(formula):
            refuse(
                "The formula has extra or curly quotes. Use one pair of straight quotes.", [formula]
            )

    if parts and not formulas:
        if any(tilde in text for tilde in _TILDES):
            refuse(
                "The formula contains a character that only looks like ~. Type a plain ~.", parts
            )
        if not re.search(r"\w", text):  # as from a shell variable that is not set
            files = [argument for argument in arguments if argument not in parts]
            refuse_no_formula(files, params, without=parts)
        if len(arguments) > 1 or "=" in text:
            refuse("A formula needs a ~ between the response and the predictors.", parts)

    if len(parts) > len(formulas) and _are_joined_by_operator(parts):
        refuse("A formula that contains spaces needs quotes around it.", parts)


def _may_be_part_of_formula(argument: str) -> bool:
    if _is_expanded_tilde(argument):
        return True
    return not _is_input(argument) and not _looks_like_file_name(argument)


def _looks_like_file_name(word: str) -> bool:
    """Return whether a word has the form of a file name, or is one without its extension."""
    if re.fullmatch(_FILE_NAME, word, re.IGNORECASE):
        return True
    return bool(glob.glob(f"{glob.escape(word)}.*"))


def _is_in_quotes(text: str) -> bool:
    return text[0] in _ALL_QUOTES and text[-1] in _ALL_QUOTES and text[0] not in text[1:-1]


def _are_joined_by_operator(words: Sequence[str]) -> bool:
    """Return whether an operator stands at the boundary between any two of the words."""
    first_and_last_characters = " ".join(word[:1] + word[-1:] for word in words)
    return re.search(r"[+*:|~] | [-+*:|~]", first_and_last_characters) is not None


def refuse_no_formula(
    files: Sequence[str], params: Mapping[str, Any], without: Collection[str] = ()
) -> NoReturn:
    """Refuse a command that has no formula, and offer one made from the file's columns.

    The command that is offered leaves out the words in `without`.
    """
    names = _column_names(files, params)
    if len(names) < 2:
        raise UsageError(_NO_FORMULA, hint='To model y by x, write: regress FILE "y ~ x"')
    words = [word for word in _typed_words() if word not in without]
    words.append(_example_formula(files, names, params))
    hint = f"The columns are {names_listed(names)}.\n{_try_hint(words)}"
    raise UsageError(_NO_FORMULA, hint=hint)


def _example_formula(files: Sequence[str], names: Sequence[str], params: Mapping[str, Any]) -> str:
    """Make a formula of the last two columns, since IDs come first. Numbers are preferred."""
    numeric = _varying_numeric_columns(expand_patterns(files)[0], params)
    candidates = [name for name in names if name not in numeric] + numeric
    return f"{quote_name(candidates[-1])} ~ {quote_name(candidates[-2])}"


def _varying_numeric_columns(path: str, params: Mapping[str, Any]) -> list[str]:
    """Name the numeric columns that are not constant, or none if the file is large or faulty."""
    from regcli.commands.describe import describe
    from regcli.execute.threads import Threads

    if not os.path.isfile(path) or os.path.getsize(path) >= _SMALL_FILE_BYTES:
        return []
    with suppress(RegressError), closing(Threads()) as executor:
        described = describe([path], (), build_options(ReadOptions, params), executor)
        columns = described.record["columns"]
        return [column["name"] for column in columns if column["kind"] == "number" and column["sd"]]
    return []


def suggest_formula(error: UsageError, files: Sequence[str], params: Mapping[str, Any]) -> None:
    """Add a corrected command to a formula's syntax error, if the file's columns suggest one."""
    if error.span is None:
        return
    text = error.span.text
    typed = _typed_words()
    if text not in typed or "~" not in text or _is_valid_formula(text):
        return
    repaired = _repair_formula([text], _column_names_if_readable(files, params))
    if _is_valid_formula(repaired):
        error.guidance = _try_hint([repaired if word == text else word for word in typed])


def _is_valid_formula(formula: str) -> bool:
    from regcli.formula.parser import parse_formula
    from regcli.formula.terms import expand_formula

    try:
        expand_formula(parse_formula(formula), ["any other"])  # a column for the dot to stand for
    except UsageError:
        return False
    return True


def _repair_formula(words: Sequence[str], column_names: Sequence[str]) -> str:
    """Guess the formula that some words were meant to be.

    The result has a ~, and spells each column as the file does, in backticks if it needs them.
    """
    # A longer name comes first, so that it is matched in preference to a name that it contains.
    longest_first = sorted(column_names, key=len, reverse=True)
    columns = {name.casefold(): name for name in longest_first}

    tokens = _tokenize(_with_plain_symbols(words), columns)
    is_column = [token.strip("'`").casefold() in columns for token in tokens]
    tokens = [_as_column_name(token, columns) for token in tokens]

    if "~" in tokens:
        for index in range(1, len(tokens) - 1):
            if tokens[index].isspace() and is_column[index - 1] and is_column[index + 1]:
                tokens[index] = " + "
    elif "=" in tokens:
        tokens[tokens.index("=")] = "~"
    else:
        return _with_first_as_response(tokens)
    return re.sub(r"\s*~\s*", " ~ ", "".join(tokens))


def _with_plain_symbols(words: Sequence[str]) -> str:
    """Join words into one text with ASCII operators, and without quotes around it."""
    text = " ".join(_restore_tildes(words))
    text = re.sub(f"[{_TILDES}]", "~", text).strip()
    if _is_in_quotes(text):
        text = text.strip(_ALL_QUOTES)
    text = re.sub(f" [{_DASHES}] ", " - ", text)
    return text.replace(" × ", " * ")


def _tokenize(text: str, column_names: Collection[str]) -> list[str]:
    """Split a text into quoted names, names of columns, words, spaces and single characters."""
    in_quotes = [r"`[^`]*`", r"'[^']*'"]
    columns = [rf"(?<![\w.]){re.escape(name)}(?![\w.])" for name in column_names]
    others = [r"[\w.]+", r"\s+", "."]
    return re.findall("|".join(in_quotes + columns + others), text, re.IGNORECASE)


def _as_column_name(token: str, columns: Mapping[str, str]) -> str:
    """Spell a token as the column that it names, if any. `columns` is keyed by casefolded name."""
    name = columns.get(token.casefold()) or columns.get(token.strip("'").casefold())
    return quote_name(name) if name else token


def _with_first_as_response(tokens: Sequence[str]) -> str:
    """Make a formula of tokens that have no ~, such as those of `y, a, b`."""
    response, *others = [token for token in tokens if token.strip(" ,+")]
    is_list_of_names = all(re.match(r"[\w`]", token) for token in others)
    predictors = " + ".join(others) if is_list_of_names else "".join(tokens[1:])
    return f"{response} ~ {predictors.strip() or '.'}"


def _column_names(files: Sequence[str], params: Mapping[str, Any]) -> list[str]:
    """Read the header of the first file. Standard input is never read for a hint."""
    if not files or files[0] == "-":
        return []
    from regcli.sources.opening import column_names_of

    return column_names_of(expand_patterns(files)[0], build_options(ReadOptions, params))


def _column_names_if_readable(files: Sequence[str], params: Mapping[str, Any]) -> list[str]:
    try:
        return _column_names(files, params)
    except RegressError:
        return []
