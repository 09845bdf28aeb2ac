"""Groups that cannot be fitted. Without --by there is one group, and its failure is raised."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from regcli.errors import DataError, RegressError
from regcli.numeric.arrays import Bools
from regcli.results.records import group_label


class Failures:
    def __init__(self, groups: Mapping[str, Sequence[str]], count: int) -> None:
        self._groups = groups
        self._reason = np.full(count, -1)
        self._makers: list[Callable[[int], RegressError]] = []

    def __getstate__(self) -> dict[str, Any]:
        """The errors themselves, in place of what makes them."""
        errors = {group: self.error(group) for group in np.flatnonzero(self.failed).tolist()}
        return self.__dict__ | {"_reason": np.minimum(self._reason, 0), "_makers": [errors.get]}

    @property
    def failed(self) -> Bools:
        return self._reason >= 0

    def add(self, groups: Bools, make: Callable[[int], RegressError]) -> None:
        """A group keeps its first reason."""
        self._reason[groups & ~self.failed] = len(self._makers)
        self._makers.append(make)
        if self.failed.all():
            first = self.error(0)
            if not self._groups:
                raise first
            label = group_label({name: labels[0] for name, labels in self._groups.items()})
            raise DataError(
                f"no group can be fitted; for {label}: {first.headline}", hint=first.hint
            )

    def add_error(self, groups: Bools, error: RegressError) -> None:
        self.add(groups, lambda _: error)

    def add_each(self, errors: Mapping[int, RegressError]) -> None:
        groups = np.zeros(len(self._reason), dtype=bool)
        groups[list(errors)] = True
        self.add(groups, errors.__getitem__)

    def headline(self, group: int) -> str:
        return self.error(group).headline

    def error(self, group: int) -> RegressError:
        return self._makers[int(self._reason[group])](group)
