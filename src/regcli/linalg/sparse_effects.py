"""Sparse methods for several fixed effects that each have many levels, such as workers and firms.

`absorption.py` derives the Schur complement S that is solved here, and `cross_tables.py` defines
the notation. This module imports SciPy, so it is loaded only when it is needed.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from regcli.design.passes import CellPart
from regcli.errors import DataError
from regcli.linalg.cross_tables import (
    CrossTable,
    CrossTables,
    ImplicitTable,
    is_dense,
    stored_cells_per_row,
)
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.tolerances import (
    CHOLESKY_RIDGE,
    CONJUGATE_GRADIENTS,
    CONJUGATE_GRADIENTS_GAIN,
    ISOLATED_LEVEL,
)

_JACOBI_STEPS = 150  # the steps to try before a sparse factorisation is considered
_MAX_STEPS = 20_000
# S is formed at once if that takes at most this many multiplications for each cell of the tables.
# Otherwise it would be far denser than they are, and it is applied without being formed.
_MAX_MULTIPLICATIONS_PER_CELL = 5
_MAX_DENSE_WIDTH = 100  # the same for the dense tables, which BLAS multiplies 20 times as fast
_MAX_SCHUR_MULTIPLICATIONS = 10**8  # If forming S takes more, it is not formed even to factor it.
_MAX_FACTOR_OPERATIONS = 2e11
_N_HUBS = 200  # the best-connected levels, which the estimate of those operations leaves out

# A linear map of (level, column) arrays.
_Operator = Callable[[Floats], Floats]

# A matrix as rows of blocks, with one row and one column of blocks for each of the other effects.
_Blocks = list[list[CrossTable]]


class IterativeSolver:
    """A solver for the Schur complement by preconditioned conjugate gradients.

    Well-mixed data converges in a few steps with the Jacobi (diagonal) preconditioner. Sparsely
    connected data would need as many steps as its longest chain of levels. But in exactly that
    case a sparse factorisation is cheap, and it becomes the preconditioner.
    """

    def __init__(self, tables: CrossTables) -> None:
        self._level_weights = tables.level_weights
        self._has_further_effects = bool(tables.between_others)  # more than two in all
        if tables.are_stored:
            tables = _without_stayers(tables)

        self._tables = tables
        self._multiply: _Operator
        if _is_schur_sparse(tables):
            self._multiply = partial(_multiply_by_blocks, self._schur, tables.spans)
            diagonals = [row[index].diagonal() for index, row in enumerate(self._schur)]
            schur_diagonal = np.concatenate(diagonals)
        else:
            gram = tables.gram_blocks(sparse.diags_array)
            self._multiply = partial(_multiply_by_schur, gram, tables)
            eliminated = [_eliminated_diagonal(table, tables) for table in tables.with_main]
            schur_diagonal = tables.level_weights - np.concatenate(eliminated)

        is_linked = schur_diagonal > ISOLATED_LEVEL * self._level_weights
        self._inverse_diagonal = np.where(is_linked, 1 / schur_diagonal, 0)

    def solve(self, target: Floats, column_squares: Floats) -> Floats:
        """Solve S g = target, where both are (other level, column).

        `column_squares` is the sum of squares of the data that each column of the target came
        from. The tolerance is relative to it.
        """
        target = np.asfortranarray(target)  # numpy is slow along a short last axis
        target_squares = (target**2 / self._level_weights[:, None]).sum(axis=0)
        tolerance = CONJUGATE_GRADIENTS**2 * (column_squares + target_squares)
        iterate = partial(_conjugate_gradients, self._multiply, target=target, tolerance=tolerance)

        start = np.zeros_like(target)
        solution, converged = iterate(self._jacobi, start=start, max_steps=_JACOBI_STEPS)
        if converged:
            return solution

        preconditioner = self._strongest_preconditioner()
        solution, converged = iterate(preconditioner, start=solution, max_steps=_MAX_STEPS)
        if converged:
            return solution
        raise DataError(
            f"The estimation of the fixed effects did not converge in {_MAX_STEPS:,} iterations.",
            hint=(
                "Too few rows connect the levels of the different fixed effects. Remove one "
                "fixed effect, or fit the weakly connected parts of the data separately."
            ),
        )

    @cached_property
    def _schur(self) -> _Blocks:
        return self._tables.schur_blocks(sparse.diags_array)

    def _jacobi(self, residual: Floats) -> Floats:
        return self._inverse_diagonal[:, None] * residual

    def _strongest_preconditioner(self) -> _Operator:
        """Return a sparse factorisation if it is affordable, and the Jacobi one otherwise."""
        if self._tables.sparse_multiplications > _MAX_SCHUR_MULTIPLICATIONS:
            return self._jacobi
        schur = _join_blocks(self._schur)
        return _factorise(schur, self._inverse_diagonal, self._has_further_effects) or self._jacobi


def connected_sets(table: CrossTable) -> tuple[Ints, Ints]:
    """Label the connected components of the graph in which a nonzero cell links row and column.

    This returns the label of each row, and the label of each column.
    """
    if isinstance(table, ImplicitTable):
        components = _Components(table)
        table.run_pass([components])
        return components.labels[: table.shape[0]], components.labels[table.shape[0] :]

    if is_dense(table):
        # Two columns are linked if they share a row. A row has the label of any of its columns.
        _, column_labels = csgraph.connected_components(table.T @ table > 0, directed=False)
        return column_labels[table.argmax(axis=1)], column_labels

    # The nodes are the rows followed by the columns, so the adjacency matrix is [0 table; 0 0].
    n_rows, n_columns = table.shape
    n_nodes = n_rows + n_columns
    indptr = np.pad(table.indptr, (0, n_columns), "edge")
    graph = sparse.csr_array((table.data, table.indices + n_rows, indptr), shape=(n_nodes, n_nodes))
    _, labels = csgraph.connected_components(graph, directed=False)
    return labels[:n_rows], labels[n_rows:]


class _Components:
    """An accumulator of the components of a table's rows followed by its columns."""

    def __init__(self, table: ImplicitTable) -> None:
        self.measure = table.cells_of_block
        self.labels = np.arange(sum(table.shape))
        self._shape = table.shape

    def add(self, part: CellPart) -> None:
        """Merge the components that a block's cells link."""
        rows, columns = np.divmod(part.cells, self._shape[1])
        links = np.array([self.labels[rows], self.labels[self._shape[0] + columns]])
        links = links[:, links[0] != links[1]]
        if links.size:
            n_nodes = len(self.labels)
            graph = sparse.coo_array(
                (np.ones(links.shape[1]), tuple(links)), shape=(n_nodes, n_nodes)
            )
            _, merged = csgraph.connected_components(graph, directed=False)
            self.labels = merged[self.labels]


def _eliminated_diagonal(table: CrossTable, tables: CrossTables) -> Floats:
    """Return the diagonal of F'WD inverse(D'WD) D'WF, for the effect of one table D'WF.

    It is taken as zero for an implicit table. Such a table has many cells for each level, so the
    diagonal is small beside that of F'WF, and it is needed only for the preconditioner.
    """
    if isinstance(table, ImplicitTable):
        return np.zeros(table.shape[1])
    return np.asarray((table * table).T @ tables.main_inverse)


def _without_stayers(tables: CrossTables) -> CrossTables:
    """Drop the main levels that occur with only one other level, such as workers who never move.

    With exactly two fixed effects, those levels cancel out of the Schur complement.
    """
    if tables.between_others:
        return tables
    table = tables.with_main[0]
    movers = stored_cells_per_row(table) > 1
    return CrossTables(tables.main_weights[movers], [table[movers]], {})


def _is_schur_sparse(tables: CrossTables) -> bool:
    """Tell whether the Schur complement is not much larger than the tables that it comes from."""
    if not tables.are_stored:
        return False
    n_cells = sum(int(stored_cells_per_row(table).sum()) for table in tables.with_main)
    dense_width = sum(table.shape[1] for table in tables.with_main if is_dense(table))
    if dense_width > _MAX_DENSE_WIDTH:
        return False
    return tables.sparse_multiplications <= _MAX_MULTIPLICATIONS_PER_CELL * n_cells


def _join_blocks(blocks: _Blocks) -> CrossTable:
    """Assemble dense or sparse blocks into one sparse matrix."""
    sparse_blocks = [list(map(sparse.csr_array, row)) for row in blocks]
    return sparse.block_array(sparse_blocks, format="csr")


def _multiply_by_blocks(blocks: _Blocks, spans: Sequence[slice], values: Floats) -> Floats:
    """Multiply by a matrix block by block, so that its dense blocks are multiplied by BLAS."""
    product = np.zeros_like(values)
    for row, row_span in zip(blocks, spans, strict=True):
        for block, column_span in zip(row, spans, strict=True):
            product[row_span] += block @ values[column_span]
    return product


def _multiply_by_schur(gram: _Blocks, tables: CrossTables, values: Floats) -> Floats:
    """Return (F'WF - F'WD inverse(D'WD) D'WF) values, where `gram` is F'WF."""
    means_by_main_level = tables.to_main_levels(values) * tables.main_inverse[:, None]
    product = _multiply_by_blocks(gram, tables.spans, values)
    product -= tables.to_other_levels(means_by_main_level)
    return product


def _conjugate_gradients(
    multiply: _Operator,
    precondition: _Operator,
    target: Floats,
    start: Floats,
    tolerance: Floats,
    max_steps: int,
) -> tuple[Floats, bool]:
    """Run Hestenes and Stiefel's method on each column, and tell whether all columns converged.

    A column has converged when its residual r has r' precondition(r) ≤ tolerance.
    """
    solution = start.copy(order="K")
    residual = target - multiply(start)
    direction = precondition(residual)
    error = _dot_columns(residual, direction)
    error_at_zero = _dot_columns(target, precondition(target))
    tolerance = np.maximum(tolerance, CONJUGATE_GRADIENTS_GAIN**2 * error_at_zero)

    for _ in range(max_steps):
        unconverged = error > tolerance
        if not unconverged.any():
            return solution, True
        product = multiply(direction)
        alpha = np.where(unconverged, error / _dot_columns(direction, product), 0)
        solution += alpha * direction
        residual -= alpha * product

        preconditioned = precondition(residual)
        new_error = _dot_columns(residual, preconditioned)
        beta = np.where(unconverged, new_error / error, 0)
        direction = preconditioned + beta * direction
        error = new_error
    return solution, False


def _dot_columns(left: Floats, right: Floats) -> Floats:
    products: Floats = np.einsum("ij,ij->j", left, right)
    return products


def _factorise(
    schur: CrossTable, inverse_diagonal: Floats, has_further_effects: bool
) -> _Operator | None:
    """Return a direct solver for the Schur complement, or None if it would take too long.

    The system is singular, so isolated levels and one level of each connected component are held
    at zero. With three or more fixed effects, further levels can be redundant, and those are held
    at zero too. Left to the tiny ridge, they would magnify rounding errors and stall the iteration.
    """
    free = inverse_diagonal > 0
    _, labels = csgraph.connected_components(schur, directed=False)
    _, first_of_each_component = np.unique(labels, return_index=True)
    free[first_of_each_component] = False

    def with_ridge(ridge: float) -> CrossTable:
        return schur[free][:, free] + sparse.diags_array(ridge / inverse_diagonal[free])

    system = with_ridge(CHOLESKY_RIDGE)
    if _factorisation_cost(system) > _MAX_FACTOR_OPERATIONS:
        return None
    factors = _symmetric_lu(system)

    if has_further_effects:
        # A redundant level's pivot consists of the ridge alone, so it grows along with the ridge.
        with_more_ridge = _symmetric_lu(with_ridge(10 * CHOLESKY_RIDGE))
        is_redundant = _pivots(with_more_ridge) > 5 * _pivots(factors)
        if is_redundant.any():
            free[np.flatnonzero(free)[is_redundant]] = False
            factors = _symmetric_lu(with_ridge(CHOLESKY_RIDGE))

    def solve(residual: Floats) -> Floats:
        solution = np.zeros_like(residual)
        solution[free] = factors.solve(residual[free])
        return solution

    return solve


def _symmetric_lu(system: CrossTable) -> Any:
    """Factor a sparse symmetric matrix, in an order that limits fill-in, with diagonal pivots."""
    from scipy.sparse.linalg import splu

    return splu(
        sparse.csc_matrix(system),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )


def _pivots(factors: Any) -> Floats:
    """Return each level's pivot, in the original order of the levels."""
    return np.asarray(factors.U.diagonal()[factors.perm_c])


def _factorisation_cost(system: CrossTable) -> float:
    """Estimate the operations that factoring a sparse symmetric matrix takes.

    Chains and trees cost nothing to eliminate, and a few hubs, such as years, cost little. The
    core that remains is ordered into a narrow band, and costs the sum of its squared bandwidths.
    """
    by_degree = np.argsort(stored_cells_per_row(system))
    without_hubs = by_degree[: max(system.shape[0] - _N_HUBS, 1)]
    core = system[without_hubs][:, without_hubs]

    # A leaf has its diagonal cell and at most one other. Peel leaves while over 2% of levels go.
    while True:
        is_interior = stored_cells_per_row(core) > 2
        if not is_interior.any() or is_interior.mean() >= 0.98:
            break
        core = core[is_interior][:, is_interior]

    order = csgraph.reverse_cuthill_mckee(sparse.csr_matrix(core), symmetric_mode=True)
    banded = core[order][:, order]
    first_columns = np.minimum.reduceat(banded.indices, banded.indptr[:-1])
    bandwidths = np.arange(len(order)) - first_columns
    return float(np.square(bandwidths, dtype=np.float64).sum())
