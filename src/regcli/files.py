"""Listing input folders, and writing output files safely.

An output file is written whole or not at all: its content goes to a temporary draft in the same
folder, and the draft is then renamed. So is a folder of parts, which a cluster's workers write.
An output never replaces an input.
"""

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from regcli.errors import DataError, UsageError, quoted, with_reason
from regcli.urls import is_url

_MAX_LINKS = 40  # the longest chain of symbolic links that is followed
_STDIN = 0
_STDOUT = 1
_STDERR = 2
_ANY_WRITE_PERMISSION = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_ANY_READ_PERMISSION = stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH

# This file marks a folder of parts as ours. Readers skip it, because of its name or, in polars,
# because it is empty.
_PARTS_MARKER = "_REGRESS"
_PART_NAME = r"part-[0-9]+\.parquet"
_MIN_PART_DIGITS = 5

# How to remove each draft that is being written, so that a signal handler can do it.
_discards: list[Callable[[], None]] = []


def is_hidden(name: str) -> bool:
    """Return whether a name is of the kind that tools use for records, such as _SUCCESS."""
    return name.startswith((".", "_")) and "=" not in name


def walk_folder(folder: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the folder and each subfolder that is not hidden, with the names of its files.

    Symbolic links are followed last, so a subfolder that has a real path is yielded under that
    path, and only once. A link to a folder that contains the link is a cycle, and is ignored.
    """
    visited = set()
    real_folder = _real_folder(folder)
    pending = deque([folder])
    while pending:
        root = pending.popleft()
        real_root = _real_folder(root)
        if real_root in visited:
            continue
        visited.add(real_root)
        try:
            entries = sorted(os.scandir(root), key=lambda entry: entry.name)
            subfolders = [entry for entry in entries if entry.is_dir()]
        except OSError as error:
            message = with_reason(f"The folder {error.filename} cannot be read", error)
            raise DataError(message) from error
        yield root, [entry.name for entry in entries if not entry.is_dir()]

        for entry in subfolders:
            if is_hidden(entry.name):
                continue
            if not entry.is_symlink():
                pending.appendleft(entry.path)
                continue
            target = _real_folder(entry.path)
            if not real_root.startswith(target) and not real_folder.startswith(target):
                pending.append(entry.path)


def _real_folder(folder: str) -> str:
    """Return a folder's real path with a final separator, so that it can serve as a prefix."""
    return os.path.join(os.path.realpath(folder), "")


def require_writable(
    outputs: Iterable[str | None], inputs: Iterable[str], parts_folder: str | None = None
) -> None:
    """Refuse any output that could not be written, or that would destroy something.

    Commands call this before they do any work. An output of None is one that was not asked for,
    and an input of `-` is standard input. `parts_folder` is the one of the outputs, if any, that
    will be a folder of parts.
    """
    paths = [path for path in outputs if path is not None]
    if not paths:
        return

    protected = _find_inputs(inputs)
    targets = set()
    for path in paths:
        if path == "-":
            raise UsageError(
                "An output file cannot be named '-'.",
                hint="To write to standard output, use the name /dev/stdout.",
            )
        _require_local(path)
        _require_no_input(path, protected)

        target = os.path.realpath(path)
        if target in targets:
            raise UsageError(
                f"Two outputs would be written to the same file, {path}.",
                hint="Give each output a different file name.",
            )
        targets.add(target)

        if path == parts_folder and os.path.isdir(path):
            _require_unused_folder(path, paths, protected)
            _require_only_parts(path)
        elif not is_stream(path):
            _require_replaceable(path, target)


def _require_local(path: str) -> None:
    if is_url(path):
        raise UsageError(
            f"The output cannot be written to {path}, because object storage can only be read. "
            "The one exception is Parquet output of predictions or residuals on a Dask cluster.",
            hint="Write to a local path, and then upload the output.",
        )


class _FileIdentity(NamedTuple):
    """What identifies a regular file, whichever name or link leads to it."""

    device: int
    inode: int


class _Inputs(NamedTuple):
    """The files that a command reads, and the real paths of the folders that it reads."""

    files: set[_FileIdentity]
    folders: tuple[str, ...]


def _find_inputs(inputs: Iterable[str]) -> _Inputs:
    """Find all that a command reads, including the targets of links inside its input folders."""
    files: list[str | int] = []
    folders = []
    for path in inputs:
        files.append(_STDIN if path == "-" else path)
        if os.path.isdir(path):
            for root, names in walk_folder(path):
                folders.append(_real_folder(root))
                members = [os.path.join(root, name) for name in names]
                files += [member for member in members if os.path.islink(member)]
    return _Inputs(_identities(files), tuple(folders))


def _require_no_input(path: str, inputs: _Inputs) -> None:
    """Refuse an output that is an input file, or that lies inside an input folder."""
    if _identity(path) in inputs.files:
        raise UsageError(
            f"The output would overwrite {path}, which is an input file.",
            hint="Choose a different name for the output file.",
        )
    if os.path.realpath(path).startswith(inputs.folders):
        message = f"The output file {path} is inside an input folder."
        raise UsageError(message, hint="Choose a path outside that folder.")


def _require_unused_folder(folder: str, outputs: Iterable[str], inputs: _Inputs) -> None:
    """Refuse to replace a folder that contains an input or another output."""
    real_folder = _real_folder(folder)
    members = [os.path.join(root, name) for root, names in walk_folder(folder) for name in names]
    if real_folder in inputs.folders or _identities(members) & inputs.files:
        raise UsageError(
            f"The output would overwrite the folder {folder}, which contains an input file.",
            hint="Choose a different name for the output.",
        )
    for path in outputs:
        if os.path.realpath(path).startswith(real_folder):
            message = f"The output file {path} is inside the output folder {folder}."
            raise UsageError(message, hint="Choose a path outside that folder.")


def _require_only_parts(folder: str) -> None:
    """Refuse to replace a folder, unless it is empty or contains only what `write_parts` wrote."""
    _require_not_read_only(folder)
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    is_marked = any(entry.name == _PARTS_MARKER for entry in entries)
    for entry in entries:
        has_our_name = entry.name == _PARTS_MARKER or re.fullmatch(_PART_NAME, entry.name)
        if not (is_marked and has_our_name and entry.is_file(follow_symlinks=False)):
            raise DataError(
                f"The folder {folder} cannot be replaced, because it contains "
                f"{quoted(entry.name)}, which regress did not write there.",
                hint="Choose a different name for the output, or remove the folder yourself.",
            )


def _require_replaceable(path: str, target: str) -> None:
    """Refuse an output unless a draft can safely be renamed to `target`, its real path."""
    if _identity(path) in _identities([_STDOUT, _STDERR]):
        raise UsageError(
            f"The printed output of this command is already redirected to {path}.",
            hint="Choose a different file name, or use /dev/stdout to add to the printed output.",
        )
    if os.path.isdir(target):
        raise DataError(
            f"The output cannot be written to {path!r}, because that is a folder.",
            hint="Give the name of a file.",
        )
    if not os.path.isdir(os.path.dirname(target)):
        raise DataError(
            f"The file {path} cannot be written, because its folder does not exist.",
            hint="Create the folder first, or choose a different path.",
        )
    _require_not_read_only(path)


def _require_not_read_only(path: str) -> None:
    """Refuse a read-only file or folder.

    A rename needs permission only for the parent folder, so it would replace either one silently.
    """
    if not os.path.exists(path):
        return
    has_write_permission = os.stat(path).st_mode & _ANY_WRITE_PERMISSION
    if not (has_write_permission and os.access(path, os.W_OK)):
        kind = "folder" if os.path.isdir(path) else "file"
        raise DataError(
            f"The {kind} {path} cannot be written, because it is read-only.",
            hint=f"Choose a different {kind} name, or make the {kind} writable.",
        )


def _identity(file: str | int) -> _FileIdentity | None:
    """Identify a path or a file descriptor. Return None unless it is a regular file."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return _FileIdentity(status.st_dev, status.st_ino)


def _identities(files: Iterable[str | int]) -> set[_FileIdentity]:
    """Identify those of the paths and file descriptors that are regular files."""
    return {identity for identity in map(_identity, files) if identity is not None}


def is_stream(path: str) -> bool:
    """Return whether an output is an open stream, a pipe or a device, which is never replaced."""
    return open_descriptor(path) is not None or _is_device(path)


def _is_device(path: str) -> bool:
    """Return whether the path names a device or a pipe. NUL on Windows lies in no folder."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def open_descriptor(path: str) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for.

    Any other path gives None.
    """
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(os.path.abspath(path))
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(os.path.realpath(folder), os.readlink(path))
    return None


def write_atomically(path: str, content: bytes | Iterable[bytes]) -> None:
    """Write bytes, or chunks of bytes, to a file that appears whole or not at all."""
    chunks = [content] if isinstance(content, bytes) else content
    with atomic_file(path) as file:
        file.writelines(chunks)


@contextmanager
def atomic_file(path: str) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` when the `with` block ends without an error.

    A stream that is already open, a pipe or a device is written to directly, and never replaced.
    """
    _require_local(path)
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
            with _open_draft(os.path.realpath(path)) as draft:
                yield draft
    except OSError as error:
        raise DataError(with_reason(f"The file {path} cannot be written", error)) from error


@contextmanager
def _open_draft(target: str) -> Iterator[BinaryIO]:
    """Open a draft with the permissions of `target`, and rename it to `target` when it is done."""
    with _draft_beside(target, _discard_file) as draft:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)


@contextmanager
def _draft_beside(target: str, discard: Callable[[str], None]) -> Iterator[str]:
    """Choose a hidden path beside `target`, and discard whatever is still there at the end."""
    draft = os.path.join(os.path.dirname(target), draft_name())
    with discarding(partial(discard, draft)):
        yield draft


def draft_name() -> str:
    """Return a new hidden name."""
    return f".regress-{os.urandom(6).hex()}.tmp"


@contextmanager
def discarding(discard: Callable[[], None]) -> Iterator[None]:
    """Call a function that removes a draft, when the `with` block ends or a signal ends the run."""
    _discards.append(discard)
    try:
        yield
    finally:
        discard()
        _discards.remove(discard)


def discard_drafts() -> None:
    """Remove the unfinished files of a process that is about to be ended by a signal."""
    for discard in list(_discards):
        discard()


def _discard_file(draft: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(draft)


# Folders of parts

# A function that stores the chunks of one part, in any process, and returns the part's receipt.
PartWriter = Callable[[Iterable[bytes]], str]


def write_parts(path: str, write_all: Callable[[PartWriter], Sequence[str]]) -> None:
    """Write a folder of numbered Parquet files, which replaces `path` whole or not at all.

    `write_all` has the parts written, and returns their receipts in order. Each part is written
    under a new name, and only those with a receipt are moved into the folder. So a task may be
    repeated, and a part that this machine cannot see is an error.
    """
    target = os.path.realpath(path)
    try:
        with _draft_beside(target, partial(_discard_parts, target)) as draft:
            _make_folder(draft, like=target)
            incoming = os.path.join(draft, "incoming")
            os.mkdir(incoming)
            receipts = write_all(partial(_write_part, path, incoming))

            folder = os.path.join(draft, "new")
            _make_folder(folder, like=target)
            for receipt, name in zip(receipts, part_names(len(receipts)), strict=True):
                os.rename(os.path.join(incoming, receipt), os.path.join(folder, name))
            open(os.path.join(folder, _PARTS_MARKER), "xb").close()

            if os.path.isdir(target):  # It may have changed during a long run.
                _require_only_parts(path)
            if os.path.exists(target):  # A rename cannot replace it with a folder.
                os.rename(target, os.path.join(draft, "old"))
            os.rename(folder, target)
    except OSError as error:
        raise DataError(with_reason(f"The folder {path} cannot be written", error)) from error


def part_names(n_parts: int) -> list[str]:
    """Return names of equal length, so that alphabetical order is the order of the parts."""
    n_digits = max(len(str(n_parts - 1)), _MIN_PART_DIGITS)
    return [f"part-{number:0{n_digits}}.parquet" for number in range(n_parts)]


def _make_folder(folder: str, like: str) -> None:
    """Make a folder that is open to the same people as the file or folder `like`, if any."""
    os.mkdir(folder)
    if os.path.exists(like):
        mode = stat.S_IMODE(os.stat(like).st_mode)
        search_permissions = (mode & _ANY_READ_PERMISSION) >> 2  # an x for each r
        os.chmod(folder, mode | search_permissions)


def _write_part(path: str, incoming: str, chunks: Iterable[bytes]) -> str:
    """Write a file under a new name, and return the name. This runs on a worker.

    It never makes the folder, whose presence shows that the worker has the same file system.
    """
    receipt = os.urandom(12).hex()
    try:
        with open(os.path.join(incoming, receipt), "xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        parent = os.path.dirname(os.path.dirname(incoming))
        raise DataError(
            with_reason(f"A worker cannot write its part of {path}", error),
            hint=f"The folder {parent} must be on a disk that this machine shares with every "
            "worker. The workers need permission to write there, and enough free space.",
        ) from error
    return receipt


def _discard_parts(target: str, draft: str) -> None:
    """Remove a draft folder. If the old output is in it and was not replaced, put that back."""
    import shutil

    old = os.path.join(draft, "old")
    if os.path.exists(old) and os.path.exists(os.path.join(draft, "new")):
        os.rename(old, target)
    # Workers may still be running, and cannot add files once the folder has another name.
    with suppress(FileNotFoundError):
        os.rename(os.path.join(draft, "incoming"), os.path.join(draft, "unused"))
    shutil.rmtree(draft, ignore_errors=True)
