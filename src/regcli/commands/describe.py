"""`describe`: how an input was understood, and what its columns contain.

`describe` gives a record, which is the JSON output. `description_document` turns that record into
a document for people, and `description_rows` into rows for CSV. `description_plot` plots the data.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from regcli import limits
from regcli.design.column_plan import ColumnPlan, column_names
from regcli.errors import DataError, UsageError, join_words, pluralize, quoted, suggestion
from regcli.execute.executor import Executor
from regcli.glossary import SCHEMA
from regcli.hints import Alternatives, Flag, Message, split_lines
from regcli.inference.units import format_in_unit
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import as_correlation, varies
from regcli.options import ReadOptions
from regcli.report.document import Document, Grid, Heading, Paragraph
from regcli.report.sections import note_paragraphs
from regcli.results import Record, json_values
from regcli.rounding import Cell, format_count, rounded, rounded_near_one, trimmed
from regcli.sources.cells import dates
from regcli.sources.header import Header
from regcli.sources.opening import Inputs
from regcli.sources.table import Block, Table

if TYPE_CHECKING:
    from regcli.report.plots.scatter_matrix import ScatterMatrix

_MOST_LEVELS_RECORDED = 100
_MOST_LEVELS_SHOWN = 12
_WIDEST_MATRIX_SHOWN = 30
_COLUMNS_PER_SET = 50  # when there are too many columns to pair each with every other

_WHERE_TO_NAME_COLUMNS = Alternatives("after the name of the file", "with columns=")
_STATISTICS = ("count", "missing", "mean", "sd", "min", "max")
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


class Described(NamedTuple):
    """The description of an input, and the columns that were read for it."""

    record: Record
    table: Table
    level_counts: dict[str, Ints]  # for each categorical column, the number of rows with each code


@np.errstate(all="ignore")
def describe(
    data: Collection[Any], columns: Sequence[str], reading: ReadOptions, executor: Executor
) -> Described:
    """Read an input, and summarise the named columns, or all columns if none is named."""
    chosen = list(dict.fromkeys(column_names(columns)))
    with Inputs(data, chosen, reading, False) as inputs:
        origin = inputs.first
        header = origin.header
        repeated = [] if chosen else header.duplicate_names()
        names = chosen or [name for name in header.names if name and name not in repeated]
        plan = ColumnPlan.verbatim(names, header)
        plan.require_available()
        if len(names) > limits.DESIGN_COLUMNS:
            message = (
                f"The data has {len(names):,} columns, but at most {limits.DESIGN_COLUMNS:,} can "
                "be described at once."
            )
            raise DataError(
                message, hint=Message("Name the columns to describe {}.", _WHERE_TO_NAME_COLUMNS)
            )
        table = plan.read(inputs, executor, may_be_text=names, every=not chosen, lenient=True)

    summary = _summarise(table, names)
    all_pairs = summary.all_pairs
    record = {
        "schema": SCHEMA,
        "file": header.file,
        **origin.facts,
        "rows": table.n_rows,
        "columns": [_column_record(table, name) | summary.statistics[name] for name in names],
        "correlation": _matrix(all_pairs.names, all_pairs.correlation()) if all_pairs else {},
        "covariance": _matrix(all_pairs.names, all_pairs.covariance()) if all_pairs else {},
        "notes": _notes(table, header, repeated, has_matrices=all_pairs is not None),
    }
    return Described(record, table, summary.level_counts)


# The pass over the data


class _BlockMoments(NamedTuple):
    """One block's moments. Entry (i, j) is about column i, over the rows that have column j too."""

    rows: Floats  # the number of such rows
    mean: Floats
    squares: Floats  # the sum of squares about the mean
    products: Floats  # the sum of the products of columns i and j, each about its mean
    minimum: Floats  # of each column
    maximum: Floats


class _PairwiseMoments:
    """Totals the moments of numeric columns, over the rows that are complete for each pair."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        shape = (len(names), len(names))
        self.count = np.zeros(shape)
        self._mean = np.zeros(shape)
        self._squares = np.zeros(shape)
        self._products = np.zeros(shape)
        self.minimum = np.full(len(names), np.nan)
        self.maximum = np.full(len(names), np.nan)

    def add(self, block: _BlockMoments) -> None:
        """Add a block by the update of Chan, Golub and LeVeque.

        For the squares that is S = S₁ + S₂ + (m₂ - m₁)² n₁ n₂ / (n₁ + n₂).
        """
        total = self.count + block.rows
        share = block.rows / np.maximum(total, 1)
        step = block.mean - self._mean
        self._squares += block.squares + step * step * self.count * share
        self._products += block.products + step * step.T * self.count * share
        self._mean += step * share
        self.count = total
        self.minimum = np.fmin(self.minimum, block.minimum)
        self.maximum = np.fmax(self.maximum, block.maximum)

    def means(self) -> Floats:
        return np.where(np.diagonal(self.count) > 0, np.diagonal(self._mean), np.nan)

    def covariance(self) -> Floats:
        """Return the sample covariances. Those of a constant column are exactly zero."""
        is_varying = self.minimum != self.maximum
        products = self._products * np.outer(is_varying, is_varying)
        return np.where(self.count > 1, products / (self.count - 1), np.nan)

    def correlation(self) -> Floats:
        """Return the correlations, with NaN where a column is constant to within rounding."""
        norms = np.sqrt(self._squares)
        norms[~varies(norms, self._mean * np.sqrt(self.count))] = np.nan
        correlation = as_correlation(self._products / norms / norms.T)
        np.fill_diagonal(correlation, np.diagonal(norms) / np.diagonal(norms))  # 1, or NaN
        return correlation


class _Summary(NamedTuple):
    """The statistics that one pass computes for some columns."""

    statistics: dict[str, Record]  # by column
    all_pairs: _PairwiseMoments | None  # None if there are too many numeric columns
    level_counts: dict[str, Ints]


def _summarise(table: Table, names: Sequence[str]) -> _Summary:
    """Compute the statistics of some columns, in one pass."""
    kinds = {name: table.columns[name].kind for name in names}
    numeric = [name for name in names if kinds[name] not in ("text", "mixed")]
    categorical = [name for name in names if kinds[name] in ("text", "labelled")]

    # Columns that are too many for one matrix are summed in small sets, for their own statistics.
    fits_one_matrix = len(numeric) <= limits.CORRELATED_COLUMNS
    if fits_one_matrix:
        column_sets = [numeric]
    else:
        starts = range(0, len(numeric), _COLUMNS_PER_SET)
        column_sets = [numeric[start : start + _COLUMNS_PER_SET] for start in starts]

    moments = [_PairwiseMoments(column_set) for column_set in column_sets]
    # The last entry of the counts takes the code -1, for a missing value.
    level_counts = {name: np.zeros(len(table.levels[name]) + 1, np.int64) for name in categorical}
    measure = partial(_measure_block, column_sets, categorical)
    for block_moments, block_counts in table.map(measure, "Describing"):
        for totals, part in zip(moments, block_moments, strict=True):
            totals.add(part)
        for name, (codes, counts) in block_counts.items():
            level_counts[name][codes] += counts

    statistics: dict[str, Record] = {name: {} for name in names}
    for totals in moments:
        statistics |= _numeric_statistics(table, totals)
    for name in categorical:
        statistics[name] |= _level_statistics(table, name, level_counts[name])
    counts_by_code = {name: counts[:-1] for name, counts in level_counts.items()}
    return _Summary(statistics, moments[0] if fits_one_matrix else None, counts_by_code)


def _measure_block(
    column_sets: Sequence[Sequence[str]], categorical: Sequence[str], block: Block
) -> tuple[list[_BlockMoments], dict[str, tuple[Ints, Ints]]]:
    """Return the moments of each set of columns, and each categorical column's codes and counts."""
    moments = [_measure_moments(names, block) for names in column_sets]
    counts = {name: np.unique(block.codes(name), return_counts=True) for name in categorical}
    return moments, counts


def _measure_moments(names: Sequence[str], block: Block) -> _BlockMoments:
    values = np.array([block.values(name) for name in names]).reshape(len(names), block.size)
    minimum = np.fmin.reduce(values, axis=1)
    maximum = np.fmax.reduce(values, axis=1)
    is_missing = np.isnan(values)
    # If nothing is missing, one row of ones serves for all columns.
    present = (~is_missing).astype(np.float64) if is_missing.any() else np.ones((1, block.size))

    # Centre each column, so that the sums of squares lose no digits. A missing value adds nothing.
    values[is_missing] = 0
    centres = (values.sum(axis=1) / np.maximum(present.sum(axis=1), 1))[:, None]
    values -= centres
    values[is_missing] = 0

    shape = (len(names), len(names))
    rows = np.broadcast_to(present @ present.T, shape)
    sums = np.broadcast_to(values @ present.T, shape)
    centred_mean = sums / np.maximum(rows, 1)
    return _BlockMoments(
        rows=rows,
        mean=centred_mean + centres,
        squares=np.maximum((values * values) @ present.T - sums * centred_mean, 0),
        products=values @ values.T - sums * centred_mean.T,
        minimum=minimum,
        maximum=maximum,
    )


# The record


def _column_record(table: Table, name: str) -> Record:
    """Return how a column was read, with an empty entry for each statistic."""
    column = table.columns[name]
    record: Record = {"name": name, "kind": column.kind}
    record |= dict.fromkeys(_STATISTICS)
    if column.decimal == ",":
        record["decimal"] = ","
    if column.unit:
        record["unit"] = column.unit
    if column.date_format:
        record["date_format"] = column.date_format
    if column.problem:
        record["problem"] = column.problem
    return record


def _numeric_statistics(table: Table, moments: _PairwiseMoments) -> dict[str, Record]:
    count = np.diagonal(moments.count)
    arrays = {
        "count": count,
        "missing": table.n_rows - count,
        "mean": moments.means(),
        "sd": np.sqrt(np.diagonal(moments.covariance())),
        "min": moments.minimum,
        "max": moments.maximum,
    }
    by_statistic = {key: json_values(key, values) for key, values in arrays.items()}

    records = {}
    for index, name in enumerate(moments.names):
        record = {key: values[index] for key, values in by_statistic.items()}
        records[name] = record
        if not record["count"]:
            continue
        extremes = [record["min"], record["max"]]
        if None in extremes:
            record["problem"] = Message(
                "Some values are infinite. To fit a model, exclude their rows with {}.",
                Flag("--where"),
            )
        seconds_per_unit = dates.UNIT_SECONDS.get(table.columns[name].kind)
        if seconds_per_unit:
            record["first"], record["last"] = dates.format_iso(
                np.array(extremes) * seconds_per_unit
            )
    return records


def _level_statistics(table: Table, name: str, counts: Ints) -> Record:
    """Return the counts of the commonest levels, in level order. `counts[-1]` are missing."""
    used = np.flatnonzero(counts[:-1])
    by_frequency = used[np.argsort(-counts[used], kind="stable")]
    recorded = np.sort(by_frequency[:_MOST_LEVELS_RECORDED])
    levels = zip(table.levels[name].labels(recorded), counts[recorded].tolist(), strict=True)
    return {
        "count": int(counts[:-1].sum()),
        "missing": int(counts[-1]),
        "distinct": len(used),
        "levels": [{"label": label, "count": count} for label, count in levels],
    }


def _matrix(names: Sequence[str], values: Floats) -> Record:
    """Return a square array as nested dictionaries, by row and then by column."""
    matrix = {}
    for name, row in zip(names, values, strict=True):
        matrix[name] = dict(zip(names, json_values("", row), strict=True))
    return matrix


def _notes(
    table: Table, header: Header, repeated: Sequence[str], has_matrices: bool
) -> list[Record]:
    notes = list(table.notes)
    for name in repeated:
        message = f"Several columns are named {quoted(name)}, so they are not described."
        notes.append(("repeated-name", message))
    if header.looks_like_data:
        template = "The first row looks like data. If the file has no header, add: {}"
        message = Message(template, Flag("--no-header"))
        notes.append(("no-header", message))
    if not has_matrices:
        message = Message(
            "Correlations are not computed for more than {:,} numeric columns. "
            "Name the columns that you need {}.",
            limits.CORRELATED_COLUMNS,
            _WHERE_TO_NAME_COLUMNS,
        )
        notes.append(("no-matrices", message))
    return [{"code": code, "message": message} for code, message in notes]


# The plot


@np.errstate(all="ignore")
def description_plot(described: Described, names: Sequence[str] = ()) -> "ScatterMatrix":
    """Collect the scatterplot matrix and box plots of some described columns, or of them all."""
    from regcli.report.plots.scatter_matrix import scatter_matrix

    numeric = []
    level_counts = {}
    left_out: dict[str, list[str]] = {}
    for column in _named_columns(described.record, names):
        name = column["name"]
        if reason := _why_not_plotted(column):
            left_out.setdefault(reason, []).append(name)
        elif "levels" in column:
            level_counts[name] = described.level_counts[name]
        else:
            numeric.append(name)

    remarks = [
        f"The plot leaves out columns with {reason}: {join_words(columns)}."
        for reason, columns in left_out.items()
    ]
    if not numeric:
        raise DataError(" ".join(["The plot needs at least one numeric column.", *remarks]))
    n_columns = len(numeric) + len(level_counts)
    if n_columns > limits.PLOTTED_COLUMNS:
        raise UsageError(
            f"There are {n_columns:,} columns to plot, but the limit is {limits.PLOTTED_COLUMNS}.",
            hint=Message("Name the columns that you need {}.", _WHERE_TO_NAME_COLUMNS),
        )
    return scatter_matrix(described.table, numeric, level_counts, remarks)


def _named_columns(record: Record, names: Sequence[str]) -> list[Record]:
    by_name = {column["name"]: column for column in record["columns"]}
    chosen = list(dict.fromkeys(column_names(names))) or list(by_name)
    for name in chosen:
        if name not in by_name:
            message = f"The description has no column {quoted(name)}."
            raise UsageError(message, hint=suggestion(name, list(by_name), "columns"))
    return [by_name[name] for name in chosen]


def _why_not_plotted(column: Record) -> str | None:
    if column["kind"] == "mixed":
        return "values that cannot be read"
    if not column["count"]:
        return "no values"
    if column.get("distinct", 0) > limits.PLOTTED_LEVELS:
        return f"more than {limits.PLOTTED_LEVELS} levels"
    return None


# The output


def description_rows(record: Record) -> list[Record]:
    """Return a flat row for each column, with its row of each matrix."""
    rows = []
    for column in record["columns"]:
        row = {key: column.get(key) for key in ("name", "kind", *_STATISTICS)}
        row["distinct"] = column.get("distinct")
        row["problem"] = column.get("problem")
        levels = column.get("levels", [])
        row["levels"] = "; ".join(f"{level['label']} ({level['count']})" for level in levels)
        for matrix in ("correlation", "covariance"):
            entries = record[matrix].get(column["name"], {})
            for other in record[matrix]:
                row[f"{matrix}[{other}]"] = entries.get(other)
        rows.append(row)
    return rows


def description_document(record: Record, digits: int) -> Document:
    """Return the description as a document, with numbers rounded to some significant digits."""
    columns = record["columns"]
    header = ["Column", "Type", "Count", "Missing", "Mean", "SD", "Min", "Max"]
    document: Document = [
        Heading(record["file"], main=True),
        Paragraph(_layout_summary(record), "aside", joined=True),
        Grid(header, [_table_row(column, digits) for column in columns], 2),
    ]
    details = [paragraph for column in columns for paragraph in _detail_paragraphs(column)]
    document += details[:1]
    document += [paragraph._replace(joined=True) for paragraph in details[1:]]
    document += note_paragraphs(record["notes"])
    return document + _matrix_grids(record, digits)


def _layout_summary(record: Record) -> str:
    """Return a line such as `80 rows, separated by commas, with the header on line 2`."""
    parts = [pluralize(record["rows"], "row")]
    if "separator" in record:
        separator = record["separator"]
        parts.append(f"separated by {_SEPARATOR_NAMES.get(separator, quoted(separator))}")
    elif "sheet" in record:
        parts.append(f"from the sheet {quoted(record['sheet'])}")
    elif record["format"] != "table":  # A table in memory has no format to report.
        parts.append(f"in {record['format']} format")
    if "header_line" in record:
        line_or_row = "row" if "sheet" in record else "line"
        parts.append(f"with the header on {line_or_row} {record['header_line']}")
    return ", ".join(parts)


def _table_row(column: Record, digits: int) -> list[Cell]:
    cells: list[Cell] = [column["name"], column["kind"]]
    for key in ("count", "missing"):
        cells.append("" if column[key] is None else format_count(column[key]))
    if column["kind"] in ("number", "boolean") and column["count"]:
        cells += [rounded(column[key], digits) for key in ("mean", "sd")]
        cells += [trimmed(column[key], digits + 2) for key in ("min", "max")]
    else:
        cells += ["", "", "", ""]
    return cells


def _detail_paragraphs(column: Record) -> list[Paragraph]:
    """Return what the table has no room for: a column's problems, unit, dates and levels."""
    label = f"{column['name']}:"
    problems = split_lines(column["problem"]) if "problem" in column else []
    facts = []
    if "unit" in column and "first" not in column:
        facts.append(f"The unit is {column['unit']}.")
    if "decimal" in column:
        facts.append("The decimal separator is a comma.")
    if "first" in column:
        facts.append(_date_summary(column))
    if "levels" in column:
        facts.append(_level_summary(column))
    paragraphs = [Paragraph(problem, "bad", label) for problem in problems]
    return paragraphs + [Paragraph(fact, "plain", label) for fact in facts]


def _date_summary(column: Record) -> str:
    date_format = column["date_format"].replace("ISO8601", "ISO 8601")
    mean = format_in_unit(column["mean"], column["unit"], 0)
    return (
        f"The values run from {column['first']} to {column['last']}, and their mean is {mean}. "
        f"They were read in the format {date_format}."
    )


def _level_summary(column: Record) -> str:
    """List the levels with their counts, or the commonest ones if there are many."""
    levels = column["levels"]
    if len(levels) > _MOST_LEVELS_SHOWN:
        levels = sorted(levels, key=lambda level: -level["count"])[:_MOST_LEVELS_SHOWN]
    listed = ", ".join(f"{level['label']}\u00a0({level['count']:,})" for level in levels)
    n_unlisted = column["distinct"] - len(levels)
    if n_unlisted:
        listed += f" and {n_unlisted:,} more"
    return f"{pluralize(column['distinct'], 'level')}: {listed}"


def _matrix_grids(record: Record, digits: int) -> Document:
    """Return the tables of correlations and covariances, if they are of a useful size."""
    names = list(record["correlation"])
    if len(names) < 2:
        return []
    if len(names) > _WIDEST_MATRIX_SHOWN:
        message = Message(
            "Correlations are not shown for more than {} columns. "
            "Name the columns that you need {}, or use {}.",
            _WIDEST_MATRIX_SHOWN,
            _WHERE_TO_NAME_COLUMNS,
            Flag("--json"),
        )
        return [Paragraph(message, "aside")]

    grids: Document = []
    for key, title, round_value in (
        ("correlation", "Correlation", rounded_near_one),
        ("covariance", "Covariance", rounded),
    ):
        rows = []
        for name in names:
            cells = [round_value(value, digits) for value in record[key][name].values()]
            rows.append([name, *cells])
        grids.append(Grid([title, *names], rows))
    return grids
