"""`regcli.load`, and the model that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, TypeVar, Unpack

import numpy as np
import pandas as pd

from regcli.api import frames
from regcli.api.calls import public
from regcli.api.forecast import Forecast
from regcli.api.inputs import (
    PREDICTION_ARRAY_OPTIONS,
    Inputs,
    add_prediction_arrays,
    as_inputs,
    executor_for,
    fitted_column_names,
)
from regcli.api.keywords import in_python
from regcli.api.signatures import (
    Path,
    PredictKeywords,
    ReadKeywords,
    checked_path,
    documents,
    require_known,
)
from regcli.commands.new_rows import PredictRequest
from regcli.commands.predict import predict
from regcli.commands.predict_ahead import forecast
from regcli.declarations import build_options
from regcli.errors import MissingColumnError, UsageError
from regcli.execute.executor import Executor
from regcli.options import PredictOptions, ReadOptions, UnseenChoice
from regcli.persist import model_file
from regcli.persist.restoring import RestoredModel, restore
from regcli.persist.schema import SavedModel
from regcli.results import rename_clashing_columns

_Returned = TypeVar("_Returned")


@public
def load(path: Path) -> Model:
    """Read a saved model.

    Parameters
    ----------
    path : str or path-like
        A file that `Result.save`, `Model.save` or the command wrote.

    Returns
    -------
    Model
        The model, which can predict or be the baseline of a check.

    Raises
    ------
    DataError
        If the file cannot be read, or does not contain a valid model.

    Examples
    --------
    >>> regcli.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y ~ x").save("model.json")
    >>> regcli.load("model.json")
    <regcli.Model 'y ~ x'>
    """
    file = checked_path(path)
    return Model(model_file.load(file), file)


class Model:
    """A fitted model without its data, as returned by `load` and `Result.model`."""

    _from_polars = False  # for pickles that lack it

    def __init__(
        self, saved: SavedModel, path: str = "the model", from_polars: bool = False
    ) -> None:
        self._saved = saved
        self._path = path
        self._from_polars = from_polars

    def __repr__(self) -> str:
        return f"<regcli.Model {self.formula!r}>"

    @property
    def formula(self) -> str:
        """The formula that was fitted."""
        return self._saved.formula

    @property
    def notes(self) -> list[dict[str, Any]]:
        """The warnings about the fit. Each has a `code`, a `message` and, with `by`, a `group`."""
        notes = []
        for fit in self._saved.fits:
            for warning in fit.warnings:
                note: dict[str, Any] = dict(warning)
                if fit.group:
                    note["group"] = dict(fit.group)
                notes.append(note)
        return notes

    @property
    def coefficients(self) -> pd.DataFrame:
        """A DataFrame of each `estimate` and `std_error`, indexed by group, if any, and term."""
        fits = self._saved.fits
        by = self._saved.options.by
        index_levels = {}
        for level_name, column in zip(rename_clashing_columns(by, ["term"]), by, strict=True):
            index_levels[level_name] = [fit.group[column] for fit in fits for _ in fit.terms]
        index_levels["term"] = [term for fit in fits for term in fit.terms]
        columns = {
            "estimate": np.concatenate([fit.estimates for fit in fits]),
            "std_error": np.concatenate([fit.std_errors for fit in fits]),
        }
        return frames.for_caller(frames.from_columns(index_levels, columns), self._from_polars)

    @public
    @documents(PredictKeywords, ReadKeywords)
    def predict(
        self,
        data: Any,
        *,
        level: float | None = None,
        unseen: UnseenChoice = "error",
        solve: str | None = None,
        replicates: int | None = None,
        ahead: int | None = None,
        **options: Unpack[PredictKeywords],
    ) -> pd.DataFrame:
        """Predict the response for new rows, with confidence and prediction intervals.

        Parameters
        ----------
        data : path, list of paths, DataFrame, dict or table
            The new rows, in any form that `fit` accepts. A dict of scalars is a single row.
        level : float, optional
            The confidence level of the intervals. The default is the model's.
        unseen : str, default 'error'
            What happens to a row with a level that the model was not fitted to. It either raises
            an error or gets a missing prediction.
        solve : str, optional
            Find the value of this predictor that gives each row's response (inverse prediction).
        replicates : int, optional
            With `solve`, the number of readings that each response is the mean of.
        ahead : int, optional
            Forecast this many periods after the data. The result is then the `predictions` of
            the method `forecast`.
        **options
            The options under Other Parameters.

        Returns
        -------
        pandas.DataFrame
            A row for each row of the data, with the data's index. The columns are `fitted`,
            `conf_low`, `conf_high`, `pred_low`, `pred_high` and `extrapolated`. With `solve`, they
            are `solved`, `solved_low`, `solved_high`, `solutions` and `extrapolated`. The frame's
            `attrs` contain any notes and, if the data has the response, the RMSE and R².

        Examples
        --------
        >>> model = regcli.fit({"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}, "y ~ x").model
        >>> model.predict({"x": [3, 10]})[["fitted", "extrapolated"]].round(2)
           fitted  extrapolated
        0     4.0         False
        1     8.2          True
        """
        predict_options = build_options(
            PredictOptions,
            {
                "level": level,
                "unseen": unseen,
                "solve": solve,
                "replicates": replicates,
                "ahead": ahead,
            },
        )
        if ahead is not None:
            return self.forecast(data, ahead, level=level, unseen=unseen, **options).predictions
        is_single_row = isinstance(data, Mapping) and not any(map(np.ndim, data.values()))
        inputs = as_inputs([data] if is_single_row else data)

        def predicted_frame(request: PredictRequest, executor: Executor) -> pd.DataFrame:
            prediction = predict(request, executor)
            frame = frames.from_rows(prediction.rows, inputs.row_index)
            frame.attrs["notes"] = [in_python(note) for note in prediction.all_notes]
            frame.attrs.update(prediction.scores.items())
            return frame

        return self._run(predicted_frame, inputs, predict_options, options)

    @public
    @documents(PredictKeywords, ReadKeywords)
    def forecast(
        self,
        data: Any,
        ahead: int,
        *,
        level: float | None = None,
        unseen: UnseenChoice = "error",
        **options: Unpack[PredictKeywords],
    ) -> Forecast:
        """Forecast the periods after the data, with prediction intervals.

        Parameters
        ----------
        data : path, list of paths, DataFrame, dict or table
            The past rows. Future values of any other predictors are given in further rows, whose
            response is missing.
        ahead : int
            The number of periods to forecast.
        level : float, optional
            The confidence level of the intervals. The default is the model's.
        unseen : str, default 'error'
            What happens to a period with a level that the model was not fitted to. It either
            raises an error or gets a missing prediction.
        **options
            The options under Other Parameters.

        Returns
        -------
        Forecast
            It has the table `predictions`, and the methods `plot` and `report`.

        Examples
        --------
        >>> data = {"year": [2020, 2021, 2022, 2023, 2024], "y": [2, 4, 5, 4, 5]}
        >>> model = regcli.fit(data, "y ~ year", time="year").model
        >>> model.forecast(data, 2).predictions["fitted"].round(2).to_dict()
        {2025: 5.8, 2026: 6.4}
        """
        predict_options = build_options(
            PredictOptions, {**options, "level": level, "unseen": unseen, "ahead": ahead}
        )
        if predict_options.ahead is None:
            raise UsageError("ahead must be the number of periods to forecast, but it is None.")
        if options.get("scheduler"):
            raise UsageError("A forecast cannot run on a Dask cluster. Remove scheduler=.")
        inputs = as_inputs(data)
        result = self._run(forecast, inputs, predict_options, options)
        return Forecast(result, inputs.paths, inputs.from_polars)

    @public
    def save(self, path: Path) -> None:
        """Write the model as a JSON file, which `load` and the command can read.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        model_file.save(self._saved, checked_path(path))

    def _run(
        self,
        command: Callable[[PredictRequest, Executor], _Returned],
        inputs: Inputs,
        predict_options: PredictOptions,
        options: Mapping[str, Any],
    ) -> _Returned:
        """Apply the model to some data, which is read as the caller's other options say."""
        require_known(
            options,
            PredictOptions,
            ReadOptions,
            also=["jobs", "scheduler", *PREDICTION_ARRAY_OPTIONS],
        )
        inputs = add_prediction_arrays(inputs, options, self._saved.options)
        reading = build_options(ReadOptions, options)
        with closing(executor_for(inputs, options)) as executor:
            request = PredictRequest(self._restore(), inputs.sources, reading, predict_options)
            try:
                return command(request, executor)
            except MissingColumnError as error:
                self._ask_for_arrays(error)
                raise

    def _restore(self) -> RestoredModel:
        """Rebuild the model in the form that predictions and checks work with."""
        return restore(self._saved, self._path)

    def _ask_for_arrays(self, error: MissingColumnError) -> None:
        """If the data lacks a column that the fit may have made of an array, say how to give it."""
        for option in ("by", "time", "panel"):
            if error.column in fitted_column_names(self._saved.options, option):
                error.guidance = f"Add that column, or give its values as an array with {option}=."
