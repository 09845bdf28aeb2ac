"""The top of a text file: its dialect, its names, and where its rows begin.

Which columns of a text file pyarrow can read as numbers, judged from its first rows.

This is a bet on speed, and decides nothing. The rest travel as text, as does any block in which
the bet fails, and the census of the whole column then says what the text means.
"""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from regcli import limits
from regcli.errors import DataError, Place, Remedy
from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import (
    DURATIONS,
    NUMBERS,
    Look,
    is_common_marker,
    look,
    missing_numbers,
    plain_number,
)
from regcli.sources.pieces import FormatMetadata, PieceError, Selection
from regcli.sources.streams import Bytes
from regcli.sources.text.framing import (
    Dialect,
    Interruptions,
    decoded,
    numeric,
    require_short_lines,
)
from regcli.sources.text.header_search import (
    SAMPLE_ROWS,
    SEARCHED_LINES,
    Record,
    Search,
    columns_of,
    has_row_names,
    looks_like_data,
    require_no_label,
    require_no_rows_above,
)

_SAMPLE_CELLS = 20_000
_MOST_UNIT_ROWS, _ROWS_BELOW_UNITS = 3, 12
_LEAST_ROWS_BELOW_YEARS = 4
_YEAR = r"(19|20)\d\d"

_ID = "-?(?:0|[1-9][0-9]{0,14})"
_GLANCE = 5  # cells


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    header_line: int | None
    header_looks_like_data: bool
    first_line: int
    body: int  # the byte at which the rows begin
    row_bytes: int
    sample: list[list[str]]
    interruptions: Interruptions
    notes: Sequence[tuple[str, str]]


def find_layout(source: Bytes, file: str, names: Collection[str], options: ReadOptions) -> Layout:
    start = len(BOM_UTF8) if source.peek(0, len(BOM_UTF8)) == BOM_UTF8 else 0
    raw = _head(source, start, options.skip or 0)
    search = Search(_as_text(raw, file, options), names, options)
    separator, header = search.by_names() or search.by_width() or _no_rows(search, file)
    body = header.line if options.no_header else header.end
    has_comments = options.no_header or header.was_comment
    count = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // len(header.fields), 5))
    below = search.records(body, separator, count)
    rows = [row for row in below if not (has_comments and row.is_comment and row != header)]
    row_names = has_row_names(
        header.fields, [row.fields for row in rows if row.fields != header.fields]
    )
    fields = ["", *header.fields] if row_names else header.fields
    dialect, columns = columns_of(separator, fields, options.no_header)
    rows = [row for row in rows if dialect.fits(row.fields)]
    units = [] if options.no_header else _rows_of_units(rows, options)
    if header.was_comment and not units:
        units = list(takewhile(lambda row: row.is_comment, below))
    body = units[-1].end if units else body
    described = [own.fields for own in [*units, *([] if options.no_header else [header])]]
    sample = [row.fields for row in rows if row.fields not in described]
    if header.line and not search.fixed:
        above = search.records(0, separator, header.line)
        require_no_rows_above(above, header, sample, file)
        require_no_label(above, header, below, names, file)
    if widths := Counter(map(len, sample)).most_common(1):
        dialect = dialect._replace(width=widths[0][0])

    def spelled(record: Record) -> bytes:
        return b"".join(raw[record.line : record.end]).rstrip(b"\r\n")

    has_numbers = any(any(numeric(row)) for row in sample[:_ROWS_BELOW_UNITS])
    is_data = not options.no_header and looks_like_data(fields, sample)
    may_repeat = not (options.no_header or is_data) and (has_numbers or dialect.least > 1)
    return Layout(
        dialect=dialect,
        names=columns,
        header_line=None if options.no_header else header.line + 1,
        header_looks_like_data=is_data,
        first_line=body + 1,
        body=start + sum(map(len, raw[:body])),
        row_bytes=sum(map(len, raw[body:])) // max(len(raw) - body, 1) + 1,
        sample=sample,
        interruptions=Interruptions(
            dialect,
            header=spelled(header) if may_repeat else b"",
            units=tuple(map(spelled, units)),
            has_numbers=has_numbers,
            comments=has_comments,
        ),
        notes=_notes_on_units(units, file),
    )


def _head(source: Bytes, start: int, skip: int) -> list[bytes]:
    """Whole lines from the top: the same ones, however the rest is cut."""
    size = 2**16
    while True:
        data = source.peek(start, size)
        lines = data.splitlines(keepends=True)
        if len(data) < size or len(lines[-1]) > limits.LINE_BYTES:
            return lines
        if len(lines) > skip + (SAMPLE_ROWS if size < 2**20 else 2):
            return lines[:-1]
        size = min(size * 4, size + limits.LINE_BYTES)


def _as_text(raw: list[bytes], file: str, options: ReadOptions) -> list[str]:
    top = b"".join(raw)
    _require_no_binary(top[:256], file)
    try:
        require_short_lines(top)
        decoded(top)
    except PieceError as error:
        line, message, hint, remedies, *_ = error.fault
        remedies = [] if options.encoding else remedies
        place = Place(file, line + 1)
        raise DataError(message, place=place, hint=hint, remedies=remedies) from error
    return [line.decode() for line in raw[: (options.skip or 0) + SEARCHED_LINES + SAMPLE_ROWS]]


def _require_no_binary(start: bytes, file: str) -> None:
    """UTF-16 with a byte-order mark is left for the decoder to report."""
    is_utf16 = start.count(0) * 3 > len(start) and b"\0\0" not in start
    if not start.startswith((b"\xff\xfe", b"\xfe\xff")) and (is_utf16 or b"\0\0" in start):
        encoding = ["--encoding", "utf-16-le" if start[0] else "utf-16-be"]
        remedies = [Remedy("If it is Unicode text from Windows", encoding)] if is_utf16 else []
        message = "this is neither UTF-8 text nor a format that is read"
        raise DataError(message, place=Place(file), remedies=remedies)


def _no_rows(search: Search, file: str) -> tuple[str, Record]:
    where = " below --skip" if search.skip and search.fixed else ""
    if len(search.lines) > search.skip + SEARCHED_LINES:
        where = f" in the first {SEARCHED_LINES:,} lines{where}"
    raise DataError(f"there are no rows{where}", place=Place(file))


def _rows_of_units(rows: list[Record], options: ReadOptions) -> list[Record]:
    """The first rows, if they have words and no number where those below have numbers."""
    missing, units = missing_numbers(options.na), list[Record]()
    for count, row in enumerate(rows[:_MOST_UNIT_ROWS], 1):
        if _is_row_of_years(row, rows[count:], bool(units), options):
            units.append(row)
            continue
        own = numeric(row.fields)
        below = [later.fields for later in rows[count : count + _ROWS_BELOW_UNITS]]
        if all(own) or not below:
            break
        columns = list(zip(row.fields, own, zip(*below, strict=False), strict=False))
        heads = [
            (cell, is_number) for cell, is_number, cells in columns if _are_numbers(cells, missing)
        ]
        words = sum(look(cell, missing) in (Look.TEXT, Look.QUANTITY) for cell, _ in heads)
        has_amount = any(is_number or _is_amount(cell) for cell, is_number in heads)
        has_label = any(cell.strip() and cell in cells for cell, _, cells in columns)
        if not heads or has_amount or 2 * words < len(heads) or has_label:
            break
        units.append(row)
    return units


def _is_row_of_years(
    row: Record, below: list[Record], follows_units: bool, options: ReadOptions
) -> bool:
    """Return whether a row gives the year of each column, as in `,2021,2021`.

    Its cells must all be years, above columns that hold other numbers. A row of data can look like
    that, so it takes two of three further signs: a row of units next to it, a blank where all rows
    of data have a label, and a year that lies far outside the values of its column.
    """
    cells = [cell.strip() for cell in row.fields]
    years = {position: cell for position, cell in enumerate(cells) if cell}
    if not years or not all(re.fullmatch(_YEAR, cell) for cell in years.values()):
        return False
    if not below or any(_holds_years(below, position) for position in years):
        return False

    units = _rows_of_units(below, options)
    columns = list(zip(*(later.fields for later in below[len(units) :]), strict=False))
    is_far_out = any(
        _is_far_outside(int(year), columns[position])
        for position, year in years.items()
        if position < len(columns)
    )
    unit_cells = [cell for unit in units for cell in unit.fields if cell.strip()]
    beside_units = follows_units or not all(map(is_common_marker, unit_cells))
    lacks_label = any(
        not cell and all(map(str.strip, column)) and not any(numeric(list(column)))
        for cell, column in zip(cells, columns, strict=False)
    )
    if len(years) == 1 and not beside_units:
        return False
    return beside_units + lacks_label + is_far_out >= 2


def _holds_years(rows: list[Record], position: int) -> bool:
    """Return whether at least half of a column's filled cells are years."""
    cells = [cell.strip() for row in rows for cell in row.fields[position : position + 1]]
    years = [cell for cell in cells if re.fullmatch(_YEAR, cell)]
    return 2 * len(years) >= sum(map(bool, cells))


def _is_far_outside(year: int, cells: Sequence[str]) -> bool:
    """Return whether a year is farther from the numbers in the cells than their whole range."""
    numbers = [cell for cell in cells if re.fullmatch(plain_number(".,"), cell.strip())]
    values = [float(cell.replace(",", ".")) for cell in numbers]
    if len(values) < _LEAST_ROWS_BELOW_YEARS:
        return False
    return max(min(values) - year, year - max(values)) > max(values) - min(values)


def _are_numbers(cells: Sequence[str], missing: frozenset[str]) -> bool:
    """But for further rows of units at the top."""
    filled = [cell for cell in cells if cell.strip() not in missing]
    found = numeric(filled)
    return any(found) and 2 * sum(found) > len(found) - (_MOST_UNIT_ROWS - 1) and found[-1]


def _is_amount(cell: str) -> bool:
    """12kg and <0.5 are, where 1/s and 10^3/uL are units."""
    return look(cell) == Look.QUANTITY and not cell.strip().startswith(("1/", "1000", "10^"))


def _notes_on_units(units: list[Record], file: str) -> list[tuple[str, str]]:
    if not units:
        return []
    first, last = units[0].line + 1, units[-1].end
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    return [("units-row", f"Passed over {lines} of {file} as units or descriptions.")]


class Transport(NamedTuple):
    numbers: frozenset[str]
    identifiers: frozenset[str]  # whole numbers used as labels
    amounts: frozenset[str]  # text such as $1,200, which is too varied for a dictionary
    codes: dict[str, float]  # long whole numbers: one below this may have lost a leading zero
    decimal: str


def choose_transport(
    layout: Layout, selection: Selection, options: ReadOptions
) -> tuple[Transport, dict[str, FormatMetadata]]:
    missing, separator = missing_numbers(options.na), layout.dialect.separator
    columns = [
        [cell for cell in map(str.strip, column) if cell not in missing]
        for column in zip(*layout.sample, strict=False)
    ]
    commas = options.decimal == "," or any(map(_proves_comma, columns))
    decimal = "," if commas and separator != "," else "."
    numbers, identifiers, amounts, codes = set(), set(), set(), {}
    for name, position in selection.positions.items():
        cells = columns[position] if position < len(columns) else []
        dated = cells and options.date_format and dates.fits(cells[0], options.date_format)
        if not cells or dated or name in selection.as_text:
            continue
        if name in selection.keys:
            if _all_match(_ID, cells):
                identifiers.add(name)
        elif _is_plain(cells, decimal, options, commas or name in selection.had_commas):
            numbers.add(name)
            if _all_match("[0-9]{4,}", cells):
                codes[name] = 10.0 ** (min(map(len, cells)) - 1)
        elif _are_varied_amounts(cells):
            amounts.add(name)
    shared = FormatMetadata(beside_commas=commas, semicolons=separator == ";")
    clues = dict.fromkeys(selection.positions, shared)
    clues |= dict.fromkeys(numbers, shared._replace(numeric=True, decimal=decimal))
    clues |= dict.fromkeys(identifiers, shared._replace(numeric=True))
    transport = Transport(
        frozenset(numbers), frozenset(identifiers), frozenset(amounts), codes, decimal
    )
    return transport, clues


def _is_plain(cells: list[str], decimal: str, options: ReadOptions, commas: bool) -> bool:
    """Whether they are numbers whose marks leave no doubt."""
    if not _all_match(plain_number(decimal), cells):
        return False
    if decimal == ",":
        return options.decimal == "," or "," not in "".join(cells) or _proves_comma(cells)
    pointed = [cell for cell in cells if "." in cell]
    if pointed and _all_match(r"\D?[1-9]\d{0,2}\.\d{3}", pointed):
        return not commas and all("." in cell or cell == "0" for cell in cells)
    return True


def _are_varied_amounts(cells: list[str]) -> bool:
    varied = len(set(cells)) > 0.99 * len(cells)
    return varied and all(look(cell) in (*NUMBERS, *DURATIONS) for cell in cells[:_GLANCE])


def _proves_comma(cells: list[str]) -> bool:
    return "," in "".join(cells) and any(look(cell) == Look.COMMA for cell in cells if "," in cell)


def _all_match(pattern: str, cells: list[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, cells))
