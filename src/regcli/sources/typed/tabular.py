"""Pieces of an input that has columns with types."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from regcli.errors import DataError, Place, quoted
from regcli.formula.tokens import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Ints
from regcli.sources.header import Header
from regcli.sources.pieces import Clues, Origin, Parsed, Piece, Plan, Selection
from regcli.sources.typed.arrow_types import UnknownZoneError, any_text, loadable

_BLOCK_CELLS = 2**19
_LEAST_ROWS = 4096

Fetch = Callable[[list[int] | None], list[pa.ChunkedArray]]  # some columns, or all


class TablePiece(NamedTuple):
    file: str
    fetch: Fetch
    selection: Selection
    size: int
    share: float | None

    def parse(self) -> Parsed:
        arrays = map(arrow.whole, self.fetch(list(self.selection.positions.values())))
        named = dict(zip(self.selection.positions, arrays, strict=True))
        return Parsed(loadable_columns(named, self.selection, self.file), self.size, self.size)

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        return [any_text(arrow.whole(column)) for column in self.fetch(None)]


def loadable_columns(
    columns: dict[str, pa.Array], selection: Selection, file: str
) -> pa.RecordBatch:
    found = {}
    for name, array in columns.items():
        try:
            found[name] = loadable(array, name in selection.keys, name in selection.as_text)
        except UnknownZoneError as error:
            raise DataError(
                f"the time zone {quoted(str(error))} is not in Arrow's zone database here",
                place=Place(file, None, name),
                hint="Store times in UTC, and dates without a time zone.",
            ) from error
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            message = f"a column of type {quoted(str(array.type))} cannot be used"
            raise DataError(message, place=Place(file, None, name)) from error
    return pa.RecordBatch.from_arrays(list(found.values()), list(found))


def block_rows(columns: int) -> int:
    return max(_BLOCK_CELLS // max(columns, 1), _LEAST_ROWS)


def open_columns(
    file: str,
    names: list[str],
    rows: int,
    column: Callable[[int], pa.ChunkedArray],
    clues: Callable[[int, pa.ChunkedArray], Clues] = lambda position, column: Clues(),
) -> Origin:
    """A table in memory. Columns are converted only when used, so an odd one does no harm."""
    column = cache(column)

    def plan(selection: Selection) -> Plan:
        found = {name: clues(at, column(at)) for name, at in selection.positions.items()}
        return Plan(pieces(selection), found)

    def pieces(selection: Selection) -> Iterator[Piece]:
        step = block_rows(len(selection.positions))
        for start in range(0, rows, step):
            size = min(step, rows - start)

            def fetch(positions: list[int] | None, start: int = start) -> list[pa.ChunkedArray]:
                wanted = range(len(names)) if positions is None else positions
                return [column(position).slice(start, step) for position in wanted]

            yield TablePiece(file, fetch, selection, size, (start + size) / rows)

    return Origin(Header(file, list(map(clean_name, names))), plan, {"format": "table"})
