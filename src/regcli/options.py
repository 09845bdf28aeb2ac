"""What a user can ask for, in the groups that travel together."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from regcli import limits
from regcli.errors import UsageError, listed

STANDARD_ERRORS = ("classical", "hc0", "hc1", "hc2", "hc3", "hac")
COLLINEAR = ("drop", "pinv", "error")
PLOTS = ("fit", "residuals", "hist", "qq", "leverage", "coef")


class ReadOptions(NamedTuple):
    """How to read the input."""

    sep: str | None = None
    skip: int | None = None
    skip_footer: int | None = None
    no_header: bool = False
    encoding: str | None = None
    na: tuple[str, ...] = ()
    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    block_size: int | None = None

    @property
    def separator(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.sep or "", self.sep)

    def validate(self) -> None:
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise UsageError("--sep takes one ASCII character, `tab` or `space`")
        _require_choice("--decimal", self.decimal or ".", (".", ","))
        _require_within("--skip", self.skip, 0, 10**6)
        _require_within("--skip-footer", self.skip_footer, 0, 10**6)
        _require_within("--block-size", self.block_size, 1, limits.LINE_BYTES)


class ModelOptions(NamedTuple):
    """What defines a model beside its formula. A saved model keeps these."""

    where: str | None = None
    weights: str | None = None
    by: tuple[str, ...] = ()
    se: str | None = None
    lags: int | None = None
    cluster: tuple[str, ...] = ()
    collinear: str = "drop"
    level: float = 0.95

    @property
    def covariance(self) -> str:
        return "cluster" if self.cluster else self.se or "classical"

    def validate(self) -> None:
        _require_choice("--se", self.se or "classical", STANDARD_ERRORS)
        _require_choice("--collinear", self.collinear, COLLINEAR)
        _require_within("--lags", self.lags, 0, limits.LAGS)
        require_level(self.level)
        if self.cluster and self.se:
            raise UsageError("--se and --cluster each choose the standard errors; give one")
        if len(self.cluster) > 2:
            raise UsageError("--cluster takes one or two columns")
        if self.lags is not None and self.se != "hac":
            raise UsageError("--lags has a meaning only with --se hac")
        for flag, names in (("--by", self.by), ("--cluster", self.cluster)):
            if len(set(names)) < len(names):
                raise UsageError(f"{flag} names the same column twice")


class Analyses(NamedTuple):
    """What to work out beyond the summary."""

    test: tuple[str, ...] = ()
    anova: bool = False
    standardize: bool = False
    diagnose: bool = False
    explain: bool = False
    residuals: bool = False
    notable: bool = False  # the most influential rows, in place of all
    plots: tuple[str, ...] = ()
    ranges: bool = False

    @property
    def needs_diagnostics(self) -> bool:
        return self.diagnose or self.explain

    @property
    def needs_influence(self) -> bool:
        return self.needs_diagnostics or self.notable or "leverage" in self.plots

    @property
    def needs_ranges(self) -> bool:
        return self.ranges or self.explain or bool(self.plots)


class RunOptions(NamedTuple):
    """Who does the work."""

    jobs: int | None = None
    scheduler: str | None = None

    def validate(self) -> None:
        _require_within("--jobs", self.jobs, 1, 10**6)
        if self.jobs is not None and self.scheduler:
            raise UsageError("--jobs sets local threads; with --scheduler the workers set theirs")


Group = TypeVar("Group", ReadOptions, ModelOptions, Analyses, RunOptions)


def pick(group: type[Group], given: Mapping[str, Any]) -> Group:
    """The group's own options among those given. One value stands for a list of one."""
    chosen: dict[str, Any] = {}
    for name, default in group._field_defaults.items():
        value = given.get(name)
        if value is not None and default == ():
            chosen[name] = (value,) if isinstance(value, str) else tuple(value)
        elif value is not None:
            chosen[name] = value
    return group(**chosen)


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise UsageError(f"--level lies between 0 and 1, as in 0.95; got {level:g}")


def _require_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{flag} takes {listed([repr(c) for c in choices], last='or')}")


def _require_within(flag: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise UsageError(f"{flag} takes a whole number from {low} to {high:,}; got {value}")
