"""Running accumulators over the rows in use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from regcli.design.problem import Problem
from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.sources.table import Block, Table


class Accumulator(Protocol):
    @property
    def measure(self) -> Callable[[Any], Any]:
        """Runs on a worker, so it must not refer to the totals."""

    def add(self, part: Any, /) -> None: ...


def run_pass(
    table: Table,
    sample: Sample,
    accumulators: Sequence[Accumulator],
    stage: str,
    most_rows: int | None = None,
    prepare: Callable[[UsedRows], Any] | None = None,
) -> None:
    """`prepare` does the work that the accumulators share."""
    measures = [accumulator.measure for accumulator in accumulators]
    for parts in table.map(partial(_measure, sample, prepare, measures), stage, most_rows):
        for accumulator, part in zip(accumulators, parts, strict=False):
            accumulator.add(part)


def run_matrix_pass(
    table: Table,
    problem: Problem,
    accumulators: Sequence[Accumulator],
    stage: str,
    *,
    extended: bool = False,
    expanded: bool = False,
) -> None:
    """The accumulators get `WorkingRows`. `expanded` says that they multiply the dummies out."""
    most_rows = problem.most_rows(expanded) // (4 if extended else 1)
    prepare = partial(problem.evaluate, extended=extended)
    run_pass(table, problem.sample, accumulators, stage, most_rows, prepare)


def _measure(
    sample: Sample,
    prepare: Callable[[UsedRows], Any] | None,
    measures: list[Callable[[Any], Any]],
    block: Block,
) -> list[Any]:
    rows = sample.rows(block)
    if rows is None:
        return []
    prepared = rows if prepare is None else prepare(rows)
    return [measure(prepared) for measure in measures]
