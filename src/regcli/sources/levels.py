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

_SUCCESSES = ("yes", "y", "true", "success")
_ISO_DATE = r"\d{4}-\d\d-\d\d(T[\d:.]+)?"


class Levels:
    """Some levels may have no rows: whoever needs the ones in use counts them."""

    def __init__(
        self,
        values: list[str] | Floats,
        parts: tuple[str, str] | None = None,
        aliases: Sequence[str] = (),
    ) -> None:
        self.values = values
        self.aliases = aliases  # the codes behind value labels
        self.verbatim = False  # 3.1 is not 3.10
        self.parts = parts  # for a pair of keys, whose values are first * len(second) + second

    def __len__(self) -> int:
        return len(self.values)

    def labels(self, codes: Sequence[int] | Ints) -> list[str]:
        if isinstance(self.values, list):
            return [self.values[code] for code in np.asarray(codes).tolist()]
        values = self.values[np.asarray(codes, np.intp)]
        if ((values == np.trunc(values)) & (np.abs(values) < EXACT_WHOLE)).all():
            return list(map(str, values.astype(np.int64).tolist()))
        return list(map(number_label, values.tolist()))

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
        if code is None and not self.verbatim and re.fullmatch(plain_number("."), label):
            label = number_label(float(label))
            label = label if label in self._codes else {"1": "TRUE", "0": "FALSE"}.get(label, label)
        elif code is None and label.upper() in ("TRUE", "FALSE"):
            label = label.upper()
        elif code is None and re.fullmatch(_ISO_DATE, label):
            return self._moments.get(_shortest(label), -1)
        return self._codes.get(label, -1)

    @cached_property
    def _codes(self) -> dict[str, int]:
        labels = self.labels(np.arange(len(self)))
        return {label: code for own in (self.aliases, labels) for code, label in enumerate(own)}

    @cached_property
    def _moments(self) -> dict[str, int]:
        """Dates are spelled as finely as the finest of them needs, which differs between files."""
        return {_shortest(label): code for label, code in self._codes.items()}


def success_label(labels: Sequence[str]) -> str | None:
    """Return the label that counts as 1, or None unless there are exactly two outcomes.

    It is yes, y, true or success, or else the second one. Letter case does not matter.
    """
    by_outcome: dict[str, str] = {}
    for label in labels:
        by_outcome.setdefault(label.casefold(), label)
    if len(by_outcome) != 2:
        return None
    first, second = by_outcome.values()
    if first.casefold() not in _SUCCESSES:
        return second
    return None if second.casefold() in _SUCCESSES else first


def _shortest(moment: str) -> str:
    trimmed = moment.rstrip("0").removesuffix(".") if "." in moment else moment
    return trimmed.removesuffix("T00:00:00")


def number_label(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < EXACT_WHOLE else repr(value)
