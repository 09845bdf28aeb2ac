"""Merging parts whose union is far smaller than their sum, such as each block's distinct values."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Part = TypeVar("Part")
_SLACK = 2**16  # smaller merges would cost more in calls than they save in memory


class Batches(Generic[Part]):
    """Merged whenever the parts that wait outgrow the rest, so that the work stays linear."""

    def __init__(
        self, merge: Callable[[list[Part]], Part], size: Callable[[Any], int] = len
    ) -> None:
        self._merge, self._size = merge, size
        self._parts: list[Part] = []
        self._merged = self._waiting = 0

    def add(self, part: Part) -> None:
        self._parts.append(part)
        self._waiting += self._size(part)
        if self._waiting > self._merged + _SLACK:
            self.merged()

    def merged(self) -> Part:
        self._parts = [self._merge(self._parts)]
        self._merged, self._waiting = self._size(self._parts[0]), 0
        return self._parts[0]
