"""`regcli.load`, and the model that it gives."""

from __future__ import annotations

import os
from contextlib import closing
from typing import Any

import pandas as pd

from regcli.api import frames
from regcli.api.arguments import Path, executor_for, inputs_of, require_known
from regcli.commands.predict import predict
from regcli.commands.predict.cases import PredictRequest
from regcli.declaring import pick
from regcli.estimate.restoring import restore
from regcli.options import PredictOptions, ReadOptions, RunOptions
from regcli.results import model_file
from regcli.results.saved_model import SavedModel


def load(path: Path) -> Model:
    """Read a model that `Result.save` or `regress --save` wrote."""
    return Model(model_file.load(os.fspath(path)), os.fspath(path))


class Model:
    """A fitted model without its data."""

    def __init__(self, saved: SavedModel, path: str = "the model") -> None:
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
        return frames.by_term(rows, self._saved.options.by, ["estimate", "std_error"])

    def predict(self, data: Any, **options: Any) -> pd.DataFrame:
        """Fitted values and intervals, a row for each row of the data.

        The options are those of `regress predict`, with underscores.
        """
        require_known(options, PredictOptions, ReadOptions, RunOptions)
        restored, inputs = restore(self._saved, self._path), inputs_of(data)
        reading, wanted = pick(ReadOptions, options), pick(PredictOptions, options)
        with closing(executor_for(inputs, options)) as executor:
            prediction = predict(PredictRequest(restored, inputs, reading, wanted), executor)
            return frames.by_row(prediction.rows, frames.index_of(data))

    def save(self, path: Path) -> None:
        model_file.save(self._saved, os.fspath(path))

    def __repr__(self) -> str:
        return f"<regcli.Model {self.formula!r}>"
