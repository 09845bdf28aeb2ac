"""What the residual pass sums for each kind of robust standard error."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from regcli.accumulate.passes import Accumulator
from regcli.accumulate.residuals import ResidualMaker
from regcli.accumulate.scores import LaggedMeat, RowMeat, cluster_scores
from regcli.errors import DataError, UsageError
from regcli.estimate.failures import Failures
from regcli.estimate.model_frame import ModelFrame
from regcli.numeric.arrays import Floats, Ints
from regcli.stats.covariance import Clusters, Meat, cluster_products, clustered_meat, robust_meat
from regcli.stats.estimates import Estimates

if TYPE_CHECKING:
    from regcli.stats.effects import EffectStructure

_LEVERAGE_POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
_MANY_CLUSTERS = 10_000


class Sandwich:
    """`influences` is the number of scores beyond those of the design's own columns."""

    def __init__(
        self,
        frame: ModelFrame,
        effects: "EffectStructure | None",
        maker: ResidualMaker,
        influences: int = 0,
        is_default: bool = False,
    ) -> None:
        self._is_default = is_default
        self.frame, self.maker, self._effects = frame, maker, effects
        options, width = frame.options, maker.problem.design.width + influences
        self._kind = options.covariance
        self._keys = list(map(frame.sample.groups.key_within, options.clusterings))
        self._cluster_sums = [
            cluster_scores(key, width, len(frame.table.levels[key])) for key in self._keys
        ]
        self.lags = _lags(frame) if self._kind == "hac" else None
        self._row_sums: RowMeat | LaggedMeat | None = None
        if self.lags is not None:
            self._row_sums = LaggedMeat(width, self.lags)
        elif self._kind in _LEVERAGE_POWERS:
            self._row_sums = RowMeat(
                frame.groups,
                width,
                _LEVERAGE_POWERS[self._kind],
                fills_in=is_default and self._kind == "hc1",
            )
        if _LEVERAGE_POWERS.get(self._kind) and maker.lacks_leverage:
            raise UsageError(
                f"--se {self._kind} needs each row's leverage, which is out of reach with "
                "several fixed effects of this size",
                hint="Use --se hc1 or --cluster.",
            )

    def widened(self, maker: ResidualMaker, influences: int) -> "Sandwich":
        return Sandwich(self.frame, self._effects, maker, influences, self._is_default)

    @property
    def accumulators(self) -> list[Accumulator]:
        return [self._row_sums] if self._row_sums else [*self._cluster_sums]

    @property
    def expands(self) -> bool:
        """Whether a block's scores may take a cell for every row and column."""
        counts = (sums.totals.shape[1] for sums in self._cluster_sums)
        return self._kind == "hac" or any(count > _MANY_CLUSTERS for count in counts)

    # What follows is known after the pass.

    @property
    def cluster_counts(self) -> list[Floats]:
        return [way.number for way in self._ways[:2]]

    def require_defined(self, estimates: Estimates, failures: Failures) -> None:
        if isinstance(self._row_sums, RowMeat):
            faults = self._row_sums.faults.items()
            failures.add_each({group: own for group, own in faults if not estimates.exact[group]})
        for name, count in zip(self.frame.options.cluster, self.cluster_counts, strict=True):
            message = f"--cluster {name} has only one cluster in the rows used"
            failures.add_error(count < 2, DataError(message))

    def meat(self, estimates: Estimates) -> Meat:
        if self._row_sums:
            return robust_meat(estimates, self._row_sums.total, self._kind in ("hc1", "hac"))
        nested, codes = np.zeros(self.frame.groups), self.frame.effect_codes
        if self._effects and codes:
            nested = self._effects.nested_df([codes.codes[key] for key in self._keys[:2]])
        return clustered_meat(estimates, self._ways, nested)

    @cached_property
    def _ways(self) -> list[Clusters]:
        table, groups = self.frame.table, self.frame.sample.groups
        return [
            cluster_products(sums.totals, groups.of_levels(table, key), groups.size)
            for key, sums in zip(self._keys, self._cluster_sums, strict=True)
        ]


def _lags(frame: ModelFrame) -> Ints:
    """By default Newey and West's rule of thumb, 4 (n / 100)^(2/9), for the longest series."""
    stated, timeline = frame.options.lags, frame.table.timeline
    rows = np.minimum(frame.rows, timeline.longest if timeline else np.inf)
    if stated is None:
        return np.floor(4 * (rows / 100) ** (2 / 9)).astype(np.intp)
    if stated >= rows.max():
        where = " in a unit" if frame.options.panel else " in a group" if frame.options.by else ""
        raise UsageError(f"--lags {stated} needs more than {stated} rows{where}")
    return np.full(frame.groups, stated)
