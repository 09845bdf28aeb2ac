"""Results as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from regcli.results import glossary
from regcli.results.records import RowStream


def index_of(data: Any) -> pd.Index[Any] | None:
    return data.index if isinstance(data, pd.DataFrame) else None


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


def by_term(
    rows: Sequence[tuple[dict[str, str], dict[str, Any]]], by: Sequence[str], columns: list[str]
) -> pd.DataFrame:
    keys = pd.DataFrame(
        [(*group.values(), row["term"]) for group, row in rows], columns=[*by, "term"]
    )
    index = pd.MultiIndex.from_frame(keys) if by else pd.Index(keys["term"])
    return pd.DataFrame([row for _, row in rows], index, columns, np.float64)
