"""A model as it is saved, with no data rows. docs/saved-models.md gives the format."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from regcli.errors import counted
from regcli.numeric.arrays import Floats
from regcli.options import ModelOptions, ReadOptions
from regcli.results.profile import Profile
from regcli.results.records import Record, group_label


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
                message += f" The like holds in {counted(len(messages) - 1, 'more group')}."
            warnings.append({"code": code, "message": f"{label}: {message}"})
        return warnings
