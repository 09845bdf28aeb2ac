"""What every executor offers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

Result = TypeVar("Result")
Progress = Callable[[str, float | None], None]


class Task(NamedTuple):
    """One call: `function(argument, *payloads)`, where the payloads are those kept earlier."""

    argument: Any
    kept: tuple[Any, ...] = ()


class Executor(ABC):
    """Runs tasks in any order and yields their results in task order."""

    remote = False

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress: Progress = progress or (lambda stage, share: None)

    @abstractmethod
    def map(self, function: Callable[..., Result], tasks: Iterable[Task]) -> Iterator[Result]: ...

    @abstractmethod
    def keep(
        self, function: Callable[..., tuple[Any, Result]], tasks: Iterable[Task]
    ) -> Iterator[tuple[Any, Result]]:
        """The function gives a payload and a result. The payload stays put; a handle comes back."""

    def rest(self) -> None:  # noqa: B027
        """Let go of what only work needs, but keep the data."""

    @abstractmethod
    def close(self) -> None: ...


def call(function: Callable[..., Result], *arguments: Any) -> Result:
    """NaN and infinity are values here: the engine checks for them where they matter."""
    with np.errstate(all="ignore"):
        return function(*arguments)


def ahead(started: Iterable[Result], window: int) -> Iterator[Result]:
    """Start at most `window` items beyond the one being used, which bounds the memory."""
    waiting: deque[Result] = deque()
    for item in started:
        waiting.append(item)
        if len(waiting) > window:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
