"""Clustered standard errors, in one way or two.

The meat is Σ s s', where s is the sum of the scores in one cluster. With two ways it is the meat of
the first, plus that of the second, minus that of their intersection (Cameron, Gelbach and Miller).
Tests have G - 1 degrees of freedom, where G is the smaller number of clusters.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.model_frame import Failures
from regcli.design.passes import Accumulator, LevelPart, LevelSums, sums_by_level
from regcli.errors import pluralize
from regcli.hints import Flag, Message
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Floats, diagonal
from regcli.numeric.segments import Segments
from regcli.results import Note, Record, ResultTable
from regcli.vcov.cluster_levels import (
    ClusterLevels,
    cluster_table,
    describe_clusters,
    df_of_clusters,
    require_two_clusters,
)
from regcli.vcov.cluster_shares import ClusterShares
from regcli.vcov.covariance import Covariance, Meat, scaled_meat, without_negative_eigenvalues
from regcli.vcov.jackknife import is_available
from regcli.vcov.sandwich import Sandwich

_FEW_CLUSTERS = 30
_MANY_CLUSTERS = 10_000


class _Clustering(NamedTuple):
    """The sums of one way of clustering, by group."""

    meat: Floats
    n_clusters: Floats


class Clustered(Sandwich):
    """Clustered standard errors, times G / (G - 1) · (n - 1) / (n - k)."""

    abbreviation = "clustered"
    adjective = "clustered"
    allows_correlation = True

    def make_accumulators(self) -> Sequence[Accumulator]:
        grouping = self.frame.row_filter.groups
        self._names = self.frame.options.cluster
        self._keys = [grouping.key_within(columns) for columns in self.frame.request.clusterings]
        self._sums = []
        for key in self._keys:
            n_levels = len(self.frame.table.levels[key])
            # An extra sum counts each cluster's rows, unless the clusters are a fixed effect.
            counted = key not in self.frame.level_counts
            measure = partial(_scores_by_cluster, key, counted)
            self._sums.append(LevelSums(self.n_scores + 1, n_levels, measure))
        return self._sums

    def note_accumulators(self, draft: Estimates) -> Sequence[Accumulator]:
        self._shares = [ClusterShares(draft, way) for way in ClusterLevels.of_each_way(self.frame)]
        return [shares.sums for shares in self._shares]

    @property
    def expands_scores(self) -> bool:
        return any(sums.totals.shape[1] > _MANY_CLUSTERS for sums in self._sums)

    def require_defined(self, estimates: Estimates, failures: Failures) -> None:
        for name, n_clusters in zip(self._names, self._cluster_counts, strict=True):
            require_two_clusters(name, n_clusters, failures)

    def meat(self, estimates: Estimates) -> Meat:
        meats = [clustering.meat for clustering in self._clusterings]
        total = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
        sizes = np.sum([diagonal(meat) for meat in meats], axis=0)

        n_clusters = np.min(self._cluster_counts, axis=0)
        n_rows = estimates.nobs
        n_parameters = np.maximum(
            estimates.parameters - self._nested_df(), estimates.rank + estimates.has_effects
        )
        factor = n_clusters / (n_clusters - 1) * (n_rows - 1) / (n_rows - n_parameters)
        return scaled_meat(estimates, Meat(total, sizes, df=n_clusters - 1), factor)

    def adjusted(self, estimates: Estimates, covariance: Covariance, largest: Floats) -> Covariance:
        """Remove any negative variances that the subtraction of two-way clustering has made."""
        if len(self._names) == 1:
            return covariance
        return without_negative_eigenvalues(estimates, covariance, largest)

    def tables(self) -> dict[str, ResultTable]:
        return cluster_table(self._names, self._cluster_counts)

    def notes(self, covariance: Covariance) -> list[Note]:
        fewest = np.min(self._cluster_counts, axis=0)

        def few_clusters(group: int) -> str:
            clusters = pluralize(fewest[group], "cluster")
            return (
                f"With only {clusters}, clustered standard errors and p-values tend to be too "
                "small."
            )

        ways = list(zip(self._shares, self._cluster_counts, strict=True))
        notes = [shares.on_one_cluster(n_clusters) for shares, n_clusters in ways]

        has_few = fewest < _FEW_CLUSTERS
        reliable = f"They are more reliable with {_FEW_CLUSTERS} or more clusters."
        cautions = [Note("few-clusters", has_few, few_clusters, reliable, is_warning=True)]
        for shares, n_clusters in ways:
            note = shares.on_few_effective(n_clusters, self.adjective, skip_dominated=True)
            cautions.append(note._replace(groups=note.groups & ~has_few))
        for note in cautions:
            if note.groups.any():
                notes.append(note._replace(advice=Message("{} {}", note.advice, self._remedy)))
        if covariance.adjusted is not None:
            message = (
                "The two-way clustered covariance matrix had negative eigenvalues, which were "
                "set to zero. The standard errors are therefore approximate."
            )
            notes.append(Note.warning("covariance-adjusted", covariance.adjusted, message))
        return notes

    @classmethod
    def label(cls, record: Record, with_counts: bool) -> str:
        return f"standard errors clustered by {describe_clusters(record, with_counts)}"

    @classmethod
    def short_label(cls, record: Record) -> str:
        return f"by {describe_clusters(record, with_counts=False)}"

    @classmethod
    def test_df(cls, record: Record) -> float:
        return df_of_clusters(record)

    @cached_property
    def _remedy(self) -> str:
        """What to do about few clusters: the jackknife, if it can be computed for this fit."""
        formula = self.maker.problem.design.formula
        may_lose_terms = any(shares.may_lose_terms for shares in self._shares)
        if may_lose_terms or not is_available(self.frame, self.effects, formula, self.n_scores):
            return "Treat borderline results with caution."

        kind = "jackknife"
        if self.frame.options.se:  # The clusters may have been named only in --se cluster:COLUMN.
            (name,) = self._names
            kind += f":`{name}`" if "," in name and "`" not in name else f":{name}"
        return Message("For safer standard errors, use {}.", Flag("--se", kind))

    @cached_property
    def _clusterings(self) -> list[_Clustering]:
        """The sums of each way, followed by those of the intersection if there are two ways."""
        grouping = self.frame.row_filter.groups
        clusterings = []
        for key, sums in zip(self._keys, self._sums, strict=True):
            used = np.flatnonzero(self.frame.level_counts.get(key, sums.totals[-1]))
            scores = sums.totals[:-1, used]
            segments = Segments.of(grouping.of_levels(self.frame.table, key)[used])

            meat = np.zeros((grouping.size, self.n_scores, self.n_scores))
            meat[segments.ids] = segments.cross(scores, scores)
            n_clusters = np.zeros(grouping.size)
            n_clusters[segments.ids] = segments.sizes
            clusterings.append(_Clustering(meat, n_clusters))
        return clusterings

    @property
    def _cluster_counts(self) -> list[Floats]:
        """The number of clusters in each group, for each name in --cluster."""
        return [clustering.n_clusters for clustering in self._clusterings[: len(self._names)]]

    def _nested_df(self) -> Floats:
        """Count the parameters of fixed effects that are nested in clusters. They are not in k."""
        if not self.effects:
            return np.zeros(self.frame.n_groups)
        return self.effects.nested_df(self._keys[: len(self._names)])


def _scores_by_cluster(key: str, counted: bool, residuals: Residuals) -> LevelPart:
    codes = residuals.rows.codes(key)
    return sums_by_level(residuals.score_regressors, codes, residuals.score_residuals, counted)
