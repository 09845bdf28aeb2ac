"""Converting text cells to numbers, once the whole column has settled how they are spelled."""

import re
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
from regcli.sources.cells.census import Evidence, Example
from regcli.sources.cells.kinds import MOST_GAP_SPELLINGS, PossibleGapsError, first_distinct
from regcli.sources.cells.spelling import (
    DURATIONS,
    NUMBERS,
    Cell,
    Look,
    Shapes,
    markers_for,
    missing_numbers,
    plain_number,
)
from regcli.sources.cells.totals import Tallies, tally
from regcli.sources.table import Block, Column, Layer, Table

_MINUS = "\u2212".encode()


def read_numbers(shapes: Shapes, decimal: str) -> Floats:
    """NaN for a label that spells none."""
    values = _figures(shapes, decimal)
    if any(cell.spelling.look in DURATIONS for cell in shapes.cells):
        values = _durations(shapes, values)
    dashes = [cell.spelling.look in NUMBERS and not cell.figures for cell in shapes.cells]
    if any(dashes):
        values[np.take(dashes, shapes.of_label)] = 0
    if any(cell.negative for cell in shapes.cells):
        values *= _by_label([-1.0 if cell.negative else 1.0 for cell in shapes.cells], shapes)
    if shapes.named_gaps is not None:
        values[shapes.named_gaps] = np.nan
    return values


def blank_out(values: Floats, na: Sequence[str]) -> None:
    """`--na -999` also covers -999.0, and a number stored as one."""
    for marker in na:
        number = marker_number(marker)
        if number is not None:
            values[values == number] = np.nan


def marker_number(marker: str) -> float | None:
    """Return the number that a marker of missing values spells, if any."""
    if re.fullmatch(plain_number(".") + r"|-?inf|-?\d+,\d\d?", marker.strip()):
        return float(marker.replace(",", "."))
    return None


def _figures(shapes: Shapes, decimal: str) -> Floats:
    """Each shape has a stencil of the bytes that are left for Arrow to parse as a number."""
    pairs = zip(shapes.texts, shapes.cells, strict=True)
    stencils = [_stencil(text, cell, decimal) for text, cell in pairs]
    table = arrow.from_text_buffers(np.cumsum([0, *map(len, stencils)]), b"".join(stencils))
    laid = arrow.text_buffers(table.take(arrow.from_numpy(shapes.of_label)))[1]
    bounds, data = arrow.text_buffers(shapes.labels)
    data = data[bounds[0] : bounds[-1]]
    kept = data[laid[: len(data)].view(np.bool_)]
    if decimal == ",":
        kept[kept == ord(",")] = ord(".")
    if any("\u2212" in cell.figures for cell in shapes.cells):  # in an exponent
        kept[kept == _MINUS[-1]] = ord("-")
    lengths = np.take(np.array(list(map(sum, stencils)), np.int32), shapes.of_label)
    ends = np.concatenate([np.zeros(1, np.int32), np.cumsum(lengths, dtype=np.int32)])
    return arrow.floats(arrow.from_text_buffers(ends, kept, lengths == 0).cast(pa.float64()))


def _stencil(text: str, cell: Cell, decimal: str) -> bytes:
    """A 1 for each byte to keep. A duration keeps only its digits: 1:02:58.5 is 102585."""
    marks = "" if cell.spelling.look in DURATIONS else f"{decimal}+-\u2212eEinftyINFTY"
    figures = range(cell.start, cell.start + len(cell.figures))
    return b"".join(
        bytes(len(own.encode()) - 1) + bytes([at in figures and own in "0123456789" + marks])
        for at, own in enumerate(text)
    )


def _durations(shapes: Shapes, digits: Floats) -> Floats:
    """a:bb is 60 a + b, and h:mm:ss is 3600 h + 60 m + s. NaN if a part is over 59."""
    faces = zip(*map(_clock_face, shapes.cells), strict=True)
    is_duration, scale, first, noon = (_by_label(face, shapes) for face in faces)
    # Whole numbers of the last decimal, so that there is one rounding. Exact below 2^53.
    larger = np.floor(digits / (100 * scale))
    smallest = digits - larger * (100 * scale)
    hours = np.floor(larger / 100) * (first == 3600)
    middle = larger - 100 * hours
    total = (hours * 3600 + middle * 60) * scale + smallest
    if (noon >= 0).any():
        half_day = 12 * first * scale
        total = np.where(noon >= 0, total % half_day + noon * half_day, total)
    total[(smallest >= 60 * scale) | ((middle >= 60) & (first == 3600))] = np.nan
    return np.where(is_duration, total / scale, digits)


def _by_label(of_shape: Sequence[float], shapes: Shapes) -> Floats:
    """One value stands for all, if they are the same."""
    return np.take(of_shape, shapes.of_label if len(set(of_shape)) > 1 else [0])


def _clock_face(cell: Cell) -> tuple[bool, float, float, float]:
    """Whether it is a duration, 10^decimals, the worth of its first part, and am 0, pm 1 or -1."""
    fraction = re.search(r"[.,](\d+)", cell.figures)
    return (
        cell.spelling.look in DURATIONS,
        10.0 ** (len(fraction[1]) if fraction else 0),
        60.0 if cell.spelling.look == Look.SIXTIETHS else 3600.0,
        {"am": 0.0, "pm": 1.0}.get(cell.figures[-2:].lower(), -1.0),
    )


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
