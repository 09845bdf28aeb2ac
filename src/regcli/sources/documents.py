"""Workbooks, Stata files and JSON Lines, which are read whole and pass through pandas."""

import io
import json
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from regcli.errors import DataError, Place, RegressError, UsageError, listed, quoted, suggestion
from regcli.options import ReadOptions
from regcli.sources.delimited import open_delimited
from regcli.sources.pieces import Origin
from regcli.sources.spelling import spelled
from regcli.sources.streams import StreamBytes
from regcli.sources.tabular import open_frame


def open_workbook(data: bytes, file: str, names: Collection[str], options: ReadOptions) -> Origin:
    """The first sheet that has the columns, read by the rules for text: titles, totals and all."""
    with _reading(file, "workbook"):
        book = pd.ExcelFile(io.BytesIO(data), engine="calamine")
    sheets = list(map(str, book.sheet_names))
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
            remark = f"Read sheet {quoted(sheet)} of {file}, not {others}; --sheet chooses."
            return origin._replace(remarks=[("sheet", remark)])
        first = first if isinstance(first, Origin) else origin
    if isinstance(first, Origin):
        return first
    raise first


def open_stata(data: bytes, file: str) -> Origin:
    with _reading(file, "Stata file"):
        frame = pd.read_stata(io.BytesIO(data))
    return open_frame(frame, file, ordered=True)._replace(facts={"format": "Stata"})


def open_json_lines(text: str, file: str) -> Origin:
    """Line by line, since `pandas.read_json` guesses at types and cannot say where it failed."""
    lines, objects = [], []
    for number, line in enumerate(io.StringIO(text, newline=None)):
        if line.strip():
            try:
                objects.append(json.loads(line))
            except (ValueError, RecursionError):
                objects.append(None)
            if not isinstance(objects[-1], dict):
                hint = "JSON Lines has an object a line. jq -c '.[]' makes that of an array."
                raise DataError(
                    "this line is not one JSON object", place=Place(file, number + 1), hint=hint
                )
            lines.append(number)
    frame = pd.DataFrame(objects, dtype=object)
    return open_frame(frame, file, lines=np.array(lines))._replace(facts={"format": "JSON Lines"})


def _chosen(sheet: str, sheets: list[str], file: str) -> str:
    by_number = {str(number): name for number, name in enumerate(sheets, 1)}
    if sheet not in sheets and sheet not in by_number:
        hint = suggestion(sheet, sheets, "sheets")
        raise UsageError(f"{file} has no sheet {quoted(sheet)}", hint=hint)
    return sheet if sheet in sheets else by_number[sheet]


def _open_sheet(
    book: pd.ExcelFile, sheet: str, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    with _reading(file, "workbook"):
        cells = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False)
    text = cells.map(_cell_text).to_csv(header=False, index=False)
    source = StreamBytes(io.BytesIO(text.encode()).read)
    origin = open_delimited(source, file, names, options._replace(sep=","))
    facts = {**origin.facts, "format": "workbook", "sheet": sheet}
    del facts["separator"]
    return origin._replace(facts=facts, unit="row")


def _cell_text(cell: object) -> str:
    if isinstance(cell, str):
        return " ".join(cell.splitlines())  # one row a line keeps the sheet's row numbers
    return spelled(cell).removesuffix(" 00:00:00")


@contextmanager
def _reading(file: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:  # these readers raise all sorts of things on a damaged file
        raise DataError(f"cannot read this as a {kind}: {error}", place=Place(file)) from error
