"""The interface of an executor, and the helpers that its implementations share."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

Result = TypeVar("Result")

# A callback that takes the name of the current stage and the fraction done, if that is known.
Progress = Callable[[str, float | None], None]


class Task(NamedTuple):
    """The inputs of one call, `function(argument, *payloads)`."""

    argument: Any
    handles: tuple[Any, ...] = ()  # the handles of the payloads, from `Executor.keep`


class Executor(ABC):
    """A runner of tasks, which may run them in any order but yields the results in task order."""

    remote = False  # whether the tasks run in other processes

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress: Progress = progress or _ignore_progress
        # Callers that share an executor hold this, or one could release the threads of another.
        self.lock = threading.RLock()

    @abstractmethod
    def map(self, function: Callable[..., Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Call the function for each task, and yield the results."""

    @abstractmethod
    def keep(
        self, function: Callable[..., tuple[Any, Result]], tasks: Iterable[Task]
    ) -> Iterator[tuple[Any, Result]]:
        """Call a function that returns (payload, result) for each task, and store the payloads.

        This yields (handle, result). A later task gets the payload by listing the handle.
        """

    def release_threads(self) -> None:  # noqa: B027
        """Release the resources that only running tasks need, but keep the stored payloads."""

    @abstractmethod
    def close(self) -> None:
        """Release all resources, including the stored payloads."""


def call_without_float_warnings(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function with numpy's floating-point warnings turned off.

    NaN and infinity are ordinary values in a pass, and are checked for where they matter.
    """
    with np.errstate(all="ignore"):
        return function(*arguments)


def prefetch(items: Iterable[Result], window: int) -> Iterator[Result]:
    """Yield the items in order, while drawing up to `window` further items in advance.

    Drawing an item submits its task, so the window keeps the workers busy and bounds the memory.
    """
    waiting: deque[Result] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > window:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _ignore_progress(stage: str, fraction: float | None) -> None:
    pass
