"""What every format hands to the loader: pieces that a worker can parse by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from regcli.numeric.arrays import Ints
from regcli.sources.header import Header


class Parsed(NamedTuple):
    columns: dict[str, pa.Array]  # each is float64, int64 or a dictionary of strings
    size: int
    line_count: int
    lines: Ints | None = None  # of each row, from 0, unless rows and lines are the same


class PieceError(Exception):
    """A fault at a line counted from the piece's start, since a worker knows no other."""

    def __init__(self, line: int, message: str, hint: str, unfinished: bool = False) -> None:
        super().__init__(line, message, hint, unfinished)
        self.line, self.message, self.hint = line, message, hint
        self.unfinished = unfinished  # a quote is open, and the next piece may close it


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
    cells: bool = False  # every column's text will be asked for later
    commas: frozenset[str] = frozenset()  # had decimal commas when a saved model was fitted


class Plan(NamedTuple):
    pieces: Iterator[Piece]
    began_numeric: frozenset[str] = frozenset()
    decimal: str = "."  # the mark that those columns are parsed with
    doubtful_points: frozenset[str] = frozenset()  # where 1.234 may be a thousands mark


class Origin(NamedTuple):
    """One opened input."""

    header: Header
    plan: Callable[[Selection], Plan]
    facts: Mapping[str, str | int]  # how it was understood, for `describe`
    first_line: int = 1
    unit: str = "row"
    shareable: bool = False  # another machine can read its own part
    categories: Mapping[int, Sequence[str]] = {}
    notes: Sequence[tuple[str, str]] = ()  # notes, by their codes
