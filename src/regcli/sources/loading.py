"""The one pass over the raw input: parse each piece, keep it, and number its lines."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Place
from regcli.execute.executor import Task
from regcli.numeric import arrow
from regcli.sources.cells.spelling import blank_out
from regcli.sources.cells.totals import LAST_ROWS, Tallies, tally
from regcli.sources.opening import Inputs
from regcli.sources.pieces import Origin, Piece, PieceError, Selection
from regcli.sources.table import Layer, Table, Text
from regcli.sources.text.delimited import TextPiece


class Loaded:
    """What loading saw of each column."""

    def __init__(self) -> None:
        self.tallies: list[Tallies] = []  # a partition each
        self.has_text: set[str] = set()
        self.began_numeric: set[str] = set()
        self.read_with_commas: set[str] = set()
        self.doubtful_points: set[str] = set()
        self.ends: dict[int, tuple[int, list[Place]]] = {}  # each input's last partition and rows


class _Summary(NamedTuple):
    size: int
    line_count: int
    last_lines: list[int]
    tallies: Tallies
    text: tuple[str, ...]


def load(inputs: Inputs, table: Table, selection: Selection) -> Loaded:
    """Each input has its own positions for the selected names."""
    loaded = Loaded()
    parse = partial(_load_piece, inputs.options.na, selection.cells)
    started: deque[tuple[Origin, Piece]] = deque()

    def tasks() -> Iterator[Task]:
        for origin in inputs:
            positions = {name: origin.header.position(name) for name in selection.positions}
            plan = origin.plan(selection._replace(positions=positions))
            loaded.began_numeric |= plan.began_numeric
            loaded.read_with_commas |= plan.began_numeric if plan.decimal == "," else set()
            loaded.doubtful_points |= plan.doubtful_points
            table.notes += origin.notes
            for piece in plan.pieces:
                started.append((origin, piece))
                yield Task(piece)

    results = table.executor.keep(parse, tasks())
    current, line, number = None, 0, 0
    for layer, summary in results:
        origin, piece = started.popleft()
        if origin is not current:
            current, line, number = origin, origin.first_line, number + 1
        while _ends_inside_quotes(piece, summary):
            assert isinstance(piece, TextPiece)
            next(results)  # the following piece was parsed from a wrong start
            piece = piece.joined(started.popleft()[1])
            layer, summary = next(table.executor.keep(parse, [Task(piece)]))
        file = origin.header.file
        if isinstance(summary, PieceError):
            place = Place(file, line + summary.line, None, origin.unit)
            raise DataError(summary.message, place=place, hint=summary.hint)
        if summary.size:
            last = loaded.ends.get(number, (0, []))[1]
            last += [Place(file, line + own, None, origin.unit) for own in summary.last_lines]
            loaded.ends[number] = (len(table.partitions), last[-LAST_ROWS:])
            table.append(file, origin.unit, line, summary.size, layer)
            loaded.tallies.append(summary.tallies)
            loaded.has_text.update(summary.text)
        line += summary.line_count
        table.executor.progress(f"Reading {file}: {table.rows:,} rows", piece.share)
    inputs.require_unchanged()
    return loaded


def _ends_inside_quotes(piece: Piece, summary: _Summary | PieceError) -> bool:
    more_follows = isinstance(piece, TextPiece) and piece.footer is None
    return more_follows and isinstance(summary, PieceError) and summary.unfinished


def _load_piece(
    na: Sequence[str], cells: bool, piece: Piece
) -> tuple[Layer, _Summary | PieceError]:
    try:
        columns, size, line_count, lines = piece.parse()
    except PieceError as error:
        # Only a fault if the piece before it ended outside quotes, which is not known here.
        return Layer(), PieceError(*error.args)
    text = {
        name: _text(column)
        for name, column in columns.items()
        if isinstance(column, pa.DictionaryArray)
    }
    names = tuple(name for name in columns if name not in text)
    numbers = np.empty((len(names), size))
    for name, row in zip(names, numbers, strict=True):
        arrow.floats(columns[name], out=row)
    blank_out(numbers, na)
    last_lines = list(map(int, (range(size) if lines is None else lines)[-LAST_ROWS:]))
    summary = _Summary(size, line_count, last_lines, tally(names, numbers), tuple(text))
    kept = list(map(arrow.compact, piece.cells(lines))) if cells and size else ()
    return Layer(names, numbers, text, {}, lines, kept), summary


def _text(column: pa.DictionaryArray) -> Text:
    codes = arrow.view(column.indices, np.int32)
    if column.null_count:
        codes = np.where(arrow.nulls(column.indices), -1, codes)
    labels = arrow.compact(column.dictionary)
    return Text(codes.astype(np.min_scalar_type(-len(labels) - 1)), labels)
