"""Parsed blocks, kept in memory up to a budget and in unlinked temporary files beyond it."""

import mmap
import pickle
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

from regcli.errors import DataError

_ALIGNMENT = 64


class BlockStore:
    def __init__(self, budget: float) -> None:
        self._room = budget
        self._lock = threading.Lock()
        self._own = threading.local()  # a file for each thread, so that writes run side by side
        self._files = ExitStack()
        self.close = weakref.finalize(self, self._files.close)

    def put(self, payload: Any) -> Callable[[], Any]:
        """Keep the payload; the result fetches it."""
        arrays: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(payload, protocol=5, buffer_callback=arrays.append)
        buffers = [array.raw() for array in arrays]
        size = sum(map(len, buffers))
        with self._lock:
            if size <= self._room or not size:
                self._room -= size
                return lambda: payload
        try:
            return self._spill(outline, buffers)
        except OSError as error:
            from tempfile import tempdir

            raise DataError(
                f"cannot keep the parsed data in {tempdir or 'a temporary folder'}: "
                f"{error.strerror}",
                hint="It takes up to 8 bytes a cell. Set TMPDIR to a folder with more room.",
            ) from error

    def _spill(self, outline: bytes, buffers: list[memoryview]) -> Callable[[], Any]:
        if not hasattr(self._own, "file"):
            from tempfile import TemporaryFile

            with self._lock:
                self._own.file = self._files.enter_context(TemporaryFile(buffering=0))  # noqa: SIM115
        file: IO[bytes] = self._own.file
        start = _round_up(file.tell(), mmap.ALLOCATIONGRANULARITY)
        spans, end = [], 0
        for buffer in buffers:
            first = _round_up(end, _ALIGNMENT) if len(buffer) else end
            end = first + len(buffer)
            spans.append((first, end))
            file.seek(start + first)
            while len(buffer):
                buffer = buffer[file.write(buffer) :]
        return partial(_fetch, file, start, outline, spans)


def _fetch(file: IO[bytes], start: int, outline: bytes, spans: list[tuple[int, int]]) -> Any:
    """Mapped, not read. The outline is our own, and never comes from a file."""
    view = memoryview(mmap.mmap(file.fileno(), spans[-1][1], access=mmap.ACCESS_READ, offset=start))
    return pickle.loads(outline, buffers=[view[first:end] for first, end in spans])


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
