"""Writing files: whole or not at all, and never over an input."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from regcli.errors import DataError, UsageError


def require_writable(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work, an output that is an input, is named twice, or has no folder."""
    read = {_identity(0 if path == "-" else path) for path in inputs} - {None}
    seen = set()
    for path in (path for path in outputs if path is not None):
        target = os.path.realpath(path)
        if path == "-":
            raise UsageError("- is no name for an output file", hint="/dev/stdout is.")
        if _identity(path) in read:
            raise UsageError(f"{path} is an input, and would be overwritten", hint="Name another.")
        if target in seen:
            raise UsageError(f"{path} is named for two outputs")
        if os.path.isdir(target):
            raise DataError(f"cannot write {path!r}: it is a folder")
        if not os.path.isdir(os.path.dirname(target)):
            raise DataError(f"cannot write {path}: its folder does not exist")
        seen.add(target)


def write_atomically(path: str, content: bytes) -> None:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:  # a pipe or a device must not be replaced
                device.write(content)
        else:
            _replace(os.path.realpath(path), content)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from error


def _replace(target: str, content: bytes) -> None:
    draft = os.path.join(os.path.dirname(target), f".regress-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if os.path.exists(target):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _identity(path: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
