"""`regcli.fit`, and the result that it gives."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from regcli.api import frames
from regcli.api.arguments import Path, at_work, executor_for, inputs_of, require_known
from regcli.api.model import Model
from regcli.commands.fit import Outcome
from regcli.commands.fit import fit as run_fit
from regcli.commands.rows import residual_rows
from regcli.declaring import pick
from regcli.estimate.request import Request
from regcli.execute.threads import Threads
from regcli.files import require_writable
from regcli.options import Analyses, ModelOptions, ReadOptions, RunOptions
from regcli.render.documents.document import Document
from regcli.render.documents.layouts import report_document
from regcli.render.formats import terminal
from regcli.results import glossary
from regcli.words.numbers import DIGITS


def fit(data: Any, formula: str, **options: Any) -> Result:
    """Fit a formula to a path, a list of paths, a DataFrame or an Arrow-compatible table.

    The options are those of `regress`, with underscores. A repeatable one takes a list too.
    """
    require_known(options, ModelOptions, Analyses, ReadOptions, RunOptions)
    inputs, analyses = inputs_of(data), pick(Analyses, options)
    request = Request(inputs, [formula], pick(ReadOptions, options), pick(ModelOptions, options))
    executor = executor_for(inputs, options)
    with at_work(executor):
        outcome = run_fit(request, analyses._replace(model=True), executor)
    return Result(outcome, analyses, executor, frames.index_of(data), inputs)


class Result:
    """A fit. Each key of `to_dict()` is an attribute too, such as `result.r_squared`."""

    def __init__(
        self,
        outcome: Outcome,
        analyses: Analyses,
        executor: Threads,
        index: pd.Index[Any] | None,
        inputs: Sequence[Any],
    ) -> None:
        self._outcome, self._executor, self._index = outcome, executor, index
        self._report = outcome.shown(analyses)
        self._paths = [own for own in inputs if isinstance(own, str)]

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """Indexed by term; with `by`, by group and term."""
        model = self._report.models[0]
        table = model.tables["coefficients"]
        rows = [
            (model.group(group), row)
            for group, own in enumerate(table.records(slice(None)))
            for row in own
            if not model.failed[group]
        ]
        return frames.by_term(rows, list(model.groups), list(table.columns)[1:])

    @cached_property
    def residuals(self) -> pd.DataFrame:
        """A row for each row of the data, empty where it was dropped."""
        with at_work(self._executor):
            return frames.by_row(residual_rows(self._outcome.fits), self._index)

    @cached_property
    def notes(self) -> list[dict[str, Any]]:
        """Each has a `code` and a `message`; with `by`, also its `group`."""
        if self._report.is_single:
            return list(self._record["notes"])
        return [
            note | {"group": record["group"]}
            for record in self._record["models"]
            for note in record.get("notes", [])
        ]

    @cached_property
    def model(self) -> Model:
        with at_work(self._executor):
            return Model(self._outcome.saved_model())

    def predict(self, data: Any, **options: Any) -> pd.DataFrame:
        """Fitted values and intervals, a row for each row of the data."""
        return self.model.predict(data, **options)

    def save(self, path: Path) -> None:
        require_writable([os.fspath(path)], self._paths)
        self.model.save(path)

    @np.errstate(all="ignore")
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        records = list(self._report.records())
        return (
            records[0] if self._report.is_single else {"schema": glossary.SCHEMA, "models": records}
        )

    def __getattr__(self, name: str) -> Any:
        record = {} if name.startswith("_") else self._record
        if name not in record:
            raise AttributeError(f"this result has no {name!r}")
        return record[name]

    def __repr__(self) -> str:
        return terminal.render(self._document(), terminal.Screen(bounded=False)).rstrip()

    def _repr_html_(self) -> str:
        from regcli.render.formats.page import fragment

        return fragment(self._document())

    @cached_property
    def _record(self) -> dict[str, Any]:
        return self.to_dict()

    @np.errstate(all="ignore")
    def _document(self) -> Document:
        return report_document(self._report, DIGITS)
