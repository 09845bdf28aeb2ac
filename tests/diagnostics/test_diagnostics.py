import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats import diagnostic
from statsmodels.stats.outliers_influence import variance_inflation_factor
from support import close, column, synthetic, write


@pytest.mark.parametrize("block", [600, 10**6])
def test_diagnostics(regress, block):
    frame = synthetic(5)
    fit = regress.json(write("d.csv", frame), "y ~ a + b + g", "--diagnose", "--block-size", block)
    theirs = smf.ols("y ~ a + b + g", frame).fit()
    reset = diagnostic.linear_reset(theirs, 3, use_f=True)
    for name, want in {
        "breusch_pagan": diagnostic.het_breuschpagan(theirs.resid, theirs.model.exog)[:2],
        "breusch_godfrey": tuple(diagnostic.acorr_breusch_godfrey(theirs, 1))[:2],
        "reset": (reset.fvalue, reset.pvalue),
    }.items():
        close([fit[name], fit[f"{name}_p_value"]], want, 1e-7)
    x = theirs.model.exog
    correlation = np.corrcoef(x[:, 1:].T)
    parts = np.linalg.det(correlation[:3, :3]) * np.linalg.det(correlation[3:, 3:])
    wanted = [variance_inflation_factor(x, 4), variance_inflation_factor(x, 5)]
    close(column(fit, "gvif", "vif"), [*wanted, parts / np.linalg.det(correlation)])
    distances = theirs.get_influence().cooks_distance[0]
    assert column(fit, "line", "influential").tolist() == (np.argsort(-distances)[:5] + 2).tolist()


def test_weighted_diagnostics(regress):
    frame = synthetic(6)
    fit = regress.json(write("d.csv", frame), "y ~ a + b", "--diagnose", "--weights", "w")
    theirs = smf.wls("y ~ a + b", frame, weights=frame.w).fit()
    close(fit["breusch_pagan"], diagnostic.het_breuschpagan(theirs.wresid, theirs.model.exog)[0])
    larger = smf.wls(
        "y ~ a + b + I(f**2) + I(f**3)", frame.assign(f=theirs.fittedvalues), weights=frame.w
    )
    close(fit["reset"], larger.fit().compare_f_test(theirs)[0], 1e-8)


def test_verdicts_weigh_the_size_of_an_effect(regress):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 1, 200_000).round(4), rng.normal(size=200_000)

    def flagged(y):
        fit = regress.json(
            write("d.csv", pd.DataFrame({"y": y.round(4), "x": x})), "y ~ x", "--diagnose"
        )
        assert max(fit["breusch_pagan_p_value"], fit["reset_p_value"]) < 0.001
        return {row["code"]: row["advice"] for row in fit["diagnostics"] if row["flagged"]}

    assert flagged(x + 0.3 * x * x + noise * (1 + 0.06 * x)) == {}
    advice = flagged(x + 6 * x * x + noise * (1 + 2 * x))
    assert "--se hc3" in advice["heteroscedastic"]
    assert "square" in advice["nonlinear"]


def test_leverage_of_one(regress):
    text = "y,x,g\n1,1,a\n3,2,a\n2,4,a\n7,5,a\n9,6,b\n"
    last = regress.json("y ~ x + g", "--residuals", stdin=text)["residuals"][-1]
    assert (last["leverage"], last["residual"], last["cooks_distance"]) == (1, 0, None)
    assert "line 6" in regress.refused("y ~ x + g", "--se", "hc3", stdin=text)
    assert "line 3: the weight 1.5 - x is -0.5" in regress.refused(
        "y ~ x", "--weights", "1.5 - x", stdin=text
    )


def verdicts(fit):
    return {row["code"]: row for row in fit["diagnostics"]}


@pytest.mark.parametrize("formula", ["y ~ a + b + g", "y ~ a + b | g"])
def test_outliers_are_those_of_bonferroni(regress, formula):
    frame = synthetic().assign(y=lambda f: f.a + f.c + 9 * (f.index == 30) - 6 * (f.index == 99))
    fit = regress.json(write("d.csv", frame), formula, "--diagnose", "--block-size", 900)
    theirs = smf.ols("y ~ a + b + g", frame).fit().outlier_test(order=True, cutoff=0.01)
    close(column(fit, "line", "outliers"), theirs.index + 2)
    close(column(fit, "p_value", "outliers"), theirs["bonf(p)"], 1e-7)
    assert "lines 32 and 101" in verdicts(fit)["outliers"]["verdict"]
    for size, status in ((0, 0), (1e12, 1)):
        data = write("d.csv", frame.assign(y=frame.a + frame.w + size * (frame.index == 5)))
        assert regress("check", data, formula, "--fail-on", "outliers").status == status


def test_rows_of_several_files_do_not_hide_each_other(regress):
    frame = synthetic(rows=40)
    frame.loc[[3, 23], ["a", "y"]] = [[40, -300], [25, 9]]
    files = write("1.csv", frame[:20]), write("2.csv", frame[20:])
    run = regress("check", *files, "y ~ a", "--fail-on", "influential")
    assert (run.status, "line 5 of 1.csv and line 5 of 2.csv" in " ".join(run.out.split())) == (
        1,
        True,
    )


def test_a_check_that_cannot_be_run_is_not_ok(regress):
    data = write("d.csv", synthetic())
    assert "n/a  RESET. Not tested" in regress.ok(data, "y ~ h", "--diagnose")
    assert "Not run in this model: RESET" in " ".join(
        regress.ok(data, "y ~ h", "--explain").split()
    )
    assert regress("check", data, "y ~ h", "--fail-on", "nonlinear").status == 1


@pytest.mark.parametrize(("response", "logs"), [("I(b^3 > 80)", 0), ("b^6 - 9", 0), ("b^6", 2)])
def test_logs_are_advised_only_where_they_can_be_taken(regress, response, logs):
    found = verdicts(regress.json(write("d.csv", synthetic()), f"{response} ~ b", "--diagnose"))
    assert sum("log" in found[code]["advice"] for code in ("heteroscedastic", "nonlinear")) == logs
