"""Text cells to numbers, once the whole column has settled how they are spelled."""

import zlib
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, listed, quoted
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.options import ReadOptions
from regcli.sources.cells import dates, spelling
from regcli.sources.cells.census import Census
from regcli.sources.cells.totals import Tallies, tally
from regcli.sources.table import Block, Column, Layer, Table

_FORMAT_HINT = "State the spelling, as in --date-format %d/%m/%Y, or write C(column) for labels."


def label_values(labels: pa.Array, column: Column, options: ReadOptions) -> Floats:
    """The value of each label: NaN for a gap, infinity for a date that does not fit."""
    filled = spelling.looks(labels, spelling.missing_numbers(options.na)) != spelling.Look.MISSING
    present = labels if filled.all() else labels.filter(arrow.from_numpy(filled))
    values = np.full(len(labels), np.nan)
    if column.kind == "number":
        values[filled] = spelling.read_numbers(present, column.decimal)
        spelling.blank_out(values, options.na)
    elif column.kind == "boolean":
        values[filled] = spelling.read_booleans(present)
    else:
        date_format = column.date_format or dates.ISO
        seconds = dates.read_dates(present, date_format, date_format == options.date_format)
        unit = dates.UNIT_SECONDS[column.kind]
        values[filled] = np.where(np.isnan(seconds), np.inf, seconds / unit)
    return values


def convert(
    columns: Mapping[str, Column], options: ReadOptions, block: Block
) -> tuple[Layer, Tallies]:
    names = tuple(name for name in columns if name in block.text)
    numbers = np.empty((len(names), block.size))
    for name, row in zip(names, numbers, strict=True):
        row[:] = _cell_values(name, columns[name], options, block)
    return Layer(names, numbers), tally(names, numbers)


def choose_date_format(
    table: Table, name: str, census: Census, options: ReadOptions, saved: str | None
) -> str:
    """The one spelling that fits the whole column. A saved model's settles a tie."""
    example = census.first(spelling.DATES)
    assert example is not None
    formats = dates.formats_for(example.text)
    if not formats:
        message = f"{quoted(example.text)} is no date in any common spelling"
        raise DataError(message, place=example.place, hint=_FORMAT_HINT)
    if len(formats) == 1:
        return formats[0]
    trials = zip(
        *table.map(partial(_try_formats, name, formats, options), "Reading dates"), strict=True
    )
    outcomes = dict(zip(formats, trials, strict=True))
    failures = {
        spelling: next((item for item in outcome if isinstance(item, DataError)), None)
        for spelling, outcome in outcomes.items()
    }
    fitting = [spelling for spelling in formats if failures[spelling] is None]
    if not fitting:
        raise max(filter(None, failures.values()), key=lambda e: (e.place and e.place.line) or 0)
    if saved in fitting or len({outcomes[spelling] for spelling in fitting}) == 1:
        return saved if saved in fitting else fitting[0]
    raise DataError(
        f"dates such as {quoted(example.text)} can be read in more than one way",
        place=example.place,
        hint=f"Choose with {listed([f'--date-format {f}' for f in fitting], last='or')}.",
    )


def _try_formats(
    name: str, formats: Sequence[str], options: ReadOptions, block: Block
) -> list[int | DataError]:
    """For each format a checksum of the dates that it gives, or its first failure."""
    outcomes: list[int | DataError] = []
    for date_format in formats:
        try:
            column = Column("time", date_format=date_format)
            values = _cell_values(name, column, options, block) if name in block.text else b""
            outcomes.append(zlib.crc32(bytes(values)))
        except DataError as error:
            outcomes.append(error)
    return outcomes


def _cell_values(name: str, column: Column, options: ReadOptions, block: Block) -> Floats:
    codes, labels = block.text[name]
    values = np.append(label_values(labels, column, options), np.nan)[codes]
    if column.kind in dates.UNIT_SECONDS and np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        text = labels[int(codes[row])].as_py()
        message = f"{quoted(text)} is not a date in the spelling {column.date_format}"
        if "%y" in (column.date_format or ""):
            message += ", or its century is unclear"
        raise DataError(message, place=block.place(row, name), hint=_FORMAT_HINT)
    return values
