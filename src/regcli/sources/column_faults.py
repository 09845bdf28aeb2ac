"""What is wrong with the columns' cells, gathered so that one error can list it all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from regcli.errors import DataError, Place, Remedy, listed, quoted
from regcli.options import ReadOptions
from regcli.sources.cells.evidence import Evidence
from regcli.sources.cells.gap_codes import ChosenRows, find_gap_codes, may_be_code
from regcli.sources.cells.missing_markers import general_markers
from regcli.sources.cells.spelling import Look
from regcli.sources.cells.strays import PossibleGapsError, StrayCellsError, together
from regcli.sources.cells.totals import HALF_THE_SUM, SummaryRow, find_summary_row
from regcli.sources.loading import End, Loaded
from regcli.sources.table import Block, Column, Table

if TYPE_CHECKING:
    from regcli.sources.missing_hints import MarkerSurvey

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

    def look_for_missing_codes(
        self,
        numbers: Sequence[str],
        labelled: Sequence[str],
        chosen: Callable[[Table], ChosenRows] | None,
    ) -> None:
        """Note the numbers that seem to stand for a missing value, unless --where leaves them out.

        `labelled` are the columns whose values all have labels, and whose codes are computed with.
        """
        if not self._loaded.tallies:
            return
        errors = self._missing_codes(numbers, [*numbers, *labelled], None)
        if errors and chosen and not self.found:
            remaining = [name for name in numbers if name in errors]
            errors = self._missing_codes(remaining, list(errors), chosen(self._table))
        for name, column_errors in errors.items():
            remedy = Remedy(f"If these are real values of {name}", ["--na", f"{name}="])
            column_errors[-1].remedies = (remedy,)
            self.found.setdefault(name, []).extend(column_errors)

    def _missing_codes(
        self, numbers: Sequence[str], maybe_labelled: Sequence[str], chosen: ChosenRows | None
    ) -> dict[str, list[PossibleGapsError]]:
        """Find codes by their labels, and by their distance from the other values."""
        errors: dict[str, list[PossibleGapsError]] = {}
        for name in maybe_labelled:
            known = self._known[name]
            if known.clues.missing_codes and "" not in known.options.na:
                from regcli.sources.cells.value_labels import find_labelled_codes

                clues = self._loaded.clues_by_file[name]
                if error := find_labelled_codes(self._table, name, clues, chosen):
                    errors[name] = [error]

        suspects = []
        for name in numbers:
            if not general_markers(self._known[name].options.na):  # else the user has decided
                whole = self._loaded.tally_of(name)
                if may_be_code(whole.low) or may_be_code(whole.high):
                    suspects.append(name)
        for name, error in find_gap_codes(self._table, suspects, chosen).items():
            labelled_codes = self._known[name].clues.missing_codes if name in errors else set()
            error.spellings = [
                code for code in error.spellings if float(code) not in labelled_codes
            ]
            if error.spellings:
                errors.setdefault(name, []).append(error)
        return errors

    def report(self, numbers: Sequence[str], lenient: bool) -> None:
        """Raise them as one error, or else leave each with its column."""
        if not self.found:
            return
        from regcli.sources.missing_hints import MarkerSurvey
        from regcli.sources.stray_rows import explain_as_header

        for error in self.strays().values():
            error.look_closer(self._table)
            explain_as_header(error, self._table, self._loaded.ends, numbers)
            error.remedies += self._as_footer(error, numbers)
        survey = MarkerSurvey(self._table, self._known, self._suspected_markers(self.found))
        if not lenient:
            raise self._combined(list(self.found), survey)
        for name in self.found:
            problem = _as_text(self._combined([name], survey))
            self._table.columns[name] = self._table.columns[name]._replace(problem=problem)

    def _suspected_markers(self, names: Iterable[str]) -> dict[str, list[str]]:
        markers: dict[str, list[str]] = {}
        for name in names:
            for error in self.found[name]:
                if isinstance(error, PossibleGapsError) and error.spellings:
                    markers.setdefault(name, []).extend(error.spellings)
        return markers

    def _combined(self, names: Sequence[str], survey: "MarkerSurvey") -> DataError:
        errors = [error for name in names for error in self.found[name]]
        remedies = []
        if suspects := self._suspected_markers(names):
            # --na TEXT turns off the checks of other columns, so it must settle all their faults.
            by_column = any(
                not isinstance(error, PossibleGapsError) or error.only_this_column
                for error in errors
            )
            remedies = survey.remedies(suspects, self._has_usual_gaps(), by_column)
        combined = together(errors, remedies)
        combined.remedies = tuple(map(self._with_current_markers, combined.remedies))
        return combined

    def _with_current_markers(self, remedy: Remedy) -> Remedy:
        """Repeat the markers in force, since a new --na replaces those of a saved model."""
        if remedy.options[0] != "--na":
            return remedy
        current = [word for marker in self._options.na for word in ("--na", marker)]
        return remedy._replace(options=[*current, *remedy.options])

    def check_totals(
        self,
        numbers: Sequence[str],
        chosen: Callable[[Table], ChosenRows] | None,
        lenient: bool,
    ) -> None:
        """Refuse a row of totals at either end of an input, unless --where leaves it out."""
        for end, at_top in product(self._loaded.ends, (False, True)):
            tallies = self._loaded.tallies[end.partitions]
            summary = find_summary_row(tallies, numbers, at_top) if tallies else None
            if summary is None:
                continue
            partitions = self._table.partitions[end.partitions]
            row = partitions[-1].start + partitions[-1].size - summary.row
            if at_top:
                row = partitions[0].start + summary.row - 1
            if chosen and not self._is_chosen(row, chosen(self._table)):
                continue

            error = _totals_error(end, summary, at_top)
            if self._options.skip_footer is None:
                error.remedies += (Remedy("If it is data", ["--skip-footer", "0"]),)
            if not lenient:
                raise error
            self._table.notes.append(("totals-row", _as_text(error)))

    def _is_chosen(self, row: int, chosen: ChosenRows) -> bool:
        return any(self._table.map(partial(_chooses, chosen, row), "Checking cells"))

    def _has_usual_gaps(self) -> bool:
        """Whether the input may spell a gap in a way that --na would replace."""
        if general_markers(self._options.na):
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
        from regcli.sources.stray_rows import has_numbers

        row, place, _ = error.example
        if not self._table.rows - row <= min(_LONGEST_FOOTER, row):
            return ()
        if has_numbers(self._table, numbers, range(row, self._table.rows)):
            return ()
        return _ending_above(self._loaded.ends[-1], place, "If the table ends above it")


def _chooses(chosen: ChosenRows, row: int, block: Block) -> bool:
    if not 0 <= row - block.start < block.size:
        return False
    rows = chosen(block)
    return rows is None or bool(rows[row - block.start])


def _totals_error(end: End, summary: SummaryRow, at_top: bool) -> DataError:
    columns = listed(list(map(quoted, summary.columns)))
    side = "below" if at_top else "above"
    error = DataError(
        f"this row is {summary.kind} of those {side} in {columns}",
        place=end.first_rows[summary.row - 1] if at_top else end.last_rows[-summary.row],
    )
    when = "To leave the summary out"
    if summary.kind == HALF_THE_SUM:  # leaving this row out would leave the others in
        error.guidance = "There seem to be other totals too. Leave them all out with --where."
    elif at_top:
        first = end.first_rows[0].line or 0
        following = end.first_rows[summary.rows].line or 0  # a quoted cell may span lines
        error.remedies = tuple(end.faults.skipping(when, [(first, following - 1)]))
        error.guidance = None if error.remedies else "Remove it, or leave it out with --where."
    else:
        error.remedies = _ending_above(end, end.last_rows[-summary.rows], when)
        error.guidance = None if error.remedies else _NO_ONE_FOOTER
    return error


def _ending_above(end: End, place: Place, when: str) -> tuple[Remedy, ...]:
    line, last = place.line or 0, end.last_rows[-1].line or 0 if end.last_rows else 0
    return tuple(end.faults.ending_above(line, last - line + 1, when))


def _as_text(error: DataError) -> str:
    return "\n".join([f"{error.headline}.", *error.advice])
