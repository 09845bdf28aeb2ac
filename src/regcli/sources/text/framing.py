"""Records, quotes and physical lines: what pyarrow's CSV parser does not check or count.

Cutting text into chunks at the starts of records.

A cut depends only on the bytes just after it, so files and pipes are cut alike and nobody has to
scan a file ahead of the workers. It is a good guess, not a promise: the parser notices a chunk
that ends inside quotes, and the loader joins it to the next.
"""

import csv
import io
import re
import threading
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from regcli import limits
from regcli.errors import pluralize
from regcli.numeric.arrays import Bools, Ints
from regcli.sources.cells.spelling import DATES, DURATIONS, NUMBERS, look, plain_number
from regcli.sources.pieces import Fault, PieceError, Repeat
from regcli.sources.streams import Bytes, Chunk, StreamBytes, encoding_remedies

LINE_END = re.compile(rb"\r\n|\n|\r(?=[^\n])")
_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_LONGEST_FOOTER, _MOST_ODD_ROWS = 30, 1000
_SAMPLE_STEP = 251
_field_limit_lock = threading.RLock()
_CACHED_BYTES = 2**18

_COMMENT = rb"(?<![^\r\n])#(?:[ \t#][^\r\n]*)?(?![^\r\n])"
_LONGEST_TITLE = 30  # lines

_LOOKAHEAD = 2**16
_LINES_TRIED = 200
_TITLE_BYTES = 2**14


class Dialect(NamedTuple):
    separator: str
    width: int  # the fields of a typical row, which may end in a separator
    least: int  # up to the last named column
    most: int  # all of the header's; any further field must be empty

    def fits(self, fields: list[str]) -> bool:
        return len(fields) >= self.least and is_blank(fields[self.most :])

    @property
    def filler(self) -> bytes:
        """What a blank row may hold."""
        return b' \t\r\n"' + self.separator.encode()


def is_blank(fields: list[str]) -> bool:
    return not "".join(fields).strip(" \t")


def numeric(fields: list[str]) -> list[bool]:
    """Which of them are numbers, durations or dates."""
    return list(map(_is_numeric, fields))


def _is_numeric(field: str) -> bool:
    """Names and plain numbers spare a small run the compiling of every spelling."""
    if field.isidentifier() or not field:
        return False
    plain = re.fullmatch(plain_number(".,"), field) is not None
    return plain or look(field) in (*NUMBERS, *DURATIONS, *DATES)


@contextmanager
def records(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Any]:
    """A `csv` reader for fields of any allowed length. Its process-wide limit is put back."""
    if separator == " ":
        lines = (line.replace("\t", " ").rstrip(" \r\n") + "\n" for line in lines)
    with _field_limit_lock:
        usual = csv.field_size_limit(8 * limits.LINE_BYTES)
        try:
            yield csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        finally:
            csv.field_size_limit(usual)


def line_starts(data: bytes) -> Ints:
    """Where each physical line begins, and then the length of the data."""
    octets = np.frombuffer(data, np.uint8)
    ends = octets == _LF
    if b"\r" in data:
        alone = octets == _CR
        alone[:-1] &= ~ends[1:]
        ends |= alone
    ends[-1:] = True
    return np.concatenate([[0], np.flatnonzero(ends) + 1])


def decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = len(line_starts(data[: error.start + 1])) - 2
        message = f"the byte 0x{data[error.start]:02X} is not UTF-8"
        if not data[: error.start].isascii():  # any other encoding would garble the text above
            hint = "The text above it is UTF-8. Retype the character, or convert the added rows."
            raise PieceError(Fault(line, message, hint)) from error
        raise PieceError(Fault(line, message, remedies=encoding_remedies(data[:2]))) from error


def require_short_lines(data: bytes) -> None:
    if len(data) > limits.LINE_BYTES:
        long = np.diff(line_starts(data)) > limits.LINE_BYTES
        if long.any():
            message = f"this line is longer than the limit of {limits.LINE_BYTES >> 20} MB"
            hint = "Is this a text file with a row a line?"
            raise PieceError(Fault(int(long.argmax()), message, hint))


def without_footer(data: bytes, count: int, dialect: Dialect) -> bytes:
    """Blank rows at the very end are not counted: an editor does not show them as a footer."""
    starts = line_starts(data.rstrip(dialect.filler))
    return data[: starts[max(len(starts) - 1 - count, 0)]]


def field_quotes(data: bytes, separator: str) -> Ints | None:
    """The quotes that open and close fields, or None if the data needs `tidied` to tell."""
    if b'"' not in data:
        return np.zeros(0, np.intp)
    if separator == " ":
        return None
    octets = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(octets == _QUOTE)
    edge = np.zeros(256, bool)
    edge[[_LF, _CR, _QUOTE, ord(separator)]] = True
    opening, closing = quotes[::2], quotes[1::2]
    if (
        len(opening) == len(closing)
        and (edge[octets[opening - 1]] & edge[octets[closing + 1]]).all()
    ):
        return quotes - 1
    edge[_QUOTE], edge[_SPACE] = False, True
    return None if edge[octets[quotes - 1]].any() else quotes[:0]  # inch marks alone are text


def record_lines(starts: Ints, quotes: Ints) -> Ints:
    """The lines that begin outside quotes."""
    return np.flatnonzero(np.searchsorted(quotes, starts[:-1]) % 2 == 0)


def has_many_blank_lines(data: bytes, width: int) -> bool:
    """Whether a sample shows more cells than bytes, as a parser would make of empty lines."""
    sample = data[::_SAMPLE_STEP]
    return max(sample.count(b"\n"), sample.count(b"\r")) * max(width, 4) > len(sample) + 100


def filled_records(data: bytes, starts: Ints, dialect: Dialect) -> Bools:
    """Which of the records are not blank. `starts` ends with the length of the data."""
    content = np.ones(256, dtype=bool)
    content[list(dialect.filler)] = False
    filled: Bools = np.logical_or.reduceat(content[np.frombuffer(data, np.uint8)], starts[:-1])
    return filled


def without_blank_records(data: bytes, quotes: Ints, dialect: Dialect) -> tuple[bytes, Ints]:
    """Also gives the line of each record that is left."""
    starts = line_starts(data)
    lines = record_lines(starts, quotes) if len(quotes) else None
    starts = starts if lines is None else starts[np.append(lines, -1)]
    filled = filled_records(data, starts, dialect)
    kept = np.frombuffer(data, np.uint8)[np.repeat(filled, np.diff(starts))]
    return kept.tobytes(), np.flatnonzero(filled) if lines is None else lines[filled]


def squeezed(data: bytes) -> bytes:
    """Runs of spaces and tabs as one space, and none at either end of a line."""
    octets = np.frombuffer(b"\n" + data.replace(b"\t", b" ") + b"\n", np.uint8)
    octets = octets[np.append(True, (octets[1:] != _SPACE) | (octets[:-1] != _SPACE))]
    edge = (octets == _LF) | (octets == _CR)
    # A line of one space stays as it is: it may be all that parts a CR from an LF.
    return bytes(octets[1:-1][(octets[1:-1] != _SPACE) | (edge[:-2] == edge[2:])])


def tidied(data: bytes, dialect: Dialect, footer: int | None) -> tuple[bytes, Ints]:
    """A suspect block, rewritten as plain rows of one width, with the line of each row.

    `footer` is the number of lines already skipped, if this block ends the file.
    """
    output, lines, line = io.StringIO(newline=""), [], 0
    writer = csv.writer(output, delimiter=dialect.separator, quoting=csv.QUOTE_ALL)
    padding = [""] * dialect.width
    ragged: list[tuple[int, int, int]] = []  # each one's first line, the line after it, its fields
    with records(io.StringIO(decoded(data), newline=""), dialect.separator, strict=True) as reader:
        try:
            for fields in reader:
                if is_blank(fields):
                    pass
                elif dialect.fits(fields):
                    writer.writerow((fields + padding)[: dialect.width])
                    lines.append(line)
                else:
                    ragged.append((line, reader.line_num, len(fields)))
                line = reader.line_num
        except csv.Error as error:
            if not ragged:
                fault = _broken_quote(data, line, reader.line_num - 1, str(error))
                raise PieceError(_as_footer(fault, data, dialect, footer)) from error
    if ragged:
        raise PieceError(_as_footer(_ragged(ragged, dialect), data, dialect, footer))
    return output.getvalue().encode(), np.array(lines, np.intp)


def _ragged(rows: list[tuple[int, int, int]], dialect: Dialect) -> Fault:
    line, _, fields = rows[0]
    return Fault(
        line,
        f"this row has {pluralize(fields, 'field')}, but the header has {dialect.most}",
        "Mend the row, put quotes around text that holds the separator, or set --sep.",
        odd_lines=[own for first, end, _ in rows[:_MOST_ODD_ROWS] for own in range(first, end)],
    )


def _broken_quote(data: bytes, line: int, reached: int, reason: str) -> Fault:
    hint = 'Close the quote, and write a quote inside quotes twice: "5\'10""".'
    if "end of data" not in reason:
        below = f" {pluralize(reached - line, 'line')} below" if reached > line else ""
        return Fault(line, f"a quote opens here, and text follows its end{below}", hint)
    open_for = len(data) - line_starts(data)[line]
    unfinished = open_for <= limits.LINE_BYTES
    return Fault(line, "a quote opens here and never closes", hint, unfinished=unfinished)


def _as_footer(fault: Fault, data: bytes, dialect: Dialect, footer: int | None) -> Fault:
    """With the length of the footer that it may start, if no later line looks like a row."""
    rest = data[line_starts(data)[fault.line] :].rstrip(dialect.filler).splitlines()
    if footer is None or len(rest) > _LONGEST_FOOTER:
        return fault
    with records((line.decode() for line in rest[1:]), dialect.separator) as reader:
        has_rows = any(dialect.fits(fields) and any(numeric(fields)) for fields in reader)
    return fault if has_rows else fault._replace(footer=len(rest))


def blanked(data: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """With the lines between some offsets emptied. Every line keeps its number."""
    parts, done = [], 0
    for start, end in spans:
        start = max(start, done)
        # The space keeps a CR from joining the LF of the next line.
        parts += [data[done:start], re.sub(rb"[^\r\n]+", b" ", data[start:end])]
        done = max(end, done)
    return b"".join([*parts, data[done:]])


def has_leading_zeros(data: bytes, separator: str) -> bool:
    """Whether some field may be spelled like 007 or 0x10, which pyarrow would read as 7 or 16."""
    octets, mark = np.frombuffer(data, np.uint8), ord(separator)
    for start in range(0, len(data), _CACHED_BYTES):
        part = octets[start : start + _CACHED_BYTES + 2]
        before, after = part[:-2], part[2:]
        opens, goes_on = before <= ord(","), after >= ord("0")
        if mark > ord(","):
            opens, goes_on = opens | (before == mark), goes_on & (after != mark)
        opens &= goes_on
        opens &= part[1:-1] == ord("0")
        if opens.any():
            return True
    return data[:1] == b"0" and data[1:2].isalnum()


class Interruptions(NamedTuple):
    dialect: Dialect
    header: bytes = b""  # its line; empty if a row could be spelled alike
    units: tuple[bytes, ...] = ()  # the lines below it that were passed over
    has_numbers: bool = False  # so a line without any is no row
    comments: bool = False  # the file is of a kind that has them

    def removed(self, data: bytes) -> tuple[bytes, list[Repeat]]:
        """The data with such lines emptied, and where the header came again."""
        spans, repeats = [], list[Repeat]()
        if headers := list(self.headers_in(data)):
            starts = line_starts(data)
            for start, end in headers:
                line, after = np.searchsorted(starts, [start, end]).tolist()
                above = starts[max(line - _LONGEST_TITLE, repeats[-1].last + 1 if repeats else 0)]
                title = self._title_lines(data[above:start])
                spans.append((int(starts[line - title]), end))
                repeats.append(Repeat(line - title, after - 1, title > 0))
        data = blanked(data, spans) if spans else data
        if self.comments and b"#" in data:
            data = re.sub(_COMMENT, b" ", data)
        return data, repeats

    def headers_in(self, data: bytes) -> Iterator[tuple[int, int]]:
        """Where each repeat of the header begins, and where it ends with its rows of units."""
        # Looking for single letters is far quicker, and rules out most blocks of numbers.
        if not self.header or not all(bytes([own]) in data for own in set(self.header[:12])):
            return
        at = counted_to = quotes = 0
        while (at := data.find(self.header, at)) >= 0:
            start = at - len(BOM_UTF8) if data.endswith(BOM_UTF8, 0, at) else at
            at += len(self.header)
            if data[start - 1 : start] in b"\r\n" and data[at : at + 1] in b"\r\n":
                quotes, counted_to = quotes + data.count(b'"', counted_to, start), start
                if quotes % 2 == 0:
                    at = self._past_units(data, at)
                    yield start, at

    def _past_units(self, data: bytes, at: int) -> int:
        for line in self.units:
            if match := re.compile(rb"[\r\n]+" + re.escape(line)).match(data, at):
                at = match.end()
        return at

    def _title_lines(self, above: bytes) -> int:
        """From the first line after the last row that is not blank, to the header."""
        title = 0
        for count, line in enumerate(reversed(above.splitlines()), 1):
            with records([line.decode()], self.dialect.separator) as reader:
                fields: list[str] = next(reader, [])
            if is_blank(fields):
                continue
            numbers = sum(numeric(fields))
            filled = sum(map(bool, map(str.strip, fields)))
            is_row = numbers > 0 or filled > 1 or not self.has_numbers
            if self.dialect.fits(fields) and is_row and not line.startswith(b"# "):
                break
            title = count
        return title


def without_lines(source: Bytes, ranges: Sequence[tuple[int, float]]) -> Bytes:
    """The ranges count from 1, and are in order."""
    return StreamBytes(_Skipping(source, ranges).read) if ranges else source


class _Skipping:
    def __init__(self, source: Bytes, ranges: Sequence[tuple[int, float]]) -> None:
        self._read, self._ranges = source.stream(), list(ranges)
        self._line = 1  # that the next byte is in

    def read(self, count: int) -> bytes:
        if any(first <= self._line and last == float("inf") for first, last in self._ranges):
            return b""
        data = self._read(count)
        if not self._ranges:
            return data
        while data.endswith(b"\r") and (more := self._read(1)):
            data += more
        starts, line = line_starts(data), self._line
        lines = len(starts) - 1
        self._line += lines - (not data.endswith((b"\n", b"\r")))
        spans = [
            (starts[max(first - line, 0)], starts[int(min(last - line + 1, lines))])
            for first, last in self._ranges
            if first < line + lines
        ]
        self._ranges = [own for own in self._ranges if own[1] >= self._line]
        return blanked(data, spans)


def cut(
    source: Bytes, start: int, size: int, lines: Interruptions, reserve: int = 0
) -> Iterator[tuple[Chunk, int, bool]]:
    """Each chunk, where it ends, and whether it is the last, which has `reserve` bytes or more."""
    while True:
        end = start + size + _next_record(source, start + size, lines.dialect)
        end += _past_header(source.peek(end, _TITLE_BYTES), lines)
        if not source.peek(end + reserve, 1):
            yield source.take(start, end + reserve), end, True
            return
        yield source.take(start, end), end, False
        start = end


def _past_header(window: bytes, lines: Interruptions) -> int:
    """A header that comes again stays in one chunk with its title."""
    for _, end in lines.headers_in(window):
        if line_end := LINE_END.match(window, end):
            return line_end.end()
    return 0


def _next_record(source: Bytes, offset: int, dialect: Dialect) -> int:
    """How far past the offset a record seems to begin."""
    window = source.peek(offset, _LOOKAHEAD)
    if len(window) == _LOOKAHEAD and not LINE_END.search(window):
        window = source.peek(offset, limits.LINE_BYTES + 2)
    if b"\n" not in window and b"\r" not in window:
        return len(window)
    starts = (end.end() for end in LINE_END.finditer(window))
    first = next(starts, len(window))
    if b'"' not in window:
        return first
    record = _record_pattern(dialect)
    return next(
        (s for s in [first, *islice(starts, _LINES_TRIED)] if record.match(window, s)), first
    )


def _record_pattern(dialect: Dialect) -> re.Pattern[bytes]:
    mark = re.escape(dialect.separator)
    field = rf'(?:"(?:[^"]++|"")*+"|[^"\r\n{mark}]*+)'
    return re.compile(rf"{field}(?:{mark}{field}){{{dialect.width - 1}}}[\r\n]".encode())
