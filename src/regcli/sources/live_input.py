"""Read CSV or JSON Lines from a pipe as the rows arrive, without waiting for later rows.

The usual readers find the layout from the text that arrives first. After that, the whole records
that have arrived together make one `Arrival`, which is parsed with that layout as a small table of
its own.
"""

import codecs
import io
import re
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from functools import partial
from queue import Queue
from typing import Any, NamedTuple

from regcli import limits
from regcli.errors import STANDARD_INPUT, DataError, Place, UsageError, with_reason
from regcli.hints import Flag, Message
from regcli.options import ReadOptions
from regcli.sources.opening import Inputs, reject_inapplicable_options
from regcli.sources.pieces import OpenedInput, ParsePlan, Selection
from regcli.sources.streams import (
    BINARY_SIGNATURES,
    COMPRESSION_SIGNATURES,
    JSON_SIGNATURES,
    StreamBytes,
    detect_format,
    unreadable_file_error,
)
from regcli.sources.text import framing
from regcli.sources.text.delimited import TextPiece, open_delimited
from regcli.urls import is_url

_READ_BYTES = 2**16  # what a pipe holds
_QUEUED_READS = 16  # This bounds the size of an arrival, and so the memory that it needs.
_LINE = rb"[^\r\n]*+(?:\r\n?|\n)"
_POSSIBLE_SEPARATORS = ",;\t|"
_UNSTREAMABLE = {**COMPRESSION_SIGNATURES, **BINARY_SIGNATURES, "JSON": JSON_SIGNATURES["JSON"]}


class Arrival(NamedTuple):
    """Some consecutive records. At the end of the input, the last one may be unfinished."""

    text: bytes
    first_line: int

    @property
    def next_line(self) -> int:
        """The number of the line after these records."""
        return self.first_line + len(framing.line_starts(self.text)) - 1


class LiveInput:
    """An input whose rows are read as they arrive. The constructor waits only for the header.

    `path` is - for standard input. `names` are the wanted columns, which help to find the header.
    """

    def __init__(self, path: str, names: Collection[str], options: ReadOptions) -> None:
        file = STANDARD_INPUT if path == "-" else path
        self._open = partial(_open_text, file=file, names=names, options=options)
        self._buffer = _Buffer(_as_utf8(_receive(path, file), file, options.encoding))

        self._layout = self._find_layout(file, options)
        origin = self._layout.origin
        self._records = _Records.of(str(origin.facts.get("separator", "")))
        header_end = framing.line_starts(self._buffer.text)[origin.first_line - 1]
        self._header_text = self._buffer.take(int(header_end))

    def __iter__(self) -> Iterator[Arrival]:
        """Yield an arrival without any rows at once, and then the rows as they come."""
        arrival = Arrival(b"", self._layout.origin.first_line)
        yield arrival
        lacks_sample = not self._buffer.complete_text(self._records).strip()
        while True:
            text = self._buffer.complete_text(self._records)
            if text:
                if lacks_sample and text.strip():
                    self._learn_from_first_rows(text)
                    lacks_sample = False
                arrival = Arrival(self._buffer.take(len(text)), arrival.next_line)
                yield arrival
            elif self._buffer.is_at_end:
                return
            else:
                self._buffer.wait()

    def opened(self, arrival: Arrival) -> OpenedInput:
        """Return an input that consists of the rows of one arrival."""
        plan = partial(self._layout.plan, arrival.text)
        return self._layout.origin._replace(plan=plan, first_line=arrival.first_line)

    def halves(self, arrival: Arrival) -> list[Arrival]:
        """Split an arrival between two records. The list is empty if it has only one record."""
        cut = self._records.middle(arrival.text)
        if cut is None:
            return []
        first = arrival._replace(text=arrival.text[:cut])
        return [first, Arrival(arrival.text[cut:], first.next_line)]

    def _find_layout(self, file: str, options: ReadOptions) -> "_Layout":
        """Wait for a line that can be the header, and open all the text that has come by then."""
        buffer = self._buffer
        while True:
            buffer.wait()
            _require_streamable(buffer.text, file)
            is_json = _is_json(buffer.text)
            separators = "" if is_json else options.separator or _POSSIBLE_SEPARATORS
            text = buffer.complete_text(_Records.of(separators))
            lines = text.splitlines()[options.skip or 0 :]
            has_header = any(line.strip() and not line.startswith(b"# ") for line in lines)
            if has_header or buffer.is_at_end or len(text) > limits.LINE_BYTES:
                return _Layout(self._open(_valid_lines(text)))

    def _learn_from_first_rows(self, text: bytes) -> None:
        """Open the input again with some rows, whose types let the later rows be parsed faster."""
        known = self._layout.origin
        origin = self._open(_valid_lines(self._header_text + text))
        # The header has been reported already, so the rows must not change what it means.
        if (origin.header.names, origin.first_line) == (known.header.names, known.first_line):
            self._layout = _Layout(origin)


class InputsOrArrival(Inputs):
    """Inputs whose data may also be what `LiveInput.opened` returned."""

    def _open_object(self, data: Any) -> OpenedInput:
        return data if isinstance(data, OpenedInput) else super()._open_object(data)


class _Layout:
    """The opened start of an input, whose settings serve to parse all later text."""

    def __init__(self, origin: OpenedInput) -> None:
        self.origin = origin
        self._first_plan: ParsePlan | None = None
        self._first_piece: Any = None

    def plan(self, text: bytes, selection: Selection) -> ParsePlan:
        """Plan to parse some text as one piece. The selection must be the same in every call."""
        if self._first_plan is None:
            # The cells can still be kept. This only lets JSON keys that come later be ignored.
            self._first_plan = self.origin.plan(selection._replace(keep_cells=False))
            self._first_piece = next(self._first_plan.pieces)
        piece = self._first_piece._replace(chunk=text)
        if isinstance(piece, TextPiece):
            piece = piece._replace(footer=0)  # No other piece follows, to close an open quote.
        return self._first_plan._replace(pieces=iter([piece] if text else []))


def _open_text(text: bytes, file: str, names: Collection[str], options: ReadOptions) -> OpenedInput:
    """Open some whole lines of JSON Lines or of delimited text."""
    if not _is_json(text):
        reject_inapplicable_options(options, "text", file)
        return open_delimited(_as_source(text), file, names, options)
    from regcli.sources.typed.json_lines import open_json_lines

    reject_inapplicable_options(options, "JSON Lines", file)
    return open_json_lines(_as_source(text), file, names, options)


def _is_json(text: bytes) -> bool:
    return re.match(JSON_SIGNATURES["JSON Lines"], text) is not None


def _as_source(data: bytes) -> StreamBytes:
    return StreamBytes(io.BytesIO(data).read)


def _require_streamable(start: bytes, file: str) -> None:
    if format_name := detect_format(_as_source(start), _UNSTREAMABLE):
        template = "{} can read only CSV and JSON Lines that are not compressed."
        hint = Message("Remove {}.", Flag("--stream"))
        if format_name in COMPRESSION_SIGNATURES:
            hint = Message(
                "Decompress the {} data first, and pipe it to this command.", format_name
            )
        raise UsageError(Message(template, Flag("--stream")), place=Place(file), hint=hint)


def _valid_lines(text: bytes) -> bytes:
    """Cut text off before a later line that is not UTF-8, which is reported when its turn comes."""
    try:
        text.decode()
    except UnicodeDecodeError as error:
        return text[: text.rfind(b"\n", 0, error.start) + 1] or text
    return text


# Finding the ends of records


class _Records(NamedTuple):
    """The pattern of one whole record, with its line end."""

    pattern: bytes

    @classmethod
    def of(cls, separators: str) -> "_Records":
        """Describe the records of delimited text, or with no separators those of JSON Lines."""
        if not separators:
            return cls(_LINE)
        marks = re.escape(separators.replace(" ", " \t")).encode()
        # Only a quote at the start of a field opens it. Any other is text, such as an inch mark.
        field = rb' *+(?:"(?:[^"]++|"")*+"|(?!"))[^%s\r\n]*+' % marks
        return cls(rb"%s(?:[%s]%s)*+(?:\r\n?|\n)" % (field, marks, field))

    def end(self, text: bytes) -> int:
        """Return the offset after the last whole record."""
        if self.pattern == _LINE or b'"' not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        records = re.match(rb"(?:%s)*+" % self.pattern, text)
        assert records is not None
        return records.end()

    def middle(self, text: bytes) -> int | None:
        """Return the offset of the middle record, or None if there is only one."""
        ends = [record.end() for record in re.finditer(self.pattern, text[: self.end(text)])]
        starts = [end for end in ends if end < len(text)]
        return starts[len(starts) // 2] if starts else None


class _Buffer:
    """The text that has arrived and has not yet been taken."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._last_taken = b""  # one byte
        self._is_at_start = True
        self.text = b""
        self.is_at_end = False

    def wait(self) -> None:
        """Wait for more text, or for the end of the input."""
        chunk = next(self._chunks, None)
        if chunk is None:
            self.is_at_end = True
            return
        if self._last_taken == b"\r":  # A line was taken before the second half of its CRLF came.
            chunk = chunk.removeprefix(b"\n")
        self._last_taken = b""
        self.text += chunk
        if self._is_at_start and len(self.text) >= len(codecs.BOM_UTF8):
            self.text = self.text.removeprefix(codecs.BOM_UTF8)
            self._is_at_start = False

    def complete_text(self, records: _Records) -> bytes:
        """Return the whole records. One that cannot be finished is left for the parser to judge."""
        end = records.end(self.text)
        if self.is_at_end or len(self.text) - end > limits.LINE_BYTES:
            return self.text
        return self.text[:end]

    def take(self, end: int) -> bytes:
        """Remove the text up to an offset, and return it."""
        taken = self.text[:end]
        self.text = self.text[end:]
        self._last_taken = b"" if self.text else taken[-1:]
        self._is_at_start = False
        return taken


# Receiving bytes


def _receive(path: str, file: str) -> Iterator[bytes]:
    """Yield all the bytes that have arrived, and wait only if there are none.

    A thread reads on while the rows are worked on. So a fast input comes in large chunks, although
    a pipe holds little.
    """
    if path == "-" and sys.stdin is None:
        raise UsageError("There is no input data, because standard input is closed.")
    if is_url(path):
        from regcli.sources.object_storage import ObjectBytes

        read = ObjectBytes(path, remote=False).stream()
        while data := read(_READ_BYTES * _QUEUED_READS):
            yield data
        return
    queue: Queue[bytes | OSError | ValueError] = Queue(_QUEUED_READS)
    threading.Thread(target=_read_into, args=(queue, path), daemon=True).start()
    while True:
        reads = [queue.get()]
        reads += [queue.get() for _ in range(queue.qsize())]
        if data := b"".join(read for read in reads if isinstance(read, bytes)):
            yield data
        if isinstance(reads[-1], Exception):
            raise unreadable_file_error(file, reads[-1]) from reads[-1]
        if not reads[-1]:
            return


def _read_into(queue: Queue[bytes | OSError | ValueError], path: str) -> None:
    """Put each read into the queue. The last item is empty, or is an error."""
    try:
        source: Any = nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb")  # noqa: SIM115
        with source as stream:
            while data := stream.read1(_READ_BYTES):
                queue.put(data)
        queue.put(b"")
    except (OSError, ValueError) as error:
        queue.put(error)


def _as_utf8(chunks: Iterator[bytes], file: str, encoding: str | None) -> Iterator[bytes]:
    """Convert chunks of text in the encoding of --encoding, each as soon as it comes."""
    if encoding is None:
        yield from chunks
        return
    try:
        "".encode(encoding)  # This refuses the codecs that are not for text, such as hex.
        for text in codecs.iterdecode(chunks, encoding):
            yield text.encode()
    except LookupError as error:
        message = Message("{} is not a known encoding.", Flag("--encoding", encoding))
        raise UsageError(message) from error
    except UnicodeError as error:
        problem = with_reason(f"The input cannot be read as {encoding} text", error)
        raise DataError(problem, place=Place(file)) from error
