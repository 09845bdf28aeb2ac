"""Marginal effects of levels and of derived columns, against statsmodels' predictions."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close, column, outcomes, same, write

import regcli

LOGIT = ["--family", "logit"]
TIME = ["--time", "t"]


@pytest.fixture
def frame():
    frame = outcomes()
    days = pd.date_range("2023-01-01", periods=len(frame), freq="3D")
    return frame.assign(d=1 * (frame.h == "yes"), t=np.arange(len(frame)), day=days)


def average(fit, frame, **changes):
    return fit.predict(frame.assign(**changes)).mean()


def test_the_slope_of_a_0_1_column_is_its_change(regress, frame):
    options = [*LOGIT, "--slopes", "d", "--means", "d", "--estimate", "slope(d)", "--explain"]
    fit = regress.json(write("d.csv", frame), "yes ~ a + d", *options)
    want = smf.logit("yes ~ a + d", frame).fit(disp=False).get_margeff(dummy=True)
    for row in (fit["slopes"][0], fit["pairs"][0], fit["estimates"][0]):
        close([row["estimate"], row["std_error"]], [want.margeff[1], want.margeff_se[1]], 1e-7)
    assert f"by {100 * abs(want.margeff[1]):.3g} percentage points" in " ".join(fit["explanation"])


def test_the_slopes_of_a_factor_are_changes_from_its_reference_level(regress, frame):
    arguments = [write("d.csv", frame), "yes ~ a*C(g, ref='south')", *LOGIT, "--slopes", "g"]
    slopes = regress.json(*arguments)["slopes"]
    want = smf.logit("yes ~ a*g", frame).fit(disp=False)
    assert [row["level"] for row in slopes] == ["east", "north", "west"]
    for row in slopes:
        change = average(want, frame, g=row["level"]) - average(want, frame, g=row["versus"])
        close(row["estimate"], change, 1e-7)
    assert "g: east - south" in regress.ok(*arguments)


def test_each_group_has_its_own_reference_level(regress, frame):
    data = write("d.csv", frame[(frame.h == "no") | (frame.g != "east")])
    arguments = [data, "y ~ a*g", "--slopes", "g", "--slopes", "a"]
    groups = regress.json(*arguments, "--by", "h")["models"]
    for fit in groups:
        alone = regress.json(*arguments, "--where", f"h == '{fit['group']['h']}'")
        same(fit["slopes"], alone["slopes"])
    table = pd.read_csv(io.StringIO(regress.ok(*arguments, "--by", "h", "--format", "csv")))
    close(table.estimate, np.concatenate([column(fit, "estimate", "slopes") for fit in groups]))


def test_slopes_of_levels_in_python(frame):
    slopes = regcli.fit(frame, "y ~ a + g").slopes(["g", "a"])
    close(slopes.estimate, smf.ols("y ~ a + g", frame).fit().params.iloc[1:])
    assert list(slopes.loc["g", "level"]) == ["north", "south", "west"]


def test_a_factor_of_many_levels_has_no_single_slope(regress, frame):
    data = write("d.csv", frame)
    assert "no single slope" in regress.refused(data, "y ~ g", "--get", "slope(g)", status=2)


@pytest.mark.parametrize("right", ["day + C(month(day))", "C(weekday(day))*a + year(day)"])
@pytest.mark.parametrize("family", ["ols", "poisson"])
def test_the_parts_of_a_date_move_with_it(regress, frame, right, family):
    arguments = [write("d.csv", frame), f"n ~ {right}", "--family", family]
    fit = regress.json(*arguments, "--at", "day=2024-07-16")

    def with_parts(rows):
        dates = rows.day.dt
        numbers = (rows.day - frame.day[0]).dt.days
        return rows.assign(day=numbers, month=dates.month, weekday=dates.weekday, year=dates.year)

    model = smf.ols if family == "ols" else smf.poisson
    want = model(f"n ~ {right.replace('(day)', '')}", with_parts(frame))
    want = want.fit() if family == "ols" else want.fit(disp=False, maxiter=200)
    there = with_parts(frame.assign(day=pd.Timestamp("2024-07-16")))
    close(column(fit, "estimate", "means"), want.predict(there).mean(), 1e-7)


def test_a_difference_moves_with_its_column_and_a_lag_does_not(regress, frame):
    formula = "y ~ b + diff(log(b))*a + lag(b, 2)"
    fit = regress.json(write("d.csv", frame), formula, *TIME, "--at", "b=2", "--slopes", "b")
    rows = frame.assign(previous=frame.b.shift(), earlier=frame.b.shift(2)).dropna()
    want = smf.ols("y ~ b + np.log(b/previous)*a + earlier", rows).fit()
    close(column(fit, "estimate", "means"), average(want, rows, b=2))
    slope = (average(want, rows, b=2 + 1e-5) - average(want, rows, b=2 - 1e-5)) / 2e-5
    close(column(fit, "estimate", "slopes"), slope, 1e-7)


def test_a_column_and_its_lag_settle_its_difference(regress, frame):
    at = ["--at", "b=4", "--at", "lag(b)=1"]
    (mean,) = regress.json(write("d.csv", frame), "y ~ diff(b) + lag(b)", *TIME, *at)["means"]
    rows = frame.assign(change=frame.b.diff(), previous=frame.b.shift())
    want = smf.ols("y ~ change + previous", rows).fit()
    want = want.get_prediction(pd.DataFrame({"change": [3], "previous": [1]})).summary_frame()
    close([mean["estimate"], mean["pred_high"]], want[["mean", "obs_ci_upper"]].iloc[0])


def test_solve_moves_the_difference(regress, frame):
    regress.ok(write("d.csv", frame), "y ~ a + diff(a)", *TIME, "--save", "m.json")
    constant, level, change = smf.ols("y ~ a + a.diff()", frame).fit().params
    want = (7 - constant + change * 9) / (level + change)
    from_file = regress.json(
        "predict", "m.json", write("new.csv", "t,a,y\n1,9,\n2,,7\n"), "--solve", "a"
    )
    one_case = regress.json("predict", "m.json", "--solve", "a", "--at", "y=7", "--at", "lag(a)=9")
    close([from_file["predictions"][1]["solved"], one_case["predictions"][0]["solved"]], want)

    held = regress.json("predict", "m.json", "--solve", "a", "--at", "y=7", "--at", "diff(a)=2")
    close(held["predictions"][0]["solved"], (7 - constant - 2 * change) / level)


def test_solve_refuses_a_date_whose_month_is_in_the_model(regress, frame):
    regress.ok(write("d.csv", frame), "y ~ day + C(month(day))", "--save", "m.json")
    assert "smoothly" in regress.refused("predict", "m.json", "d.csv", "--solve", "day", status=2)


def test_a_mean_cannot_set_a_fixed_effect(regress, frame):
    arguments = [write("d.csv", frame), "y ~ day | month(day)", "--at", "day=2024-07-16"]
    assert "C(month(day))" in regress.refused(*arguments, status=2)


def test_a_linear_slope_can_be_taken_at_a_level_of_a_fixed_effect(regress, frame):
    options = ["--slopes", "d", "--at", "year=2012"]
    fit = regress.json(write("d.csv", frame), "y ~ d:C(year) | year", *options)
    want = smf.ols("y ~ d:C(year) + C(year)", frame).fit().params["d:C(year)[2012]"]
    close(column(fit, "estimate", "slopes"), want)
    assert "means" not in fit


def test_solve_for_a_column_that_enters_only_by_its_difference(regress, frame):
    regress.ok(write("d.csv", frame), "y ~ diff(a)", *TIME, "--save", "m.json")
    constant, change = smf.ols("y ~ a.diff()", frame).fit().params
    at = ["--at", f"y={constant + change}", "--at", "lag(a)=900"]
    (row,) = regress.json("predict", "m.json", "--solve", "a", *at)["predictions"]
    close(row["solved"], 901)
    assert not row["extrapolated"]
