"""Passes on a Dask cluster. Parsed blocks stay on the workers, and Dask redoes lost ones."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from regcli.errors import DataError, UsageError
from regcli.execute.executor import Executor, Progress, Result, Task, ahead, call

_CONNECT_SECONDS = 4
_WORKER_SECONDS = _STALL_SECONDS = 20
_START_HINT = "Start one with `dask scheduler`, and workers with `dask worker ADDRESS`."


class Cluster(Executor):
    remote = True

    def __init__(self, address: str, progress: Progress | None = None) -> None:
        super().__init__(progress)
        try:
            from distributed import Client, __version__
        except ImportError as error:
            hint = 'Install it with: pip install "dask[distributed]"'
            raise UsageError("--scheduler needs Dask", hint=hint) from error
        self._address = address
        try:
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            message = f"no Dask scheduler answers at {address}"
            raise DataError(message, hint=_START_HINT) from error
        except Exception as error:  # another version's scheduler fails in ways of its own
            raise DataError(
                f"cannot talk to the Dask scheduler at {address}: {error}",
                hint=f"Run the same version of Dask on every machine; here it is {__version__}.",
            ) from error
        self._window = 16 * self._await_workers()

    def map(self, function: Callable[..., Result], tasks: Iterable[Task]) -> Iterator[Result]:
        return map(self._result, ahead(self._start(function, tasks), self._window))

    def keep(
        self, function: Callable[..., tuple[Any, Result]], tasks: Iterable[Task]
    ) -> Iterator[tuple[Any, Result]]:
        halves = (
            [self._client.submit(_half, pair, half, pure=False) for half in (0, 1)]
            for pair in self._start(function, tasks)
        )
        return ((kept, self._result(result)) for kept, result in ahead(halves, self._window))

    def close(self) -> None:
        with suppress(OSError):  # a stalled scheduler has been reported already
            self._client.close(timeout=1)

    def _start(self, function: Callable[..., Any], tasks: Iterable[Task]) -> Iterator[Any]:
        # A task, not scattered data, so that it outlives the worker that first held it.
        shared = self._client.submit(_hold, _Sealed(function), pure=False)
        for argument, kept in tasks:
            yield self._client.submit(_run, shared, _Sealed(argument), *kept, pure=False)

    def _result(self, future: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        while True:
            try:
                return future.result(timeout=_CONNECT_SECONDS).value
            except TimeoutError:
                self._await_workers()
            except (CancelledError, KilledWorker, ImportError, OSError) as error:
                reason = str(error).partition("\n")[0]
                raise DataError(
                    f"the cluster at {self._address} could not finish the work: {reason}",
                    hint="It must stay up, with this version of regcli and the same file paths.",
                ) from error

    def _await_workers(self) -> int:
        """The cluster's threads, once it has any."""
        deadline = time.monotonic() + _WORKER_SECONDS
        while time.monotonic() < deadline:
            try:
                threads: int = sum(self._client.nthreads(callback_timeout=_STALL_SECONDS).values())
            except TimeoutError as error:
                message = f"the Dask scheduler at {self._address} has stopped answering"
                raise DataError(message) from error
            except (OSError, RuntimeError, AttributeError) as error:
                raise DataError(f"lost the Dask scheduler at {self._address}") from error
            if threads:
                return threads
            time.sleep(0.1)
        raise DataError(f"the Dask scheduler at {self._address} has no workers", hint=_START_HINT)


class _Sealed:
    """Hides a value from Dask, which reads tuples as tasks and sends named tuples as plain ones."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        """Workers go by this when they spill to disk."""
        from dask.sizeof import sizeof

        return int(sizeof(self.value))


def _hold(sealed: _Sealed) -> _Sealed:
    return sealed


def _half(pair: _Sealed, half: int) -> _Sealed:
    return _Sealed(pair.value[half])


def _run(*sealed: _Sealed) -> _Sealed:
    return _Sealed(call(*(own.value for own in sealed)))
