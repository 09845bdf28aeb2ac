"""`describe`: how a file was understood, and what its columns hold."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from regcli import limits
from regcli.accumulate.pairwise import Pairwise
from regcli.errors import DataError, quoted
from regcli.estimate.required_columns import column_names
from regcli.execute.executor import Executor
from regcli.numeric.arrays import Floats, Ints
from regcli.options import ReadOptions
from regcli.results.glossary import SCHEMA
from regcli.results.records import Record, plain
from regcli.sources.cells import dates
from regcli.sources.opening import Inputs
from regcli.sources.reading import Wanted, read_table
from regcli.sources.table import Block, Table

_MOST_LEVELS = 100
_SET_SIZE = 50


@np.errstate(all="ignore")
def describe(
    data: Collection[Any], columns: Sequence[str], reading: ReadOptions, executor: Executor
) -> Record:
    chosen = list(dict.fromkeys(column_names(columns)))
    with Inputs(data, chosen, reading, False) as inputs:
        origin, header = inputs.first, inputs.first.header
        repeated = [] if chosen else header.repeated()
        names = chosen or [name for name in header.names if name and name not in repeated]
        for name in names:
            header.position(name)
        if len(names) > limits.DESIGN_COLUMNS:
            message = f"there are {len(names):,} columns; the limit is {limits.DESIGN_COLUMNS:,}"
            raise DataError(message, hint="Name the columns to describe after the file.")
        table = read_table(
            inputs, Wanted(names, predictors=names, every=not chosen, lenient=True), executor
        )

    kinds = {name: table.columns[name].kind for name in names}
    numeric = [name for name, kind in kinds.items() if kind not in ("text", "mixed")]
    labelled = [name for name, kind in kinds.items() if kind in ("text", "labelled")]
    # Too many columns for their matrices are summed in small sets, for their own figures alone.
    paired = len(numeric) <= limits.DESCRIBED_PAIRS
    step = max(len(numeric), 1) if paired else _SET_SIZE
    sets = [numeric[start : start + step] for start in range(0, len(numeric) or 1, step)]
    sums = list(map(Pairwise, sets))
    counts = [np.zeros(len(table.levels[name]) + 1, np.int64) for name in labelled]
    measure = partial(_measure, [own.measure for own in sums], labelled)
    for parts, codes in table.map(measure, "Describing"):
        for own_sums, part in zip(sums, parts, strict=True):
            own_sums.add(part)
        for total, own in zip(counts, codes, strict=True):
            np.add.at(total, *own)
    records = [record for pair in zip(sets, sums, strict=True) for record in _numeric(table, *pair)]
    figures = dict(zip(numeric, records, strict=True))
    for name, by_level in zip(labelled, counts, strict=True):
        figures[name] = figures.get(name, {}) | _levels(table, name, by_level)
    notes = [{"code": code, "message": message} for code, message in table.notes]
    notes += [
        {
            "code": "repeated-name",
            "message": f"Several columns are named {quoted(name)}; they are left out.",
        }
        for name in repeated
    ]
    if header.looks_like_data:
        message = "The first row looks like data. If it is, add: --no-header"
        notes.append({"code": "no-header", "message": message})
    if not paired:
        message = (
            f"Correlations are left out above {limits.DESCRIBED_PAIRS:,} numeric columns. "
            "Name some after the file."
        )
        notes.append({"code": "no-matrices", "message": message})
    return {
        "schema": SCHEMA,
        "file": header.file,
        **origin.facts,
        "rows": table.rows,
        "columns": [_column(table, name) | figures.get(name, {}) for name in names],
        "correlation": _matrix(numeric, sums[0].correlation()) if paired else {},
        "covariance": _matrix(numeric, sums[0].covariance()) if paired else {},
        "notes": notes,
    }


def _measure(
    measures: Sequence[Any], labelled: Sequence[str], block: Block
) -> tuple[list[Any], list[tuple[Ints, Ints]]]:
    counts = [np.unique(block.codes(name), return_counts=True) for name in labelled]
    return [measure(block) for measure in measures], counts


def _column(table: Table, name: str) -> Record:
    column = table.columns[name]
    record: Record = {"name": name, "kind": column.kind}
    record |= dict.fromkeys(("count", "missing", "mean", "sd", "min", "max"))
    details = {
        "decimal": column.decimal == "," and ",",
        "unit": column.unit,
        "date_format": column.date_format,
        "problem": column.problem,
    }
    return record | {key: value for key, value in details.items() if value}


def _numeric(table: Table, names: Sequence[str], sums: Pairwise) -> list[Record]:
    count = np.diagonal(sums.count)
    columns = {"count": count, "missing": table.rows - count, "mean": sums.means()}
    columns |= {"sd": np.sqrt(np.diagonal(sums.covariance())), "min": sums.low, "max": sums.high}
    cells = zip(*(plain(key, values) for key, values in columns.items()), strict=True)
    records = [dict(zip(columns, values, strict=True)) for values in cells]
    for name, record in zip(names, records, strict=True):
        kind = table.columns[name].kind
        if record["count"] and None in (record["min"], record["max"]):
            record["problem"] = "Some values are infinite. A fit must leave them out with --where."
        if record["count"] and (unit := dates.UNIT_SECONDS.get(kind)):
            record["first"], record["last"] = dates.spell(
                np.array([record["min"], record["max"]]) * unit
            )
    return records


def _levels(table: Table, name: str, counts: Ints) -> Record:
    used = np.flatnonzero(counts[:-1])
    shown = np.sort(used[np.argsort(-counts[used], kind="stable")[:_MOST_LEVELS]])
    pairs = zip(table.levels[name].labels(shown), counts[shown].tolist(), strict=True)
    return {
        "count": int(counts[:-1].sum()),
        "missing": int(counts[-1]),
        "distinct": len(used),
        "levels": [{"label": label, "count": count} for label, count in pairs],
    }


def _matrix(names: Sequence[str], values: Floats) -> Record:
    return {
        name: dict(zip(names, plain("", row), strict=True))
        for name, row in zip(names, values, strict=True)
    }
