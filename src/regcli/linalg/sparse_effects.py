"""Fixed effects with many levels on both sides, such as workers and firms."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from regcli.errors import DataError
from regcli.linalg.cross_tables import CrossTable, CrossTables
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


def connected_sets(table: CrossTable) -> tuple[Ints, Ints]:
    """Of each row and each column, where a filled cell connects the two."""
    rows, columns = table.shape
    if isinstance(table, np.ndarray):
        sets = csgraph.connected_components(table.T @ table > 0, directed=False)[1]
        return sets[table.argmax(axis=1)], sets
    bounds, size = np.pad(table.indptr, (0, columns), "edge"), rows + columns
    graph = sparse.csr_array((table.data, table.indices + rows, bounds), shape=(size, size))
    sets = csgraph.connected_components(graph, directed=False)[1]
    return sets[:rows], sets[rows:]


class IterativeSolver:
    """Conjugate gradients on the Schur complement.

    Well-mixed data converges in few steps. Sparsely connected data would need as many as its
    longest chain, but just then a sparse factorisation is cheap, and it becomes the preconditioner.
    """

    def __init__(self, tables: CrossTables, share: Floats) -> None:
        self._mass = tables.mass
        tables, share = _without_stayers(tables, share)
        if _products(tables) < _MOST_PRODUCTS:
            self._schur = _joined(tables.schur(share, sparse.diags_array))
            self._multiply, pivots = self._schur.dot, self._schur.diagonal()
        else:
            among = _joined(tables.among(sparse.diags_array))
            self._schur, self._multiply = None, partial(_schur_times, among, tables, share)
            pivots = tables.mass - np.concatenate([(t * t).T @ share for t in tables.of_main])
        self._jacobi = np.where(pivots > ISOLATED_LEVEL * self._mass, 1 / pivots, 0)[:, None]

    def solve(self, target: Floats, scale: Floats) -> Floats:
        """For each column of the target. `scale` is the sum of squares that it came from."""
        floor = CONJUGATE_GRADIENTS**2 * (scale + (target**2 / self._mass[:, None]).sum(axis=0))
        run = partial(_conjugate_gradients, self._multiply, target=target, floor=floor)
        jacobi = self._jacobi.__mul__
        solution, done = run(jacobi, start=np.zeros_like(target), steps=_QUICK_STEPS)
        if not done:
            factored = None if self._schur is None else _factorised(self._schur, self._jacobi[:, 0])
            solution, done = run(factored or jacobi, start=solution, steps=_MOST_STEPS)
        if not done:
            raise DataError(
                f"the fixed effects did not converge in {_MOST_STEPS:,} steps",
                hint="They are too weakly connected. Drop an effect, or fit the parts apart.",
            )
        return solution


def _without_stayers(tables: CrossTables, share: Floats) -> tuple[CrossTables, Floats]:
    """A main level tied to one other level, a worker who never moves, cancels out exactly."""
    if tables.between:
        return tables, share
    movers = _filled(tables.of_main[0]) > 1
    return CrossTables([tables.of_main[0][movers]], {}), share[movers]


def _products(tables: CrossTables) -> float:
    """How many it takes to form the Schur complement. Those of two dense tables cost little."""
    filled = list(map(_filled, tables.of_main))
    scattered = sum(
        own for own, t in zip(filled, tables.of_main, strict=True) if sparse.issparse(t)
    )
    return float(np.sum(scattered * np.sum(filled, axis=0, dtype=np.float64)))


def _filled(table: CrossTable) -> Ints:
    """The cells that are stored in each row."""
    return np.diff(table.indptr) if sparse.issparse(table) else np.full(*table.shape)


def _joined(blocks: list[list[CrossTable]]) -> CrossTable:
    return sparse.block_array([list(map(sparse.csr_array, row)) for row in blocks], format="csr")


def _schur_times(among: CrossTable, tables: CrossTables, share: Floats, others: Floats) -> Floats:
    return np.asarray(among @ others - tables.gather(tables.spread(others) * share[:, None]))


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


def _factorised(schur: CrossTable, jacobi: Floats) -> Callable[[Floats], Floats] | None:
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
