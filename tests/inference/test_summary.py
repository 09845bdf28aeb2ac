"""The summary statistics, and standardised coefficients."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from support import close, codes, column, outcomes, synthetic, write


@pytest.mark.parametrize(
    ("formula", "is_uncentred"), [("y ~ 0 + a + b", True), ("y ~ 0 + a + g", False)]
)
def test_no_intercept_is_uncentred_unless_the_terms_span_one(regress, formula, is_uncentred):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), formula)
    expected = smf.ols(formula, frame).fit()
    close(fit["r_squared"], expected.rsquared)
    close(fit["adj_r_squared"], expected.rsquared_adj)
    close(fit["f_statistic"], expected.fvalue)
    close(fit["df_model"], expected.df_model)
    assert ("uncentred" in codes(fit)) == is_uncentred


def test_the_robust_f_test_leaves_out_a_constant_that_the_terms_span(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ 0 + a + g", "--se", "hc1")
    close(fit["f_statistic"], smf.ols("y ~ a + g", frame).fit(cov_type="HC1").fvalue)


def test_the_condition_number_of_wide_designs(regress, monkeypatch):
    monkeypatch.setattr("regcli.linalg.estimates._WIDEST_DECOMPOSED", 5)
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ a + C(firm)")
    close(fit["condition_number"], smf.ols("y ~ a + C(firm)", frame).fit().condition_number)


def test_a_simple_regression_has_means_and_a_correlation(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ log(b)")
    variables = np.array([frame.y, np.log(frame.b)])
    close(column(fit, "mean", "variables"), variables.mean(axis=1))
    close(column(fit, "sd", "variables"), variables.std(axis=1, ddof=1))
    close(column(fit, "sd_population", "variables"), variables.std(axis=1))
    close(fit["correlation"], np.corrcoef(variables)[0, 1])
    close(fit["covariance_xy"], np.cov(variables, ddof=0)[0, 1])


def test_a_multiple_regression_has_means_but_no_correlation(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ a:g + b")
    close(column(fit, "mean", "variables"), frame[["y", "b", "a"]].mean())
    assert fit["correlation"] is None


def test_standardised_coefficients(regress):
    frame = synthetic()[["y", "a", "b"]]
    fit = regress.json(write("d.csv", frame), "y ~ a + b", "--standardize")
    expected = smf.ols("y ~ a + b", frame.apply(stats.zscore)).fit().params
    close(column(fit, "standardized"), [np.nan, expected.a, expected.b])


@pytest.mark.parametrize("options", [[], ["--weights", "w"]], ids=["unweighted", "weighted"])
def test_with_a_link_only_the_predictors_are_standardised(regress, options):
    frame = outcomes()
    data = write("d.csv", frame)
    fit = regress.json(data, "n ~ a + c", "--family", "poisson", "--standardize", *options)

    # With weights that average 1, the sample SD has the usual divisor n - 1.
    weights = frame.w / frame.w.mean() if options else np.ones(len(frame))
    for name in ("a", "c"):
        frame[name] /= sm.stats.DescrStatsW(frame[name], weights, ddof=1).std
    model = smf.glm("n ~ a + c", frame, family=sm.families.Poisson(), var_weights=weights)
    expected = model.fit(tol=1e-12).params
    close(column(fit, "standardized"), [np.nan, expected.a, expected.c], 1e-8)
