"""The levels of a categorical column: a factor, a fixed effect, a cluster or a group variable."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from regcli.numeric.arrays import Floats, Ints
from regcli.sources.cells.spelling import EXACT_INTEGER_LIMIT, plain_number_pattern

if TYPE_CHECKING:
    from decimal import Decimal

_SUCCESS_LABELS = ("yes", "y", "true", "success")
_BOOLEAN_OF_NUMBER = {"1": "TRUE", "0": "FALSE"}
_NUMBER_OF_BOOLEAN = {"TRUE": 1.0, "FALSE": 0.0}
_ISO_DATE = r"\d{4}-\d\d-\d\d(T[\d:.]+)?"


class Levels:
    """The ordered levels of a categorical column. The code of a level is its index.

    Some levels may have no rows, so code that needs only the levels in use must count them.

    `values` are the levels, as text or as numbers. If the column combines two other columns,
    `parts` names them, and each value is `first code * number of second levels + second code`.
    If the levels are value labels, `aliases` are the numbers that they label.
    """

    def __init__(
        self,
        values: list[str] | Floats,
        parts: tuple[str, str] | None = None,
        aliases: Sequence[str] = (),
    ) -> None:
        self.values = values
        self.parts = parts
        self.aliases = aliases
        self.verbatim = False  # whether numbers match by spelling, so that 3.1 is not 3.10

    def __len__(self) -> int:
        return len(self.values)

    def labels(self, codes: Sequence[int] | Ints) -> list[str]:
        """Return the label of each code."""
        if isinstance(self.values, list):
            return [self.values[code] for code in np.asarray(codes).tolist()]
        values = self.values[np.asarray(codes, np.intp)]
        is_exact_integer = (values == np.trunc(values)) & (np.abs(values) < EXACT_INTEGER_LIMIT)
        if is_exact_integer.all():  # This gives the same labels as below, but faster.
            return list(map(str, values.astype(np.int64).tolist()))
        return list(map(number_label, values.tolist()))

    def find(self, labels: Sequence[str]) -> Ints:
        """Return the code of each label, or -1 if it is not a level.

        Numbers and dates match by value, and booleans match in any letter case.
        """
        return np.array([self._find_one(label) for label in labels], np.intp)

    def exact_numbers(self) -> "list[Decimal] | None":
        """Return the levels as decimals, if they are numbers held as text to keep every digit."""
        if not isinstance(self.values, list):
            return None
        from decimal import Decimal, InvalidOperation

        try:
            return list(map(Decimal, self.values))
        except InvalidOperation:
            return None

    def _find_one(self, label: str) -> int:
        codes = self._code_of_label
        if label in codes:
            return codes[label]
        if not self.verbatim and re.fullmatch(plain_number_pattern("."), label):
            number = number_label(float(label))
            if number not in codes and number in _BOOLEAN_OF_NUMBER:
                return codes.get(_BOOLEAN_OF_NUMBER[number], -1)
            return codes.get(number, -1)
        if label.upper() in ("TRUE", "FALSE"):
            return codes.get(label.upper(), -1)
        if re.fullmatch(_ISO_DATE, label):
            return self._code_of_date.get(_trim_date(label), -1)
        return -1

    @cached_property
    def _code_of_label(self) -> dict[str, int]:
        """The code of each label and alias. A label takes precedence over an equal alias."""
        codes = {alias: code for code, alias in enumerate(self.aliases)}
        for code, label in enumerate(self.labels(np.arange(len(self)))):
            codes[label] = code
        return codes

    @cached_property
    def _code_of_date(self) -> dict[str, int]:
        """The code of each date, in its shortest form.

        All dates in a column are written as precisely as the most precise one needs, so the same
        date can have different labels in different files.
        """
        return {_trim_date(label): code for label, code in self._code_of_label.items()}


def loose_key(label: str) -> float | str:
    """Return a key that is the same for any two labels that `Levels.find` can match."""
    try:
        number = float(label)
    except ValueError:
        return _NUMBER_OF_BOOLEAN.get(label.upper(), _trim_date(label))
    return label if math.isnan(number) else number


def number_label(value: float) -> str:
    """Return the label of a numeric level. An integer has no decimal point."""
    if value.is_integer() and abs(value) < EXACT_INTEGER_LIMIT:
        return str(int(value))
    return repr(value)


def success_label(labels: Sequence[str]) -> str | None:
    """Return the label of a binary response that counts as 1.

    It is yes, y, true or success, or else the second label. Letter case does not matter. The result
    is None if there are not exactly two outcomes, or if both of them mean success.
    """
    label_of_outcome: dict[str, str] = {}
    for label in labels:
        label_of_outcome.setdefault(label.casefold(), label)
    if len(label_of_outcome) != 2:
        return None
    first, second = label_of_outcome.values()
    if first.casefold() not in _SUCCESS_LABELS:
        return second
    if second.casefold() not in _SUCCESS_LABELS:
        return first
    return None


def _trim_date(label: str) -> str:
    """Remove trailing zeros from the fraction of a second, and then a time of midnight."""
    if "." in label:
        label = label.rstrip("0").removesuffix(".")
    return label.removesuffix("T00:00:00")
