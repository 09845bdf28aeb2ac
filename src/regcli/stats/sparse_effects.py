"""Fixed effects with many levels on both sides, such as workers and firms."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from regcli.errors import DataError
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import (
    CHOLESKY_RIDGE,
    CONJUGATE_GRADIENTS,
    CONJUGATE_GRADIENTS_GAIN,
    ISOLATED_LEVEL,
)

_QUICK_STEPS, _MOST_STEPS = 150, 20_000
_MOST_PRODUCTS = 10**8  # in forming the Schur complement
_MOST_FACTOR_WORK, _HUBS = 2e11, 200


def sparse_table(rows: Ints, columns: Ints, shape: tuple[int, int], weights: Floats | None) -> Any:
    values = np.ones(len(rows)) if weights is None else weights
    return sparse.csr_array((values, (rows, columns)), shape=shape)


def connected_sets(first: Ints, second: Ints, firsts: int, seconds: int) -> tuple[Ints, Ints]:
    size = firsts + seconds
    graph = sparse_table(first, second + np.int32(firsts), (size, size), None)
    sets = csgraph.connected_components(graph, directed=False)[1]
    return sets[:firsts], sets[firsts:]


def solve_iteratively(
    among: Any, links: Any, share: Floats, target: Floats, scale: Floats
) -> Floats:
    """Conjugate gradients on the Schur complement, for each column of the target.

    Well-mixed data converges in few steps. Sparsely connected data would need as many as its
    longest chain, but just then a sparse factorisation is cheap, and it becomes the preconditioner.
    """
    mass = among.diagonal()
    # A main level tied to one other level, a worker who never moves, cancels out exactly.
    movers = np.diff(links.indptr) > 1
    stayers = np.ravel(links[~movers].sum(axis=0))
    among, links, share = among - sparse.diags_array(stayers), links[movers], share[movers]
    backward = sparse.csr_array(links.T * share)
    if links.nnz and np.square(np.diff(links.indptr), dtype=np.float64).sum() < _MOST_PRODUCTS:
        schur = sparse.csr_array(among - backward @ links)
        multiply: Callable[[Floats], Floats] = schur.dot
    else:
        schur, multiply = None, lambda x: among @ x - backward @ (links @ x)
    pivots = among.diagonal() - np.ravel(links.multiply(links).T @ share)
    jacobi = np.where(pivots > ISOLATED_LEVEL * mass, 1 / pivots, 0)[:, None]
    floor = CONJUGATE_GRADIENTS**2 * (scale + (target * target / mass[:, None]).sum(axis=0))

    def run(
        start: Floats, precondition: Callable[[Floats], Floats], steps: int
    ) -> tuple[Floats, bool]:
        return _conjugate_gradients(multiply, precondition, target, start, floor, steps)

    solution, done = run(np.zeros_like(target), jacobi.__mul__, _QUICK_STEPS)
    if not done:
        factored = None if schur is None else _factorised(schur, jacobi[:, 0])
        solution, done = run(solution, factored or jacobi.__mul__, _MOST_STEPS)
    if not done:
        raise DataError(
            f"the fixed effects did not converge in {_MOST_STEPS:,} steps",
            hint="They are too weakly connected. Drop an effect, or fit the parts apart.",
        )
    return solution


def _conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    target: Floats,
    start: Floats,
    floor: Floats,
    steps: int,
) -> tuple[Floats, bool]:
    """Hestenes and Stiefel's method, preconditioned, until r' precondition(r) < floor."""
    solution, residual = start.copy(), target - multiply(start)
    direction = precondition(residual)
    size = np.einsum("ij,ij->j", residual, direction)
    first = np.einsum("ij,ij->j", target, precondition(target))
    floor = np.maximum(floor, CONJUGATE_GRADIENTS_GAIN**2 * first)
    for _ in range(steps):
        going = size > floor
        if not going.any():
            return solution, True
        image = multiply(direction)
        length = np.where(going, size / np.einsum("ij,ij->j", direction, image), 0)
        solution += length * direction
        residual -= length * image
        better = precondition(residual)
        before, size = size, np.einsum("ij,ij->j", residual, better)
        direction = better + np.where(going, size / before, 0) * direction
    return solution, False


def _factorised(schur: Any, jacobi: Floats) -> Callable[[Floats], Floats] | None:
    """A solver for the system with one level of each connected set held at zero, if affordable."""
    from scipy.sparse.linalg import splu

    free = jacobi > 0
    sets = csgraph.connected_components(schur, directed=False)[1]
    free[np.unique(sets, return_index=True)[1]] = False
    system = schur[free][:, free] + sparse.diags_array(CHOLESKY_RIDGE / jacobi[free])
    # Chains and trees cost nothing to eliminate, and a few hubs, such as years, cost little.
    # What is left must have a narrow band.
    plain = np.argsort(np.diff(system.indptr))[: max(system.shape[0] - _HUBS, 1)]
    core = system[plain][:, plain]
    while (busy := np.diff(core.indptr) > 2).any() and busy.mean() < 0.98:
        core = core[busy][:, busy]
    order = csgraph.reverse_cuthill_mckee(sparse.csr_matrix(core), symmetric_mode=True)
    banded = core[order][:, order]
    reach = np.arange(len(order)) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
    if np.square(reach, dtype=np.float64).sum() > _MOST_FACTOR_WORK:
        return None
    options = {"SymmetricMode": True}
    factors = splu(sparse.csc_matrix(system), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)

    def solve(residual: Floats) -> Floats:
        solved = np.zeros_like(residual)
        solved[free] = factors.solve(residual[free])
        return solved

    return solve
