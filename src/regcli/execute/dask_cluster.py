"""The executor that runs passes on a Dask cluster.

Parsed blocks stay on the workers. If a worker is lost, Dask parses its blocks again elsewhere.
"""

import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import islice
from typing import Any

from regcli.errors import DataError, UsageError, with_reason
from regcli.execute.executor import (
    Executor,
    Progress,
    Result,
    Task,
    call_without_float_warnings,
    prefetch,
)
from regcli.hints import Flag, Message

_CONNECT_SECONDS = 4  # how long to wait for a connection
_CHECK_SECONDS = 4  # how long to wait for a result before checking that the cluster is alive
_WORKER_SECONDS = 20  # how long to wait for a first worker
_STALL_SECONDS = 20  # how long to wait for an answer from the scheduler

# How many tasks are submitted in advance, for each thread of the cluster. Their results wait on the
# workers, so the number is lower if those are large, as the sums by level of fixed effects can be.
_MAX_TASKS_PER_THREAD = 16
_MIN_TASKS_PER_THREAD = 2
_WAITING_BYTES_PER_THREAD = 64 * 2**20

_START_HINT = "Start a scheduler with `dask scheduler`, and each worker with `dask worker ADDRESS`."
_RESTART_HINT = "Check that the scheduler is still running, and then try again."


class Cluster(Executor):
    """An executor that submits tasks to the Dask scheduler at an address."""

    remote = True

    def __init__(self, address: str, progress: Progress | None = None) -> None:
        super().__init__(progress)
        self._address = address
        self._client = _connect(address)
        self._n_threads = self._wait_for_workers()

    def map(self, function: Callable[..., Result], tasks: Iterable[Task]) -> Iterator[Result]:
        # Each result is downloaded only when its turn has come.
        futures = self._submit(function, tasks)
        waiting = deque(islice(futures, _MIN_TASKS_PER_THREAD * self._n_threads))
        while waiting:
            result = self._wait_for_result(waiting.popleft())
            n_free = _tasks_per_thread(result) * self._n_threads - len(waiting)
            waiting.extend(islice(futures, max(n_free, 0)))
            yield result

    def keep(
        self, function: Callable[..., tuple[Any, Result]], tasks: Iterable[Task]
    ) -> Iterator[tuple[Any, Result]]:
        # The future of a payload serves as its handle, so only the results are downloaded.
        future_pairs = (self._split_pair(future) for future in self._submit(function, tasks))
        window = _MAX_TASKS_PER_THREAD * self._n_threads
        for payload_future, result_future in prefetch(future_pairs, window):
            yield payload_future, self._wait_for_result(result_future)

    def close(self) -> None:
        with suppress(OSError):  # A stalled scheduler has been reported already.
            self._client.close(timeout=1)

    def _submit(self, function: Callable[..., Any], tasks: Iterable[Task]) -> Iterator[Any]:
        """Submit one task each time that a future is drawn from this iterator."""
        # The function is sent once, as the result of a task. Unlike scattered data, such a result
        # survives the loss of the worker that first held it.
        function_future = self._submit_call(_identity, _Opaque(function))
        for task in tasks:
            yield self._submit_call(
                _run_task, function_future, _Opaque(task.argument), *task.handles
            )

    def _submit_call(self, function: Callable[..., "_Opaque"], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            # A function may need an array with a value for each level. Users cannot change that.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, pure=False)

    def _split_pair(self, future: Any) -> tuple[Any, Any]:
        """Turn the future of a pair into a pair of futures."""
        first = self._submit_call(_get_item, future, 0)
        second = self._submit_call(_get_item, future, 1)
        return first, second

    def _wait_for_result(self, future: Any) -> Any:
        """Return a future's value, waiting for as long as the cluster is alive and has workers."""
        from distributed import KilledWorker

        while True:
            try:
                return future.result(timeout=_CHECK_SECONDS).value
            except TimeoutError:
                self._wait_for_workers()
            except (CancelledError, KilledWorker, ImportError, OSError) as error:
                first_line = str(error).partition("\n")[0]
                problem = f"The Dask cluster at {self._address} could not finish the work"
                raise DataError(
                    with_reason(problem, first_line),
                    hint=(
                        "Check that the cluster is still running. Every worker needs this version "
                        "of regcli, and must have the input files at the same paths."
                    ),
                ) from error

    def _wait_for_workers(self) -> int:
        """Wait until the cluster has a worker, and return its total number of threads."""
        deadline = time.monotonic() + _WORKER_SECONDS
        while time.monotonic() < deadline:
            n_threads = self._count_threads()
            if n_threads:
                return n_threads
            time.sleep(0.1)
        raise DataError(
            f"The Dask scheduler at {self._address} has no workers.",
            hint=f"Start a worker with `dask worker {self._address}`.",
        )

    def _count_threads(self) -> int:
        try:
            by_worker: dict[str, int] = self._client.nthreads(callback_timeout=_STALL_SECONDS)
            return sum(by_worker.values())
        except TimeoutError as error:
            message = f"The Dask scheduler at {self._address} has stopped responding."
            raise DataError(message, hint=_RESTART_HINT) from error
        except (OSError, RuntimeError, AttributeError) as error:
            message = f"The connection to the Dask scheduler at {self._address} was lost."
            raise DataError(message, hint=_RESTART_HINT) from error


def _tasks_per_thread(result: Any) -> int:
    """Return how many tasks with such a result to submit in advance, for each thread."""
    n_that_fit = _WAITING_BYTES_PER_THREAD // sys.getsizeof(_Opaque(result))
    return min(max(n_that_fit, _MIN_TASKS_PER_THREAD), _MAX_TASKS_PER_THREAD)


def _connect(address: str) -> Any:
    """Return a Dask client for the scheduler at the address."""
    try:
        from distributed import Client, __version__
        from distributed.versions import VersionMismatchWarning
    except ImportError as error:
        raise UsageError(
            Message("The option {} needs Dask, which is not installed.", Flag("--scheduler")),
            hint='Install it with: pip install "dask[distributed]"',
        ) from error

    try:
        # This warning covers libraries that we do not use. A harmful difference causes an error.
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"No Dask scheduler responds at {address}.", hint=_START_HINT) from error
    except Exception as error:  # A scheduler of another version can fail in any way.
        raise DataError(
            with_reason(f"The connection to the Dask scheduler at {address} failed", error),
            hint=f"Use the same version of Dask on every machine. This machine has {__version__}.",
        ) from error


class _Opaque:
    """A wrapper that hides a value from Dask.

    Dask reads tuples as tasks, and sends named tuples as plain ones.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        """Return the size of the value, which workers use to decide when to spill to disk."""
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


# The functions below run on the workers.


def _identity(wrapped: _Opaque) -> _Opaque:
    return wrapped


def _get_item(pair: _Opaque, index: int) -> _Opaque:
    return _Opaque(pair.value[index])


def _run_task(function: _Opaque, *arguments: _Opaque) -> _Opaque:
    values = [argument.value for argument in arguments]
    return _Opaque(call_without_float_warnings(function.value, *values))
