"""A batch's statistics, as its baseline's profile has them, and the rows behind a failure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli.checks.outcomes import BadRows
from regcli.checks.rules import ERRORS, ROWS, Delivery, Finding
from regcli.commands.row_results import row_stream
from regcli.design.request import Request
from regcli.design.required_columns import required_by, required_by_expression
from regcli.design.sample import DropReason, Grouping, RowFilter
from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.tolerances import VISIBLE_RESIDUAL
from regcli.persist import profiling
from regcli.persist.profiling import FITTED, Plan, Scorer, Tallies, run_tallies
from regcli.persist.restoring import Restored
from regcli.persist.schema import BatchStatistics
from regcli.report.formats.csv_output import (
    _rows,
    header_line,
    numbers_as_text,
    text_cells,
)
from regcli.results import (
    Results,
    RowBatch,
    group_label,
    kept_apart,
)
from regcli.rounding import grouped
from regcli.sources.cells.dates import UNITS
from regcli.sources.table import Block, Table

_NAMED_NEW_LEVELS = 100

_FAR = 4  # SDs of the errors
_MOST_ROWS = 2**15  # of a block, as its matrix may be wide


def plan_delivery(request: Request, baseline: Restored, table: Table) -> Plan:
    needed = required_by([baseline.formula]) | request.required_beside_formulas()
    comparisons = (needed | required_by_expression(request.where)).attach_to(table)
    sample = RowFilter(
        comparisons, needed.missing_value_rules(table), request.where, request.weights
    )
    scorer = Scorer(baseline.model(table, comparisons), baseline.groups(table))
    return profiling.plan_profile(request, table, baseline.formula, sample, scorer, Grouping())


def measure_delivery(plan: Plan, baseline: Restored, table: Table) -> Delivery:
    tallies, saved = run_tallies(table, plan), baseline.saved
    common = {key: list(own) for key, own in saved.profile.levels.items()}
    whole, columns, levels = profiling.figures_of(tallies, table, common)
    used, scored, undefined, guessed = (
        float(tallies.get(name)[0]) for name in ("used", "scored", "undefined", "guessed")
    )
    worst = ""
    if np.isfinite(whole.get("worst_group", np.nan)).all():
        worst = group_label(saved.fits[int(np.nanargmax(profiling.group_noise(tallies)[0]))].group)
    return Delivery(
        figures=BatchStatistics(
            _only(whole),
            {name: _only(own) for name, own in columns.items()},
            {name: _only(own) for name, own in levels.items()},
        ),
        used=used,
        scored=scored,
        undefined=undefined,
        guessed=(guessed / scored) ** 0.5 if scored else 0,
        is_repeated=bool(used and profiling.fingerprints(tallies)[0] in saved.profile.fingerprints),
        new_levels={
            key: _new_levels(tallies, table, key, labels)
            for key, labels in known_labels(baseline).items()
            if ("levels", key) in tallies.sums
        },
        times=[
            n for n, own in table.columns.items() if own.kind in UNITS or n == saved.options.time
        ],
        sigma=_sigma(baseline, tallies),
        worst_group=worst,
    )


def known_labels(baseline: Restored) -> dict[str, Sequence[str]]:
    """Of the factors and groups, by their keys."""
    saved = baseline.saved
    factors = [variable for variable in baseline.formula.variables if variable.factor]
    known: dict[str, Sequence[str]] = {
        factor.codes_key: saved.levels[factor.key] for factor in factors
    }
    return known | {name: [fit.group[name] for fit in saved.fits] for name in saved.options.by}


def _only(figures: Mapping[str, Floats]) -> dict[str, float]:
    return {name: float(values[0]) for name, values in figures.items()}


def _new_levels(tallies: Tallies, table: Table, key: str, known: Sequence[str]) -> dict[str, float]:
    """The largest first. The last stands for all that are too many to name."""
    shares = np.append(tallies.sums["levels", key][0] / tallies.get("used")[0], 0)
    shares[table.levels[key].find(known)] = 0
    new = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    named = dict(
        zip(table.levels[key].labels(new[:_NAMED_NEW_LEVELS]), shares[new].tolist(), strict=False)
    )
    return named | (
        {"others": float(shares[new[_NAMED_NEW_LEVELS:]].sum())} if len(new) > len(named) else {}
    )


def _sigma(baseline: Restored, tallies: Tallies) -> float:
    """Pooled over the groups. An exact fit still leaves room for rounding."""
    fits = [fit for fit in baseline.saved.fits if fit.df > 0]
    pooled = sum(fit.sigma**2 * fit.nobs for fit in fits) / max(sum(fit.nobs for fit in fits), 1)
    largest = np.nan_to_num(
        np.fmax(np.abs(tallies.scores.low), np.abs(tallies.scores.high))[0, FITTED]
    )
    return max(float(pooled) ** 0.5, VISIBLE_RESIDUAL * float(largest))


class Marker(NamedTuple):
    reason: str
    marks: Callable[[Block], Bools]


def bad_rows(table: Table, markers: Sequence[Marker]) -> BadRows:
    """A row gets the first reason that applies."""
    rows = row_stream(table, ["reason"], partial(_first_reason, markers), _MOST_ROWS)
    return BadRows(rows, [marker.reason for marker in markers])


def markers_of_findings(
    found: Sequence[Finding], delivery: Delivery, plan: Plan, baseline: Restored, table: Table
) -> list[Marker]:
    """Those of the columns come first, since they explain bad predictions."""
    assert plan.scorer is not None
    sample, usual, markers = plan.row_filter, baseline.saved.profile, {}
    for code, name, *_ in sorted(found, key=lambda own: (own.subject == ERRORS, -own.severity)):
        if code == "undefined":
            markers["a term is undefined"] = partial(_undefined, sample, plan.scorer)
        elif name == ERRORS:
            limit = _FAR * max(usual.whole["noise"].value, delivery.sigma, delivery.guessed)
            reason = f"the prediction misses by more than {grouped(limit, 3)}"
            markers[reason] = partial(_missed, sample, plan.scorer, limit)
        elif code == "gaps" and name != ROWS:
            markers[f"{name} is empty"] = partial(_empty, name, name in plan.numbers)
        elif code in ("range", "mean", "spread"):
            low, high = (usual.columns[name][end].value for end in ("min", "max"))
            reason = f"{name} is outside {grouped(low)} to {grouped(high)}"
            if code == "range":  # values that only set a new record are not the ones to look at
                markers[reason] = partial(_outside, sample, name, 2 * low - high, 2 * high - low)
            markers.setdefault(reason, partial(_outside, sample, name, low, high))
        elif code == "levels" and delivery.new_levels.get(name):
            known = table.levels[name].find(known_labels(baseline)[name])
            markers[f"{name} has a new level"] = partial(_unknown, sample, name, known)
    return [Marker(*own) for own in markers.items()]


def markers_of_notes(codes: Sequence[str], results: Results, sample: RowFilter) -> Iterator[Marker]:
    if "missing-values" in codes:
        for name in dict.fromkeys(
            n for own in sample.missing_value_rules for n in (*own.numbers, *own.keys)
        ):
            yield Marker(f"{name} is empty", partial(_dropped_for, sample, name))
    for code, reason in (
        ("outliers", "an outlier"),
        ("influential", "one of the most influential"),
    ):
        if code in codes:
            rows = [row for record in results.tables[code].records(slice(None)) for row in record]
            places: dict[str | None, list[int]] = {}
            for row in rows:
                places.setdefault(row.get("file"), []).append(row["line"])
            yield Marker(reason, partial(_on_lines, places))


def _first_reason(markers: Sequence[Marker], block: Block) -> list[Floats]:
    reason = np.full(block.size, np.nan)
    for number, marker in reversed(list(enumerate(markers))):
        reason[marker.marks(block)] = number
    return [reason]


def _chosen(sample: RowFilter, block: Block, marked: Bools) -> Bools:
    chosen = sample.chosen(block)
    return marked if chosen is None else marked & chosen


def _empty(name: str, is_number: bool, block: Block) -> Bools:
    return np.isnan(block.values(name)) if is_number else block.codes(name) < 0


def _dropped_for(sample: RowFilter, name: str, block: Block) -> Bools:
    lost = sample.screen(block)[2]
    return lost.get(DropReason("missing", name), np.zeros(block.size, dtype=bool))


def _outside(sample: RowFilter, name: str, low: float, high: float, block: Block) -> Bools:
    return _chosen(sample, block, (block.values(name) < low) | (block.values(name) > high))


def _unknown(sample: RowFilter, key: str, known: Ints, block: Block) -> Bools:
    return _chosen(sample, block, ~np.isin(block.codes(key), np.append(known, -1)))


def _on_lines(places: Mapping[str | None, Sequence[int]], block: Block) -> Bools:
    lines = places.get(block.partition.file, places.get(None, []))
    return np.isin(block.lines(np.arange(block.size)), lines)


def _undefined(sample: RowFilter, scorer: Scorer, block: Block) -> Bools:
    marked = np.zeros(block.size, dtype=bool)
    if rows := sample.rows(block):
        marked[rows.positions] = scorer.score(rows).undefined
    return marked


def _missed(sample: RowFilter, scorer: Scorer, limit: float, block: Block) -> Bools:
    marked = np.zeros(block.size, dtype=bool)
    if rows := sample.rows(block):
        observed, fitted, *_ = scorer.score(rows)
        weights = 1 if rows.weights is None else rows.weights
        marked[rows.positions] = np.abs(observed - fitted) * np.sqrt(weights) > limit
    return marked


def bad_rows_csv(bad: BadRows, verbatim: bool) -> Iterator[Any]:
    ours = ["file", "line", "reason"]
    yield from header_line([*ours, *kept_apart(bad.rows.input_names, ours)], verbatim)
    if bad.reasons:
        yield from bad.rows.map(partial(_bad_batch, bad.reasons, verbatim))


def _bad_batch(reasons: Sequence[str], verbatim: bool, batch: RowBatch) -> memoryview:
    marked = np.flatnonzero(~np.isnan(batch.columns["reason"]))
    if not len(marked):
        return memoryview(b"")
    (file,) = text_cells(arrow.strings([batch.file]), verbatim).to_pylist()
    numbers = arrow.from_numpy(batch.columns["reason"][marked].astype(np.intp))
    cells = [text_cells(own.take(arrow.from_numpy(marked)), verbatim) for own in batch.cells()]
    reason = text_cells(arrow.strings(reasons), verbatim).take(numbers)
    return _rows([file, numbers_as_text("line", batch.columns["line"][marked]), reason, *cells])
