"""--estimate, --at, --means, --slopes and --cv, against statsmodels' matrices and SciPy."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.regression.linear_model import RegressionResults
from support import close, codes, column, same, synthetic, write

import regcli

TERMS = {
    "a^2": "I(a**2)",
    "log(b)": "np.log(b)",
    "a:h": "a:h",
    "a:b": "a:b",
    "a:g": "a:g",
    "h:g": "h:g",
    "I(sqrt(b)*c)": "I(np.sqrt(b)*c)",
    "poly(c, 2)": "c + I(c**2)",
    "I(a*b/(1 + b))": "I(a*b/(1 + b))",
}
ERRORS = {
    (): {},
    ("--se", "hc3"): {"cov_type": "HC3"},
    ("--se", "hac", "--lags", "3"): {
        "cov_type": "HAC",
        "cov_kwds": {"maxlags": 3, "use_correction": True},
    },
    ("--cluster", "firm"): {"cov_type": "cluster"},
}
LEVELS = ["east", "north", "south", "west"]
PAIRS = np.triu_indices(4, 1)[::-1]  # in the order of R's TukeyHSD


def mean_row(theirs, frame, **fixed):
    """A fit whose coefficients are the identity matrix predicts its own design."""
    echo = RegressionResults(theirs.model, np.eye(len(theirs.params)))
    return np.asarray(echo.predict(frame.assign(**fixed))).mean(axis=0)


def slope_row(theirs, frame, name, **fixed):
    """Richardson's extrapolation of central differences."""
    frame = frame.assign(**fixed)

    def difference(step):
        up, down = (mean_row(theirs, frame, **{name: frame[name] + s}) for s in (step, -step))
        return (up - down) / (2 * step)

    return (4 * difference(5e-4) - difference(1e-3)) / 3


def agree(record, sheet, theirs, rows, rtol=1e-8):
    rows = np.array(rows)
    errors = np.sqrt(np.diag(rows @ theirs.cov_params().to_numpy() @ rows.T))
    close(column(record, "estimate", sheet), rows @ theirs.params, rtol, 1e-9)
    close(column(record, "std_error", sheet), errors, rtol)


@settings(max_examples=30)
@given(
    st.integers(0, 1000),
    st.sets(st.sampled_from(list(TERMS)), max_size=4),
    st.sampled_from(list(ERRORS)),
    st.booleans(),
)
def test_random_designs(regress, seed, chosen, errors, weighted):
    frame, chosen = synthetic(seed), sorted(chosen)
    more = dict(ERRORS[errors])
    if "--cluster" in errors:
        more["cov_kwds"] = {"groups": frame.firm}
    theirs = smf.wls(
        " + ".join(["y ~ a + b + g + h", *map(TERMS.get, chosen)]),
        frame,
        weights=frame.w if weighted else 1.0,
    ).fit(**more)
    formula = " + ".join(["y ~ a + b + g + h", *chosen])
    fit = (write("d.csv", frame), formula, *errors, *["--weights", "w"] * weighted)
    record = regress.json(*fit, "--means", "g", "--at", "a=7", "--block-size", "3000")
    means = [mean_row(theirs, frame, g=level, a=7.0) for level in LEVELS]
    agree(record, "means", theirs, means)
    agree(record, "pairs", theirs, [means[i] - means[j] for i, j in zip(*PAIRS, strict=True)])
    record = regress.json(*fit, "--slopes", "a", "--slopes", "b", "--at", "h=no", "--at", "h=yes")
    slopes = [slope_row(theirs, frame, name, h=h) for name in "ab" for h in ("no", "yes")]
    agree(record, "slopes", theirs, slopes, 1e-7)


def test_pairs_are_tukeys(regress):
    frame = synthetic(rows=60)
    record = regress.json(write("d.csv", frame), "y ~ g", "--means", "g", "--level", "0.9")
    theirs = stats.tukey_hsd(*(frame.y[frame.g == level] for level in LEVELS))
    bounds = theirs.confidence_interval(0.9)
    close(column(record, "p_value", "pairs"), theirs.pvalue[PAIRS], 1e-7)
    close(column(record, "conf_low", "pairs"), bounds.low[PAIRS], 1e-7)
    close(column(record, "conf_high", "pairs"), bounds.high[PAIRS], 1e-7)


def test_one_case_has_a_prediction_interval(regress):
    frame = synthetic()
    record = regress.json(write("d.csv", frame), "y ~ a*h", "--at", "a=60", "--at", "h=yes")
    want = smf.ols("y ~ a*h", frame).fit().get_prediction(frame[:1].assign(a=60, h="yes"))
    (row,) = record["means"]
    close([row["pred_low"], row["pred_high"]], want.conf_int(obs=True)[0])
    assert "Outside the data" in regress.ok("d.csv", "y ~ a", "--at", "a=60")
    assert regress.json("d.csv", "y ~ a*h", "--at", "a=6")["means"][0].get("pred_low") is None


def test_the_delta_method_and_a_baseline_of_zero(regress):
    frame = synthetic()
    theirs = smf.ols("y ~ a + b + g", frame).fit()
    asked = ["--estimate", "a / b", "--estimate", "g[west] - g[east]"]
    record = regress.json(
        write("d.csv", frame), "y ~ a + b + g", *asked, "--test", "g[west]=g[east]"
    )
    a, b, covariance = theirs.params.a, theirs.params.b, theirs.cov_params()
    gradient = np.array([1 / b, -a / b**2])
    error = np.sqrt(gradient @ covariance.loc[["a", "b"], ["a", "b"]] @ gradient)
    close(column(record, "estimate", "estimates"), [a / b, theirs.params["g[T.west]"]])
    close(column(record, "std_error", "estimates"), [error, theirs.bse["g[T.west]"]])
    close(record["tests"][0]["p_value"], theirs.pvalues["g[T.west]"])


def test_an_empty_cell_is_no_number(regress):
    frame = synthetic().query("not (g == 'west' and h == 'yes')")
    data = write("d.csv", frame)
    record = regress.json(data, "y ~ g*h", "--means", "g", "--at", "h=yes")
    cells = frame[frame.h == "yes"].groupby("g").y.mean()
    close(column(record, "estimate", "means"), [*cells, np.nan])
    assert np.isnan(column(record, "p_value", "pairs")).tolist() == list(PAIRS[0] == 3)
    assert regress.json(data, "y ~ g*h", "--means", "g")["means"][3]["estimate"] is None
    regress.refused(data, "y ~ g*h", "--get", "at(g=west, h=yes)")


def test_fixed_effects_act_as_their_dummies(regress):
    data, asked = write("d.csv", synthetic()), ["--means", "h", "--slopes", "a"]
    absorbed = regress.json(data, "y ~ a*h + a^2 | firm", *asked)
    theirs, frame = smf.ols("y ~ a*h + I(a**2) + C(firm)", synthetic()).fit(), synthetic()
    agree(absorbed, "means", theirs, [mean_row(theirs, frame, h=h) for h in ("no", "yes")])
    agree(absorbed, "slopes", theirs, [slope_row(theirs, frame, "a", h=h) for h in ("no", "yes")])


def test_each_group_gets_its_own_answers(regress):
    frame = synthetic()
    asked = ["y ~ poly(a, 2)*g + log(b)", "--means", "g", "--slopes", "a", "--cv"]
    models = regress.json(write("d.csv", frame), *asked, "--by", "h")["models"]
    for model, (_, rows) in zip(models, frame.groupby("h"), strict=True):
        alone = regress.json(write("own.csv", rows), *asked)
        for key in ("means", "pairs", "slopes", "cv_rmse"):
            same(model[key], alone[key], 1e-8)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("formula", ["y ~ a + h", "y ~ a | h"])
def test_cv_leaves_each_row_out(regress, formula, weighted):
    frame = synthetic(rows=30).assign(**({} if weighted else {"w": 1.0}))
    errors = [
        row.y - smf.wls("y ~ a + h", rest, weights=rest.w).fit().predict(frame.loc[[n]])[n]
        for n, row in frame.iterrows()
        for rest in [frame.drop(n)]
    ]
    record = regress.json(write("d.csv", frame), formula, "--cv", *["--weights", "w"] * weighted)
    mean_square = np.average(np.square(errors), weights=frame.w)
    variance = np.cov(frame.y, aweights=frame.w, ddof=0)
    close(
        [record["cv_rmse"], record["cv_r_squared"]], [mean_square**0.5, 1 - mean_square / variance]
    )
    assert "no-cv" not in codes(record)


@pytest.mark.parametrize("se", ["classical", "hc1"])
def test_lack_of_fit(regress, se):
    frame = synthetic()
    record = regress.json(write("d.csv", frame), "y ~ year", "y ~ C(year)", "--se", se)
    larger = smf.ols("y ~ C(year)", frame).fit(cov_type="HC1" if se == "hc1" else "nonrobust")
    # The level means lie on a line if their second differences are zero.
    want = larger.f_test(np.diff(np.diag([0.0, 1, 1, 1, 1, 1]), 2, axis=0))
    (found,) = record["comparisons"]
    close(
        [found["f_statistic"], found["df"], found["p_value"]], [want.fvalue, 4, want.pvalue], 1e-7
    )


def test_gates_and_tables(regress):
    frame = synthetic()
    theirs, fit = smf.ols("y ~ a*h", frame).fit(), (write("d.csv", frame), "y ~ a*h")
    slope = slope_row(theirs, frame, "a") @ theirs.params
    close(float(regress.ok(*fit, "--get", "slope(a)")), slope)
    mean = theirs.predict(frame.assign(a=5, h="no"))[0]
    close(float(regress.ok(*fit, "--get", "at(a=5, h=no)")), mean)
    close(float(regress.ok(*fit, "--get", "p(a + a:h[yes])")), theirs.t_test([0, 0, 1, 1]).pvalue)
    assert regress("check", *fit, "--assert", "slope(a) > 0 and cv_rmse < 9").status == 0
    assert regress("check", *fit, "--assert", "conf_high(slope(a)) < 0").status == 1
    table = pd.read_csv(io.StringIO(regress.ok(*fit, "--slopes", "a", "--format", "csv")))
    close(table.estimate, [slope])
    for kind in ("table", "markdown", "latex"):
        out = regress.ok(
            *fit, "--means", "h", "--slopes", "a", "--estimate", "2*a", "--format", kind
        )
        assert all(title in out for title in ("Means", "Pairwise", "Slopes", "Estimate"))


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (["--at", "g=nort"], "north"),
        (["--at", "a=tall"], "tall"),
        (["--at", "a"], "NAME=VALUE"),
        (["--at", "c=1"], "c"),
        (["--means", "a"], "--at"),
        (["--means", "g", "--at", "g=east"], "two levels"),
        (["--estimate", "a / d"], "d"),
        (["--means", "k"], "pairs"),
    ],
)
def test_bad_questions(regress, asked, cause):
    frame = synthetic(rows=600).assign(k=[f"k{n % 150}" for n in range(600)])
    assert cause in regress.refused(write("d.csv", frame), "y ~ a + g + k", *asked, status=2)


def test_a_column_that_is_also_a_factor_is_compared_by_level(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ C(year) + year:a", "--slopes", "year")
    want = smf.ols("y ~ C(year) + year:a", frame).fit()
    means = np.array([want.predict(frame.assign(year=year)).mean() for year in range(2010, 2016)])
    close(column(fit, "estimate", "slopes"), means[1:] - means[0], 1e-7)


@pytest.mark.parametrize("values", [[1, 2], range(1, 3), np.array([1, 2]), pd.Series([1.0, 2.0])])
def test_python_takes_any_sequence_of_values(values):
    frame = synthetic()
    means = regcli.fit(frame, "y ~ a", at={"a": values}).to_dict()
    close(column(means, "estimate", "means"), np.polyval(np.polyfit(frame.a, frame.y, 1), [1, 2]))
