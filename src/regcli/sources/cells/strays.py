"""Cells that do not fit their column, and one error that lists those of all columns."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import pyarrow as pa

from regcli.errors import DataError, Remedy, counted, quoted
from regcli.numeric import arrow
from regcli.sources.cells.census import Example, Reading
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.spelling import (
    DATES,
    DURATIONS,
    NUMBERS,
    Look,
    Spelling,
    is_multiplier,
    look,
    read_cell,
)
from regcli.sources.table import Block, Table

DESCRIBE_HINT = "`regress describe` shows how a file is read."
MOST_GAP_SPELLINGS = 12  # more are no marks for a gap
_NUMBER_OR_RANGE = r"[\u2013\u2014]\d[\d.,]*|\d[\d.,]* ?[-\u2013/] ?\d[\d.,]*"


class PossibleGapsError(DataError):
    """Some cells would be no fault if they were named as gaps."""

    spellings: Sequence[str] = ()
    only_this_column = False  # the spellings must not be offered for all columns


class StrayCellsError(PossibleGapsError):
    def __init__(self, known: Evidence, fitting: Collection[Look], expected: str) -> None:
        self.known, self.looks = known, set(Look) - {Look.MISSING, *fitting}
        example, others = known.census.first(self.looks), known.census.count(self.looks) - 1
        assert example is not None
        self.example: Example = example
        message = f"{quoted(example.text)} is not {expected}"
        if others:
            message += f" (nor {'is' if others == 1 else 'are'} {counted(others, 'more cell')})"
        super().__init__(message, place=example.place, remedies=known.as_labels)
        self.texts: Sequence[str] = ()  # the distinct stray cells, once they are known
        self.among_numbers = not {*NUMBERS, *DURATIONS}.isdisjoint(fitting)

    def look_closer(self, table: Table) -> None:
        """One more pass finds the distinct strays, and so what would settle them."""
        known, found = self.known, dict[str, None]()
        strays = partial(_strays, known.name, known.reading, self.looks)
        for texts in table.map(strays, "Checking cells"):
            found |= dict.fromkeys(texts)
        self.texts = list(found)
        loosely = {text: read_cell(text, known.reading.missing, True).spelling for text in found}
        amounts = [text for text, own in loosely.items() if own.look in (*NUMBERS, *DURATIONS)]
        if self.among_numbers and amounts and (when := self._as_numbers(loosely.values())):
            self.remedies = (*known.read_as("number", when), *self.remedies)
            found = {text: None for text in found if text not in amounts}
        if len(found) <= MOST_GAP_SPELLINGS and not any(map(_is_real_value, found)):
            self.spellings = list(found)
        elif any(re.fullmatch(_NUMBER_OR_RANGE, text) for text in found):
            self.guidance = "Write one number in each cell, with - as the minus sign."

    def _as_numbers(self, spellings: Iterable[Spelling]) -> str | None:
        """When --as number is the remedy, if it would work."""
        census = self.known.census
        units = {spelling.unit for spelling in spellings if spelling.unit} | set(census.units)
        unlike = any(map(is_multiplier, units)) and census.count(NUMBERS)
        if len(units) > 1 or unlike or self.known.stated:
            return None
        return f"To take off the {quoted(min(units))}" if units else "To read them as numbers"


def _is_real_value(text: str) -> bool:
    """Return whether a stray cell holds a value, which nobody should drop as missing."""
    if look(text) in (Look.QUANTITY, *DURATIONS, *DATES):
        return True
    if any(character.isdecimal() and not character.isascii() for character in text):
        return True
    return re.fullmatch(_NUMBER_OR_RANGE, text) is not None


def together(errors: Sequence[DataError], first_remedies: Sequence[Remedy]) -> DataError:
    """Combine the errors of all columns into one, so that one round is enough."""
    remedies = [*first_remedies, *(remedy for error in errors for remedy in error.remedies)]
    first, *others = errors
    hints = [f"Also {error.headline}" for error in others[:MOST_GAP_SPELLINGS]]
    hints += dict.fromkeys(error.guidance for error in errors if error.guidance)
    remedies = list({tuple(remedy.options): remedy for remedy in remedies}.values())
    if not (remedies or first.guidance):
        hints.append(f"Mend the cells. {DESCRIBE_HINT}")
    return DataError(first.message, place=first.place, hint="\n".join(hints), remedies=remedies)


def first_distinct(labels: pa.Array) -> list[str]:
    """Enough of them to tell whether they are too many to list."""
    distinct = labels.unique()[: 4 * MOST_GAP_SPELLINGS].to_pylist()
    return list(dict.fromkeys(map(str.strip, distinct)))


def _strays(name: str, reading: Reading, looks: Collection[Look], block: Block) -> list[str]:
    if name not in block.text:
        return []
    text = block.text[name]
    return first_distinct(text.labels.filter(arrow.from_numpy(reading.shapes(text).looking(looks))))
