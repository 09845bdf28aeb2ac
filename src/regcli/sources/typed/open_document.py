"""The merged cells of an OpenDocument spreadsheet (ODS), which calamine does not report."""

import io
import re
import zipfile
from xml.etree import ElementTree

_CONTENT = "content.xml"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MERGED_CELL = rb"-spanned=.(?!1\D)"

Cell = tuple[int, int]  # a row and a column, counted from 0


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
