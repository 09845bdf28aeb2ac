"""What is wrong with the columns' cells, gathered so that one error can list it all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from regcli.errors import DataError, Place, Remedy
from regcli.options import ReadOptions
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.gap_codes import ChosenRows, find_gap_codes, may_be_code
from regcli.sources.cells.spelling import Look
from regcli.sources.cells.strays import StrayCellsError, together
from regcli.sources.cells.totals import summary_rows
from regcli.sources.header import Header
from regcli.sources.loading import End, Loaded
from regcli.sources.table import Block, Column, Table

_LONGEST_FOOTER = 10
_NO_ONE_FOOTER = "Take it out. --skip-footer N does that, if every input is text that ends so."


class ColumnFaults:
    def __init__(
        self, table: Table, loaded: Loaded, known: Mapping[str, Evidence], options: ReadOptions
    ) -> None:
        self._table, self._loaded, self._known, self._options = table, loaded, known, options
        self.found: dict[str, list[DataError]] = {}

    @contextmanager
    def noting(self, name: str) -> Iterator[None]:
        """A fault in here makes the column mixed, and the work goes on."""
        try:
            yield
        except DataError as error:
            self.found.setdefault(name, []).append(error)
            self._table.columns[name] = Column("mixed")

    def strays(self) -> dict[str, StrayCellsError]:
        every = ((name, error) for name, errors in self.found.items() for error in errors)
        return {name: error for name, error in every if isinstance(error, StrayCellsError)}

    def look_for_gap_codes(
        self, numbers: Sequence[str], chosen: Callable[[Table], ChosenRows] | None
    ) -> None:
        """Any --na settles the matter. A code that --where leaves out does no harm."""
        table, tallies = self._table, self._loaded.tallies
        if self._options.na or not tallies:
            return
        ranges = {name: self._loaded.tally_of(name) for name in numbers}
        suspects = [n for n, own in ranges.items() if may_be_code(own.low) or may_be_code(own.high)]
        codes = find_gap_codes(table, suspects)
        if codes and chosen and not self.found:
            codes = find_gap_codes(table, list(codes), chosen(table))
        for name, error in codes.items():
            kept = "NA" if self._has_usual_gaps() else ""
            error.remedies = (Remedy("If there is no code for a gap", ["--na", kept]),)
            self.found.setdefault(name, []).append(error)

    def report(self, numbers: Sequence[str], lenient: bool) -> None:
        """Raise them as one error, or else leave each with its column."""
        for error in self.strays().values():
            error.look_closer(self._table, Header("", self._table.names))
            error.remedies += self._as_footer(error, numbers)
        if self.found and not lenient:
            every = [error for errors in self.found.values() for error in errors]
            raise together(every, self._has_usual_gaps())
        for name, errors in self.found.items():
            problem = _as_text(together(errors, self._has_usual_gaps()))
            self._table.columns[name] = self._table.columns[name]._replace(problem=problem)

    def check_totals(self, numbers: Sequence[str], lenient: bool) -> None:
        for end in self._loaded.ends:
            tallies = self._loaded.tallies[end.partitions]
            if tallies and (found := summary_rows(tallies, numbers, end.last_rows)):
                error, first = found
                error.remedies = _ending_above(end, first, "To leave the summary out")
                error.guidance = None if error.remedies else _NO_ONE_FOOTER
                if self._options.skip_footer is None:
                    error.remedies += (Remedy("If it is data", ["--skip-footer", "0"]),)
                if not lenient:
                    raise error
                self._table.notes.append(("totals-row", _as_text(error)))

    def _has_usual_gaps(self) -> bool:
        """Whether the input may spell a gap in a way that --na would replace."""
        if self._options.na:
            return False
        table, loaded = self._table, self._loaded
        for name, known in self._known.items():
            if name in loaded.has_text:
                counted = known.census.counts  # a key has no census
                if not counted or known.census.count([Look.MISSING]):
                    return True
            elif loaded.tally_of(name).filled < table.rows:
                return True
        return False

    def _as_footer(self, error: StrayCellsError, numbers: Sequence[str]) -> tuple[Remedy, ...]:
        """Only if no column has a number from there on, so that no real row is lost."""
        row, place, _ = error.example
        if error.is_header:
            return tuple(self._loaded.ends[-1].faults.stopping_at(place.line or 0))
        if not self._table.rows - row <= min(_LONGEST_FOOTER, row):
            return ()
        if any(self._table.map(partial(_has_numbers_from, row, numbers), "Checking cells")):
            return ()
        return _ending_above(self._loaded.ends[-1], place, "If the table ends above it")


def _ending_above(end: End, place: Place, when: str) -> tuple[Remedy, ...]:
    line, last = place.line or 0, end.last_rows[-1].line or 0 if end.last_rows else 0
    return tuple(end.faults.ending_above(line, last - line + 1, when))


def _has_numbers_from(row: int, names: Sequence[str], block: Block) -> bool:
    rows = slice(max(row - block.start, 0), None)
    return not all(np.isnan(block.numbers[name][rows]).all() for name in names)


def _as_text(error: DataError) -> str:
    return "\n".join([f"{error.headline}.", *error.advice])
