"""The values of cells that spell numbers, money or durations."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.sources.cells.shapes import Shapes
from regcli.sources.cells.spelling import DURATIONS, NUMBERS, Cell, Look, plain_number

_MINUS = "\u2212".encode()


def read_numbers(shapes: Shapes, decimal: str) -> Floats:
    """NaN for a label that spells none."""
    values = _figures(shapes, decimal)
    if any(cell.spelling.look in DURATIONS for cell in shapes.cells):
        values = _durations(shapes, values)
    dashes = [cell.spelling.look in NUMBERS and not cell.figures for cell in shapes.cells]
    if any(dashes):
        values[np.take(dashes, shapes.of_label)] = 0
    if any(cell.negative for cell in shapes.cells):
        values *= _by_label([-1.0 if cell.negative else 1.0 for cell in shapes.cells], shapes)
    if shapes.named_gaps is not None:
        values[shapes.named_gaps] = np.nan
    return values


def blank_out(values: Floats, na: Sequence[str]) -> None:
    """`--na -999` also covers -999.0, and a number stored as one."""
    for marker in na:
        number = marker_number(marker)
        if number is not None:
            values[values == number] = np.nan


def marker_number(marker: str) -> float | None:
    """Return the number that a marker of missing values spells, if any."""
    if re.fullmatch(plain_number(".") + r"|-?inf|-?\d+,\d\d?", marker.strip()):
        return float(marker.replace(",", "."))
    return None


def _figures(shapes: Shapes, decimal: str) -> Floats:
    """Each shape has a stencil of the bytes that are left for Arrow to parse as a number."""
    pairs = zip(shapes.texts, shapes.cells, strict=True)
    stencils = [_stencil(text, cell, decimal) for text, cell in pairs]
    table = arrow.from_text_buffers(np.cumsum([0, *map(len, stencils)]), b"".join(stencils))
    laid = arrow.text_buffers(table.take(arrow.from_numpy(shapes.of_label)))[1]
    bounds, data = arrow.text_buffers(shapes.labels)
    data = data[bounds[0] : bounds[-1]]
    kept = data[laid[: len(data)].view(np.bool_)]
    if decimal == ",":
        kept[kept == ord(",")] = ord(".")
    if any("\u2212" in cell.figures for cell in shapes.cells):  # in an exponent
        kept[kept == _MINUS[-1]] = ord("-")
    lengths = np.take(np.array(list(map(sum, stencils)), np.int32), shapes.of_label)
    ends = np.concatenate([np.zeros(1, np.int32), np.cumsum(lengths, dtype=np.int32)])
    return arrow.floats(arrow.from_text_buffers(ends, kept, lengths == 0).cast(pa.float64()))


def _stencil(text: str, cell: Cell, decimal: str) -> bytes:
    """A 1 for each byte to keep. A duration keeps only its digits: 1:02:58.5 is 102585."""
    marks = "" if cell.spelling.look in DURATIONS else f"{decimal}+-\u2212eEinftyINFTY"
    figures = range(cell.start, cell.start + len(cell.figures))
    return b"".join(
        bytes(len(own.encode()) - 1) + bytes([at in figures and own in "0123456789" + marks])
        for at, own in enumerate(text)
    )


def _durations(shapes: Shapes, digits: Floats) -> Floats:
    """a:bb is 60 a + b, and h:mm:ss is 3600 h + 60 m + s. NaN if a part is over 59."""
    faces = zip(*map(_clock_face, shapes.cells), strict=True)
    is_duration, scale, first, noon = (_by_label(face, shapes) for face in faces)
    # Whole numbers of the last decimal, so that there is one rounding. Exact below 2^53.
    larger = np.floor(digits / (100 * scale))
    smallest = digits - larger * (100 * scale)
    hours = np.floor(larger / 100) * (first == 3600)
    middle = larger - 100 * hours
    total = (hours * 3600 + middle * 60) * scale + smallest
    if (noon >= 0).any():
        half_day = 12 * first * scale
        total = np.where(noon >= 0, total % half_day + noon * half_day, total)
    total[(smallest >= 60 * scale) | ((middle >= 60) & (first == 3600))] = np.nan
    return np.where(is_duration, total / scale, digits)


def _by_label(of_shape: Sequence[float], shapes: Shapes) -> Floats:
    """One value stands for all, if they are the same."""
    return np.take(of_shape, shapes.of_label if len(set(of_shape)) > 1 else [0])


def _clock_face(cell: Cell) -> tuple[bool, float, float, float]:
    """Whether it is a duration, 10^decimals, the worth of its first part, and am 0, pm 1 or -1."""
    fraction = re.search(r"[.,](\d+)", cell.figures)
    return (
        cell.spelling.look in DURATIONS,
        10.0 ** (len(fraction[1]) if fraction else 0),
        60.0 if cell.spelling.look == Look.SIXTIETHS else 3600.0,
        {"am": 0.0, "pm": 1.0}.get(cell.figures[-2:].lower(), -1.0),
    )
