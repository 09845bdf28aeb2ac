"""Reading bytes from a file or a pipe, and telling the input's format from the first of them."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from regcli.errors import DataError, Place, RegressError, Remedy

Read = Callable[[int], bytes]

COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
}
BINARY = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\x00|\xff\xff\xff\xff",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "a workbook": rb"\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",  # the fourth byte may be anything
    "SPSS": rb"\$FL[23]@\(#\)",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
TEXTUAL = {
    "JSON": rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"',
    "JSON Lines": rb'(\xef\xbb\xbf)?\s*\{\s*"',
}
UNREAD = {
    "an SQLite database": rb"SQLite format 3\x00",
    "a DuckDB database": rb".{8}DUCK[\x00-\x7f]\x00",
    "an R data file": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02]",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\x00-\x08\x0b-\x0c\x0e-\x1f]",
    "a Feather file of version 1": rb"FEA1\x00",
    "a PDF": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a tar archive": rb".{257}ustar[\x00 ]",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "LZ4 data": rb"\x04\x22\x4d\x18",
    "XML or a web page": rb"(\xef\xbb\xbf)?\s*<(\?xml|!(?i:doctype)|(?i:html))",
}


class FileVersion(NamedTuple):
    """A file as it was when we first looked. Its parts are read at different times, by path."""

    name: str
    path: str
    size: int
    modified: int
    identity: tuple[int, ...]  # finer marks of a change, which only this machine can compare

    @classmethod
    def of(cls, name: str) -> "FileVersion":
        status = os.stat(name)
        return cls(name, os.path.abspath(name), status.st_size, *_marks(status))

    def portable(self) -> "FileVersion":
        return self._replace(identity=())

    def require_unchanged(self) -> None:
        """Called after a read, so that any write that the read could have seen has shown."""
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise DataError(f"cannot read {self.name}: {error.strerror}") from error
        modified, identity = _marks(status)
        if (status.st_size, modified) != (self.size, self.modified) or (
            self.identity and identity != self.identity
        ):
            hint = "Run this again once it is written."
            if not self.identity:
                hint += " A worker's copy must have the same size and time, as rsync -t gives it."
            raise DataError("the file changed while it was read", place=Place(self.name), hint=hint)


def _marks(status: os.stat_result) -> tuple[int, tuple[int, ...]]:
    return int(status.st_mtime), (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


class FileRange(NamedTuple):
    """Read by whichever worker parses it."""

    version: FileVersion
    start: int
    end: int

    def read(self) -> bytes:
        try:
            with open(self.version.path, "rb") as file:
                file.seek(self.start)
                data = file.read(self.end - self.start)
        except OSError as error:
            raise DataError(f"cannot read {self.version.name}: {error.strerror}") from error
        self.version.require_unchanged()
        return data


Chunk = FileRange | bytes


class FileBytes:
    def __init__(self, version: FileVersion, remote: bool) -> None:
        self.version, self.size = version, version.size
        self._for_workers = version.portable() if remote else version

    def peek(self, start: int, count: int) -> bytes:
        return FileRange(self.version, min(start, self.size), min(start + count, self.size)).read()

    def take(self, start: int, end: int) -> Chunk:
        return FileRange(self._for_workers, start, min(end, self.size))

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
            hint = "Give --encoding the one that the file was saved in."
            raise DataError(f"{problem}: {error}", place=Place(file), hint=hint) from error
        except (MemoryError, RegressError):
            raise
        except Exception as error:  # each decompressor has errors of its own
            reason = getattr(error, "strerror", None) or error
            raise DataError(f"{problem}: {reason}", place=Place(file)) from error

    return checked


def encoding_remedies(start: bytes) -> list[Remedy]:
    """For text that is not UTF-8, and begins so."""
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return [Remedy("If it is Unicode text from Windows", ["--encoding", "utf-16"])]
    return [Remedy("If it was saved on Windows, in a Western language", ["--encoding", "cp1252"])]


class AsFile(io.RawIOBase):
    """A read function in the shape that decompressors and decoders want."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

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


def recognised(source: Bytes, signatures: Mapping[str, bytes]) -> str | None:
    head = source.peek(0, 512)
    return next((name for name, own in signatures.items() if re.match(own, head, re.DOTALL)), None)


def may_be_binary(source: Bytes) -> bool:
    """A glance that spares most text files the compiling of every signature."""
    head = source.peek(0, 512)
    printable = head.isascii() and head.translate(None, b"\t\r\n").decode().isprintable()
    return not printable or head.lstrip()[:1] in b"<%H"


@contextmanager
def reported_damage(file: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MemoryError, RegressError):
        raise
    except Exception as error:  # these readers raise all sorts of things on a damaged file
        raise DataError(f"cannot read this as {kind}: {error}", place=Place(file)) from error
