"""Saved models of earlier versions, as documents of the present one."""

import re
from collections.abc import Callable
from typing import Any

Document = dict[str, Any]
_FIRST_SHORT_YEAR = 1969  # of version 1, as of strptime
_ISO_LABEL = r"\d{4}-\d\d-\d\d(T[\d:.]+)?"


def upgraded(document: Document) -> Document:
    for step in _STEPS[document["version"] - 1 :]:
        document = step(document)
    return document


def _from_1(document: Document) -> Document:
    """Version 1 did not record how it read its keys, but their labels show it."""
    labels = dict(document["levels"])
    for effect in document["effects"]:
        labels |= effect["levels"]
    for name in document["options"]["by"]:
        labels[name] = [fit["group"][name] for fit in document["fits"]]
    keys = {re.sub(r"^C\(`?|`?\)$", "", name): _key_of_1(own) for name, own in labels.items()}
    columns = {name: _column_of_1(**own) for name, own in document["columns"].items()}
    fits = document["fits"]
    ends = {
        name: {
            end: [fit["ranges"][name][n] for fit in fits] for n, end in enumerate(("min", "max"))
        }
        for name in fits[0]["ranges"]
    }
    return document | {
        "estimator": "least-squares",
        "options": document["options"] | {"batch": None},
        "columns": columns,
        "keys": keys,
        "figures": {name: [fit[name] for fit in fits] for name in ("nobs", "sigma")},
        "column_figures": ends,
        "profile": _profile_of_1(fits, ends),
    }


def _from_2(document: Document) -> Document:
    options = document["options"] | dict.fromkeys(["family", "time", "panel"])
    return document | {"options": options, "constant_pi": False, "clock": None}


def _from_3(document: Document) -> Document:
    """Version 3 had classical standard errors for every family, unless others were named."""
    options = document["options"] | {"period": None}
    if options["family"] and not (options["se"] or options["cluster"]):
        options["se"] = "classical"
    fits = [fit | {"warnings": []} for fit in document["fits"]]
    return document | {"options": options, "spellings": {}, "response_levels": None, "fits": fits}


def _profile_of_1(fits: list[Document], ends: Document) -> Document:
    """It has the predictors' ranges and the residual SD. The mean residual is taken as zero."""
    columns = {
        name: {"min": [min(own["min"])], "max": [max(own["max"])]} for name, own in ends.items()
    }
    whole = {}
    if spare := [fit for fit in fits if fit["sigma"] is not None]:
        squares = sum(fit["sigma"] ** 2 * fit["nobs"] for fit in spare)
        whole = {"bias": [0], "noise": [(squares / sum(fit["nobs"] for fit in spare)) ** 0.5]}
    return {"deliveries": 0, "whole": whole, "columns": columns, "levels": {}, "fingerprints": ""}


def _key_of_1(labels: list[str]) -> Document:
    dated = all(re.fullmatch(_ISO_LABEL, label) for label in labels)
    kind = "text" if not dated else "time" if "T" in "".join(labels) else "date"
    return _column_of_1(kind, ".", None)


def _column_of_1(kind: str, decimal: str, date_format: str | None) -> Document:
    column = {"kind": kind, "decimal": decimal, "date_format": date_format}
    first_year = _FIRST_SHORT_YEAR if kind in ("date", "time") else None
    return column | {"first_year": first_year, "unit": None, "any_unit": False}


_STEPS: list[Callable[[Document], Document]] = [_from_1, _from_2, _from_3]
