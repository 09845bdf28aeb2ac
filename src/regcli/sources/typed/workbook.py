"""Workbooks, which are read whole and then by the rules for text."""

import io
from collections.abc import Collection
from datetime import timedelta
from typing import Any, NamedTuple

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from regcli.errors import DataError, Place, RegressError, UsageError, listed, quoted, suggestion
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import spelled
from regcli.sources.pieces import Origin
from regcli.sources.streams import StreamBytes
from regcli.sources.text.delimited import open_delimited
from regcli.sources.typed.damage import reported_damage
from regcli.sources.typed.open_document import is_open_document, merged_ranges
from regcli.sources.typed.sheet_extent import require_compact


class _Book(NamedTuple):
    data: bytes
    sheets: CalamineWorkbook


def open_workbook(data: bytes, file: str, names: Collection[str], options: ReadOptions) -> Origin:
    """The first sheet that has the columns, read by the rules for text: titles, totals and all."""
    with reported_damage(file, "a workbook"):
        book = _Book(data, CalamineWorkbook.from_filelike(io.BytesIO(data)))
    sheets = [own.name for own in book.sheets.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        return _open_sheet(book, _chosen(options.sheet, sheets, file), file, names, options)
    hidden = [
        own.name for own in book.sheets.sheets_metadata if own.visible != SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in sheets if sheet not in hidden]
    first: Origin | RegressError = DataError("the workbook shows no sheet", place=Place(file))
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


def _chosen(sheet: str, sheets: list[str], file: str) -> str:
    by_number = {str(number): name for number, name in enumerate(sheets, 1)}
    if sheet not in sheets and sheet not in by_number:
        hint = suggestion(sheet, sheets, "sheets")
        raise UsageError(f"{file} has no sheet {quoted(sheet)}", hint=hint)
    return sheet if sheet in sheets else by_number[sheet]


def _open_sheet(
    book: _Book, sheet: str, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    with reported_damage(file, "a workbook"):
        require_compact(book.data, sheet, file)
        opened = book.sheets.get_sheet_by_name(sheet)
        rows = opened.to_python(skip_empty_area=False)
        if is_open_document(book.data):
            merged = merged_ranges(book.data, sheet)
        else:
            merged = opened.merged_cell_ranges or []
        for first, last in merged:
            _fill_merged(rows, first, last)
    lines = (",".join(map(_cell_text, row)) for row in rows)
    text = "".join([line + "\n" if line.strip(",") else "\n" for line in lines])
    source = StreamBytes(io.BytesIO(text.encode()).read)
    origin = open_delimited(source, file, names, options._replace(sep=","))
    facts = {**origin.facts, "format": "workbook", "sheet": sheet}
    del facts["separator"]
    return origin._replace(facts=facts, unit="row")


def _fill_merged(rows: list[list[Any]], first: tuple[int, int], last: tuple[int, int]) -> None:
    """A title that is alone in its row stays one cell, or it would pass for a header."""
    (top, left), (bottom, right) = first, last
    if top >= len(rows) or left >= len(rows[top]):
        return
    value, is_alone = rows[top][left], rows[top].count("") == len(rows[top]) - 1
    if not (is_alone and isinstance(value, str) and right > left):
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = [value] * len(row[left : right + 1])


def _cell_text(cell: object) -> str:
    """As a field of CSV. `csv.writer` would add a quarter to the time, by inspecting numbers."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else spelled(cell)
    if isinstance(cell, timedelta):
        seconds, fraction = divmod(abs(cell), timedelta(seconds=1))
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{'-' if cell.days < 0 else ''}{clock}.{fraction.microseconds:06}".removesuffix(
            ".000000"
        )
    if isinstance(cell, str):
        text = " ".join(cell.splitlines())  # one row a line keeps the sheet's row numbers
        return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
    return spelled(cell).removesuffix(" 00:00:00")
