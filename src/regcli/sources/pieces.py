"""What every format hands to the loader: pieces that a worker can parse by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from regcli.errors import Remedy
from regcli.numeric.arrays import Ints
from regcli.sources.header import Header


class Repeat(NamedTuple):
    """The header comes again. Lines are counted from the piece's start."""

    first: int  # of its title, if it has one
    last: int
    titled: bool


class Parsed(NamedTuple):
    columns: pa.RecordBatch  # each is float64, int64, string, or a dictionary of strings
    size: int
    line_count: int
    lines: Ints | None = None  # of each row, from 0, unless rows and lines are the same
    repeats: Sequence[Repeat] = ()


class Fault(NamedTuple):
    """At a line counted from the piece's start, since a worker knows no other."""

    line: int
    message: str
    hint: str | None = None
    remedies: Sequence[Remedy] = ()
    odd_lines: Sequence[int] = ()  # that could be left out
    footer: int | None = None  # its lines, if no row follows the fault
    unfinished: bool = False  # a quote is open, and the next piece may close it
    repeats: Sequence[Repeat] = ()


class PieceError(Exception):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class Piece(Protocol):
    @property
    def share(self) -> float | None:
        """How much of the input lies behind this piece, if that is known."""

    def parse(self) -> Parsed: ...

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        """Every column as text, for the rows that `parse` found on these lines."""


class Selection(NamedTuple):
    """The columns to parse, by the user's names for them."""

    positions: Mapping[str, int]
    keys: frozenset[str]
    as_text: frozenset[str] = frozenset()  # are needed as they are spelled
    as_numbers: frozenset[str] = frozenset()  # are needed as numbers, even if formatted as periods
    cells: bool = False  # every column's text will be asked for later
    every: bool = False  # the user means all columns, whatever their names
    had_commas: frozenset[str] = frozenset()  # as decimal marks, when a saved model was fitted


class Clues(NamedTuple):
    """What an input shows of a column, beside its cells."""

    numeric: bool = False  # its first rows are plain numbers
    decimal: str = "."  # the mark that those are parsed with
    beside_commas: bool = False  # some column's first rows have decimal commas
    semicolons: bool = False  # separate the fields
    unit: str | None = None
    order: Sequence[str] | None = None  # of a category's labels
    value_labels: Mapping[float, str] = {}  # of the values that occur
    wholly_labelled: bool = False
    missing_codes: frozenset[float] = frozenset()  # labelled codes such as -1 "Don't know"
    is_empty: bool = False  # every value is missing, so the column agrees with any labels
    pooled_by_label: bool = False  # the inputs' codes differ, and were replaced by their labels

    def merged(self, later: "Clues") -> "Clues":
        """With those of another input."""
        if self.is_empty or later.is_empty:
            return later if self.is_empty else self
        return Clues(
            numeric=self.numeric or later.numeric,
            decimal="," if "," in (self.decimal, later.decimal) else ".",
            beside_commas=self.beside_commas or later.beside_commas,
            semicolons=self.semicolons or later.semicolons,
            unit=self.unit or later.unit,
            order=None if self.order is None else [*self.order, *(later.order or ())],
            value_labels={**later.value_labels, **self.value_labels},
            wholly_labelled=self.wholly_labelled and later.wholly_labelled,
            missing_codes=self.missing_codes | later.missing_codes,
        )


class Plan(NamedTuple):
    pieces: Iterator[Piece]
    clues: Mapping[str, Clues] = {}


class Origin(NamedTuple):
    """One opened input."""

    header: Header
    plan: Callable[[Selection], Plan]
    facts: Mapping[str, str | int]  # how it was understood, for `describe`
    first_line: int = 1
    unit: str = "row"
    shareable: bool = False  # another machine can read its own part
    notes: Sequence[tuple[str, str]] = ()  # notes, by their codes
    constants: Mapping[str, str] = {}  # the header's last columns, which its folder gives
