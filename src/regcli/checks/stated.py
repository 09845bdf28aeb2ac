"""Judge the conditions that the user states: --assert, --fail-on and --max-drift.

Most of them need a fit of the data that is being checked.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli import glossary
from regcli.checks.assertions import (
    assertion_conditions,
    baseline_values,
    drift_conditions,
    parse_drift_limits,
)
from regcli.checks.bad_rows import Marker, markers_for_notes
from regcli.checks.outcomes import Condition
from regcli.commands.fit import fit_loaded
from regcli.commands.queries import Query, QueryScope, QueryValues
from regcli.design.design import Design
from regcli.design.request import Request
from regcli.design.required_columns import required_by, required_by_expression
from regcli.design.row_filter import RowFilter
from regcli.errors import DataError, UsageError
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message, join_messages
from regcli.models.estimator import Fit
from regcli.models.frame_builder import groups_of
from regcli.options import AnalysisOptions, Conditions
from regcli.persist.restoring import RestoredModel
from regcli.results import Record, Results
from regcli.sources.table import Table

CAN_BE_FITTED = "the model can be fitted"


class _NewFit(NamedTuple):
    """A fit of the data that is being checked."""

    fit: Fit
    results: Results


class StatedConditions:
    """Judges the stated conditions in the rows that a request selects.

    Attributes
    ----------
    markers
        The rows behind the failures, once `judge` has run.
    notes
        The notes of the fit, if `judge` has made one.
    """

    def __init__(
        self,
        demands: Conditions,
        request: Request,
        table: Table,
        formula: Formula | None,
        baseline: RestoredModel | None,
    ) -> None:
        self.demands = demands
        self.assertions = [Query(text) for text in demands.assertions]
        self.request = request
        self.table = table
        self.formula = formula
        self.baseline = baseline
        self.markers: list[Marker] = []
        self.notes: list[Record] | None = None

    def judge(self, stands_alone: bool) -> list[Condition]:
        """Judge each stated condition, and return the outcomes.

        `stands_alone` means that the check has no default conditions. A formula is then always
        fitted, and it is an error if that fails.
        """
        asserts_on_fit = any(query.needs_fit for query in self.assertions)
        needs_fit = stands_alone or asserts_on_fit or self.demands.fail_on or self.demands.max_drift
        if not self.formula or not needs_fit:
            return self._judge_assertions(None)
        try:
            new_fit = self._fit(self.formula)
        except DataError as error:
            if stands_alone:
                raise
            # The default conditions may well show why, so they must still be reported.
            return [Condition(CAN_BE_FITTED, False, error.headline), *self._judge_assertions(None)]

        forbidden_codes = self._forbidden_note_codes()
        conditions = list(_unfitted_groups(new_fit.results))
        conditions += self._judge_assertions(new_fit)
        conditions += self._judge_notes(forbidden_codes, new_fit)
        if self.baseline and self.demands.max_drift:
            conditions += self._judge_drift(new_fit, self.baseline)
        notes = new_fit.results.brief_notes()
        self.notes = [note for note in notes if note["code"] not in forbidden_codes]
        return conditions

    def _fit(self, formula: Formula) -> _NewFit:
        """Fit the model, with whatever analyses the conditions refer to."""
        asserts_diagnostics = any(query.needs_diagnosis for query in self.assertions)
        fails_on_verdict = any(code in glossary.VERDICTS for code in self.demands.fail_on)
        analyses = AnalysisOptions(
            diagnose=asserts_diagnostics or fails_on_verdict,
            cv=any(query.needs_cv for query in self.assertions),
        )
        report, (fit,) = fit_loaded(self.request, self.table, [formula], analyses)
        return _NewFit(fit, report.models[0])

    def _row_filter(self) -> tuple[RowFilter, Mapping[str, Sequence[str]]]:
        """Return the rows that a fit would use, in the groups of --by, and the groups' labels."""
        request = self.request
        required = (
            required_by([self.formula] if self.formula else []) | request.required_by_options()
        )
        row_filter = RowFilter(
            (required | required_by_expression(request.where)).attach_to(self.table),
            required.missing_value_rules(self.table),
            request.where,
            request.weights,
            dropped_batches=request.dropped_batches,
        )
        groups, labels = groups_of(self.table, row_filter, request.options.by)
        return row_filter._replace(groups=groups), labels

    def _baseline_design(self, baseline: RestoredModel) -> Design:
        row_filter, _ = self._row_filter()
        return baseline.model(self.table, row_filter.comparisons).design

    def _judge_assertions(self, new_fit: _NewFit | None) -> list[Condition]:
        """Judge each assertion in each group. Without a fit, skip those that need one."""
        queries = [query for query in self.assertions if new_fit or not query.needs_fit]
        if not queries:
            return []

        group_labels: Mapping[str, Sequence[str]]
        if new_fit:
            row_filter = new_fit.fit.frame.row_filter
            group_labels = new_fit.results.groups
            values = QueryValues.of_fit(new_fit.results, new_fit.fit)
            is_judged = ~new_fit.results.failed
        else:
            row_filter, group_labels = self._row_filter()
            values = QueryValues(row_filter.groups.size)
            is_judged = np.ones(row_filter.groups.size, dtype=bool)
        values = values.with_columns(queries, self.table, row_filter)

        saved_values = None
        if self.baseline:
            saved = self.baseline.saved
            groups = row_filter.groups
            group_of_fit = groups.of_labels(self.table, [fit.group for fit in saved.fits])
            design = self._baseline_design(self.baseline)
            saved_values = baseline_values(saved, design, group_of_fit, groups.size)

        scope = QueryScope(values, saved_values)
        conditions: list[Condition] = []
        for query in queries:
            conditions += assertion_conditions(query, scope, group_labels, is_judged)
        return conditions

    def _forbidden_note_codes(self) -> list[str]:
        """Return the codes of --fail-on, and `collinear` unless dropped terms are allowed."""
        codes = list(self.demands.fail_on)
        if self.request.options.collinear == "drop" and "collinear" not in self.demands.allow:
            codes.append("collinear")
        return list(dict.fromkeys(codes))

    def _judge_notes(self, codes: Sequence[str], new_fit: _NewFit) -> list[Condition]:
        """Demand that the fit has no note with any of these codes.

        A code that the user did not state is shown only if it fails, and --allow can accept it.
        """
        results = new_fit.results
        conditions = []
        failed_codes = []
        for code in codes:
            text = f"no note: {code}"
            is_stated = code in self.demands.fail_on
            messages_by_group = _note_messages(code, results)
            if messages_by_group:
                failed_codes.append(code)
            elif is_stated:
                conditions.append(Condition(text, True, "The fit has no such note."))
            for group, messages in messages_by_group.items():
                failure = Condition(
                    text,
                    passed=False,
                    actual=join_messages(" ", messages),
                    group=results.group(group),
                    codes=[] if is_stated else [code],
                )
                conditions.append(failure)
        self.markers += markers_for_notes(failed_codes, results, new_fit.fit.frame.row_filter)
        return conditions

    def _judge_drift(self, new_fit: _NewFit, baseline: RestoredModel) -> list[Condition]:
        limits = parse_drift_limits(self.demands.max_drift)
        design = self._baseline_design(baseline)
        conditions = list(
            drift_conditions(new_fit.fit, new_fit.results, baseline.saved.fits, design, limits)
        )
        if not conditions and not new_fit.results.groups:
            template = "{} names no coefficient that both the baseline and the new fit have."
            raise UsageError(Message(template, Flag("--max-drift")))
        return conditions


def _unfitted_groups(results: Results) -> Iterator[Condition]:
    for group in np.flatnonzero(results.failed).tolist():
        yield Condition(CAN_BE_FITTED, False, results.error(group), group=results.group(group))


def _note_messages(code: str, results: Results) -> dict[int, list[str]]:
    """Return the messages of the notes or diagnostic verdicts with a code, by group.

    A diagnostic that could not be tested counts as flagged, so that it cannot pass unnoticed.
    """
    messages: dict[int, list[str]] = {}
    for note in results.notes:
        if note.code == code:
            for group in np.flatnonzero(note.groups).tolist():
                messages.setdefault(group, []).append(note.message(group))

    if code in glossary.VERDICTS:
        for group, rows in enumerate(results.tables["diagnostics"].records(slice(None))):
            verdicts = [
                row["verdict"]
                for row in rows
                if row["code"] == code and (row["flagged"] or not row["tested"])
            ]
            if verdicts and not results.failed[group]:
                messages[group] = verdicts
    return messages
