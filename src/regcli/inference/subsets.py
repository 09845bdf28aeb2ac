"""Least squares on subsets of a model's terms, from the fit's own QR factor and with no pass.

If R is the triangular factor of [X y], then any columns of R have the same cross-products as those
columns of the data. So every subset can be fitted to R, whose size does not depend on the rows.
Only orthogonal transformations are used, so the condition number is never squared.

`fit_every_subset` walks a binary tree that decides on one term at each level. To enter the first
term, it deletes that term's rows and columns from R. To leave the term out, it deletes the columns
and restores the triangle. All nodes of a level are handled together, and most nodes are tiny.

A subset is numbered by its bit mask: bit j is set if it contains term j of the formula.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.coding import CONSTANT, RESPONSE, code_terms
from regcli.errors import UsageError, pluralize
from regcli.formula.terms import Term
from regcli.hints import Flag, Message
from regcli.linalg.estimates import SumsOfSquares
from regcli.models.estimator import Fit
from regcli.models.traits import Traits
from regcli.numeric.arrays import Bools, Floats, Ints, r_factor
from regcli.numeric.tolerances import EPSILON, REFINED_ROUNDING

_CELLS_AT_ONCE = 2**18  # in the triangles that are transformed together, so that they stay in cache
_SUBSETS_AT_ONCE = 2**20  # summed over the groups whose subsets are all in memory


class Triangles(NamedTuple):
    """A batch of least-squares problems. The response is the last column of each.

    The batch is the last axis, since there are many problems and each is small.
    """

    upper: Floats  # (column, column, batch): R, after the entered columns are projected out
    noise: Floats  # (column, batch): how much of each column's norm may be rounding error
    rank: Ints  # (batch,): the number of independent columns that have entered

    def part(self, members: slice | Ints) -> "Triangles":
        """Return some members of the batch."""
        return Triangles(self.upper[..., members], self.noise[..., members], self.rank[members])


class Candidates(NamedTuple):
    """The terms of a fit, in every group, once its constant and fixed effects have entered."""

    triangles: Triangles  # with the groups as the batch
    widths: list[int]  # the number of columns of each term

    @property
    def n_groups(self) -> int:
        return len(self.triangles.rank)

    @property
    def can_fit_every_subset(self) -> bool:
        """Whether all subsets can be fitted in a few seconds, judged by a count of operations."""
        if self.n_groups * 2 ** len(self.widths) > limits.SUBSETS:
            return False
        operations = 0
        n_left = sum(self.widths) + 1
        for level, width in enumerate(sorted(self.widths, reverse=True)):
            operations += 2**level * (n_left**2 + width * (n_left - width) ** 2)
            n_left -= width
        return self.n_groups * operations <= limits.SUBSET_OPERATIONS


class SubsetFits(NamedTuple):
    """The fits of some subsets. Both arrays have the shape (group, subset)."""

    rss: Floats
    rank: Ints  # the number of coefficients, with the constant but without fixed effects


def candidate_terms(fit: Fit, option: Flag) -> Candidates:
    """Prepare a fit's terms for subsets, or raise an error that names the option if it cannot."""
    _require_suitable(fit, option)
    estimates = fit.estimates
    design = fit.design
    sums = SumsOfSquares(estimates, fit.totals)

    # The fit's own design may lack a reference level that only the other terms make redundant.
    active = code_terms(design.formula, design.factors, fit.frame.n_groups).active
    # If the terms span a constant, as in `0 + g`, then R² is centred and every subset keeps one.
    active[:, CONSTANT] = sums.centred & (not estimates.has_effects)
    is_deficient = (active & ~estimates.kept[:, : design.n_coded_columns]).any(axis=1)

    coordinates = estimates.decomposition.coordinates
    root = np.dstack([coordinates[..., : active.shape[1]] * active[:, None], coordinates[..., -1:]])
    root[:, RESPONSE, RESPONSE] = np.sqrt(sums.rss)
    root[fit.failures.failed] = 0

    # If the columns of the fit are independent, then so are those of every subset.
    lengths = np.linalg.norm(root, axis=1)
    noise = estimates.solution.noise[:, [*range(design.n_coded_columns), RESPONSE]]
    may_depend = (is_deficient | estimates.exact) & ~fit.failures.failed
    noise = np.where(may_depend[:, None], noise, REFINED_ROUNDING * lengths)

    # A column that is empty in every group, such as an empty cell, would only cost time.
    is_used = (lengths > noise).any(axis=0)
    term_indices = [indices[is_used[indices]] for indices in design.coding.term_indices]
    order = np.concatenate([[CONSTANT], *term_indices, [RESPONSE]])
    triangles = _triangles_of(root[..., order], noise[:, order], np.zeros(len(root), np.intp))
    return Candidates(_entered(triangles, 1), [len(indices) for indices in term_indices])


def require_least_squares(traits: Traits, option: Flag) -> None:
    """Raise an error that names the option, unless the model minimises a sum of squares."""
    if traits.is_instrumented:
        template = (
            "{} cannot be used with instrumental variables. It compares residual sums of squares, "
            "which two-stage least squares does not minimise."
        )
        raise UsageError(Message(template, option))
    if not traits.is_ordinary:
        template = (
            "{} is available only for ordinary or weighted least squares. Any other model would "
            "have to be fitted to the data again for each subset of the terms."
        )
        hint = Message(
            "To compare a few models, give several formulas, or use {}.", Flag("--anova")
        )
        raise UsageError(Message(template, option), hint=hint)


def _require_suitable(fit: Fit, option: Flag) -> None:
    require_least_squares(fit.traits, option)
    if not fit.design.formula.terms:
        raise UsageError(Message("{} needs a model with at least one predictor.", option))

    n_columns = fit.design.n_coded_columns - 1
    n_groups = fit.frame.n_groups
    most_columns = int(limits.SUBSET_COLUMNS / np.cbrt(n_groups))
    if n_columns > most_columns:
        template = "{} accepts at most {} besides the intercept{}, but the model has {:,}."
        in_groups = f" when there are {n_groups:,} groups" if n_groups > 1 else ""
        most = pluralize(most_columns, "coefficient")
        message = Message(template, option, most, in_groups, n_columns)
        raise UsageError(message, hint=f"Use fewer terms. {limits.ABSORB_HINT}")


def _triangles_of(root: Floats, noise: Floats, rank: Ints) -> Triangles:
    """Factor a (batch, row, column) stack of matrices, whose noise is (batch, column)."""
    return Triangles(np.moveaxis(r_factor(root), 0, -1).copy(), noise.T.copy(), rank)


def prerequisites(terms: Sequence[Term]) -> Bools:
    """Flag, for each term, the terms that must enter before it, as a (term, term) array.

    An interaction needs the terms that it contains. In `x:g + x:h` there is no term `x`, and `x:h`
    lacks a level because `x:g` spans it. Such a term also needs the term that completes it.
    """
    variables = [frozenset(variable.key for variable in term) for term in terms]
    needs = np.array([[other < term for other in variables] for term in variables])
    for index, term in enumerate(terms):
        for variable in term:
            rest = variables[index] - {variable.key}
            if variable.is_factor and rest and rest not in variables:
                completing = [earlier for earlier in range(index) if rest < variables[earlier]]
                needs[index, completing[:1]] = True
    return needs


def permitted_subsets(needs: Bools) -> Bools:
    """Flag the subsets, by their masks, in which every term has its prerequisites."""
    n_terms = len(needs)
    is_permitted = np.ones((2,) * n_terms, dtype=bool)
    for term, prerequisite in np.argwhere(needs):
        lacking: list[int | slice] = [slice(None)] * n_terms
        lacking[term] = 1
        lacking[prerequisite] = 0
        is_permitted[tuple(reversed(lacking))] = False  # The last axis is the lowest bit.
    return is_permitted.ravel()


def subset_sizes(n_terms: int) -> Ints:
    """Return the number of terms in each subset, by its mask."""
    sizes = np.zeros(1, np.int8)
    for _ in range(n_terms):
        sizes = np.concatenate([sizes, sizes + 1])
    return sizes


# Every subset


def fit_every_subset(candidates: Candidates) -> Iterator[tuple[slice, SubsetFits]]:
    """Yield some groups at a time, with the fits of all their subsets in the order of the masks."""
    widths = candidates.widths
    n_terms = len(widths)

    # The widest terms are decided first, while the tree has few nodes.
    order = sorted(range(n_terms), key=lambda term: -widths[term])
    starts = np.cumsum([0, *widths])
    columns = np.concatenate([*(np.arange(starts[j], starts[j + 1]) for j in order), [RESPONSE]])
    upper, noise, rank = candidates.triangles
    triangles = _triangles_of(np.moveaxis(upper[:, columns], -1, 0), noise[columns].T, rank)
    axes = [n_terms - 1 - order.index(term) for term in reversed(range(n_terms))]

    def by_mask(values: np.ndarray) -> np.ndarray:
        by_bit = values.reshape(*[2] * n_terms, -1)
        return by_bit.transpose(n_terms, *axes).reshape(-1, 2**n_terms)

    step = max(_SUBSETS_AT_ONCE >> n_terms, 1)
    for start in range(0, candidates.n_groups, step):
        groups = slice(start, start + step)
        rss, rank = _descend(triangles.part(groups), [widths[term] for term in order])
        yield groups, SubsetFits(by_mask(rss), by_mask(rank))


def _descend(triangles: Triangles, widths: Sequence[int]) -> tuple[Floats, Ints]:
    """Return the RSS and the rank of every subset of the remaining terms, as (mask, batch)."""
    if not widths:
        rss = _rss(np.abs(triangles.upper[0, 0]), triangles.noise[0])
        return rss[None], triangles.rank[None].astype(np.int16)

    n_members = len(triangles.rank)
    if triangles.upper.size > _CELLS_AT_ONCE and n_members > 1:
        first = _descend(triangles.part(slice(None, n_members // 2)), widths)
        second = _descend(triangles.part(slice(n_members // 2, None)), widths)
        return np.hstack([first[0], second[0]]), np.hstack([first[1], second[1]])

    without = _left_out(triangles, widths[0])
    with_term = _entered(triangles, widths[0])
    both = Triangles(
        np.concatenate([without.upper, with_term.upper], axis=-1),
        np.concatenate([without.noise, with_term.noise], axis=-1),
        np.concatenate([without.rank, with_term.rank]),
    )
    rss, rank = _descend(both, widths[1:])
    return rss.reshape(-1, n_members), rank.reshape(-1, n_members)


def _rss(residual_norm: Floats, noise: Floats) -> Floats:
    """Square the norm of the residuals, which is zero if it is only rounding error."""
    return np.where(residual_norm > noise, residual_norm**2, 0)


def _left_out(triangles: Triangles, width: int) -> Triangles:
    """Delete the first columns, and restore the triangles by Householder reflections."""
    banded = triangles.upper[:, width:].copy()
    size = banded.shape[1]
    for index in range(size):
        rows = slice(index, index + width + 1)
        vector = banded[rows, index].copy()
        pivot = np.copysign(np.sqrt(np.einsum("ib,ib->b", vector, vector)), vector[0])
        banded[rows, index] = 0
        banded[index, index] = -pivot
        if index + 1 < size:
            vector[0] += pivot
            half_square = pivot * vector[0]
            later = banded[rows, index + 1 :]
            multiples = np.einsum("ib,ijb->jb", vector, later)
            later -= vector[:, None] * (multiples / np.where(half_square > 0, half_square, 1))
    return Triangles(banded[:size], triangles.noise[width:], triangles.rank)


def _entered(triangles: Triangles, width: int) -> Triangles:
    """Project the first columns out of the others. A dependent column is left out instead."""
    for _ in range(width):
        upper, noise, rank = triangles
        pivot = np.abs(upper[0, 0])
        is_independent = pivot > noise[0]

        # Subtracting a multiple of a column passes on the same multiple of its noise.
        relative_noise = noise[0] / np.where(is_independent, pivot, np.inf)
        later_noise = noise[1:] + np.abs(upper[0, 1:]) * relative_noise
        later = upper[1:, 1:]
        if not is_independent.all():
            dependent = np.flatnonzero(~is_independent)
            later = later.copy()
            later[..., dependent] = _left_out(triangles.part(dependent), 1).upper
        triangles = Triangles(later, later_noise, rank + is_independent)
    return triangles


# One term at a time


class ForwardPath:
    """Models that grow by one term at a time, each group with its own choice of terms."""

    def __init__(self, candidates: Candidates) -> None:
        upper, noise, self._rank = candidates.triangles
        # The columns less their regression on the entered terms, as (group, column, row).
        self._residuals = upper.T.copy()
        self._noise = noise.T.copy()
        self._widths = np.array(candidates.widths)
        self._starts = np.cumsum(self._widths) - self._widths

    def current(self) -> SubsetFits:
        """Return the fit of the terms that have entered, as the only subset."""
        norms = np.linalg.norm(self._residuals[:, RESPONSE:], axis=-1)
        return SubsetFits(_rss(norms, self._noise[:, RESPONSE:]), self._rank[:, None])

    def with_each_term(self) -> SubsetFits:
        """Return the fits with one more term, which have a subset for each term."""
        response = self._residuals[:, None, RESPONSE]
        norms = np.zeros((len(response), len(self._widths)))
        ranks = np.zeros(norms.shape, np.intp)
        for width in np.unique(self._widths):
            terms = np.flatnonzero(self._widths == width)
            columns = self._starts[terms, None] + np.arange(width)
            basis = _basis(self._residuals[:, columns], self._noise[:, columns])
            along_basis = np.einsum("gtcr,gtr->gtc", basis, response)
            remainder = response - np.einsum("gtc,gtcr->gtr", along_basis, basis)
            norms[:, terms] = np.linalg.norm(remainder, axis=-1)
            ranks[:, terms] = basis.any(axis=-1).sum(axis=-1)
        return SubsetFits(_rss(norms, self._noise[:, RESPONSE:]), self._rank[:, None] + ranks)

    def enter(self, terms: Ints) -> None:
        """Add a term to each group's model, by modified Gram-Schmidt."""
        groups = np.arange(len(terms))
        widths = self._widths[terms]
        for offset in range(widths.max()):
            has_column = offset < widths
            indices = np.where(has_column, self._starts[terms] + offset, 0)
            column = self._residuals[groups, indices]
            noise = self._noise[groups, indices]
            norm = np.linalg.norm(column, axis=-1)
            is_independent = has_column & (norm > noise)

            squared_norm = np.where(is_independent, norm**2, np.inf)
            slopes = np.einsum("gcr,gr->gc", self._residuals, column) / squared_norm[:, None]
            self._residuals -= slopes[..., None] * column[:, None]
            self._noise += np.abs(slopes) * noise[:, None]
            self._rank = self._rank + is_independent


def _basis(columns: Floats, noise: Floats) -> Floats:
    """Orthonormalise stacks of (column, row) vectors. A direction that is only noise becomes 0."""
    in_noise_units = columns / np.where(noise > 0, noise, np.inf)[..., None]
    if columns.shape[-2] == 1:
        norms = np.linalg.norm(in_noise_units, axis=-1, keepdims=True)
        return in_noise_units / np.where(norms > 1, norms, np.inf)
    _, singular_values, directions = np.linalg.svd(in_noise_units, full_matrices=False)
    width = columns.shape[-2]
    threshold = np.maximum(np.sqrt(width), width * EPSILON * singular_values[..., :1])
    basis: Floats = directions * (singular_values > threshold)[..., None]
    return basis
