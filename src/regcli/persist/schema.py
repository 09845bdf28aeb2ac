"""The saved model as data. docs/saved-models.md gives the format."""

import base64
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from regcli.errors import pluralize
from regcli.numeric.arrays import Floats
from regcli.options import ModelOptions, ReadOptions
from regcli.results import Record, group_label

Value = TypeVar("Value")
COLUMN_FIGURES = ("mean", "sd", "min", "max", "gaps")


class BatchStatistics(NamedTuple, Generic[Value]):
    """docs/saved-models.md says what each name stands for."""

    whole: dict[str, Value]  # of the rows, and of the model's errors
    columns: dict[str, dict[str, Value]]
    levels: dict[str, dict[str, Value]]  # each label's share of the rows


class Usual(NamedTuple):
    value: float  # in all of the data
    low: float = np.nan  # among deliveries; NaN without --batch
    high: float = np.nan


class Profile(NamedTuple):
    deliveries: int  # 0 without --batch
    figures: BatchStatistics[Usual]  # only the levels that are common
    fingerprints: NDArray[np.uint32]  # of the latest deliveries


def profile_document(profile: Profile) -> dict[str, Any]:
    def listed(figures: Mapping[str, Usual]) -> dict[str, NDArray[np.float64]]:
        return {
            name: np.array(own[: 3 if profile.deliveries else 1]) for name, own in figures.items()
        }

    whole, columns, levels = profile.figures
    return {
        "deliveries": profile.deliveries,
        "whole": listed(whole),
        "columns": {name: listed(own) for name, own in columns.items()},
        "levels": {name: listed(own) for name, own in levels.items()},
        "fingerprints": base64.b64encode(profile.fingerprints.astype("<u4").tobytes()).decode(),
    }


def read_profile(document: Mapping[str, Any]) -> Profile:
    def usual(figures: Mapping[str, list[float | None]]) -> dict[str, Usual]:
        return {
            name: Usual(*map(float, np.array(own, np.float64))) for name, own in figures.items()
        }

    figures = BatchStatistics(
        usual(document["whole"]),
        {name: usual(own) for name, own in document["columns"].items()},
        {name: usual(own) for name, own in document["levels"].items()},
    )
    if not _is_whole(figures):
        raise ValueError("its profile lacks a figure")
    packed = base64.b64decode(document["fingerprints"], validate=True)
    return Profile(int(document["deliveries"]), figures, np.frombuffer(packed, "<u4"))


def _is_whole(figures: BatchStatistics[Usual]) -> bool:
    """One from version 1 has only ranges, bias and noise."""
    of_rows = {"rows", "used", "paired", "correlation", "response_sd", "bias", "noise"}
    whole, columns = set(figures.whole), [set(own) for own in figures.columns.values()]
    if whole <= {"bias", "noise"}:
        return len(whole) != 1 and all(column == {"min", "max"} for column in columns)
    of_numbers = {*COLUMN_FIGURES, "changes"}
    return (
        whole >= of_rows
        and all(column in ({"gaps"}, {"gaps", "changes"}, of_numbers) for column in columns)
        and all("changes" in figures.columns.get(name, {}) for name in figures.levels)
    )


class SavedColumn(NamedTuple):
    kind: str
    decimal: str
    date_format: str | None
    first_year: int | None
    unit: str | None
    any_unit: bool


class SavedLevels(NamedTuple):
    baseline: str
    levels: list[str]


class SavedFit(NamedTuple):
    """One group's fit. Arrays run over its terms."""

    group: dict[str, str]
    nobs: float
    df: float  # infinite for z
    sigma: float
    terms: list[str]
    estimates: Floats
    std_errors: Floats
    covariance: Floats
    factors: dict[str, SavedLevels]
    constants: dict[str, dict[str, Floats]]  # of each transform, by its key and the array's name
    ranges: dict[str, Floats]
    corrections: Floats  # to the estimates, beyond a double's digits
    shift: Floats
    root: Floats  # of the covariance of the shifted columns' coefficients
    aliases: Floats  # combinations of the shifted columns that were zero in every row
    warnings: list[dict[str, str]]  # each has a code and a message


class SavedEffect(NamedTuple):
    levels: dict[str, list[str]]  # by column
    values: Floats
    sets: dict[str, NDArray[Any]]  # by the number of another effect: each level's connected set


class SavedClock(NamedTuple):
    units: list[str]  # the columns within whose levels time runs
    scale: str
    step: float


class SavedModel(NamedTuple):
    estimator: str
    formula: str
    dot: list[str]
    spellings: dict[str, str]  # second spellings of a name in the formula, and the first one
    response_levels: dict[str, list[str]] | None  # the labels of the `ones` and of the `zeros`
    constant_pi: bool  # `pi` is the number, and no column
    clock: SavedClock | None
    options: ModelOptions
    reading: ReadOptions
    columns: dict[str, SavedColumn]
    keys: dict[str, SavedColumn]
    levels: dict[str, list[str]]
    extra_precision: bool
    fits: list[SavedFit]
    effects: list[SavedEffect]
    figures: dict[str, Floats]  # of the summary, for each fit
    column_figures: dict[str, dict[str, Floats]]
    profile: Profile

    def brief_warnings(self) -> list[Record]:
        """Return the warnings about the fits. Among groups, each code is shown for one of them."""
        if not self.options.by:
            return list(self.fits[0].warnings)

        groups_by_code: dict[str, dict[str, str]] = {}
        for fit in self.fits:
            for warning in fit.warnings:
                messages = groups_by_code.setdefault(warning["code"], {})
                messages.setdefault(group_label(fit.group), warning["message"])

        warnings = []
        for code, messages in groups_by_code.items():
            label, message = next(iter(messages.items()))
            if len(messages) > 1:
                message += f" The like holds in {pluralize(len(messages) - 1, 'more group')}."
            warnings.append({"code": code, "message": f"{label}: {message}"})
        return warnings
