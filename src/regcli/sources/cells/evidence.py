"""All that is known of a column when its kind is decided."""

from typing import NamedTuple

from regcli.errors import Remedy
from regcli.options import ReadOptions
from regcli.sources.cells.census import Census, Reading
from regcli.sources.cells.spelling import missing_numbers
from regcli.sources.pieces import Clues
from regcli.sources.table import Column


class Evidence(NamedTuple):
    name: str
    census: Census  # empty if every block came as numbers
    clues: Clues
    options: ReadOptions
    stated: str | None = None  # by --as
    saved: Column | None = None  # as a saved model read it
    may_be_text: bool = False  # it is a bare predictor, or is only described

    @property
    def reading(self) -> Reading:
        return Reading(
            missing_numbers(self.options.na), self.stated == "number", self.clues.decimal
        )

    def read_as(self, kind: str, when: str) -> list[Remedy]:
        """None where the column's use, or what is stated already, rules the kind out."""
        if kind == self.stated or (kind == "text" and (self.saved or not self.may_be_text)):
            return []
        return [Remedy(when, ["--as", f"{self.name}={kind}"])]

    @property
    def as_labels(self) -> list[Remedy]:
        return self.read_as("text", f"If {self.name} holds labels")
