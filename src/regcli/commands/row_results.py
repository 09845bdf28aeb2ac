"""A result for every row of the input, worked out as it is written."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli import glossary
from regcli.diagnostics.influence import Scales, row_measures
from regcli.linalg.problem import ResidualMaker
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Bools, Floats
from regcli.results import RowBatch, RowStream
from regcli.sources.table import Block, Table

Work = Callable[[Block], Sequence[Floats]]  # a column for each field


def row_stream(table: Table, fields: Sequence[str], work: Work, most_rows: int) -> RowStream:
    def run(encode: Callable[[RowBatch], Any]) -> Iterator[Any]:
        return table.map(partial(_encoded, fields, work, encode), "Writing", most_rows)

    several = len({partition.file for partition in table.partitions}) > 1
    return RowStream(fields, table.names, table.rows, several, run)


def residual_rows(fits: Sequence[Fit]) -> RowStream:
    """With several models, each result's name ends in the model's number."""
    suffixes = [f"_{n + 1}" for n in range(len(fits))] if len(fits) > 1 else [""]
    fields = [name + suffix for suffix in suffixes for name in glossary.RESIDUALS]
    makers = [fit.estimates.solution.residual_maker(leverage=True) for fit in fits]
    parts = [
        _Residuals(maker, Scales.of(fit.estimates), ~fit.failures.failed)
        for maker, fit in zip(makers, fits, strict=True)
    ]
    most_rows = min(maker.problem.most_rows(maker.ill_conditioned) for maker in makers)
    return row_stream(fits[0].frame.as_read, fields, partial(_all_residuals, parts), most_rows)


class _Residuals(NamedTuple):
    maker: ResidualMaker
    scales: Scales
    fitted: Bools  # by group

    def of(self, block: Block) -> list[Floats]:
        rows = self.maker.problem.focused(self.fitted).row_filter.rows(block)
        if rows is None:
            return [np.full(block.size, np.nan)] * len(glossary.RESIDUALS)
        own, scales = self.maker.on(rows), self.scales.by_row(rows.segments.broadcast)
        measures = row_measures(scales, own.observed, own.raw, own.pearson, own.leverage)
        return [rows.scattered(measures[name]) for name in glossary.RESIDUALS]


def _all_residuals(parts: Sequence[_Residuals], block: Block) -> list[Floats]:
    return [column for part in parts for column in part.of(block)]


def _encoded(
    fields: Sequence[str], work: Work, encode: Callable[[RowBatch], Any], block: Block
) -> Any:
    columns: dict[str, Any] = {"line": block.lines(np.arange(block.size))}
    columns |= zip(fields, work(block), strict=True)
    return encode(RowBatch(block.partition.file, columns, block.cells))
