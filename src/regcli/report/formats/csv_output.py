"""CSV output, at full precision.

Cells are converted and joined by Arrow, a column at a time, and the output comes as chunks of
UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe, unless `verbatim`
is set.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regcli.numeric import arrow
from regcli.report.formats.flat_tables import Batch, FlatTable, Labels, statistic_array

# A spreadsheet runs a cell that matches the first pattern, unless the cell is just a number.
_FORMULA = r"^[\t\r]|^\s*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]"
_NUMBER = r"^ *[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *$"
# For each byte, whether a match of _FORMULA can begin with it. 0xEF begins the full-width signs.
_MAY_OPEN_FORMULA = np.isin(np.arange(256), list(b"-+=@ \t\r\n\f\xef"))
_NEEDS_QUOTES = ',"\n\r;\t'


def table_csv(table: FlatTable, verbatim: bool, with_header: bool = True) -> Iterator[Any]:
    """Encode a table."""
    if with_header:
        yield from header_line(table.names, verbatim)
    yield from table.map(partial(_encode_batch, verbatim))


def _encode_batch(verbatim: bool, batch: Batch) -> memoryview:
    return csv_lines([_cells(column, verbatim) for column in batch])


def _cells(column: pa.Array | Labels, verbatim: bool) -> pa.Array:
    """Convert a column to escaped cells."""
    if isinstance(column, Labels):
        return text_cells(column.texts(), verbatim).take(column.indices)
    if column.type == pa.string():
        return text_cells(column, verbatim)
    return column.cast(pa.string())


def numbers_as_text(name: str, values: NDArray[Any]) -> pa.Array:
    """Convert the values of the statistic `name` to text, with nulls where they are undefined."""
    return statistic_array(name, values).cast(pa.string())


def text_cells(cells: pa.Array, verbatim: bool) -> pa.Array:
    """Escape a column of text: disarm spreadsheet formulas, and add quotes where they are needed.

    Regular expressions are slow, so each is run only if a quick look at the bytes calls for it.
    """
    bounds, data = arrow.text_buffers(cells)
    content = data[bounds[0] : bounds[-1]].tobytes()
    if not content:
        return cells

    first_bytes = data[np.minimum(bounds[:-1], bounds[-1] - 1)]
    if not verbatim and _MAY_OPEN_FORMULA[first_bytes].any() and not _all_numbers(cells, content):
        is_formula = pc.and_not(
            pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER)
        )
        cells = pc.if_else(is_formula, _surround("'", cells, ""), cells)

    if any(byte in content for byte in _NEEDS_QUOTES.encode()):
        quoted = _surround('"', pc.replace_substring(cells, '"', '""'), '"')
        cells = pc.if_else(pc.match_substring_regex(cells, f"[{_NEEDS_QUOTES}]"), quoted, cells)
    return cells


def _all_numbers(cells: pa.Array, content: bytes) -> bool:
    """Return whether a spreadsheet would read every cell as a number."""
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    # Arrow accepts -inf and -nan, but a spreadsheet reads them as formulas.
    return b"n" not in content and b"N" not in content


def _surround(opening: str, cells: pa.Array, closing: str) -> pa.Array:
    separator = arrow.scalar("")
    return pc.binary_join_element_wise(
        arrow.scalar(opening), cells, arrow.scalar(closing), separator
    )


def header_line(header: Sequence[str], verbatim: bool) -> Iterator[bytes]:
    """Yield the line of column names, as one chunk."""
    names = text_cells(arrow.strings(header), verbatim).to_pylist()
    line = ",".join(names) + "\n"
    yield line.encode()


def csv_lines(columns: Sequence[pa.Array | str]) -> memoryview:
    """Join escaped columns into lines of CSV. A plain string is the same in every row."""
    *others, last = columns
    last_with_newline = _join([last, "\n"], separator="", null_text="")
    return _as_chunk(_join([*others, last_with_newline], separator=",", null_text=""))


def concatenate_rows(parts: Sequence[pa.Array | str], null_text: str) -> memoryview:
    """Concatenate the parts of each row, and then all the rows, into one chunk of UTF-8.

    A part is a column of Arrow strings, or a plain string that is the same in every row.
    """
    return _as_chunk(_join(parts, separator="", null_text=null_text))


def _join(parts: Sequence[pa.Array | str], separator: str, null_text: str) -> pa.Array:
    """Join the parts of each row. A separator is much cheaper than the same text as a part."""
    pieces = [arrow.scalar(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(
        *pieces, arrow.scalar(separator), null_handling="replace", null_replacement=null_text
    )


def _as_chunk(rows: pa.Array) -> memoryview:
    bounds, data = arrow.text_buffers(rows)
    return data[bounds[0] : bounds[-1]].data
