"""From whatever a caller gives as data to what the commands read."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from regcli.declarations import pick
from regcli.errors import UsageError, pluralize
from regcli.execute.executor import Executor
from regcli.execute.threads import Threads, start_executor
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import quote_name
from regcli.options import ModelOptions, RunOptions
from regcli.sources.header import Header

Path = str | os.PathLike[str]
_MOST_COLUMNS = 2  # a list that is no longer names columns, even for as many rows
_OF_ROWS = ("weights", "where", "cluster", "by", "time", "panel", "batch")  # may be given as values
PREDICTED_WITH = ("by", "time", "panel", "weights")  # those of them that a prediction needs
_EXPRESSIONS = ("weights", "where")


class Data(NamedTuple):
    items: list[Any]  # paths as text, or else one table
    rows: "pd.Index[Any] | None" = None  # a DataFrame's index
    apart: Sequence[str] = ()  # the columns that were put beside the table's own

    @property
    def paths(self) -> list[str]:
        return [own for own in self.items if isinstance(own, str)]


def path_of(path: Any, what: str = "a path") -> str:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{what} is needed here, not {type(path).__name__}")
    return os.fsdecode(path)


def data_of(data: Any) -> Data:
    """A DataFrame's named index levels count as columns."""
    listed = data if isinstance(data, list | tuple) else [data]
    if listed and all(isinstance(path, str | os.PathLike) for path in listed):
        return Data(list(map(path_of, listed)))
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame):
        data = data.collect()
    if polars and isinstance(data, polars.DataFrame):
        from regcli.sources.typed.in_memory import table_from_polars

        return Data([table_from_polars(data)])
    if isinstance(data, Mapping | np.ndarray) or all(isinstance(row, Mapping) for row in listed):
        data = _as_frame(data)
    if not isinstance(data, pd.DataFrame):
        return Data([_as_arrow(data)])
    levels = ((n, name) for n, name in enumerate(data.index.names) if name is not None)
    beside = {str(k): data.index.get_level_values(n) for n, k in levels if k not in data.columns}
    return _with_columns(Data([data], data.index), beside)


def with_values(data: Data, given: Mapping[str, Any]) -> tuple[Data, dict[str, Any]]:
    """Options that are given as arrays or Series become columns, and then name those."""
    named = dict(given)
    for option in (own for own in _OF_ROWS if given.get(own) is not None):
        value = given[option]
        is_several = option in ("cluster", "by") and _are_several(value, data)
        names = []
        for own in value if is_several else [value]:
            if isinstance(own, list | tuple) or (hasattr(own, "__array__") and np.ndim(own)):
                data, own = _with_values(data, option, own)
            names.append(own)
        named[option] = names if is_several else names[0]
    return data, named


def with_saved_values(data: Data, given: Mapping[str, Any], saved: ModelOptions) -> Data:
    """Add the arrays that are given for `by`, `time`, `panel` or `weights` of a fitted model.

    Each becomes a column, under the name that the model has for it. That name itself may be given
    in place of an array, for a column that the data already has.
    """
    for option in PREDICTED_WITH:
        if given.get(option) is None:
            continue
        names = _saved_names(saved, option)
        value = given[option]
        is_several = option == "by" and len(names) > 1 and isinstance(value, list | tuple)
        if option == "by" and isinstance(value, list | tuple) and len(value) == 1:
            is_several = np.ndim(value[0]) > 0 or value[0] in names
        arrays = value if is_several else [value]
        if len(arrays) != len(names):
            message = f"the model takes {pluralize(len(names), 'array')} for --{option}"
            raise UsageError(f"{message}, and not {len(arrays)}")
        for name, values in zip(names, arrays, strict=True):
            if not (isinstance(values, str) and values == name):
                data = _with_columns(data, {name: _one_for_each_row(data, option, values)})
    return data


def _saved_names(saved: ModelOptions, option: str) -> Sequence[str]:
    """Return the columns that an option of a model names. An expression names none."""
    if option == "by":
        return saved.by
    if option == "weights":
        weights = parse_expression(saved.weights) if saved.weights else None
        return [weights.value] if weights and weights.kind == "name" else []
    name = getattr(saved, option)
    return [name] if name else []


def executor_for(data: Data, given: Mapping[str, Any]) -> Executor:
    """Data that came in memory is never put on disk."""
    options = pick(RunOptions, given)
    return (
        start_executor(options)
        if data.paths or options.scheduler
        else Threads(options.jobs, spill=False)
    )


def _are_several(value: Any, data: Data) -> bool:
    """Names or arrays, and not a list with a label for each row."""
    if not isinstance(value, list | tuple):
        return False
    return bool(data.paths) or len(value) <= _MOST_COLUMNS or len(value) != len(data.items[0])


def _as_arrow(data: Any) -> pa.Table:
    try:
        return pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        kinds = "a path, a DataFrame, a dict, a list of dicts or an Arrow-compatible table"
        raise UsageError(f"data must be {kinds}, not {type(data).__name__}") from error


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, np.ndarray) and not data.dtype.names:
        raise UsageError("the columns of an array have no names", hint="Give a dict of columns.")
    try:
        return pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise UsageError(f"data is no table: {error}") from error


def _one_for_each_row(data: Data, option: str, values: Any) -> Any:
    """Check an option's values against the table, and put a Series in the table's order."""
    if data.paths:
        raise UsageError(f"with a file, --{option} takes a name or an expression, not values")
    table = data.items[0]
    if isinstance(values, pd.Series) and data.rows is not None:
        values = _aligned(values, data.rows, option)
    values = pd.Series(values) if isinstance(values, list | tuple) else values
    if np.ndim(values) != 1 or len(values) != len(table):
        message = f"--{option} needs one value for each of the {len(table):,} rows"
        raise UsageError(f"{message}, and has the shape {np.shape(values)}")
    return values


def _with_values(data: Data, option: str, values: Any) -> tuple[Data, str]:
    values = _one_for_each_row(data, option, values)
    table = data.items[0]
    taken = Header("", [*map(str, table.column_names if data.rows is None else table.columns)])
    spell = quote_name if option in _EXPRESSIONS else str
    its_name = getattr(values, "name", None) if option != "where" else None
    if _is_column(table, its_name, values):
        return data, spell(str(its_name))
    numbered = (option + "_" * count for count in range(len(taken.names) + 1))
    names = [its_name, *numbered] if isinstance(its_name, str) and its_name.strip() else numbered
    name = next(name for name in names if name not in taken)
    return _with_columns(data, {name: values}), spell(name)


def _is_column(table: Any, name: Any, values: Any) -> bool:
    """As in weights=frame.hours. A model can then find it in new data."""
    is_named = isinstance(table, pd.DataFrame) and isinstance(name, str) and name in table
    return is_named and bool(table[name].equals(values))


def _aligned(values: "pd.Series[Any]", index: "pd.Index[Any]", option: str) -> "pd.Series[Any]":
    if values.index.equals(index):
        return values
    is_alike = values.index.is_unique and values.index.nlevels == index.nlevels
    if not (is_alike and index.isin(values.index).all()):
        hint = "To go by position, give its .to_numpy()."
        raise UsageError(f"the index of --{option} does not match that of the data", hint=hint)
    return values.reindex(index)


def _with_columns(data: Data, columns: Mapping[str, Any]) -> Data:
    (table,) = data.items
    for name, values in columns.items():
        is_pandas = isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
        values = pd.Series(values if is_pandas else np.asarray(values))
        if isinstance(table, pd.DataFrame):
            table = table.copy(deep=False)
            table[name] = values.array
        else:
            table = table.drop_columns([name]) if name in table.column_names else table
            table = table.append_column(name, pa.array(values))
    return data._replace(items=[table], apart=[*data.apart, *columns])
