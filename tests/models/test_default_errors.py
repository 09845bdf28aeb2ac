"""The default standard errors of each family, against statsmodels and by simulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit
from support import close, codes, column, write

import regcli

SLOPE = 0.5


def counts(rng, rows=300):
    x = rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(2 + SLOPE * x) * rng.gamma(2, 0.5, rows))})


def survey(rng, rows=300):
    x = rng.normal(size=rows)
    y = rng.binomial(1, expit(SLOPE * x))
    return pd.DataFrame({"x": x, "y": y, "w": rng.uniform(200, 2000, rows)})


def shares(rng, rows=300, concentration=4):
    """Beta-binomial: the smaller the concentration, the more overdispersed they are."""
    x = rng.normal(size=rows)
    mean = expit(SLOPE * x)
    probability = rng.beta(concentration * mean, concentration * (1 - mean))
    trials = rng.integers(30, 50, rows)
    return pd.DataFrame({"x": x, "y": rng.binomial(trials, probability) / trials, "w": trials})


def panel(rng, periods, people=200):
    person = np.repeat(np.arange(people), periods)
    x = rng.normal(size=len(person))
    probability = expit(SLOPE * x + rng.normal(size=people)[person])
    return pd.DataFrame({"x": x, "person": person, "p": probability}).assign(
        y=lambda frame: rng.binomial(1, frame.p)
    )


def binomial_fit(frame, **options):
    weights = frame.w if "w" in frame else None
    return smf.glm("y ~ x", frame, family=sm.families.Binomial(), var_weights=weights).fit(
        tol=1e-13, **options
    )


def hc1(fit):
    return fit.bse * np.sqrt(fit.nobs / fit.df_resid)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("simulate", "options"),
    [
        (counts, {"family": "poisson"}),
        (survey, {"family": "logit", "weights": "w"}),
        (shares, {"family": "logit", "weights": "w"}),
        (shares, {"family": "logit"}),
    ],
)
def test_default_intervals_cover_the_truth(rng, simulate, options):
    samples = pd.concat([simulate(rng).assign(sample=number) for number in range(400)])
    fits = regcli.fit(samples, "y ~ x", by="sample", **options)
    slopes = fits.coefficients.xs("x", level="term")
    covered = (slopes.conf_low < SLOPE) & (slopes.conf_high > SLOPE)
    assert 0.9 <= covered.mean() <= 0.98


def test_poisson_is_robust(regress, rng):
    frame = counts(rng)
    fit = regress.json(write("d.csv", frame), "y ~ x", "--family", "poisson")
    expected = smf.glm("y ~ x", frame, family=sm.families.Poisson()).fit(cov_type="HC0", tol=1e-13)
    close(column(fit, "std_error"), hc1(expected), 1e-7)
    assert (fit["covariance"], codes(fit)) == ("hc1", ["overdispersed"])


def test_a_saturated_poisson_says_how_to_get_standard_errors(regress):
    arguments = [write("d.csv", "y,arm\n25,a\n100,b\n"), "y ~ arm", "--family", "poisson"]
    fit = regress.json(*arguments)
    assert fit["coefficients"][1]["std_error"] is None
    assert "--se classical" in fit["notes"][0]["message"]
    classical = regress.json(*arguments, "--se", "classical")
    close(column(classical, "std_error"), np.sqrt([1 / 25, 1 / 25 + 1 / 100]))


@pytest.mark.parametrize(
    "scenario", ["sampling weights", "no trials", "weights that are not trials"]
)
def test_a_binomial_response_without_trials_is_robust(regress, rng, scenario):
    frame = {
        "sampling weights": survey(rng),
        "no trials": shares(rng).drop(columns="w"),
        "weights that are not trials": shares(rng).assign(w=rng.integers(1, 4, 300)),
    }[scenario]
    weights = ["--weights", "w"] if "w" in frame else []
    fit = regress.json(write("d.csv", frame), "y ~ x", "--family", "logit", *weights)
    close(column(fit, "std_error"), hc1(binomial_fit(frame, cov_type="HC0")), 1e-7)


def test_overdispersed_shares_are_scaled(regress, rng):
    frame = shares(rng).round(3)
    arguments = [write("d.csv", frame), "y ~ x", "--family", "logit", "--weights", "w"]
    unscaled = binomial_fit(frame)
    dispersion = unscaled.pearson_chi2 / unscaled.df_resid
    fit = regress.json(*arguments)
    close(column(fit, "std_error"), unscaled.bse * np.sqrt(dispersion), 1e-7)
    ratio = (unscaled.null_deviance - unscaled.deviance) / dispersion
    close(fit["likelihood_ratio_p_value"], stats.chi2.sf(ratio, 1), 1e-6)
    assert f"standard errors scaled by {np.sqrt(dispersion):.2f}" in regress.ok(*arguments)
    close(column(regress.json(*arguments, "--se", "classical"), "std_error"), unscaled.bse, 1e-7)


def test_binomial_shares_are_not_scaled(regress, rng):
    frame = shares(rng, concentration=1e9)
    fit = regress.json(write("d.csv", frame), "y ~ x", "--family", "logit", "--weights", "w")
    close(column(fit, "std_error"), binomial_fit(frame).bse, 1e-7)
    assert (fit["se_multiplier"], codes(fit)) == (1, [])


def test_integer_weights_of_a_binary_response_need_a_choice(regress, rng):
    frame = survey(rng).assign(w=rng.integers(1, 5, 300))
    arguments = [write("d.csv", frame), "y ~ x", "--family", "logit", "--weights", "w"]
    as_counts, as_sampling = regress.remedies(*arguments)
    expanded = frame.loc[frame.index.repeat(frame.w), ["x", "y"]]
    close(
        column(regress.json(*arguments, *as_counts), "std_error"), binomial_fit(expanded).bse, 1e-7
    )
    robust = hc1(binomial_fit(frame, cov_type="HC0"))
    close(column(regress.json(*arguments, *as_sampling), "std_error"), robust, 1e-7)


def test_weights_that_only_select_rows_need_no_choice(regress, rng):
    data = write("d.csv", survey(rng))
    fit = regress.json(data, "y ~ x", "--family", "logit", "--weights", "x > -1")
    assert fit["covariance"] == "classical"


@pytest.mark.parametrize("family", ["logit", "probit"])
def test_a_short_panel_is_refused(regress, rng, family):
    arguments = [write("d.csv", panel(rng, 4)), "y ~ x | person", "--family", family]
    (remedy,) = regress.remedies(*arguments)
    assert "short-panel" in codes(regress.json(*arguments, *remedy, "--save", "m.json"))
    regress.ok("check", *arguments, *remedy, "--assert", "nobs > 0")
    regress.ok("check", "d.csv", "--baseline", "m.json", "--max-drift", "1%")


def test_five_rows_for_each_level_get_only_a_warning(regress, rng):
    fit = regress.json(write("d.csv", panel(rng, 5)), "y ~ x | person", "--family", "logit")
    assert "short-panel" in codes(fit)


def test_a_panel_with_many_trials_is_not_short(regress, rng):
    frame = panel(rng, 2).assign(y=lambda frame: rng.binomial(50, frame.p) / 50, w=50)
    options = ["--family", "logit", "--weights", "w"]
    assert "short-panel" not in codes(
        regress.json(write("d.csv", frame), "y ~ x | person", *options)
    )


def test_a_model_of_version_3_keeps_its_classical_standard_errors(regress, rng):
    frame = counts(rng)
    data = write("d.csv", frame)
    regress.ok(data, "y ~ x", "--family", "poisson", "--se", "classical", "--save", "m.json")
    document = json.loads(Path("m.json").read_text("utf-8"))
    document["options"]["se"] = None
    write("m.json", json.dumps(document | {"version": 3}))
    error = smf.glm("y ~ x", frame, family=sm.families.Poisson()).fit().bse["x"]
    regress.ok("check", data, "--baseline", "m.json", "--assert", f"abs(se(x) - {error}) < 1e-8")


def test_the_only_row_of_a_level_takes_the_average_variance(regress):
    frame = counts(np.random.default_rng(0), 30).assign(alone=np.arange(30) == 0)
    fit = regress.json(write("d.csv", frame), "y ~ x + alone", "--family", "poisson")
    expected = smf.glm("y ~ x + I(1 * alone)", frame, family=sm.families.Poisson()).fit(tol=1e-13)
    squares = expected.resid_response.to_numpy() ** 2
    squares[0] = expected.mu[0] * expected.pearson_chi2 / 30
    influence = expected.model.exog @ expected.cov_params().to_numpy()
    close(column(fit, "std_error"), np.sqrt(squares @ influence**2 * 30 / 27), 1e-6)
    assert "few-rows" in codes(fit)


def test_unrounded_shares_with_population_weights_have_no_trials(regress):
    rng = np.random.default_rng(0)
    frame = survey(rng).assign(y=rng.beta(2, 2, 300), w=lambda f: f.w.round())
    arguments = [write("d.csv", frame), "y ~ x", "--family", "logit", "--weights", "w"]
    robust = regress.json(*arguments, "--se", "hc1")
    close(column(regress.json(*arguments), "std_error"), column(robust, "std_error"))


def test_frequency_weights_do_not_lengthen_a_panel_of_pairs(regress):
    data = write("d.csv", panel(np.random.default_rng(0), 2).assign(w=10))
    options = ["--family", "logit", "--weights", "w", "--se", "classical"]
    assert "badly biased" in regress.refused(data, "y ~ x | person", *options)
