"""What is wrong with the columns' cells, gathered so that one error can list it all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.errors import DataError, Place, Remedy, join_words, quoted
from regcli.numeric.arrays import Bools
from regcli.options import ReadOptions
from regcli.sources.cells.census import Evidence
from regcli.sources.cells.kinds import PossibleGapsError, StrayCellsError, together
from regcli.sources.cells.missing_codes import ChosenRows, find_gap_codes, may_be_code
from regcli.sources.cells.spelling import Look, general_markers, is_common_marker
from regcli.sources.cells.totals import HALF_THE_SUM, SummaryRow, find_summary_row
from regcli.sources.header import Header
from regcli.sources.loading import End, Loaded
from regcli.sources.table import Block, Column, Table

if TYPE_CHECKING:
    from regcli.sources.missing_hints import MarkerSurvey


_LONGEST_FOOTER = 10
_NO_ONE_FOOTER = "Take it out. --skip-footer N does that, if every input is text that ends so."

_MOST_HEADER_ROWS = 4  # below the column names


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
            if known.metadata.missing_codes and "" not in known.options.na:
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
            labelled_codes = self._known[name].metadata.missing_codes if name in errors else set()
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
                counted = known.spelling_counts.counts  # a key has no census
                if not counted or known.spelling_counts.count([Look.MISSING]):
                    return True
            elif loaded.tally_of(name).filled < table.rows:
                return True
        return False

    def _as_footer(self, error: StrayCellsError, numbers: Sequence[str]) -> tuple[Remedy, ...]:
        """Only if no column has a number from there on, so that no real row is lost."""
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
    columns = join_words(list(map(quoted, summary.columns)))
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


class _StrayRow(NamedTuple):
    row: int  # in the whole table
    place: Place
    has_numbers: bool  # in some other column


def explain_as_header(
    error: StrayCellsError, table: Table, ends: Sequence[End], numbers: Sequence[str]
) -> None:
    """Replace the offer of --na, if the stray cells seem to be part of a header.

    --na would drop the rows with the stray cells, and leave the rest of the header to be fitted.
    """
    header = Header("", table.names)
    names = [text for text in error.texts if text in header]
    if names and _explain_second_header(error, table, ends, numbers, names):
        return
    if len(error.texts) < _MOST_HEADER_ROWS and not all(map(is_common_marker, error.texts)):
        _explain_long_header(error, table, ends, numbers)


def _explain_second_header(
    error: StrayCellsError,
    table: Table,
    ends: Sequence[End],
    numbers: Sequence[str],
    names: Sequence[str],
) -> bool:
    """Return whether a row repeats column names. A lone `x` among numbers is just a stray cell."""
    rows = _stray_rows(table, error.known.name, names, numbers)
    if any(row.has_numbers for row in rows) or not rows:
        return False
    start = rows[0].place
    above = range(error.example.row, rows[0].row)  # a title, unless there is data among these rows
    if not has_numbers(table, numbers, above):
        start = error.example.place
    error.guidance = "Another header seems to stand there."
    if start.line != error.example.place.line:
        error.guidance = f"Another header seems to stand on {start.unit} {start.line}."
    error.spellings = []
    error.remedies = (*error.known.as_labels, *ends[-1].faults.stopping_at(start.line or 0))
    return True


def _explain_long_header(
    error: StrayCellsError, table: Table, ends: Sequence[End], numbers: Sequence[str]
) -> None:
    rows = _stray_rows(table, error.known.name, error.texts, numbers)
    if not rows or any(row.has_numbers for row in rows):
        return
    first_rows: dict[str, int] = {}
    for partition in table.partitions:
        first_rows.setdefault(partition.file, partition.start)
    depths = [row.row - first_rows[row.place.file] for row in rows]
    if not 0 < max(depths) < _MOST_HEADER_ROWS:
        return

    end = ends[0]
    top = end.first_rows[0].line or 0
    bottom = rows[-1].place.line or 0
    when = f"If {rows[-1].place.unit}s {top} to {bottom} belong to the header"
    remedies: list[Remedy] = end.faults.skipping(when, [(top, bottom)])
    if remedies:
        single_lines = [(row.place.line or 0, row.place.line or 0) for row in rows]
        if len(rows) <= max(depths):
            remedies += end.faults.skipping("If the numbers above it are data", single_lines)
    else:
        error.guidance = "The header seems to continue down to that row. Remove its extra rows."
    if not error.spellings:  # `1000 t` may be a unit, but `12kg` may as well be a value
        remedies += error.remedies
    error.spellings = []
    error.remedies = tuple(remedies)


def has_numbers(table: Table, columns: Sequence[str], rows: range) -> bool:
    """Return whether one of the columns has a number in a range of the table's rows."""
    return any(table.map(partial(_has_numbers_in, columns, rows), "Checking cells"))


def _has_numbers_in(columns: Sequence[str], rows: range, block: Block) -> bool:
    part = slice(max(rows.start - block.start, 0), max(rows.stop - block.start, 0))
    return bool(_rows_with_numbers(columns, block)[part].any())


def _rows_with_numbers(columns: Sequence[str], block: Block) -> Bools:
    rows = np.zeros(block.size, dtype=bool)
    for name in columns:
        rows |= ~np.isnan(block.numbers[name])
    return rows


def _stray_rows(
    table: Table, name: str, texts: Sequence[str], numbers: Sequence[str]
) -> list[_StrayRow]:
    """Return the first few rows of each block in which a column has one of the texts."""
    blocks = table.map(partial(_rows_with_texts, name, texts, numbers), "Checking cells")
    return [row for rows in blocks for row in rows]


def _rows_with_texts(
    name: str, texts: Sequence[str], numbers: Sequence[str], block: Block
) -> list[_StrayRow]:
    if name not in block.text:
        return []
    text = block.text[name]
    matches = [label.strip() in texts for label in text.labels.to_pylist()]
    rows = np.flatnonzero(np.array([*matches, False])[text.codes])[: _MOST_HEADER_ROWS + 1]
    with_numbers = _rows_with_numbers(numbers, block)
    return [
        _StrayRow(block.start + row, block.place(row), bool(with_numbers[row]))
        for row in rows.tolist()
    ]
