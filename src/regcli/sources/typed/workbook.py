"""Workbooks and Stata files, which are read whole and pass through pandas."""

import csv
import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum

from regcli.errors import DataError, Place, RegressError, UsageError, listed, quoted, suggestion
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import spelled
from regcli.sources.pieces import Origin
from regcli.sources.streams import StreamBytes
from regcli.sources.text.delimited import open_delimited
from regcli.sources.typed.sheet_extent import require_compact
from regcli.sources.typed.tabular import open_frame


class _Book(NamedTuple):
    data: bytes
    sheets: CalamineWorkbook


def open_workbook(data: bytes, file: str, names: Collection[str], options: ReadOptions) -> Origin:
    """The first sheet that has the columns, read by the rules for text: titles, totals and all."""
    with _reading(file, "workbook"):
        book = _Book(data, CalamineWorkbook.from_filelike(io.BytesIO(data)))
    sheets = [own.name for own in book.sheets.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        return _open_sheet(book, _chosen(options.sheet, sheets, file), file, names, options)
    first: Origin | RegressError = DataError("the workbook has no sheets", place=Place(file))
    for number, sheet in enumerate(sheets):
        try:
            origin = _open_sheet(book, sheet, file, names, options)
        except RegressError as error:
            first = first if number else error
            continue
        if all(name in origin.header for name in names):
            if len(sheets) == 1:
                return origin
            others = listed([quoted(other) for other in sheets if other != sheet])
            note = f"Read sheet {quoted(sheet)} of {file}, not {others}; --sheet chooses."
            return origin._replace(notes=[("sheet", note)])
        first = first if isinstance(first, Origin) else origin
    if isinstance(first, Origin):
        return first
    raise first


def open_stata(data: bytes, file: str) -> Origin:
    with _reading(file, "Stata file"):
        frame = pd.read_stata(io.BytesIO(data))
    return open_frame(frame, file, ordered=True)._replace(facts={"format": "Stata"})


def _chosen(sheet: str, sheets: list[str], file: str) -> str:
    by_number = {str(number): name for number, name in enumerate(sheets, 1)}
    if sheet not in sheets and sheet not in by_number:
        hint = suggestion(sheet, sheets, "sheets")
        raise UsageError(f"{file} has no sheet {quoted(sheet)}", hint=hint)
    return sheet if sheet in sheets else by_number[sheet]


def _open_sheet(
    book: _Book, sheet: str, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    with _reading(file, "workbook"):
        require_compact(book.data, sheet, file)
        rows = book.sheets.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
    text = io.StringIO()
    filled = (row if row.count("") < len(row) else [] for row in rows)
    csv.writer(text).writerows(map(_cell_text, row) for row in filled)
    source = StreamBytes(io.BytesIO(text.getvalue().encode()).read)
    origin = open_delimited(source, file, names, options._replace(sep=","))
    facts = {**origin.facts, "format": "workbook", "sheet": sheet}
    del facts["separator"]
    return origin._replace(facts=facts, unit="row")


def _cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return " ".join(cell.splitlines())  # one row a line keeps the sheet's row numbers
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return spelled(cell).removesuffix(" 00:00:00")


@contextmanager
def _reading(file: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MemoryError, RegressError):
        raise
    except Exception as error:  # these readers raise all sorts of things on a damaged file
        raise DataError(f"cannot read this as a {kind}: {error}", place=Place(file)) from error
