"""Marginal effects of levels and of derived columns, against statsmodels' predictions."""

import io

import numpy as np
import pandas as pd
import patsy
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
    expected = smf.logit("yes ~ a + d", frame).fit(disp=False).get_margeff(dummy=True)
    for row in (fit["slopes"][0], fit["pairs"][0], fit["estimates"][0]):
        close(
            [row["estimate"], row["std_error"]], [expected.margeff[1], expected.margeff_se[1]], 1e-7
        )
    assert f"is {100 * abs(expected.margeff[1]):.3g} percentage points" in " ".join(
        fit["explanation"]
    )


def test_the_slopes_of_a_factor_are_changes_from_its_reference_level(regress, frame):
    arguments = [write("d.csv", frame), "yes ~ a*C(g, ref='south')", *LOGIT, "--slopes", "g"]
    slopes = regress.json(*arguments)["slopes"]
    expected = smf.logit("yes ~ a*g", frame).fit(disp=False)
    assert [row["level"] for row in slopes] == ["east", "north", "west"]
    for row in slopes:
        change = average(expected, frame, g=row["level"]) - average(
            expected, frame, g=row["versus"]
        )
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
        days = (rows.day - frame.day[0]).dt.days
        return rows.assign(day=days, month=dates.month, weekday=dates.day_of_week, year=dates.year)

    formula = f"n ~ {right.replace('(day)', '')}"
    if family == "ols":
        expected = smf.ols(formula, with_parts(frame)).fit()
    else:
        expected = smf.poisson(formula, with_parts(frame)).fit(disp=False, maxiter=200)
    on_that_day = with_parts(frame.assign(day=pd.Timestamp("2024-07-16")))
    close(column(fit, "estimate", "means"), expected.predict(on_that_day).mean(), 1e-7)


def test_a_difference_moves_with_its_column_and_a_lag_does_not(regress, frame):
    formula = "y ~ b + diff(log(b))*a + lag(b, 2)"
    fit = regress.json(write("d.csv", frame), formula, *TIME, "--at", "b=2", "--slopes", "b")
    rows = frame.assign(previous=frame.b.shift(), earlier=frame.b.shift(2)).dropna()
    expected = smf.ols("y ~ b + np.log(b/previous)*a + earlier", rows).fit()
    close(column(fit, "estimate", "means"), average(expected, rows, b=2))
    slope = (average(expected, rows, b=2 + 1e-5) - average(expected, rows, b=2 - 1e-5)) / 2e-5
    close(column(fit, "estimate", "slopes"), slope, 1e-7)


def test_a_column_and_its_lag_determine_its_difference(regress, frame):
    at_options = ["--at", "b=4", "--at", "lag(b)=1"]
    (mean,) = regress.json(write("d.csv", frame), "y ~ diff(b) + lag(b)", *TIME, *at_options)[
        "means"
    ]
    rows = frame.assign(change=frame.b.diff(), previous=frame.b.shift())
    reference = smf.ols("y ~ change + previous", rows).fit()
    expected = reference.get_prediction(
        pd.DataFrame({"change": [3], "previous": [1]})
    ).summary_frame()
    close([mean["estimate"], mean["pred_high"]], expected[["mean", "obs_ci_upper"]].iloc[0])


class TestSolveWithADifference:
    @pytest.fixture
    def coefficients(self, regress, frame):
        """Save the model, and return statsmodels' coefficients of it."""
        regress.ok(write("d.csv", frame), "y ~ a + diff(a)", *TIME, "--save", "m.json")
        return smf.ols("y ~ a + a.diff()", frame).fit().params

    def solved(self, regress, *arguments):
        rows = regress.json("predict", "m.json", *arguments, "--solve", "a")["predictions"]
        return [row["solved"] for row in rows]

    def test_the_difference_moves_with_the_solution(self, regress, coefficients):
        constant, level, change = coefficients
        expected = (7 - constant + change * 9) / (level + change)
        close(self.solved(regress, write("new.csv", "t,a,y\n1,9,\n2,,7\n"))[1], expected)
        close(self.solved(regress, "--at", "y=7", "--at", "lag(a)=9"), [expected])

    def test_a_difference_that_is_set_is_held(self, regress, coefficients):
        constant, level, change = coefficients
        expected = (7 - constant - 2 * change) / level
        close(self.solved(regress, "--at", "y=7", "--at", "diff(a)=2"), [expected])


def test_solve_refuses_a_date_whose_month_is_in_the_model(regress, frame):
    regress.ok(write("d.csv", frame), "y ~ day + C(month(day))", "--save", "m.json")
    assert "smoothly" in regress.refused("predict", "m.json", "d.csv", "--solve", "day", status=2)


def test_a_mean_cannot_set_a_fixed_effect(regress, frame):
    arguments = [write("d.csv", frame), "y ~ day | month(day)", "--at", "day=2024-07-16"]
    assert "C(month(day))" in regress.refused(*arguments, status=2)


def test_a_linear_slope_can_be_taken_at_a_level_of_a_fixed_effect(regress, frame):
    options = ["--slopes", "d", "--at", "year=2012"]
    fit = regress.json(write("d.csv", frame), "y ~ d:C(year) | year", *options)
    expected = smf.ols("y ~ d:C(year) + C(year)", frame).fit().params["d:C(year)[2012]"]
    close(column(fit, "estimate", "slopes"), expected)
    assert "means" not in fit


def test_solve_for_a_column_that_enters_only_by_its_difference(regress, frame):
    regress.ok(write("d.csv", frame), "y ~ diff(a)", *TIME, "--save", "m.json")
    constant, change = smf.ols("y ~ a.diff()", frame).fit().params
    at_options = ["--at", f"y={constant + change}", "--at", "lag(a)=900"]
    (row,) = regress.json("predict", "m.json", "--solve", "a", *at_options)["predictions"]
    close(row["solved"], 901)
    assert not row["extrapolated"]


@pytest.mark.parametrize("effects", ["g", "g + h"])
def test_a_column_that_fixed_effects_absorb_leaves_the_other_slopes(regress, frame, effects):
    frame["size"] = frame.g.map({level: 0.3 + n / 7 for n, level in enumerate(frame.g.unique())})
    options = [*LOGIT, "--slopes", "a", "--slopes", "size", "--estimate", "slope(a)"]
    fit = regress.json(write("d.csv", frame), f"yes ~ size + a | {effects}", *options)
    expected = smf.logit(f"yes ~ {effects} + a", frame).fit(disp=False).get_margeff()
    close(fit["slopes"][0]["estimate"], expected.margeff[-1], 1e-7)
    close(fit["estimates"][0]["estimate"], expected.margeff[-1], 1e-7)
    assert fit["slopes"][1]["estimate"] is None


@pytest.mark.parametrize("terms", ["a + b", "a + b + d", "a * d + b * t"])
@pytest.mark.parametrize("family", ["ols", "logit"])
def test_a_grid_of_values(regress, frame, family, terms):
    grid = ["--at", "a=0", "--at", "a=1", "--at", "b=-1", "--at", "b=2", "--family", family]
    record = regress.json(write("d.csv", frame), f"yes ~ {terms}", *grid)
    fit = getattr(smf, family)(f"yes ~ {terms}", frame).fit(disp=False)
    assert len(record["means"]) == 4
    for row in record["means"]:
        x = np.asarray(patsy.dmatrix(terms, frame.assign(**row["at"])))
        means = fit.model.predict(fit.params, x)
        slopes = means * (1 - means) if family == "logit" else np.ones(len(x))
        gradient = slopes @ x / len(x)
        error = np.sqrt(gradient @ fit.cov_params() @ gradient)
        close([row["estimate"], row["std_error"]], [means.mean(), error], 1e-7)
