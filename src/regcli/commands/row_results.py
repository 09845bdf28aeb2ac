"""Results for every row of the input, which are worked out as they are written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli import glossary
from regcli.diagnostics.influence import ResidualScales, row_measures
from regcli.linalg.least_squares import Solution, is_small_problem, refine_solution
from regcli.linalg.problem import ResidualMaker
from regcli.models.estimator import Fit, RowColumn
from regcli.numeric.arrays import Bools, Floats
from regcli.results import RowBatch, RowStream
from regcli.sources.table import Block, Table

BlockFunction = Callable[[Block], Sequence[Floats]]  # gives a column for each field
_CellsFunction = Callable[[Block], list[pa.Array]]  # gives the columns of the input


def row_stream(
    table: Table,
    fields: Sequence[str],
    compute: BlockFunction,
    most_rows: int,
    typed_cells: bool = False,
) -> RowStream:
    """Return a stream that computes some fields for each block, whenever it is read.

    The input's own columns are text, unless `typed_cells` is set. Finding their types takes a pass.
    """
    cells: _CellsFunction = Block.cells
    input_types = [pa.string()] * len(table.names)
    if typed_cells:
        from regcli.commands.typed_cells import TypedCells

        typed = TypedCells.of(table)
        cells = typed.convert
        input_types = typed.types

    def run(encode: Callable[[RowBatch], Any]) -> Iterator[Any]:
        encode_block = partial(_encode_block, fields, compute, cells, encode)
        return table.map(encode_block, "Writing", most_rows)

    has_several_files = len({partition.file for partition in table.partitions}) > 1
    return RowStream(fields, table.names, input_types, table.n_rows, has_several_files, run)


def _encode_block(
    fields: Sequence[str],
    compute: BlockFunction,
    cells: _CellsFunction,
    encode: Callable[[RowBatch], Any],
    block: Block,
) -> Any:
    columns: dict[str, Any] = {"line": block.lines(np.arange(block.size))}
    columns.update(zip(fields, compute(block), strict=True))
    return encode(RowBatch(block.partition.file, columns, partial(cells, block)))


def residual_rows(fits: Sequence[Fit], typed_cells: bool = False) -> RowStream:
    """Return the stream of --residuals. With several fits, each field ends in its fit's number."""
    suffixes = [""]
    if len(fits) > 1:
        suffixes = [f"_{number}" for number in range(1, len(fits) + 1)]

    parts = []
    fields = []
    for fit, suffix in zip(fits, suffixes, strict=True):
        maker = _solution_for_rows(fit).residual_maker(leverage=True)
        scales = ResidualScales.of_fit(fit)
        estimator_columns = fit.estimator.row_columns()
        part = _FitResiduals(
            maker, scales, ~fit.failures.failed, fit.traits.has_influence, estimator_columns
        )
        parts.append(part)
        fields += [name + suffix for name in part.names]
    most_rows = min(part.maker.problem.max_block_rows(part.maker.ill_conditioned) for part in parts)
    return row_stream(
        fits[0].frame.table_as_read, fields, partial(_all_residuals, parts), most_rows, typed_cells
    )


def _solution_for_rows(fit: Fit) -> Solution:
    """Refine a small least-squares fit, so that a residual of 0 is not shown as 2e-16."""
    solution = fit.estimates.solution
    groups = ~(solution.refined_groups | fit.failures.failed)
    if (
        groups.any()
        and fit.traits.is_ordinary
        and is_small_problem(solution.problem, solution.rows)
    ):
        return refine_solution(fit.frame.table, solution, groups)
    return solution


class _FitResiduals(NamedTuple):
    """What a worker needs to compute one fit's residuals."""

    maker: ResidualMaker
    scales: ResidualScales
    fitted_groups: Bools
    has_influence: bool
    estimator_columns: Mapping[str, RowColumn]

    @property
    def names(self) -> list[str]:
        """The glossary's RESIDUALS, and then any columns that the estimator adds."""
        return list(dict.fromkeys([*glossary.RESIDUALS, *self.estimator_columns]))

    def columns(self, block: Block) -> list[Floats]:
        """Return the named columns for a block, with NaN in the rows that were not used."""
        rows = self.maker.problem.focused(self.fitted_groups).row_filter.rows(block)
        if rows is None:
            return [np.full(block.size, np.nan)] * len(self.names)
        residuals = self.maker.residuals_of(rows)
        scales = self.scales.by_row(rows.segments.broadcast)
        if self.has_influence:
            raw = residuals.raw
            leverage = residuals.leverage
        else:  # Such a fit may pass exactly through some rows.
            raw = residuals.without_rounding
            leverage = np.full(rows.size, np.nan)
        measures = row_measures(scales, residuals.observed, raw, residuals.pearson, leverage)
        measures |= {name: column(residuals) for name, column in self.estimator_columns.items()}
        return [rows.scattered(measures[name]) for name in self.names]


def _all_residuals(parts: Sequence[_FitResiduals], block: Block) -> list[Floats]:
    return [column for part in parts for column in part.columns(block)]
