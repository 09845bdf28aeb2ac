"""One check as the command line asks for it, and many from a TOML file."""

import glob
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from regcli import glossary
from regcli.checks.assertions import parse_limits
from regcli.checks.outcomes import CheckResult
from regcli.commands.queries import Query
from regcli.declarations import Declared, Option, declared, pick
from regcli.errors import Place, RegressError, UsageError, join_words, quoted, suggestion
from regcli.formula.expressions import is_condition
from regcli.options import Conditions, ModelOptions, ReadOptions
from regcli.persist.restoring import Restored

_CODES = (*glossary.NOTES, *glossary.VERDICTS)

_OWN_KEYS = {"name": str, "formula": str, "files": tuple, "each": bool}
_KEYS = {
    **{name: Declared(name, name, kind, Option("")) for name, kind in _OWN_KEYS.items()},
    **{
        own.flag.removeprefix("--").replace("-", "_"): own
        for own in declared(Conditions, ModelOptions, ReadOptions)
    },
}
_ADDED_TO_DEFAULTS = ("assertions", "fail_on", "allow")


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
            flags = join_words(["--" + name for name in changed])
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
        return CheckResult(self.name or join_words(files, 3), files, formula, model)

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


def read_checks(path: str) -> list[Check]:
    """Paths in the file are relative to its folder."""
    document = _document(path)
    tables = document.get("check")
    if not isinstance(tables, list) or not tables:
        raise UsageError("there is no [[check]] table", place=Place(path))
    checks: list[Check] = []
    for number, table in enumerate(tables, 1):
        try:
            defaults, own = _settings(document.get("defaults", {})), _settings(table)
            added = {key: defaults.get(key, ()) + own.get(key, ()) for key in _ADDED_TO_DEFAULTS}
            checks += _checks(defaults | own | added, os.path.dirname(path))
        except UsageError as error:
            error.place = Place(path, number, None, "check")
            raise
    return checks


def _document(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = tomllib.loads(file.read())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"this is not TOML: {error}", place=Place(path)) from error
    for key in document.keys() - {"check", "defaults"}:
        hint = "Each check is a [[check]] table; [defaults] holds what they share."
        raise UsageError(f"unknown key {quoted(key)}", place=Place(path), hint=hint)
    return document


def _settings(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError("[defaults] and each [[check]] must be a table")
    settings = {}
    for spelled, value in table.items():
        key = "files" if spelled == "file" else spelled.replace("-", "_")
        if key not in _KEYS:
            raise UsageError(f"unknown key {quoted(spelled)}", hint=suggestion(key, _KEYS, "keys"))
        own = _KEYS[key]._replace(flag=spelled)
        if own.name in settings:
            raise UsageError(f"{key} is set twice")
        settings[own.name] = own.checked(value)
    return settings


def _checks(settings: Mapping[str, Any], folder: str) -> Iterator[Check]:
    if not settings.get("files"):
        raise UsageError("a check needs `files`")
    matches = (path for pattern in settings["files"] for path in _matches(pattern, folder))
    files, name = list(dict.fromkeys(matches)), settings.get("name")
    conditions = pick(Conditions, settings)
    if conditions.baseline:
        conditions = conditions._replace(baseline=os.path.join(folder, conditions.baseline))
    if conditions.bad_rows:
        conditions = conditions._replace(bad_rows=os.path.join(folder, conditions.bad_rows))
    reading, options = pick(ReadOptions, settings), pick(ModelOptions, settings)
    check = Check(files, settings.get("formula"), reading, options, conditions, name)
    check.validate()
    if not settings.get("each"):
        yield check
        return
    for file in files:
        yield check._replace(files=[file], name=name and f"{name}: {file}")


def _matches(pattern: str, folder: str) -> list[str]:
    """A pattern that matches nothing stays as it is, and fails as a missing file."""
    path = os.path.join(folder, pattern)
    found = [] if os.path.exists(path) else glob.glob(os.path.join(glob.escape(folder), pattern))
    return sorted(found) or [path]
