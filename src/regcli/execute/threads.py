"""The executor that runs passes on this machine's cores, and its store of parsed blocks."""

import math
import mmap
import os
import pickle
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain, islice
from typing import IO, TYPE_CHECKING, Any

from regcli.errors import DataError, with_reason
from regcli.execute.executor import (
    Executor,
    Progress,
    Result,
    Task,
    call_without_float_warnings,
    prefetch,
)
from regcli.options import RunOptions

# concurrent.futures and tempfile are imported where they are used, since a small run needs neither.
if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# Each thread holds a few blocks, and more threads than this would only queue for the GIL.
_MAX_THREADS = 16

# The bytes of memory that the threads leave over are used to store blocks.
_MEMORY_BUDGET = 190 * 2**20
_MEMORY_PER_THREAD = 20 * 2**20
_MIN_STORE_BUDGET = 32 * 2**20

_BUFFER_ALIGNMENT = 64

_CGROUP_V2_QUOTA_FILE = "/sys/fs/cgroup/cpu.max"
_CGROUP_V1_QUOTA_FILES = (
    "/sys/fs/cgroup/cpu/cpu.cfs_quota_us",
    "/sys/fs/cgroup/cpu/cpu.cfs_period_us",
)


def start_executor(options: RunOptions, progress: Progress | None = None) -> Executor:
    """Return the executor that the options ask for: local threads, or a Dask cluster."""
    if options.scheduler is None:
        return Threads(options.jobs, progress)
    from regcli.execute.dask_cluster import Cluster

    return Cluster(options.scheduler, progress)


class Threads(Executor):
    """An executor with a pool of at most `jobs` local threads, which starts when it is needed.

    With `spill`, payloads beyond the memory budget are stored in temporary files.
    """

    def __init__(
        self, jobs: int | None = None, progress: Progress | None = None, spill: bool = True
    ) -> None:
        super().__init__(progress)
        self.threads = min(jobs or _MAX_THREADS, allowed_cores(), _MAX_THREADS)
        budget = max(_MEMORY_BUDGET - self.threads * _MEMORY_PER_THREAD, _MIN_STORE_BUDGET)
        self._store = BlockStore(budget if spill else math.inf)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, function: Callable[..., Result], tasks: Iterable[Task]) -> Iterator[Result]:
        # A single task runs on the calling thread, so that a small file starts no pool.
        remaining = iter(tasks)
        first_two = list(islice(remaining, 2))
        all_tasks = chain(first_two, remaining)
        if len(first_two) < 2 or self.threads == 1:
            return (_run_task(function, task) for task in all_tasks)

        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="regress")
        futures = (self._pool.submit(_run_task, function, task) for task in all_tasks)
        return (future.result() for future in prefetch(futures, self.threads + 2))

    def keep(
        self, function: Callable[..., tuple[Any, Result]], tasks: Iterable[Task]
    ) -> Iterator[tuple[Any, Result]]:
        return self.map(partial(self._call_and_store, function), tasks)

    def release_threads(self) -> None:
        """End the threads but keep the stored payloads. A later pass starts new threads."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def close(self) -> None:
        self.release_threads()
        self._store.close()

    def _call_and_store(
        self, function: Callable[..., tuple[Any, Result]], *arguments: Any
    ) -> tuple[Any, Result]:
        payload, result = function(*arguments)
        return self._store.put(payload), result


def _run_task(function: Callable[..., Result], task: Task) -> Result:
    payloads = [fetch() for fetch in task.handles]
    return call_without_float_warnings(function, task.argument, *payloads)


class BlockStore:
    """A store that keeps payloads in memory up to a budget in bytes, and then in temporary files.

    Only the arrays of a payload count towards the budget, and only they are written to a file.
    """

    def __init__(self, budget: float) -> None:
        self._bytes_left = budget
        self._lock = threading.Lock()
        self._thread_state = threading.local()
        self._files = ExitStack()
        self.close = weakref.finalize(self, self._files.close)

    def put(self, payload: Any) -> Callable[[], Any]:
        """Store a payload, and return a function that fetches it."""
        if self._bytes_left == math.inf:
            return lambda: payload
        # Protocol 5 hands over the arrays' buffers without copying them into the pickle.
        pickle_buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(payload, protocol=5, buffer_callback=pickle_buffers.append)
        buffers = [buffer.raw() for buffer in pickle_buffers]
        size = sum(len(buffer) for buffer in buffers)
        with self._lock:
            if size <= self._bytes_left or size == 0:
                self._bytes_left -= size
                return lambda: payload
        try:
            return self._spill(pickled, buffers)
        except OSError as error:
            from tempfile import tempdir

            folder = tempdir or "the temporary folder"
            raise DataError(
                with_reason(f"A temporary copy of the data cannot be stored in {folder}", error),
                hint=(
                    "The copy needs up to 8 bytes per cell. "
                    "Set the environment variable TMPDIR to a folder with more free space."
                ),
            ) from error

    def _spill(self, pickled: bytes, buffers: list[memoryview]) -> Callable[[], Any]:
        """Append the buffers to a file, and return a function that rebuilds their payload."""
        file = self._file_of_this_thread()
        file_offset = _round_up(file.tell(), mmap.ALLOCATIONGRANULARITY)
        spans = []
        end = 0
        for buffer in buffers:
            # An empty buffer is not aligned, since that could put it past the end of the file.
            start = _round_up(end, _BUFFER_ALIGNMENT) if len(buffer) else end
            end = start + len(buffer)
            spans.append(slice(start, end))
            file.seek(file_offset + start)
            _write_all(file, buffer)
        return partial(_load_spilled, file, file_offset, pickled, spans)

    def _file_of_this_thread(self) -> IO[bytes]:
        """Return the calling thread's file. Each thread has one, so that writes run in parallel."""
        if not hasattr(self._thread_state, "file"):
            from tempfile import TemporaryFile

            with self._lock:
                new_file = TemporaryFile(buffering=0)  # noqa: SIM115
                self._thread_state.file = self._files.enter_context(new_file)
        file: IO[bytes] = self._thread_state.file
        return file


def _write_all(file: IO[bytes], buffer: memoryview) -> None:
    """Write a whole buffer to an unbuffered file, which may take only part of it in one call."""
    while len(buffer):
        n_written = file.write(buffer)
        buffer = buffer[n_written:]


def _load_spilled(file: IO[bytes], file_offset: int, pickled: bytes, spans: list[slice]) -> Any:
    """Rebuild a payload with its arrays memory-mapped from the file.

    Unpickling is safe here, because the pickle was made by this process and never left its memory.
    """
    length = spans[-1].stop
    mapped = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=file_offset)
    view = memoryview(mapped)
    return pickle.loads(pickled, buffers=[view[span] for span in spans])


def _round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step


def allowed_cores(quota_file: str = _CGROUP_V2_QUOTA_FILE) -> int:
    """Return how many cores the CPU affinity and a container's CPU quota leave to this process."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    cores = len(get_affinity(0)) if get_affinity else (os.cpu_count() or 1)
    return min(cores, _cores_in_quota(quota_file) or cores)


@cache
def _cores_in_quota(quota_file: str) -> int | None:
    """Return a container's CPU quota in whole cores, or None if it has none."""
    for paths in ([quota_file], _CGROUP_V1_QUOTA_FILES):
        try:
            quota, period = _read_integers(paths)
        except (OSError, ValueError):
            continue  # The files are absent, or the quota is "max".
        if quota > 0:
            return math.ceil(quota / period)
    return None


def _read_integers(paths: Sequence[str]) -> list[int]:
    integers: list[int] = []
    for path in paths:
        with open(path, "rb") as file:
            integers.extend(int(word) for word in file.read().split())
    return integers
