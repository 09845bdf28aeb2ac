"""The only pass over the raw input, which parses it and stores it as the partitions of a table.

Workers parse the pieces in any order and keep the parsed columns. They send back only a summary of
each piece. The summaries arrive in input order, so the lines can be numbered here.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, MissingColumnError, Place, quoted, suggestion
from regcli.execute.executor import Task
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.sources.cells.conversion import mask_numeric_markers
from regcli.sources.cells.spelling import column_markers, label_shapes, markers_for
from regcli.sources.cells.totals import MAX_SUMMARY_ROWS, Tallies, combine_tallies, tally_columns
from regcli.sources.digests import digest_column
from regcli.sources.header import Header
from regcli.sources.opening import Inputs
from regcli.sources.pieces import (
    DigestColumn,
    FormatMetadata,
    LineReporter,
    OpenedInput,
    Parsed,
    ParseFault,
    Piece,
    PieceError,
    RepeatedHeader,
    Selection,
)
from regcli.sources.table import Layer, Table, Text
from regcli.sources.text.delimited import TextPiece

# A summary at the top of an input ends where the next row starts, so one more row is remembered.
_FIRST_ROWS = MAX_SUMMARY_ROWS + 1


class _Job(NamedTuple):
    """What a worker needs to parse one piece."""

    piece: Piece
    constants: Mapping[str, str]  # the selected columns that come from folder names
    constant_cells: Sequence[str]  # the values of all the columns that come from folder names
    markers: Mapping[str, Sequence[str]]  # missing-value markers that apply to single columns
    absent: Sequence[str]  # the selected columns that the input lacks
    cell_order: Sequence[int | None]  # where this input has each column of the first input
    # The digest of each column that the input lacks, or that comes from a folder name.
    digests: Mapping[str, float]


class _PieceSummary(NamedTuple):
    """What a worker reports about a parsed piece. Lines are offsets from the piece's start."""

    n_rows: int
    line_count: int
    first_lines: list[int]  # the lines of the first few rows
    last_lines: list[int]  # the lines of the last few rows
    tallies: Tallies
    text_columns: tuple[str, ...]
    repeats: Sequence[RepeatedHeader]


class LoadedInput:
    """Where one input lies in the table, and which lines its first and last few rows are on.

    The checks for totals, footers and long headers look at these rows.
    """

    def __init__(self, reporter: LineReporter, first_partition: int) -> None:
        self.reporter = reporter
        self.partitions = slice(first_partition, first_partition)
        self.first_rows: list[Place] = []
        self.last_rows: list[Place] = []

    def add_partition(self, first_rows: Sequence[Place], last_rows: Sequence[Place]) -> None:
        """Extend the input by one partition, given the places of its first and last few rows."""
        self.partitions = slice(self.partitions.start, self.partitions.stop + 1)
        self.first_rows = [*self.first_rows, *first_rows][:_FIRST_ROWS]
        self.last_rows = [*self.last_rows, *last_rows][-MAX_SUMMARY_ROWS:]


class LoadSummary:
    """What loading found out about the inputs and their columns."""

    def __init__(self) -> None:
        self.inputs: list[LoadedInput] = []
        self.tallies: list[Tallies] = []  # one for each partition
        self.text_columns: set[str] = set()  # columns that some piece parsed as text
        self.metadata: dict[str, FormatMetadata] = {}  # by column, merged over all inputs
        # By column, and then by file.
        self.metadata_by_file: dict[str, dict[str, FormatMetadata]] = defaultdict(dict)
        # The tally of a whole column. It is valid only after the column's text has been converted.
        self.column_tally = cache(partial(combine_tallies, self.tallies))

    def has_parsed_numbers(self, name: str) -> bool:
        """Return whether at least one cell of a column was parsed as a number."""
        return any(name in tallies and tallies[name].n_present for tallies in self.tallies)

    def numeric_columns(self) -> set[str]:
        """Return the columns that some piece parsed as numbers."""
        return set().union(*self.tallies)

    def add_metadata(self, name: str, file: str, metadata: FormatMetadata) -> None:
        """Record one file's metadata for a column, or raise an error if the units conflict."""
        self.metadata_by_file[name][file] = metadata
        earlier = self.metadata.get(name)
        if earlier is None:
            self.metadata[name] = metadata
            return
        units_differ = earlier.unit and metadata.unit and earlier.unit != metadata.unit
        if units_differ and not metadata.is_empty:
            raise DataError(
                f"The unit of this column is {metadata.unit}, "
                f"but in an earlier file it is {earlier.unit}.",
                place=Place(file, None, name),
                hint="Convert the column to the same unit in all files.",
            )
        self.metadata[name] = earlier.merged(metadata)


def load(
    inputs: Inputs, table: Table, selection: Selection, optional: Collection[str]
) -> LoadSummary:
    """Parse the selected columns and the table's digests, and append them to the empty table.

    An `optional` column is all missing in an input that lacks it.
    """
    return _Loader(inputs, table, selection, optional).run()


class _Loader:
    """Submits the pieces to the executor, and collects their summaries in input order."""

    def __init__(
        self, inputs: Inputs, table: Table, selection: Selection, optional: Collection[str]
    ) -> None:
        self._inputs = inputs
        self._table = table
        self._selection = selection
        self._optional = optional
        self._loaded = LoadSummary()
        self._parse = partial(_parse_piece, inputs.options.na, selection.keep_cells)
        # The jobs whose results have yet to be collected, oldest first.
        self._pending: deque[tuple[OpenedInput, _Job]] = deque()

    def run(self) -> LoadSummary:
        executor = self._table.executor
        results = executor.keep(self._parse, self._tasks())
        current_origin = None
        line = 0  # the line at which the current piece starts
        for handle, outcome in results:
            origin, job = self._pending.popleft()
            if origin is not current_origin:
                current_origin = origin
                line = origin.first_line
                reporter = self._start_input(origin)

            while _ends_inside_quotes(job.piece, outcome):
                # The next piece starts in the middle of a cell, so its result is meaningless.
                next(results)
                job = self._join_with_next_job(job)
                handle, outcome = next(executor.keep(self._parse, [Task(job)]))

            reporter.add_repeated_headers(outcome.repeats, line)
            if isinstance(outcome, ParseFault):
                raise reporter.parse_error(outcome, line)
            if outcome.n_rows:
                self._add_partition(origin, line, outcome, handle)
            line += outcome.line_count
            stage = f"Reading {origin.header.file}: {self._table.n_rows:,} rows"
            executor.progress(stage, job.piece.share)

        self._inputs.require_unchanged()
        for loaded_input in self._loaded.inputs:
            self._table.notes += loaded_input.reporter.repeated_header_notes()
        return self._loaded

    def _tasks(self) -> Iterator[Task]:
        """Yield a task for each piece, opening the inputs as the executor asks for more work."""
        for origin in self._inputs:
            self._table.notes += origin.notes
            self._table.names_by_file[origin.header.file] = origin.header.names
            for job in self._jobs(origin):
                self._pending.append((origin, job))
                yield Task(job)

    def _jobs(self, origin: OpenedInput) -> Iterator[_Job]:
        """Yield the jobs that parse one input, after recording the metadata of its columns."""
        constant_cells = list(origin.constants.values())
        n_stored_columns = len(origin.header.names) - len(constant_cells)
        positions = {}
        constants = {}
        absent = self._absent_columns(origin.header)
        for name in self._selection.positions:
            if name in absent:
                continue
            position = origin.header.position(name)
            if position < n_stored_columns:
                positions[name] = position
            else:
                constants[name] = constant_cells[position - n_stored_columns]
        digests, constant_digests = self._digest_columns(origin)
        plan = origin.plan(self._selection._replace(positions=positions, digests=digests))

        na = self._inputs.options.na
        markers = {}
        for name in self._selection.positions:
            metadata = plan.metadata.get(name, FormatMetadata(is_empty=name in absent))
            self._loaded.add_metadata(name, origin.header.file, metadata)
            if na:
                markers[name] = _markers_in_file(na, name, metadata)

        cell_order = _positions_in(origin.header, self._inputs.first.header)
        for piece in plan.pieces:
            yield _Job(
                piece, constants, constant_cells, markers, absent, cell_order, constant_digests
            )

    def _absent_columns(self, header: Header) -> list[str]:
        """Return the selected columns that an input lacks, which must all be optional."""
        absent = [name for name in self._selection.positions if name not in header]
        for name in absent:
            if name not in self._optional:
                raise MissingColumnError(
                    f"{header.file} has no column {quoted(name)}.",
                    column=name,
                    hint=suggestion(name, header.names, "columns"),
                )
        return absent

    def _digest_columns(
        self, origin: OpenedInput
    ) -> tuple[dict[str, DigestColumn], dict[str, float]]:
        """Return the columns to digest in an input, and the one digest of each other column."""
        stored = {}
        constant = {}
        for name in self._table.digests:
            na = markers_for(self._inputs.options.na, name)
            matches = origin.header.matches(name)
            if not matches:
                constant[name] = np.nan
            elif (cell := origin.constants.get(origin.header.names[matches[0]])) is not None:
                constant[name] = digest_column(arrow.strings([cell]), na)[0]
            else:
                stored[name] = DigestColumn(matches[0], na)
        return stored, constant

    def _start_input(self, origin: OpenedInput) -> LineReporter:
        reporter = LineReporter(origin, self._inputs.options, self._inputs.has_several)
        self._loaded.inputs.append(LoadedInput(reporter, len(self._table.partitions)))
        return reporter

    def _join_with_next_job(self, job: _Job) -> _Job:
        assert isinstance(job.piece, TextPiece)
        _, next_job = self._pending.popleft()
        return job._replace(piece=job.piece.joined(next_job.piece))

    def _add_partition(
        self, origin: OpenedInput, first_line: int, summary: _PieceSummary, handle: object
    ) -> None:
        file = origin.header.file

        def places(offsets: list[int]) -> list[Place]:
            return [Place(file, first_line + offset, None, origin.unit) for offset in offsets]

        self._table.append(file, origin.unit, first_line, summary.n_rows, handle)
        self._loaded.tallies.append(summary.tallies)
        self._loaded.text_columns.update(summary.text_columns)
        current_input = self._loaded.inputs[-1]
        current_input.add_partition(places(summary.first_lines), places(summary.last_lines))


def _positions_in(header: Header, first_header: Header) -> list[int | None]:
    """Find each column of the first input in another header. Repeated names pair up in order."""
    unnamed = [position for position, name in enumerate(header.names) if not name]
    positions: list[int | None] = []
    taken = set()
    for name in first_header.names:
        matches = header.matches(name) if name else unnamed
        position = next((match for match in matches if match not in taken), None)
        positions.append(position)
        taken.add(position)
    return positions


def _markers_in_file(na: Sequence[str], name: str, metadata: FormatMetadata) -> list[str]:
    """Return the markers for one column, and the codes of the value labels that --na names."""
    markers = column_markers(na, name)
    missing_labels = {*na, *markers} - {""}
    codes = [code for code, label in metadata.value_labels.items() if label in missing_labels]
    return markers + [repr(code) for code in codes]


def _ends_inside_quotes(piece: Piece, outcome: _PieceSummary | ParseFault) -> bool:
    """Return whether a piece was cut off in a quoted cell that the next piece continues."""
    has_next_piece = isinstance(piece, TextPiece) and piece.footer is None
    return has_next_piece and isinstance(outcome, ParseFault) and outcome.unfinished


def _parse_piece(
    na: Sequence[str], keep_cells: bool, job: _Job
) -> tuple[Layer, _PieceSummary | ParseFault]:
    """Parse one piece on a worker, and return the layer to store and its summary."""
    try:
        parsed = job.piece.parse()
    except PieceError as error:
        # This is an error only if the previous piece ended outside quotes, which is unknown here.
        return Layer(), error.fault

    layer = _to_layer(parsed, job.constants)
    mask_numeric_markers(layer.numbers, na)
    if job.markers:
        for name, values in zip(layer.names, layer.numbers, strict=True):
            mask_numeric_markers(values, job.markers[name])
    layer = _with_numbers(layer, dict.fromkeys(job.absent, np.nan))
    summary = _summarize(parsed, layer)
    layer = _with_numbers(layer, {**parsed.digests, **job.digests})

    if keep_cells and parsed.size:
        cells = [arrow.compact(column) for column in job.piece.cells(parsed.lines)]
        cells += [pa.repeat(arrow.scalar(value), parsed.size) for value in job.constant_cells]
        empty = pa.nulls(parsed.size, pa.string())
        cells = [empty if position is None else cells[position] for position in job.cell_order]
        layer = layer._replace(cells=cells)
    return layer, summary


def _to_layer(parsed: Parsed, constants: Mapping[str, str]) -> Layer:
    """Copy the numeric columns into one matrix, and encode the others as text."""
    columns = parsed.columns
    numeric_types = (pa.float64(), pa.int64())
    numeric_names = []
    text = {}
    for name, arrow_type in zip(columns.schema.names, columns.schema.types, strict=True):
        if arrow_type in numeric_types:
            numeric_names.append(name)
        else:
            text[name] = _encode_text(columns[name])
    numeric_columns = columns.select(numeric_names) if text else columns
    numbers = arrow.float_rows(numeric_columns, parsed.size)

    for name, value in constants.items():
        text[name] = Text(np.zeros(parsed.size, np.int8), arrow.strings([value]))
    return Layer(tuple(numeric_names), numbers, text, lines=parsed.lines)


def _with_numbers(layer: Layer, columns: Mapping[str, Floats | float]) -> Layer:
    """Return a layer with further numeric columns. A single number stands for every row."""
    if not columns:
        return layer
    n_rows = layer.numbers.shape[1]
    added = [np.broadcast_to(values, n_rows) for values in columns.values()]
    return layer._replace(
        names=(*layer.names, *columns), numbers=np.vstack([layer.numbers, *added])
    )


def _encode_text(column: pa.Array) -> Text:
    if not isinstance(column, pa.DictionaryArray):
        labels = arrow.compact(column)
        return Text(np.arange(len(labels), dtype=np.int32), labels, label_shapes(labels))
    codes = arrow.view(column.indices, np.int32)
    if column.null_count:
        codes = np.where(arrow.nulls(column.indices), -1, codes)
    labels = arrow.compact(column.dictionary)
    smallest_signed_type = np.min_scalar_type(-len(labels) - 1)
    return Text(codes.astype(smallest_signed_type), labels)


def _summarize(parsed: Parsed, layer: Layer) -> _PieceSummary:
    row_lines = range(parsed.size) if parsed.lines is None else parsed.lines
    return _PieceSummary(
        n_rows=parsed.size,
        line_count=parsed.line_count,
        first_lines=[int(line) for line in row_lines[:_FIRST_ROWS]],
        last_lines=[int(line) for line in row_lines[-MAX_SUMMARY_ROWS:]],
        tallies=tally_columns(layer.names, layer.numbers),
        text_columns=tuple(layer.text),
        repeats=parsed.repeats,
    )
