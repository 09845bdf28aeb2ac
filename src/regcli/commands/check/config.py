"""Many checks from one TOML file."""

import glob
import os
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from regcli.commands.check.running import Check
from regcli.errors import Place, UsageError, quoted, suggestion
from regcli.options import ModelOptions, ReadOptions, pick

_LISTS = ("files", "assert", "fail_on", "allow", "max_drift", "by", "cluster", "na")
_CONDITIONS = ("assert", "fail_on", "allow")  # a check adds its own to the defaults
_TEXTS = ("name", "formula", "baseline", "where", "weights", "se", "collinear")
_KINDS: dict[str, type] = {
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys((*_TEXTS, "sep", "encoding", "decimal", "date_format", "sheet"), str),
    **dict.fromkeys(("lags", "skip", "skip_footer", "block_size"), int),
    **dict.fromkeys(("each", "no_header"), bool),
    "level": float,
}
_KIND_NAMES = {
    list: "text or a list of text",
    str: "text",
    int: "a whole number",
    bool: "true or false",
    float: "a number",
}


def read_checks(path: str) -> list[Check]:
    """Paths in the file are relative to its folder."""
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
    tables = document.get("check")
    if not isinstance(tables, list) or not tables:
        raise UsageError("there is no [[check]] table", place=Place(path))
    checks: list[Check] = []
    for number, table in enumerate(tables, 1):
        try:
            defaults, own = _settings(document.get("defaults", {})), _settings(table)
            added = {key: defaults.get(key, []) + own.get(key, []) for key in _CONDITIONS}
            settings = defaults | own | added
            for check in _checks(settings, os.path.dirname(path)):
                check.validate()
                check.options.validate()
                check.reading.validate()
                checks.append(check)
        except UsageError as error:
            error.place = Place(path, number, None, "check")
            raise
    return checks


def _settings(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError("[defaults] and each [[check]] must be a table")
    settings = {}
    for spelled, value in table.items():
        key = {"file": "files"}.get(spelled, spelled.replace("-", "_"))
        if key not in _KINDS:
            raise UsageError(f"unknown key {quoted(spelled)}", hint=suggestion(key, _KINDS, "keys"))
        if key in settings:
            raise UsageError(f"{key} is set twice")
        kind = _KINDS[key]
        value = [value] if kind is list and isinstance(value, str) else value
        if type(value) is not kind or (isinstance(value, list) and set(map(type, value)) - {str}):
            raise UsageError(f"{spelled} takes {_KIND_NAMES[kind]}")
        settings[key] = value
    return settings


def _checks(settings: Mapping[str, Any], folder: str) -> Iterator[Check]:
    if not settings.get("files"):
        raise UsageError("a check needs `files`")
    matches = (path for pattern in settings["files"] for path in _matches(pattern, folder))
    files = list(dict.fromkeys(matches))
    baseline, name = settings.get("baseline"), settings.get("name")
    check = Check(
        files,
        settings.get("formula"),
        pick(ReadOptions, settings),
        pick(ModelOptions, settings),
        assertions=settings.get("assert", ()),
        fail_on=settings.get("fail_on", ()),
        allow=settings.get("allow", ()),
        baseline=baseline and os.path.join(folder, baseline),
        max_drift=settings.get("max_drift", ()),
        name=name,
    )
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
