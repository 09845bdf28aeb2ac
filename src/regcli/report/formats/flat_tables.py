"""The one table that CSV and Parquet output write: its column names, types and rows.

A table comes a batch of rows at a time, so that a long one is never held in memory. Each format
supplies the function that encodes a batch.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regcli.glossary import BOOLEANS, WHOLE_NUMBERS
from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Ints
from regcli.report.formats.column_types import narrowest_type, type_of_values, types_of_texts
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

_GROUPS_AT_ONCE = 20_000
_LAST_MARGINS = ("letters", "original", "ratio")

_Columns = Mapping[str, Any]  # the columns of a ResultTable


class Labels(NamedTuple):
    """A column whose rows repeat a few Python values, so that each is converted only once."""

    values: Sequence[Any]
    indices: pa.Array  # of each row's value, or null

    @classmethod
    def at(cls, values: Sequence[Any], indices: Ints, is_null: Bools | None = None) -> "Labels":
        """Make the column `values[indices]`."""
        return cls(values, arrow.from_numpy(indices, is_null))

    @classmethod
    def constant(cls, value: Any, n_rows: int) -> "Labels":
        """Make a column that has the same value in every row."""
        return cls.at([value], np.zeros(n_rows, np.int8))

    def texts(self) -> pa.Array:
        """Return the values, and not the rows, as Arrow strings. None becomes null."""
        is_null = np.array([value is None for value in self.values], bool)
        bounds, data = arrow.text_buffers(arrow.strings(list(map(_as_text, self.values))))
        return arrow.from_text_buffers(bounds, data, is_null)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return "; ".join(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value)


Batch = Sequence[pa.Array | Labels]  # the columns of some consecutive rows


class FlatTable(NamedTuple):
    """A table with named columns.

    `map` applies a function to each batch, on the workers if there are any, and yields its values
    in row order. `types` is a function, because CSV has no use for the types.
    """

    names: Sequence[str]
    types: Callable[[], Sequence[pa.DataType]]
    map: Callable[[Callable[[Batch], Any]], Iterator[Any]]


def statistic_type(name: str) -> pa.DataType:
    """Return the Arrow type of the statistic `name`."""
    if name in BOOLEANS:
        return pa.bool_()
    return pa.int64() if name in WHOLE_NUMBERS else pa.float64()


def statistic_array(name: str, values: NDArray[Any]) -> pa.Array:
    """Convert the values of the statistic `name` to Arrow, with nulls where they are undefined."""
    undefined = ~np.isfinite(values)
    if name in BOOLEANS:
        values = np.where(undefined, 0, values).astype(bool)
    elif name in WHOLE_NUMBERS or values.dtype.kind != "f":
        values = np.where(undefined, 0, values).astype(np.int64)
    else:
        values = values + 0.0  # adding zero removes the sign of -0.0
    return arrow.from_numpy(values, undefined if undefined.any() else None)


def from_records(records: Sequence[Record]) -> FlatTable:
    """Make a small table from a record for each row."""
    names = list(dict.fromkeys(name for record in records for name in record))
    columns = {name: [record.get(name) for record in records] for name in names}

    def types() -> list[pa.DataType]:
        return [type_of_values(name, values) for name, values in columns.items()]

    def run(encode: Callable[[Batch], Any]) -> Iterator[Any]:
        if records:
            yield encode([Labels.at(cells, np.arange(len(cells))) for cells in columns.values()])

    return FlatTable(names, types, run)


def from_rows(rows: RowStream) -> FlatTable:
    """Make a table of per-row results. In each row, the results follow the columns of the input."""
    file_names = ["file"] if rows.several_files else []
    statistics = ["line", *rows.fields]
    input_names = rename_clashing_columns(rows.input_names, [*file_names, *statistics])

    def types() -> list[pa.DataType]:
        file_types = [pa.string()] * len(file_names)
        return [*rows.input_types, *file_types, *map(statistic_type, statistics)]

    def run(encode: Callable[[Batch], Any]) -> Iterator[Any]:
        return rows.map(partial(_encode_rows, rows.several_files, encode))

    return FlatTable([*input_names, *file_names, *statistics], types, run)


def _encode_rows(several_files: bool, encode: Callable[[Batch], Any], batch: RowBatch) -> Any:
    columns = list(batch.cells())
    if several_files:
        columns.append(Labels.constant(batch.file, len(batch.columns["line"])))
    columns += [statistic_array(name, values) for name, values in batch.columns.items()]
    return encode(columns)


def from_report(report: Report, table_name: str) -> FlatTable:
    """Stack one table of all the fits of a report, in long format.

    With several fits, each row begins with its group and its formula.
    """
    models = {
        number: model for number, model in enumerate(report.models, 1) if table_name in model.tables
    }
    if table_name in ("means", "slopes"):
        models = _with_flat_margins(models, table_name)
    first = next(iter(models.values()))
    statistics = _statistics_beside(table_name, report)
    several_formulas = len(report.models) > 1

    model_types = {"model": pa.int64(), "formula": pa.string()} if several_formulas else {}
    table_names = list(first.tables[table_name].columns)
    error_names = ["error"] if first.groups else []
    result_names = [*model_types, *table_names, *statistics, *error_names]
    group_names = rename_clashing_columns(list(first.groups), result_names)

    def types() -> list[pa.DataType]:
        tables = [model.tables[table_name] for model in models.values()]
        return [
            *(
                narrowest_type(types_of_texts(arrow.strings(labels)))
                for labels in first.groups.values()
            ),
            *model_types.values(),
            *(_table_column_type(name, tables) for name in table_names),
            *map(statistic_type, statistics),
            *[pa.string()] * len(error_names),
        ]

    def run(encode: Callable[[Batch], Any]) -> Iterator[Any]:
        for number, model in models.items():
            model_cells = [number, model.heading["formula"]] if several_formulas else []
            for start in range(0, len(model.failed), _GROUPS_AT_ONCE):
                rows = _TableRows(model, table_name, slice(start, start + _GROUPS_AT_ONCE))
                yield encode(rows.columns(model_cells, statistics))

    return FlatTable([*group_names, *result_names], types, run)


def _table_column_type(name: str, tables: Sequence[ResultTable]) -> pa.DataType:
    """Return the type that suits one column of every formula's table."""
    values: list[Any] = []
    for table in tables:
        column = table.columns[name]
        if not isinstance(column, np.ndarray):
            values += column
        elif column.dtype == object:
            values += column[table.present].tolist()
        else:
            return statistic_type(name)
    return type_of_values(name, values)


def _statistics_beside(table_name: str, report: Report) -> list[str]:
    """Name the statistics that are repeated in each row of a table, for any of the models."""
    if table_name != "coefficients":
        # Models with the same formula may differ only in their quantiles.
        has_quantiles = any("quantile" in model.heading for model in report.models)
        return ["quantile"] if has_quantiles and len(report.models) > 1 else []
    statistics = [] if report.is_single else ["nobs", "r_squared", "sigma"]
    for model in report.models:
        if "cv_rmse" in model.statistics:
            statistics += ["cv_rmse", "cv_r_squared"]
        if statistics and "quantile" in model.heading:
            statistics += ["quantile", "pseudo_r_squared"]
        if statistics and "scale" in model.statistics:
            statistics += ["scale", "rows_downweighted"]
        if statistics and "family" in model.heading:
            statistics += ["deviance", "pseudo_r_squared"]
        if statistics and "theta" in model.statistics:
            statistics.append("theta")
    return list(dict.fromkeys(statistics))


class _TableRows:
    """The rows of one model's table, for a slice of its groups.

    A group that could not be fitted gets one row, which has its error and no results.
    """

    def __init__(self, model: Results, table_name: str, groups: slice) -> None:
        self._model = model
        self._table = model.tables[table_name]
        self._groups = groups

        failed = model.failed[groups]
        present = self._table.present[groups]
        n_table_rows = present.shape[1]
        # An extra position after the rows of the table stands for the row with the error.
        is_written = np.column_stack([present & ~failed[:, None], failed])
        group_indices, positions = np.nonzero(is_written)

        # These arrays have an element for each row that is written.
        self._group_indices = group_indices
        self._row_indices = np.minimum(positions, n_table_rows - 1)
        self._is_error = positions == n_table_rows

    def columns(self, model_cells: Sequence[Any], statistics: Sequence[str]) -> Batch:
        """Return the columns. `model_cells` identify the formula, and are the same in every row."""
        columns = [
            Labels.at(levels[self._groups], self._group_indices)
            for levels in self._model.groups.values()
        ]
        columns += [Labels.constant(cell, len(self._is_error)) for cell in model_cells]
        columns += [self._table_column(name) for name in self._table.columns]
        columns += [self._statistic_column(name) for name in statistics]
        if self._model.groups:
            columns.append(self._error_column())
        return columns

    def _table_column(self, name: str) -> pa.Array | Labels:
        n_rows = len(self._is_error)
        if not self._table.present.size:
            return Labels.constant(None, n_rows)
        column = self._table.columns[name]
        if not isinstance(column, np.ndarray):
            return Labels.at(column, self._row_indices, self._is_error)

        values = column[self._groups][self._group_indices, self._row_indices]
        if values.dtype == object:
            return Labels.at(values, np.arange(n_rows), self._is_error)
        return statistic_array(name, np.where(self._is_error, np.nan, values))

    def _statistic_column(self, name: str) -> pa.Array:
        if name not in self._model.statistics:  # It belongs to another kind of model in the table.
            return pa.nulls(len(self._is_error), statistic_type(name))
        by_group = statistic_array(name, self._model.statistics[name][self._groups])
        return by_group.take(arrow.from_numpy(self._group_indices, self._is_error))

    def _error_column(self) -> Labels:
        failed_groups = self._groups.start + np.flatnonzero(self._model.failed[self._groups])
        errors = [self._model.error(group) for group in failed_groups.tolist()]
        # The errors are numbered from 1, and every other row takes the None at 0.
        error_numbers = np.cumsum(self._is_error) * self._is_error
        return Labels.at([None, *errors], error_numbers)


def _with_flat_margins(models: Mapping[int, Results], table_name: str) -> dict[int, Results]:
    """Give all models a flat table of marginal means or effects, with the same columns."""
    parts_by_model = {number: _margin_parts(model, table_name) for number, model in models.items()}

    by_group: dict[str, bool] = {}
    for parts in parts_by_model.values():
        for part in parts:
            for name, column in part.items():
                by_group[name] = by_group.get(name, False) or isinstance(column, np.ndarray)
    # The columns that name a row come first, and those that only some tables have come last.
    names = sorted(by_group, key=lambda name: (by_group[name], name.startswith(_LAST_MARGINS)))

    flat_models = {}
    for number, model in models.items():
        parts = parts_by_model[number]
        columns = {name: _concatenate(parts, name, by_group[name]) for name in names}
        table = ResultTable.with_all_rows(columns, len(model.failed))
        if table_name == "slopes":  # a group may lack some levels
            table = table._replace(present=model.tables[table_name].present)
        flat_models[number] = model._replace(tables={table_name: table})
    return flat_models


def _margin_parts(model: Results, table_name: str) -> list[_Columns]:
    """Return the tables that share one flat table, with a column for each variable of `at`.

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


def _concatenate(parts: Sequence[_Columns], name: str, by_group: bool) -> Any:
    """Join one column of several tables. It is empty in the rows of a table that lacks it."""
    if by_group:
        if name == "letters":
            return np.hstack(
                [part.get(name, np.full(part["estimate"].shape, None)) for part in parts]
            )
        arrays = [part.get(name, np.full(part["estimate"].shape, np.nan)) for part in parts]
        return np.hstack(arrays, dtype=np.float64)

    cells = []
    for part in parts:
        n_rows = part["estimate"].shape[1]
        cells += part.get(name, [None] * n_rows)
    return cells
