"""Stray cells that belong to a header of several lines, or to the header of a second table."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.errors import Place, Remedy
from regcli.numeric.arrays import Bools
from regcli.sources.cells.missing_markers import is_common_marker
from regcli.sources.cells.strays import StrayCellsError
from regcli.sources.header import Header
from regcli.sources.loading import End
from regcli.sources.table import Block, Table

_MOST_HEADER_ROWS = 4  # below the column names


class _StrayRow(NamedTuple):
    row: int  # in the whole table
    place: Place
    has_numbers: bool  # in some other column


def explain_as_header(
    error: StrayCellsError, table: Table, ends: Sequence[End], numbers: Sequence[str]
) -> None:
    """Replace the offer of --na, if the stray cells seem to be part of a header.

    --na would drop the rows with the stray cells, and leave the rest of the header to be fitted.
    """
    header = Header("", table.names)
    names = [text for text in error.texts if text in header]
    if names and _explain_second_header(error, table, ends, numbers, names):
        return
    if len(error.texts) < _MOST_HEADER_ROWS and not all(map(is_common_marker, error.texts)):
        _explain_long_header(error, table, ends, numbers)


def _explain_second_header(
    error: StrayCellsError,
    table: Table,
    ends: Sequence[End],
    numbers: Sequence[str],
    names: Sequence[str],
) -> bool:
    """Return whether a row repeats column names. A lone `x` among numbers is just a stray cell."""
    rows = _stray_rows(table, error.known.name, names, numbers)
    if any(row.has_numbers for row in rows) or not rows:
        return False
    start = rows[0].place
    above = range(error.example.row, rows[0].row)  # a title, unless there is data among these rows
    if not has_numbers(table, numbers, above):
        start = error.example.place
    error.guidance = "Another header seems to stand there."
    if start.line != error.example.place.line:
        error.guidance = f"Another header seems to stand on {start.unit} {start.line}."
    error.spellings = []
    error.remedies = (*error.known.as_labels, *ends[-1].faults.stopping_at(start.line or 0))
    return True


def _explain_long_header(
    error: StrayCellsError, table: Table, ends: Sequence[End], numbers: Sequence[str]
) -> None:
    rows = _stray_rows(table, error.known.name, error.texts, numbers)
    if not rows or any(row.has_numbers for row in rows):
        return
    first_rows: dict[str, int] = {}
    for partition in table.partitions:
        first_rows.setdefault(partition.file, partition.start)
    depths = [row.row - first_rows[row.place.file] for row in rows]
    if not 0 < max(depths) < _MOST_HEADER_ROWS:
        return

    end = ends[0]
    top = end.first_rows[0].line or 0
    bottom = rows[-1].place.line or 0
    when = f"If {rows[-1].place.unit}s {top} to {bottom} belong to the header"
    remedies: list[Remedy] = end.faults.skipping(when, [(top, bottom)])
    if remedies:
        single_lines = [(row.place.line or 0, row.place.line or 0) for row in rows]
        if len(rows) <= max(depths):
            remedies += end.faults.skipping("If the numbers above it are data", single_lines)
    else:
        error.guidance = "The header seems to continue down to that row. Remove its extra rows."
    if not error.spellings:  # `1000 t` may be a unit, but `12kg` may as well be a value
        remedies += error.remedies
    error.spellings = []
    error.remedies = tuple(remedies)


def has_numbers(table: Table, columns: Sequence[str], rows: range) -> bool:
    """Return whether one of the columns has a number in a range of the table's rows."""
    return any(table.map(partial(_has_numbers_in, columns, rows), "Checking cells"))


def _has_numbers_in(columns: Sequence[str], rows: range, block: Block) -> bool:
    part = slice(max(rows.start - block.start, 0), max(rows.stop - block.start, 0))
    return bool(_rows_with_numbers(columns, block)[part].any())


def _rows_with_numbers(columns: Sequence[str], block: Block) -> Bools:
    rows = np.zeros(block.size, dtype=bool)
    for name in columns:
        rows |= ~np.isnan(block.numbers[name])
    return rows


def _stray_rows(
    table: Table, name: str, texts: Sequence[str], numbers: Sequence[str]
) -> list[_StrayRow]:
    """Return the first few rows of each block in which a column has one of the texts."""
    blocks = table.map(partial(_rows_with_texts, name, texts, numbers), "Checking cells")
    return [row for rows in blocks for row in rows]


def _rows_with_texts(
    name: str, texts: Sequence[str], numbers: Sequence[str], block: Block
) -> list[_StrayRow]:
    if name not in block.text:
        return []
    text = block.text[name]
    matches = [label.strip() in texts for label in text.labels.to_pylist()]
    rows = np.flatnonzero(np.array([*matches, False])[text.codes])[: _MOST_HEADER_ROWS + 1]
    with_numbers = _rows_with_numbers(numbers, block)
    return [
        _StrayRow(block.start + row, block.place(row), bool(with_numbers[row]))
        for row in rows.tolist()
    ]
