"""Listing input folders, and writing files: whole or not at all, and never over an input."""

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from regcli.errors import DataError, UsageError

_MOST_LINKS = 40
_drafts: set[str] = set()


def is_hidden(name: str) -> bool:
    """Return whether a name is of the kind that tools use for records, such as _SUCCESS."""
    return name.startswith((".", "_")) and "=" not in name


def walk_folder(folder: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the folder and each subfolder that is not hidden, with the names of its files.

    Symbolic links are followed last, so a subfolder that has a real path is yielded under that
    path, and only once. A link to a folder that contains the link is a cycle, and is ignored.
    """
    visited = set()
    real_folder = os.path.join(os.path.realpath(folder), "")
    pending = deque([folder])
    while pending:
        root = pending.popleft()
        real_root = os.path.join(os.path.realpath(root), "")
        if real_root in visited:
            continue
        visited.add(real_root)
        try:
            entries = sorted(os.scandir(root), key=lambda entry: entry.name)
            subfolders = [entry for entry in entries if entry.is_dir()]
        except OSError as error:
            raise DataError(f"cannot read {error.filename}: {error.strerror}") from error
        yield root, [entry.name for entry in entries if not entry.is_dir()]

        for entry in subfolders:
            if is_hidden(entry.name):
                continue
            if not entry.is_symlink():
                pending.appendleft(entry.path)
                continue
            target = os.path.join(os.path.realpath(entry.path), "")
            if not real_root.startswith(target) and not real_folder.startswith(target):
                pending.append(entry.path)


def require_writable(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work, an output that could not be written or would destroy something."""
    paths = [path for path in outputs if path is not None]
    if not paths:
        return
    inputs = list(inputs)
    folders = []
    for folder in list(filter(os.path.isdir, inputs)):
        for root, names in walk_folder(folder):  # links may lead out of the folder
            folders.append(os.path.join(os.path.realpath(root), ""))
            inputs += filter(os.path.islink, (os.path.join(root, name) for name in names))
    read = {_identity(0 if path == "-" else path) for path in inputs} - {None}
    streams = {_identity(1), _identity(2)} - {None}
    seen = set()
    for path in paths:
        target = os.path.realpath(path)
        if path == "-":
            raise UsageError("- is no name for an output file", hint="/dev/stdout is.")
        if _identity(path) in read:
            raise UsageError(f"{path} is an input, and would be overwritten", hint="Name another.")
        if target.startswith(tuple(folders)):
            message = f"{path} is inside a folder that is an input"
            raise UsageError(message, hint="Name a place outside it.")
        if target in seen:
            raise UsageError(f"{path} is named for two outputs")
        seen.add(target)
        if open_descriptor(path) is not None or _is_device(path):
            continue
        if _identity(path) in streams:
            hint = "Name another, or /dev/stdout to add to what is there."
            raise UsageError(f"{path} also takes this command's printed output", hint=hint)
        if os.path.isdir(target):
            raise DataError(f"cannot write {path!r}: it is a folder")
        if not os.path.isdir(os.path.dirname(target)):
            raise DataError(f"cannot write {path}: its folder does not exist")
        _require_not_read_only(path)


def write_atomically(path: str, content: bytes | Iterable[bytes]) -> None:
    with atomic_file(path) as file:
        file.writelines([content] if isinstance(content, bytes) else content)


@contextmanager
def atomic_file(path: str) -> Iterator[BinaryIO]:
    """A stream that is already open, a pipe or a device is written to, and never replaced."""
    descriptor = open_descriptor(path)
    try:
        if descriptor is not None:
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif _is_device(path):
            with open(path, "wb") as device:
                yield device
        else:
            _require_not_read_only(path)
            yield from _replacing(os.path.realpath(path))
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from error


def open_descriptor(path: str) -> int | None:
    """The number of the stream that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(os.path.abspath(path))
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.realpath(folder), os.readlink(path))
    return None


def discard_drafts() -> None:
    """For a process that is about to be ended in the middle of a write."""
    for draft in list(_drafts):
        _discard(draft)


def _is_device(path: str) -> bool:
    """Return whether the path names a device or a pipe. NUL on Windows lies in no folder."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _require_not_read_only(path: str) -> None:
    """Renaming would replace such a file without a word, since only its folder is asked."""
    if os.path.isfile(path) and not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)):
        raise DataError(f"cannot write {path}: it is read-only")


def _replacing(target: str) -> Iterator[BinaryIO]:
    draft = os.path.join(os.path.dirname(target), f".regress-{os.urandom(6).hex()}.tmp")
    _drafts.add(draft)
    try:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        _discard(draft)


def _discard(draft: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(draft)
    _drafts.discard(draft)


def _identity(path: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
