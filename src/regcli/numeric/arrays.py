"""Array types, and small array operations that every layer uses.

The matrix functions work on stacks: the last axes hold one matrix or vector, and any leading axes
(usually the groups of a grouped fit) are carried along.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

Part = TypeVar("Part")

# With this many rows at a time, the temporaries of one column stay in the processor's cache.
CACHED_ROWS = 2**16

# 10²² is the largest power of ten that a double holds exactly.
_MAX_EXACT_POWER_OF_TEN = 22

# Runs of equal codes count as long if they have this mean length among the first rows.
_LONG_RUN = 5
_RUN_PREVIEW = 2048

# Smaller merges would cost more in calls than they save in memory.
_MIN_MERGE_SIZE = 2**16


def diagonal(matrices: Floats) -> Floats:
    """Return a read-only view of each matrix's diagonal: (..., n, n) → (..., n)."""
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def matvec(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply each matrix by its vector: (..., m, n) and (..., n) → (..., m)."""
    product: Floats = np.einsum("...ij,...j->...i", matrices, vectors)
    return product


def outer(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Return the outer product of each pair of vectors: (..., m) and (..., n) → (..., m, n)."""
    product: NDArray[Any] = left[..., :, None] * right[..., None, :]
    return product


def sum_squares(values: Floats, axis: int = -1) -> Floats:
    """Return the sums of squares along an axis, without making an array of the squares."""
    if axis != -1:
        # This is np.moveaxis without its checks, which take longer than the sum of a small array.
        other_axes = [other for other in range(values.ndim) if other != axis % values.ndim]
        values = values.transpose(*other_axes, axis)
    total: Floats = np.einsum("...i,...i->...", values, values)
    return total


def identity_outside(matrices: Floats, kept: Bools) -> Floats:
    """Replace the rows and columns that are not kept with those of the identity matrix.

    One batched factorisation can then serve matrices that keep different columns. `matrices` is
    (..., n, n) and `kept` is (..., n).
    """
    if kept.all():
        return matrices
    return np.where(outer(kept, kept), matrices, np.eye(kept.shape[-1]))


def r_factor(matrices: Floats) -> Floats:
    """Return R of each matrix's Householder QR: (..., m, n) → (..., min(m, n), n)."""
    return np.asarray(np.linalg.qr(matrices, mode="r"), np.float64)


def any_along(flags: Bools, axis: int = 1) -> Bools:
    """Return `flags.any(axis)`, typed as an array. By default there is one answer per group."""
    return np.asarray(flags.any(axis=axis))


def run_starts(ordered: NDArray[Any]) -> Ints:
    """Return the index at which each run of equal values begins."""
    is_start = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def long_run_starts(codes: Ints) -> Ints | None:
    """Return the `run_starts` if the runs are long, as in a sorted panel, and otherwise None.

    Summing each run first is then faster than adding its rows to their bin one by one.
    """
    first_codes = codes[:_RUN_PREVIEW]
    n_changes = np.count_nonzero(first_codes[1:] != first_codes[:-1])
    if (n_changes + 1) * _LONG_RUN > len(first_codes):
        return None
    return run_starts(codes)


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Return the distinct values, sorted.

    On large arrays, sorting is faster than the hash table of `np.unique`.
    """
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def union(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Return the distinct values of several arrays, sorted."""
    if not parts:
        return np.zeros(0, np.intp)
    return distinct(np.concatenate(parts))


class SortedKeys(NamedTuple):
    """The result of a stable sort of integers."""

    keys: Ints  # in ascending order
    order: Ints  # the index that each key had before the sort


def stably_sorted(keys: Ints, chosen: Bools | None = None) -> SortedKeys:
    """Sort the chosen keys, and keep equal keys in their original order.

    The keys and their number must be between 0 and 2³¹. Each key is packed with its index into
    one 64-bit integer, because sorting those is several times faster than a stable argsort.
    """
    packed = np.left_shift(keys, 32, dtype=np.int64)
    packed |= np.arange(len(keys))
    if chosen is not None and not chosen.all():
        packed = packed[chosen]
    packed.sort()
    return SortedKeys(keys=packed >> 32, order=packed & 0xFFFFFFFF)


def bin_sums(bins: Ints, values: Floats | None, count: int) -> Floats:
    """Sum the values in each of `count` bins, or count the entries if there are no values.

    This is `np.bincount` without its search for the largest bin. It is faster, but keeps the GIL.
    """
    sums = np.zeros(count)
    np.add.at(sums, bins, 1.0 if values is None else values)
    return sums


def to_python_numbers(values: NDArray[Any], whole: bool = False) -> list[Any]:
    """Convert an array to lists of Python numbers, with None for NaN and infinity.

    With `whole`, the numbers are integers.
    """
    finite = np.isfinite(values)
    # Adding zero turns -0.0 into 0.0.
    numbers: NDArray[Any] = np.where(finite, values, 0).astype(np.int64) if whole else values + 0
    if not finite.all():
        numbers = numbers.astype(object)
        numbers[~finite] = None
    return list(numbers.tolist())


def round_significant(values: Floats, digits: int) -> Floats:
    """Round to significant digits, but keep every digit before the decimal point.

    Each result is the double whose shortest decimal form has those digits.
    """
    exponents = np.nan_to_num(np.floor(np.log10(np.abs(values))), neginf=0)
    decimals = (digits - 1 - exponents).clip(0, _MAX_EXACT_POWER_OF_TEN).astype(np.intp)
    powers_of_ten = 10.0 ** np.arange(_MAX_EXACT_POWER_OF_TEN + 1)
    scale = powers_of_ten[decimals]
    rounded: Floats = np.round(values * scale) / scale

    # Tiny values would need a power of ten that is not exact, so they are rounded as text.
    tiny = decimals == _MAX_EXACT_POWER_OF_TEN
    rounded[tiny] = [float(f"{value:.{digits}g}") for value in values[tiny].tolist()]
    return rounded


class BatchMerger(Generic[Part]):
    """A collection of partial results that are merged into one, a batch at a time.

    A merge happens whenever the waiting parts outgrow the merged one. That bounds the memory, and
    keeps the total work linear in the size of the parts.
    """

    def __init__(
        self, merge: Callable[[list[Part]], Part], size: Callable[[Any], int] = len
    ) -> None:
        self._merge = merge
        self._size = size
        self._parts: list[Part] = []
        self._merged_size = 0
        self._waiting_size = 0

    def add(self, part: Part) -> None:
        """Add a part, and merge if enough parts are waiting."""
        self._parts.append(part)
        self._waiting_size += self._size(part)
        if self._waiting_size > self._merged_size + _MIN_MERGE_SIZE:
            self.merged()

    def merged(self) -> Part:
        """Merge all parts so far, and return the result."""
        result = self._merge(self._parts)
        self._parts = [result]
        self._merged_size = self._size(result)
        self._waiting_size = 0
        return result
