"""Array types, and the few array idioms that every layer uses."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

_EXACT_POWERS = 22  # of ten, in a double
CACHED_ROWS = 2**16  # at a time, so that temporaries of one column stay in the cache

Part = TypeVar("Part")
_SLACK = 2**16  # smaller merges would cost more in calls than they save in memory


def diagonal(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix of a stack times its own vector."""
    product: Floats = np.einsum("...ij,...j->...i", matrices, vectors)
    return product


def outer(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    product: NDArray[Any] = left[..., :, None] * right[..., None, :]
    return product


def squares(values: Floats, axis: int = -1) -> Floats:
    last = values.transpose(*(n for n in range(values.ndim) if n != axis % values.ndim), axis)
    total: Floats = np.einsum("...i,...i->...", last, last)
    return total


def identity_outside(matrices: Floats, kept: Bools) -> Floats:
    """Put the identity in the rows and columns left out, so that one batched call serves all."""
    if kept.all():
        return matrices
    return np.where(outer(kept, kept), matrices, np.eye(kept.shape[-1]))


def run_starts(ordered: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    changes = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted distinct values. Sorting beats the hash table of `np.unique` on large arrays."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def union(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return distinct(np.concatenate(parts)) if parts else np.zeros(0, np.intp)


def any_each(flags: Bools, axis: int = 1) -> Bools:
    return np.asarray(flags.any(axis=axis))


def triangle_of(matrices: Floats) -> Floats:
    """Householder's R of each matrix in a stack."""
    return np.asarray(np.linalg.qr(matrices, mode="r"), np.float64)


def listed_numbers(values: NDArray[Any], whole: bool = False) -> list[Any]:
    """Python numbers, with None for what is undefined and no negative zero."""
    defined = np.isfinite(values)
    cells: NDArray[Any] = np.where(defined, values, 0).astype(np.int64) if whole else values + 0
    if not defined.all():
        cells = cells.astype(object)
        cells[~defined] = None
    return list(cells.tolist())


def round_significant(values: Floats, digits: int) -> Floats:
    """To the double whose shortest spelling has these digits, or all those before the point."""
    exponents = np.nan_to_num(np.floor(np.log10(np.abs(values))), neginf=0)
    decimals = (digits - 1 - exponents).clip(0, _EXACT_POWERS).astype(np.intp)
    scale = (10.0 ** np.arange(_EXACT_POWERS + 1))[decimals]
    rounded: Floats = np.round(values * scale) / scale
    tiny = decimals == _EXACT_POWERS
    rounded[tiny] = [float(f"{value:.{digits}g}") for value in values[tiny].tolist()]
    return rounded


def stably_sorted(keys: Ints, chosen: Bools | None = None) -> tuple[Ints, Ints]:
    """The chosen keys in order, and where each one stood. Both are from 0 to 2³¹.

    Sorting the pair as one integer is several times faster than a stable argsort.
    """
    pairs = np.left_shift(keys, 32, dtype=np.int64)
    pairs |= np.arange(len(keys))
    pairs = pairs if chosen is None or chosen.all() else pairs[chosen]
    pairs.sort()
    return pairs >> 32, pairs & 0xFFFFFFFF


def binned(bins: Ints, values: Floats | None, count: int) -> Floats:
    """`np.bincount` without its search for the largest bin, which takes half of its time."""
    sums = np.zeros(count)
    np.add.at(sums, bins, 1.0 if values is None else values)
    return sums


class Batches(Generic[Part]):
    """Merged whenever the parts that wait outgrow the rest, so that the work stays linear."""

    def __init__(
        self, merge: Callable[[list[Part]], Part], size: Callable[[Any], int] = len
    ) -> None:
        self._merge, self._size = merge, size
        self._parts: list[Part] = []
        self._merged = self._waiting = 0

    def add(self, part: Part) -> None:
        self._parts.append(part)
        self._waiting += self._size(part)
        if self._waiting > self._merged + _SLACK:
            self.merged()

    def merged(self) -> Part:
        self._parts = [self._merge(self._parts)]
        self._merged, self._waiting = self._size(self._parts[0]), 0
        return self._parts[0]
