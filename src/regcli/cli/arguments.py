"""Which of the arguments are files, and which are formulas."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from regcli.errors import UsageError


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
        from regcli.cli.slips import refuse_loose_formula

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
