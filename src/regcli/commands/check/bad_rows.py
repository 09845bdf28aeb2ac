"""The rows behind a failure. A fault of the whole delivery, such as its length, has none."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.commands.check.delivery import known_labels
from regcli.commands.check.findings import ERRORS, ROWS, Delivery, Finding
from regcli.commands.rows import row_stream
from regcli.design.sample import Cause, Sample
from regcli.estimate.restoring import Restored
from regcli.estimate.scoring import Scorer
from regcli.estimate.tallying import Plan
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.results.checks import BadRows
from regcli.results.records import Results
from regcli.sources.table import Block, Table
from regcli.words.numbers import grouped

_FAR = 4  # SDs of the errors
_MOST_ROWS = 2**15  # of a block, as its matrix may be wide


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
    sample, usual, markers = plan.sample, baseline.saved.profile.figures, {}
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


def markers_of_notes(codes: Sequence[str], results: Results, sample: Sample) -> Iterator[Marker]:
    if "missing-values" in codes:
        for name in dict.fromkeys(n for own in sample.gaps for n in (*own.numbers, *own.keys)):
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


def _chosen(sample: Sample, block: Block, marked: Bools) -> Bools:
    chosen = sample.chosen(block)
    return marked if chosen is None else marked & chosen


def _empty(name: str, is_number: bool, block: Block) -> Bools:
    return np.isnan(block.values(name)) if is_number else block.codes(name) < 0


def _dropped_for(sample: Sample, name: str, block: Block) -> Bools:
    lost = sample.screen(block)[2]
    return lost.get(Cause("missing", name), np.zeros(block.size, dtype=bool))


def _outside(sample: Sample, name: str, low: float, high: float, block: Block) -> Bools:
    return _chosen(sample, block, (block.values(name) < low) | (block.values(name) > high))


def _unknown(sample: Sample, key: str, known: Ints, block: Block) -> Bools:
    return _chosen(sample, block, ~np.isin(block.codes(key), np.append(known, -1)))


def _on_lines(places: Mapping[str | None, Sequence[int]], block: Block) -> Bools:
    lines = places.get(block.partition.file, places.get(None, []))
    return np.isin(block.lines(np.arange(block.size)), lines)


def _undefined(sample: Sample, scorer: Scorer, block: Block) -> Bools:
    marked = np.zeros(block.size, dtype=bool)
    if rows := sample.rows(block):
        marked[rows.positions] = scorer.score(rows).undefined
    return marked


def _missed(sample: Sample, scorer: Scorer, limit: float, block: Block) -> Bools:
    marked = np.zeros(block.size, dtype=bool)
    if rows := sample.rows(block):
        observed, fitted, *_ = scorer.score(rows)
        weights = 1 if rows.weights is None else rows.weights
        marked[rows.positions] = np.abs(observed - fitted) * np.sqrt(weights) > limit
    return marked
