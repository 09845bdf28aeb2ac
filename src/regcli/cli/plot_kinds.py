"""The value of --plot, which may be left out."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from regcli.options import PLOTS, require_plot


class Plots(NamedTuple):
    kinds: tuple[str, ...]
    every: bool  # all were asked for, so those that do not suit the model are left out


def with_default(args: Sequence[str]) -> list[str]:
    """A bare --plot must not take the file, formula or option after it for its value."""
    return [
        "--plot=fit" if arg == "--plot" and not _may_be_kinds(after) else arg
        for arg, after in zip(args, [*args[1:], ""], strict=False)
    ]


def chosen(given: Mapping[str, Any], families: Sequence[str | None]) -> Plots:
    kinds = [kind for value in given["plot"] for kind in value.split(",")]
    for kind in kinds:
        require_plot(kind, families[0])
    every = "all" in kinds or bool(given["plot_file"] and not kinds)
    usual = ["coef"] if given["by"] or len(families) > 1 else PLOTS
    kinds = [*(usual if every else ()), *kinds]
    return Plots(tuple(kind for kind in dict.fromkeys(kinds) if kind != "all"), every)


def _may_be_kinds(word: str) -> bool:
    """A plain word that names no file is one that is misspelled."""
    first = word.partition(",")[0]
    if first in (*PLOTS, "all") or first.startswith("residuals:"):
        return True
    return re.fullmatch(r"[a-zA-Z][\w,:-]*", word) is not None and not os.path.exists(word)
