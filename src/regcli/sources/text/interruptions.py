"""Lines among the rows that are no rows: comments, and the header again."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from regcli.sources.pieces import Repeat
from regcli.sources.text import framing
from regcli.sources.text.framing import Dialect

_COMMENT = rb"(?<![^\r\n])#(?:[ \t#][^\r\n]*)?(?![^\r\n])"
_LONGEST_TITLE = 30  # lines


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
            starts = framing.line_starts(data)
            for start, end in headers:
                line, after = np.searchsorted(starts, [start, end]).tolist()
                above = starts[max(line - _LONGEST_TITLE, repeats[-1].last + 1 if repeats else 0)]
                title = self._title_lines(data[above:start])
                spans.append((int(starts[line - title]), end))
                repeats.append(Repeat(line - title, after - 1, title > 0))
        data = framing.blanked(data, spans) if spans else data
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
            with framing.records([line.decode()], self.dialect.separator) as reader:
                fields: list[str] = next(reader, [])
            if framing.is_blank(fields):
                continue
            numbers = sum(framing.numeric(fields))
            filled = sum(map(bool, map(str.strip, fields)))
            is_row = numbers > 0 or filled > 1 or not self.has_numbers
            if self.dialect.fits(fields) and is_row and not line.startswith(b"# "):
                break
            title = count
        return title
