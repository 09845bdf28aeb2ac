"""A line for every input row, rounded for people: as a plain table, Markdown or LaTeX."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from regcli.glossary import BOOLEANS
from regcli.numeric import arrow
from regcli.report.document import visible
from regcli.report.formats import latex, markdown
from regcli.report.sections import row_digits, row_title
from regcli.results import Record, RowBatch, RowStream, plain
from regcli.rounding import rounded_array

MOST_LAID_OUT = 2000  # longer tables are streamed, with widths that are fixed ahead
_LATEX_PAGE = rb"(?:.*\n){%d}(?=.)" % latex.PAGE_ROWS


def row_records(rows: RowStream) -> list[Record]:
    records: list[Record] = []
    for file, columns, _ in rows.map(lambda batch: batch):
        cells = zip(*(plain(name, values) for name, values in columns.items()), strict=True)
        named = {"file": file} if rows.several_files else {}
        records += [named | dict(zip(columns, row, strict=True)) for row in cells]
    return records


def stream_table(rows: RowStream, style: str, digits: int) -> Iterator[Any]:
    file = ["file"] if rows.several_files else []
    titles = list(map(row_title, ["line", *rows.fields, *file]))
    widths = [0] * len(titles)
    if style == "table":
        widths = [max(len(title), digits + 7) for title in titles]
        head = " ".join(map(str.rjust, titles, widths)) + "\n"
    else:
        module = markdown if style == "markdown" else latex
        head = module.table_head(titles, [title == "File" for title in titles])
    yield head.encode()
    for text in rows.map(partial(_batch, style, widths, digits)):
        yield text if style != "latex" else re.sub(_LATEX_PAGE, partial(_turn_page, head), text)
    if style == "latex":
        yield latex.TABLE_END.encode()


def _turn_page(head: str, rows: re.Match[bytes]) -> bytes:
    return rows[0] + f"{latex.TABLE_END}\n{head}".encode()


def _batch(style: str, widths: Sequence[int], digits: int, batch: RowBatch) -> memoryview:
    import pyarrow.compute as pc

    from regcli.report.formats.csv_output import lines, numbers_as_text

    columns: list[Any] = []
    for (name, values), width in zip(batch.columns.items(), widths, strict=False):
        if name != "line":
            values = rounded_array(values, row_digits(name, digits))
        cells = numbers_as_text(name, values)
        if name in BOOLEANS:
            cells = pc.if_else(cells.cast(pa.bool_()), *map(arrow.scalar, ("yes", "no")))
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
