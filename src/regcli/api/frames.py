"""Results as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regcli import glossary
from regcli.models.estimator import Fit
from regcli.numeric.arrays import outer
from regcli.results import Report, Results, ResultTable, RowStream, kept_apart

Columns = dict[str, NDArray[Any]]


def by_row(rows: RowStream, index: pd.Index[Any] | None) -> pd.DataFrame:
    values, start = np.empty((len(rows.fields), rows.size)), 0
    for columns in rows.map(lambda batch: batch.columns):
        end = start + len(columns["line"])
        for row, name in zip(values, rows.fields, strict=True):
            row[start:end] = columns[name]
        start = end
    frame = pd.DataFrame(values.T, index, list(rows.fields), copy=False)
    for name in glossary.BOOLEANS.intersection(rows.fields):
        frame[name] = frame[name].astype("boolean")
    return frame


def of_table(report: Report, name: str, index: Sequence[str]) -> pd.DataFrame:
    """One table of all fits. Its index begins with any formula and group, and has any `at`."""
    parts = [
        _columns(model, model.tables[name], index, number if len(report.models) > 1 else None)
        for number, model in enumerate(report.models)
        if name in model.tables
    ]
    keys, figures = (_joined([part[side] for part in parts]) for side in range(2))
    return of_columns(keys or {own: np.zeros(0, object) for own in index}, figures)


def of_columns(keys: Mapping[str, Collection[Any]], figures: Mapping[str, Any]) -> pd.DataFrame:
    (name, first), *more = keys.items()
    index: pd.Index[Any] = (
        pd.MultiIndex.from_arrays(list(map(list, keys.values())), names=list(keys))
        if more
        else pd.Index(list(first), name=name)
    )
    return pd.DataFrame({name: _typed(name, own) for name, own in figures.items()}, index)


def _columns(
    model: Results, table: ResultTable, index: Sequence[str], number: int | None
) -> tuple[Columns, Columns]:
    """Those of the index, and the others."""
    group, item = np.nonzero(table.present & ~model.failed[:, None])
    figures = {
        name: own[group, item] if isinstance(own, np.ndarray) else _objects(own)[item]
        for name, own in table.columns.items()
    }
    theirs = {name: _objects(labels)[group] for name, labels in model.groups.items()}
    settings = figures.pop("at", ())
    for name in dict.fromkeys(name for setting in settings for name in setting):
        theirs[name] = _objects([setting.get(name) for setting in settings])
    first = {} if number is None else {"model": np.full(len(group), number, object)}
    theirs = dict(zip(kept_apart(list(theirs), [*first, *index]), theirs.values(), strict=True))
    return first | theirs | {name: figures.pop(name) for name in index}, figures


def _joined(parts: Sequence[Columns]) -> Columns:
    """One below the other. Where a part lacks a column, that is empty."""
    if len(parts) == 1:
        return parts[0]
    sizes = [max(map(len, part.values()), default=0) for part in parts]
    return {
        name: np.concatenate([p.get(name, [None] * n) for p, n in zip(parts, sizes, strict=True)])
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _objects(values: Sequence[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


def _typed(name: str, values: NDArray[Any]) -> NDArray[Any]:
    if name in ("when", "level", "versus"):
        return np.array(values, object)
    if name in glossary.BOOLEANS:
        return np.array(values, bool)
    numbers = np.array(values, float)
    return np.where(np.isfinite(numbers), numbers + 0, np.nan)


def covariances(fit: Fit, index: pd.Index[Any]) -> pd.DataFrame:
    """A dropped term's are empty."""
    root, active = fit.covariance.roots()[0], fit.design.active & ~fit.failures.failed[:, None]
    reported = fit.estimates.reported
    matrices = np.where(outer(reported, reported), root @ root.swapaxes(1, 2), np.nan)
    column_indices = np.flatnonzero(active.any(axis=0))
    names = pd.Index(
        [fit.design.coding.names[column_index] for column_index in column_indices], name="term"
    )
    return pd.DataFrame(matrices[active][:, column_indices], index, names)
