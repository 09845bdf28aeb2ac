"""Each estimate with its interval: of one fit, along a time axis, or across several fits."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from regcli.design.coding import CodedTerm
from regcli.design.design import Design
from regcli.formula.terms import term_label
from regcli.glossary import INTERCEPT
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.results import Chart, Record, Report, Results, Series, group_label
from regcli.rounding import percent
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import plain_number

_MOST_TERMS, _MOST_PANELS = 40, 9
_LEAST_PERIODS = 4


def coefficient_charts(results: Results, design: Design) -> list[Chart]:
    """A term with a level for each period, as in an event study, gets a chart of its own."""
    record, column_indices = results.record(), design.coding.slots_of
    rows = results.for_people(record["coefficients"])
    by_slot = {
        column_index: rows[n]
        for n, column_index in column_indices([row["name"] for row in rows]).items()
    }
    charts = []
    for coded in design.coding.terms:
        if chart := _along_time(results, design, coded, by_slot):
            charts.append(chart)
            by_slot = {
                column_index: row
                for column_index, row in by_slot.items()
                if column_index not in coded.column_indices
            }
    rows = [row for row in by_slot.values() if row["estimate"] is not None]
    slopes = [row for row in rows if row["name"] != INTERCEPT] or ([] if charts else rows)
    if slopes or not charts:
        named = [(row["term"], row) for row in slopes]
        charts.append(_intervals("Estimates", record["level"], named, "terms"))
    return charts


def charts_across(report: Report) -> list[Chart]:
    """Several formulas share a chart. With groups, each term has one."""
    by_term: dict[str, list[tuple[str, Record]]] = {}
    level = report.models[0].heading["level"]
    for term, name, row in _named_rows(report):
        by_term.setdefault(term, []).append((name, row))
    slopes = {
        term: rows for term, rows in by_term.items() if rows[0][1]["name"] != INTERCEPT
    } or by_term
    if not report.models[0].groups:
        named = [(f"{term} {name}", row) for term, rows in slopes.items() for name, row in rows]
        return [_intervals("Estimates", level, named, "estimates")]
    charts = [_intervals(term, level, rows, "fits") for term, rows in slopes.items()]
    if len(charts) > _MOST_PANELS:
        more = f"Only the first {_MOST_PANELS} of {len(charts):,} terms are plotted."
        charts[0] = charts[0]._replace(caption=f"{charts[0].caption} {more}".strip())
    return charts[:_MOST_PANELS]


def _named_rows(report: Report) -> Iterator[tuple[str, str, Record]]:
    tables = [model.tables["coefficients"].records(slice(None)) for model in report.models]
    for group, each in enumerate(zip(*tables, strict=True)):
        for number, (model, rows) in enumerate(zip(report.models, each, strict=True), 1):
            name = group_label(model.labels.group(model.group(group)))
            name, rows = name + (f" ({number})" if len(tables) > 1 else ""), model.for_people(rows)
            if not model.failed[group]:
                yield from (
                    (row["term"], name.strip(), row) for row in rows if row["estimate"] is not None
                )


def _intervals(subject: str, level: float, named: Sequence[tuple[str, Record]], noun: str) -> Chart:
    shown = named[:_MOST_TERMS][::-1]
    estimate, low, high = _bounds([row for _, row in shown])
    y = np.arange(len(shown), dtype=np.float64)
    return Chart(
        name="coef",
        title=f"{subject} with {percent(level, 6)} intervals",
        x_label="Estimate",
        y_label="",
        series=[
            Series("guide", np.zeros(2), np.array([-0.5, max(len(shown), 1) - 0.5])),
            Series("intervals", low, y, high),
            Series("points", estimate, y),
        ],
        caption=f"The first {len(shown)} of {len(named):,} {noun}." if named[len(shown) :] else "",
        y_names=[name for name, _ in shown],
    )


def _along_time(
    results: Results, design: Design, coded: CodedTerm, by_slot: dict[int, Record]
) -> Chart | None:
    """For a term in which one factor of numbers or dates makes all of the columns."""
    column_indices = [
        column_index
        for column_index in coded.column_indices.ravel().tolist()
        if column_index in by_slot
    ]
    axes = [axis for axis, size in enumerate(coded.column_indices.shape) if size > 1]
    if len(axes) != 1 or not coded.term[axes[0]].factor or len(column_indices) < _LEAST_PERIODS - 1:
        return None
    variable = coded.term[axes[0]]
    factor = design.factors[variable.key]
    is_date = dates.formats_for(factor.labels[0]) == [dates.ISO]
    if not (is_date or all(re.fullmatch(plain_number("."), label) for label in factor.labels)):
        return None
    times = np.array(factor.labels, np.float64) if not is_date else _days(factor.labels)
    time_of = dict(zip(factor.labels, times.tolist(), strict=True))
    column_indices = [
        column_index
        for column_index in column_indices
        if by_slot[column_index]["estimate"] is not None
    ]
    x = np.array(
        [
            time_of[str(design.coding.columns[column_index][axes[0]].level)]
            for column_index in column_indices
        ]
    )
    estimate, low, high = _bounds([by_slot[column_index] for column_index in column_indices])
    series = [
        Series("guide", np.array([times.min(), times.max()]), np.zeros(2)),
        Series("upright", x, low, high),
        Series("points", x, estimate),
    ]
    if design.relative_to_reference()[coded.term, variable][0]:
        label = f"baseline, {factor.labels[factor.reference[0]]}"
        series.append(Series("marks", times[factor.reference[:1]], np.zeros(1), label=label))
    say, level = results.labels, percent(results.heading["level"], 6)
    title = f"{say(term_label(coded.term))} with {level} intervals"
    return Chart(
        "coef",
        title,
        say(variable.label),
        "Estimate",
        series,
        x_is_date="date" if is_date else None,
    )


def _days(labels: Sequence[str]) -> Floats:
    return dates.read_dates(arrow.strings(labels), dates.ISO) / dates.DAY_SECONDS


def _bounds(rows: Sequence[Record]) -> list[Floats]:
    return [
        np.array([row["estimate"] if row[name] is None else row[name] for row in rows], np.float64)
        for name in ("estimate", "conf_low", "conf_high")
    ]
