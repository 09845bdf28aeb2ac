"""The API takes data in many forms, and options as arrays."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from support import close, same, synthetic, write

import regcli
from regcli.api import inputs

FORMULA = "y ~ g + a"

SOURCES = {
    "string": lambda frame: "d.csv",
    "path": lambda frame: Path("d.csv"),
    "list of paths": lambda frame: ["d.csv"],
    "pandas": lambda frame: frame,
    "Arrow table": pa.Table.from_pandas,
    "Arrow stream": lambda frame: pa.Table.from_pandas(frame).to_reader(),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_what_the_command_gives(regress, source):
    frame = synthetic()
    expected = regress.json(write("d.csv", frame), "y ~ a*g", "--cluster", "firm", "--anova")
    result = regcli.fit(SOURCES[source](frame), "y ~ a*g", cluster="firm", anova=True)
    same(result.to_dict(), expected)


def with_empty_chunks(frame):
    table = pa.Table.from_pandas(frame.astype({"g": "category"}))
    return pa.concat_tables([table[:0], table[:9], table[:0], table[9:]])


def with_polars_categories(frame):
    return frame.with_columns(pl.col("g").cast(pl.Categorical))


LAYOUTS = {
    "index levels": lambda frame: frame.set_index(["g", "a"]),
    "dict of columns": lambda frame: frame.to_dict("list"),
    "list of dicts": lambda frame: frame.to_dict("records"),
    "record array": lambda frame: frame.to_records(index=False),
    "polars": lambda frame: with_polars_categories(pl.from_pandas(frame)),
    "lazy polars": lambda frame: with_polars_categories(pl.from_pandas(frame[::-1]).lazy()),
    "sparse column": lambda frame: frame.astype({"a": pd.SparseDtype(float)}),
    "timedelta": lambda frame: frame.assign(a=pd.to_timedelta(frame.a, "s")),
    "empty chunks": with_empty_chunks,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_a_table_gives_the_same_fit(layout):
    frame = synthetic()
    estimates = regcli.fit(LAYOUTS[layout](frame), FORMULA).coefficients.estimate
    close(estimates, smf.ols(FORMULA, frame).fit().params, 1e-8)


def test_rows_keep_an_unsorted_index_with_duplicates():
    frame = synthetic().set_axis(np.arange(240)[::-1] // 2)
    frame["a"] = frame.a.astype("Float64").mask(np.arange(240) % 50 == 0)
    frame["unused"] = [object()] * 240
    result = regcli.fit(frame, "y ~ a + g")

    plain_frame = frame.reset_index().astype({"a": float})
    expected = smf.ols("y ~ a + g", plain_frame).fit()
    slope = result.coefficients.loc["a"]
    close([slope.estimate, slope.std_error], [expected.params.a, expected.bse.a])
    close(result.r_squared, expected.rsquared)
    for rows in (result.residuals, result.predict(frame)):
        assert rows.index.equals(frame.index)
        close(rows.fitted, expected.fittedvalues.reindex(plain_frame.index))


def test_categoricals_keep_their_order():
    frame = synthetic()
    regions = ["west", "unused", "NA", "south", "north"]
    frame["g"] = pd.Categorical(frame.g.replace("east", "NA"), regions)
    frame["year"] = pd.Categorical(frame.year % 2, [1, 0])
    result = regcli.fit(frame, "y ~ g + year")

    terms = ["Intercept", "g[NA]", "g[south]", "g[north]", "year[0]"]
    assert list(result.coefficients.index) == terms
    expected = smf.ols("y ~ g + year", frame.astype({"g": str})).fit()
    close(result.predict(frame).fitted, expected.fittedvalues)


def test_bins_are_levels_and_periods_are_days():
    frame = synthetic()
    frame["bin"] = pd.cut(frame.b, [0, 2, 10])
    frame["month"] = pd.period_range("2001-01", periods=240, freq="M")
    result = regcli.fit(frame, "y ~ bin + month")

    days = (frame.month.dt.to_timestamp() - pd.Timestamp(0)).dt.days
    expected = smf.ols("y ~ bin + days", frame.assign(days=days)).fit()
    close(result.coefficients.estimate, expected.params)


def test_the_dot_leaves_out_the_index():
    frame = synthetic().set_index("firm")[["y", "a"]]
    assert list(regcli.fit(frame, "y ~ .", cluster="firm").coefficients.index) == ["Intercept", "a"]


def test_a_later_change_to_the_frame_does_not_reach_the_result():
    frame = synthetic()
    expected = smf.ols("y ~ a", frame.copy()).fit()
    result = regcli.fit(frame, "y ~ a")
    frame.loc[:, "y"] = 0.0
    frame.loc[0, "a"] = 1e6
    close(result.residuals.residual, expected.resid)


def test_data_in_memory_is_never_spilled_to_disk(monkeypatch):
    threads = Mock(wraps=inputs.Threads)
    monkeypatch.setattr(inputs, "Threads", threads)
    regcli.fit(synthetic(), FORMULA)
    assert threads.call_args.kwargs["spill"] is False


def reversed_series(series):
    return series[::-1]


@pytest.mark.parametrize(
    ("as_table", "as_array"),
    [
        (pd.DataFrame, reversed_series),
        (pd.DataFrame, np.asarray),
        (pd.DataFrame, list),
        (pd.DataFrame, pa.array),
        (pl.from_pandas, pl.Series),
        (pl.from_pandas, np.asarray),
        (pl.from_pandas, list),
        (pl.from_pandas, pa.array),
    ],
)
def test_options_as_arrays(as_table, as_array):
    frame = synthetic()
    # The array of weights must not displace a predictor with the same name.
    data = as_table(frame[["y", "a", "c"]].rename(columns={"c": "Weights"}))
    result = regcli.fit(
        data,
        "y ~ .",
        weights=as_array(frame.w),
        where=as_array(frame.b > 2),
        cluster=as_array(frame.g),
    )

    used = frame[frame.b > 2]
    clusters = {"groups": pd.factorize(used.g)[0]}
    expected = smf.wls("y ~ a + c", used, weights=used.w).fit(cov_type="cluster", cov_kwds=clusters)
    close(result.coefficients.std_error, expected.bse)
    close(result.predict(data).fitted, expected.predict(frame))


def test_a_series_gives_its_name_to_the_option():
    frame = synthetic()
    result = regcli.fit(frame, "y ~ a", weights=frame.w, cluster=frame.g.rename("site"))
    assert result.weights == "w"
    assert result.clusters[0]["name"] == "site"


def test_a_series_with_another_kind_of_index_is_refused():
    frame = synthetic()
    with pytest.raises(regcli.UsageError, match="index"):
        regcli.fit(frame.set_index(["g", "b"]), "y ~ a", weights=frame.w)


@pytest.mark.parametrize("na", [-999, -999.0, [-999, "NA"], np.array([-999]), {"a": -999}])
def test_a_missing_value_code_may_be_a_number(na):
    frame = synthetic()
    frame.loc[:4, "a"] = -999
    fit = regcli.fit(write("d.csv", frame), "y ~ a", na=na)
    close(fit.coefficients.estimate, smf.ols("y ~ a", frame[5:]).fit().params)


def test_nan_among_numeric_dates_is_missing_whatever_the_markers():
    days = [20200101, 20200102, float("nan"), 20200104, 20200107]
    frame = pd.DataFrame({"day": days, "y": [1, 3, 2, 5, 4]})
    result = regcli.fit(frame, "y ~ day", as_="day=date", date_format="%Y%m%d", na="?")
    assert result.nobs == 4
