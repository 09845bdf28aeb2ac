"""Which spelling, century and unit a whole column of dates has."""

import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Remedy, quoted
from regcli.numeric import arrow
from regcli.sources.cells import dates
from regcli.sources.cells.census import Evidence, Example
from regcli.sources.cells.conversion import filled_labels, without_midnights
from regcli.sources.cells.spelling import DATES, Look, look
from regcli.sources.table import Column

Survey = Callable[[Callable[[pa.Array], Any]], Iterable[Any]]
"""Applies a function to the column's labels, a block at a time."""

_SPELLED_OUT = {"d": "day", "m": "month", "y": "year"}

_RANGE = r"(\d{4})[-/](\d\d)"
_LONGEST_SPAN = 50  # years


class _Trial(NamedTuple):
    """How a format does on some labels."""

    misfits: int
    checksum: int
    short_years: set[int]
    has_times: bool  # other than midnight


def date_column(known: Evidence, survey: Survey) -> Column:
    """Cells that do not fit the best spelling are found when they are converted."""
    example, saved = known.spelling_counts.first(), known.saved
    if example is None:
        return saved or Column("date", unit=dates.UNITS["date"])
    formats = _candidates(known, example)
    chosen, first_year = formats[0], saved.first_year if saved else None
    has_times = bool(known.spelling_counts.count([Look.TIME])) or dates.has_clock(chosen)
    may_be_days = chosen == dates.SERIAL or (has_times and _may_be_midnight(example.text))
    if len(formats) > 1 or "%y" in chosen or may_be_days:
        parts = zip(*survey(partial(_try, formats, known.reading.missing)), strict=True)
        trials = dict(zip(formats, parts, strict=True))
        chosen = _best(known, example, trials)
        has_times = any(trial.has_times for trial in trials[chosen])
        years = set[int]().union(*(trial.short_years for trial in trials[chosen]))
        first_year = first_year or (dates.first_year(years) if years else None)
    kind = saved.kind if saved and saved.kind in dates.UNITS else "time" if has_times else "date"
    first_year = first_year if "%y" in chosen else None
    return Column(kind, date_format=chosen, first_year=first_year, unit=dates.UNITS[kind])


def _may_be_midnight(text: str) -> bool:
    return ":" not in text or re.search(dates.MIDNIGHT, text) is not None


def _candidates(known: Evidence, example: Example) -> list[str]:
    stated = known.options.date_format
    if stated and dates.fits(example.text, stated):
        return [stated]
    for own in sorted(known.spelling_counts.examples.values()):  # the very first may be a slip
        if formats := dates.formats_for(own.text):
            return formats
    if formats := dates.formats_for(re.sub(r"(?<!\d)\d\d?(?!\d)", "01", example.text)):
        return formats
    raise DataError(
        f"{quoted(example.text)} is no date in any common spelling",
        place=example.place,
        hint=None if stated else "State its spelling with --date-format, in the codes of strftime.",
        remedies=known.as_labels,
    )


def _try(formats: Sequence[str], missing: frozenset[str], labels: pa.Array) -> list[_Trial]:
    labels = labels.filter(arrow.from_numpy(filled_labels(labels, missing)))
    days, trials = without_midnights(labels), []
    timed = ord(":") in arrow.text_buffers(days)[1][: arrow.text_buffers(days)[0][-1]]
    for date_format in formats:
        seconds = dates.read_dates(labels, date_format)
        # A time of day that has no colon, as a serial's fraction, shows only in the value.
        within_day = ":" not in "".join(labels[:1].to_pylist()) and seconds % dates.DAY_SECONDS > 0
        trials.append(
            _Trial(
                misfits=int(np.isnan(seconds).sum()),
                checksum=zlib.crc32(seconds.tobytes()),
                short_years=dates.short_years(seconds) if "%y" in date_format else set(),
                has_times=bool(timed or np.any(within_day)),
            )
        )
    return trials


def _best(known: Evidence, example: Example, trials: Mapping[str, Sequence[_Trial]]) -> str:
    """Of those that fit best, the saved model's or the stated order of fields settles a tie."""
    misfits = {name: sum(trial.misfits for trial in own) for name, own in trials.items()}
    fitting = [name for name in trials if misfits[name] == min(misfits.values())]
    stated = known.options.date_format
    for told in filter(None, [stated, known.saved and known.saved.date_format]):
        alike = [name for name in fitting if dates.field_order(name) == dates.field_order(told)]
        fitting = alike or fitting
    if len({tuple(trial.checksum for trial in trials[name]) for name in fitting}) == 1:
        return fitting[0]
    remedies = [
        Remedy(
            f"If they are {', '.join(map(_SPELLED_OUT.__getitem__, dates.field_order(name)))}",
            ["--date-format", name],
        )
        for name in fitting
    ]
    raise DataError(
        f"dates such as {quoted(example.text)} can be read in more than one way",
        place=example.place,
        hint=f"--date-format {stated} fits none of them." if stated else None,
        remedies=[] if stated else remedies,
    )


def holds_year_ranges(known: Evidence, survey: Survey) -> bool:
    """Return whether the cells that look like dates are ranges of years, and so labels.

    They are if they cannot be months, or if all span the same number of years, as seasons do.
    Months come up to twelve to a year, so a month with a typing mistake is not taken for a range.
    """
    example = known.spelling_counts.first([Look.DATE])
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
