"""`describe`: how a file was understood, and what its columns hold."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli import limits
from regcli.design.column_plan import ColumnPlan, column_names
from regcli.errors import DataError, pluralize, quoted
from regcli.execute.executor import Executor
from regcli.glossary import SCHEMA
from regcli.inference.units import place_in
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import as_correlation, varies
from regcli.options import ReadOptions
from regcli.report.document import Document, Grid, Heading, Paragraph
from regcli.report.sections import note_paragraphs
from regcli.results import Record, plain
from regcli.rounding import Cell, format_count, rounded, rounded_share, trimmed
from regcli.sources.cells import dates
from regcli.sources.opening import Inputs
from regcli.sources.table import Block, Table

_MOST_LEVELS = 100
_SET_SIZE = 50

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_LEVELS_SHOWN, _WIDEST_MATRIX = 12, 30
_FIGURES = ("name", "kind", "count", "missing", "mean", "sd", "min", "max", "distinct")


class _Part(NamedTuple):
    """Entry (i, j) is of column i, over the rows that have column j too."""

    rows: Floats
    mean: Floats
    squares: Floats
    products: Floats
    low: Floats
    high: Floats


class Pairwise:
    def __init__(self, names: Sequence[str]) -> None:
        self.measure = partial(_measure_pairs, names)
        self.count, self._mean, self._squares, self._products = np.zeros(
            (4, len(names), len(names))
        )
        self.low, self.high = np.full((2, len(names)), np.nan)

    def add(self, part: _Part) -> None:
        """Chan, Golub and LeVeque's update."""
        total = self.count + part.rows
        share, step = part.rows / np.maximum(total, 1), part.mean - self._mean
        self._squares += part.squares + step * step * self.count * share
        self._products += part.products + step * step.T * self.count * share
        self._mean += step * share
        self.count, self.low, self.high = (
            total,
            np.fmin(self.low, part.low),
            np.fmax(self.high, part.high),
        )

    def means(self) -> Floats:
        return np.where(np.diagonal(self.count) > 0, np.diagonal(self._mean), np.nan)

    def covariance(self) -> Floats:
        moves = self.low != self.high
        return np.where(
            self.count > 1, self._products * np.outer(moves, moves) / (self.count - 1), np.nan
        )

    def correlation(self) -> Floats:
        spread = np.sqrt(self._squares)
        spread[~varies(spread, self._mean * np.sqrt(self.count))] = np.nan
        correlation = as_correlation(self._products / spread / spread.T)
        np.fill_diagonal(correlation, np.diagonal(spread) / np.diagonal(spread))
        return correlation


def _measure_pairs(names: Sequence[str], block: Block) -> _Part:
    values = np.array([block.values(name) for name in names]).reshape(len(names), block.size)
    low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
    gaps = np.isnan(values)
    present = (~gaps).astype(np.float64) if gaps.any() else np.ones((1, block.size))
    values[gaps] = 0
    shift = (values.sum(axis=1) / np.maximum(present.sum(axis=1), 1))[:, None]
    values -= shift
    values[gaps] = 0
    square = (len(names), len(names))
    count = np.broadcast_to(present @ present.T, square)
    sums = np.broadcast_to(values @ present.T, square)
    mean = sums / np.maximum(count, 1)
    squares = np.maximum((values * values) @ present.T - sums * mean, 0)
    return _Part(count, mean + shift, squares, values @ values.T - sums * mean.T, low, high)


@np.errstate(all="ignore")
def describe(
    data: Collection[Any], columns: Sequence[str], reading: ReadOptions, executor: Executor
) -> Record:
    chosen = list(dict.fromkeys(column_names(columns)))
    with Inputs(data, chosen, reading, False) as inputs:
        origin, header = inputs.first, inputs.first.header
        repeated = [] if chosen else header.repeated()
        names = chosen or [name for name in header.names if name and name not in repeated]
        plan = ColumnPlan.verbatim(names, header)
        plan.require_available()
        if len(names) > limits.DESIGN_COLUMNS:
            message = f"there are {len(names):,} columns; the limit is {limits.DESIGN_COLUMNS:,}"
            raise DataError(message, hint="Name the columns to describe after the file.")
        table = plan.read(inputs, executor, may_be_text=names, every=not chosen, lenient=True)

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


def description_document(record: Record, digits: int) -> Document:
    columns = record["columns"]
    header = ["Column", "Kind", "Count", "Gaps", "Mean", "SD", "Min", "Max"]
    document: Document = [
        Heading(record["file"], main=True),
        Paragraph(_understanding(record), "aside", joined=True),
        Grid(header, [_row(column, digits) for column in columns], 2),
    ]
    details = [
        Paragraph(text, role, f"{column['name']}:")
        for column in columns
        for role, text in _details(column)
    ]
    document += [paragraph._replace(joined=n > 0) for n, paragraph in enumerate(details)]
    document += note_paragraphs(record["notes"])
    names = list(record["correlation"])
    if len(names) < 2:
        return document
    if len(names) > _WIDEST_MATRIX:
        message = (
            "For the correlations of so many columns, name some after the file, or use --json."
        )
        return [*document, Paragraph(message, "aside")]
    for key, title, spell in (
        ("correlation", "Correlation", rounded_share),
        ("covariance", "Covariance", rounded),
    ):
        rows = [
            [name, *(spell(value, digits) for value in record[key][name].values())]
            for name in names
        ]
        document.append(Grid([title, *names], rows))
    return document


def description_rows(record: Record) -> list[Record]:
    """A row for each column, with its line of each matrix."""
    return [
        {name: column.get(name) for name in (*_FIGURES, "problem")}
        | {
            "levels": "; ".join(
                f"{level['label']} ({level['count']})" for level in column.get("levels", [])
            )
        }
        | {
            f"{key}[{other}]": record[key].get(column["name"], {}).get(other)
            for key in ("correlation", "covariance")
            for other in record[key]
        }
        for column in record["columns"]
    ]


def _understanding(record: Record) -> str:
    parts = [pluralize(record["rows"], "row")]
    if "separator" in record:
        parts.append(
            f"separated by {_SEPARATORS.get(record['separator'], quoted(record['separator']))}"
        )
    else:
        parts.append(f"sheet {quoted(record['sheet'])}" if "sheet" in record else record["format"])
    if "header_line" in record:
        parts.append(f"header on {'row' if 'sheet' in record else 'line'} {record['header_line']}")
    return "; ".join(parts)


def _row(column: Record, digits: int) -> list[Cell]:
    counts = [
        "" if column[name] is None else format_count(column[name]) for name in ("count", "missing")
    ]
    figures: list[Cell] = ["", "", "", ""]
    if column["kind"] in ("number", "boolean") and column["count"]:
        figures = [rounded(column[name], digits) for name in ("mean", "sd")]
        figures += [trimmed(column[name], digits + 2) for name in ("min", "max")]
    return [column["name"], column["kind"], *counts, *figures]


def _details(column: Record) -> list[tuple[str, str]]:
    details = []
    if "problem" in column:
        details += [("bad", line) for line in column["problem"].split("\n")]
    if "unit" in column and "first" not in column:
        details.append(("plain", f"in {column['unit']}"))
    if "decimal" in column:
        details.append(("plain", "read with decimal commas"))
    if "first" in column:
        spelling = column["date_format"].replace("ISO8601", "ISO 8601")
        span = f"{column['first']} to {column['last']}"
        mean = place_in(column["mean"], column["unit"], 0)
        details.append(("plain", f"{span}, mean {mean}, read as {spelling}"))
    if "levels" in column:
        levels = column["levels"]
        if len(levels) > _LEVELS_SHOWN:
            levels = sorted(levels, key=lambda level: -level["count"])[:_LEVELS_SHOWN]
        named = ", ".join(f"{level['label']}\u00a0({level['count']:,})" for level in levels)
        if rest := column["distinct"] - len(levels):
            named += f" and {rest:,} more"
        details.append(("plain", f"{pluralize(column['distinct'], 'level')}: {named}"))
    return details
