"""Bytes to look ahead in and take in chunks, from a file or from a stream."""

import io
import os
from collections.abc import Callable
from typing import NamedTuple

from regcli.errors import DataError, Place

Read = Callable[[int], bytes]
ENCODING_HINT = "Name the file's encoding, as in --encoding cp1252 or --encoding utf-16."


class FileRange(NamedTuple):
    """Read by whichever worker parses it."""

    path: str
    start: int
    end: int

    def read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self.start)
                data = file.read(self.end - self.start)
        except OSError as error:
            raise DataError(f"cannot read {self.path}: {error.strerror}") from error
        if len(data) < self.end - self.start:
            raise DataError("the file shrank while it was being read", place=Place(self.path))
        return data


Chunk = FileRange | bytes


class FileBytes:
    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)
        self.size: int = os.path.getsize(path)

    def peek(self, start: int, count: int) -> bytes:
        return FileRange(self.path, min(start, self.size), min(start + count, self.size)).read()

    def take(self, start: int, end: int) -> Chunk:
        return FileRange(self.path, start, min(end, self.size))

    def stream(self) -> Read:
        return _Cursor(self).read


class StreamBytes:
    size = None

    def __init__(self, read: Read) -> None:
        self._read = read
        self._held: list[memoryview] = []
        self._start = self._end = 0
        self._ended = False

    def peek(self, start: int, count: int) -> bytes:
        while self._end < start + count and not self._ended:
            more = self._read(start + count - self._end)
            self._held.append(memoryview(more))
            self._end += len(more)
            self._ended = not more
        wanted, offset = [], start - self._start
        for part in self._held:
            wanted.append(part[max(offset, 0) : max(offset + count, 0)])
            offset -= len(part)
        return b"".join(wanted)

    def take(self, start: int, end: int) -> bytes:
        """Everything before `end` is then forgotten."""
        data = self.peek(start, end - start)
        while self._held and self._start + len(self._held[0]) <= end:
            self._start += len(self._held.pop(0))
        return data

    def stream(self) -> Read:
        return _Cursor(self).read


Bytes = FileBytes | StreamBytes


def content(chunk: Chunk) -> bytes:
    return chunk.read() if isinstance(chunk, FileRange) else chunk


def joined(first: Chunk, second: Chunk) -> Chunk:
    if isinstance(first, FileRange) and isinstance(second, FileRange):
        return first._replace(end=second.end)
    return content(first) + content(second)


def guarded(read: Read, file: str, problem: str) -> Read:
    def checked(count: int) -> bytes:
        try:
            return read(count)
        except UnicodeError as error:
            raise DataError(f"{problem}: {error}", place=Place(file), hint=ENCODING_HINT) from error
        except OSError as error:
            raise DataError(f"{problem}: {error.strerror or error}", place=Place(file)) from error

    return checked


class AsFile(io.RawIOBase):
    """A read function in the shape that decompressors and decoders want."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        return self._read(size) if size >= 0 else b"".join(iter(lambda: self._read(2**24), b""))


class _Cursor:
    def __init__(self, source: Bytes) -> None:
        self._source, self._position = source, 0

    def read(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if isinstance(self._source, FileBytes):
            return self._source.peek(start, count)
        return self._source.take(start, start + count)
