"""Finding the coefficients that depend on one cluster, such as that of a single treated state.

A coefficient is Σ w (a'x) y, where a is its column of inverse(X'WX). A cluster's share of
Σ w (a'x)² is its partial leverage (MacKinnon, Nielsen and Webb). If one cluster has most of it,
the fit follows that cluster's errors, so they leave almost no trace in the clustered variance.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.matrix import Matrix
from regcli.design.passes import LevelPart, LevelSums, sums_by_level
from regcli.errors import join_words
from regcli.formula.terms import Term
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Bools, Floats, Ints, any_along, bin_sums, sum_squares
from regcli.results import Note
from regcli.vcov.cluster_levels import ClusterLevels

# One treated cluster among G equal ones has the share (G - 1) / G. Each of two has less than 0.5.
DOMINANT_SHARE = 0.6

# The effective number of clusters is 1 / Σ share². With a few treated clusters among many, it is a
# little above their number. Below this, 95% confidence intervals cover under 90%.
_FEW_EFFECTIVE_CLUSTERS = 5
# With under 30 clusters, even an ordinary predictor may have fewer effective ones than that. So the
# actual clusters must also outnumber the effective ones by this factor.
_CLUSTERS_PER_EFFECTIVE = 6

# Terms with more columns than these are taken for controls, which would be slow to examine.
_WIDEST_FACTOR = 10
_WIDEST_TERM = 50


class ClusterShares:
    """Each cluster's share of the information about each coefficient that may be of interest.

    Attributes
    ----------
    sums
        Accumulates the (examined column, cluster) shares in the residual pass.
    may_lose_terms
        Whether some coefficient may have no estimate without one cluster. This is final
        after `on_one_cluster`.
    """

    def __init__(self, estimates: Estimates, levels: ClusterLevels) -> None:
        design = estimates.solution.problem.design
        self._levels = levels
        self._names = design.names
        self.may_lose_terms = any(map(self._has_cluster_dummies, design.formula.terms))
        self._columns, self._factor_widths = examined_columns(estimates, self._has_cluster_dummies)
        weights = influence_weights(estimates, self._columns)
        self.sums = LevelSums(
            len(self._columns), levels.size, partial(_block_shares, levels.key, weights)
        )

    def on_one_cluster(self, n_clusters: Floats) -> Note:
        """Warn of the coefficients that have most of their information from one cluster."""
        positions, clusters = np.nonzero(self.sums.totals > DOMINANT_SHARE)
        groups = self._levels.groups[clusters]
        is_control = self._is_control(n_clusters)[groups, positions]
        self.may_lose_terms |= len(positions) > 0

        def statement(group: int) -> str:
            chosen = (groups == group) & ~is_control
            return self._describe(positions[chosen], clusters[chosen])

        applies = np.zeros(len(n_clusters), dtype=bool)
        applies[groups[~is_control]] = True
        advice = (
            "This happens when only one cluster is treated, and more rows or more untreated "
            "clusters do not help. Use a permutation (placebo) test instead."
        )
        return Note("one-cluster", applies, statement, advice, is_warning=True)

    def on_few_effective(self, n_clusters: Floats, adjective: str, skip_dominated: bool) -> Note:
        """Warn of the coefficients whose information is in only a few of the clusters.

        `adjective` names the standard errors. `skip_dominated` leaves out the coefficients that
        `on_one_cluster` warns of.
        """
        n_groups = len(n_clusters)
        shares = self.sums.totals
        concentration = np.zeros((n_groups, len(shares)))
        is_skipped = self._is_control(n_clusters)
        for position, by_cluster in enumerate(shares):
            # A cluster of no group has the index -1, and adds only zeros.
            concentration[:, position] = bin_sums(self._levels.groups, by_cluster**2, n_groups)
            if skip_dominated:
                is_skipped[self._levels.groups[by_cluster > DOMINANT_SHARE], position] = True
        few = np.minimum(_FEW_EFFECTIVE_CLUSTERS, n_clusters / _CLUSTERS_PER_EFFECTIVE)
        has_few = (concentration * few[:, None] > 1) & ~is_skipped

        def statement(group: int) -> str:
            names = [self._names[column] for column in self._columns[has_few[group]]]
            return (
                f"Fewer than {_FEW_EFFECTIVE_CLUSTERS} of the {n_clusters[group]:,.0f} clusters "
                f"supply most of the information about {join_words(names)}, so the {adjective} "
                "standard errors and p-values tend to be too small."
            )

        advice = "This happens when few clusters are treated, or when a few are very large."
        applies = any_along(has_few)
        return Note("few-effective-clusters", applies, statement, advice, is_warning=True)

    def _is_control(self, n_clusters: Floats) -> Bools:
        """Flag the (group, examined column) pairs of a factor with a level for each cluster.

        Such a factor is usually the cluster variable under another name.
        """
        return self._factor_widths >= np.maximum(n_clusters - 1, 2)[:, None]

    def _has_cluster_dummies(self, term: Term) -> bool:
        factors = {variable.codes_key for variable in term if variable.is_factor}
        return factors.issuperset(self._levels.columns)

    def _describe(self, positions: Ints, clusters: Ints) -> str:
        names = [self._names[column] for column in self._columns[positions]]
        if len(set(clusters.tolist())) == 1:
            source = f"one cluster, {self._levels.describe(int(clusters[0]))}"
        else:
            source = f"one cluster of {self._levels.name} each"
        if len(names) > 1:
            return (
                f"The coefficients of {join_words(names)} depend mostly on {source}. Their "
                "standard errors and p-values are not valid, and can be far too small."
            )
        share = self.sums.totals[positions[0], clusters[0]]
        return (
            f"The coefficient of {names[0]} has {share:.0%} of its information from {source}. Its "
            "standard error and p-value are not valid, and can be far too small."
        )


def examined_columns(estimates: Estimates, is_control: Callable[[Term], bool]) -> tuple[Ints, Ints]:
    """Return the columns that may be of interest, and the width of each one's factor.

    The width is 0 unless the column's term is a plain factor.
    """
    design = estimates.solution.problem.design
    columns: list[int] = []
    factor_widths: list[int] = []
    for term, indices in zip(design.formula.terms, design.coding.term_indices, strict=True):
        is_factor = len(term) == 1 and term[0].is_factor
        widest = _WIDEST_FACTOR if is_factor else _WIDEST_TERM
        if len(indices) <= widest and not is_control(term):
            columns += indices.tolist()
            factor_widths += [len(indices) * is_factor] * len(indices)
    return np.array(columns, np.intp), np.array(factor_widths, np.intp)


def influence_weights(estimates: Estimates, columns: Ints) -> Floats:
    """Return each column's a, as a (group, coefficient, column) array with Σ w (a'x)² = 1."""
    roots = estimates.root[:, columns]
    roots = np.nan_to_num(roots / np.sqrt(sum_squares(roots))[..., None])
    weights: Floats = roots @ estimates.decomposition.inverse.swapaxes(1, 2)
    return weights


def combine_columns(matrix: Matrix, weights: Floats) -> Floats:
    """Return a'x as a (combination, row) array, for each a in (group, combination, column)."""
    segments = matrix.segments
    by_segment = weights if segments.count == len(weights) else weights[segments.ids]
    combined = segments.apply(by_segment[..., matrix.column_indices], matrix.dense)
    row_segments = segments.repeat(np.arange(segments.count))
    for dummies in matrix.dummies:
        # A row that fills no column picks the response, which has no weight.
        filled = np.append(dummies.column_indices, RESPONSE)[dummies.filled_column]
        picked = by_segment[row_segments, :, filled].T
        combined += picked if dummies.values is None else picked * dummies.values
    return combined


def squared_influences(weights: Floats, residuals: Residuals) -> tuple[Matrix, Floats | None]:
    """Return (a'x)² for each a in `weights` and each row of a block, and the rows' weights w."""
    influences = combine_columns(residuals.working.matrix, weights)
    np.square(influences, out=influences)
    squares = Matrix(
        len(influences), np.arange(len(influences)), influences, [], residuals.segments
    )
    return squares, residuals.working.weights


def _block_shares(key: str, weights: Floats, residuals: Residuals) -> LevelPart:
    """Sum w (a'x)² by cluster."""
    squares, row_weights = squared_influences(weights, residuals)
    return sums_by_level(squares, residuals.rows.codes(key), row_weights)
