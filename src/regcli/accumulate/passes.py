"""Running accumulators over the rows in use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from regcli.design.sample import Rows, Sample
from regcli.sources.table import Block, Table


class Accumulator(Protocol):
    @property
    def measure(self) -> Callable[[Any], Any]:
        """Runs on a worker, so it must not refer to the totals."""

    def add(self, part: Any, /) -> None: ...


One = TypeVar("One", bound=Accumulator)


def run_pass(
    table: Table,
    sample: Sample,
    accumulators: Sequence[Accumulator],
    stage: str,
    most_rows: int | None = None,
    prepare: Callable[[Rows], Any] | None = None,
) -> None:
    """`prepare` does the work that the accumulators share."""
    measures = [accumulator.measure for accumulator in accumulators]
    for parts in table.map(partial(_measure, sample, prepare, measures), stage, most_rows):
        for accumulator, part in zip(accumulators, parts, strict=False):
            accumulator.add(part)


def gather(
    table: Table, sample: Sample, accumulator: One, stage: str, most_rows: int | None = None
) -> One:
    run_pass(table, sample, [accumulator], stage, most_rows)
    return accumulator


def _measure(
    sample: Sample,
    prepare: Callable[[Rows], Any] | None,
    measures: list[Callable[[Any], Any]],
    block: Block,
) -> list[Any]:
    rows = sample.rows(block)
    if rows is None:
        return []
    prepared = rows if prepare is None else prepare(rows)
    return [measure(prepared) for measure in measures]
