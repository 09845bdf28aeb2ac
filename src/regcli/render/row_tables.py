"""A line for every input row, rounded for people: as a plain table, Markdown or LaTeX."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from regcli.glossary import BOOLEANS
from regcli.records import RowBatch, RowStream
from regcli.render import latex, markdown
from regcli.render.document import visible
from regcli.render.sections import ROW_TITLES

# These are on the response's scale, where it takes more digits to see them differ.
_PRECISE = ("observed", "fitted", "conf_", "pred_")
_MORE_DIGITS = 2


def stream_table(rows: RowStream, style: str, digits: int) -> Iterator[bytes]:
    names = ["line", *rows.fields]
    titles = [_title(name) for name in names]
    precisions = [digits + _MORE_DIGITS * name.startswith(_PRECISE) for name in names]
    words = [True] * rows.several_files + [False] * len(names)
    widths = [0] * len(names)
    if style == "table":
        widths = [
            max(len(title), precision + 4)
            for title, precision in zip(titles, precisions, strict=True)
        ]
        widths[0] = max(len(str(rows.count + 1)), len(titles[0]))
        head = " ".join(map(str.rjust, titles, widths)) + "  File" * rows.several_files + "\n"
    else:
        head = (markdown if style == "markdown" else latex).table_head(
            ["File"] * rows.several_files + titles, words
        )
    specs = [
        f"%{width or ''}{'d' if name == 'line' else 's' if name in BOOLEANS else f'.{precision}g'}"
        for name, width, precision in zip(names, widths, precisions, strict=True)
    ]
    yield head.encode()
    yield from rows.map(partial(_batch, partial(_template, style, specs, rows.several_files)))
    yield latex.TABLE_END.encode() * (style == "latex")


def _title(name: str) -> str:
    base, _, number = name.rpartition("_")
    return f"{ROW_TITLES[base]} ({number})" if number.isdigit() else ROW_TITLES[name]


def _template(style: str, specs: Sequence[str], several_files: bool, file: str) -> tuple[str, str]:
    """A row's format, with a NUL where the file's name goes, and that name."""
    if style == "table":
        return " ".join(specs) + "  \0" * several_files + "\n", visible(file)
    module = markdown if style == "markdown" else latex
    return module.table_row(["\0"] * several_files + list(specs)), module.escape(file)


def _batch(template: Callable[[str], tuple[str, str]], batch: RowBatch) -> bytes:
    columns = [
        np.where(np.isnan(values), "nan", np.where(values == 1, "yes", "no"))
        if name in BOOLEANS
        else values + 0
        for name, values in batch.columns.items()
    ]
    row, file = template(batch.file)
    text = "".join(map(row.__mod__, zip(*(column.tolist() for column in columns), strict=True)))
    return text.replace("nan", "   ").replace("\0", file).encode()
