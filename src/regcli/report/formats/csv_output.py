"""CSV output. Text stays text in a spreadsheet, unless the user wants it verbatim."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regcli.glossary import BOOLEANS, WHOLE_NUMBERS
from regcli.numeric import arrow
from regcli.results import (
    Record,
    Report,
    Results,
    ResultTable,
    RowBatch,
    RowStream,
    kept_apart,
    scenario_columns,
)

_FORMULA = r"^[\t\r]|^\s*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}]"
_NUMBER = r"^ *[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *$"
_MAY_OPEN_FORMULA = np.isin(np.arange(256), list(b"-+=@ \t\r\n\f\xef"))
_GROUPS_AT_ONCE = 20_000


def numbers_as_text(name: str, values: NDArray[Any]) -> pa.Array:
    """At full precision, and null where undefined."""
    undefined = ~np.isfinite(values)
    if name in BOOLEANS or name in WHOLE_NUMBERS or values.dtype.kind != "f":
        values = np.where(undefined, 0, values).astype(bool if name in BOOLEANS else np.int64)
    else:
        values = values + 0.0  # no negative zero
    return arrow.from_numpy(values, undefined if undefined.any() else None).cast(pa.string())


def lines(parts: Sequence[pa.Array | str], null: str) -> memoryview:
    """Each row's parts, end to end. Plain text is the same in every row."""
    pieces = [arrow.scalar(part) if isinstance(part, str) else part for part in [*parts, ""]]
    joined = pc.binary_join_element_wise(*pieces, null_handling="replace", null_replacement=null)
    bounds, data = arrow.text_buffers(joined)
    return data[bounds[0] : bounds[-1]].data


def table(header: Sequence[str], columns: Sequence[pa.Array], verbatim: bool) -> Iterator[Any]:
    yield from header_line(header, verbatim)
    yield _rows(columns)


def header_line(header: Sequence[str], verbatim: bool) -> Iterator[bytes]:
    yield (",".join(text_cells(arrow.strings(header), verbatim).to_pylist()) + "\n").encode()


def records_csv(records: Sequence[Record], verbatim: bool) -> Iterator[Any]:
    """For tables that are small."""
    header = list(dict.fromkeys(name for record in records for name in record))
    columns = [arrow.strings([_spelled(record.get(name)) for record in records]) for name in header]
    return table(header, [text_cells(column, verbatim) for column in columns], verbatim)


def report_csv(report: Report, table_name: str, verbatim: bool) -> Iterator[Any]:
    """One tidy table. Among several fits, each row says whose it is."""
    figures = (
        [] if report.is_single or table_name != "coefficients" else ["nobs", "r_squared", "sigma"]
    )
    models = {n: model for n, model in enumerate(report.models, 1) if table_name in model.tables}
    models = {n: _flattened(own, table_name, models.values()) for n, own in models.items()}
    first = next(iter(models.values()))
    if table_name == "coefficients" and "cv_rmse" in first.statistics:
        figures += ["cv_rmse", "cv_r_squared"]
    if figures and "family" in first.heading:
        figures += ["deviance", "pseudo_r_squared"]
    several = len(report.models) > 1
    ours = ["model", "formula"] if several else []
    ours += [*first.tables[table_name].columns, *figures]
    if first.groups:
        ours.append("error")
    yield from header_line([*kept_apart(list(first.groups), ours), *ours], verbatim)
    for number, model in models.items():
        named = [str(number), model.heading["formula"]] if several else []
        for start in range(0, len(model.failed), _GROUPS_AT_ONCE):
            part = slice(start, start + _GROUPS_AT_ONCE)
            yield _rows(_table_columns(model, table_name, part, named, figures, verbatim))


def _flattened(model: Results, table_name: str, among: Collection[Results]) -> Results:
    """Each name of `at` gets a column. Means and their pairs are one table, as are all models'."""
    if table_name not in ("means", "slopes"):
        return model
    groups, parts = len(model.failed), _with_pairs(model, table_name)
    every = [part for own in among for part in _with_pairs(own, table_name)]
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(name for part in every for name in part):
        sizes = [len(part["estimate"][0]) for part in parts]
        if any(isinstance(part.get(name), np.ndarray) for part in every):
            filled = (
                part.get(name, np.full((groups, n), np.nan))
                for part, n in zip(parts, sizes, strict=True)
            )
            columns[name] = np.hstack(list(filled), dtype=np.float64)
        else:
            filled = (part.get(name, [None] * n) for part, n in zip(parts, sizes, strict=True))
            columns[name] = [cell for own in filled for cell in own]
    words_first = dict(sorted(columns.items(), key=lambda item: isinstance(item[1], np.ndarray)))
    flat = ResultTable.whole(words_first, groups)
    if table_name == "slopes":  # a group may lack some levels
        flat = flat._replace(present=model.tables[table_name].present)
    return model._replace(tables={table_name: flat})


def _with_pairs(model: Results, table_name: str) -> list[dict[str, Any]]:
    def spread(columns: Mapping[str, Any]) -> dict[str, Any]:
        at = {f"at_{name}": values for name, values in scenario_columns(columns["at"]).items()}
        return at | {name: own for name, own in columns.items() if name != "at"}

    names = [table_name, *(["pairs"] if table_name == "means" and "pairs" in model.tables else [])]
    return [spread(model.tables[name].columns) for name in names]


def stream_csv(rows: RowStream, verbatim: bool) -> Iterator[Any]:
    """Each row's results follow the input's own columns."""
    ours = ["file", "line"] if rows.several_files else ["line"]
    ours += rows.fields
    yield from header_line([*kept_apart(rows.input_names, ours), *ours], verbatim)
    yield from rows.map(partial(_batch, rows.several_files, verbatim))


def text_cells(cells: pa.Array, verbatim: bool) -> pa.Array:
    bounds, data = arrow.text_buffers(cells)
    content = data[bounds[0] : bounds[-1]].tobytes()
    if not content:
        return cells
    openings = data[np.minimum(bounds[:-1], bounds[-1] - 1)]
    if not verbatim and _MAY_OPEN_FORMULA[openings].any() and not _all_numbers(cells, content):
        risky = pc.and_not(
            pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER)
        )
        cells = pc.if_else(risky, _wrapped("'", cells, ""), cells)
    if any(special in content for special in (b",", b'"', b"\n", b"\r", b";", b"\t")):
        quoted = _wrapped('"', pc.replace_substring(cells, '"', '""'), '"')
        cells = pc.if_else(pc.match_substring_regex(cells, r'[,"\n\r;\t]'), quoted, cells)
    return cells


def _all_numbers(cells: pa.Array, content: bytes) -> bool:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return b"n" not in content and b"N" not in content  # -inf and -nan are formulas


def _wrapped(opening: str, cells: pa.Array, closing: str) -> pa.Array:
    return pc.binary_join_element_wise(
        arrow.scalar(opening), cells, arrow.scalar(closing), arrow.scalar("")
    )


def _rows(columns: Sequence[pa.Array | str]) -> memoryview:
    parts = [part for column in columns for part in (column, ",")]
    return lines([*parts[:-1], "\n"], "")


def _batch(several_files: bool, verbatim: bool, batch: RowBatch) -> memoryview:
    columns: list[Any] = [text_cells(cells, verbatim) for cells in batch.cells()]
    if several_files:
        columns += text_cells(arrow.strings([batch.file]), verbatim).to_pylist()
    return _rows(
        [*columns, *(numbers_as_text(name, values) for name, values in batch.columns.items())]
    )


def _table_columns(
    model: Results,
    table_name: str,
    part: slice,
    named: Sequence[str],
    figures: Sequence[str],
    verbatim: bool,
) -> list[Any]:
    """A group that failed has one row, with its error and nothing else."""
    failed, present = model.failed[part], model.tables[table_name].present[part]
    group, item = np.nonzero(np.c_[present & ~failed[:, None], failed])
    blank, item = item == present.shape[1], np.minimum(item, present.shape[1] - 1)

    def texts(values: Sequence[Any], at: Any, hidden: Any = None) -> pa.Array:
        cells = text_cells(arrow.strings(list(map(_spelled, values))), verbatim)
        return cells.take(arrow.from_numpy(at, hidden))

    columns: list[Any] = [texts(labels[part], group) for labels in model.groups.values()]
    columns += text_cells(arrow.strings(named), verbatim).to_pylist()
    own: Mapping[str, Any] = model.tables[table_name].columns
    for name, values in own.items():
        if not present.size:
            columns.append(pa.nulls(len(group), pa.string()))
        elif not isinstance(values, np.ndarray):
            columns.append(texts(values, item, blank))
        elif values.dtype == object:
            columns.append(texts(values[part][group, item], np.arange(len(group)), blank))
        else:
            columns.append(
                numbers_as_text(name, np.where(blank, np.nan, values[part][group, item]))
            )
    for name in figures:
        cells = numbers_as_text(name, model.statistics[name][part])
        columns.append(cells.take(arrow.from_numpy(group, blank)))
    if model.groups:
        errors = [model.error(part.start + number) for number in np.flatnonzero(failed).tolist()]
        columns.append(texts(["", *errors], np.cumsum(blank) * blank))
    return columns


def _spelled(value: Any) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
