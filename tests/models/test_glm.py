"""--family, against statsmodels with dummies for the fixed effects."""

import copy
import json
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.genmod.generalized_linear_model import GLMResults
from support import close, codes, column, outcomes, same, terms, write

import regcli
from regcli import options
from regcli.models.glm import families

FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
}
RESPONSES = {"logit": "yes", "probit": "yes", "poisson": "n"}
each_family = pytest.mark.parametrize("family", FAMILIES)


def theirs(formula, frame, family, **more):
    """The second fit takes its weights at the maximum."""
    model = smf.glm(formula, frame, family=copy.deepcopy(FAMILIES[family]), **more)
    found = model.fit(tol=1e-14, maxiter=200, tol_criterion="params")
    return model.fit(start_params=found.params, tol=1e-14, maxiter=3)


def sandwich(fit, kind, clusters=None, nested=0):
    """With the expected information, where statsmodels takes the observed."""
    x, bread = fit.model.exog, np.asarray(fit.cov_params())
    scores, (n, k) = fit.model.score_obs(fit.params), x.shape
    leverage = fit.get_hat_matrix_diag(observed=False)
    factor = {"hc1": n / (n - k)}.get(kind, 1)
    scores = scores / (1 - leverage[:, None]) ** {"hc2": 0.5, "hc3": 1}.get(kind, 0)
    if clusters is not None:
        scores = pd.DataFrame(scores).groupby(np.asarray(clusters)).sum().to_numpy()
        factor = len(scores) / (len(scores) - 1) * (n - 1) / (n - k + nested)
    return np.sqrt(np.diag(bread @ scores.T @ scores @ bread) * factor)


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from(list(FAMILIES)),
    st.sampled_from(["g + a", "0 + g + b", "h*c + a", "0 + c", "1"]),
    st.sampled_from(["classical", "hc0", "hc1", "hc2", "hc3"]),
    st.booleans(),
    st.booleans(),
)
def test_random_problems(regress, seed, family, right, errors, weighted, offset):
    frame, formula = outcomes(seed), f"{RESPONSES[family]} ~ {right}"
    options = ["--family", family, "--se", errors, "--block-size", 4000]
    options += ["--weights", "w"] if weighted else []
    fit = regress.json(write("d.csv", frame), formula + " + offset(b/4)" * offset, *options)
    more = {"offset": frame.b / 4 * offset, "var_weights": frame.w**weighted}
    want = theirs(formula, frame, family, **more)
    order = np.argsort(np.argsort(column(fit, "estimate")))
    order = np.argsort(want.params.to_numpy())[order]
    close(column(fit, "estimate"), want.params.iloc[order], 1e-10, 1e-12)
    spread = want.bse.to_numpy() if errors == "classical" else sandwich(want, errors)
    close(column(fit, "std_error"), spread[order], 1e-10)
    close(column(fit, "p_value"), 2 * stats.norm.sf(np.abs(want.params / spread))[order], 1e-7)
    null = np.asarray(FAMILIES[family].fitted(more["offset"]))
    if right != "0 + c":
        null = theirs(f"{RESPONSES[family]} ~ 1", frame, family, **more).mu
    deviances = [
        FAMILIES[family].deviance(frame[RESPONSES[family]], own, more["var_weights"])
        for own in (want.mu, null)
    ]
    close([fit["deviance"], fit["null_deviance"]], deviances, 1e-11)
    close([fit["log_likelihood"], fit["aic"]], [want.llf, want.aic], 1e-11)
    assert fit["r_squared"] is fit["sigma"] is fit["f_statistic"] is None


def test_ten_digits_with_a_date_for_a_predictor(regress):
    frame = outcomes(rows=80).assign(t=lambda f: 1.7e9 + (f.a * 10).round())
    fit = regress.json(write("d.csv", frame), "yes ~ t", "--family", "logit")
    with mpmath.workdps(50):
        x, b = mpmath.matrix([[1, t] for t in frame.t]), mpmath.matrix(2, 1)
        for _ in range(12):
            p = (x * b).apply(lambda own: 1 / (1 + mpmath.exp(-own)))
            covariance = (x.T * mpmath.diag([own * (1 - own) for own in p]) * x) ** -1
            b += covariance * x.T * (mpmath.matrix(frame.yes.tolist()) - p)
        close(column(fit, "estimate"), list(b), 1e-10)
        close(column(fit, "std_error"), [covariance[i, i] ** 0.5 for i in (0, 1)], 1e-10)


def test_shares_are_their_trials(regress):
    frame = outcomes().assign(hits=lambda f: f.n, trials=lambda f: f.n + f.firm % 4 + 1)
    data, formula = write("d.csv", frame), "I(hits/trials) ~ a"
    fit = regress.json(data, formula, "--family", "logit", "--weights", "trials")
    want = theirs("hits + I(trials - hits) ~ a", frame, "logit")
    close(column(fit, "std_error"), want.bse)
    close([fit["log_likelihood"], fit["dispersion"]], [want.llf, want.pearson_chi2 / want.df_resid])
    close(column(fit, "ratio_high"), np.exp(want.conf_int()[1]))
    assert "trials" not in codes(fit)


@each_family
@pytest.mark.parametrize("clustered", [False, True])
def test_fixed_effects_are_dummies_without_the_levels_that_never_vary(regress, family, clustered):
    frame, y = outcomes(3, 400), RESPONSES[family]
    frame.loc[frame.firm < 2, y] = 0
    frame.loc[frame.firm == 2, "yes"] = 1
    options = ["--family", family, "--slopes", "a", "--save", "m.json"]
    options += ["--cluster", "firm"] if clustered else ["--se", "classical"]
    fit = regress.json(write("d.csv", frame), f"{y} ~ a + c | firm + year", *options)
    means = frame.groupby("firm")[y].transform("mean")
    kept = frame[(means > 0) & ((means < 1) | (y == "n"))]
    want = theirs(f"{y} ~ C(firm) + C(year) + a + c", kept, family)
    spread = sandwich(want, "", kept.firm, kept.firm.nunique() - 1) if clustered else want.bse
    close(column(fit, "estimate"), want.params.iloc[-2:], 1e-10)
    close(column(fit, "std_error"), np.asarray(spread)[-2:], 1e-10)
    close([fit["nobs"], fit["aic"]], [len(kept), want.aic])
    assert fit["dropped"] == [
        {"cause": "no-variation", "column": None, "rows": len(frame) - len(kept)}
    ]
    predicted = regress.json("predict", "m.json", write("kept.csv", kept))
    close(column(predicted, "fitted", "predictions"), want.mu)
    slope = want.get_margeff().summary_frame().loc["a"]
    close(fit["slopes"][0]["estimate"], slope.iloc[0])
    if family == "poisson" and not clustered:
        close(fit["slopes"][0]["std_error"], slope.iloc[1], 1e-7)


@each_family
def test_groups_threads_and_blocks_change_nothing(regress, family):
    frame, formula = outcomes(rows=600), f"{RESPONSES[family]} ~ a + h"
    frame.loc[frame.g == "west", RESPONSES[family]] *= frame.h == "no"
    options = ["--family", family, "--cluster", "firm", "--slopes", "a"]
    fits = regress.json(write("d.csv", frame), formula, *options, "--by", "g", "--block-size", 900)
    *fitted, separated = fits["models"]
    assert "h predicts" in separated["error"]
    for fit in fitted:
        alone = regress.json("d.csv", formula, *options, "--where", f"g == '{fit['group']['g']}'")
        for key in ("coefficients", "slopes", "deviance", "wald"):
            same(fit[key], alone[key])


@pytest.mark.parametrize("rare_in_sample", [0, 1])
def test_a_large_fit_starts_from_a_sample(rare_in_sample):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.sort(rng.normal(size=700_000)), "rare": 0})
    frame["y"] = (frame.x + rng.logistic(size=len(frame)) > 0) * 1
    frame.loc[[len(frame) - 1, len(frame) - 2], ["rare", "y"]] = [[1, 0], [1, 1]]
    frame.loc[frame.y == 1, "rare"] |= (frame.index[frame.y == 1] % 5000 == 0) * rare_in_sample
    ours = regcli.fit(frame, "y ~ x + rare", family="logit").coefficients
    want = smf.logit("y ~ x + rare", frame).fit(disp=False, tol=1e-12)
    close(ours.estimate, want.params, 1e-10)
    close(ours.std_error, want.bse, 1e-10)


@each_family
def test_steps_are_halved_beside_extreme_rows(regress, family):
    frame, y = outcomes(5, 3000), RESPONSES[family]
    frame.loc[0, ["a", y]] = [300, 0]
    frame.loc[1, ["c", y]] = [-1e6, 0]
    fit = regress.json(write("d.csv", frame), f"{y} ~ a + c", "--family", family)
    x = np.c_[np.ones(len(frame)), frame.a, frame.c]
    linear = np.maximum(x @ column(fit, "estimate"), -700)
    score = frame[y] - FAMILIES[family].fitted(linear)
    if family == "probit":
        side = 2 * frame[y] - 1
        score = side * np.exp(stats.norm.logpdf(linear) - stats.norm.logcdf(side * linear))
    assert (np.abs(x.T @ score) * column(fit, "std_error") < 1e-8).all()


@pytest.mark.parametrize(
    ("family", "formula", "named"),
    [
        ("logit", "I(a > 10) ~ b + a", "a predicts I(a > 10) perfectly in all 240 rows"),
        ("probit", "I(a > 10) ~ b + a", "a predicts"),
        ("logit", "I(a + b > 13) ~ a + b", "a and b together predict"),
        ("logit", "I(yes * (g != 'west')) ~ a + g", "g[west] predicts"),
        ("probit", "I(yes * (g != 'east')) ~ a + g", "g predicts"),
        ("poisson", "I(n * (g != 'west')) ~ a + g", "g[west] predicts"),
        ("poisson", "I(n * (c < -1)) ~ a + pmax(c, -1) | year", "pmax(c, -1) predicts"),
        ("logit", "I(a > 8 + year %% 5) ~ a | year", "a and the fixed effects predict"),
    ],
)
def test_separation_names_its_terms(regress, family, formula, named):
    said = regress.refused(write("d.csv", outcomes()), formula, "--family", family)
    assert named in said
    assert "separation" in said


def test_one_overlapping_row_is_no_separation(regress):
    frame = pd.DataFrame({"x": np.arange(200.0), "y": np.arange(200) >= 100})
    frame.loc[98, "y"] = True
    fit = regress.json(write("d.csv", frame), "y ~ x", "--family", "logit")
    want = smf.logit("y ~ x", frame.astype(float)).fit(disp=False, maxiter=99)
    close(column(fit, "estimate"), want.params)


def test_what_cannot_be_fitted(regress, monkeypatch):
    data, logit = write("d.csv", outcomes()), ["--family", "logit"]
    assert "line 2: the response a is" in regress.refused(data, "a ~ b", *logit)
    assert "from zero up" in regress.refused(data, "c ~ b", "--family", "poisson")
    assert "same in all rows" in regress.refused(data, "I(0*n) ~ offset(b)", *logit)
    for more in (["yes ~ a", "--cv"], ["yes ~ a", "--plot", "qq"], ["yes ~ 1 | a ~ b"]):
        assert "least squares" in regress.refused(data, *more, *logit, status=2)
    monkeypatch.setattr("regcli.models.glm.newton._MOST_STEPS", 2)
    assert "did not converge" in regress.refused(data, "yes ~ a", *logit)


@each_family
def test_means_and_slopes_are_of_the_mean(regress, family):
    frame, formula = outcomes(), f"{RESPONSES[family]} ~ g*a + I(a**2)"
    fit = regress.json(
        *(write("d.csv", frame), f"{formula} + offset(log(b))", "--family", family),
        *("--means", "g", "--slopes", "a", "--slopes", "b", "--se", "classical"),
    )
    want = theirs(formula, frame, family, offset=np.log(frame.b))

    def mean(b, /, **changes):
        rows = frame.assign(**changes)
        at_b = GLMResults(want.model, np.asarray(b), want.normalized_cov_params, 1)
        return at_b.predict(rows, offset=np.log(rows.b)).mean()

    def check(row, figure):
        steps = np.diag(want.bse * 1e-3)
        gradient = np.array([figure(want.params + s) - figure(want.params - s) for s in steps])
        gradient = gradient / np.diag(steps) / 2
        close(row["estimate"], figure(want.params), 1e-6)
        close(row["std_error"], np.sqrt(gradient @ want.cov_params() @ gradient), 1e-4)

    check(fit["means"][1], lambda b: mean(b, g="north"))
    check(fit["pairs"][0], lambda b: mean(b, g="north") - mean(b, g="east"))
    for name, row in zip("ab", fit["slopes"][::4], strict=True):
        ahead, behind = ({name: frame[name] + step, "g": "east"} for step in (1e-4, -1e-4))
        check(row, lambda b, up=ahead, down=behind: (mean(b, **up) - mean(b, **down)) / 2e-4)
    statistic = abs(fit["pairs"][0]["statistic"]) * 2**0.5
    close(fit["pairs"][0]["p_value"], stats.studentized_range.sf(statistic, 4, np.inf), 1e-7)


@each_family
def test_tests_rows_and_predictions(regress, family):
    frame, y = outcomes(), RESPONSES[family]
    data = write("d.csv", frame)
    options = ["--family", family, "--se", "classical"]
    small, large = (theirs(f"{y} ~ a + {own}", frame, family) for own in ("year", "C(year)"))
    (test,) = regress.json(data, f"{y} ~ a + year", f"{y} ~ a + C(year)", *options)["comparisons"]
    ratio = small.deviance - large.deviance
    close([test["df"], test["chi_squared"], test["p_value"]], [4, ratio, stats.chi2.sf(ratio, 4)])
    options += ["--test", "a = 0, year = 0", "--residuals", "--save", "m.json"]
    fit = regress.json(data, f"{y} ~ a + year", *options)
    wald = small.wald_test("a = 0, year = 0", scalar=True)
    close(
        [fit["tests"][0][key] for key in ("chi_squared", "p_value")],
        [wald.statistic, wald.pvalue],
        1e-7,
    )
    influence = small.get_influence(observed=False)
    for name, want in {
        "fitted": small.mu,
        "residual": small.resid_response,
        "leverage": influence.hat_matrix_diag,
        "std_residual": influence.resid_studentized,
        "cooks_distance": influence.cooks_distance[0],
    }.items():
        close(column(fit, name, "residuals"), want, 1e-7)
    rows = regress.json("predict", "m.json", data)
    want = small.get_prediction(frame).summary_frame()
    close(column(rows, "conf_low", "predictions"), want.mean_ci_lower, 1e-8)
    assert rows["predictions"][0]["pred_low"] is None
    at = [f"--at={name}={frame[name][0]}" for name in ("a", "year")]
    (mean,) = regress.json(data, f"{y} ~ a + year", *options, *at)["means"]
    close(
        [mean["conf_low"], mean["conf_high"]],
        want[["mean_ci_lower", "mean_ci_upper"]].iloc[0],
        1e-8,
    )
    assert json.loads(Path("m.json").read_text("utf-8"))["fits"][0]["df"] is None


def test_solve_finds_the_dose_for_a_half(regress):
    fit = regress.json(
        write("d.csv", outcomes()), "yes ~ a", "--family", "logit", "--save", "m.json"
    )
    (row,) = regress.json("predict", "m.json", "--solve", "a", "--at", "yes=0.5")["predictions"]
    want = theirs("yes ~ a", outcomes(), "logit")
    close(row["solved"], -want.params.iloc[0] / want.params.iloc[1])
    edge = want.get_prediction(pd.DataFrame({"a": [row["solved_low"]]})).summary_frame()
    close(edge.mean_ci_upper, 0.5)
    assert terms(fit) == ["Intercept", "a"]
    regress.ok("d.csv", "I(yes * 1) ~ a", "--family", "logit", "--save", "m.json")
    again = regress.json("predict", "m.json", "--solve", "a", "--at", "I(yes*1)=0.5")
    close(again["predictions"][0]["solved"], row["solved"])
    assert "I(n/(n + b))" in regress.refused("d.csv", "cbind(n, b) ~ a", status=2)


@each_family
def test_check_sees_a_model_that_no_longer_holds(regress, family):
    y, history = RESPONSES[family], outcomes(0, 3000)
    regress.ok(write("d.csv", history), f"{y} ~ a + b", "--family", family, "--save", "m.json")
    tonight = outcomes(1, 3000)
    conditions = ["--baseline", "m.json", "--max-drift", "a=50%", "--assert", "deviance > 0"]
    regress.ok("check", write("new.csv", tonight), *conditions)
    shuffled = tonight.assign(**{y: tonight[y].sample(frac=1, random_state=0).to_numpy()})
    run = regress("check", write("new.csv", shuffled), "--baseline", "m.json")
    assert run.status == 1


def test_the_reading_is_in_probabilities_and_counts(regress):
    frame = outcomes()
    data = write("d.csv", frame)
    want = theirs("yes ~ h + a", frame, "logit")
    said = " ".join(
        regress.json(data, "yes ~ h + a", "--family", "logit", "--explain")["explanation"]
    )
    slope, level = want.get_margeff().margeff[1], want.predict(frame.assign(h="no")).mean()
    assert f"the probability of yes higher by {100 * slope:.3g} percentage points" in said
    assert (
        f"If h were no in every row, the probability of yes would average {100 * level:.3g}%"
        in said
    )
    assert f"multiplies the odds by {np.exp(want.params['a']):.4g}" in said
    shown = regress.ok(
        data, "n ~ a*h", "--family", "poisson", "--explain", "--diagnose", "--plot", "all"
    )
    assert "the expected n higher by" in shown
    assert "Rate ratio" in shown
    assert "multiplies" not in shown
    assert "Q–Q" not in shown


def test_levels_without_variation_do_not_blunt_a_check(regress):
    frame = outcomes(0, 3000).assign(yes=lambda f: f.yes * (f.firm % 2))
    regress.ok(write("d.csv", frame), "yes ~ a | firm", "--family", "logit", "--save", "m.json")
    regress.ok("check", "d.csv", "--baseline", "m.json")
    run = regress(
        "check",
        write("e.csv", frame.assign(yes=1 - frame.yes)),
        "--baseline",
        "m.json",
        "--allow",
        "mean",
    )
    assert (run.status, "--allow correlation" in run.out) == (1, True)
    assert "never varied" in regress.refused("predict", "m.json", "d.csv")


def test_every_choice_of_family_is_implemented():
    assert set(options.FAMILIES) == set(families.FAMILIES)


def test_averages_count_a_row_once_for_each_trial(regress):
    """With each row counted once, the rare device would reverse the sign of the difference."""
    text = "arm,device,k,n\na,phone,900,9000\nb,phone,810,9000\na,tv,10,100\nb,tv,30,100\n"
    options = ["--family", "logit", "--weights", "n", "--means", "arm"]
    fit = regress.json(write("d.csv", text), "I(k/n) ~ arm*device", *options)
    close(column(fit, "estimate", "means"), [910 / 9100, 840 / 9100])
