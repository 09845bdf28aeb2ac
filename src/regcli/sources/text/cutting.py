"""Cutting text into chunks at the starts of records.

A cut depends only on the bytes just after it, so files and pipes are cut alike and nobody has to
scan a file ahead of the workers. It is a good guess, not a promise: the parser notices a chunk
that ends inside quotes, and the loader joins it to the next.
"""

import re
from collections.abc import Iterator
from itertools import islice

from regcli import limits
from regcli.sources.streams import Bytes, Chunk
from regcli.sources.text.framing import LINE_END, Dialect
from regcli.sources.text.interruptions import Interruptions

_LOOKAHEAD = 2**16
_LINES_TRIED = 200
_TITLE_BYTES = 2**14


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
