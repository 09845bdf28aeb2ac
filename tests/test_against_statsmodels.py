"""Random formulas, data and options, against statsmodels on columns that are built by hand."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.outliers_influence import variance_inflation_factor
from support import close, codes, column, synthetic, terms, write

TERMS = {
    "a": "a",
    "log(b)": "np.log(b)",
    "c^2": "I(c**2)",
    "a:c": "a:c",
    "g": "g",
    "h*b": "h*b",
    "g*c": "g*c",
    "g*h": "g*h",
    "C(year)": "C(year)",
}
RIGHT_SIDES = st.lists(st.sampled_from(list(TERMS)), min_size=1, max_size=4, unique=True)
ERRORS = {
    (): {},
    **{("--se", kind): {"cov_type": kind.upper()} for kind in ("hc0", "hc1", "hc2", "hc3")},
    ("--se", "hac", "--lags", "5"): {
        "cov_type": "HAC",
        "cov_kwds": {"maxlags": 5, "use_correction": True},
    },
    ("--cluster", "firm"): {"cov_type": "cluster"},
}
FIGURES = {
    "nobs": "nobs",
    "df_model": "df_model",
    "df_resid": "df_resid",
    "r_squared": "rsquared",
    "adj_r_squared": "rsquared_adj",
    "rss": "ssr",
    "ess": "ess",
    "tss": "centered_tss",
    "log_likelihood": "llf",
    "aic": "aic",
    "bic": "bic",
    "f_statistic": "fvalue",
    "f_p_value": "f_pvalue",
    "condition_number": "condition_number",
}


def our_name(name):
    name = name.replace("[T.", "[").replace("np.", "").replace("I(c ** 2)", "c^2")
    return frozenset(name.replace("C(year)", "year").split(":"))


def with_gaps(frame, seed):
    rng, frame = np.random.default_rng(seed), frame.astype({"firm": float, "g": object})
    for name in ("y", "a", "g", "firm", "w"):
        frame.loc[rng.choice(len(frame), 3), name] = np.nan
    frame.loc[rng.choice(len(frame), 4), "w"] = 0
    return frame


@given(
    st.integers(0, 999),
    RIGHT_SIDES,
    st.sampled_from(list(ERRORS)),
    st.booleans(),
    st.sampled_from([(400, 700), (400, 10**6), (9000, 60_000)]),
)
def test_weights_gaps_and_every_kind_of_error(regress, seed, right, errors, weighted, sizes):
    frame = with_gaps(synthetic(seed, sizes[0]), seed)
    options = [*errors, *["--weights", "w"] * weighted, "--block-size", sizes[1]]
    fit = regress.json(write("d.csv", frame), "y ~ " + " + ".join(right), *options)

    formula = "y ~ " + " + ".join(TERMS[term] for term in right)
    needed = ["y", *["a"] * any("a" in t for t in right if t != "C(year)")]
    needed += ["g"] * any(t.startswith("g") for t in right) + ["firm"] * ("firm" in errors)
    used = frame.dropna(subset=needed)
    used = used[used.w > 0] if weighted else used.assign(w=1.0)
    settings = ERRORS[errors] | ({"cov_kwds": {"groups": used.firm}} if "firm" in errors else {})
    theirs = smf.wls(formula, used, weights=used.w).fit(use_t=True, **settings)

    order = [list(map(our_name, theirs.params.index)).index(our_name(t)) for t in terms(fit)]
    low, high = theirs.conf_int().to_numpy()[order].T
    close(column(fit, "estimate"), theirs.params.iloc[order], 1e-8, 1e-11)
    close(column(fit, "std_error"), theirs.bse.iloc[order], 1e-8)
    close(column(fit, "p_value"), theirs.pvalues.iloc[order], 1e-6, 1e-300)
    close([column(fit, "conf_low"), column(fit, "conf_high")], [low, high], 1e-7, 1e-10)
    for ours, name in FIGURES.items():
        close(fit[ours], getattr(theirs, name), 1e-6, 1e-300)
    shape = ("jarque_bera", "jarque_bera_p_value", "skew", "kurtosis", "omnibus", "omnibus_p_value")
    wanted = [*stattools.jarque_bera(theirs.wresid), *stattools.omni_normtest(theirs.wresid)]
    close([fit[name] for name in shape], wanted, 1e-7, 1e-300)
    close(fit["durbin_watson"], stattools.durbin_watson(theirs.wresid))
    assert fit["rows_dropped"] == len(frame) - len(used)


@pytest.mark.parametrize("weighted", [False, True])
def test_residuals_row_for_row(regress, weighted):
    frame = with_gaps(synthetic(3), 3)
    options = ["--residuals", "--block-size", 900, *["--weights", "w"] * weighted]
    fit = regress.json(write("d.csv", frame), "y ~ a + g*b", *options)
    used = frame.dropna(subset=["y", "a", "g"])
    used = used[used.w > 0] if weighted else used.assign(w=1.0)
    model = smf.wls("y ~ a + g*b", used, weights=used.w)
    theirs, influence = model.fit(), sm.OLS(model.wendog, model.wexog).fit().get_influence()
    assert column(fit, "line", "residuals").tolist() == list(range(2, 242))
    for name, values in {
        "observed": used.y,
        "fitted": theirs.fittedvalues,
        "residual": theirs.resid,
        "std_residual": influence.resid_studentized_internal,
        "student_residual": influence.resid_studentized_external,
        "leverage": influence.hat_matrix_diag,
        "cooks_distance": influence.cooks_distance[0],
    }.items():
        want = pd.Series(np.asarray(values), used.index).reindex(frame.index)
        close(column(fit, name, "residuals"), want, 1e-8)


def test_no_intercept_is_uncentred_unless_the_terms_span_one(regress):
    data = write("d.csv", synthetic())
    for right, uncentred in (("0 + a + b", True), ("0 + a + g", False)):
        fit, theirs = regress.json(data, f"y ~ {right}"), smf.ols(f"y ~ {right}", synthetic()).fit()
        names = ("r_squared", "adj_r_squared", "f_statistic", "df_model")
        close([fit[name] for name in names], [getattr(theirs, FIGURES[name]) for name in names])
        assert ("uncentred" in codes(fit)) == uncentred
    robust = regress.json(data, "y ~ 0 + a + g", "--se", "hc1")["f_statistic"]
    close(robust, smf.ols("y ~ a + g", synthetic()).fit(cov_type="HC1").fvalue)


def test_the_condition_number_of_wide_designs(regress, monkeypatch):
    monkeypatch.setattr("regcli.stats.conditioning._WIDEST_DECOMPOSED", 5)
    theirs = smf.ols("y ~ a + C(firm)", synthetic()).fit().condition_number
    close(regress.json(write("d.csv", synthetic()), "y ~ a + C(firm)")["condition_number"], theirs)


def test_means_and_correlation(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ log(b)")
    pair = np.array([frame.y, np.log(frame.b)])
    close(column(fit, "mean", "variables"), pair.mean(axis=1))
    close(column(fit, "sd", "variables"), pair.std(axis=1, ddof=1))
    close(column(fit, "sd_population", "variables"), pair.std(axis=1))
    close(
        [fit["correlation"], fit["covariance_xy"]],
        [np.corrcoef(pair)[0, 1], np.cov(pair, ddof=0)[0, 1]],
    )
    several = regress.json("d.csv", "y ~ a:g + b")
    close(column(several, "mean", "variables"), frame[["y", "b", "a"]].mean())
    assert several["correlation"] is None


@pytest.mark.parametrize("errors", [(), ("--se", "hc3"), ("--cluster", "firm")])
def test_restrictions(regress, errors):
    frame = synthetic()
    tests = ["a = 0, b - 2*c = 1", "g", "(a + b)/2 = -c = 0.5", "a = 0, 2*a = 0"]
    theirs = [
        "a = 0, b - 2*c = 1",
        "g[T.north], g[T.south], g[T.west]",
        "a + b = -2*c, c = -0.5",
        "a",
    ]
    settings = ERRORS[errors] | ({"cov_kwds": {"groups": frame.firm}} if "firm" in errors else {})
    model = smf.ols("y ~ a + b + c + g", frame).fit(use_t=True, **settings)
    flags = [word for test in tests for word in ("--test", test)]
    fit = regress.json(write("d.csv", frame), "y ~ a + b + c + g", *flags, *errors)
    for row, want in zip(fit["tests"], map(model.f_test, theirs), strict=True):
        close(
            [row["f_statistic"], row["df"], row["p_value"]],
            [want.fvalue, want.df_num, want.pvalue],
            1e-8,
        )


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("a*b = 0", "linear"),
        ("a > 0", "equations"),
        ("d = 0", "no coefficient"),
        ("a = 0, a = 1", "contradict"),
    ],
)
def test_wrong_restrictions(regress, test, words):
    assert words in regress.refused(
        write("d.csv", synthetic()), "y ~ a + b", "--test", test, status=2
    )


def test_type_two_anova(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ a*g + h*g + b", "--anova")
    theirs = sm.stats.anova_lm(smf.ols("y ~ a*g + h*g + b", frame).fit(), typ=2)
    theirs.index = theirs.index.map(our_name)
    for row in fit["anova"]:
        want = theirs.loc[[our_name(row["term"])]].iloc[0]
        close([row[name] for name in ("sum_sq", "df", "f_statistic", "p_value")], want, 1e-8)


def test_anova_gives_no_credit_to_an_aliased_term(regress):
    frame = synthetic().assign(k=lambda f: 2 * f.a, north=lambda f: (f.g == "north") * 1)
    rows = regress.json(write("d.csv", frame), "y ~ a + k + g + north", "--anova")["anova"]
    assert [row["df"] for row in rows] == [0, 0, 2, 0]
    full, without = (smf.ols(formula, frame).fit() for formula in ("y ~ a + g", "y ~ a + north"))
    close(rows[2]["f_statistic"], full.compare_f_test(without)[0])
    tests = regress.json(
        "d.csv", "y ~ a + k", "--collinear", "pinv", "--test", "a", "--test", "a + 2*k"
    )["tests"]
    close(column({"t": tests}, "f_statistic", "t"), [np.nan, smf.ols("y ~ a", frame).fit().fvalue])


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


def test_standardised_coefficients(regress):
    frame = synthetic()[["y", "a", "b"]]
    fit = regress.json(write("d.csv", frame), "y ~ a + b", "--standardize")
    theirs = smf.ols("y ~ a + b", frame.apply(stats.zscore)).fit().params
    close(column(fit, "standardized"), [np.nan, theirs.a, theirs.b])


def test_two_way_clusters(regress):
    frame = synthetic(1, 900)
    fit = regress.json(write("d.csv", frame), "y ~ a", "--cluster", "firm", "--cluster", "year")
    model = smf.ols("y ~ a", frame)

    def plain(groups):
        return model.fit(
            cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
        ).cov_params()

    covariance = plain(frame.firm) + plain(frame.year) - plain(frame.firm * 10_000 + frame.year)
    errors = np.sqrt(np.diag(covariance) * 6 / 5 * 899 / 898)
    close(column(fit, "std_error"), errors)
    close(column(fit, "p_value"), 2 * stats.t.sf(np.abs(column(fit, "estimate")) / errors, 5))
    assert codes(fit) == ["few-clusters"]


def test_several_formulas_share_their_rows_and_are_compared(regress):
    frame = with_gaps(synthetic(), 0)
    formulas = ["y ~ b", "y ~ poly(b, 2) + a", "y ~ c"]
    report = regress.json(write("d.csv", frame), *formulas)
    used = frame.dropna(subset=["y", "a"])
    small, large = (smf.ols(formula, used).fit() for formula in ("y ~ b", "y ~ b + I(b**2) + a"))
    close(column(report["models"][0], "estimate"), small.params)
    assert "common-rows" in codes(report["models"][0])
    (comparison,) = report["comparisons"]
    close(
        [comparison[name] for name in ("f_statistic", "p_value", "df")], large.compare_f_test(small)
    )
    robust = regress.json("d.csv", "y ~ b + a + c", "y ~ b", "--se", "hc1")["comparisons"][0]
    want = smf.ols("y ~ b + a + c", used).fit(cov_type="HC1").f_test("a, c").fvalue
    close([robust["f_statistic"], robust["larger"]], [want, 1])


def test_leverage_of_one(regress):
    text = "y,x,g\n1,1,a\n3,2,a\n2,4,a\n7,5,a\n9,6,b\n"
    last = regress.json("y ~ x + g", "--residuals", stdin=text)["residuals"][-1]
    assert (last["leverage"], last["residual"], last["cooks_distance"]) == (1, 0, None)
    assert "line 6" in regress.refused("y ~ x + g", "--se", "hc3", stdin=text)
    assert "line 3: the weight 1.5 - x is -0.5" in regress.refused(
        "y ~ x", "--weights", "1.5 - x", stdin=text
    )


def test_only_formulas_with_one_response_share_their_rows(regress):
    frame = synthetic().assign(b=lambda f: f.b.where(f.h == "no"), c=lambda f: f.c.where(f.w > 1))
    formulas = ["y ~ a", "b ~ a", "y ~ a + c"]
    models = regress.json(write("d.csv", frame), *formulas)["models"]
    rows = [frame.dropna(subset="c"), frame, frame]
    for fit, formula, used in zip(models, formulas, rows, strict=True):
        close(column(fit, "estimate"), smf.ols(formula, used).fit().params)
    table = " ".join(regress.ok("d.csv", *formulas, "--format", "markdown").split())
    assert "(1) and (3) use only the rows that both can. Each response has its own rows" in table
    assert ("| AIC" in table, "\nAIC" in regress.ok("d.csv", "y ~ a", "y ~ b")) == (False, True)


def test_a_test_inside_an_interaction_says_where_it_holds(regress):
    data, tests = write("d.csv", synthetic()), ["h", "h, g:h", "g:h", "a"]
    flags = [word for test in tests for word in ("--test", test)]
    fit = regress.json(data, "y ~ g*h + a*log(b)", *flags)
    assert [row["when"] for row in fit["tests"]] == ["g is east", None, None, "b is 1"]
    assert "holds only when g is east" in regress.ok(data, "y ~ g*h", "--test", "h")
    text = regress.ok(data, "y ~ a", "y ~ a + b", "--test", "b", "--format", "csv")
    (row,) = pd.read_csv(io.StringIO(text)).itertuples()
    close([row.model, row.p_value], [2, smf.ols("y ~ a + b", synthetic()).fit().pvalues.b])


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
