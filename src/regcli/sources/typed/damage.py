"""What a library's reader raises on a damaged file, as our own error."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from regcli.errors import DataError, Place, RegressError


@contextmanager
def reported_damage(file: str, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (MemoryError, RegressError):
        raise
    except Exception as error:  # these readers raise all sorts of things on a damaged file
        raise DataError(f"cannot read this as {kind}: {error}", place=Place(file)) from error
