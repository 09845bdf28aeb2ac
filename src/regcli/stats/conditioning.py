"""The condition number of the design."""

import numpy as np

from regcli.design.slots import CONSTANT
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import LANCZOS
from regcli.stats.estimates import Estimates

_WIDEST_DECOMPOSED = 1500  # beyond it, Lanczos finds the one singular value that is needed


def condition_number(estimates: Estimates) -> Floats:
    """|R| |inverse(R)| of the kept columns as given. Each norm is a largest singular value."""
    kept, shift = estimates.kept, estimates.solution.shift
    triangle = estimates.decomposition.coordinates * kept[:, None]
    triangle[:, CONSTANT] += triangle[:, CONSTANT, CONSTANT, None] * shift * kept
    inverse = estimates.as_given(estimates.decomposition.inverse)
    return np.where(estimates.rank > 0, _spectral_norm(triangle) * _spectral_norm(inverse), np.nan)


def _spectral_norm(matrices: Floats) -> Floats:
    largest = np.abs(matrices).max(axis=(1, 2))
    scaled = np.nan_to_num(matrices / largest[:, None, None])
    if matrices.shape[1] > _WIDEST_DECOMPOSED:
        from scipy.sparse.linalg import svds

        start = np.ones(matrices.shape[1])
        tops = [svds(own, 1, tol=LANCZOS, v0=start)[1][0] if own.any() else 0 for own in scaled]
        return np.asarray(tops * largest)
    norm: Floats = np.sqrt(np.linalg.eigvalsh(scaled.swapaxes(1, 2) @ scaled)[:, -1]) * largest
    return norm
