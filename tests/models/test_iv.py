"""Instruments, against the textbook formulas on dense matrices."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.sandbox.regression.gmm import IV2SLS
from support import close, codes, column, same, synthetic, terms, write


def instrumented(seed=0, rows=240):
    frame, rng = synthetic(seed, rows), np.random.default_rng(seed + 1)
    hidden, z1, z2, u, v = rng.normal(size=(5, rows))
    d, e = z1 + 0.5 * z2 + (frame.g == "west") + hidden + u, z2 - (frame.g == "north") + v
    return frame.assign(z1=z1, z2=z2, d=d, e=e, y=frame.y + d - e + 2 * hidden)


def dummies(labels):
    return pd.get_dummies(labels, drop_first=True).to_numpy(float)


def dense(y, x, z, errors, clusters, nested=0):
    """Estimates, covariance, residuals and df. Least squares is the case z = x."""
    fitted = z @ np.linalg.lstsq(z, x, rcond=None)[0]
    bread, (n, k) = np.linalg.inv(fitted.T @ fitted), x.shape
    b = bread @ fitted.T @ y
    residuals = y - x @ b
    scores, factor, df = fitted * residuals[:, None], n / (n - k), n - k
    if errors == "classical":
        return b, bread * (residuals @ residuals) / df, residuals, df
    if errors == "hc3":
        scores, factor = scores / (1 - np.diag(fitted @ bread @ fitted.T))[:, None], 1
    meat = scores.T @ scores
    if errors == "cluster":
        sums = pd.DataFrame(scores).groupby(clusters).sum().to_numpy()
        meat, df = sums.T @ sums, len(sums) - 1
        factor = len(sums) / df * (n - 1) / (n - k + nested)
    return b, factor * bread @ meat @ bread, residuals, df


def wald_of_last(count, b, covariance, _, df):
    statistic = b[-count:] @ np.linalg.solve(covariance[-count:, -count:], b[-count:]) / count
    return [statistic, stats.f.sf(statistic, count, df)]


@settings(max_examples=50)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["classical", "hc1", "hc3", "cluster"]),
    st.sampled_from(["a", "0 + a", "a | firm + year"]),
    st.sampled_from([["d"], ["d", "e"]]),
    st.booleans(),
)
def test_random_problems(regress, seed, errors, given, names, weighted):
    frame = instrumented(seed)
    frame = frame[frame.groupby("firm").a.transform("size") > 1]
    options = ["--cluster", "firm"] if errors == "cluster" else ["--se", errors]
    options += ["--weights", "w"] if weighted else []
    formula = f"y ~ {given} | {' + '.join(names)} ~ z1 + z2 + g"
    fit = regress.json(write("d.csv", frame), formula, *options, "--block-size", 5000)
    root, ones = np.sqrt(frame.w.to_numpy() ** weighted)[:, None], np.ones((len(frame), 1))
    exogenous = {"a": [ones], "0 + a": []}.get(
        given, [ones, dummies(frame.firm), dummies(frame.year)]
    )
    w = np.hstack([*exogenous, frame[["a"]]]) * root
    z = np.hstack([frame[["z1", "z2"]], dummies(frame.g), *([] if exogenous else [ones])]) * root
    d, y = frame[names].to_numpy() * root, frame.y.to_numpy() * root[:, 0]
    how = (errors, frame.firm.to_numpy(), (frame.firm.nunique() - 1) * ("|" in given))
    known = np.c_[w, z]
    b, covariance, residuals, df = dense(y, np.c_[w, d], known, *how)
    order = [*([0] if given == "a" else []), *range(-len(names), 0), -len(names) - 1]
    assert terms(fit) == [*(["Intercept"] if given == "a" else []), *names, "a"]
    spread = np.sqrt(np.diag(covariance))
    close(column(fit, "estimate"), b[order])
    close(column(fit, "std_error"), spread[order])
    close(column(fit, "p_value"), 2 * stats.t.sf(np.abs(b / spread), df)[order], 1e-7)
    stages = [dense(own, known, known, *how) for own in d.T]
    for row, stage in zip(fit["first_stage"], stages, strict=True):
        close([row["f_statistic"], row["p_value"]], wald_of_last(z.shape[1], *stage), 1e-7)
    controlled = np.c_[w, d, np.array([stage[2] for stage in stages]).T]
    test = wald_of_last(len(names), *dense(y, controlled, controlled, *how))
    close([fit["wu_hausman"], fit["wu_hausman_p_value"]], test, 1e-7)
    left = dense(residuals, known, known, "classical", None)[2]
    sargan = len(y) * (1 - left @ left / (residuals @ residuals))
    close(
        [fit["sargan"], fit["sargan_p_value"]],
        [sargan, stats.chi2.sf(sargan, z.shape[1] - len(names))],
        1e-7,
    )


def test_statsmodels_agrees_and_predictions_need_no_instruments(regress):
    frame = instrumented()
    options = ["--residuals", "--save", "m.json", "--slopes", "d", "--test", "d = 1"]
    fit = regress.json(write("d.csv", frame), "y ~ a | d ~ z1 + scale(z2) + h", *options)
    x = sm.add_constant(frame[["d", "a"]])
    want = IV2SLS(frame.y, x, np.c_[x[["const", "a"]], frame[["z1", "z2"]], frame.h == "no"]).fit()
    close(column(fit, "std_error"), want.bse)
    close([fit["r_squared"], fit["f_statistic"]], [want.rsquared, want.fvalue])
    close(column(fit, "residual", "residuals"), want.resid)
    close(fit["slopes"][0]["std_error"], want.bse["d"])
    close(fit["tests"][0]["f_statistic"], want.f_test("d = 1").fvalue)
    predicted = regress.json("predict", "m.json", write("new.csv", frame[["d", "a"]]))
    close(column(predicted, "fitted", "predictions"), want.fittedvalues)
    regress.ok(
        "check", "d.csv", "--baseline", "m.json", "--max-drift", "0", "--assert", "sargan < 99"
    )
    assert fit["aic"] is fit["log_likelihood"] is None


def test_factors_interactions_and_offsets_are_their_columns(regress):
    frame = instrumented().assign(k=lambda f: pd.cut(f.d, [-99, -1, 0, 1, 99], labels=False))
    yes = frame.h == "yes"
    frame = frame.assign(yes=yes * 1, dh=frame.d * yes, zh=frame.z1 * yes, rest=frame.y - frame.b)
    data = write("d.csv", frame)
    by_hand = "I(k == 1) + I(k == 2) + I(k == 3)"
    for formula, plain in (
        ("y ~ h + offset(b) | d + d:h ~ z1 + z1:h", "rest ~ yes | d + dh ~ z1 + zh"),
        ("y ~ a | C(k) ~ z1 + z2 + g", f"y ~ a | {by_hand} ~ z1 + z2 + g"),
    ):
        ours, want = regress.json(data, formula), regress.json(data, plain)
        close(column(ours, "std_error"), column(want, "std_error"))
        close(ours["wu_hausman"], want["wu_hausman"])


def test_groups_are_fitted_apart(regress):
    frame = instrumented(rows=500)
    frame.loc[frame.g == "west", "z1"] = frame.a
    data, formula = write("d.csv", frame), "y ~ a | year | d ~ z1 + z2"
    *fits, failed = regress.json(data, formula, "--by", "g", "--se", "hc1")["models"]
    assert "the instrument z1 is collinear" in failed["error"]
    for fit in fits:
        alone = regress.json(data, formula, "--se", "hc1", "--where", f"g == '{fit['group']['g']}'")
        for key in ("coefficients", "first_stage", "wu_hausman", "sargan", "within_r_squared"):
            same(fit[key], alone[key])


def test_a_table_of_both_estimators(regress):
    data = write("d.csv", instrumented())
    formulas = ["y ~ d", "y ~ 1 | d ~ z1", "y ~ a | d ~ z1"]
    found = regress.json(data, *formulas)
    assert [(own["smaller"], own["larger"]) for own in found["comparisons"]] == [(2, 3)]
    close(found["comparisons"][0]["f_statistic"], column(found["models"][2], "statistic")[2] ** 2)
    assert "First-stage F of d" in regress.ok(data, *formulas)
    assert found["models"][1]["sargan"] is None
    assert "weak-instruments" not in codes(found["models"][1])


@pytest.mark.parametrize(
    ("formula", "status", "said"),
    [
        ("y ~ a | d + e ~ z1", 3, "is 1 instrument (z1) for 2 instrumented terms (d and e)"),
        ("y ~ a | d ~ z1 + I(2*a)", 3, "the instrument I(2 * a) is collinear with a"),
        ("y ~ a | firm | d ~ I(firm + 1)", 3, "fixed effects, which absorb it"),
        ("y ~ a | I(a + 1) ~ z1", 3, "leave nothing of I(a + 1)"),
        ("y ~ d | d ~ z1", 2, "d is both a predictor and instrumented"),
        ("y ~ a | d ~ a + z1", 2, "a is both a predictor and an instrument"),
        ("y ~ d ~ z1", 2, "y ~ x | d ~ z"),
        ("y ~ a | d ~ z1 | firm", 2, "the instruments come last"),
        ("y ~ a | d ~ 1", 2, "has no term"),
        ("y ~ d + a | z1 + a", 2, "y ~ a | d ~ z1"),
    ],
)
def test_what_is_not_identified_is_named(regress, formula, status, said):
    assert said in regress.refused(write("d.csv", instrumented()), formula, status=status)


def test_an_instrument_that_moves_nothing(regress):
    frame = pd.DataFrame({"z": [1, 1, -1, -1] * 5, "d": [1, -1, 1, -1] * 5, "y": range(20)})
    assert "(z) do not move d" in regress.refused(write("d.csv", frame), "y ~ 1 | d ~ z")


@pytest.mark.parametrize("errors", ["classical", "hc1", "cluster"])
def test_the_conditional_f_is_sanderson_and_windmeijers(regress, errors):
    frame = instrumented()
    options = ["--cluster", "firm"] if errors == "cluster" else ["--se", errors]
    fit = regress.json(write("d.csv", frame), "y ~ a | d + e ~ z1 + z2 + c", *options)
    exogenous = sm.add_constant(frame[["a"]]).to_numpy()
    instruments = np.c_[exogenous, frame[["z1", "z2", "c"]]]
    clusters = frame.firm.to_numpy()
    for row, (term, other) in zip(fit["first_stage"], ["de", "ed"], strict=True):
        predictors = np.c_[exogenous, frame[other]]
        residuals = dense(frame[term].to_numpy(), predictors, instruments, "classical", None)[2]
        stage = dense(residuals, instruments, instruments, errors, clusters)
        statistic = wald_of_last(3, *stage)[0] * 3 / 2
        close(row["conditional_f"], statistic)
        close(row["conditional_p_value"], stats.f.sf(statistic, 2, stage[3]), 1e-7)


def test_instruments_that_move_two_terms_alike_are_weak(regress):
    frame = instrumented().assign(e=lambda f: f.d + f.c)
    fit = regress.json(write("d.csv", frame), "y ~ 1 | d + e ~ z1 + z2")
    assert min(column(fit, "f_statistic", "first_stage")) > 20
    assert codes(fit) == ["weak-instruments"] * 2
