"""Spreadsheet workbooks, which are read whole and then by the rules for text.

How far a sheet of an xlsx file reaches, before it is read.

calamine lays out every cell up to the last one, so a stray cell far away can take all memory.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Collection
from datetime import timedelta
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from regcli import limits
from regcli.errors import DataError, Place, RegressError, UsageError, join_words, quoted, suggestion
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import spelled
from regcli.sources.pieces import Origin
from regcli.sources.streams import StreamBytes, reported_damage
from regcli.sources.text.delimited import open_delimited

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')
_CELL_BYTES = 30  # about the least XML that a filled cell takes

_CONTENT = "content.xml"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MERGED_CELL = rb"-spanned=.(?!1\D)"

Cell = tuple[int, int]  # a row and a column, counted from 0


def require_compact(data: bytes, sheet: str, file: str) -> None:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        part = _part(archive, sheet)
        if part is None:
            return
        with archive.open(part) as stream:
            stated = _DIMENSION.search(stream.read(4096))
        allowed = limits.sparse_cells(archive.getinfo(part).file_size // _CELL_BYTES)
        if stated and 1 < _column_number(stated[1]) * int(stated[2]) <= allowed:
            return
        cells = _FILLED_CELL.findall(archive.read(part))
    if not cells:
        return
    rightmost = max(cells, key=lambda cell: (len(cell[0]), cell[0]))
    lowest = max(cells, key=lambda cell: int(cell[1]))
    if _column_number(rightmost[0]) * int(lowest[1]) > limits.sparse_cells(len(cells)):
        far = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (rightmost, lowest)))
        raise DataError(
            f"sheet {quoted(sheet)} has only {len(cells):,} filled cells, but reaches to {far}",
            place=Place(file),
            hint="Delete any stray cell out there, or save the table as CSV.",
        )


def _part(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """The sheet's XML in the archive; None in a workbook of another kind."""
    if "xl/workbook.xml" not in archive.namelist():
        return None
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for own in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        if own.get("name") == sheet:
            link = next(value for key, value in own.attrib.items() if key.endswith("}id"))
            return posixpath.join("/xl", targets[link]).lstrip("/")
    return None


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def is_open_document(data: bytes) -> bool:
    """Return whether a workbook is an ODS file."""
    if not data.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return _CONTENT in archive.namelist()


def merged_ranges(data: bytes, sheet: str) -> list[tuple[Cell, Cell]]:
    """Return the top left and bottom right cells of each merged range in a sheet."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        content = archive.read(_CONTENT)
    if not re.search(_MERGED_CELL, content):
        return []
    for table in ElementTree.fromstring(content).iter(f"{_TABLE}table"):
        if table.get(f"{_TABLE}name") == sheet:
            return _ranges_in(table)
    return []


def _ranges_in(table: ElementTree.Element) -> list[tuple[Cell, Cell]]:
    ranges = []
    top = 0
    for row in table.iter(f"{_TABLE}table-row"):
        left = 0
        for cell in row:
            bottom = top + _count(cell, "rows-spanned") - 1
            right = left + _count(cell, "columns-spanned") - 1
            if bottom > top or right > left:
                ranges.append(((top, left), (bottom, right)))
            left += _count(cell, "columns-repeated")
        top += _count(row, "rows-repeated")
    return ranges


def _count(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(f"{_TABLE}number-{attribute}", 1))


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
            others = join_words([quoted(other) for other in sheets if other != sheet])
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
