"""Many checks from one TOML file."""

import glob
import os
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from regcli.commands.check.request import Check
from regcli.declaring import Declared, Option, declared, pick
from regcli.errors import Place, UsageError, quoted, suggestion
from regcli.options import Conditions, ModelOptions, ReadOptions

_OWN_KEYS = {"name": str, "formula": str, "files": tuple, "each": bool}
_KEYS = {
    **{name: Declared(name, name, kind, Option("")) for name, kind in _OWN_KEYS.items()},
    **{
        own.flag.removeprefix("--").replace("-", "_"): own
        for own in declared(Conditions, ModelOptions, ReadOptions)
    },
}
_ADDED_TO_DEFAULTS = ("assertions", "fail_on", "allow")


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
