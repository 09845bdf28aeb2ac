"""List and read the objects of S3 and Google Cloud Storage, through `pyarrow.fs`.

An `ObjectVersion` stands in for a local file, so the readers of the formats need not know where
their bytes come from. It contains no credentials: each process uses those of its own environment.

The text of a failed request can quote the request, with its credentials. So it is only searched
for known causes, and is neither shown nor chained to the error that replaces it.
"""

import os
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import fs

from regcli.errors import DataError
from regcli.sources.streams import Chunk, FileBytes, changed_file_error

_CONNECT_SECONDS = 3  # for each of S3's three attempts
_SILENCE_SECONDS = 5  # the same, for a server that has stopped sending
_GCS_RETRY_SECONDS = 15  # Google's default is 15 minutes.

# A request takes as long as the transfer of a megabyte or more, so few and large ones are best.
_PEEK_BYTES = 2**17
_SEQUENTIAL_BYTES = 2**23

_END_MARKS = (0xF5, 0xF6)  # bytes that are rare in binary files, and never occur in UTF-8

_RANGE_IS_GONE = r"InvalidRange|HTTP status 416|NO_SUCH_KEY|Status\(NOT_FOUND"
_CUT_OFF = "the transfer was cut off"
_TRY_AGAIN = "Check the connection to the server, and then try again."


class _Cause(NamedTuple):
    """A known reason for which a request fails."""

    pattern: str  # matches the text of pyarrow's error
    reason: str  # follows "because" in the message
    hints: Mapping[str, str] = {}  # by scheme; the default is `_TRY_AGAIN`
    is_refusal: bool = False  # whether the credentials do not allow the request


_CAUSES = [
    _Cause(r"curlCode: (18|56)\b", _CUT_OFF),
    _Cause(
        r"NETWORK_CONNECTION|REQUEST_TIMEOUT|UNAVAILABLE: ",
        "the server cannot be reached or does not respond",
        {"s3": "Check the network connection, and the address in AWS_ENDPOINT_URL if it is set."},
    ),
    _Cause(
        r"HTTP status 301|PermanentRedirect|AuthorizationHeaderMalformed|configured region",
        "the bucket is in another region",
        {"s3": "Set the environment variable AWS_REGION to the region of the bucket."},
    ),
    _Cause(
        r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|Token|HTTP status 40[13]|PERMISSION_DENIED|UNAUTHENT",
        "access was refused",
        {
            "s3": (
                "Check that AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, are set "
                "and may list and read this path."
            ),
            "gs": "Check that GOOGLE_APPLICATION_CREDENTIALS is set and may read this path.",
        },
        is_refusal=True,
    ),
    _Cause(
        r"NO_SUCH_|NOT_FOUND|does not exist|not found",
        "it does not exist",
        {"s3": "Check the URL.", "gs": "Check the URL."},
    ),
]


class _AccessError(DataError):
    """The credentials do not allow a request."""


class ObjectVersion:
    """The state of an object when it was opened. Each read checks that it has not changed."""

    is_local = False

    def __init__(self, name: str, size: int, identity: Hashable) -> None:
        self.name = name  # the URL
        self.size = size
        self._identity = identity

    @classmethod
    def of(cls, url: str) -> "ObjectVersion":
        """Return the current state of an object."""
        if url.startswith("gs://"):
            # Google's times are in milliseconds, and pyarrow's `metadata` would start a download.
            entry = _entry(url)
            if not entry.is_file:
                raise _missing_error(url)
            return cls(url, entry.size, entry.mtime_ns)

        # S3's times are in whole seconds, but its ETag changes with the content.
        file = _open_object(url)
        metadata = file.metadata()
        identity = (metadata.get("ETag"), metadata.get("Last-Modified"))
        version = cls(url, file.size(), identity)
        version._file = file
        return version

    def portable(self) -> "ObjectVersion":
        """Return a version without a connection, which can be sent to another machine."""
        return ObjectVersion(self.name, self.size, self._identity)

    def require_unchanged(self) -> None:
        """Raise an error if the object has been replaced since it was opened."""
        current = ObjectVersion.of(self.name)
        if (current.size, current._identity) != (self.size, self._identity):
            raise changed_file_error(self.name)

    def read(self, start: int, end: int) -> bytes:
        """Return a range of bytes, or raise an error if it is incomplete or the object changed."""
        data = self.download(start, end)
        self.require_unchanged()
        return bytes(data)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Yield the object as a pyarrow file, and check afterwards that it has not changed."""
        yield pa.PythonFile(_SeekableObject(self), "r")
        self.require_unchanged()

    def download(self, start: int, end: int) -> bytearray:
        """Return all of a range of bytes, without checking that the object is still the same.

        If a server's reply is too short, pyarrow leaves the rest of the buffer as it was and
        reports success. So the last byte is marked beforehand. If the mark is still there, it may
        also be the true value, which a second request with another mark settles.
        """
        buffer = bytearray(max(end - start, 0))
        if not buffer:
            return buffer
        for mark in _END_MARKS:
            buffer[-1] = mark
            if self._read_into(buffer, start) == len(buffer) and buffer[-1] != mark:
                return buffer
        self.require_unchanged()
        raise DataError(f"{self.name} cannot be read, because {_CUT_OFF}.", hint=_TRY_AGAIN)

    def _read_into(self, buffer: bytearray, start: int) -> int:
        try:
            # Each stream has its own position, so several threads can share the file.
            return int(self._file.get_stream(start, len(buffer)).readinto(buffer))
        except (OSError, pa.ArrowException) as error:
            if re.search(_RANGE_IS_GONE, str(error)):
                raise changed_file_error(self.name) from None
            raise _request_error(self.name, error) from None

    @cached_property
    def _file(self) -> pa.NativeFile:
        return _open_object(self.name)


class _SeekableObject:
    """The methods of a file that pyarrow's readers need, on top of `ObjectVersion.download`."""

    closed = False

    def __init__(self, version: ObjectVersion) -> None:
        self._version = version
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (self._version.size if whence == os.SEEK_END else 0)

    def read(self, count: int) -> bytearray:
        end = min(self._position + count, self._version.size)
        data = self._version.download(self._position, end)
        self._position += len(data)
        return data

    def close(self) -> None:
        pass


class ObjectBytes(FileBytes):
    """The bytes of an object, of which more are fetched than are asked for, to save requests."""

    def __init__(self, url: str, remote: bool) -> None:
        super().__init__(ObjectVersion.of(url), remote)
        self._remote = remote
        self._start = 0  # the offset of the fetched bytes
        self._fetched = b""

    def peek(self, start: int, count: int) -> bytes:
        end = min(start + count, self.size)
        if start >= end:
            return b""
        if not self._has_fetched(start, end):
            self._fetch(start, end)
        return self._fetched[start - self._start : end - self._start]

    def take(self, start: int, end: int) -> Chunk:
        if not self._remote and self._has_fetched(start, min(end, self.size)):
            return self.peek(start, end - start)
        return super().take(start, end)

    def _has_fetched(self, start: int, end: int) -> bool:
        return self._start <= start and end <= self._start + len(self._fetched)

    def _fetch(self, start: int, end: int) -> None:
        """Fetch a range and what follows it. The longer a sequence of reads, the more follows."""
        kept = b""
        ahead = _PEEK_BYTES
        if self._has_fetched(start, start):
            kept = self._fetched[start - self._start :]
            ahead = min(max(4 * len(self._fetched), _PEEK_BYTES), _SEQUENTIAL_BYTES)
        end = min(max(end, start + ahead), self.size)
        self._fetched = kept + self.version.read(start + len(kept), end)
        self._start = start


def is_folder(url: str) -> bool:
    """Return whether a URL is a bucket, or a prefix that has objects below it."""
    return bool(_entry(url).type == fs.FileType.Directory)


def exists(url: str) -> bool:
    """Return whether a URL is an object or a folder."""
    return bool(_entry(url).type != fs.FileType.NotFound)


def list_objects(folder: str) -> dict[str, int]:
    """Return the size of each object below a folder, by its path from that folder."""
    entries = _list(folder, recursive=True)
    return {path: entry.size for path, entry in entries.items() if entry.is_file}


def visible_names(folder: str) -> list[str]:
    """Return the names that are directly in a folder, or none if it may not be listed."""
    try:
        return _names_in(folder)
    except _AccessError:
        return []


def expand_pattern(pattern: str) -> list[str]:
    """Return the URLs that match a pattern with * or [...], or the pattern if there are none."""
    scheme, _, path = pattern.partition("://")
    bucket, *parts = path.rstrip("/").split("/")
    if not any(map(_has_wildcard, parts)) or exists(pattern):
        return [pattern]
    urls = [f"{scheme}://{bucket}"]
    for part in parts:
        if _has_wildcard(part):
            urls = [f"{url}/{name}" for url in urls for name in _matching_names(url, part)]
        else:
            urls = [f"{url}/{part}" for url in urls]
    if not _has_wildcard(parts[-1]):
        urls = [url for url in urls if exists(url)]
    return sorted(urls) or [pattern]


def _has_wildcard(name: str) -> bool:
    return "*" in name or "[" in name


def _matching_names(folder: str, pattern: str) -> list[str]:
    """Return the names in a folder that match. As in a shell, a wildcard skips a leading dot."""
    names = [name for name in _names_in(folder) if fnmatchcase(name, pattern)]
    return [name for name in names if pattern.startswith(".") or not name.startswith(".")]


def _names_in(folder: str) -> list[str]:
    """Return the names of the objects and subfolders that are directly in a folder."""
    # pyarrow's shallow listing of a Google bucket omits subfolders that have no marker object.
    paths = _list(folder, recursive=folder.startswith("gs://"))
    return sorted({path.partition("/")[0] for path in paths if path})


def _entry(url: str) -> Any:
    """Return pyarrow's description of an object or a folder, which may say that there is none."""
    with _requesting(url) as (file_system, path):
        return file_system.get_file_info(path)


def _list(folder: str, recursive: bool) -> dict[str, Any]:
    """Return pyarrow's entries for the content of a folder, by their paths from that folder."""
    with _requesting(folder) as (file_system, path):
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        entries = file_system.get_file_info(selector)
    return {entry.path.removeprefix(path).strip("/"): entry for entry in entries}


def _open_object(url: str) -> pa.NativeFile:
    """Request an object's size and version. Its bytes are requested only when they are read."""
    with _requesting(url) as (file_system, path):
        if "/" in path:  # A bucket itself is not an object.
            with suppress(FileNotFoundError):
                return file_system.open_input_file(path)
    raise _missing_error(url)


def _missing_error(url: str) -> DataError:
    scheme, _, bucket, *_ = url.split("/")
    try:
        has_bucket = exists(f"{scheme}//{bucket}")
    except _AccessError:  # The credentials may be valid for only a part of the bucket.
        has_bucket = True
    if has_bucket:
        return DataError(f"The file {url} does not exist.")
    return DataError(f"The bucket {scheme}//{bucket} does not exist.")


def writing(url: str) -> AbstractContextManager[tuple[Any, str]]:
    """Give the file system and the path of a URL, and report a failure as one to write there."""
    return _requesting(url, is_write=True)


@contextmanager
def _requesting(url: str, is_write: bool = False) -> Iterator[tuple[Any, str]]:
    """Yield the file system and the path of a URL, and report a failure as a `DataError`."""
    scheme, _, path = url.partition("://")
    bucket, *key_parts = path.rstrip("/").split("/")
    if not bucket or "" in key_parts:
        message = f"The URL {url} has an empty name in it."
        raise DataError(message, hint=f"Write it as {scheme}://BUCKET/KEY, with single slashes.")
    try:
        yield _file_system(scheme, bucket, _settings_digest()), path.rstrip("/")
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _request_error(url, error, is_write) from None


def _settings_digest() -> int:
    """Return a number that changes with the providers' environment variables."""
    prefixes = ("AWS_", "GOOGLE_")
    return hash(frozenset(item for item in os.environ.items() if item[0].startswith(prefixes)))


@lru_cache(maxsize=16)
def _file_system(scheme: str, bucket: str, _settings: int) -> Any:
    """Return a client, which is shared so that its connections and credentials are reused."""
    if scheme == "gs":
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=_GCS_RETRY_SECONDS))

    # pyarrow finds the credentials by itself, but this constructor ignores the endpoint variables.
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    if endpoint and "@" in endpoint:  # The client could take the user's name for that of the host.
        raise DataError(
            "The address in AWS_ENDPOINT_URL or AWS_ENDPOINT_URL_S3 cannot contain credentials.",
            hint="Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.",
        )
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None
    if region is None and endpoint is None:
        region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENCE_SECONDS,
    )


def _request_error(url: str, error: Exception, is_write: bool = False) -> DataError:
    """Return the error for a failed request, without quoting the text of pyarrow's error."""
    scheme, _, path = url.partition("://")
    # The names in the text could be mistaken for a cause.
    text = re.sub(r"'[^']*'", "", str(error).replace(path, ""))
    problem = f"{url} cannot be written" if is_write else f"{url} cannot be read"

    cause = next((cause for cause in _CAUSES if re.search(cause.pattern, text)), None)
    if cause is None:
        code = re.search(r"HTTP status \d{3}\b|(?<=AWS Error )(?!UNKNOWN)[A-Z_]+\b", text)
        reason = f"the request failed with {code[0]}" if code else "the request failed"
        hint = "Check the URL and the credentials, and then try again."
        return DataError(f"{problem}, because {reason}.", hint=hint)

    message = f"{problem}, because {cause.reason}."
    hint = cause.hints.get(scheme, _TRY_AGAIN)
    if not cause.is_refusal:
        return DataError(message, hint=hint)
    if is_write:
        hint += (
            " This machine and every worker must also be allowed to write in the folder that"
            " contains this path."
        )
    return _AccessError(message, hint=hint)
