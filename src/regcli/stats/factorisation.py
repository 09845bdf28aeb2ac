"""R, and which columns to keep: by Cholesky where that is safe, and from a QR root elsewhere."""

from typing import NamedTuple

import numpy as np

from regcli.arrays import (
    Bools,
    Floats,
    Ints,
    any_each,
    diagonal,
    identity_outside,
    outer,
    squares,
    triangle_of,
)

# Rounding grows with the largest variance inflation; up to this, ten digits survive.
_TRUSTED_INFLATION = 1e5
_RIDGE = 1e-11
_INPUT_ROUNDING = 3e-15  # of numbers written with 15 digits
_SUM_ROUNDING = 1e-13


class Factor(NamedTuple):
    """Indexed by group and slot. The rows and columns of a slot that is not kept are zero."""

    kept: Bools
    coordinates: Floats  # of every column in the kept ones' orthonormal basis; R among those
    inverse: Floats  # of R
    remainder: Floats  # the length of what the kept columns leave of each column

    def update(self, groups: Ints, other: "Factor") -> None:
        for ours, theirs in zip(self, other, strict=True):
            ours[groups] = theirs

    def inflation(self, lengths: Floats) -> Floats:
        """The largest variance inflation, given the columns' squared lengths."""
        largest: Floats = (squares(self.inverse) * lengths).max(axis=1)
        return largest


def noise_floor(lengths: Floats, raw_lengths: Floats, rounding: float = 0) -> Floats:
    """How much of each column may be rounding, from its squared length centred and as given."""
    return _INPUT_ROUNDING * np.sqrt(raw_lengths) + max(rounding, _SUM_ROUNDING) * np.sqrt(lengths)


def from_cross_products(
    gram: Floats, summed: Floats, active: Bools, noise: Floats
) -> tuple[Factor, Bools]:
    """The factor, and the groups where it is in doubt. `summed`: the diagonal as it was summed."""
    kept = active & (summed > 0)
    scale = np.where(summed > 0, 1 / np.sqrt(summed), 0)
    unit = gram * outer(scale, scale)
    doubtful = np.zeros(len(gram), dtype=bool)
    try:
        lower = _cholesky(identity_outside(unit, kept))
    except np.linalg.LinAlgError:
        # With a ridge it goes through, and a dependent column shows as a tiny pivot.
        ridged = identity_outside(unit, kept) + _RIDGE * np.eye(kept.shape[1])
        try:
            pivots = diagonal(_cholesky(ridged))
            doubtful = any_each(pivots**2 < 1 / _TRUSTED_INFLATION)
            lower = _cholesky(identity_outside(unit, kept & ~doubtful[:, None]))
        except np.linalg.LinAlgError:
            doubtful[:] = True
            lower = identity_outside(unit, np.zeros_like(kept))
    inverse = invert_upper(lower.swapaxes(1, 2)) * outer(scale * kept, kept)
    coordinates = lower.swapaxes(1, 2) * outer(kept, np.sqrt(summed))
    others = np.flatnonzero(~kept.all(axis=0))
    projected = inverse.swapaxes(1, 2) @ gram[:, :, others]
    coordinates[:, :, others] = np.where(
        kept[:, None, others], coordinates[:, :, others], projected
    )
    remainder = np.sqrt(np.maximum(diagonal(gram) - squares(coordinates, 1), 0))
    factor = Factor(kept, coordinates, inverse, remainder)
    doubtful |= ~(factor.inflation(summed) < _TRUSTED_INFLATION)
    return factor, doubtful | _dependent(inverse, noise).any(axis=1)


def from_root(root: Floats, active: Bools, noise: Floats, rows: Floats) -> Factor:
    """Drop the first column that earlier ones explain to within rounding, and look again."""
    kept = active & (np.sqrt(squares(root, 1)) > noise)
    factor = _triangulate(root, kept)
    pending = np.arange(len(root))
    while True:
        dependent = _dependent(factor.inverse[pending], noise[pending]) & kept[pending]
        found = dependent.any(axis=1)
        pending, first = pending[found], dependent[found].argmax(axis=1)
        if not len(pending):
            return factor
        later = np.arange(kept.shape[1]) >= first[:, None]
        exhausted = (kept[pending] & ~later).sum(axis=1) >= rows[pending]
        kept[pending] &= ~(later & exhausted[:, None])
        kept[pending, first] = False
        factor.update(pending, _triangulate(root[pending], kept[pending]))


def is_explained(factor: Factor, slot: int, length: Floats, noise: Floats) -> Bools:
    """Whether a remainder of this length is no more than the rounding in a column's combination."""
    weights = np.einsum("gij,gj->gi", factor.inverse, factor.coordinates[:, :, slot])
    explained: Bools = length <= noise[:, slot] + (np.abs(weights) * noise).sum(axis=1)
    return explained


def invert_upper(upper: Floats) -> Floats:
    """By halves: a sixth of the work of a general inverse, and no call for each small matrix."""
    size = upper.shape[-1]
    if size == 1:
        return 1 / upper
    if len(upper) < 16 and size <= 64:
        return np.asarray(np.linalg.inv(upper), np.float64)
    half, inverse = size // 2, np.zeros_like(upper)
    first = inverse[:, :half, :half] = invert_upper(upper[:, :half, :half])
    second = inverse[:, half:, half:] = invert_upper(upper[:, half:, half:])
    inverse[:, :half, half:] = -first @ upper[:, :half, half:] @ second
    return inverse


def _cholesky(matrices: Floats) -> Floats:
    return np.asarray(np.linalg.cholesky(matrices), np.float64)


def _dependent(inverse: Floats, noise: Floats) -> Bools:
    """A column of the inverse is a column's combination of earlier ones, over its remainder."""
    dependent: Bools = ~(np.einsum("gi,gij->gj", noise, np.abs(inverse)) < 1)
    return dependent


def _triangulate(root: Floats, kept: Bools) -> Factor:
    order = np.argsort(~kept, axis=1, kind="stable")
    triangle = triangle_of(np.take_along_axis(root, order[:, None], axis=2))
    leading = np.take_along_axis(kept, order, axis=1)
    square = identity_outside(triangle, leading).copy()
    slots = np.arange(kept.shape[1])
    floor = 1e-30 * np.sqrt(squares(square, 1))  # an exact zero must still invert
    pivots = square[:, slots, slots]
    square[:, slots, slots] = np.where(np.abs(pivots) > floor, pivots, floor)
    inverse = np.where(np.triu(outer(leading, leading)), invert_upper(square), 0)
    remainder = np.sqrt(squares(triangle * ~leading[..., None], 1))
    back = np.argsort(order, axis=1)

    def restored(matrices: Floats) -> Floats:
        rows = np.take_along_axis(matrices, back[..., None], axis=1)
        return np.take_along_axis(rows, back[:, None], axis=2)

    coordinates = restored(triangle * leading[..., None])
    return Factor(
        kept.copy(), coordinates, restored(inverse), np.take_along_axis(remainder, back, 1)
    )
