"""Converting results to pandas DataFrames."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from regcli import glossary
from regcli.models.estimator import Fit
from regcli.numeric.arrays import outer
from regcli.results import (
    Report,
    Results,
    ResultTable,
    RowStream,
    rename_clashing_columns,
    scenario_columns,
)

_Columns = dict[str, NDArray[Any]]

_TEXT_COLUMNS = ("letters", "when", "level", "versus")
_NOT_NUMBERS = frozenset({*_TEXT_COLUMNS, *glossary.BOOLEANS})


class _FlatTable(NamedTuple):
    """A table of results as equally long arrays, with a row for each group and item."""

    index_levels: _Columns
    columns: _Columns


def from_rows(rows: RowStream, index: pd.Index[Any] | None) -> pd.DataFrame:
    """Collect the results that have a row for each row of the input."""
    values = np.empty((len(rows.fields), rows.size))
    start = 0
    for batch_columns in rows.map(lambda batch: batch.columns):
        end = start + len(batch_columns["line"])
        for position, name in enumerate(rows.fields):
            values[position, start:end] = batch_columns[name]
        start = end

    frame = pd.DataFrame(values.T, index=index, columns=list(rows.fields), copy=False)
    for name in glossary.BOOLEANS.intersection(rows.fields):
        frame[name] = frame[name].astype("boolean")
    return frame


def from_report(report: Report, table_name: str, index_columns: Sequence[str]) -> pd.DataFrame:
    """Stack one table, such as the coefficients, of all the fits in a report.

    The levels of the index are the formula's number if there are several, the `by` columns, the
    `at` columns, and last the `index_columns` of the table.
    """
    tables = []
    for number, results in enumerate(report.models):
        if table_name in results.tables:
            formula_number = number if len(report.models) > 1 else None
            table = results.tables[table_name]
            tables.append(_flatten(results, table, index_columns, formula_number))

    index_levels = _concatenate([table.index_levels for table in tables])
    if not index_levels:
        index_levels = {name: np.zeros(0, object) for name in index_columns}
    columns = _concatenate([table.columns for table in tables])
    return from_columns(index_levels, columns)


def from_columns(
    index_levels: Mapping[str, Collection[Any]], columns: Mapping[str, Any]
) -> pd.DataFrame:
    """Build a frame from the levels of its index and its columns, which are equally long."""
    names = list(index_levels)
    labels = [list(level) for level in index_levels.values()]
    index: pd.Index[Any]
    if len(names) == 1:
        index = pd.Index(labels[0], name=names[0])
    else:
        index = pd.MultiIndex.from_arrays(labels, names=names)
    if columns and _NOT_NUMBERS.isdisjoint(columns):
        # pandas builds a frame several times faster from one matrix than from its columns.
        matrix = _as_numbers(list(columns.values()))
        return pd.DataFrame(matrix.T, index, _column_index(*columns).copy(), copy=False)
    typed_columns = {name: _typed(name, values) for name, values in columns.items()}
    return pd.DataFrame(typed_columns, index=index)


@lru_cache
def _column_index(*names: str) -> pd.Index[str]:
    return pd.Index(names)


def for_caller(frame: pd.DataFrame, from_polars: bool) -> pd.DataFrame:
    """Repeat the index as the first columns if the data came from polars, which has no index.

    The index stays for `.loc`. Its levels are renamed, or `reset_index` and `groupby` would find
    each name twice and fail.
    """
    if not from_polars:
        return frame
    labels = frame.index.to_frame()
    names = rename_clashing_columns(list(labels.columns), list(frame.columns))
    labelled = frame.copy()
    for position, (name, level) in enumerate(zip(names, labels.columns, strict=True)):
        labelled.insert(position, name, labels[level].array)
    labelled.index = frame.index.set_names([f"index_{name}" for name in names])
    return labelled


def covariance_matrix(fit: Fit, index: pd.Index[Any]) -> pd.DataFrame:
    """Stack the groups' covariance matrices of the coefficients. A dropped term has NaN."""
    root = fit.covariance.roots()[0]
    reported = fit.estimates.reported
    # The shape is (groups, columns, columns), and each matrix is R R' for its root R.
    matrices = np.where(outer(reported, reported), root @ root.swapaxes(1, 2), np.nan)

    has_coefficient = fit.design.active & ~fit.failures.failed[:, None]  # (groups, columns)
    used_columns = np.flatnonzero(has_coefficient.any(axis=0))
    terms = pd.Index([fit.design.coding.names[column] for column in used_columns], name="term")
    return pd.DataFrame(matrices[has_coefficient][:, used_columns], index=index, columns=terms)


def _flatten(
    results: Results, table: ResultTable, index_columns: Sequence[str], formula_number: int | None
) -> _FlatTable:
    """Lay out one formula's table with a row for each item of each group that was fitted."""
    groups, items = np.nonzero(table.present & ~results.failed[:, None])
    columns = {}
    for name, values in table.columns.items():
        if isinstance(values, np.ndarray):
            columns[name] = values[groups, items]
        else:
            columns[name] = _object_array(values)[items]

    # These levels are named after columns of the input: those of `by`, and then those of `at`.
    input_levels = {name: _object_array(labels)[groups] for name, labels in results.groups.items()}
    scenarios = list(columns.pop("at", ()))
    for name, values in scenario_columns(scenarios).items():
        input_levels[name] = _object_array(values)

    index_levels = {}
    if formula_number is not None:
        index_levels["model"] = np.full(len(groups), formula_number, object)
    distinct_names = rename_clashing_columns(list(input_levels), [*index_levels, *index_columns])
    index_levels.update(zip(distinct_names, input_levels.values(), strict=True))
    for name in index_columns:
        index_levels[name] = columns.pop(name)
    return _FlatTable(index_levels, columns)


def _concatenate(tables: Sequence[_Columns]) -> _Columns:
    """Put tables one below the other. A column that a table lacks is filled with None."""
    if len(tables) == 1:
        return tables[0]
    lengths = [max(map(len, table.values()), default=0) for table in tables]
    columns = {}
    for name in _all_keys(tables):
        parts = [
            table.get(name, np.full(length, None))
            for table, length in zip(tables, lengths, strict=True)
        ]
        columns[name] = np.concatenate(parts)
    return columns


def _all_keys(mappings: Collection[Mapping[str, Any]]) -> list[str]:
    """Return the keys of all the mappings, in the order of their first appearance."""
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def _object_array(values: Sequence[Any]) -> NDArray[np.object_]:
    """Make a one-dimensional array, even of values that are sequences themselves."""
    return np.fromiter(values, object, len(values))


def _typed(name: str, values: NDArray[Any]) -> NDArray[Any]:
    """Give a column the dtype that its name calls for."""
    if name in _TEXT_COLUMNS:
        return np.array(values, object)
    if name in glossary.BOOLEANS:
        return np.array(values, bool)
    return _as_numbers(values)


def _as_numbers(values: ArrayLike) -> NDArray[Any]:
    """Convert values to floats. An infinite number becomes NaN."""
    numbers = np.array(values, float)
    return np.where(np.isfinite(numbers), numbers + 0, np.nan)  # Adding zero turns -0.0 into 0.0.
