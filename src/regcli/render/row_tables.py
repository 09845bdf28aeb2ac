"""A line for every input row, rounded for people: as a plain table, Markdown or LaTeX."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from regcli.glossary import BOOLEANS
from regcli.records import Record, RowBatch, RowStream, plain
from regcli.render import latex, markdown
from regcli.render.document import visible
from regcli.render.sections import row_digits, row_title

MOST_LAID_OUT = 2000  # longer tables are streamed, with widths that are fixed ahead
_FILE = "\0"


def row_records(rows: RowStream) -> list[Record]:
    records: list[Record] = []
    for file, columns, _ in rows.map(lambda batch: batch):
        cells = zip(*(plain(name, values) for name, values in columns.items()), strict=True)
        named = {"file": file} if rows.several_files else {}
        records += [named | dict(zip(columns, row, strict=True)) for row in cells]
    return records


def stream_table(rows: RowStream, style: str, digits: int) -> Iterator[bytes]:
    names, files = ["line", *rows.fields], [_FILE] * rows.several_files
    titles = list(map(row_title, names))
    kinds = ["s" if n in BOOLEANS else f".{row_digits(n, digits)}g" for n in rows.fields]
    if style == "table":
        widths = [max(len(title), digits + 5) for title in titles]
        head = " ".join([*map(str.rjust, titles, widths), *["File"] * len(files)]) + "\n"
        specs = [f"%{width}{kind}" for width, kind in zip(widths, ["d", *kinds], strict=True)]
        template = " ".join([*specs, *files]) + "\n"
    else:
        module = markdown if style == "markdown" else latex
        words = [True] * len(files) + [False] * len(names)
        head = module.table_head(["File"] * len(files) + titles, words)
        template = module.table_row([*files, *(f"%{kind}" for kind in ["d", *kinds])])
    yield head.encode()
    yield from rows.map(partial(_batch, style, template))
    yield latex.TABLE_END.encode() * (style == "latex")


def _batch(style: str, template: str, batch: RowBatch) -> bytes:
    columns: Sequence[list[object]] = [
        np.select([values == 1, values == 0], ["yes", "no"], "").tolist()
        if name in BOOLEANS
        else (values + 0).tolist()
        for name, values in batch.columns.items()
    ]
    text = "".join(map(template.__mod__, zip(*columns, strict=True)))
    escape = {"markdown": markdown.escape, "latex": latex.escape}.get(style, visible)
    return text.replace("nan", "   ").replace(_FILE, escape(batch.file)).encode()
