"""How far a sheet of an xlsx file reaches, before it is read.

calamine lays out every cell up to the last one, so a stray cell far away can take all memory.
"""

import io
import posixpath
import re
import zipfile
from xml.etree import ElementTree

from regcli import limits
from regcli.errors import DataError, Place, quoted

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?!/)')
_CELL_BYTES = 30  # about the least XML that a filled cell takes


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
