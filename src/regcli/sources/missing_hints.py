"""The --na options that an error offers, chosen so that they drop no real value."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from regcli.errors import Remedy, join_words, quoted
from regcli.numeric import arrow
from regcli.sources.cells.conversion import marker_number
from regcli.sources.table import Block, Table

Markers = Mapping[str, Sequence[str]]  # by column
_LARGEST_CODE_AMONG_POSITIVES = -9  # -1 among positive numbers may well be real


class _Occurrence(NamedTuple):
    """The markers that occur in a column, and the range of its other numbers."""

    markers: frozenset[str] = frozenset()
    low: float = math.inf
    high: float = -math.inf


class MarkerSurvey:
    """Where else the suspected markers of missing values occur. It takes one pass."""

    def __init__(self, table: Table, columns: Collection[str], suspects: Markers) -> None:
        self._occurrences = dict.fromkeys(columns, _Occurrence())
        count = partial(_occurrences, list(columns), _distinct(suspects))
        for parts in table.map(count, "Checking cells"):
            for name, part in zip(columns, parts, strict=True):
                total = self._occurrences[name]
                self._occurrences[name] = _Occurrence(
                    total.markers | part.markers,
                    min(total.low, part.low),
                    max(total.high, part.high),
                )

    def remedies(self, suspects: Markers, keep_default: bool, by_column: bool) -> list[Remedy]:
        """Return the options that declare the suspects missing, with the likeliest first.

        `--na TEXT` applies to all columns, so it comes first only if no other column has the text
        as a real value. `keep_default` adds NA to it. `by_column` rules it out.
        """
        markers = _distinct(suspects)
        extended = {name: list(texts) for name, texts in suspects.items()}
        doubtful = []
        for name, occurrence in self._occurrences.items():
            for marker in sorted(occurrence.markers.intersection(markers)):
                if marker in extended.get(name, ()):
                    continue
                if _stands_apart(marker, occurrence):
                    extended.setdefault(name, []).append(marker)
                elif name not in doubtful:
                    doubtful.append(name)

        verb = "marks a missing value" if len(markers) == 1 else "mark missing values"
        condition = f"If {join_words(list(map(quoted, markers)))} {verb}"
        general = [*markers, "NA"] if keep_default else markers
        if not doubtful and not by_column:
            return [_remedy(condition, general)]
        scoped = [f"{name}={marker}" for name, texts in extended.items() for marker in texts]
        remedies = [_remedy(f"{condition} in {join_words(list(extended))}", scoped)]
        if not by_column:
            remedies.append(_remedy(f"{condition} in {join_words(doubtful)} as well", general))
        return remedies


def _distinct(suspects: Markers) -> list[str]:
    return list(dict.fromkeys(marker for markers in suspects.values() for marker in markers))


def _remedy(when: str, markers: Sequence[str]) -> Remedy:
    return Remedy(when, [word for marker in markers for word in ("--na", marker)])


def _stands_apart(marker: str, occurrence: _Occurrence) -> bool:
    """Return whether a number is so unlike a column's other values that it is a code there too."""
    number = marker_number(marker)
    if number is None or occurrence.low > occurrence.high:
        return False
    if number <= _LARGEST_CODE_AMONG_POSITIVES and occurrence.low >= 0:
        return True
    distance = max(occurrence.low - number, number - occurrence.high)
    return distance > occurrence.high - occurrence.low


def _occurrences(columns: Sequence[str], markers: Sequence[str], block: Block) -> list[_Occurrence]:
    return [_occurrence(name, markers, block) for name in columns]


def _occurrence(name: str, markers: Sequence[str], block: Block) -> _Occurrence:
    present: set[str] = set()
    if name in block.text:
        labels = pc.utf8_trim_whitespace(block.text[name].labels)
        present.update(labels.filter(pc.is_in(labels, arrow.strings(markers))).to_pylist())
    if name not in block.numbers:
        return _Occurrence(frozenset(present))

    others = block.numbers[name][~np.isnan(block.numbers[name])]
    for marker in markers:
        number = marker_number(marker)
        if number is not None and (others == number).any():
            present.add(marker)
            others = others[others != number]
    low = float(others.min(initial=math.inf))
    high = float(others.max(initial=-math.inf))
    return _Occurrence(frozenset(present), low, high)
