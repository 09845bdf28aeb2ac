"""The sorted labels of a column that is used as a factor, an effect, a cluster or a group."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from regcli.numeric.arrays import Floats, Ints
from regcli.sources.cells.spelling import EXACT_WHOLE, plain_number

if TYPE_CHECKING:
    from decimal import Decimal


class Levels:
    """Some levels may have no rows: whoever needs the ones in use counts them."""

    def __init__(self, values: list[str] | Floats, parts: tuple[str, str] | None = None) -> None:
        self.values = values
        self.parts = parts  # for a pair of keys, whose values are first * len(second) + second

    def __len__(self) -> int:
        return len(self.values)

    def labels(self, codes: Sequence[int] | Ints) -> list[str]:
        if isinstance(self.values, list):
            return [self.values[code] for code in np.asarray(codes).tolist()]
        return list(map(number_label, self.values[np.asarray(codes, np.intp)].tolist()))

    def find(self, labels: Sequence[str]) -> Ints:
        """The code of each label, or -1. Numbers match by value, and booleans in any case."""
        return np.array([self._find(label) for label in labels], np.intp)

    def exact_numbers(self) -> "list[Decimal] | None":
        """Each level's value, if they are numbers that are held as text to keep every digit."""
        if not isinstance(self.values, list):
            return None
        from decimal import Decimal, InvalidOperation

        try:
            return list(map(Decimal, self.values))
        except InvalidOperation:
            return None

    def _find(self, label: str) -> int:
        code = self._codes.get(label)
        if code is None and re.fullmatch(plain_number("."), label):
            label = number_label(float(label))
            label = label if label in self._codes else {"1": "TRUE", "0": "FALSE"}.get(label, label)
        elif code is None and label.upper() in ("TRUE", "FALSE"):
            label = label.upper()
        return self._codes.get(label, -1)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels(np.arange(len(self))))}


def number_label(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < EXACT_WHOLE else repr(value)
