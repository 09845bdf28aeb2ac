"""--time and --panel, lags and the parts of dates, against pandas and dense sums."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.diagnostic import acorr_breusch_godfrey
from statsmodels.stats.stattools import durbin_watson
from support import close, codes, column, same, synthetic, write

from regcli.sources.periods import compact_dates

PANEL = ["--panel", "unit", "--time", "t"]
HAC = ["--se", "hac"]
DAY_SECONDS = 86_400


def panel(seed=0, units=6, periods=30, kept=0.85):
    """Return a shuffled panel, with some periods missing."""
    frame = synthetic(seed, units * periods)
    frame["unit"], frame["t"] = np.divmod(np.arange(len(frame)), periods)
    return frame.sample(frac=kept, random_state=seed % 1000).reset_index(drop=True)


def lagged(frame, name, periods):
    """Return a column's value some periods earlier in each row's unit."""
    shifted = frame.assign(t=frame.t + periods)[["unit", "t", name]]
    return frame[["unit", "t"]].merge(shifted, how="left")[name]


def newey_west(fit, rows, lags):
    """Return HAC standard errors from the Bartlett weight of every pair of rows in one unit."""
    scores = fit.model.exog * fit.resid.to_numpy()[:, None]
    unit = rows.unit.to_numpy()
    t = rows.t.to_numpy()
    weights = np.maximum(1 - np.abs(t[:, None] - t) / (lags + 1), 0) * (unit[:, None] == unit)
    bread = np.asarray(fit.normalized_cov_params)
    return np.sqrt(np.diag(bread @ scores.T @ weights @ scores @ bread) * fit.nobs / fit.df_resid)


def predictions(regress, *arguments):
    """Return the fitted values of the model in m.json."""
    return column(regress.json("predict", "m.json", *arguments), "fitted", "predictions")


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 5), st.sampled_from([300, 10**6]), st.booleans())
def test_lags_and_standard_errors_follow_time_within_units(
    regress, seed, lags, block_size, is_sorted
):
    frame = panel(seed)
    if is_sorted:
        frame = frame.sort_values(["unit", "t"], ignore_index=True)
    options = [*HAC, "--lags", lags, "--block-size", block_size, "--where", "b < 4.5"]
    formula = "diff(y) ~ lag(a, 2) + lag(log(b), -1) | unit"
    fit = regress.json(write("d.csv", frame), formula, *PANEL, *options, "--residuals")

    rows = frame.assign(
        change=frame.y - lagged(frame, "y", 1),
        past=lagged(frame, "a", 2),
        ahead=np.log(lagged(frame, "b", -1)),
    )
    rows = rows.query("b < 4.5").dropna()
    rows = rows[rows.duplicated("unit", keep=False)]  # Singletons are dropped.
    expected = smf.ols("change ~ C(unit) + past + ahead", rows).fit()
    close(column(fit, "estimate"), expected.params.iloc[-2:])
    close(column(fit, "std_error"), newey_west(expected, rows, lags)[-2:])

    frame["residual"] = expected.resid
    close(column(fit, "residual", "residuals"), frame.residual, 1e-8)
    steps = (frame.residual - lagged(frame, "residual", 1)).dropna()
    close(fit["durbin_watson"], (steps**2).mean() * (len(rows) - 1) / expected.ssr)


def shuffled_series():
    """Return one series, whose outlier is on line 22 of the second of `write_in_two_files`."""
    frame = panel(units=1, periods=90, kept=1)
    frame.loc[70, "y"] = 73
    return frame


def write_in_two_files(frame):
    return [write("first.csv", frame[:50]), write("second.csv", frame[50:])]


def test_the_order_of_the_files_does_not_matter(regress):
    frame = shuffled_series()
    fit = regress.json(*write_in_two_files(frame), "y ~ a", "--time", "t", *HAC, "--diagnose")
    expected = smf.ols("y ~ a", frame.sort_values("t")).fit(
        cov_type="HAC", cov_kwds={"maxlags": 3, "use_correction": True}
    )
    close(column(fit, "std_error"), expected.bse)
    close(fit["durbin_watson"], durbin_watson(expected.resid))
    close(fit["breusch_godfrey"], acorr_breusch_godfrey(expected, 1)[0])
    assert [(row["file"], row["line"]) for row in fit["outliers"]] == [("second.csv", 22)]


def test_an_error_names_the_line_that_a_row_had_before_sorting(regress):
    files = write_in_two_files(shuffled_series())
    assert "second.csv, line 22" in regress.refused(*files, "log(73 - y) ~ a", "--time", "t")


@pytest.mark.parametrize(
    ("times", "period"),
    [
        (np.arange(1800, 2000, 5), "5"),
        ((1990 + np.arange(40) / 12).round(3), "0.083"),
        (pd.date_range("2023-11-01", periods=40, freq="D"), "1 day"),
        (pd.date_range("2023-11-01", periods=40, freq="B"), "1 weekday"),
        (pd.date_range("2023-11-01", periods=40, freq="4W"), "4 weeks"),
        (pd.date_range("2023-11-01", periods=40, freq="BME"), "1 month"),
        (pd.date_range("2023-11-01", periods=40, freq="QS"), "1 quarter"),
        (pd.date_range("1980-01-01", periods=40, freq="YE"), "1 year"),
        (pd.date_range("2023-11-01", periods=40, freq="15min"), "15 minutes"),
        (pd.period_range("2023-11", periods=40, freq="M").strftime("%Y%m"), "1 month"),
        (pd.period_range("2023-11-01", periods=40, freq="D").strftime("%Y%m%d"), "1 day"),
        (pd.period_range("2023-11", periods=40, freq="Q").astype(str), "1 quarter"),
    ],
)
def test_the_period_is_that_of_the_data(regress, times, period):
    frame = synthetic(rows=40).assign(t=times)
    # Row 20 is left out, so row 21 has no lag.
    frame = frame.assign(before=frame.a.shift().drop(index=21)).drop(index=20)
    data = write("d.csv", frame.sample(frac=1, random_state=0))
    fit = regress.json(data, "y ~ lag(a)", "--time", "t", "--save", "m.json")
    expected = smf.ols("y ~ before", frame).fit()
    close(column(fit, "estimate"), expected.params)
    assert fit["period"].startswith(period)

    new_rows = write("new.csv", frame.loc[[0, 2, 3], ["t", "a"]])
    close(predictions(regress, new_rows), [np.nan, np.nan, expected.fittedvalues[3]])


@pytest.fixture
def expected_forecast(regress):
    """Save an autoregression, and return its forecast after y = 4 and h = yes."""
    frame = panel(units=1, kept=1).sort_values("t", ignore_index=True)
    regress.ok(write("d.csv", frame), "y ~ lag(y) + lag(h)", "--time", "t", "--save", "m.json")
    frame = frame.assign(past_y=frame.y.shift(), past_h=frame.h.shift())
    expected = smf.ols("y ~ past_y + past_h", frame).fit()
    return expected.predict(pd.DataFrame({"past_y": [4], "past_h": ["yes"]}))[0]


def test_a_forecast_needs_only_the_past(regress, expected_forecast):
    new_rows = write("new.csv", "t,y,h\n30,4,yes\n31,,\n")
    close(predictions(regress, new_rows)[1], expected_forecast)


def test_a_forecast_takes_its_lags_from_at(regress, expected_forecast):
    close(predictions(regress, "--at", "lag(y)=4", "--at", "lag(h)=yes"), [expected_forecast])


@pytest.mark.usefixtures("expected_forecast")
def test_a_refit_with_lags_does_not_drift(regress):
    regress.ok("check", "d.csv", "--baseline", "m.json", "--max-drift", "0")


def test_each_group_counts_time_separately(regress):
    arguments = ["y ~ lag(a)", "--time", "t", *HAC, "--lags", 2]
    grouped = regress.json(write("d.csv", panel()), *arguments, "--by", "unit")["models"][3]
    separate = regress.json(write("one.csv", panel().query("unit == 3")), *arguments)
    same(grouped["coefficients"], separate["coefficients"])


def test_without_lags_only_the_chosen_rows_need_distinct_times(regress):
    fit = regress.json(write("d.csv", panel()), "y ~ a", "--time", "t", "--where", "unit == 3")
    assert fit["nobs"] == len(panel().query("unit == 3"))


def test_groups_that_cut_across_units_keep_the_period(regress):
    models = regress.json(write("d.csv", panel()), "y ~ lag(a)", *PANEL, "--by", "h")["models"]
    assert models[0]["period"] == "1"


def dated_panel():
    """Return a panel with each period as a `day`, and with unevenly spaced times in `when`."""
    frame = panel()
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.t, "D")
    frame["when"] = np.random.default_rng(0).uniform(size=len(frame))
    return frame


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["y ~ lag(a)"], 2, "lag(a) needs --time"),
        (["y ~ a", "--panel", "unit"], 2, "--panel needs --time"),
        (["y ~ a", "--period", "row"], 2, "--time"),
        (["y ~ a", "--time", "t"], 3, "the same t as line"),
        (["y ~ a", "--time", "t", "--panel", "h"], 3, "the same t and h as line"),
        (["y ~ a", "--time", "g"], 3, "contains text"),
        (["y ~ lag(a)", "--time", "when"], 3, "evenly spaced"),
        (["y ~ lag(a, 1.5)", *PANEL], 2, "lag(x, 1:4)"),
        (["y ~ lag(log(c))", *PANEL], 3, "lag(log(c)) is infinite"),
        (["y ~ a | unit", *HAC], 2, "--time and --panel"),
        (["y ~ day", *HAC], 3, "dates in day are out of order"),
        (["y ~ C(weekday(day))", *HAC], 3, "--panel"),
        (["y ~ month(a)"], 3, "--as a=date"),
        (["y ~ hour(day)"], 3, "contains only dates"),
    ],
)
def test_a_misuse_of_time_is_refused(regress, arguments, status, message):
    data = write("d.csv", dated_panel())
    assert message in regress.refused(data, *arguments, status=status)


def test_hac_accepts_dates_with_the_newest_first(regress):
    regress.ok(write("d.csv", dated_panel().sort_values("t", ascending=False)), "y ~ day", *HAC)


def test_hac_accepts_unevenly_spaced_times(regress):
    regress.ok(write("d.csv", dated_panel()), "y ~ a", "--time", "when", *HAC)


def with_date_parts():
    """Return data with timestamps in `t`, and with their parts as pandas computes them."""
    times = pd.Timestamp("1968-11-01") + pd.to_timedelta(np.arange(240) * 101, "h")
    return synthetic().assign(
        t=times,
        t_year=times.year,
        t_month=times.month,
        t_weekday=times.day_of_week + 1,
        t_hour=times.hour,
    )


def test_the_parts_of_a_date_serve_as_columns(regress):
    data = write("d.csv", with_date_parts())
    formula = "y ~ hour(t) + C(weekday(t)) | month(t)"
    fits = regress.json(data, formula, "--by", "year(t)", "--where", "month(t) != 2")["models"]
    formula = "y ~ t_hour + C(t_weekday) | t_month"
    expected = regress.json(data, formula, "--by", "t_year", "--where", "t_month != 2")["models"]
    assert [fit["group"]["year(t)"] for fit in fits] == ["1968", "1969", "1970", "1971"]
    for fit, expected_fit in zip(fits, expected, strict=True):
        close(column(fit, "estimate"), column(expected_fit, "estimate"))


def test_predict_takes_a_part_from_a_date_in_at(regress):
    frame = with_date_parts()
    regress.ok(write("d.csv", frame), "y ~ C(month(t))", "--means", "month(t)", "--save", "m.json")
    close(predictions(regress, "--at", "t=2030-03-05 10:00"), [frame.y[frame.t_month == 3].mean()])


def test_a_column_named_like_a_date_part_is_taken_as_it_is(regress):
    frame = synthetic()
    data = write("d.csv", frame.rename(columns={"a": "hour(s)"}))
    close(regress.json(data, "y ~ `hour(s)`")["rss"], smf.ols("y ~ a", frame).fit().ssr)


def test_pi_is_the_number_and_stays_so_in_a_saved_model(regress):
    frame = synthetic()
    options = ["--where", "b < pi", "--save", "m.json"]
    fit = regress.json(write("d.csv", frame), "y ~ sin(2*pi*a)", *options)
    expected = smf.ols("y ~ np.sin(2*np.pi*a)", frame[frame.b < np.pi]).fit()
    close(column(fit, "estimate"), expected.params)
    with_pi_column = write("pi.csv", frame.assign(pi=frame.c))
    close(predictions(regress, with_pi_column), expected.predict(frame))


def test_a_column_named_pi_comes_before_the_number(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame.assign(pi=frame.c)), "y ~ sin(2*pi*a)")
    close(fit["rss"], smf.ols("y ~ np.sin(2*c*a)", frame).fit().ssr)
    assert codes(fit) == ["pi-column"]


def test_pi_by_itself_is_not_a_predictor(regress):
    assert "has no column 'pi'" in regress.refused(write("d.csv", synthetic()), "y ~ pi", status=2)


def test_a_model_in_the_order_of_its_lines_predicts_a_file(regress):
    frame = synthetic()
    data = write("d.csv", frame)
    regress.ok(data, "y ~ lag(a)", "--time", "line", "--save", "m.json")
    slope, intercept = np.polyfit(frame.a[:-1], frame.y[1:], 1)
    close(predictions(regress, data)[1:], intercept + slope * frame.a[:-1])


@pytest.mark.parametrize("time", ["t", "line"])
def test_later_times_in_a_new_batch_pass_the_check(regress, time):
    frame = synthetic(rows=2400).assign(t=np.arange(2400))
    regress.ok(write("old.csv", frame[:200]), "y ~ a", "--time", time, "--save", "m.json")
    regress.ok("check", write("new.csv", frame[200:]), "--baseline", "m.json")


def test_the_thirtieth_of_february_is_no_date():
    assert compact_dates(np.array([20240228.0, 20240230.0])) is None


@pytest.mark.parametrize(
    ("numbers", "days"), [([19700102.0, 19700201.0], [1, 31]), ([197002.0], [31])]
)
def test_compact_dates_are_seconds_since_1970(numbers, days):
    close(compact_dates(np.array(numbers)), np.array(days) * DAY_SECONDS)


def test_period_row_takes_the_previous_row_of_each_unit(regress):
    frame = panel()
    fit = regress.json(write("d.csv", frame), "y ~ diff(a)", *PANEL, "--period", "row")
    frame["change"] = frame.sort_values("t").groupby("unit").a.diff()
    close(column(fit, "estimate"), smf.ols("y ~ change", frame).fit().params)


def test_predict_with_a_time_that_is_part_of_a_date(regress):
    frame = panel()
    frame["day"] = [f"{1990 + t}-06-30" for t in frame.t]
    options = ["--time", "year(day)", "--panel", "unit", "--save", "m.json"]
    regress.ok(write("d.csv", frame), "y ~ lag(a)", *options)
    frame["previous"] = lagged(frame, "a", 1)
    close(predictions(regress, "d.csv"), smf.ols("y ~ previous", frame).fit().predict(frame))


def test_the_difference_of_two_undefined_values_is_not_taken_for_missing(regress):
    # Only line 3 has an undefined difference, because t = 3 is absent.
    text = "t,y,x\n1,1,0\n2,3,0\n4,2,1\n5,7,3\n6,5,4\n7,6,9\n8,4,2\n"
    error = regress.refused("y ~ diff(log(x))", "--time", "t", stdin=text)
    assert "line 3: diff(log(x)) is infinite" in error


@pytest.mark.parametrize(
    "command", [["predict", "m.json", "new.csv"], ["check", "new.csv", "--baseline", "m.json"]]
)
def test_a_saved_model_without_time_needs_its_column_named_like_a_lag(regress, command):
    frame = synthetic()
    data = write("d.csv", frame.rename(columns={"a": "lag(a)"}))
    regress.ok(data, "y ~ `lag(a)`", "--save", "m.json")
    write("new.csv", frame)
    assert "no column 'lag(a)', which the model needs" in regress.refused(*command)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_lags_and_hac_across_the_chunks_of_the_timeline(regress, monkeypatch, is_sorted):
    monkeypatch.setattr("regcli.sources.periods.CACHED_ROWS", 7)
    frame = panel(3).sort_values(["unit", "t"], ignore_index=True) if is_sorted else panel(3)
    fit = regress.json(write("d.csv", frame), "y ~ lag(a, 9) + lag(b)", *PANEL, *HAC, "--lags", 3)
    rows = frame.assign(a=lagged(frame, "a", 9), b=lagged(frame, "b", 1)).dropna(subset=["a", "b"])
    expected = smf.ols("y ~ a + b", rows).fit()
    close(column(fit, "estimate"), expected.params)
    close(column(fit, "std_error"), newey_west(expected, rows, 3))
