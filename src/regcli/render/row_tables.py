"""A line for every input row, rounded for people: as a plain table, Markdown or LaTeX."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regcli import arrow
from regcli.records import Record, RowBatch, RowStream, plain
from regcli.render import latex, markdown
from regcli.render.document import visible
from regcli.render.sections import row_digits, row_title
from regcli.words.numbers import number

MOST_LAID_OUT = 2000  # longer tables are streamed, with widths that are fixed ahead
_EXACT_POWERS = 22  # of ten, in a double


def row_records(rows: RowStream) -> list[Record]:
    records: list[Record] = []
    for file, columns, _ in rows.map(lambda batch: batch):
        cells = zip(*(plain(name, values) for name, values in columns.items()), strict=True)
        named = {"file": file} if rows.several_files else {}
        records += [named | dict(zip(columns, row, strict=True)) for row in cells]
    return records


def stream_table(rows: RowStream, style: str, digits: int) -> Iterator[Any]:
    titles = list(map(row_title, ["line", *rows.fields, *["file"] * rows.several_files]))
    widths = [0] * len(titles)
    if style == "table":
        widths = [max(len(title), digits + 7) for title in titles]
        head = " ".join(map(str.rjust, titles, widths)) + "\n"
    else:
        module = markdown if style == "markdown" else latex
        head = module.table_head(titles, [title == "File" for title in titles])
    yield head.encode()
    yield from rows.map(partial(_batch, style, widths, digits))
    yield latex.TABLE_END.encode() * (style == "latex")


def _batch(style: str, widths: Sequence[int], digits: int, batch: RowBatch) -> memoryview:
    import pyarrow.compute as pc

    from regcli.render.cells import lines, numbers_as_text

    columns: list[Any] = []
    for (name, values), width in zip(batch.columns.items(), widths, strict=False):
        cells = numbers_as_text(name, _rounded(values, row_digits(name, digits)))
        columns.append(pc.ascii_lpad(pc.coalesce(cells, arrow.scalar("")), width))
    if len(widths) > len(columns):
        escape = {"markdown": markdown.escape, "latex": latex.escape}.get(style, visible)
        columns.append(escape(batch.file))
    marks = ["\0"] * len(columns)
    row = " ".join(marks) + "\n"
    if style != "table":
        row = (markdown if style == "markdown" else latex).table_row(marks)
    opening, *joints = row.split("\0")
    return lines([opening, *chain.from_iterable(zip(columns, joints, strict=True))], "")


def _rounded(values: NDArray[Any], digits: int) -> NDArray[Any]:
    """To the double whose shortest spelling has these digits, or all those before the point."""
    if values.dtype.kind != "f":
        return values
    exponents = np.nan_to_num(np.floor(np.log10(np.abs(values))), neginf=0)
    decimals = (digits - 1 - exponents).clip(0, _EXACT_POWERS).astype(np.intp)
    scale = (10.0 ** np.arange(_EXACT_POWERS + 1))[decimals]
    rounded: NDArray[Any] = np.round(values * scale) / scale
    tiny = decimals == _EXACT_POWERS
    rounded[tiny] = [float(number(value, digits)) for value in values[tiny].tolist()]
    return rounded
