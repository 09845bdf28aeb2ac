"""How the cells of a column are spelled, counted over all of it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import Place, Remedy
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats, Ints
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import (
    NUMBERS,
    THOUSANDS_GAPS,
    WHOLES,
    Look,
    Shapes,
    Spelling,
    missing_numbers,
)
from regcli.sources.pieces import FormatMetadata
from regcli.sources.table import Block, Column, Text

_HUNDREDS = rf"\d{{3}}|\d{{1,3}}(?:[.,]\d{{3}}[.,]|[{THOUSANDS_GAPS}]\d{{3}})"


class Example(NamedTuple):
    row: int
    place: Place
    text: str


class SpellingCounts:
    def __init__(self) -> None:
        self.counts: Counter[Spelling] = Counter()
        self.examples: dict[Spelling, Example] = {}  # the first cell of each spelling
        # These tell a thousands mark from a decimal one.
        self.has_hundreds = False  # among the numbers that are beyond doubt
        self.has_wholes = False  # other than 0
        self.has_round_thousandths = False  # as in 1.250
        # Of the numbers that have no unit: whether some are 1 or more, and some between 0 and 1.
        self.has_bare_amounts = self.has_bare_shares = False

    def merge(self, later: "SpellingCounts") -> None:
        self.counts += later.counts
        self.examples = later.examples | self.examples
        self.has_hundreds |= later.has_hundreds
        self.has_wholes |= later.has_wholes
        self.has_round_thousandths |= later.has_round_thousandths
        self.has_bare_amounts |= later.has_bare_amounts
        self.has_bare_shares |= later.has_bare_shares

    def count(self, looks: Collection[Look]) -> int:
        return sum(count for spelling, count in self.counts.items() if spelling.look in looks)

    def first(self, looks: Collection[Look] = tuple(Look)) -> Example | None:
        return min(
            (example for key, example in self.examples.items() if key.look in looks), default=None
        )

    @property
    def filled(self) -> int:
        return self.counts.total() - self.count([Look.MISSING])

    @property
    def units(self) -> dict[str, Example]:
        """The first cell that has each."""
        latest_first = sorted(self.examples.items(), key=lambda item: item[1], reverse=True)
        return {key.unit: own for key, own in latest_first if key.unit}


class Reading(NamedTuple):
    """What it takes to look at one column's cells."""

    missing: frozenset[str]
    any_unit: bool = False
    decimal: str = "."  # with which the blocks that came as numbers were parsed

    def shapes(self, text: Text) -> Shapes:
        return Shapes(text.labels, self.missing, self.any_unit, text.shapes)


def count_spellings(readings: Mapping[str, Reading], block: Block) -> list[SpellingCounts]:
    return [_of_block(name, reading, block) for name, reading in readings.items()]


def census_of_labels(labels: pa.Array, reading: Reading, place: Place) -> SpellingCounts:
    """Of a column's distinct cells."""
    text = Text(np.arange(len(labels)), labels)
    return _of_text(text.codes, reading.shapes(text), lambda row: (row, place))


_Locate = Callable[[int], tuple[int, Place]]  # from a block's row to the table's, and its place


def _of_block(name: str, reading: Reading, block: Block) -> SpellingCounts:
    def locate(row: int) -> tuple[int, Place]:
        return block.start + row, block.place(row, name)

    if name in block.text:
        return _of_text(block.text[name].codes, reading.shapes(block.text[name]), locate)
    return _of_numbers(block.numbers[name], reading.decimal, locate)


def _of_text(codes: Ints, shapes: Shapes, locate: _Locate) -> SpellingCounts:
    spellings, of_label = shapes.spellings()

    def text(row: int) -> str:
        return str(shapes.labels[int(codes[row])].as_py().strip())

    census = _counted(spellings, np.take(np.append(of_label, 0), codes), locate, text)
    for cell in shapes.cells:
        look = cell.spelling.look
        census.has_wholes |= look in WHOLES and cell.figures.strip("0") != ""
        if look in (*WHOLES, Look.POINT, Look.COMMA) and re.match(_HUNDREDS, cell.figures):
            census.has_hundreds = True
        if look in NUMBERS and not cell.spelling.unit and cell.figures.strip("0.,"):
            is_share = cell.figures.lstrip("0").startswith((".", ","))
            census.has_bare_shares |= is_share
            census.has_bare_amounts |= not is_share
    if census.count([Look.EITHER_POINT]) and not census.count([Look.POINT]):
        import pyarrow.compute as pc

        ending_in_zero = pc.match_substring_regex(shapes.labels, r"\.\d\d0")
        census.has_round_thousandths = bool(arrow.truths(ending_in_zero).any())
    return census


def _of_numbers(values: Floats, decimal: str, locate: _Locate) -> SpellingCounts:
    looks = [Look.MISSING, Look.COMMA if decimal == "," else Look.POINT, Look.WHOLE, Look.DIGITS]
    whole = values == np.round(values)
    found = (1 + whole + (whole & (values >= 1000))) * ~np.isnan(values)

    def text(row: int) -> str:
        return f"{values[row]:.15g}".replace(".", decimal)

    census = _counted(list(map(Spelling, looks)), found, locate, text)
    census.has_hundreds = bool((np.abs(values) >= 100).any())
    census.has_wholes = bool(values[whole].any())
    census.has_bare_amounts = bool((np.abs(values) >= 1).any())
    census.has_bare_shares = bool(((np.abs(values) < 1) & ~whole).any())
    return census


def _counted(
    spellings: list[Spelling], of_row: Ints, locate: _Locate, text: Callable[[int], str]
) -> SpellingCounts:
    """The first of the spellings is a gap."""
    census, counts = SpellingCounts(), np.bincount(of_row, minlength=len(spellings))
    for number in np.flatnonzero(counts).tolist():
        spelling = spellings[number]
        census.counts[spelling] = int(counts[number])
        if number:
            first = int((of_row == number).argmax())
            census.examples[spelling] = Example(*locate(first), text(first))
    return census


class Evidence(NamedTuple):
    name: str
    spelling_counts: SpellingCounts  # empty if every block came as numbers
    metadata: FormatMetadata
    options: ReadOptions
    stated: str | None = None  # by --as
    saved: Column | None = None  # as a saved model read it
    may_be_text: bool = False  # it is a bare predictor, or is only described

    @property
    def reading(self) -> Reading:
        return Reading(
            missing_numbers(self.options.na), self.stated == "number", self.metadata.decimal
        )

    def read_as(self, kind: str, when: str) -> list[Remedy]:
        """None where the column's use, or what is stated already, rules the kind out."""
        if kind == self.stated or (kind == "text" and (self.saved or not self.may_be_text)):
            return []
        return [Remedy(when, ["--as", f"{self.name}={kind}"])]

    @property
    def as_labels(self) -> list[Remedy]:
        return self.read_as("text", f"If {self.name} holds labels")
