"""The cluster jackknife, from the exact change in the estimates when each cluster is left out.

Let Q be the orthonormal columns of the whole fit, and e its residuals. Without the rows of one
cluster g, the coefficients of Q change by

    -inverse(I - Q_g'W Q_g) Q_g'W e_g

so each cluster's cross-products are enough, and nothing is fitted again. A fixed effect that is
nested in the clusters needs no correction, because its levels leave together with their rows. The
levels of any other fixed effect (a crossed one) join Q as further columns.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli import limits
from regcli.design.coding import CONSTANT, RESPONSE
from regcli.design.matrix import Dummies, Matrix
from regcli.design.model_frame import Failures, ModelFrame
from regcli.design.passes import Accumulator, add_at
from regcli.errors import DataError, UsageError, pluralize
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.numeric.arrays import Bools, Floats, Ints, any_along, matvec, stably_sorted, sum_squares
from regcli.numeric.segments import Segments
from regcli.results import Note, Record, ResultTable
from regcli.vcov.base import CovarianceEstimator
from regcli.vcov.cluster_levels import (
    ClusterLevels,
    cluster_table,
    describe_clusters,
    df_of_clusters,
    require_two_clusters,
)
from regcli.vcov.cluster_shares import ClusterShares
from regcli.vcov.covariance import Covariance

if TYPE_CHECKING:
    from regcli.linalg.effect_structure import EffectStructure
    from regcli.vcov.crossed_effects import CrossedEffects

_JACKKNIFE = Flag("--se", "jackknife")
_BATCH_CELLS = 2**19  # of the matrices that are solved together

# A direction is lost with a cluster if the other clusters have less of its information than this.
# It is above the rounding of cross-products, which CHOLESKY_INFLATION may amplify.
_LOST_INFORMATION = 1e-9
# A coefficient is lost if its cosine with a lost direction is larger than this.
_LOST_COSINE = 1e-6
# A cluster whose leverages add up to less than this cannot take any direction with it.
_SAFE_LEVERAGE = 0.99


class Jackknife(CovarianceEstimator):
    """V = (G - 1) / G · Σ (b_g - b)(b_g - b)', where b_g is the estimate without cluster g."""

    abbreviation = "jackknife"
    adjective = "jackknife"
    allows_correlation = True

    @classmethod
    def require_suitable(cls, frame: ModelFrame, formula: Formula) -> None:
        if error := _unsuited_model_error(frame, formula):
            raise error

    def make_accumulators(self) -> Sequence[Accumulator]:
        (self._levels,) = ClusterLevels.of_each_way(self.frame)
        self._crossed = _crossed_effects(self.frame, self.effects, self._levels)
        if error := _size_error(self._levels, self.n_scores, self._crossed):
            raise error
        self._sums = _ClusterProducts(self._levels, self.n_scores)
        if self._crossed is None:
            return [self._sums]
        return [self._sums, *self._crossed.accumulators(self.n_scores, _columns_and_residuals)]

    def note_accumulators(self, draft: Estimates) -> Sequence[Accumulator]:
        self._shares = ClusterShares(draft, self._levels)
        return [self._shares.sums]

    def meat(self, estimates: Estimates) -> None:
        """Return None, because the jackknife is not a sandwich."""

    def covariance(self, estimates: Estimates, failures: Failures) -> tuple[Estimates, Covariance]:
        clusters = np.flatnonzero(self._sums.has_rows)
        segments = Segments.of(self._levels.groups[clusters])
        self._n_clusters = np.zeros(self.frame.n_groups)
        self._n_clusters[segments.ids] = segments.sizes
        require_two_clusters(self._levels.name, self._n_clusters, failures)

        changes, lost = self._leave_each_out(estimates, clusters)
        is_undefined = np.zeros(self.frame.n_groups, dtype=bool)
        is_undefined[self._levels.groups[clusters[any_along(lost)]]] = True
        failures.add(is_undefined, partial(self._lost_error, clusters, lost))

        # With changes = U S V', the meat is S² in the basis V. Unlike a sum of squares, this keeps
        # a small variance accurate beside a huge one.
        triangles = np.zeros(estimates.root.shape)
        triangles[segments.ids] = segments.r_factors(changes.T)
        _, singular_values, axes = np.linalg.svd(triangles)
        axes = axes.swapaxes(1, 2)
        factor = np.where(estimates.exact, 0, 1 - 1 / np.maximum(self._n_clusters, 1))
        variances = factor[:, None] * singular_values**2
        return estimates, Covariance(
            bread=estimates.root @ axes,
            working_bread=estimates.decomposition.inverse @ axes,
            meat=variances[..., None] * np.eye(self.n_scores),
            scale=np.where(estimates.df_resid > 0, self.maker.scale, np.nan),
            df=self._n_clusters - 1,
        )

    def tables(self) -> dict[str, ResultTable]:
        return cluster_table([self._levels.name], [self._n_clusters])

    def notes(self, covariance: Covariance) -> list[Note]:
        note = self._shares.on_few_effective(self._n_clusters, self.adjective, skip_dominated=False)
        return [note._replace(advice=f"{note.advice} Treat borderline results with caution.")]

    @classmethod
    def label(cls, record: Record, with_counts: bool) -> str:
        return f"jackknife standard errors clustered by {describe_clusters(record, with_counts)}"

    @classmethod
    def short_label(cls, record: Record) -> str:
        return f"jackknife by {describe_clusters(record, with_counts=False)}"

    @classmethod
    def test_df(cls, record: Record) -> float:
        return df_of_clusters(record)

    def _leave_each_out(self, estimates: Estimates, clusters: Ints) -> tuple[Floats, Bools]:
        """Return the change in the orthonormal coefficients, and which reported ones are lost.

        Both have the shape (cluster, column).
        """
        width = self.n_scores
        if self.maker.ill_conditioned:  # The residual pass has already converted each row.
            to_orthonormal = np.eye(width) * estimates.kept[:, None]
        else:
            to_orthonormal = estimates.decomposition.inverse
        lengths = np.sqrt(sum_squares(estimates.root))[..., None]
        directions = np.nan_to_num(estimates.root / lengths)

        changes = np.zeros((len(clusters), width))
        lost = np.zeros((len(clusters), width), dtype=bool)
        n_columns = width + (self._crossed.n_columns if self._crossed else 0)
        batch_size = max(_BATCH_CELLS // n_columns**2, 1)
        for start in range(0, len(clusters), batch_size):
            batch = slice(start, start + batch_size)
            groups = self._levels.groups[clusters[batch]]
            leverage, scores = self._orthonormal_products(clusters[batch], to_orthonormal[groups])
            solved = _solve_without_clusters(np.nan_to_num(leverage), np.nan_to_num(scores))
            changes[batch] = solved.changes[:, :width]
            cosines = directions[groups[solved.large]] @ solved.lost_directions[:, :width]
            lost[start + solved.large] = sum_squares(cosines) > _LOST_COSINE**2
        return changes, lost

    def _orthonormal_products(self, clusters: Ints, inverse: Floats) -> tuple[Floats, Floats]:
        """Return Q'WQ and Q'We of some clusters. `inverse` makes their columns orthonormal."""
        products = self._sums.total[clusters]
        transposed = inverse.swapaxes(1, 2)
        leverage = transposed @ products @ inverse
        scores = matvec(transposed, products[..., RESPONSE])
        if self._crossed is None:
            return leverage, scores

        of_levels, with_columns = self._crossed.orthonormal_products(clusters)
        between = with_columns @ inverse
        leverage = np.block([[leverage, between.swapaxes(1, 2)], [between, of_levels]])
        return leverage, np.c_[scores, with_columns[..., RESPONSE]]

    def _lost_error(self, clusters: Ints, lost: Bools, group: int) -> DataError:
        """Name a coefficient that cannot be estimated without some cluster."""
        design = self.maker.problem.design
        lost = lost & (self._levels.groups[clusters] == group)[:, None]
        columns = np.flatnonzero(any_along(lost, 0))
        column = int(columns[columns != CONSTANT][0] if len(columns) > 1 else columns[0])
        cluster = self._levels.describe(int(clusters[lost[:, column].argmax()]))
        message = (
            f"The coefficient of {design.names[column]} cannot be estimated without the cluster "
            f"{cluster}, so jackknife standard errors are undefined."
        )
        hint = (
            "No clustered standard error is valid for a coefficient that depends on one cluster. "
            "If the term is only a control, remove it, or absorb a categorical column as fixed "
            "effects by putting it after | in the formula, as in y ~ x | state."
        )
        return DataError(message, hint=hint)


def is_available(
    frame: ModelFrame, effects: "EffectStructure | None", formula: Formula, width: int
) -> bool:
    """Tell whether a clustered fit with this many columns would be accepted for the jackknife."""
    if len(frame.options.cluster) > 1 or _unsuited_model_error(frame, formula):
        return False
    (levels,) = ClusterLevels.of_each_way(frame)
    return _size_error(levels, width, _crossed_effects(frame, effects, levels)) is None


def _unsuited_model_error(frame: ModelFrame, formula: Formula) -> UsageError | None:
    """Return the error for a model whose estimates do not follow from cross-products."""
    choices = [
        Flag(f"--{name}", value if isinstance(value, str) else ())
        for name, value in frame.options.estimator_choice.items()
    ]
    if not (choices or formula.instruments):
        return None
    model = choices[0] if choices else "instrumental variables"
    return UsageError(
        Message("{} cannot be used with {}.", _JACKKNIFE, model),
        hint=Message(
            "The estimates without each cluster are exact only for ordinary or weighted least "
            "squares. Use {} alone.",
            Flag("--cluster", frame.options.cluster),
        ),
    )


def _crossed_effects(
    frame: ModelFrame, effects: "EffectStructure | None", levels: ClusterLevels
) -> "CrossedEffects | None":
    if not effects:
        return None
    from regcli.vcov.crossed_effects import CrossedEffects

    crossed = CrossedEffects(effects, levels)
    return crossed if crossed.n_columns else None


def _size_error(
    levels: ClusterLevels, width: int, crossed: "CrossedEffects | None"
) -> UsageError | None:
    """Return the error for cross-products that would take too much memory."""
    n_columns = width + (crossed.n_columns if crossed else 0)
    n_cells = max(levels.size * n_columns**2, crossed.n_nested_cells if crossed else 0)
    if n_cells <= limits.JACKKNIFE_CELLS:
        return None
    message = Message(
        "{} needs {:,} cross-products for {} and {}, and the limit is {:,}.",
        _JACKKNIFE,
        n_cells,
        pluralize(levels.size, "cluster"),
        pluralize(n_columns, "column"),
        limits.JACKKNIFE_CELLS,
    )
    hint = Message("Use fewer columns, or use {} alone.", Flag("--cluster", levels.name))
    if crossed:
        hint = (
            "Each level of a fixed effect counts as a column, unless the fixed effect is nested in "
            "the clusters. " + hint
        )
    return UsageError(message, hint=hint)


class _LeftOut(NamedTuple):
    """What leaving out each cluster of a batch does to the orthonormal coefficients."""

    changes: Floats  # (cluster, column), up to their sign
    large: Ints  # the clusters that have enough leverage to take a direction with them
    lost_directions: Floats  # (large cluster, column, direction): unit vectors, or else zeros


def _solve_without_clusters(leverage: Floats, scores: Floats) -> _LeftOut:
    """Solve (I - leverage) change = scores for each cluster, leaving out any lost direction."""
    remaining = np.eye(leverage.shape[1]) - leverage
    is_small = np.trace(leverage, axis1=1, axis2=2) < _SAFE_LEVERAGE
    changes = np.empty_like(scores)
    changes[is_small] = np.linalg.solve(remaining[is_small], scores[is_small, :, None])[..., 0]

    large = np.flatnonzero(~is_small)
    information, directions = np.linalg.eigh(remaining[large])
    is_lost = information < _LOST_INFORMATION
    along_directions = matvec(directions.swapaxes(1, 2), scores[large])
    changes[large] = matvec(directions, along_directions / np.where(is_lost, np.inf, information))
    return _LeftOut(changes, large, directions * is_lost[:, None])


class _ClusterProducts:
    """Accumulates each cluster's weighted cross-products of the columns and the residuals."""

    def __init__(self, levels: ClusterLevels, width: int) -> None:
        self.measure = partial(_block_products, levels.key)
        self.total = np.zeros((levels.size, width, width))
        self.has_rows = np.zeros(levels.size, dtype=bool)

    def add(self, part: tuple[Ints, Floats]) -> None:
        clusters, products = part
        add_at(self.total, clusters, products)
        self.has_rows[clusters] = True


def _columns_and_residuals(residuals: Residuals) -> Matrix:
    """Return the columns that make the scores, with the scaled residuals as the response."""
    columns = residuals.score_regressors
    response = columns.width - 1
    columns = columns.keep_dense(np.arange(columns.width) != response)
    scaled = residuals.unweighted / residuals.segments.broadcast(residuals.maker.scale)
    return Matrix(
        columns.width,
        np.append(columns.column_indices, response),
        np.vstack([columns.dense, scaled]),
        columns.dummies,
        columns.segments,
    )


def _block_products(key: str, residuals: Residuals) -> tuple[Ints, Floats]:
    """Sort a block's rows by cluster, and return its clusters with their cross-products."""
    matrix = _columns_and_residuals(residuals).scaled(residuals.working.root_weights)
    codes, order = stably_sorted(residuals.rows.codes(key))
    dummies = [
        Dummies(indices, filled[order], None if values is None else values[order])
        for indices, filled, values in matrix.dummies
    ]
    dense = matrix.dense.take(order, axis=1)
    by_cluster = Matrix(matrix.width, matrix.column_indices, dense, dummies, Segments.of(codes))
    return by_cluster.segments.ids, by_cluster.gram()
