"""Records, quotes and physical lines: what pyarrow's parser does not check or count."""

import csv
import io
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from regcli import limits
from regcli.errors import counted
from regcli.numeric.arrays import Bools, Ints
from regcli.sources.cells.spelling import DATES, DURATIONS, NUMBERS, look, plain_number
from regcli.sources.pieces import Fault, PieceError
from regcli.sources.streams import encoding_remedies

LINE_END = re.compile(rb"\r\n|\n|\r(?=[^\n])")
_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_LONGEST_FOOTER, _MOST_ODD_ROWS = 30, 1000
_SAMPLE_STEP = 251
_field_limit_lock = threading.RLock()
_CACHED_BYTES = 2**18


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
        f"this row has {counted(fields, 'field')}, but the header has {dialect.most}",
        "Mend the row, put quotes around text that holds the separator, or set --sep.",
        odd_lines=[own for first, end, _ in rows[:_MOST_ODD_ROWS] for own in range(first, end)],
    )


def _broken_quote(data: bytes, line: int, reached: int, reason: str) -> Fault:
    hint = 'Close the quote, and write a quote inside quotes twice: "5\'10""".'
    if "end of data" not in reason:
        below = f" {counted(reached - line, 'line')} below" if reached > line else ""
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
