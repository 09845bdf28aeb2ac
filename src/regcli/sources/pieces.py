"""What every format hands to the loader: pieces that a worker can parse by itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from regcli.errors import DataError, Place, RegressError, Remedy, join_words
from regcli.numeric.arrays import Ints
from regcli.options import ReadOptions
from regcli.sources.header import Header

_MOST_RANGES = 200  # that are worth pasting

_FILE_OPTIONS = ("--skip", "--no-header", "--encoding")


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


class FormatMetadata(NamedTuple):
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

    def merged(self, later: "FormatMetadata") -> "FormatMetadata":
        """With those of another input."""
        if self.is_empty or later.is_empty:
            return later if self.is_empty else self
        return FormatMetadata(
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
    clues: Mapping[str, FormatMetadata] = {}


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


def qualify_for_several_inputs(error: RegressError) -> None:
    """Turn the remedies that suit one file into advice, since an option applies to every input."""
    advice = [error.guidance] if error.guidance else []
    remedies = []
    for remedy in error.remedies:
        if remedy.options[0] in _FILE_OPTIONS:
            advice.append(
                f"Use {' '.join(remedy.options)} only if all of the files are like this one, "
                "since it applies to every input. Otherwise, save this file like the others."
            )
        else:
            remedies.append(remedy)
    error.guidance = "\n".join(advice) or None
    error.remedies = tuple(remedies)


class LineFaults:
    """An option on lines holds for every input, so none is offered where there are `several`."""

    def __init__(self, origin: Origin, options: ReadOptions, several: bool) -> None:
        self._file, self._unit, self._options = origin.header.file, origin.unit, options
        self._can_skip = "header_line" in origin.facts or origin.unit == "line" or options.no_header
        self._can_skip &= not several
        self._several = several
        self._repeats: list[Repeat] = []

    def add_repeats(self, repeats: Iterable[Repeat], line: int) -> None:
        self._repeats += [
            Repeat(repeat.first + line, repeat.last + line, repeat.titled) for repeat in repeats
        ]

    def notes_on_repeats(self) -> list[tuple[str, str]]:
        """Once the input has been read. A second table is an error."""
        if error := self._second_table():
            raise error
        if not self._repeats:
            return []
        lines = join_words([str(repeat.first) for repeat in self._repeats])
        unit = self._unit + ("s" if len(self._repeats) > 1 else "")
        return [
            ("header-again", f"Passed over the header again, on {unit} {lines} of {self._file}.")
        ]

    def error(self, fault: Fault, line: int) -> DataError:
        """`line` is that of the piece's start."""
        remedies = list(fault.remedies)
        if fault.footer:
            remedies += self.ending_above(
                line + fault.line, fault.footer, "If the table ends above"
            )
        elif fault.odd_lines:
            when = "To leave it out" if len(fault.odd_lines) == 1 else "To leave such rows out"
            remedies += self.skipping(when, [(line + at, line + at) for at in fault.odd_lines])
        place = self._place(line + fault.line)
        error = DataError(fault.message, place=place, hint=fault.hint, remedies=remedies)
        if self._several:
            qualify_for_several_inputs(error)
        return self._second_table() or error

    def ending_above(self, line: int, footer: int, when: str) -> list[Remedy]:
        """For a `footer` of so many lines, which starts at `line`."""
        if self._can_skip and self._options.skip_footer is None:
            return [Remedy(when, ["--skip-footer", str(footer)])]
        return self.stopping_at(line, when)

    def stopping_at(self, line: int, when: str = "To stop here") -> list[Remedy]:
        return [Remedy(when, ["--skip-lines", f"{line}-"])] if self._can_skip else []

    def _second_table(self) -> DataError | None:
        titled = [repeat for repeat in self._repeats if repeat.titled]
        if not titled:
            return None
        remedies = self.skipping("To use all rows", [(own.first, own.last) for own in titled])
        remedies = self.stopping_at(titled[0].first) + remedies
        return DataError(
            "a second table starts here, with a title and the same header",
            place=self._place(titled[0].first),
            hint=None if remedies else "Keep one table in a file, or fit it alone: --skip-lines.",
            remedies=remedies,
        )

    def skipping(self, when: str, ranges: Sequence[tuple[int, int]]) -> list[Remedy]:
        """Offer --skip-lines for ranges of lines, if that option would work."""
        if not self._can_skip or len(ranges) > _MOST_RANGES:
            return []
        spelled = [f"{first}-{last}" if last > first else str(first) for first, last in ranges]
        return [Remedy(when, ["--skip-lines", ",".join(spelled)])]

    def _place(self, line: int) -> Place:
        return Place(self._file, line, None, self._unit)
