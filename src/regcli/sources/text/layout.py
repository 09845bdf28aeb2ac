"""Finding the header and the separator at the top of a text file."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from regcli import limits
from regcli.errors import DataError, Place
from regcli.formula.tokens import clean_name
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import plain_number
from regcli.sources.pieces import PieceError
from regcli.sources.streams import Bytes
from regcli.sources.text.framing import Dialect, decoded, is_blank, records, require_short_lines

_SEPARATORS = ",;\t| "
_SEARCHED_LINES = 1000
_LEAST_DATA_ROWS = 3
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 20_000


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]
    header_line: int | None
    first_line: int
    body: int  # the byte at which the rows begin
    row_bytes: int
    sample: list[list[str]]


class _Record(NamedTuple):
    line: int
    end: int
    fields: list[str]


def find_layout(source: Bytes, file: str, names: Collection[str], options: ReadOptions) -> Layout:
    skip = options.skip or 0
    start = len(BOM_UTF8) if source.peek(0, len(BOM_UTF8)) == BOM_UTF8 else 0
    raw = _head(source, start, skip)
    try:
        require_short_lines(b"".join(raw))
        decoded(b"".join(raw))
    except PieceError as error:
        raise DataError(
            error.message, place=Place(file, error.line + 1), hint=error.hint
        ) from error
    if any(b"\0\0" in line or line.count(0) * 3 > len(line) for line in raw[:2]):
        hint = "If it is text in UTF-16, name that with --encoding."
        raise DataError("this is not a text file", place=Place(file), hint=hint)
    lines = [line.decode() for line in raw[: skip + _SEARCHED_LINES + _SAMPLE_ROWS]]
    search = _Search(lines, skip, options)
    found = (None if options.no_header else search.by_names(names)) or search.by_width()
    if found is None:
        where = " below --skip" if skip else ""
        if len(lines) > skip + _SEARCHED_LINES:
            where = f" in the first {_SEARCHED_LINES:,} lines{where}"
        raise DataError(f"there are no rows{where}", place=Place(file))
    separator, header = found
    body = header.line if options.no_header else header.end
    dialect, columns = _columns(separator, header.fields, options.no_header)
    rows = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // dialect.most, 5))
    sample = [row.fields for row in search.records(body, separator, rows)]
    sample = [fields for fields in sample if dialect.fits(fields)]
    if header.line and not search.fixed:
        above = search.records(0, separator, header.line)
        _require_no_rows_above(above, header, sample, file)
        _require_no_label(above, header, search.records(body, separator, rows), names, file)
    widths = Counter(map(len, sample)).most_common(1)
    return Layout(
        dialect._replace(width=widths[0][0]) if widths else dialect,
        columns,
        None if options.no_header else header.line + 1,
        body + 1,
        start + sum(map(len, raw[:body])),
        sum(map(len, raw[body:])) // max(len(raw) - body, 1) + 1,
        sample,
    )


def _require_no_rows_above(
    top: list[_Record], header: _Record, sample: list[list[str]], file: str
) -> None:
    """Titles and comments are passed over in silence, but data must not be."""
    shape = _numeric(sample[0]) if sample else []
    above = [row for row in top if row.end <= header.line and not row.fields[0].startswith("#")]
    shapes = [(row, _numeric(row.fields)) for row in above]
    rows = [row for row, own in shapes if sum(own) > 1 or (any(own) and own == shape)]
    if len(rows) >= _LEAST_DATA_ROWS:
        raise DataError(
            f"the header is on line {header.line + 1}, but the rows above it look like data",
            place=Place(file, rows[0].line + 1),
            hint=f"Mend the file, or leave them out with --skip {header.line}.",
        )


def _numeric(fields: list[str]) -> list[bool]:
    return [re.fullmatch(plain_number(".,"), field.strip()) is not None for field in fields]


def _head(source: Bytes, start: int, skip: int) -> list[bytes]:
    """Whole lines from the top: the same ones, however the rest is cut."""
    size = 2**16
    while True:
        data = source.peek(start, size)
        lines = data.splitlines(keepends=True)
        if len(data) < size or len(lines[-1]) > limits.LINE_BYTES:
            return lines
        if len(lines) > skip + (_SAMPLE_ROWS if size < 2**20 else 2):
            return lines[:-1]
        size = min(size * 4, size + limits.LINE_BYTES)


def _columns(separator: str, fields: list[str], unnamed: bool) -> tuple[Dialect, tuple[str, ...]]:
    names = [f"V{n + 1}" if unnamed else clean_name(field) for n, field in enumerate(fields)]
    least = max((n + 1 for n, name in enumerate(names) if name), default=1)
    return Dialect(separator, len(names), least, len(names)), tuple(names)


class _Search:
    def __init__(self, lines: list[str], skip: int, options: ReadOptions) -> None:
        self.lines, self.skip = lines, skip
        self.separators = options.separator or _SEPARATORS
        self.fixed = options.skip is not None or options.no_header

    def records(self, line: int, separator: str, count: int) -> list[_Record]:
        """The next records that are not blank."""
        found: list[_Record] = []
        start = line
        with records(islice(self.lines, line, None), separator) as reader:
            for fields in reader:
                if not is_blank(fields):
                    found.append(_Record(start, line + reader.line_num, fields))
                start = line + reader.line_num
                if len(found) == count:
                    break
        return found

    def candidates(self, separators: str) -> Iterator[tuple[str, _Record]]:
        last = self.skip + 1 if self.fixed else min(self.skip + _SEARCHED_LINES, len(self.lines))
        for line in range(self.skip, last):
            for separator in separators:
                if self.fixed or self.lines[line].strip(_SEPARATORS + "\r\n"):
                    yield from ((separator, record) for record in self.records(line, separator, 1))

    def by_names(self, names: Collection[str]) -> tuple[str, _Record] | None:
        """The first line that holds the names and has rows of its width below; else the nearest."""
        wanted = {name.casefold() for name in names}
        if not wanted:
            return None
        best, best_score = None, (False, False, 0, False)
        marks = self.separators.replace(" ", "")
        for separators in (marks, " " if " " in self.separators else ""):
            for separator, record in self.candidates(separators):
                if not (count := len(wanted & set(_folded(record)))):
                    continue
                dialect = _columns(separator, record.fields, False)[0]
                below = self.records(record.end, separator, 5)
                fitting = [dialect.fits(row.fields) for row in below]
                fits = any(fitting[:1]) or 2 * sum(fitting) > len(fitting)
                if not self.fixed and any(fitting[:1]) and _only_lists(wanted, record, below):
                    continue
                if best and all(best_score[:2]) and not _outranks(wanted, record, below, best[1]):
                    continue
                score = (count == len(wanted), fits, count, len(record.fields) > 1)
                if all(score):
                    return separator, record
                row_names = bool(below) and all(len(r.fields) == dialect.most + 1 for r in below)
                if score > best_score and (fits or row_names or separator != " "):
                    best, best_score = (separator, record), score
        return best

    def by_width(self) -> tuple[str, _Record] | None:
        """The top of the longest run of rows of one width."""
        runs = {separator: self.longest_run(separator) for separator in self.separators}
        marks = [mark for mark in reversed(self.separators) if runs[mark] and mark != " "]
        separator = max(marks, key=lambda mark: len(runs[mark]), default=self.separators[-1])
        if separator == " " and len(self.separators) > 1:
            rows = self.records(self.skip, " ", _SAMPLE_ROWS)
            if 2 * len(runs[" "]) <= len(rows):
                separator = self.separators[0]
        if self.fixed or not runs[separator]:
            return next(self.candidates(separator), None)
        run = runs[separator]
        return separator, next((row for row, below in pairwise(run) if _heads(row, below)), run[0])

    def longest_run(self, separator: str) -> list[_Record]:
        rows = self.records(self.skip, separator, _SAMPLE_ROWS)
        rows = [row for row in rows if not row.fields[0].startswith("# ")]
        widths = groupby(rows, lambda row: len(row.fields))
        runs = [list(run) for width, run in widths if width > 1]
        # An indent of tabs makes no columns.
        runs = [run for run in runs if any(sum(map(bool, row.fields)) > 1 for row in run)]
        run = max(runs, key=len, default=[])
        if run and (above := rows.index(run[0])):
            # Rows may end in a separator that the header lacks, or the other way round.
            header = rows[above - 1]
            dialect = _columns(separator, header.fields, False)[0]
            if dialect.least > 1 and all(dialect.fits(row.fields) for row in run):
                return [header, *run]
        return run


def _folded(record: _Record) -> list[str]:
    return [clean_name(field).casefold() for field in record.fields]


def _names_numbers(wanted: set[str], record: _Record, below: list[_Record]) -> bool:
    """Whether one of the names stands above a number. A label that spells a name does not."""
    positions = [at for at, field in enumerate(_folded(record)) if field in wanted]
    return any(_numeric(row.fields[at : at + 1]) == [True] for row in below for at in positions)


def _outranks(wanted: set[str], record: _Record, below: list[_Record], earlier: _Record) -> bool:
    """Whether a line is the header, although an earlier one holds all the names too."""
    return earlier.fields[0].startswith("#") or _names_numbers(wanted, record, below)


def _only_lists(wanted: set[str], record: _Record, below: list[_Record]) -> bool:
    """Whether a line is a comment that lists the names, with the header right under it."""
    return wanted <= set(_folded(below[0])) and _outranks(wanted, below[0], below[1:], record)


def _require_no_label(
    above: list[_Record], header: _Record, below: list[_Record], names: Collection[str], file: str
) -> None:
    """In the midst of a table of labels, a line that spells a name may be just another row."""
    wanted = {name.casefold() for name in names}
    before = [row for row in above if row.end == header.line and not row.fields[0].startswith("#")]
    alike = any(len(row.fields) == len(header.fields) and all(row.fields) for row in before)
    if wanted and alike and not _names_numbers(wanted, header, below):
        raise DataError(
            "this line could be the header, or a row of the table above it",
            place=Place(file, header.line + 1),
            hint=f"If it is the header, add --skip {header.line}. If not, a column is missing.",
        )


def _heads(row: _Record, below: _Record) -> bool:
    """Whether a row is the header, and not a title padded with separators."""
    filled, filled_below = (sum(map(bool, record.fields)) for record in (row, below))
    return 2 * filled > max(filled_below, 2) or any(_numeric(below.fields))
