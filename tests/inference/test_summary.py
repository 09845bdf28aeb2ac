import numpy as np
import statsmodels.formula.api as smf
from scipy import stats
from support import close, codes, column, synthetic, write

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
    monkeypatch.setattr("regcli.linalg.estimates._WIDEST_DECOMPOSED", 5)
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


def test_standardised_coefficients(regress):
    frame = synthetic()[["y", "a", "b"]]
    fit = regress.json(write("d.csv", frame), "y ~ a + b", "--standardize")
    theirs = smf.ols("y ~ a + b", frame.apply(stats.zscore)).fit().params
    close(column(fit, "standardized"), [np.nan, theirs.a, theirs.b])
