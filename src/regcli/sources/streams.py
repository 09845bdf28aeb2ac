"""Read bytes from a file or a pipe, and detect their format from the first of them.

`FileBytes` and `StreamBytes` have the same interface: `peek` looks ahead, and `take` cuts off a
chunk for a worker to parse. A chunk of a file is only a byte range, which the worker reads itself.
"""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from regcli.errors import DataError, Place, RegressError, Remedy, with_reason
from regcli.hints import Flag, Message

# A function that returns up to the requested number of bytes, and no bytes at the end of the input.
Read = Callable[[int], bytes]

SIGNATURE_BYTES = 512  # every signature lies within this many bytes of the start
_READ_ALL_STEP = 2**24  # bytes

IF_UTF16 = "If the file is UTF-16 (Unicode text from Windows)"

# Each signature is a regular expression that matches the first bytes of a format.
COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
}
BINARY_SIGNATURES = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\x00|\xff\xff\xff\xff",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "a workbook": rb"\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",  # the fourth byte may be anything
    "SPSS": rb"\$FL[23]@\(#\)",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
JSON_SIGNATURES = {
    "JSON": rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"',
    "JSON Lines": rb'(\xef\xbb\xbf)?\s*\{\s*"',
}
# These formats are detected only so that an error can name them.
UNSUPPORTED_SIGNATURES = {
    "an SQLite database": rb"SQLite format 3\x00",
    "a DuckDB database": rb".{8}DUCK[\x00-\x7f]\x00",
    "an R data file": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "an HDF5 or NetCDF file": rb"\x89HDF|CDF[\x01\x02]",
    "a MATLAB file": rb"MATLAB \d\.\d MAT",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\x00-\x08\x0b-\x0c\x0e-\x1f]",
    "a Feather version 1 file": rb"FEA1\x00",
    "a PDF": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a tar archive": rb".{257}ustar[\x00 ]",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "LZ4 data": rb"\x04\x22\x4d\x18",
    "XML or a web page": rb"(\xef\xbb\xbf)?\s*<(\?xml|!(?i:doctype)|(?i:html))",
}


class Version(Protocol):
    """The state of a local file, or of an object in storage, when it was opened.

    The parts of a file are read by name and at different times, so each read checks that the file
    has not changed.
    """

    @property
    def size(self) -> int:
        """The number of bytes."""

    @property
    def is_local(self) -> bool:
        """Whether a read is cheap, and not a request to a server."""

    def portable(self) -> "Version":
        """Return a version that a worker on another machine can read."""

    def require_unchanged(self) -> None:
        """Raise an error if the file has changed since it was opened."""

    def read(self, start: int, end: int) -> bytes:
        """Return a range of bytes, or raise an error if the file has changed."""

    def open(self) -> AbstractContextManager[pa.NativeFile]:
        """Open the file for pyarrow, and check after the reads that it has not changed."""


class FileVersion(NamedTuple):
    """The `Version` of a local file."""

    name: str  # as the user wrote it
    path: str  # absolute
    size: int
    modified: int  # in whole seconds, so that a copy on another machine can match
    identity: tuple[int, ...]  # finer signs of a change, which only this machine can compare

    @classmethod
    def of(cls, name: str) -> "FileVersion":
        """Return the current state of a file."""
        status = os.stat(name)
        path = os.path.abspath(name)
        return cls(name, path, status.st_size, int(status.st_mtime), _file_identity(status))

    @property
    def is_local(self) -> bool:
        return True

    def read(self, start: int, end: int) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(start)
                data = file.read(end - start)
        except OSError as error:
            raise unreadable_file_error(self.name, error) from error
        self.require_unchanged()
        return data

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        with pa.OSFile(self.path) as file:
            self.require_unchanged()
            yield file
        self.require_unchanged()

    def portable(self) -> "FileVersion":
        """Return a version that a worker on another machine can compare with its copy."""
        return self._replace(identity=())

    def require_unchanged(self) -> None:
        """Raise an error if the file has changed since it was opened.

        Call this after a read, so that it detects any write that the read could have seen.
        """
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise unreadable_file_error(self.name, error) from error
        if self._matches(status):
            return
        raise changed_file_error(self.name, may_be_copy=not self.identity)

    def _matches(self, status: os.stat_result) -> bool:
        if status.st_size != self.size or int(status.st_mtime) != self.modified:
            return False
        return not self.identity or _file_identity(status) == self.identity


def _file_identity(status: os.stat_result) -> tuple[int, ...]:
    return (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def changed_file_error(name: str, may_be_copy: bool = False) -> DataError:
    """Return the error for a file that has changed, or whose copy on a worker differs."""
    hint = "Wait until the file is completely written, and then try again."
    if may_be_copy:
        hint += (
            " Each worker's copy of the file must have the same size and modification time."
            " Copying with rsync -t preserves the time."
        )
    return DataError("The file changed while it was being read.", place=Place(name), hint=hint)


class FileRange(NamedTuple):
    """A range of bytes in a file, to be read by the worker that parses it."""

    version: Version
    start: int
    end: int


Chunk = FileRange | bytes


def read_chunk(chunk: Chunk) -> bytes:
    """Return the bytes of a chunk, reading them from the file if necessary."""
    return chunk.version.read(chunk.start, chunk.end) if isinstance(chunk, FileRange) else chunk


def join_chunks(first: Chunk, second: Chunk) -> Chunk:
    """Return one chunk that spans two adjacent chunks."""
    if isinstance(first, FileRange) and isinstance(second, FileRange):
        return first._replace(end=second.end)
    return read_chunk(first) + read_chunk(second)


class FileBytes:
    """The bytes of a regular file, which can be read in any order."""

    def __init__(self, version: Version, remote: bool) -> None:
        self.version = version
        self.size = version.size
        self._worker_version = version.portable() if remote else version

    def peek(self, start: int, count: int) -> bytes:
        """Return `count` bytes from an offset, or fewer at the end of the file."""
        end = min(start + count, self.size)
        return self.version.read(min(start, self.size), end)

    def take(self, start: int, end: int) -> Chunk:
        """Return a range of the file for a worker, without reading it."""
        return FileRange(self._worker_version, start, min(end, self.size))

    def stream(self) -> Read:
        """Return a function that reads the file in sequence, from its start."""
        return _Cursor(self).read


class StreamBytes:
    """The bytes of a pipe or a decompressor, which are buffered until they are taken."""

    size = None  # unknown

    def __init__(self, read: Read) -> None:
        self._read = read
        self._buffers: list[memoryview] = []
        self._start = 0  # the offset in the stream of the first buffered byte
        self._end = 0  # the offset after the last buffered byte
        self._exhausted = False

    def peek(self, start: int, count: int) -> bytes:
        """Return `count` bytes from an offset, or fewer at the end of the stream."""
        self._fill_to(start + count)
        parts = []
        offset = start - self._start
        for buffer in self._buffers:
            parts.append(buffer[max(offset, 0) : max(offset + count, 0)])
            offset -= len(buffer)
        return b"".join(parts)

    def take(self, start: int, end: int) -> bytes:
        """Return a range of bytes. Nothing before `end` can be read afterwards."""
        data = self.peek(start, end - start)
        while self._buffers and self._start + len(self._buffers[0]) <= end:
            self._start += len(self._buffers.pop(0))
        return data

    def stream(self) -> Read:
        """Return a function that consumes the stream in sequence, from its start."""
        return _Cursor(self).read

    def _fill_to(self, end: int) -> None:
        while self._end < end and not self._exhausted:
            data = self._read(end - self._end)
            self._buffers.append(memoryview(data))
            self._end += len(data)
            self._exhausted = not data


ByteSource = FileBytes | StreamBytes


class _Cursor:
    """A position in a source of bytes, which advances with each read."""

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._position = 0

    def read(self, count: int) -> bytes:
        start = self._position
        self._position += count
        if isinstance(self._source, FileBytes):
            return self._source.peek(start, count)
        return self._source.take(start, start + count)


class FileAdapter(io.RawIOBase):
    """A source of bytes as a read-only file object, which decompressors and decoders require."""

    def __init__(self, source: ByteSource) -> None:
        self._read = source.stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1, /) -> bytes:
        if size >= 0:
            return self._read(size)
        parts = []
        while part := self._read(_READ_ALL_STEP):
            parts.append(part)
        return b"".join(parts)


def read_all(source: ByteSource) -> bytes:
    """Return all the bytes of a source."""
    return FileAdapter(source).read()


def detect_format(source: ByteSource, signatures: Mapping[str, bytes]) -> str | None:
    """Return the name of the first format whose signature matches, or None."""
    head = source.peek(0, SIGNATURE_BYTES)
    for name, signature in signatures.items():
        if re.match(signature, head, re.DOTALL):
            return name
    return None


def may_be_binary(source: ByteSource) -> bool:
    """Return whether a compressed, binary or unsupported signature could match.

    This quick test saves compiling all the signatures for most text files.
    """
    head = source.peek(0, SIGNATURE_BYTES)
    if not head.isascii():
        return True
    if not head.translate(None, b"\t\r\n").decode().isprintable():
        return True
    # The signatures of XML, Stata, PDF and SAS transport files are printable.
    return head.lstrip()[:1] in b"<%H"


def unreadable_file_error(name: str, cause: Exception) -> DataError:
    """Return the error for a file that the operating system cannot open or read."""
    return DataError(with_reason(f"The file {name} cannot be read", cause))


def checked_stream(read: Read, file: str, problem: str) -> StreamBytes:
    """Return a stream that reports a failed read as a `DataError`, starting with `problem`."""

    def checked_read(count: int) -> bytes:
        try:
            return read(count)
        except UnicodeError as error:
            hint = Message("Set {} to the encoding that the file was saved in.", Flag("--encoding"))
            raise DataError(with_reason(problem, error), place=Place(file), hint=hint) from error
        except (MemoryError, RegressError):
            raise
        except Exception as error:  # Each decompressor has its own exception types.
            raise DataError(with_reason(problem, error), place=Place(file)) from error

    return StreamBytes(checked_read)


@contextmanager
def reporting_damage(file: str, kind: str) -> Iterator[None]:
    """Silence the warnings of a third-party reader, and report its failure as a `DataError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MemoryError, RegressError):
        raise
    except Exception as error:  # These readers raise many types of exception on a damaged file.
        message = with_reason(f"This {kind} cannot be read, and may be damaged", error)
        raise DataError(message, place=Place(file)) from error


def encoding_remedies(start: bytes) -> list[Remedy]:
    """Suggest an encoding for text that is not UTF-8, from its first bytes."""
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # the byte-order marks of UTF-16
        return [Remedy(IF_UTF16, ["--encoding", "utf-16"])]
    when = "If the file was saved on Windows in a Western European language"
    return [Remedy(when, ["--encoding", "cp1252"])]
