"""`check`: a fit, and the conditions that it must meet."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from regcli.commands.check.drift import drift_conditions, noise_conditions, parse_limits
from regcli.commands.fit import fit
from regcli.commands.queries import Query, ResultScope
from regcli.errors import RegressError, UsageError, listed, quoted, suggestion
from regcli.estimate.loading import Request
from regcli.estimate.restoring import restore
from regcli.execute.executor import Executor
from regcli.formula.expressions import is_condition
from regcli.options import Analyses, Conditions, ModelOptions, ReadOptions
from regcli.results import glossary, model_file
from regcli.results.records import CheckResult, Condition, Results, plain
from regcli.words.numbers import exact_enough

_CODES = (*glossary.NOTES, *glossary.VERDICTS)


class Check(NamedTuple):
    files: Sequence[str]
    formula: str | None
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    conditions: Conditions = Conditions()
    name: str | None = None

    def validate(self) -> None:
        """All that can be refused before any data is read."""
        conditions = self.conditions
        if (self.formula is None) == (conditions.baseline is None):
            message = "a check takes one formula, or else --baseline, whose model has its own"
            raise UsageError(message)
        if not (conditions.assertions or conditions.fail_on or conditions.baseline):
            hint = 'Add --assert "r_squared > 0.8", --fail-on CODE or --baseline model.json.'
            raise UsageError("there is no condition to check", hint=hint)
        if conditions.baseline and (changed := self._changed_options()):
            flags = listed(["--" + name for name in changed])
            raise UsageError(f"--baseline refits with the saved options, so {flags} cannot be set")
        for code in (*conditions.fail_on, *conditions.allow):
            if code not in _CODES and (code != glossary.NOISIER or code in conditions.fail_on):
                hint = suggestion(code, _CODES, "codes")
                raise UsageError(f"no note has the code {quoted(code)}", hint=hint)
        parse_limits(conditions.max_drift)
        for query in map(Query, conditions.assertions):
            if not is_condition(query.node):
                hint = 'Compare it with something, as in "r_squared > 0.8".'
                raise UsageError("this is not a condition", span=query.node.span, hint=hint)

    def outcome(self, formula: str | None) -> CheckResult:
        files = [file if file != "-" else "standard input" for file in self.files or "-"]
        options = [
            f"--{name} {' '.join(value) if isinstance(value, tuple) else value}"
            for name, value in self._changed_options().items()
        ]
        subject = self.formula or self.conditions.baseline or ""
        model = "" if self.name else " ".join([subject, *options])
        return CheckResult(self.name or listed(files, 3), files, formula, model)

    def _changed_options(self) -> dict[str, Any]:
        defaults = ModelOptions._field_defaults
        return {n: value for n, value in self.options._asdict().items() if value != defaults[n]}

    def failure(self, error: RegressError) -> CheckResult:
        return self.outcome(self.formula)._replace(error=str(error), error_status=error.exit_status)


@np.errstate(all="ignore")
def run_check(check: Check, executor: Executor) -> CheckResult:
    wanted, request = check.conditions, _request(check)
    queries = list(map(Query, wanted.assertions))
    diagnose = any(query.needs_diagnosis for query in queries)
    diagnose |= any(code in glossary.VERDICTS for code in wanted.fail_on)
    report, (fitted,) = fit(request, Analyses(diagnose=diagnose), executor)
    results = report.models[0]
    scope = ResultScope(results, fitted.design)
    conditions = [
        Condition("the model can be fitted", False, results.error(group), {}, results.group(group))
        for group in np.flatnonzero(results.failed).tolist()
    ]
    for query in queries:
        conditions += _asserted(query, scope)
    failing = dict.fromkeys(wanted.fail_on)
    if request.options.collinear == "drop" and "collinear" not in wanted.allow:
        failing["collinear"] = None
    for code in failing:
        conditions += _noted(code, results, stated=code in wanted.fail_on)
    if request.baseline:
        conditions += drift_conditions(fitted, scope, parse_limits(wanted.max_drift))
        if not wanted.max_drift and glossary.NOISIER not in wanted.allow:
            conditions += noise_conditions(fitted, results)
    if not conditions:
        raise UsageError("the baseline has no such coefficient to compare, so nothing was checked")
    notes = [note for note in results.brief_notes() if note["code"] not in failing]
    return check.outcome(request.formulas[0])._replace(conditions=conditions, notes=notes)


def _request(check: Check) -> Request:
    path = check.conditions.baseline
    if path is None:
        return Request(check.files, [check.formula or ""], check.reading, check.options)
    baseline = restore(model_file.load(path), path)
    reading, saved = baseline.reading(check.reading), baseline.saved
    return Request(check.files, [saved.formula], reading, saved.options, baseline=baseline)


def _asserted(query: Query, scope: ResultScope) -> Iterator[Condition]:
    holds, used = query.answer(scope)
    values = {label: plain(label, own) for label, own in used.items()}
    for group in np.flatnonzero(~scope.results.failed).tolist():
        own = {label: column[group] for label, column in values.items()}
        actual = ", ".join(
            f"{label} is undefined" if value is None else f"{label} = {exact_enough(value)}"
            for label, value in own.items()
        )
        if np.isnan(holds[group]) and None not in own.values():
            actual += ", which makes it undefined"
        yield Condition(
            query.text, bool(holds[group] == 1), actual, own, scope.results.group(group)
        )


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
        hint = "" if stated else f" --allow {code} accepts this."
        yield Condition(
            f"no note: {code}", False, " ".join(messages) + hint, {}, results.group(group)
        )
    if stated and not found:
        yield Condition(f"no note: {code}", True, "none")
