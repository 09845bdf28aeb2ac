"""`--label`: the names under which people see columns, terms and levels."""

from collections.abc import Mapping
from typing import Any


class Labels:
    """Called with a name, it gives its label, or else that name."""

    def __init__(
        self, names: Mapping[str, str] = {}, levels: Mapping[tuple[str, str], str] = {}
    ) -> None:
        self.names = names  # of columns, variables, terms and coefficients
        self._levels = levels  # by factor and level

    def __call__(self, name: str) -> str:
        return self.names.get(name, name)

    def level(self, factor: str, level: object) -> str:
        return self._levels.get((factor, str(level)), str(level))

    def group(self, levels: Mapping[str, Any]) -> dict[str, Any]:
        """Some columns, each at a level or a number."""
        return {self(name): self._levels.get((name, own), own) for name, own in levels.items()}
