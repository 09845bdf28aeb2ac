"""Treat the keys of JSON objects as columns. `req.bytes` is the key `bytes` of the object `req`.

A key may itself contain a dot, so `{"req.bytes": 1}` fills the same column. If a row has both, the
key with the dot is used. An object is not a column, and a list is a single cell.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli import limits
from regcli.errors import DataError, Place, quoted
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.sources.cells.spelling import EXACT_INTEGER_LIMIT
from regcli.sources.digests import digest_column
from regcli.sources.header import Header
from regcli.sources.pieces import FormatMetadata, Selection
from regcli.sources.typed.arrow_types import array_from_objects

SELECT_KEYS_HINT = (
    "Name the keys that you need as columns, or select them first with a tool like jq."
)

Row = dict[str, Any]

_SCALAR_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}
_INT64_LIMIT = 2**63


class Key(NamedTuple):
    """Where a column is in each object, and the type with which Arrow can try to parse it."""

    path: tuple[str, ...]
    type: pa.DataType | None  # None if only Python can find or parse the values
    has_lists: bool = False


def find_keys(rows: Iterable[Row], parent: tuple[str, ...] = ()) -> dict[str, Key]:
    """Return the columns of some objects by their names, in order of appearance."""
    values_by_key = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            values_by_key[key].append(value)

    keys: dict[str, Key] = {}
    for key, values in values_by_key.items():
        for name, column in _keys_at((*parent, key), values).items():
            keys[name] = column._replace(type=None) if name in keys else column
    return keys


def _keys_at(path: tuple[str, ...], values: list[Any]) -> dict[str, Key]:
    """Return the columns that the values of one key make."""
    name = ".".join(path)
    value_types = set(map(type, values)) - {type(None)}
    if dict not in value_types:
        return {name: Key(path, _arrow_type(values), has_lists=value_types == {list})}
    if len(path) >= limits.KEY_DEPTH:
        return {name: Key(path, None)}

    objects = [value for value in values if isinstance(value, dict)]
    nested = find_keys(objects, path)
    if value_types == {dict}:
        return nested
    return {name: Key(path, None), **nested}


def _arrow_type(values: list[Any], in_list: bool = False) -> pa.DataType | None:
    """Return the type of the first value that is not null."""
    first = next((value for value in values if value is not None), None)
    if first is None:
        return pa.null()
    if isinstance(first, dict):
        return pa.struct([])  # The objects in a list are never looked at.
    if isinstance(first, list):
        if in_list:
            return None
        items = [item for value in values if isinstance(value, list) for item in value[:1]]
        item_type = _arrow_type(items, in_list=True)
        return None if item_type is None else pa.list_(item_type)
    if _is_long_integer(first) and float not in map(type, values):
        return pa.int64()
    return _SCALAR_TYPES[type(first)]


def _is_long_integer(value: object) -> bool:
    """Return whether a value needs 64 bits as an integer, because a double might round it."""
    return type(value) is int and EXACT_INTEGER_LIMIT <= abs(value) < _INT64_LIMIT


def header_of(file: str, keys: Iterable[str]) -> Header:
    """Return the header that has a column for each key."""
    return Header(file, [clean_name(key) for key in keys])


def key_metadata(keys: Mapping[str, Key], selection: Selection) -> dict[str, FormatMetadata]:
    """Return the metadata of the selected columns."""
    by_position = list(keys.values())
    return {
        name: FormatMetadata(has_lists=by_position[position].has_lists)
        for name, position in selection.positions.items()
    }


def object_names(keys: Mapping[str, Key]) -> set[str]:
    """Return the names of the objects that contain the keys."""
    return {".".join(key.path[:end]) for key in keys.values() for end in range(1, len(key.path))}


def reject_deep_names(names: Collection[str], keys: Mapping[str, Key], file: str) -> None:
    """Raise an error if a wanted column is inside an object that is too deep to be searched."""
    deepest = tuple(f"{name}." for name, key in keys.items() if len(key.path) >= limits.KEY_DEPTH)
    for name in names:
        if name.startswith(deepest) and name not in keys:
            raise DataError(
                f"The key {quoted(name)} is nested too deeply. "
                f"The limit is {limits.KEY_DEPTH} levels.",
                place=Place(file),
                hint="Select the key first with a tool like jq.",
            )


def reject_sparse_table(n_columns: int, rows: Sequence[Row], file: str) -> None:
    """Raise a DataError if the table would be huge and nearly empty, as when each key is rare."""
    n_cells = n_columns * len(rows)
    if n_cells > limits.sparse_cells(0) and n_cells > limits.sparse_cells(_count_values(rows)):
        raise DataError(
            f"The objects have {n_columns:,} different keys, and most keys are missing from most "
            "rows. A table with a column for each key would be too large.",
            place=Place(file),
            hint=SELECT_KEYS_HINT,
        )


def _count_values(objects: Sequence[Row]) -> int:
    count = 0
    while objects:
        count += sum(map(len, objects))
        objects = [value for row in objects for value in row.values() if type(value) is dict]
    return count


# The values of a column


def values_of(rows: Sequence[Row], name: str) -> list[Any]:
    """Return a column's value in each row, with None where it is absent."""
    values = [row.get(name) for row in rows]
    dots = [position for position, character in enumerate(name) if character == "."]
    for dot in reversed(dots):
        if None not in values:
            break
        parent_key = name[:dot]
        parents = [row.get(parent_key) for row in rows]
        if dict in map(type, parents):
            objects = [parent if type(parent) is dict else {} for parent in parents]
            nested_values = values_of(objects, name[dot + 1 :])
            values = [
                nested if value is None else value
                for value, nested in zip(values, nested_values, strict=True)
            ]
    return values


def column_of(rows: Sequence[Row], name: str) -> pa.Array:
    """Return a column as numbers or as text. A list or an object is written as JSON."""
    values = values_of(rows, name)
    if not {list, dict}.isdisjoint(map(type, values)):
        encode = json.JSONEncoder(ensure_ascii=False).encode
        values = [encode(value) if type(value) in (list, dict) else value for value in values]
    return array_from_objects(values)


def digest_values(values: Sequence[Any], na: Sequence[str]) -> Floats:
    """Return for each value the digest that it has in an Arrow column of its own type.

    So a digest does not depend on whether Arrow or Python parsed the value.
    """
    rows_by_type: dict[type, list[int]] = defaultdict(list)
    for row, value in enumerate(values):
        if type(value) is int and abs(value) >= EXACT_INTEGER_LIMIT:
            rows_by_type[np.int64 if _is_long_integer(value) else str].append(row)
        elif value is not None:
            rows_by_type[float if type(value) is int else type(value)].append(row)

    digests = np.full(len(values), np.nan)
    for value_type, rows in rows_by_type.items():
        cells = [values[row] for row in rows]
        if value_type in (list, dict):
            digests[rows] = 0
        elif value_type is str:
            digests[rows] = digest_column(arrow.strings(list(map(str, cells))), na)
        else:
            digests[rows] = digest_column(arrow.from_numpy(np.array(cells, value_type)), na)
    return digests
