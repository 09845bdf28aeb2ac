"""`check`: one read of the data, and the conditions that it must meet."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regcli import glossary
from regcli.checks.assertions import asserted, drift_conditions, known_of_baseline, parse_limits
from regcli.checks.batches import (
    Marker,
    bad_rows,
    markers_of_findings,
    markers_of_notes,
    measure_delivery,
    plan_delivery,
)
from regcli.checks.configuration import Check
from regcli.checks.messages import diagnosis
from regcli.checks.outcomes import CheckResult, Condition
from regcli.checks.rules import Finding, findings
from regcli.commands.fit import fit_loaded
from regcli.commands.queries import Known, Query, ResultScope
from regcli.design.design import Design
from regcli.design.model_data import load
from regcli.design.request import Request
from regcli.design.sample import RowFilter
from regcli.errors import DataError, UsageError
from regcli.execute.executor import Executor
from regcli.models.estimator import Fit
from regcli.models.frame_builder import groups_of
from regcli.options import Analyses
from regcli.persist import model_file
from regcli.persist.profiling import column_figures
from regcli.persist.restoring import Restored, restore
from regcli.results import Record, Results
from regcli.sources.header import fold

_CAN_BE_FITTED = "the model can be fitted"


@np.errstate(all="ignore")
def run_check(check: Check, executor: Executor) -> CheckResult:
    return _Run(check, executor).result()


class _Run:
    def __init__(self, check: Check, executor: Executor) -> None:
        self.check, self.wanted = check, check.conditions
        self.queries = list(map(Query, self.wanted.assertions))
        self.baseline = _baseline(check)
        described = [name for query in self.queries for name in query.columns]
        request = _request(check, self.baseline, described)
        self.request, self.table, self.formulas = load(request, executor)
        self.markers: list[Marker] = []
        self.sample: RowFilter | None = None
        self.saved_design: Design | None = None

    def result(self) -> CheckResult:
        wanted, baseline = self.wanted, self.baseline
        defaults = self.compare_with(baseline) if baseline else []
        notes: list[Record] = [
            {"code": c, "message": m} for c, m in dict.fromkeys(self.table.notes)
        ]
        if baseline:
            notes += [
                warning | {"message": f"From the baseline's fit: {warning['message']}"}
                for warning in baseline.saved.brief_warnings()
            ]
        stated, fitted = list[Condition](), None
        needs_fit = wanted.fail_on or wanted.max_drift or any(q.needs_fit for q in self.queries)
        if needs_fit or not baseline:
            try:
                fitted = self.fit()
            except DataError as error:
                if not baseline:
                    raise
                stated.append(Condition(_CAN_BE_FITTED, False, error.headline))
        if fitted:
            stated += _unfitted_groups(fitted[0])
        stated += self.assertions(fitted)
        if fitted:
            failing = self.failing_notes()
            stated += self.on_notes(failing, *fitted) + self.drift(*fitted)
            notes = [note for note in fitted[0].brief_notes() if note["code"] not in failing]
        failures = [condition for condition in defaults if not condition.passed]
        return self.check.outcome(self.request.formulas[0])._replace(
            conditions=failures + stated + defaults[len(failures) :],
            notes=notes,
            bad_rows=bad_rows(self.table, self.markers) if wanted.bad_rows else None,
        )

    def compare_with(self, baseline: Restored) -> list[Condition]:
        plan, profile = plan_delivery(self.request, baseline, self.table), baseline.saved.profile
        assert plan.scorer is not None
        self.sample, self.saved_design = plan.row_filter, plan.scorer.model.design
        delivery = measure_delivery(plan, baseline, self.table)
        found = [finding for finding in findings(delivery, profile) if not self.allows(finding)]
        self.markers += markers_of_findings(found, delivery, plan, baseline, self.table)
        return diagnosis(found, delivery, profile)

    def allows(self, finding: Finding) -> bool:
        allowed = set(map(fold, self.wanted.allow))
        return finding.code in allowed or fold(f"{finding.code}:{finding.subject}") in allowed

    def fit(self) -> tuple[Results, Fit]:
        diagnose = any(query.needs_diagnosis for query in self.queries)
        diagnose |= any(code in glossary.VERDICTS for code in self.wanted.fail_on)
        asked = Analyses(diagnose=diagnose, cv=any(query.needs_cv for query in self.queries))
        report, (fit,) = fit_loaded(self.request, self.table, self.formulas, asked)
        return report.models[0], fit

    def assertions(self, fitted: tuple[Results, Fit] | None) -> list[Condition]:
        """Without a fit, only those that need none."""
        queries = [query for query in self.queries if fitted or not query.needs_fit]
        if not queries:
            return []
        labels: Mapping[str, Sequence[str]]
        if fitted:
            results, fit = fitted
            sample, labels, known = fit.frame.row_filter, results.groups, Known.of(results, fit)
            groups, judged = sample.groups, ~results.failed
        else:
            assert self.sample is not None
            sample = self.sample
            groups, labels = groups_of(self.table, sample, self.request.options.by)
            known, judged = Known(groups.size), np.ones(groups.size, dtype=bool)
        if names := self.request.described:
            known = known._replace(columns=column_figures(self.table, sample, groups, names))
        before = None
        if self.baseline and self.saved_design:
            saved = self.baseline.saved
            numbers = groups.of_labels(self.table, [fit.group for fit in saved.fits])
            before = known_of_baseline(saved, self.saved_design, numbers, groups.size)
        scope = ResultScope(known, before)
        return [own for query in queries for own in asserted(query, scope, labels, judged)]

    def failing_notes(self) -> list[str]:
        lifted = self.request.options.collinear != "drop" or "collinear" in self.wanted.allow
        return list(dict.fromkeys([*self.wanted.fail_on, *([] if lifted else ["collinear"])]))

    def on_notes(self, codes: Sequence[str], results: Results, fit: Fit) -> list[Condition]:
        by_code = {code: list(_noted(code, results, code in self.wanted.fail_on)) for code in codes}
        failed = [code for code, own in by_code.items() if not all(each.passed for each in own)]
        self.markers += markers_of_notes(failed, results, fit.frame.row_filter)
        return [condition for own in by_code.values() for condition in own]

    def drift(self, results: Results, fit: Fit) -> list[Condition]:
        if not (self.wanted.max_drift and self.baseline and self.saved_design):
            return []
        limits = parse_limits(self.wanted.max_drift)
        saved_fits = self.baseline.saved.fits
        conditions = list(drift_conditions(fit, results, saved_fits, self.saved_design, limits))
        if not conditions and not results.groups:
            raise UsageError("--max-drift finds no such coefficient in the baseline to compare")
        return conditions


def _baseline(check: Check) -> Restored | None:
    path = check.conditions.baseline
    if not path:
        return None
    return check.in_memory.baseline or restore(model_file.load(path), path)


def _request(check: Check, baseline: Restored | None, described: Sequence[str]) -> Request:
    data, apart, _ = check.in_memory
    request = Request(
        data or check.files, [check.formula or ""], check.reading, check.options, apart=apart
    )
    request = request._replace(allow=check.conditions.allow)
    if baseline:
        request = request._replace(
            formulas=[baseline.saved.formula],
            reading=baseline.reading(check.reading),
            options=baseline.saved.options._replace(batch=None),
            baseline=baseline.as_baseline(),
        )
    cells = bool(check.conditions.bad_rows)
    return request._replace(cells=cells, described=list(dict.fromkeys(described))).validated()


def _unfitted_groups(results: Results) -> Iterator[Condition]:
    for group in np.flatnonzero(results.failed).tolist():
        yield Condition(_CAN_BE_FITTED, False, results.error(group), {}, results.group(group))


def _noted(code: str, results: Results, stated: bool) -> Iterator[Condition]:
    """A condition that nobody stated is shown only when it fails."""
    found: dict[int, list[str]] = {}
    for note in (note for note in results.notes if note.code == code):
        for group in np.flatnonzero(note.groups).tolist():
            found.setdefault(group, []).append(note.message(group))
    if code in glossary.VERDICTS:
        for group, rows in enumerate(results.tables["diagnostics"].records(slice(None))):
            own = [row for row in rows if row["code"] == code]
            raised = [row["verdict"] for row in own if row["flagged"] or not row["tested"]]
            found |= {group: raised} if raised and not results.failed[group] else {}
    for group, messages in found.items():
        actual, codes = " ".join(messages), [] if stated else [code]
        yield Condition(f"no note: {code}", False, actual, {}, results.group(group), codes)
    if stated and not found:
        yield Condition(f"no note: {code}", True, "none")
