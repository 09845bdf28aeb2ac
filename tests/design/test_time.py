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


def panel(seed=0, units=6, periods=30, kept=0.85):
    """Shuffled, with some periods missing."""
    frame = synthetic(seed, units * periods)
    frame["unit"], frame["t"] = np.divmod(np.arange(len(frame)), periods)
    return frame.sample(frac=kept, random_state=seed % 1000).reset_index(drop=True)


def earlier(frame, name, periods):
    shifted = frame.assign(t=frame.t + periods)[["unit", "t", name]]
    return frame[["unit", "t"]].merge(shifted, how="left")[name]


def newey_west(fit, rows, lags):
    scores = fit.model.exog * fit.resid.to_numpy()[:, None]
    unit, t = rows.unit.to_numpy(), rows.t.to_numpy()
    weights = np.maximum(1 - np.abs(t[:, None] - t) / (lags + 1), 0) * (unit[:, None] == unit)
    bread = np.asarray(fit.normalized_cov_params)
    return np.sqrt(np.diag(bread @ scores.T @ weights @ scores @ bread) * fit.nobs / fit.df_resid)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 5), st.sampled_from([300, 10**6]), st.booleans())
def test_lags_and_errors_go_by_time_within_units(regress, seed, lags, block_size, is_sorted):
    frame = panel(seed)
    frame = frame.sort_values(["unit", "t"], ignore_index=True) if is_sorted else frame
    options = ["--se", "hac", "--lags", lags, "--block-size", block_size, "--where", "b < 4.5"]
    formula = "diff(y) ~ lag(a, 2) + lag(log(b), -1) | unit"
    fit = regress.json(write("d.csv", frame), formula, *PANEL, *options, "--residuals")
    rows = frame.assign(
        change=frame.y - earlier(frame, "y", 1),
        past=earlier(frame, "a", 2),
        ahead=np.log(earlier(frame, "b", -1)),
    )
    rows = rows.query("b < 4.5").dropna()
    rows = rows[rows.duplicated("unit", keep=False)]
    want = smf.ols("change ~ C(unit) + past + ahead", rows).fit()
    close(column(fit, "estimate"), want.params.iloc[-2:])
    close(column(fit, "std_error"), newey_west(want, rows, lags)[-2:])
    residuals = frame.assign(e=want.resid)
    close(column(fit, "residual", "residuals"), residuals.e, 1e-8)
    steps = (residuals.e - earlier(residuals, "e", 1)).dropna()
    close(fit["durbin_watson"], (steps**2).mean() * (len(rows) - 1) / want.ssr)


def test_the_order_of_the_files_does_not_matter(regress):
    frame = panel(units=1, periods=90, kept=1)
    frame.loc[70, "y"] = 73
    files = write("first.csv", frame[:50]), write("second.csv", frame[50:])
    fit = regress.json(*files, "y ~ a", "--time", "t", "--se", "hac", "--diagnose")
    want = smf.ols("y ~ a", frame.sort_values("t")).fit(
        cov_type="HAC", cov_kwds={"maxlags": 3, "use_correction": True}
    )
    close(column(fit, "std_error"), want.bse)
    close(fit["durbin_watson"], durbin_watson(want.resid))
    close(fit["breusch_godfrey"], acorr_breusch_godfrey(want, 1)[0])
    assert [(row["file"], row["line"]) for row in fit["outliers"]] == [("second.csv", 22)]
    said = regress.refused(*files, "log(73 - y) ~ a", "--time", "t")
    assert "second.csv, line 22" in said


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
    frame = frame.assign(before=frame.a.shift().drop(index=21)).drop(index=20)
    data = write("d.csv", frame.sample(frac=1, random_state=0))
    fit = regress.json(data, "y ~ lag(a)", "--time", "t", "--save", "m.json")
    want = smf.ols("y ~ before", frame).fit()
    close(column(fit, "estimate"), want.params)
    assert fit["period"].startswith(period)
    rows = regress.json("predict", "m.json", write("new.csv", frame.loc[[0, 2, 3], ["t", "a"]]))
    close(column(rows, "fitted", "predictions"), [np.nan, np.nan, want.fittedvalues[3]])


def test_a_forecast_needs_only_the_past(regress):
    frame = panel(units=1, kept=1).sort_values("t", ignore_index=True)
    regress.ok(write("d.csv", frame), "y ~ lag(y) + lag(h)", "--time", "t", "--save", "m.json")
    want = smf.ols("y ~ past + was", frame.assign(past=frame.y.shift(), was=frame.h.shift())).fit()
    new = write("new.csv", "t,y,h\n30,4,yes\n31,,\n")
    expected = want.predict(pd.DataFrame({"past": [4], "was": ["yes"]}))[0]
    close(regress.json("predict", "m.json", new)["predictions"][1]["fitted"], expected)
    one = regress.json("predict", "m.json", "--at", "lag(y)=4", "--at", "lag(h)=yes")
    close(one["predictions"][0]["fitted"], expected)
    regress.ok("check", "d.csv", "--baseline", "m.json", "--max-drift", "0")


def test_each_group_has_its_own_time(regress):
    data = write("d.csv", panel())
    options = ["y ~ lag(a)", "--time", "t", "--se", "hac", "--lags", 2]
    grouped = regress.json(data, *options, "--by", "unit")["models"][3]
    alone = regress.json(write("one.csv", panel().query("unit == 3")), *options)
    same(grouped["coefficients"], alone["coefficients"])
    chosen = regress.json(data, "y ~ a", "--time", "t", "--where", "unit == 3")
    assert chosen["nobs"] == alone["rows_read"]
    assert regress.json(data, "y ~ lag(a)", *PANEL, "--by", "h")["models"][0]["period"] == "1"


def test_what_has_no_order_is_refused(regress):
    frame = panel().assign(day=lambda f: pd.Timestamp("2024-01-01") + pd.to_timedelta(f.t, "D"))
    data = write("d.csv", frame.assign(when=np.random.default_rng(0).uniform(size=len(frame))))
    hac = ["--se", "hac"]
    for arguments, status, said in (
        (["y ~ lag(a)"], 2, "lag(a) needs --time"),
        (["y ~ a", "--panel", "unit"], 2, "--panel goes with --time"),
        (["y ~ a", "--time", "t"], 3, "the same t as line"),
        (["y ~ a", "--time", "t", "--panel", "h"], 3, "the same t and h as line"),
        (["y ~ a", "--time", "g"], 3, "holds text"),
        (["y ~ lag(a)", "--time", "when"], 3, "evenly spaced"),
        (["y ~ lag(a, 1:2)", *PANEL], 2, "lag(x) + lag(x, 2)"),
        (["y ~ lag(log(c))", *PANEL], 3, "lag(log(c)) is infinite"),
        (["y ~ a | unit", *hac], 2, "--time and --panel"),
        (["y ~ day", *hac], 3, "day is out of order"),
        (["y ~ C(weekday(day))", *hac], 3, "--panel"),
        (["y ~ month(a)"], 3, "--as a=date"),
        (["y ~ hour(day)"], 3, "has none"),
    ):
        assert said in regress.refused(data, *arguments, status=status)
    regress.ok(write("newest.csv", frame.sort_values("t", ascending=False)), "y ~ day", *hac)
    regress.ok(data, "y ~ a", "--time", "when", *hac)


def test_the_parts_of_a_date_are_columns(regress):
    moments = pd.Timestamp("1968-11-01") + pd.to_timedelta(np.arange(240) * 101, "h")
    parts = {
        "y_": moments.year,
        "m": moments.month,
        "d": moments.day_of_week + 1,
        "h_": moments.hour,
    }
    frame = synthetic().assign(t=moments, **parts)
    data = write("d.csv", frame)
    ours = ["y ~ hour(t) + C(weekday(t)) | month(t)", "--by", "year(t)", "--where", "month(t) != 2"]
    plain = ["y ~ h_ + C(d) | m", "--by", "y_", "--where", "m != 2"]
    fits, wanted = (regress.json(data, *own)["models"] for own in (ours, plain))
    assert [fit["group"]["year(t)"] for fit in fits] == ["1968", "1969", "1970", "1971"]
    for fit, want in zip(fits, wanted, strict=True):
        close(column(fit, "estimate"), column(want, "estimate"))
    regress.ok(data, "y ~ C(month(t))", "--means", "month(t)", "--save", "m.json")
    (row,) = regress.json("predict", "m.json", "--at", "t=2030-03-05 10:00")["predictions"]
    close(row["fitted"], frame.y[frame.m == 3].mean())
    named = write("named.csv", frame.rename(columns={"a": "hour(s)"}))
    close(regress.json(named, "y ~ `hour(s)`")["rss"], smf.ols("y ~ a", frame).fit().ssr)


def test_pi_yields_to_a_column(regress):
    frame = synthetic()
    formula = "y ~ sin(2*pi*a)"
    fit = regress.json(write("d.csv", frame), formula, "--where", "b < pi", "--save", "m.json")
    want = smf.ols("y ~ np.sin(2*np.pi*a)", frame[frame.b < np.pi]).fit()
    close(column(fit, "estimate"), want.params)
    data = write("pi.csv", frame.assign(pi=frame.c))
    close(
        column(regress.json("predict", "m.json", data), "fitted", "predictions"),
        want.predict(frame),
    )
    fit = regress.json(data, formula)
    close(fit["rss"], smf.ols("y ~ np.sin(2*c*a)", frame).fit().ssr)
    assert codes(fit) == ["pi-column"]
    assert "has no column 'pi'" in regress.refused("d.csv", "y ~ pi", status=2)


def test_a_model_in_the_order_of_its_lines_predicts_a_file(regress):
    frame = synthetic()
    data = write("d.csv", frame)
    regress.ok(data, "y ~ lag(a)", "--time", "line", "--save", "m.json")
    slope, intercept = np.polyfit(frame.a[:-1], frame.y[1:], 1)
    rows = regress.json("predict", "m.json", data)["predictions"]
    close([row["fitted"] for row in rows[1:]], intercept + slope * frame.a[:-1])


@pytest.mark.parametrize("time", ["t", "line"])
def test_time_may_move_on_between_deliveries(regress, time):
    frame = synthetic(rows=2400).assign(t=np.arange(2400))
    regress.ok(write("old.csv", frame[:200]), "y ~ a", "--time", time, "--save", "m.json")
    regress.ok("check", write("new.csv", frame[200:]), "--baseline", "m.json")


def test_the_thirtieth_of_february_is_no_date():
    assert compact_dates(np.array([20240228.0, 20240230.0])) is None
    close(compact_dates(np.array([19700102.0, 19700201.0])), [86_400, 31 * 86_400])
    close(compact_dates(np.array([197002.0])), [31 * 86_400])


def test_period_row_takes_the_previous_row_of_each_unit(regress):
    frame = panel()
    fit = regress.json(write("d.csv", frame), "y ~ diff(a)", *PANEL, "--period", "row")
    frame["change"] = frame.sort_values("t").groupby("unit").a.diff()
    close(column(fit, "estimate"), smf.ols("y ~ change", frame).fit().params)


def test_period_needs_time(regress):
    data = write("d.csv", panel())
    assert "--time" in regress.refused(data, "y ~ a", "--period", "row", status=2)


def test_predict_with_a_time_that_is_part_of_a_date(regress):
    frame = panel()
    frame["day"] = [f"{1990 + t}-06-30" for t in frame.t]
    time = ["--time", "year(day)", "--panel", "unit"]
    regress.ok(write("d.csv", frame), "y ~ lag(a)", *time, "--save", "m.json")
    frame["previous"] = earlier(frame, "a", 1)
    want = smf.ols("y ~ previous", frame).fit().predict(frame)
    close(column(regress.json("predict", "m.json", "d.csv"), "fitted", "predictions"), want)
