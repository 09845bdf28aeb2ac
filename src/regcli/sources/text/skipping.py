"""--skip-lines: a stream in which those lines are empty, so that all others keep their numbers."""

from collections.abc import Sequence

from regcli.sources.streams import Bytes, StreamBytes
from regcli.sources.text.framing import blanked, line_starts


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
