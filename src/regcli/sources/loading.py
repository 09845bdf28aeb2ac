"""The one pass over the raw input: parse each piece, keep it, and number its lines."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import Place
from regcli.execute.executor import Task
from regcli.numeric import arrow
from regcli.sources.cells.numbers import blank_out
from regcli.sources.cells.shapes import blurred
from regcli.sources.cells.totals import LAST_ROWS, Tallies, combined, tally
from regcli.sources.line_faults import LineFaults
from regcli.sources.opening import Inputs
from regcli.sources.pieces import Clues, Fault, Origin, Piece, PieceError, Repeat, Selection
from regcli.sources.table import Layer, Table, Text
from regcli.sources.text.delimited import TextPiece


class End(NamedTuple):
    """Of one input."""

    partitions: slice  # all of its own
    last_rows: list[Place]
    faults: LineFaults


class Loaded:
    """What loading saw of each column."""

    def __init__(self) -> None:
        self.tallies: list[Tallies] = []  # a partition each
        self.clues: dict[str, Clues] = {}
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
    last_lines: list[int]
    tallies: Tallies
    text: tuple[str, ...]
    repeats: Sequence[Repeat]


class _Job(NamedTuple):
    piece: Piece
    constants: Mapping[str, str]  # the selected ones, by the user's names
    constant_cells: Sequence[str]  # all of them


def load(inputs: Inputs, table: Table, selection: Selection) -> Loaded:
    loaded, started = Loaded(), deque[tuple[Origin, _Job]]()
    parse = partial(_load_piece, inputs.options.na, selection.cells)

    def tasks() -> Iterator[Task]:
        for origin in inputs:
            table.notes += origin.notes
            for job in _jobs(origin, selection, loaded.clues):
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
            loaded.ends.append(End(slice(len(table.partitions), len(table.partitions)), [], faults))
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
            own, last, _ = loaded.ends[-1]
            last += [Place(file, line + at, None, origin.unit) for at in summary.last_lines]
            loaded.ends[-1] = End(slice(own.start, own.stop + 1), last[-LAST_ROWS:], faults)
        line += summary.line_count
        table.executor.progress(f"Reading {file}: {table.rows:,} rows", job.piece.share)
    inputs.require_unchanged()
    for end in loaded.ends:
        table.notes += end.faults.notes_on_repeats()
    return loaded


def _jobs(origin: Origin, selection: Selection, clues: dict[str, Clues]) -> Iterator[_Job]:
    """Each input has its own positions for the selected names. Its clues are added to `clues`."""
    cells, stored = (
        list(origin.constants.values()),
        len(origin.header.names) - len(origin.constants),
    )
    positions = {name: origin.header.position(name) for name in selection.positions}
    constants = {name: cells[at - stored] for name, at in positions.items() if at >= stored}
    positions = {name: at for name, at in positions.items() if at < stored}
    plan = origin.plan(selection._replace(positions=positions))
    for name in selection.positions:
        own = plan.clues.get(name, Clues())
        clues[name] = clues[name].merged(own) if name in clues else own
    return (_Job(piece, constants, cells) for piece in plan.pieces)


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
    last_lines = list(map(int, (range(size) if lines is None else lines)[-LAST_ROWS:]))
    summary = _Summary(size, line_count, last_lines, tally(names, numbers), tuple(text), repeats)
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
