"""The rules for labels: gaps, spelling, order, and columns that only seem to hold labels."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Place, listed, quoted
from regcli.formula.tokens import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats, Ints, distinct, run_starts
from regcli.options import ReadOptions
from regcli.sources.cells import dates, spelling
from regcli.sources.cells.census import Census, Evidence, Example, decide_kind, stray_text
from regcli.sources.cells.conversion import label_values
from regcli.sources.cells.spelling import Look
from regcli.sources.keys.levels import Levels
from regcli.sources.table import Column

_MOST_QUANTITIES = 12  # 5mg, 10mg and 20mg are doses; dozens of such labels are measurements
_CODE = re.compile("[A-Z]{2,5}")
_ZERO_PADDED = re.compile("0[0-9]|-?[0-9]{16}")


def sort_labels(
    raw: pa.Array, place: Place, options: ReadOptions, began_numeric: bool
) -> tuple[Levels, Ints]:
    """The levels that a column's distinct cells stand for, and the level of each cell."""
    labels = list(map(clean_name, raw.to_pylist()))
    gaps = spelling.missing_numbers(options.na)
    column = None if gaps.issuperset(labels) else _uniform_kind(raw, labels, place, options)
    if column is not None and column.kind == "number":
        values = label_values(raw, column, options)
        if any(map(_ZERO_PADDED.match, labels)) or _merges_numbers(labels, values):
            return in_order(labels, _by_exact_value(labels, values))
        return _by_value(values, column.kind)
    if column is not None:
        values = label_values(raw, column, options)
        if column.kind == "time" and any(map(dates.nanoseconds, labels)):
            exact = dates.spell_nanoseconds(values, labels)
            return in_order(exact, sorted(set(exact) - {""}))
        return _by_value(values, column.kind)
    levels, codes = _by_code_point(
        labels, gaps if began_numeric else spelling.missing_labels(options.na)
    )
    if not options.na and "NA" in labels:
        alike = list(filter(_CODE.fullmatch, levels))
        if 2 * len(alike) > len(levels):
            raise DataError(
                f"NA could be a gap, or a code like {listed(alike[:2], last='or')}",
                place=place,
                hint="Add --na '' if NA is a label, or --na NA if it is a gap.",
            )
    return Levels(levels), codes


def _merges_numbers(labels: list[str], values: Floats) -> bool:
    """Whether labels with more digits than a double holds would become one level."""
    if max(map(len, labels)) <= 15:
        return False
    digits = [re.sub(r"\D", "", label).strip("0") for label in labels]
    spellings = {pair for pair in zip(values.tolist(), digits, strict=True) if len(pair[1]) > 15}
    return len(spellings) > len({value for value, _ in spellings})


def _by_exact_value(labels: list[str], values: Floats) -> list[str]:
    """The labels that are no gaps. Their spelling decides between those of one value."""
    pairs = zip(values.tolist(), labels, strict=True)
    numbers = {(value, len(own.lstrip("0")), own) for value, own in pairs if not math.isnan(value)}
    return [label for *_, label in sorted(numbers)]


def _by_code_point(labels: list[str], missing: frozenset[str]) -> tuple[list[str], Ints]:
    order = np.array(sorted(range(len(labels)), key=labels.__getitem__), np.intp)
    ordered = np.array(labels, dtype=object)[order]
    starts = run_starts(ordered)
    kept = np.array([label not in missing for label in ordered[starts].tolist()], dtype=bool)
    codes = np.empty(len(labels), np.intp)
    codes[order] = np.repeat(
        np.where(kept, np.cumsum(kept) - 1, -1), np.diff(starts, append=len(order))
    )
    return ordered[starts[kept]].tolist(), codes


def in_order(labels: Sequence[str], ordered: list[str]) -> tuple[Levels, Ints]:
    code = dict(zip(ordered, range(len(ordered)), strict=True)).get
    return Levels(ordered), np.array([code(label, -1) for label in labels], np.intp)


def require_true_labels(name: str, levels: Levels, census: Census) -> None:
    """A mostly textual column is still no factor if its variety comes from numbers."""
    if not census.count([*spelling.NUMBERS, Look.QUANTITY]) or not isinstance(levels.values, list):
        return
    found = spelling.looks(arrow.strings(levels.values), frozenset())
    numbers = int(spelling.among(found, spelling.NUMBERS).sum())
    numeric = numbers + int((found == Look.QUANTITY).sum())
    varied = numeric > _MOST_QUANTITIES or 2 * numeric > census.filled
    if 2 * numbers >= len(found) or (varied and 2 * numeric > len(found)):
        raise stray_text(name, census)


def merged_spellings(name: str, cells: pa.Array, levels: Levels, codes: Ints) -> str | None:
    """A note on cells such as 1.1 and 1.10, which are one number but might be two labels."""
    if isinstance(levels.values, list):
        return None
    spellings: dict[int, str] = {}
    for code, cell in zip(codes.tolist(), map(str.strip, cells.to_pylist()), strict=True):
        if code >= 0 and spellings.setdefault(code, cell) != cell:
            return f"In {name}, {quoted(spellings[code])} and {quoted(cell)} are one level."
    return None


def case_twins(name: str, levels: Levels) -> str | None:
    """A note on labels that differ only in letter case."""
    if not isinstance(levels.values, list):
        return None
    if (every := "".join(levels.values)).islower() or every.isupper():
        return None
    folded = list(map(str.casefold, levels.values))
    if len(set(folded)) == len(folded):
        return None
    counts = Counter(folded)
    pairs = sorted(pair for pair in zip(folded, levels.values, strict=True) if counts[pair[0]] > 1)
    twins = listed([quoted(label) for _, label in pairs])
    return f"In {name}, {twins} differ only in letter case, and are kept apart."


def _uniform_kind(
    raw: pa.Array, labels: list[str], place: Place, options: ReadOptions
) -> Column | None:
    """The kind, if the labels are all numbers, all booleans or all dates beyond doubt."""
    gaps = spelling.missing_numbers(options.na)
    first = next((label for label in labels if label not in gaps), "")
    if options.date_format and dates.fits(first, options.date_format):
        formats = [options.date_format]
    elif spelling.look(first, gaps) in spelling.DATES:
        formats = dates.formats_for(first)
    elif spelling.look(first, gaps) in (Look.TEXT, Look.QUANTITY):
        return None
    else:
        census, found = Census(), spelling.looks(raw, gaps)
        census.rows, census.counts = len(found), np.bincount(found, minlength=len(Look))
        census.examples = {Look(look): Example(0, place, "") for look in set(found.tolist())}
        try:
            column = decide_kind("", census, Evidence(decimal=options.decimal))
        except DataError:
            return None
        return column if column.kind in ("number", "boolean") else None
    columns = [Column("time", date_format=date_format) for date_format in formats]
    fitting = [c for c in columns if not np.isinf(label_values(raw, c, options)).any()]
    return fitting[0] if len(fitting) == 1 else None


def _by_value(values: Floats, kind: str) -> tuple[Levels, Ints]:
    ordered = distinct(values[~np.isnan(values)])
    codes = np.where(np.isnan(values), -1, np.searchsorted(ordered, values))
    if kind == "boolean":
        return Levels(["TRUE" if value else "FALSE" for value in ordered]), codes
    return Levels(ordered if kind == "number" else dates.spell(ordered)), codes
