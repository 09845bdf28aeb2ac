"""Eigenvectors of a covariance whose coefficients differ in scale by any number of digits."""

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import RESOLVED_EIGENVALUE

_MOST_PROJECTIONS = 30  # each gains 13 digits, and doubles span some 600


def graded_eigenvectors(root: Floats, signs: Floats) -> tuple[Floats, Floats]:
    """For V = root · diag(signs) · root', the same form with orthogonal columns: u √|λ|, sign(λ).

    LAPACK's eigenvalues are in error by EPSILON times the largest, which can be all of a small
    coefficient's variance. So this deflates: it takes the large eigenvalues alone, removes them
    from the root, and goes on with the rest. Every step multiplies the root from the right, and so
    keeps each row accurate on its own scale.
    """
    found, found_signs, directions = np.zeros((len(root), 0)), np.zeros(0), np.zeros((len(root), 0))
    while (wanted := len(signs) - len(found_signs)) and root.any():
        scaled = root / np.abs(root).max()
        values, vectors = np.linalg.eigh((scaled * signs) @ scaled.T)
        order = np.argsort(-np.abs(values))[:wanted]
        large = order[np.abs(values[order]) >= RESOLVED_EIGENVALUE * np.abs(values[order[0]])]
        # V u = λ u, so these mixtures of the root's columns are the eigenvectors times √|λ|.
        mixtures = (scaled * signs).T @ vectors[:, large] / np.sqrt(np.abs(values[large]))
        columns, own_signs = root @ mixtures, np.sign(values[large])
        found, found_signs = np.c_[found, columns], np.r_[found_signs, own_signs]
        directions = np.c_[directions, scaled @ mixtures / np.sqrt(np.abs(values[large]))]
        root = _projected_out(root - (columns * own_signs) @ (mixtures.T * signs), directions)
    lacking = len(signs) - len(found_signs)
    return np.pad(found, ((0, 0), (0, lacking))), np.pad(found_signs, (0, lacking))


def _projected_out(root: Floats, directions: Floats) -> Floats:
    """What rounding left of the large eigenvectors may still dwarf the small ones."""
    for _ in range(_MOST_PROJECTIONS):
        before = np.abs(root).max()
        root = root - directions @ (directions.T @ root)
        if 2 * np.abs(root).max() >= before:
            break
    return root
