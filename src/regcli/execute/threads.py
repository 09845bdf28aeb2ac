"""Passes on this machine's cores. pyarrow and numpy release the GIL while they work."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from regcli.execute.block_store import BlockStore
from regcli.execute.executor import Executor, Progress, Result, Task, ahead, call

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# Each thread holds a few blocks, and more than this would only queue for the GIL.
_MOST_THREADS = 16
_MEMORY, _MEMORY_PER_THREAD, _LEAST_KEPT = 190 * 2**20, 20 * 2**20, 32 * 2**20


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
