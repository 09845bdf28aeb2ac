"""Text cells to numbers, once the whole column has settled how they are spelled."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import quoted
from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Floats
from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.census import Example
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.missing_markers import markers_for
from regcli.sources.cells.numbers import blank_out, read_numbers
from regcli.sources.cells.shapes import Shapes
from regcli.sources.cells.spelling import DURATIONS, Look, missing_numbers
from regcli.sources.cells.strays import MOST_GAP_SPELLINGS, PossibleGapsError, first_distinct
from regcli.sources.cells.totals import Tallies, tally
from regcli.sources.table import Block, Column, Layer, Table


class Misfits(NamedTuple):
    """Cells that look like dates or durations, and are none: 30 February, or 3:75."""

    first: Example
    spellings: list[str]

    def error(self, known: Evidence, column: Column) -> PossibleGapsError:
        expected = f"a date in the spelling {column.date_format}"
        message = (
            f"{quoted(self.first.text)} is not {expected if column.date_format else 'a duration'}"
        )
        error = PossibleGapsError(message, place=self.first.place, remedies=known.as_labels)
        error.spellings = self.spellings if len(self.spellings) <= MOST_GAP_SPELLINGS else []
        if column.date_format and any(map(dates.is_date_in_any_spelling, self.spellings)):
            error.spellings = []  # these are real dates, and --na would drop their rows
            error.guidance = "Write all dates in one way, such as 2024-01-31."
        return error


def convert_columns(
    table: Table, columns: Mapping[str, Column], options: ReadOptions, tallies: Sequence[Tallies]
) -> dict[str, Misfits]:
    """One pass, which gives the table a layer of numbers, and each partition their tallies."""
    found: dict[str, Misfits] = {}
    converted = table.add_layer(partial(_convert, columns, options))
    for own, (more, misfits) in zip(tallies, converted, strict=True):
        own.update(more)
        for name, (first, spellings) in misfits.items():
            earlier = found.get(name, Misfits(first, []))
            found[name] = Misfits(earlier.first, list(dict.fromkeys(earlier.spellings + spellings)))
    return found


def _convert(
    columns: Mapping[str, Column], options: ReadOptions, block: Block
) -> tuple[Layer, tuple[Tallies, dict[str, Misfits]]]:
    names = tuple(name for name in columns if name in block.text)
    numbers, misfits = np.empty((len(names), block.size)), {}
    for name, row in zip(names, numbers, strict=True):
        codes, labels, shapes = block.text[name]
        column_options = options._replace(na=markers_for(options.na, name))
        values, unfit = label_values(labels, columns[name], column_options, shapes)
        row[:] = np.take(np.append(values, np.nan), codes)
        if unfit.any() and (rows := np.append(unfit, False)[codes]).any():
            at = int(rows.argmax())
            text = labels[int(codes[at])].as_py().strip()
            spellings = first_distinct(labels.filter(arrow.from_numpy(unfit)))
            misfits[name] = Misfits(
                Example(block.start + at, block.place(at, name), text), spellings
            )
    return Layer(names, numbers), (tally(names, numbers), misfits)


def label_values(
    labels: pa.Array, column: Column, options: ReadOptions, blurred: pa.Array | None = None
) -> tuple[Floats, Bools]:
    """The value of each label, or NaN; and which of them are misfits."""
    missing = missing_numbers(options.na)
    if column.kind == "number":
        shapes = Shapes(labels, missing, column.any_unit, blurred)
        values = read_numbers(shapes, column.decimal)
        unfit = np.isnan(values)
        unfit &= shapes.looking(DURATIONS) if unfit.any() else False
        blank_out(values, options.na)
        return values, unfit
    filled, values = filled_labels(labels, missing), np.full(len(labels), np.nan)
    present = labels if filled.all() else labels.filter(arrow.from_numpy(filled))
    if column.kind == "boolean":
        values[filled] = [text.strip().lower() == "true" for text in present.to_pylist()]
    else:
        values[filled] = _seconds(present, column) / dates.UNIT_SECONDS[column.kind]
    return values, filled & np.isnan(values)


def filled_labels(labels: pa.Array, missing: frozenset[str]) -> Bools:
    return ~Shapes(labels, missing).looking([Look.MISSING])


def without_midnights(labels: pa.Array) -> pa.Array:
    """Midnight in any time zone stands for that zone's day."""
    import pyarrow.compute as pc

    return pc.replace_substring_regex(labels, dates.MIDNIGHT, "")


def _seconds(labels: pa.Array, column: Column) -> Floats:
    date_format = column.date_format or dates.ISO
    if column.kind == "date" and not dates.has_clock(date_format):
        has_times = ord(":") in arrow.text_buffers(labels)[1]
        labels = without_midnights(labels) if has_times else labels
    seconds = dates.read_dates(labels, date_format)
    return dates.in_century(seconds, column.first_year) if column.first_year else seconds
