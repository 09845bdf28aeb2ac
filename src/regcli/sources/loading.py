"""The one pass over the raw input: parse each piece, keep it, and number its lines."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Place
from regcli.execute.executor import Task
from regcli.numeric import arrow
from regcli.sources.cells.conversion import blank_out
from regcli.sources.cells.spelling import blurred, column_markers
from regcli.sources.cells.totals import LAST_ROWS, Tallies, combined, tally
from regcli.sources.opening import Inputs
from regcli.sources.pieces import (
    Fault,
    FormatMetadata,
    LineFaults,
    Origin,
    Piece,
    PieceError,
    Repeat,
    Selection,
)
from regcli.sources.table import Layer, Table, Text
from regcli.sources.text.delimited import TextPiece


class End(NamedTuple):
    """Of one input."""

    partitions: slice  # all of its own
    first_rows: list[Place]
    last_rows: list[Place]
    faults: LineFaults


class Loaded:
    """What loading saw of each column."""

    def __init__(self) -> None:
        self.tallies: list[Tallies] = []  # a partition each
        self.clues: dict[str, FormatMetadata] = {}
        self.clues_by_file: dict[str, dict[str, FormatMetadata]] = defaultdict(
            dict
        )  # by column, then file
        self.has_text: set[str] = set()
        self.ends: list[End] = []
        # Of a whole column, once its text has been converted.
        self.tally_of = cache(partial(combined, self.tallies))

    def came_as_numbers(self, name: str) -> bool:
        """In some cell, at least."""
        return any(name in tallies and tallies[name].filled for tallies in self.tallies)


class _Summary(NamedTuple):
    size: int
    line_count: int
    first_lines: list[int]
    last_lines: list[int]
    tallies: Tallies
    text: tuple[str, ...]
    repeats: Sequence[Repeat]


class _Job(NamedTuple):
    piece: Piece
    constants: Mapping[str, str]  # the selected ones, by the user's names
    constant_cells: Sequence[str]  # all of them
    markers: Mapping[str, Sequence[str]]  # of missing values, for single columns of this input


def load(inputs: Inputs, table: Table, selection: Selection) -> Loaded:
    loaded, started = Loaded(), deque[tuple[Origin, _Job]]()
    parse = partial(_load_piece, inputs.options.na, selection.cells)

    def tasks() -> Iterator[Task]:
        for origin in inputs:
            table.notes += origin.notes
            for job in _jobs(origin, selection, inputs.options.na, loaded):
                started.append((origin, job))
                yield Task(job)

    results = table.executor.keep(parse, tasks())
    current, line = None, 0
    for layer, summary in results:
        origin, job = started.popleft()
        file = origin.header.file
        if origin is not current:
            current, line = origin, origin.first_line
            faults = LineFaults(origin, inputs.options, inputs.several)
            loaded.ends.append(
                End(slice(len(table.partitions), len(table.partitions)), [], [], faults)
            )
        while _ends_inside_quotes(job.piece, summary):
            assert isinstance(job.piece, TextPiece)
            next(results)  # the following piece was parsed from a wrong start
            job = job._replace(piece=job.piece.joined(started.popleft()[1].piece))
            layer, summary = next(table.executor.keep(parse, [Task(job)]))
        faults.add_repeats(summary.repeats, line)
        if isinstance(summary, Fault):
            raise faults.error(summary, line)
        if summary.size:
            table.append(file, origin.unit, line, summary.size, layer)
            loaded.tallies.append(summary.tallies)
            loaded.has_text.update(summary.text)
            loaded.ends[-1] = _extended(loaded.ends[-1], summary, origin, line)
        line += summary.line_count
        table.executor.progress(f"Reading {file}: {table.rows:,} rows", job.piece.share)
    inputs.require_unchanged()
    for end in loaded.ends:
        table.notes += end.faults.notes_on_repeats()
    return loaded


def _extended(end: End, summary: _Summary, origin: Origin, line: int) -> End:
    """Add one more partition, which starts at `line`, to what is known of an input."""

    def places(offsets: list[int]) -> list[Place]:
        return [Place(origin.header.file, line + offset, None, origin.unit) for offset in offsets]

    return end._replace(
        partitions=slice(end.partitions.start, end.partitions.stop + 1),
        first_rows=[*end.first_rows, *places(summary.first_lines)][: LAST_ROWS + 1],
        last_rows=[*end.last_rows, *places(summary.last_lines)][-LAST_ROWS:],
    )


def _jobs(
    origin: Origin, selection: Selection, na: Sequence[str], loaded: Loaded
) -> Iterator[_Job]:
    """Return the jobs that parse one input, and add its clues to `loaded`."""
    cells, stored = (
        list(origin.constants.values()),
        len(origin.header.names) - len(origin.constants),
    )
    positions = {name: origin.header.position(name) for name in selection.positions}
    constants = {name: cells[at - stored] for name, at in positions.items() if at >= stored}
    positions = {name: at for name, at in positions.items() if at < stored}
    plan = origin.plan(selection._replace(positions=positions))
    markers = {}
    for name in selection.positions:
        clues = plan.clues.get(name, FormatMetadata())
        _add_clues(loaded, name, origin.header.file, clues)
        if na:
            markers[name] = _markers_in_file(na, name, clues)
    return (_Job(piece, constants, cells, markers) for piece in plan.pieces)


def _add_clues(loaded: Loaded, name: str, file: str, clues: FormatMetadata) -> None:
    loaded.clues_by_file[name][file] = clues
    earlier = loaded.clues.get(name)
    if earlier is None:
        loaded.clues[name] = clues
        return
    if earlier.unit and clues.unit and earlier.unit != clues.unit and not clues.is_empty:
        message = f"this is in {clues.unit}, but an earlier file has {earlier.unit}"
        raise DataError(message, place=Place(file, None, name), hint="Give the column one unit.")
    loaded.clues[name] = earlier.merged(clues)


def _markers_in_file(na: Sequence[str], name: str, clues: FormatMetadata) -> list[str]:
    """Return the markers for one column, and the codes of the value labels that --na names."""
    markers = column_markers(na, name)
    named = {*na, *markers} - {""}
    return markers + [repr(code) for code, label in clues.value_labels.items() if label in named]


def _ends_inside_quotes(piece: Piece, summary: _Summary | Fault) -> bool:
    more_follows = isinstance(piece, TextPiece) and piece.footer is None
    return more_follows and isinstance(summary, Fault) and summary.unfinished


def _load_piece(na: Sequence[str], cells: bool, job: _Job) -> tuple[Layer, _Summary | Fault]:
    try:
        columns, size, line_count, lines, repeats = job.piece.parse()
    except PieceError as error:
        # Only a fault if the piece before it ended outside quotes, which is not known here.
        return Layer(), error.fault
    numeric = (pa.float64(), pa.int64())
    types = zip(columns.schema.names, columns.schema.types, strict=True)
    text = {name: _text(columns[name]) for name, kind in types if kind not in numeric}
    names = tuple(name for name in columns.schema.names if name not in text)
    numbers = arrow.float_rows(columns.select(names) if text else columns, size)
    for name, value in job.constants.items():
        text[name] = Text(np.zeros(size, np.int8), arrow.strings([value]))
    blank_out(numbers, na)
    if job.markers:
        for name, values in zip(names, numbers, strict=True):
            blank_out(values, job.markers[name])
    row_lines = range(size) if lines is None else lines
    first_lines = list(map(int, row_lines[: LAST_ROWS + 1]))
    last_lines = list(map(int, row_lines[-LAST_ROWS:]))
    tallies = tally(names, numbers)
    summary = _Summary(size, line_count, first_lines, last_lines, tallies, tuple(text), repeats)
    kept = []
    if cells and size:
        kept = list(map(arrow.compact, job.piece.cells(lines)))
        kept += [pa.repeat(arrow.scalar(value), size) for value in job.constant_cells]
    return Layer(names, numbers, text, {}, lines, kept), summary


def _text(column: pa.Array) -> Text:
    if not isinstance(column, pa.DictionaryArray):
        labels = arrow.compact(column)
        return Text(np.arange(len(labels), dtype=np.int32), labels, blurred(labels))
    codes = arrow.view(column.indices, np.int32)
    if column.null_count:
        codes = np.where(arrow.nulls(column.indices), -1, codes)
    labels = arrow.compact(column.dictionary)
    return Text(codes.astype(np.min_scalar_type(-len(labels) - 1)), labels)
