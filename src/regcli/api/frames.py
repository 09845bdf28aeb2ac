"""Results as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import outer
from regcli.results import glossary
from regcli.results.records import Report, RowStream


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
    rows: list[dict[tuple[bool, str], Any]] = []  # the keys of the index are marked
    for number, model in enumerate(report.models):
        tables = model.tables[name].records(slice(None)) if name in model.tables else []
        for group, records in enumerate(tables):
            whose = ({"model": number} if len(report.models) > 1 else {}) | model.group(group)
            for record in () if model.failed[group] else records:
                keys = [*whose.items(), *record.pop("at", {}).items()]
                keys += [(own, record.pop(own)) for own in index]
                rows.append(
                    {(True, k): v for k, v in keys} | {(False, k): v for k, v in record.items()}
                )
    names = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: not key[0])
    leading, columns = ([name for is_key, name in names if is_key == own] for own in (True, False))
    return of_rows([tuple(map(row.get, names)) for row in rows], leading or list(index), columns)


def of_rows(
    rows: Sequence[tuple[Any, ...]], keys: Sequence[str], columns: Sequence[str]
) -> pd.DataFrame:
    every = list(zip(*rows, strict=True)) or [()] * (len(keys) + len(columns))
    index: pd.Index[Any] = pd.Index(every[0], name=keys[0])
    if len(keys) > 1:
        index = pd.MultiIndex.from_arrays(every[: len(keys)], names=list(keys))
    figures = {
        name: np.array(
            own, object if name == "when" else bool if name in glossary.BOOLEANS else float
        )
        for name, own in zip(columns, every[len(keys) :], strict=True)
    }
    return pd.DataFrame(figures, index)


def covariances(fit: Fit, index: pd.Index[Any]) -> pd.DataFrame:
    """A dropped term's are empty."""
    root, active = fit.covariance.roots()[0], fit.design.active & ~fit.failures.failed[:, None]
    reported = fit.estimates.reported
    matrices = np.where(outer(reported, reported), root @ root.swapaxes(1, 2), np.nan)
    slots = np.flatnonzero(active.any(axis=0))
    names = pd.Index([fit.design.coding.names[slot] for slot in slots], name="term")
    return pd.DataFrame(matrices[active][:, slots], index, names)
