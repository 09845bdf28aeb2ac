"""Writing a saved model as versioned JSON, and reading one that may be damaged."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regcli.declarations import pick
from regcli.errors import DataError, Place, RegressError, quoted
from regcli.files import write_atomically
from regcli.numeric.arrays import Floats, listed_numbers
from regcli.options import ModelOptions, ReadOptions
from regcli.persist.migrations import upgraded
from regcli.persist.schema import (
    SavedClock,
    SavedColumn,
    SavedEffect,
    SavedFit,
    SavedLevels,
    SavedModel,
    profile_document,
    read_profile,
)

FORMAT, VERSION = "regress-model", 4
_MOST_INDENTED = 20
_ESTIMATORS = ("least-squares", "two-stage", "maximum-likelihood")
_KEPT_READING = ("na", "as_", "decimal", "date_format")
_KINDS = ("number", "boolean", "date", "time", "text", "labelled")


class _UnknownError(DataError):
    """A model that is whole, but from a later release."""


def save(model: SavedModel, path: str) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": model.estimator,
        "formula": model.formula,
        "dot": model.dot,
        "spellings": model.spellings,
        "response_levels": model.response_levels,
        "constant_pi": model.constant_pi,
        "clock": model.clock and model.clock._asdict(),
        "options": model.options._asdict(),
        "reading": {name: getattr(model.reading, name) for name in _KEPT_READING},
        "columns": {name: column._asdict() for name, column in model.columns.items()},
        "keys": {name: column._asdict() for name, column in model.keys.items()},
        "levels": model.levels,
        "extra_precision": model.extra_precision,
        "fits": [_fit_document(fit) for fit in model.fits],
        "effects": [effect._asdict() for effect in model.effects],
        "figures": model.figures,
        "column_figures": model.column_figures,
        "profile": profile_document(model.profile),
    }
    write_atomically(path, (_indented(document, "") + "\n").encode(errors="backslashreplace"))


def load(path: str) -> SavedModel:
    try:
        with open(path, encoding="utf-8-sig") as file:
            document = json.load(file)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        if path.lower().endswith(".json"):
            raise damaged(path, f"it is not JSON: {error}") from error
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        hint = 'The model comes first. Make one with: regress data.csv "y ~ x" --save model.json'
        raise DataError("this is not a saved model", place=Place(path), hint=hint)
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        message = f"this model has version {version}, which is newer than the {VERSION} known here"
        raise DataError(message, place=Place(path), hint="Upgrade regress to open it.")
    try:
        _require(type(version) is int and version > 0, "its version")
        document = upgraded(document)
        if document["estimator"] not in _ESTIMATORS:
            message = (
                f"this model's estimator, {quoted(str(document['estimator']))}, is unknown here"
            )
            raise _UnknownError(message, place=Place(path), hint="Upgrade regress to open it.")
        return _model(document)
    except _UnknownError:
        raise
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except (
        TypeError,
        ValueError,
        AttributeError,
        IndexError,
        OverflowError,
        RegressError,
    ) as error:
        raise damaged(path, str(error)) from error


def damaged(path: str, reason: str) -> DataError:
    hint = "Restore it, or fit the model again with --save."
    return DataError(f"this saved model is damaged: {reason}", place=Place(path), hint=hint)


def _fit_document(fit: SavedFit) -> dict[str, Any]:
    figures = zip(fit.terms, fit.estimates.tolist(), fit.std_errors.tolist(), strict=True)
    return {
        "group": fit.group,
        "nobs": int(fit.nobs),
        "df": int(fit.df) if math.isfinite(fit.df) else None,
        "sigma": _defined(fit.sigma),
        "coefficients": [
            {"term": term, "estimate": _defined(estimate), "std_error": _defined(error)}
            for term, estimate, error in figures
        ],
        "warnings": fit.warnings,
        "covariance": fit.covariance,
        "factors": {name: levels._asdict() for name, levels in fit.factors.items()},
        "constants": fit.constants,
        "ranges": fit.ranges,
        "basis": {n: getattr(fit, n) for n in ("corrections", "shift", "root", "aliases")},
    }


def _indented(value: Any, margin: str) -> str:
    """JSON with a line for each innermost list or object, or for each item of a long list."""
    if isinstance(value, np.ndarray):
        value = _listed(value)
    items = list(value.values()) if isinstance(value, dict) else value
    nested = isinstance(items, list) and any(
        isinstance(item, dict | list | np.ndarray)
        for item in (items if isinstance(value, dict) else items[:1])
    )
    if not nested:
        return _ONE_LINE(value)
    is_long = isinstance(value, list) and len(items) > _MOST_INDENTED
    parts = [_ONE_LINE(item) if is_long else _indented(item, margin + "  ") for item in items]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if isinstance(value, dict):
        parts = [f"{_ONE_LINE(key)}: {part}" for key, part in zip(value, parts, strict=True)]
    return f"{opening}\n{margin}  " + f",\n{margin}  ".join(parts) + f"\n{margin}{closing}"


def _listed(array: Floats) -> Any:
    """With null for what is undefined."""
    return array.tolist() if math.isfinite(array.sum()) else listed_numbers(array[None])[0]


def _defined(value: float) -> float | None:
    return value if math.isfinite(value) else None


_ONE_LINE = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_listed).encode


def _model(document: Mapping[str, Any]) -> SavedModel:
    options, reading = (
        pick(ModelOptions, document["options"]),
        pick(ReadOptions, document["reading"]),
    )
    _require(set(document["options"]) == set(options._fields), "its list of options")
    _texts([document["formula"]])
    _require(isinstance(document["extra_precision"], bool), "its precision")
    fits = [_fit(fit) for fit in document["fits"]]
    if not document["effects"]:
        _require(all(np.isnan(fit.estimates).sum() <= len(fit.aliases) for fit in fits), "a term")
    _require(bool(fits) and all(tuple(fit.group) == options.by for fit in fits), "its list of fits")
    is_linked = document["estimator"] == "maximum-likelihood"
    _require(is_linked == bool(options.family), "its family")
    _require(all(is_linked == math.isinf(fit.df) for fit in fits), "a figure")
    return SavedModel(
        document["estimator"],
        document["formula"],
        _texts(document["dot"]),
        _text_mapping(document["spellings"]),
        _response_levels(document["response_levels"]),
        document["constant_pi"] is True,
        document["clock"] and _clock(SavedClock(**document["clock"]), options),
        options,
        reading,
        {name: _column(column) for name, column in document["columns"].items()},
        {name: _column(column) for name, column in document["keys"].items()},
        {name: _texts(labels) for name, labels in document["levels"].items()},
        bool(document["extra_precision"]),
        fits,
        [_effect(effect) for effect in document["effects"]],
        _figures(document["figures"], len(fits)),
        {name: _figures(own, len(fits)) for name, own in document["column_figures"].items()},
        read_profile(document["profile"]),
    )


def _response_levels(levels: Mapping[str, Any] | None) -> dict[str, list[str]] | None:
    if levels is None:
        return None
    _require(all(levels[outcome] for outcome in ("ones", "zeros")), "a level of its response")
    return {"ones": _texts(levels["ones"]), "zeros": _texts(levels["zeros"])}


def _clock(clock: SavedClock, options: ModelOptions) -> SavedClock:
    _require(set(_texts(clock.units)) <= {*options.by, options.panel}, "its list of units")
    is_by_row = (clock.scale, clock.step) == ("row", 1)
    is_by_time = clock.scale in ("number", "second", "weekday", "month") and clock.step > 0
    _require(is_by_row or is_by_time, "a period")
    return clock


def _column(document: Mapping[str, Any]) -> SavedColumn:
    column = SavedColumn(**document)
    _texts([column.date_format or "", column.unit or ""])
    _require(column.decimal in (".", ","), "a decimal mark")
    _require(column.kind in _KINDS, "a column's kind")
    _require(column.first_year is None or column.first_year in range(1, 9900), "a century")
    return column


def _fit(fit: Mapping[str, Any]) -> SavedFit:
    coefficients, basis = fit["coefficients"], fit["basis"]
    size = len(coefficients)
    _texts(list(fit["group"].values()))
    saved = SavedFit(
        fit["group"],
        float(fit["nobs"]),
        math.inf if fit["df"] is None else float(fit["df"]),
        float(_numbers(fit["sigma"])),
        _texts([row["term"] for row in coefficients]),
        _numbers([row["estimate"] for row in coefficients], size),
        _numbers([row["std_error"] for row in coefficients], size),
        _numbers(fit["covariance"], size, size),
        {
            n: SavedLevels(_texts([f["baseline"]])[0], _texts(f["levels"]))
            for n, f in fit["factors"].items()
        },
        {name: _constants(constants) for name, constants in fit["constants"].items()},
        {name: _numbers(ends, 2) for name, ends in fit["ranges"].items()},
        _numbers(basis["corrections"], size),
        _numbers(basis["shift"], size),
        _numbers(basis["root"], size, size),
        _numbers(basis["aliases"], len(basis["aliases"]), size),
        [_warning(warning) for warning in fit["warnings"]],
    )
    _require_defined(saved)
    return saved


def _warning(warning: Mapping[str, Any]) -> dict[str, str]:
    return _text_mapping({"code": warning["code"], "message": warning["message"]})


def _require_defined(fit: SavedFit) -> None:
    """Null stands only for a dropped term, or for the errors of a fit with no rows to spare."""
    dropped = np.isnan(fit.estimates)
    if dropped.any():
        _require(np.isnan(fit.std_errors[dropped]).all(), "an estimate")
        _require(not (np.abs(fit.root[dropped]) > 0).any(), "an estimate")
    figures = [
        fit.estimates[~dropped],
        fit.corrections,
        fit.shift,
        fit.aliases,
        *fit.ranges.values(),
    ]
    figures += [values for own in fit.constants.values() for values in own.values()]
    if fit.df > 0:
        figures += [np.array(fit.sigma), fit.std_errors[~dropped], fit.covariance, fit.root]
    _require(np.isfinite(np.concatenate(figures, axis=None)).all(), "a figure")


def _figures(figures: Mapping[str, Any], fits: int) -> dict[str, Floats]:
    return {name: _numbers(values, fits) for name, values in figures.items()}


def _constants(constants: Mapping[str, Any]) -> dict[str, Floats]:
    return {name: np.array(values, dtype=np.float64) for name, values in constants.items()}


def _effect(effect: Mapping[str, Any]) -> SavedEffect:
    size = len(effect["values"])
    levels = {name: _texts(labels) for name, labels in effect["levels"].items()}
    _require(all(len(labels) == size for labels in levels.values()), "a fixed effect's length")
    sets = {other: _numbers(numbers, size) for other, numbers in effect["sets"].items()}
    values = _numbers(effect["values"], size)
    _require(all(np.isfinite(own).all() for own in (values, *sets.values())), "a fixed effect")
    return SavedEffect(levels, values, sets)


def _numbers(values: Any, *shape: int) -> Floats:
    array = np.array(values, dtype=np.float64)
    _require(array.shape == shape or array.size == math.prod(shape) == 0, "an array's size")
    return array.reshape(shape)


def _texts(values: Any) -> list[str]:
    _require(isinstance(values, list) and all(isinstance(v, str) for v in values), "some text")
    return list(values)


def _text_mapping(mapping: Any) -> dict[str, str]:
    return dict(zip(mapping, _texts(list(mapping.values())), strict=True))


def _require(holds: bool | np.bool_, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is wrong")
