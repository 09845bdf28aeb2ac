"""The accumulators behind each kind of standard error, and the covariance that they give."""

from functools import cached_property

import numpy as np

from regcli.accumulate.passes import Accumulator
from regcli.accumulate.scores import LaggedMeat, RowMeat, cluster_scores
from regcli.errors import DataError, UsageError
from regcli.estimate.effect_codes import level_groups, within_groups
from regcli.estimate.failures import Failures
from regcli.estimate.least_squares import Solved
from regcli.estimate.model_frame import ModelFrame
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.stats import covariance
from regcli.stats.estimates import Fit

_LEVERAGE_POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
_GLANCE = 10_000


class Sandwich:
    """`influences` is the number of scores beyond those of the design's own columns."""

    def __init__(
        self, frame: ModelFrame, solved: Solved, has_leverage: bool, influences: int = 0
    ) -> None:
        self._study, self._solved, self.table = frame, solved, frame.table
        options, table = frame.options, frame.table
        groups, width = solved.solution.active.shape
        width += influences
        self.kind = options.covariance
        self.lags: Ints | None = None
        self._meat: RowMeat | LaggedMeat | None = None
        ways = [[name] for name in options.cluster]
        ways += [list(options.cluster)] if len(ways) == 2 else []
        self._keys = [within_groups(table, options, way) for way in ways]
        self._scores = [cluster_scores(key, width, len(table.levels[key])) for key in self._keys]
        if self.kind == "hac":
            self.lags = _lags(options.lags, solved.totals.rows, bool(options.by))
            self._meat = LaggedMeat(width, self.lags)
        elif self.kind in _LEVERAGE_POWERS:
            if _LEVERAGE_POWERS[self.kind] and not has_leverage:
                raise UsageError(
                    f"--se {self.kind} needs each row's leverage, which is out of reach with "
                    "several fixed effects of this size",
                    hint="Use --se hc1 or --cluster.",
                )
            self._meat = RowMeat(groups, width, _LEVERAGE_POWERS[self.kind])

    def widened(self, influences: int) -> "Sandwich":
        return Sandwich(self._study, self._solved, True, influences)

    @property
    def accumulators(self) -> list[Accumulator]:
        return [*self._scores, *([self._meat] if self._meat else [])]

    @property
    def expands_dummies(self) -> bool:
        """Whether a block's scores may take a cell for every row and column."""
        sizes = (scores.totals.shape[1] for scores in self._scores)
        return self.kind == "hac" or any(size > _GLANCE for size in sizes)

    @property
    def cluster_counts(self) -> list[Floats]:
        return [way.number for way in self._ways[:2]]

    def require_defined(self, fit: Fit, failures: Failures) -> None:
        if isinstance(self._meat, RowMeat):
            failures.add_each({g: e for g, e in self._meat.faults.items() if not fit.exact[g]})
        for name, count in zip(self._study.options.cluster, self.cluster_counts, strict=True):
            error = DataError(f"--cluster {name} has only one cluster in the rows used")
            failures.add(count < 2, lambda _, error=error: error)  # type: ignore[misc]

    def meat(self, fit: Fit) -> covariance.Meat:
        if self._meat:
            return covariance.robust_meat(fit, self._meat.total, self.kind in ("hc1", "hac"))
        return covariance.clustered_meat(fit, self._ways, self._nested_df())

    @cached_property
    def _ways(self) -> list[covariance.Clusters]:
        table, sample = self._study.table, self._study.sample
        return [
            covariance.cluster_products(
                scores.totals, level_groups(table, sample, key), sample.groups
            )
            for key, scores in zip(self._keys, self._scores, strict=True)
        ]

    def _nested_df(self) -> Floats:
        """The levels, less one, of each effect that lies wholly inside a cluster variable."""
        absorber, panel = self._solved.absorber, self._study.panel
        total = np.zeros(self._study.sample.groups)
        if absorber is None or panel is None:
            return total
        for effect in absorber.effects:
            inside = [
                _is_nested(effect.codes, panel.codes[key], effect.group, len(total))
                for key in self._keys[:2]
            ]
            total += np.any(inside, axis=0) * (absorber.levels(effect) - 1)
        return total


def _is_nested(levels: Ints, clusters: Ints, level_group: Ints, groups: int) -> Bools:
    """For each group, whether every level has one cluster. The first rows mostly settle it."""
    nested = np.ones(groups, dtype=bool)
    for rows in (slice(_GLANCE), slice(None)):
        if levels is not clusters and nested.any():
            cluster_of = np.empty(len(level_group), clusters.dtype)
            cluster_of[levels[rows]] = clusters[rows]
            nested[level_group[levels[rows][cluster_of[levels[rows]] != clusters[rows]]]] = False
    return nested


def _lags(stated: int | None, rows: Floats, grouped: bool) -> Ints:
    """By default Newey and West's rule of thumb."""
    if stated is None:
        return np.floor(4 * (rows / 100) ** (2 / 9)).astype(np.intp)
    if stated >= rows.max():
        raise UsageError(f"--lags {stated} needs more than {stated} rows" + " in a group" * grouped)
    return np.full(len(rows), stated)
