"""What a saved model knows of its data: figures, and how they vary between deliveries."""

import base64
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Value = TypeVar("Value")
COLUMN_FIGURES = ("mean", "sd", "min", "max", "gaps")


class Figures(NamedTuple, Generic[Value]):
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
    figures: Figures[Usual]  # only the levels that are common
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

    figures = Figures(
        usual(document["whole"]),
        {name: usual(own) for name, own in document["columns"].items()},
        {name: usual(own) for name, own in document["levels"].items()},
    )
    if not _is_whole(figures):
        raise ValueError("its profile lacks a figure")
    packed = base64.b64decode(document["fingerprints"], validate=True)
    return Profile(int(document["deliveries"]), figures, np.frombuffer(packed, "<u4"))


def _is_whole(figures: Figures[Usual]) -> bool:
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
