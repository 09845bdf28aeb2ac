"""Without --time, Newey and West's errors follow the file. That is refused where it is no order."""

from functools import partial

import numpy as np

from regcli.accumulate.passes import run_pass
from regcli.design.rows import UsedRows
from regcli.errors import DataError, UsageError
from regcli.estimate.derived_columns import Derived
from regcli.estimate.model_frame import ModelFrame
from regcli.estimate.required_columns import required_by
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Floats, Ints
from regcli.sources.cells.dates import UNIT_SECONDS

_HINT = "Name the time with --time, and with several firms, people or places also --panel."


def require_time_order(frame: ModelFrame, formula: Formula) -> None:
    """Newest first is an order too. One pass, if the model has dates."""
    if formula.effects:
        message = "--se hac with fixed effects needs --time and --panel"
        raise UsageError(message, hint="The file's order does not tell which rows are neighbours.")
    table, required = frame.table, required_by([formula])
    names = Derived.among(required, table.names, frame.request.constant_pi).stored(required).names
    kinds = {name: own.kind for name, own in (table.keys | table.columns).items()}
    found = {n: _Directions(frame.groups, n) for n in names if kinds.get(n) in UNIT_SECONDS}
    if found:
        run_pass(table, frame.sample, list(found.values()), "Checking the order")
    for name, directions in found.items():
        if (directions.rises & directions.falls).any():
            raise DataError(f"--se hac follows the rows, and {name} is out of order", hint=_HINT)


class _Directions:
    def __init__(self, groups: int, name: str) -> None:
        self.measure, self._last = partial(_directions, name), np.full(groups, np.nan)
        self.rises, self.falls = np.zeros((2, groups), dtype=bool)

    def add(self, part: tuple[Ints, Floats, Floats, Floats, Floats]) -> None:
        ids, rises, falls, first, last = part
        self.rises[ids] |= (rises > 0) | (first > self._last[ids])
        self.falls[ids] |= (falls > 0) | (first < self._last[ids])
        self._last[ids] = last


def _directions(name: str, rows: UsedRows) -> tuple[Ints, Floats, Floats, Floats, Floats]:
    """The levels of dates are in their order."""
    segments = rows.segments
    dates = rows.values(name) if name in rows.numbers else rows.codes(name).astype(np.float64)
    steps = np.diff(dates, prepend=0)
    steps[segments.starts] = 0
    rises, falls = segments.tally(steps > 0), segments.tally(steps < 0)
    return segments.ids, rises, falls, dates[segments.starts], dates[segments.ends - 1]
