"""JSON objects as rows, by Python's own parser: a whole array, or lines that Arrow gave up on."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from regcli import limits
from regcli.errors import DataError, Place
from regcli.sources.pieces import Fault, Origin, PieceError, Plan, Selection
from regcli.sources.streams import encoding_remedies
from regcli.sources.text.framing import decoded
from regcli.sources.typed.python_values import python_column
from regcli.sources.typed.tabular import open_columns

Row = dict[str, Any]
SPARSE_HINT = "Name the keys to use, or pick them first with jq."


def open_json_array(data: bytes, file: str) -> Origin:
    try:
        rows = json.loads(data.decode("utf-8-sig"))
    except UnicodeError as error:
        remedies = encoding_remedies(data)
        raise DataError("this is not UTF-8", place=Place(file), remedies=remedies) from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"this is not JSON: {error}", place=Place(file)) from error
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise DataError("this is not an object", place=Place(file, number, None, "row"))
    names = keys_of(rows)

    def column(position: int) -> pa.ChunkedArray:
        return pa.chunked_array([column_of(rows, names[position])])

    origin = open_columns(file, names, len(rows), column)

    def plan(selection: Selection) -> Plan:
        wanted = len(names) if selection.cells else len(selection.positions)
        if message := too_sparse(wanted, rows):
            raise DataError(message, place=Place(file), hint=SPARSE_HINT)
        return origin.plan(selection)

    return origin._replace(plan=plan, facts={"format": "JSON"})


def too_sparse(columns: int, rows: Sequence[Row]) -> str | None:
    if columns * len(rows) > limits.sparse_cells(sum(map(len, rows))):
        return f"{columns:,} keys would be columns, but nearly all rows lack nearly all of them"
    return None


def keys_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def column_of(rows: Sequence[Row], key: str) -> pa.Array:
    return python_column([row.get(key) for row in rows])


def objects_by_line(data: bytes) -> Iterator[tuple[int, Row]]:
    """Lines count from 0."""
    decoded(data)
    for number, line in enumerate(data.splitlines()):
        if not line or line.isspace():
            continue
        try:
            found = json.loads(line.decode())
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            hint = "JSON is read as an array of objects, or as an object a line."
            fault = Fault(number, "this line is not one JSON object", hint, odd_lines=[number])
            raise PieceError(fault)
        yield number, found
