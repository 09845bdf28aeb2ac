"""The Python API, on the same pipeline as the command. It never prints or exits."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

import numpy as np

from regcli.commands import fit as fitting
from regcli.commands import predict
from regcli.errors import UsageError, quoted, suggestion
from regcli.estimate.model_frame import Request
from regcli.estimate.saving import saved_model
from regcli.execute.threads import Threads
from regcli.files import require_writable
from regcli.options import Analyses, ModelOptions, ReadOptions, RunOptions, pick
from regcli.render.documents.document import Document
from regcli.render.documents.layouts import report_document
from regcli.render.formats import terminal
from regcli.results import glossary, model_file
from regcli.results.records import RowStream
from regcli.words.numbers import DIGITS

if TYPE_CHECKING:
    import pandas as pd

Path = str | os.PathLike[str]


class ReadingOptions(TypedDict, total=False):
    """The command's options of the same names."""

    sep: str
    skip: int
    skip_footer: int
    no_header: bool
    encoding: str
    na: str | Sequence[str]
    decimal: Literal[".", ","]
    date_format: str
    sheet: str
    block_size: int
    jobs: int


class PredictOptions(ReadingOptions, total=False):
    level: float
    unseen: Literal["error", "missing"]


class FitOptions(ReadingOptions, total=False):
    where: str
    weights: str
    by: str | Sequence[str]
    se: Literal["classical", "hc0", "hc1", "hc2", "hc3", "hac"]
    lags: int
    cluster: str | Sequence[str]
    collinear: Literal["drop", "pinv", "error"]
    level: float
    test: str | Sequence[str]
    anova: bool
    standardize: bool
    diagnose: bool
    explain: bool


def fit(data: Any, formula: str, **options: Unpack[FitOptions]) -> Result:
    """Fit a formula to a path, a list of paths, a DataFrame or an Arrow-compatible table."""
    _require_known(options, FitOptions)
    items = _items(data)
    request = Request(items, [formula], pick(ReadOptions, options), pick(ModelOptions, options))
    analyses = pick(Analyses, options)
    executor = _executor(items, options)
    with _at_work(executor):
        outcome = fitting.fit(request, analyses._replace(ranges=True), executor)
    return Result(outcome, analyses, executor, _index(data), items)


def load(path: Path) -> Model:
    """Read a model that `Result.save` or `regress --save` wrote."""
    return Model(model_file.load(os.fspath(path)), os.fspath(path))


class Model:
    """A fitted model without its data."""

    def __init__(self, saved: model_file.SavedModel, path: str = "the model") -> None:
        self._saved, self._path = saved, path

    @property
    def formula(self) -> str:
        return self._saved.formula

    @property
    def coefficients(self) -> pd.DataFrame:
        rows = [
            (fit.group, {"term": term, "estimate": estimate, "std_error": error})
            for fit in self._saved.fits
            for term, estimate, error in zip(fit.terms, fit.estimates, fit.std_errors, strict=True)
        ]
        return _by_term(rows, self._saved.options.by, ["estimate", "std_error"])

    def predict(self, data: Any, **options: Unpack[PredictOptions]) -> pd.DataFrame:
        """Fitted values and intervals, a row for each row of the data."""
        _require_known(options, PredictOptions)
        level, unseen = options.get("level"), options.get("unseen", "error")
        items, reading = _items(data), pick(ReadOptions, options)
        request = predict.PredictRequest(self._saved, self._path, items, reading, level, unseen)
        executor = _executor(items, options)
        try:
            return _frame(predict.predict(request, executor).rows, _index(data))
        finally:
            executor.close()

    def save(self, path: Path) -> None:
        model_file.save(self._saved, os.fspath(path))

    def __repr__(self) -> str:
        return f"<regcli.Model {self.formula!r}>"


class Result:
    """A fit. Each key of `to_dict()` is an attribute too, such as `result.r_squared`."""

    def __init__(
        self,
        outcome: fitting.Outcome,
        analyses: Analyses,
        executor: Threads,
        index: pd.Index[Any] | None,
        items: Sequence[Any],
    ) -> None:
        self._estimate, self._executor, self._index = outcome.estimates[0], executor, index
        self._report = outcome.shown(analyses.diagnose, analyses.explain)
        self._paths = [item for item in items if isinstance(item, str)]

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """Indexed by term; with `by`, by group and term."""
        model = self._report.models[0]
        sheet = model.tables["coefficients"]
        rows = [
            (model.group(group), row)
            for group, own in enumerate(sheet.records(slice(None)))
            for row in own
            if not model.failed[group]
        ]
        return _by_term(rows, list(model.groups), list(sheet.columns)[1:])

    @cached_property
    def residuals(self) -> pd.DataFrame:
        """A row for each row of the data, empty where it was dropped."""
        with _at_work(self._executor):
            return _frame(fitting.residual_rows([self._estimate]), self._index)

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
        return Model(saved_model(self._estimate))

    def predict(self, data: Any, **options: Unpack[PredictOptions]) -> pd.DataFrame:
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


def _require_known(options: Any, known: type) -> None:
    for name in options.keys() - known.__annotations__.keys():
        hint = suggestion(name, known.__annotations__, "options")
        raise UsageError(f"there is no option {quoted(name)}", hint=hint)


def _items(data: Any) -> list[Any]:
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return list(map(os.fspath, paths))
    return [data]


def _index(data: Any) -> pd.Index[Any] | None:
    import pandas as pd

    return data.index if isinstance(data, pd.DataFrame) else None


def _executor(items: Sequence[Any], options: Any) -> Threads:
    """Data that came in memory is never put on disk."""
    run = pick(RunOptions, options)
    run.validate()
    return Threads(run.jobs, spill=isinstance(items[0], str))


@contextmanager
def _at_work(executor: Threads) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        executor.rest()


def _frame(rows: RowStream, index: pd.Index[Any] | None) -> pd.DataFrame:
    import pandas as pd

    values, start = np.empty((len(rows.fields), rows.size)), 0
    for columns in rows.map(lambda batch: batch.columns):
        end = start + len(columns["line"])
        for row, name in zip(values, rows.fields, strict=True):
            row[start:end] = columns[name]
        start = end
    frame = pd.DataFrame(values.T, index, list(rows.fields), copy=False)
    for name in glossary.BOOLEANS.intersection(rows.fields):
        frame[name] = frame[name].astype("boolean")
    return frame


def _by_term(
    rows: Sequence[tuple[dict[str, str], dict[str, Any]]], by: Sequence[str], columns: list[str]
) -> pd.DataFrame:
    import pandas as pd

    keys = pd.DataFrame(
        [(*group.values(), row["term"]) for group, row in rows], columns=[*by, "term"]
    )
    index = pd.MultiIndex.from_frame(keys) if by else pd.Index(keys["term"])
    return pd.DataFrame([row for _, row in rows], index, columns, np.float64)
