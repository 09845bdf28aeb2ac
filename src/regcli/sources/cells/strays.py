"""Cells that do not fit their column, and one error that lists those of all columns."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import pyarrow as pa

from regcli.errors import DataError, Remedy, counted, listed, quoted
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
from regcli.sources.header import Header
from regcli.sources.table import Block, Table

DESCRIBE_HINT = "`regress describe` shows how a file is read."
MOST_GAP_SPELLINGS = 12  # more are no marks for a gap


class PossibleGapsError(DataError):
    """Some cells would be no fault if they were named as gaps."""

    spellings: Sequence[str] = ()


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
        self.is_header = False
        self.among_numbers = not {*NUMBERS, *DURATIONS}.isdisjoint(fitting)

    def look_closer(self, table: Table, header: Header) -> None:
        """One more pass finds the distinct strays, and so what would settle them."""
        known, found = self.known, dict[str, None]()
        strays = partial(_strays, known.name, known.reading, self.looks)
        for texts in table.map(strays, "Checking cells"):
            found |= dict.fromkeys(texts)
        if any(text in header for text in found):
            self.guidance, self.is_header = "Another header seems to stand there.", True
            return
        loosely = {text: read_cell(text, known.reading.missing, True).spelling for text in found}
        amounts = [text for text, own in loosely.items() if own.look in (*NUMBERS, *DURATIONS)]
        if self.among_numbers and amounts and (when := self._as_numbers(loosely.values())):
            self.remedies = (*known.read_as("number", when), *self.remedies)
            found = {text: None for text in found if text not in amounts}
        real = (Look.QUANTITY, *DURATIONS, *DATES)  # values, which nobody should drop as gaps
        if len(found) <= MOST_GAP_SPELLINGS and not any(look(text) in real for text in found):
            self.spellings = list(found)

    def _as_numbers(self, spellings: Iterable[Spelling]) -> str | None:
        """When --as number is the remedy, if it would work."""
        census = self.known.census
        units = {spelling.unit for spelling in spellings if spelling.unit} | set(census.units)
        unlike = any(map(is_multiplier, units)) and census.count(NUMBERS)
        if len(units) > 1 or unlike or self.known.stated:
            return None
        return f"To take off the {quoted(min(units))}" if units else "To read them as numbers"


def together(errors: Sequence[DataError], keep_usual_gaps: bool) -> DataError:
    """So that one round is enough. `--na` replaces the usual gaps, so it may have to name them."""
    spellings: list[str] = []
    for error in errors:
        spellings += error.spellings if isinstance(error, PossibleGapsError) else []
    remedies = [remedy for error in errors for remedy in error.remedies]
    if spellings := list(dict.fromkeys(spellings)):
        when = f"If {listed(list(map(quoted, spellings)))} "
        when += "marks a gap" if len(spellings) == 1 else "mark gaps"
        named = [*spellings, "NA"] if keep_usual_gaps else spellings
        remedies.insert(0, Remedy(when, [word for own in named for word in ("--na", own)]))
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
