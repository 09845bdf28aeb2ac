"""Find and write the rows behind a failed check, for --bad-rows.

This takes a further pass, which marks each row with the reason why it should be looked at.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli.checks.evidence import Comparison
from regcli.checks.outcomes import BadRows
from regcli.checks.rules import PREDICTIONS, ROWS, Finding
from regcli.commands.row_results import row_stream
from regcli.design.row_filter import DropReason, RowFilter
from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.persist.profiling import missing_in_column
from regcli.persist.scoring import Scorer
from regcli.report.formats.csv_output import csv_lines, header_line, numbers_as_text, text_cells
from regcli.results import Results, RowBatch, rename_clashing_columns
from regcli.rounding import format_with_separators
from regcli.sources.table import Block, Table

_LARGE_ERROR = 4  # in SDs of the errors
_MAX_BLOCK_ROWS = 2**15  # A block's design matrix may be wide.
_REASON_FOR_NOTE = {
    "outliers": "the row is an outlier",
    "influential": "the row is among the most influential",
}


class Marker(NamedTuple):
    """A reason to look at a row, and a function that finds such rows in a block."""

    reason: str
    select: Callable[[Block], Bools]  # It is pickled for the workers.


def markers_for_findings(findings: Sequence[Finding], comparison: Comparison) -> list[Marker]:
    """Return a marker for each finding that particular rows are to blame for.

    The markers for columns come first, because a wrong value explains a bad prediction.
    """

    def priority(finding: Finding) -> tuple[bool, float]:
        return finding.subject == PREDICTIONS, -finding.severity

    markers: dict[str, Marker] = {}
    for finding in sorted(findings, key=priority):
        marker = _marker(finding, comparison)
        # Beside a value that is far out, those that only set a new record are not worth a look.
        if marker and (marker.reason not in markers or finding.code == "range"):
            markers[marker.reason] = marker
    return list(markers.values())


def _marker(finding: Finding, comparison: Comparison) -> Marker | None:
    name = finding.subject
    row_filter = comparison.plan.row_filter
    batch = comparison.batch(0)
    if finding.code == "undefined" or name == PREDICTIONS:
        assert comparison.scoring is not None
        scorer, row_filter = comparison.scoring
        if name != PREDICTIONS:
            return Marker("a term is undefined", partial(_has_undefined_term, row_filter, scorer))
        whole = batch.statistics.whole
        error_sd = max(batch.usual.whole["noise"].value, whole["sigma"], whole["new_level_sd"])
        limit = _LARGE_ERROR * error_sd
        reason = f"the prediction error is larger than {format_with_separators(limit, 3)}"
        return Marker(reason, partial(_has_large_error, row_filter, scorer, limit))

    if finding.code == "gaps" and name != ROWS:
        is_categorical = name in comparison.plan.categorical_columns
        return Marker(f"{name} is missing", partial(_is_missing, row_filter, name, is_categorical))
    if finding.code == "negative":
        return Marker(f"{name} is negative", partial(_is_outside, row_filter, name, 0, np.inf))
    if finding.code in ("range", "mean", "spread"):
        low = batch.usual.columns[name]["min"].value
        high = batch.usual.columns[name]["max"].value
        reason = (
            f"{name} is outside {format_with_separators(low)} to {format_with_separators(high)}"
        )
        margin = high - low if finding.code == "range" else 0
        return Marker(reason, partial(_is_outside, row_filter, name, low - margin, high + margin))
    if finding.code == "levels" and name in comparison.known_codes:
        select = partial(_has_new_level, row_filter, name, comparison.known_codes[name])
        return Marker(f"{name} has a new level", select)
    return None


def markers_for_notes(
    codes: Sequence[str], results: Results, row_filter: RowFilter
) -> Iterator[Marker]:
    """Yield markers for those of a fit's notes, among these codes, that are about rows."""
    if "missing-values" in codes:
        names: list[str] = []
        for rule in row_filter.missing_value_rules:
            names += [*rule.numeric, *rule.categorical]
        for name in dict.fromkeys(names):
            yield Marker(f"{name} is missing", partial(_is_dropped_as_missing, row_filter, name))

    for code, reason in _REASON_FOR_NOTE.items():
        if code not in codes:
            continue
        lines_by_file: dict[str | None, list[int]] = {}
        for group_rows in results.tables[code].records(slice(None)):
            for row in group_rows:
                lines_by_file.setdefault(row.get("file"), []).append(row["line"])
        yield Marker(reason, partial(_is_on_lines, lines_by_file))


def _has_undefined_term(row_filter: RowFilter, scorer: Scorer, block: Block) -> Bools:
    selected = np.zeros(block.size, dtype=bool)
    rows = row_filter.rows(block)
    if rows:
        selected[rows.positions] = scorer.predict(rows).undefined
    return selected


def _has_large_error(row_filter: RowFilter, scorer: Scorer, limit: float, block: Block) -> Bools:
    selected = np.zeros(block.size, dtype=bool)
    rows = row_filter.rows(block)
    if rows:
        predictions = scorer.predict(rows)
        weights = 1 if rows.weights is None else rows.weights
        weighted_errors = np.abs(predictions.observed - predictions.fitted) * np.sqrt(weights)
        selected[rows.positions] = weighted_errors > limit
    return selected


def _is_missing(row_filter: RowFilter, name: str, is_categorical: bool, block: Block) -> Bools:
    is_missing = missing_in_column(name, is_categorical, block)
    in_batches = row_filter.in_batches(block)
    return is_missing if in_batches is None else is_missing & in_batches


def _is_outside(row_filter: RowFilter, name: str, low: float, high: float, block: Block) -> Bools:
    values = block.values(name)
    return _restrict_to_where((values < low) | (values > high), row_filter, block)


def _has_new_level(row_filter: RowFilter, key: str, known_codes: Ints, block: Block) -> Bools:
    is_known_or_missing = np.isin(block.codes(key), np.append(known_codes, -1))
    return _restrict_to_where(~is_known_or_missing, row_filter, block)


def _restrict_to_where(selected: Bools, row_filter: RowFilter, block: Block) -> Bools:
    passes_where = row_filter.chosen(block)
    return selected if passes_where is None else selected & passes_where


def _is_dropped_as_missing(row_filter: RowFilter, name: str, block: Block) -> Bools:
    _, _, dropped = row_filter.screen(block)
    return dropped.get(DropReason("missing", name), np.zeros(block.size, dtype=bool))


def _is_on_lines(lines_by_file: Mapping[str | None, Sequence[int]], block: Block) -> Bools:
    # With only one input, the rows do not name their file.
    lines = lines_by_file.get(block.partition.file, lines_by_file.get(None, []))
    return np.isin(block.lines(np.arange(block.size)), lines)


# Writing them


def mark_bad_rows(table: Table, markers: Sequence[Marker]) -> BadRows:
    """Return a stream that gives each row the reason of the first marker that selects it."""
    rows = row_stream(table, ["reason"], partial(_first_reason, markers), _MAX_BLOCK_ROWS)
    return BadRows(rows, [marker.reason for marker in markers])


def _first_reason(markers: Sequence[Marker], block: Block) -> list[Floats]:
    """Return one column with the index of each row's first marker, or NaN if it has none."""
    reason_indices = np.full(block.size, np.nan)
    for index in reversed(range(len(markers))):
        reason_indices[markers[index].select(block)] = index
    return [reason_indices]


def bad_rows_csv(bad_rows: BadRows, verbatim: bool) -> Iterator[Any]:
    """Yield the marked rows as chunks of CSV, each with its file, line and reason in front."""
    added_names = ["file", "line", "reason"]
    input_names = rename_clashing_columns(bad_rows.rows.input_names, added_names)
    yield from header_line([*added_names, *input_names], verbatim)
    if bad_rows.reasons:
        yield from bad_rows.rows.map(partial(_marked_rows_csv, bad_rows.reasons, verbatim))


def _marked_rows_csv(reasons: Sequence[str], verbatim: bool, rows: RowBatch) -> memoryview:
    marked = np.flatnonzero(~np.isnan(rows.columns["reason"]))
    if not len(marked):
        return memoryview(b"")
    (file_cell,) = text_cells(arrow.strings([rows.file]), verbatim).to_pylist()
    line_cells = numbers_as_text("line", rows.columns["line"][marked])
    reason_indices = arrow.from_numpy(rows.columns["reason"][marked].astype(np.intp))
    reason_cells = text_cells(arrow.strings(reasons), verbatim).take(reason_indices)
    input_cells = [
        text_cells(column.take(arrow.from_numpy(marked)), verbatim) for column in rows.cells()
    ]
    return csv_lines([file_cell, line_cells, reason_cells, *input_cells])
