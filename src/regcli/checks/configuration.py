"""What a check is asked to do, and how a TOML file of several checks is read."""

import glob
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from regcli import glossary
from regcli.checks.assertions import parse_drift_limits
from regcli.checks.outcomes import CheckResult
from regcli.commands.queries import Query
from regcli.declarations import DeclaredOption, Option, build_options, declared_options
from regcli.errors import DataError, Place, RegressError, UsageError, join_words, quoted, suggestion
from regcli.formula.expressions import is_condition
from regcli.hints import Alternatives, Flag, Message
from regcli.options import Conditions, ModelOptions, ReadOptions
from regcli.persist.restoring import RestoredModel
from regcli.urls import is_url, refuse_credentials

_NOTE_CODES = (*glossary.NOTES, *glossary.VERDICTS)

# A [[check]] table has these keys, with these types, as well as a key for each option.
_CHECK_KEYS = {"name": str, "formula": str, "files": tuple}
# A check adds its values of these options to those of [defaults], instead of replacing them.
_CUMULATIVE_OPTIONS = ("assertions", "fail_on", "allow")
_OPTIONS_WITHOUT_MODEL = ("where", "by", "batch", "window")


class InMemoryInputs(NamedTuple):
    """What a Python caller gives in place of files."""

    data: Sequence[Any] = ()
    array_columns: Sequence[str] = ()  # the columns that were passed as arrays beside the table
    baseline: RestoredModel | None = None


class Check(NamedTuple):
    """One check: the data, perhaps a formula or a baseline, and the conditions to be met."""

    files: Sequence[str]
    formula: str | None
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    conditions: Conditions = Conditions()
    name: str | None = None
    in_memory: InMemoryInputs = InMemoryInputs()

    def validate(self) -> None:
        """Raise a `UsageError` for any mistake that shows before the data is read."""
        self._require_compatible_options()
        conditions = self.conditions
        for code in conditions.fail_on:
            _require_known_code(code, _NOTE_CODES)
        for allowance in conditions.allow:
            code, _, _column = allowance.partition(":")
            _require_known_code(code, (*glossary.CONDITIONS, *_NOTE_CODES))
        parse_drift_limits(conditions.max_drift)

        for assertion in conditions.assertions:
            query = Query(assertion)
            if not (conditions.baseline or self.options.batch):
                query.reject_baseline_calls()
            if not is_condition(query.node):
                hint = 'Write a comparison, such as "r_squared > 0.8".'
                raise UsageError(
                    "An assertion must be a condition that is true or false.",
                    span=query.node.span,
                    hint=hint,
                )

    def empty_result(self, formula: str | None) -> CheckResult:
        """Return a result that names this check, but has no conditions yet."""
        files = ["standard input" if file == "-" else file for file in self.files or ["-"]]
        if self.name:
            return CheckResult(self.name, files, formula)
        return CheckResult(join_words(files, 3), files, formula, self._describe_model())

    def error_result(self, error: RegressError) -> CheckResult:
        """Return the result for this check when an error has kept it from running."""
        result = self.empty_result(self.formula)
        return result._replace(error=str(error), error_status=error.exit_status)

    def for_each_file(self) -> list["Check"]:
        """Return this check, or with --each a check for each of its files."""
        if not self.conditions.each or not self.files:
            return [self]
        return [
            self._replace(files=[file], name=f"{self.name}: {file}" if self.name else None)
            for file in self.files
        ]

    def _require_compatible_options(self) -> None:
        conditions = self.conditions
        baseline_flag = Flag("--baseline")
        if self.formula is not None and conditions.baseline:
            template = "A check takes either a formula or {}, but not both."
            raise UsageError(Message(template, baseline_flag))

        names = self._non_default_options()
        if conditions.baseline and names:
            template = "{} uses the options that were saved with the model. Remove {}."
            raise UsageError(Message(template, baseline_flag, _listed_flags(names)))
        if conditions.backtest and not self.options.batch:
            template = "{} needs {} to name the column that identifies the batches."
            raise UsageError(Message(template, Flag("--backtest"), Flag("--batch")))

        has_history = bool(conditions.baseline or self.options.batch)
        if conditions.max_drift and not has_history:
            template = "{} needs {} or {}, for the earlier fit that the new fit is compared with."
            raise UsageError(Message(template, Flag("--max-drift"), baseline_flag, Flag("--batch")))
        if not (conditions.assertions or conditions.fail_on or has_history):
            hint = Message(
                "Add {}, {}, {} or {}.",
                Flag("--batch", "COLUMN"),
                Flag("--baseline", "model.json"),
                Alternatives('--assert "r_squared > 0.8"', "assertions='r_squared > 0.8'"),
                Flag("--fail-on", "CODE"),
            )
            raise UsageError("There is no condition to check.", hint=hint)
        if self.formula is None and not conditions.baseline:
            self._require_no_model([name for name in names if name not in _OPTIONS_WITHOUT_MODEL])
        if conditions.each and conditions.bad_rows and len(self.files) > 1:
            template = "{} writes one file, so it cannot be used with {} and several files."
            raise UsageError(Message(template, Flag("--bad-rows"), Flag("--each")))

    def _require_no_model(self, model_options: Sequence[str]) -> None:
        """Refuse whatever needs a fit, in a check that has no formula."""
        hint = 'Add a formula, such as "y ~ x".'
        names = [name for name in ("fail_on", "max_drift") if getattr(self.conditions, name)]
        if names := [*model_options, *names]:
            template = "{} applies to a model, but the check has no formula."
            raise UsageError(Message(template, _listed_flags(names[:1])), hint=hint)
        for assertion in self.conditions.assertions:
            query = Query(assertion)
            if query.needs_fit or query.call_of("baseline"):
                message = "This assertion is about a model, but the check has no formula."
                raise UsageError(message, span=query.node.span, hint=hint)

    def _describe_model(self) -> str:
        """Return the formula or the baseline's path, followed by the model's options.

        This identifies the check in a JUnit file, so it is spelled alike in every interface.
        """
        words = [self.formula or self.conditions.baseline or ""]
        for name, value in self._non_default_options().items():
            words.append(f"--{name}")
            words.append(" ".join(value) if isinstance(value, tuple) else str(value))
        return " ".join(words)

    def _non_default_options(self) -> dict[str, Any]:
        defaults = ModelOptions._field_defaults
        options = self.options._asdict()
        return {name: value for name, value in options.items() if value != defaults[name]}


def _listed_flags(names: Iterable[str]) -> str:
    return join_words([Message("{}", Flag("--" + name.replace("_", "-"))) for name in names])


def _require_known_code(code: str, known_codes: Sequence[str]) -> None:
    if code not in known_codes:
        hint = suggestion(code, known_codes, "codes")
        raise UsageError(f"There is no code {quoted(code)}.", hint=hint)


def read_checks(path: str) -> list[Check]:
    """Read and validate the checks of a TOML file. Paths in it are relative to its folder."""
    document = _read_toml(path)
    tables = document.get("check")
    if not isinstance(tables, list) or not tables:
        raise UsageError("The config file needs at least one [[check]] table.", place=Place(path))

    checks = []
    for number, table in enumerate(tables, 1):
        try:
            defaults = _parse_settings(document.get("defaults", {}))
            settings = _with_defaults(_parse_settings(table), defaults)
            checks += _build_checks(settings, os.path.dirname(path))
        except UsageError as error:
            error.place = Place(path, number, unit="check")
            raise
    return checks


def as_backtests(checks: Sequence[Check]) -> list[Check]:
    """Turn the checks that have batches into backtests, and leave out the others."""
    backtests = [
        check._replace(conditions=check.conditions._replace(backtest=True))
        for check in checks
        if check.options.batch
    ]
    if not backtests:
        template = "{} needs a check with the key `batch`, and the config file has none."
        raise UsageError(Message(template, Flag("--backtest")))
    return backtests


def _read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = tomllib.loads(file.read())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"The config file is not valid TOML: {error}.", place=Place(path)
        ) from error

    for key in document:
        if key not in ("check", "defaults"):
            hint = "Write each check as a [[check]] table, and put shared settings in [defaults]."
            raise UsageError(f"The key {quoted(key)} is unknown.", place=Place(path), hint=hint)
    return document


def _declarations_by_key() -> dict[str, DeclaredOption]:
    """Return the declaration of each key that a table may have, spelled with underscores."""
    declarations = {
        key: DeclaredOption(key, key, kind, Option("")) for key, kind in _CHECK_KEYS.items()
    }
    for declaration in declared_options(Conditions, ModelOptions, ReadOptions):
        key = declaration.flag.removeprefix("--").replace("-", "_")
        declarations[key] = declaration
    return declarations


def _parse_settings(table: Any) -> dict[str, Any]:
    """Check the keys and values of a table, and return the values by their options' names."""
    if not isinstance(table, dict):
        raise UsageError("[defaults] and each [[check]] must be a TOML table.")
    declarations = _declarations_by_key()
    settings = {}
    for written_key, value in table.items():
        key = "files" if written_key == "file" else written_key.replace("-", "_")
        if key not in declarations:
            hint = suggestion(key, declarations, "keys")
            raise UsageError(f"The key {quoted(written_key)} is unknown.", hint=hint)
        # An error about the value then names the key as it was written, and not the flag.
        declaration = declarations[key]._replace(flag=written_key)
        if declaration.name in settings:
            raise UsageError(f"The key {quoted(key)} is set twice. Remove one of the two.")
        settings[declaration.name] = declaration.checked(value)
    return settings


def _with_defaults(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    merged = defaults | settings
    for name in _CUMULATIVE_OPTIONS:
        merged[name] = defaults.get(name, ()) + settings.get(name, ())
    return merged


def _build_checks(settings: Mapping[str, Any], folder: str) -> list[Check]:
    """Return the check that a table describes, or with `each` a check for each of its files."""
    if not settings.get("files"):
        raise UsageError("The check needs the key `files`, which names its data.")
    paths = []
    for pattern in settings["files"]:
        paths += _expand_pattern(pattern, folder)

    conditions = build_options(Conditions, settings)
    if conditions.baseline:
        conditions = conditions._replace(baseline=_locate(conditions.baseline, folder))
    if conditions.bad_rows:
        conditions = conditions._replace(bad_rows=_locate(conditions.bad_rows, folder))
    check = Check(
        files=list(dict.fromkeys(paths)),
        formula=settings.get("formula"),
        reading=build_options(ReadOptions, settings),
        options=build_options(ModelOptions, settings),
        conditions=conditions,
        name=settings.get("name"),
    )
    check.validate()
    return check.for_each_file()


def _locate(path: str, folder: str) -> str:
    """Return a URL as it is, and any other path of a config file from that file's folder."""
    refuse_credentials(path)
    return path if is_url(path) else os.path.join(folder, path)


def _expand_pattern(pattern: str, folder: str) -> list[str]:
    """Return the paths that match a pattern.

    A pattern that matches nothing is returned as a path, so that it fails as a missing file.
    """
    path = _locate(pattern, folder)
    if is_url(path):
        from regcli.sources.object_storage import expand_pattern

        try:
            return expand_pattern(path)
        except DataError:  # This check will fail when it reads, and the others can still run.
            return [path]
    if os.path.exists(path):
        return [path]
    matches = glob.glob(os.path.join(glob.escape(folder), pattern))
    return sorted(matches) or [path]
