"""One check, as the command line or a config file asks for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from regcli.commands.check.drift import parse_limits
from regcli.commands.queries import Query
from regcli.errors import RegressError, UsageError, listed, quoted, suggestion
from regcli.estimate.restoring import Restored
from regcli.formula.expressions import is_condition
from regcli.options import Conditions, ModelOptions, ReadOptions
from regcli.results import glossary
from regcli.results.checks import CheckResult

_CODES = (*glossary.NOTES, *glossary.VERDICTS)


class InMemory(NamedTuple):
    """What a Python caller gives in place of files."""

    data: Sequence[Any] = ()
    apart: Sequence[str] = ()
    baseline: Restored | None = None


class Check(NamedTuple):
    files: Sequence[str]
    formula: str | None
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    conditions: Conditions = Conditions()
    name: str | None = None
    in_memory: InMemory = InMemory()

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
            raise UsageError(f"--baseline has its saved options, so {flags} cannot be set")
        if self.options.batch:
            raise UsageError("--batch goes with --save, when the baseline is made")
        for code in conditions.fail_on:
            _require_code(code, _CODES)
        for code in conditions.allow:
            _require_code(code.partition(":")[0], (*glossary.CONDITIONS, *_CODES))
        parse_limits(conditions.max_drift)
        for query in map(Query, conditions.assertions):
            if not conditions.baseline:
                query.require_no_baseline()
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


def _require_code(code: str, known: Sequence[str]) -> None:
    if code not in known:
        raise UsageError(
            f"nothing has the code {quoted(code)}", hint=suggestion(code, known, "codes")
        )
