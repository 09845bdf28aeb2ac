"""The markers of missing values that --na names, for all columns or for one.

`--na TEXT` applies to every column, and replaces the default marker NA. `--na COLUMN=TEXT` adds
a marker for one column, and changes nothing else.
"""

import re
from collections.abc import Sequence

from regcli.sources.header import fold

_COMMON_MARKER = (
    r"(?i)[-\u2013\u2014_.:?*#/x ]+|#.*|\\N|n[./ ]?[acdrs]\.?|nan|nil|null|none|missing|unknown"
)


def general_markers(na: Sequence[str]) -> list[str]:
    """Return the markers that replace the default one."""
    return [marker for marker in na if "=" not in marker[1:]]


def column_markers(na: Sequence[str], column: str) -> list[str]:
    """Return the TEXT of each `COLUMN=TEXT` that names this column."""
    markers = []
    for marker in na:
        for equals in re.finditer("=", marker):  # a column's name may contain one too
            name = marker[: equals.start()].strip().strip("`")
            if fold(name) == fold(column):
                markers.append(marker[equals.end() :].strip())
    return markers


def markers_for(na: Sequence[str], column: str) -> tuple[str, ...]:
    """Return what --na would be if this were the only column."""
    added = column_markers(na, column)
    if added and not general_markers(na):
        added.append("NA")
    return (*na, *added)


def is_common_marker(text: str) -> bool:
    """Return whether people often write this for a missing value, as they do `?` and `n.a.`."""
    return re.fullmatch(_COMMON_MARKER, text.strip()) is not None
