"""What a check found."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from regcli.results.records import Record, group_label
from regcli.results.rows import RowStream


class Condition(NamedTuple):
    text: str
    passed: bool
    actual: str
    values: Record = {}
    group: Mapping[str, str] = {}
    codes: Sequence[str] = ()  # with which --allow would lift its failure

    @property
    def title(self) -> str:
        return f"{self.text} [{group_label(self.group)}]" if self.group else self.text


class BadRows(NamedTuple):
    rows: RowStream  # its one field is each row's place among the reasons, or NaN
    reasons: Sequence[str]


class CheckResult(NamedTuple):
    name: str
    files: Sequence[str]
    formula: str | None
    model: str = ""  # what tells a check without a name from others on the same files
    conditions: Sequence[Condition] = ()
    notes: Sequence[Record] = ()
    error: str | None = None
    error_status: int = 0
    bad_rows: BadRows | None = None

    @property
    def failures(self) -> int:
        return sum(not condition.passed for condition in self.conditions)

    @property
    def passed(self) -> bool:
        return self.error is None and not self.failures
