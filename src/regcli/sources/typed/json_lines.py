"""JSON Lines: an object a line, whose keys are the columns."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from regcli import limits
from regcli.errors import DataError, Place
from regcli.sources.pieces import Origin, Plan, Selection
from regcli.sources.streams import ENCODING_HINT, AsFile, Bytes
from regcli.sources.typed.tabular import open_columns, series_column


def open_json_lines(source: Bytes, file: str) -> Origin:
    """Line by line, since `pandas.read_json` guesses at types and cannot say where it failed."""
    objects = dict(_objects(source, file))
    names = list(dict.fromkeys(key for row in objects.values() for key in row))

    def column(position: int) -> Any:
        return series_column(
            pd.Series([row.get(names[position]) for row in objects.values()], dtype=object)
        )

    origin = open_columns(column, names, len(objects), file, np.array(list(objects)))

    def plan(selection: Selection) -> Plan:
        wanted = len(names) if selection.cells else len(selection.positions)
        if wanted * len(objects) > limits.sparse_cells(sum(map(len, objects.values()))):
            raise DataError(
                f"{wanted:,} keys would be columns, but nearly all lines lack nearly all of them",
                place=Place(file),
                hint="Name the keys to use, or pick them first with jq.",
            )
        return origin.plan(selection)

    return origin._replace(plan=plan, facts={"format": "JSON Lines"})


def _objects(source: Bytes, file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    text = io.TextIOWrapper(AsFile(source.stream()), "utf-8-sig")  # type: ignore[type-var]
    try:
        for number, line in enumerate(iter(lambda: text.readline(limits.LINE_BYTES + 1), "")):
            if not line.isspace():
                yield number, _object(line, Place(file, number + 1))
    except UnicodeDecodeError as error:
        raise DataError("this is not UTF-8", place=Place(file), hint=ENCODING_HINT) from error


def _object(line: str, place: Place) -> dict[str, Any]:
    hint = "JSON Lines has an object a line. jq -c '.[]' makes that of an array."
    if len(line) > limits.LINE_BYTES:
        message = f"this line is longer than the limit of {limits.LINE_BYTES >> 20} MB"
        raise DataError(message, place=place, hint=hint)
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise DataError("this line is not one JSON object", place=place, hint=hint)
    return found
