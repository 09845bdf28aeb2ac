"""Running the passes on this machine's cores, and keeping the parsed blocks between them."""

import math
import mmap
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import IO, TYPE_CHECKING, Any

from regcli.errors import DataError
from regcli.execute.executor import Executor, Progress, Result, Task, ahead, call
from regcli.options import RunOptions

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


_ALIGNMENT = 64

# Each thread holds a few blocks, and more than this would only queue for the GIL.
_MOST_THREADS = 16
_MEMORY, _MEMORY_PER_THREAD, _LEAST_KEPT = 190 * 2**20, 20 * 2**20, 32 * 2**20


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


class Threads(Executor):
    def __init__(
        self, jobs: int | None = None, progress: Progress | None = None, spill: bool = True
    ) -> None:
        super().__init__(progress)
        self.threads = min(jobs or _MOST_THREADS, allowed_cores(), _MOST_THREADS)
        budget = max(_MEMORY - self.threads * _MEMORY_PER_THREAD, _LEAST_KEPT)
        self._store = BlockStore(budget if spill else math.inf)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, function: Callable[..., Result], tasks: Iterable[Task]) -> Iterator[Result]:
        tasks = iter(tasks)
        first = list(islice(tasks, 2))
        if len(first) < 2 or self.threads == 1:
            return (_run(function, task) for task in chain(first, tasks))
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.threads, "regress")
        started = (self._pool.submit(_run, function, task) for task in chain(first, tasks))
        return (future.result() for future in ahead(started, self.threads + 2))

    def keep(
        self, function: Callable[..., tuple[Any, Result]], tasks: Iterable[Task]
    ) -> Iterator[tuple[Any, Result]]:
        return self.map(partial(self._keep, function), tasks)

    def _keep(self, function: Callable[..., tuple[Any, Result]], *args: Any) -> tuple[Any, Result]:
        payload, result = function(*args)
        return self._store.put(payload), result

    def rest(self) -> None:
        """End the threads but keep the data. A later pass starts new ones."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def close(self) -> None:
        self.rest()
        self._store.close()


def allowed_cores(quota_file: str = "/sys/fs/cgroup/cpu.max") -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    older = "/sys/fs/cgroup/cpu/cpu.cfs_"
    for paths in ([quota_file], [older + "quota_us", older + "period_us"]):
        try:
            quota, period = (int(word) for path in paths for word in _words(path))
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def _words(path: str) -> list[bytes]:
    with open(path, "rb") as file:
        return file.read().split()


def _run(function: Callable[..., Result], task: Task) -> Result:
    return call(function, task.argument, *(fetch() for fetch in task.kept))


def start_executor(options: RunOptions, progress: Progress | None = None) -> Executor:
    if options.scheduler is None:
        return Threads(options.jobs, progress)
    from regcli.execute.dask_cluster import Cluster

    return Cluster(options.scheduler, progress)
