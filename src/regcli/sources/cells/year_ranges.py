"""Ranges of years such as 1980-84 and 2005/06, which are spelled like a year and a month."""

import re

import pyarrow as pa

from regcli.sources.cells.date_formats import Survey
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.spelling import DATES, Look, look

_RANGE = r"(\d{4})[-/](\d\d)"
_LONGEST_SPAN = 50  # years


def holds_year_ranges(known: Evidence, survey: Survey) -> bool:
    """Return whether the cells that look like dates are ranges of years, and so labels.

    They are if they cannot be months, or if all span the same number of years, as seasons do.
    Months come up to twelve to a year, so a month with a typing mistake is not taken for a range.
    """
    example = known.census.first([Look.DATE])
    if example is None or _years(example.text) is None:
        return False
    if known.stated or known.saved or known.options.date_format == "%Y-%m":
        return False

    texts = set[str]().union(*survey(_dates_among))
    ranges = list(filter(None, map(_years, texts)))
    if len(ranges) < len(texts) or 2 * len({first for first, _ in ranges}) < len(ranges):
        return False
    if any(not 1 <= last % 100 <= 12 for _, last in ranges):
        return True
    return len(ranges) > 1 and len({last - first for first, last in ranges}) == 1


def _dates_among(labels: pa.Array) -> set[str]:
    texts = map(str.strip, labels.unique().to_pylist())
    return {text for text in texts if look(text) in DATES}


def _years(text: str) -> tuple[int, int] | None:
    """Return the first and last year of a range, or None if the text cannot be a range."""
    match = re.fullmatch(_RANGE, text)
    if match is None:
        return None
    first = int(match[1])
    span = (int(match[2]) - first) % 100
    return (first, first + span) if 0 < span <= _LONGEST_SPAN else None
