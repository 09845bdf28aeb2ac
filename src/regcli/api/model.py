"""`regcli.load`, and the model that it gives."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from regcli.api import frames
from regcli.api.inputs import (
    PREDICTED_WITH,
    Path,
    data_of,
    executor_for,
    path_of,
    with_saved_values,
)
from regcli.api.keywords import in_python, public, require_known
from regcli.commands.new_rows import PredictRequest
from regcli.commands.predict import predict
from regcli.declarations import pick
from regcli.errors import DataError, quoted
from regcli.options import PredictOptions, ReadOptions
from regcli.persist import model_file
from regcli.persist.restoring import Restored, restore
from regcli.persist.schema import SavedModel
from regcli.results import kept_apart


@public
def load(path: Path) -> Model:
    """Read a model that `Result.save` or `regress --save` wrote."""
    return Model(model_file.load(path_of(path)), path_of(path))


class Model:
    """A fitted model without its data."""

    def __init__(self, saved: SavedModel, path: str = "the model") -> None:
        self._saved, self._path = saved, path

    @property
    def formula(self) -> str:
        return self._saved.formula

    @property
    def notes(self) -> list[dict[str, Any]]:
        """The warnings about the fit. Each has a `code`, a `message` and, with `by`, a `group`."""
        return [
            warning | ({"group": dict(fit.group)} if fit.group else {})
            for fit in self._saved.fits
            for warning in fit.warnings
        ]

    @property
    def coefficients(self) -> pd.DataFrame:
        fits, by = self._saved.fits, self._saved.options.by
        labels = ([fit.group[name] for fit in fits for _ in fit.terms] for name in by)
        keys = dict(zip(kept_apart(by, ["term"]), labels, strict=True))
        keys["term"] = [term for fit in fits for term in fit.terms]
        figures = {
            "estimate": [estimate for fit in fits for estimate in fit.estimates],
            "std_error": [error for fit in fits for error in fit.std_errors],
        }
        return frames.of_columns(keys, figures)

    @public
    def predict(self, data: Any, **options: Any) -> pd.DataFrame:
        """Fitted values and intervals, a row for each row of the data, or for a dict of one case.

        The options are those of `regress predict`, with underscores. If the fit took `by`, `time`,
        `panel` or `weights` as an array, give the new rows' values under the same keyword.
        """
        require_known(options, PredictOptions, ReadOptions, also=["jobs", *PREDICTED_WITH])
        is_one_case = isinstance(data, Mapping) and not any(map(np.ndim, data.values()))
        inputs = data_of([data] if is_one_case else data)
        inputs = with_saved_values(inputs, options, self._saved.options)
        reading, wanted = pick(ReadOptions, options), pick(PredictOptions, options)
        with closing(executor_for(inputs, options)) as executor:
            request = PredictRequest(self.restored(), inputs.items, reading, wanted)
            try:
                prediction = predict(request, executor)
            except DataError as error:
                self._ask_for_arrays(error)
                raise
            frame = frames.by_row(prediction.rows, inputs.rows)
        frame.attrs["notes"] = list(map(in_python, prediction.notes))
        frame.attrs.update(prediction.scores.items())
        return frame

    @public
    def save(self, path: Path) -> None:
        model_file.save(self._saved, path_of(path))

    def restored(self) -> Restored:
        return restore(self._saved, self._path)

    def _ask_for_arrays(self, error: DataError) -> None:
        """If the data lacks a column that the fit made of an array, say how to give it."""
        options = self._saved.options
        for option, names in (
            ("by", options.by),
            ("time", [options.time]),
            ("panel", [options.panel]),
        ):
            if any(name and f"has no column {quoted(name)}" in error.message for name in names):
                error.guidance = f"Add that column, or give its values as an array with {option}=."

    def __repr__(self) -> str:
        return f"<regcli.Model {self.formula!r}>"
