"""`regcli.describe`."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from regcli.api.inputs import data_of, executor_for
from regcli.api.keywords import public, require_known, texts_of
from regcli.api.showing import Shown
from regcli.commands import describe as command
from regcli.commands.describe import description_document
from regcli.declarations import pick
from regcli.options import ReadOptions
from regcli.report.document import Document
from regcli.rounding import DIGITS


@public
def describe(data: Any, columns: str | Sequence[str] = (), **options: Any) -> "Description":
    """How the data is understood, what each column holds, and how the columns correlate."""
    require_known(options, ReadOptions, also=["jobs"])
    inputs, reading = data_of(data), pick(ReadOptions, options)
    with closing(executor_for(inputs, options)) as executor:
        record = command.describe(inputs.items, texts_of("columns", columns), reading, executor)
    return Description(record, inputs.paths)


class Description(Shown):
    def __init__(self, record: dict[str, Any], inputs: Sequence[str]) -> None:
        self._found, self._inputs = record, inputs

    @property
    def columns(self) -> pd.DataFrame:
        """A row for each, indexed by name."""
        return pd.DataFrame(self._found["columns"]).set_index("name")

    @property
    def correlation(self) -> pd.DataFrame:
        return pd.DataFrame(self._found["correlation"], dtype=float)

    @property
    def covariance(self) -> pd.DataFrame:
        return pd.DataFrame(self._found["covariance"], dtype=float)

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._found)

    def _document(self, form: str, digits: int | None, given: Mapping[str, Any]) -> Document:
        require_known(given)
        return description_document(self._found, digits or DIGITS)
