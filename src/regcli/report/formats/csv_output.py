"""CSV output, at full precision.

Cells are converted and joined by Arrow, a column at a time, and the output comes as chunks of
UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe, unless `verbatim`
is set.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regcli.glossary import BOOLEANS, WHOLE_NUMBERS
from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Ints
from regcli.results import (
    Record,
    Report,
    Results,
    ResultTable,
    RowBatch,
    RowStream,
    rename_clashing_columns,
    scenario_columns,
)

# A spreadsheet runs a cell that matches the first pattern, unless the cell is just a number.
_FORMULA = r"^[\t\r]|^\s*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]"
_NUMBER = r"^ *[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *$"
# For each byte, whether a match of _FORMULA can begin with it. 0xEF begins the full-width signs.
_MAY_OPEN_FORMULA = np.isin(np.arange(256), list(b"-+=@ \t\r\n\f\xef"))
_NEEDS_QUOTES = ',"\n\r;\t'
_GROUPS_AT_ONCE = 20_000

_Columns = Mapping[str, Any]  # the columns of a ResultTable


def records_csv(records: Sequence[Record], verbatim: bool) -> Iterator[Any]:
    """Encode a small table that is given as a record for each row."""
    header = list(dict.fromkeys(name for record in records for name in record))
    columns = []
    for name in header:
        values = [record.get(name) for record in records]
        columns.append(_value_cells(values, verbatim))
    yield from header_line(header, verbatim)
    yield csv_lines(columns)


def stream_csv(rows: RowStream, verbatim: bool) -> Iterator[Any]:
    """Encode per-row results. In each row, the results follow the columns of the input."""
    result_names = ["file", "line"] if rows.several_files else ["line"]
    result_names += rows.fields
    input_names = rename_clashing_columns(rows.input_names, result_names)
    yield from header_line([*input_names, *result_names], verbatim)
    yield from rows.map(partial(_encode_batch, rows.several_files, verbatim))


def _encode_batch(several_files: bool, verbatim: bool, batch: RowBatch) -> memoryview:
    columns = [text_cells(cells, verbatim) for cells in batch.cells()]
    if several_files:
        columns += _escape_texts([batch.file], verbatim)
    columns += [numbers_as_text(name, values) for name, values in batch.columns.items()]
    return csv_lines(columns)


def report_csv(report: Report, table_name: str, verbatim: bool) -> Iterator[Any]:
    """Encode one table of all the fits of a report, in long format.

    With several fits, each row begins with its group and its formula.
    """
    models = {
        number: model for number, model in enumerate(report.models, 1) if table_name in model.tables
    }
    if table_name in ("means", "slopes"):
        models = _with_flat_margins(models, table_name)
    first = next(iter(models.values()))
    statistics = _statistics_beside(table_name, report, first)
    several_formulas = len(report.models) > 1

    result_names = ["model", "formula"] if several_formulas else []
    result_names += first.tables[table_name].columns
    result_names += statistics
    if first.groups:
        result_names.append("error")
    group_names = rename_clashing_columns(list(first.groups), result_names)
    yield from header_line([*group_names, *result_names], verbatim)

    for number, model in models.items():
        model_cells = [str(number), model.heading["formula"]] if several_formulas else []
        for start in range(0, len(model.failed), _GROUPS_AT_ONCE):
            groups = slice(start, start + _GROUPS_AT_ONCE)
            rows = _TableRows(model, table_name, groups, verbatim)
            yield rows.encode(model_cells, statistics)


def _statistics_beside(table_name: str, report: Report, first: Results) -> list[str]:
    """Name the statistics of a fit that are repeated in each row of its table."""
    if table_name != "coefficients":
        return []
    statistics = [] if report.is_single else ["nobs", "r_squared", "sigma"]
    if "cv_rmse" in first.statistics:
        statistics += ["cv_rmse", "cv_r_squared"]
    if statistics and "family" in first.heading:
        statistics += ["deviance", "pseudo_r_squared"]
    return statistics


class _TableRows:
    """The CSV rows of one model's table, for a slice of its groups.

    A group that could not be fitted gets one row, which has its error and no results.
    """

    def __init__(self, model: Results, table_name: str, groups: slice, verbatim: bool) -> None:
        self._model = model
        self._table = model.tables[table_name]
        self._groups = groups
        self._verbatim = verbatim

        failed = model.failed[groups]
        present = self._table.present[groups]
        n_table_rows = present.shape[1]
        # An extra position after the rows of the table stands for the row with the error.
        is_written = np.column_stack([present & ~failed[:, None], failed])
        group_indices, positions = np.nonzero(is_written)

        # These arrays have an element for each CSV row.
        self._group_indices = group_indices
        self._row_indices = np.minimum(positions, n_table_rows - 1)
        self._is_error = positions == n_table_rows

    def encode(self, model_cells: Sequence[str], statistics: Sequence[str]) -> memoryview:
        """Encode the rows. `model_cells` identify the formula, and are the same in every row."""
        columns = [
            self._take_text(levels[self._groups], self._group_indices)
            for levels in self._model.groups.values()
        ]
        columns += _escape_texts(model_cells, self._verbatim)
        columns += [self._table_column(name) for name in self._table.columns]
        columns += [self._statistic_column(name) for name in statistics]
        if self._model.groups:
            columns.append(self._error_column())
        return csv_lines(columns)

    def _table_column(self, name: str) -> pa.Array:
        n_rows = len(self._is_error)
        if not self._table.present.size:
            return pa.nulls(n_rows, pa.string())
        column = self._table.columns[name]
        if not isinstance(column, np.ndarray):
            return self._take_text(column, self._row_indices, self._is_error)

        values = column[self._groups][self._group_indices, self._row_indices]
        if values.dtype == object:
            return self._take_text(values, np.arange(n_rows), self._is_error)
        return numbers_as_text(name, np.where(self._is_error, np.nan, values))

    def _statistic_column(self, name: str) -> pa.Array:
        cells = numbers_as_text(name, self._model.statistics[name][self._groups])
        return cells.take(arrow.from_numpy(self._group_indices, self._is_error))

    def _error_column(self) -> pa.Array:
        failed_groups = self._groups.start + np.flatnonzero(self._model.failed[self._groups])
        errors = [self._model.error(group) for group in failed_groups.tolist()]
        # The errors are numbered from 1, and every other row takes the empty text at 0.
        error_numbers = np.cumsum(self._is_error) * self._is_error
        return self._take_text(["", *errors], error_numbers)

    def _take_text(
        self, values: Sequence[Any], indices: Ints, is_empty: Bools | None = None
    ) -> pa.Array:
        """Return `values[indices]` as cells. Each value is escaped only once."""
        cells = _value_cells(values, self._verbatim)
        return cells.take(arrow.from_numpy(indices, is_empty))


def _with_flat_margins(models: Mapping[int, Results], table_name: str) -> dict[int, Results]:
    """Give all models a flat table of marginal means or effects, with the same columns."""
    parts_by_model = {number: _margin_parts(model, table_name) for number, model in models.items()}

    is_numeric: dict[str, bool] = {}
    for parts in parts_by_model.values():
        for part in parts:
            for name, column in part.items():
                is_numeric[name] = is_numeric.get(name, False) or isinstance(column, np.ndarray)
    names = sorted(is_numeric, key=lambda name: is_numeric[name])  # columns of text come first

    flat_models = {}
    for number, model in models.items():
        parts = parts_by_model[number]
        columns = {name: _concatenate(parts, name, is_numeric[name]) for name in names}
        table = ResultTable.with_all_rows(columns, len(model.failed))
        if table_name == "slopes":  # a group may lack some levels
            table = table._replace(present=model.tables[table_name].present)
        flat_models[number] = model._replace(tables={table_name: table})
    return flat_models


def _margin_parts(model: Results, table_name: str) -> list[_Columns]:
    """Return the tables that share one CSV table, with a column for each variable of `at`.

    Marginal means are followed by their pairwise comparisons.
    """
    tables = [model.tables[table_name]]
    if table_name == "means" and "pairs" in model.tables:
        tables.append(model.tables["pairs"])

    parts: list[_Columns] = []
    for table in tables:
        columns: dict[str, Any] = dict(table.columns)
        scenarios = scenario_columns(columns.pop("at"))
        parts.append({f"at_{name}": values for name, values in scenarios.items()} | columns)
    return parts


def _concatenate(parts: Sequence[_Columns], name: str, is_numeric: bool) -> Any:
    """Join one column of several tables. It is empty in the rows of a table that lacks it."""
    if is_numeric:
        arrays = [part.get(name, np.full(part["estimate"].shape, np.nan)) for part in parts]
        return np.hstack(arrays, dtype=np.float64)

    cells = []
    for part in parts:
        n_rows = part["estimate"].shape[1]
        cells += part.get(name, [None] * n_rows)
    return cells


def numbers_as_text(name: str, values: NDArray[Any]) -> pa.Array:
    """Convert the values of the statistic `name` to text, with nulls where they are undefined."""
    undefined = ~np.isfinite(values)
    if name in BOOLEANS:
        values = np.where(undefined, 0, values).astype(bool)
    elif name in WHOLE_NUMBERS or values.dtype.kind != "f":
        values = np.where(undefined, 0, values).astype(np.int64)
    else:
        values = values + 0.0  # adding zero removes the sign of -0.0
    nulls = undefined if undefined.any() else None
    return arrow.from_numpy(values, nulls).cast(pa.string())


def text_cells(cells: pa.Array, verbatim: bool) -> pa.Array:
    """Escape a column of text: disarm spreadsheet formulas, and add quotes where they are needed.

    Regular expressions are slow, so each is run only if a quick look at the bytes calls for it.
    """
    bounds, data = arrow.text_buffers(cells)
    content = data[bounds[0] : bounds[-1]].tobytes()
    if not content:
        return cells

    first_bytes = data[np.minimum(bounds[:-1], bounds[-1] - 1)]
    if not verbatim and _MAY_OPEN_FORMULA[first_bytes].any() and not _all_numbers(cells, content):
        is_formula = pc.and_not(
            pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER)
        )
        cells = pc.if_else(is_formula, _surround("'", cells, ""), cells)

    if any(byte in content for byte in _NEEDS_QUOTES.encode()):
        quoted = _surround('"', pc.replace_substring(cells, '"', '""'), '"')
        cells = pc.if_else(pc.match_substring_regex(cells, f"[{_NEEDS_QUOTES}]"), quoted, cells)
    return cells


def _all_numbers(cells: pa.Array, content: bytes) -> bool:
    """Return whether a spreadsheet would read every cell as a number."""
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    # Arrow accepts -inf and -nan, but a spreadsheet reads them as formulas.
    return b"n" not in content and b"N" not in content


def _surround(opening: str, cells: pa.Array, closing: str) -> pa.Array:
    separator = arrow.scalar("")
    return pc.binary_join_element_wise(
        arrow.scalar(opening), cells, arrow.scalar(closing), separator
    )


def _escape_texts(texts: Sequence[str], verbatim: bool) -> list[str]:
    escaped: list[str] = text_cells(arrow.strings(texts), verbatim).to_pylist()
    return escaped


def _value_cells(values: Sequence[Any], verbatim: bool) -> pa.Array:
    """Convert Python values to escaped cells."""
    return text_cells(arrow.strings([_as_text(value) for value in values]), verbatim)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


def header_line(header: Sequence[str], verbatim: bool) -> Iterator[bytes]:
    """Yield the line of column names, as one chunk."""
    line = ",".join(_escape_texts(header, verbatim)) + "\n"
    yield line.encode()


def csv_lines(columns: Sequence[pa.Array | str]) -> memoryview:
    """Join escaped columns into lines of CSV. A plain string is the same in every row."""
    parts = []
    for column in columns:
        parts += [column, ","]
    return concatenate_rows([*parts[:-1], "\n"], null_text="")


def concatenate_rows(parts: Sequence[pa.Array | str], null_text: str) -> memoryview:
    """Concatenate the parts of each row, and then all the rows, into one chunk of UTF-8.

    A part is a column of Arrow strings, or a plain string that is the same in every row.
    """
    pieces = [arrow.scalar(part) if isinstance(part, str) else part for part in parts]
    separator = arrow.scalar("")
    joined = pc.binary_join_element_wise(
        *pieces, separator, null_handling="replace", null_replacement=null_text
    )
    bounds, data = arrow.text_buffers(joined)
    return data[bounds[0] : bounds[-1]].data
