"""Calibration, and predictions on a response's original scale."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats
from support import close, write

X = np.repeat([1.0, 2, 4, 6, 8, 10], 3)
NOISE = np.random.default_rng(0).normal(0, 0.1, len(X))


def saved(regress, y, formula, *options):
    frame = pd.DataFrame({"x": X, "y": y})
    regress.ok(write("d.csv", frame), formula, "--save", "m.json", *options)
    return frame


def solved(regress, responses, *options):
    data = write("new.csv", pd.DataFrame({"id": range(len(responses)), "y": responses}))
    run = regress("predict", "m.json", data, "--solve", "x", *options)
    assert run.status == 0, run.err
    return pd.read_csv(io.StringIO(run.out)), run.err


@pytest.mark.parametrize("replicates", [1, 3])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("right", ["x", "log(x)", "x + I(x*x*x)"])
def test_where_the_band_crosses_the_response(regress, right, weighted, replicates):
    frame = saved(regress, 1 + 2 * X + NOISE * X, f"y ~ {right}", *["--weights", "1/x"] * weighted)
    weights = 1 / X if weighted else 1.0
    theirs = smf.wls("y ~ " + right.replace("log", "np.log"), frame, weights=weights).fit()
    critical = stats.t.ppf(0.975, theirs.df_resid)

    def edge(x, side):
        fit = theirs.get_prediction(pd.DataFrame({"x": [x]}))
        noise = theirs.scale * (x if weighted else 1) / replicates
        return fit.predicted_mean[0] + side * critical * (fit.var_pred_mean[0] + noise) ** 0.5 - 9

    want = [optimize.brentq(edge, 0.5, 14, (side,), xtol=1e-13) for side in (0, 1, -1)]
    table, _ = solved(regress, [9, np.nan], "--replicates", replicates)
    close(table[["solved", "solved_low", "solved_high"]], [want, [np.nan] * 3], 1e-8)


def test_no_solution_and_two_are_told(regress):
    saved(regress, 30 - (X - 6) ** 2 + NOISE, "y ~ x + x^2")
    table, told = solved(regress, [50, 26, 9])
    assert table.solutions.tolist() == [0, 2, 1]
    assert table.solved.isna().tolist() == [True, True, False]
    assert "line 2, no x gives" in told
    assert "line 3, more than one x" in told


def test_a_flat_line_has_no_bounded_interval(regress):
    saved(regress, 5 + np.tile([-1, 0, 1], 6) + 1e-3 * X, "y ~ x")
    table, told = solved(regress, [5.005])
    assert table[["solved_low", "solved_high"]].isna().all(axis=None)
    assert "no bounded interval" in told


@pytest.mark.parametrize("term", ["C(x)", "I(x*(x > 5))", "ifelse(x > 5, x, 0)"])
def test_only_a_smooth_predictor_is_solved_for(regress, term):
    saved(regress, X + NOISE, f"y ~ {term}")
    assert "smoothly" in regress.refused(
        "predict", "m.json", "--solve", "x", "--at", "y=3", status=2
    )


@pytest.mark.parametrize(("name", "back"), [("log", np.exp), ("sqrt", np.square)])
def test_the_original_scale(regress, name, back):
    frame = saved(regress, np.exp(0.2 * X + NOISE), f"{name}(y) ~ x")
    want = smf.ols(f"np.{name}(y) ~ x", frame).fit().get_prediction(frame[:1].assign(x=5))
    (row,) = regress.json("predict", "m.json", "--at", "x=5")["predictions"]
    close(
        [row["original"], row["original_low"], row["original_high"]],
        back([*want.predicted_mean, *want.conf_int(obs=True)[0]]),
    )


def test_a_date_is_solved_as_a_date(regress):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(X, "D")
    data = write("d.csv", pd.DataFrame({"day": days, "y": 2 * X + NOISE}))
    regress.ok(data, "y ~ day", "--save", "m.json")
    solve = ("predict", "m.json", "--solve", "day", "--at", "y=8")
    assert "day = 2024-01-05" in regress.ok(*solve)
    assert "days since 1970" in regress(*solve, "--json").err
    assert "--solve finds day" in regress.refused(*solve, "--at", "day=2024-01-01", status=2)


def test_an_undefined_response_is_told(regress):
    saved(regress, np.exp(X + NOISE), "log(y) ~ x")
    assert "line 3, a gap or an undefined term" in solved(regress, [9, -1])[1]
