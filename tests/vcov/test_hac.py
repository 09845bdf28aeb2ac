"""The default number of lags of Newey–West standard errors, 4 (n / 100)^(2/9) rounded down."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.sandwich_covariance import cov_hac
from support import close, column, synthetic, write


# The rule reaches L lags at n = 100 (L / 4)^(9/2). These sizes lie on both sides of such steps.
@pytest.mark.parametrize(
    ("n_rows", "lags"),
    [(27, 2), (28, 3), (99, 3), (100, 4), (272, 4), (273, 5), (1240, 6), (1241, 7)],
)
def test_the_default_lags_are_those_of_statsmodels(regress, n_rows, lags):
    frame = synthetic(rows=n_rows)
    fit = regress.json(write("d.csv", frame), "y ~ a", "--se", "hac")
    covariance = cov_hac(smf.ols("y ~ a", frame).fit())
    assert fit["lags"] == lags
    close(column(fit, "std_error"), np.sqrt(np.diag(covariance)))


def test_each_group_has_default_lags_for_its_size(regress):
    frame = synthetic(rows=300).assign(group=["long"] * 273 + ["short"] * 27)
    report = regress.json(write("d.csv", frame), "y ~ a", "--se", "hac", "--by", "group")
    assert [fit["lags"] for fit in report["models"]] == [5, 2]


def test_the_default_lags_of_a_panel_follow_its_longest_series(regress):
    """The shortest series would give 2 lags, and all 280 rows would give 5."""
    lengths = [20, 100, 80, 80]
    frame = synthetic(rows=280).assign(unit=np.repeat(list("pqrs"), lengths))
    frame["t"] = frame.groupby("unit").cumcount()
    options = ["--se", "hac", "--time", "t", "--panel", "unit"]
    assert regress.json(write("d.csv", frame), "y ~ a", *options)["lags"] == 4


def with_many_levels(n_rows):
    rng = np.random.default_rng(1)
    levels = {name: rng.permutation(n_rows) % size for name, size in [("p", 70), ("q", 66)]}
    return synthetic(rows=n_rows).assign(**levels)


def assert_standard_errors_like(fit, expected, covariance):
    """Compare standard errors without their names, which statsmodels writes differently."""
    by_estimate = np.argsort(column(fit, "estimate"))
    expected_errors = np.sqrt(np.diag(covariance))[np.argsort(expected.params.to_numpy())]
    close(column(fit, "std_error")[by_estimate], expected_errors, 1e-8)


@pytest.mark.parametrize("formula", ["y ~ a + g + C(p)", "y ~ C(p) + C(q):a"])
def test_factors_with_many_levels_across_files(regress, formula):
    frame = with_many_levels(1500)
    parts = [frame[:700], frame[700:702], frame[702:]]
    paths = [write(f"{number}.csv", part) for number, part in enumerate(parts)]
    fit = regress.json(*paths, formula, "--se", "hac", "--lags", "5")
    expected = smf.ols(formula, frame).fit()
    assert_standard_errors_like(fit, expected, cov_hac(expected, 5))


def test_a_factor_with_many_levels_in_groups_with_different_lags(regress):
    frame = with_many_levels(2000).assign(group=["long"] * 1300 + ["short"] * 700)
    report = regress.json(write("d.csv", frame), "y ~ a + C(p)", "--se", "hac", "--by", "group")
    for fit, (_, rows) in zip(report["models"], frame.groupby("group"), strict=True):
        expected = smf.ols("y ~ a + C(p)", rows).fit()
        assert_standard_errors_like(fit, expected, cov_hac(expected))


def test_a_factor_with_many_levels_in_a_panel_with_missing_periods(regress):
    unit, time = np.divmod(np.arange(1000), 250)
    frame = with_many_levels(1000).assign(unit=unit, t=time).sample(800, random_state=0)
    options = ["--se", "hac", "--lags", "3", "--time", "t", "--panel", "unit"]
    fit = regress.json(write("d.csv", frame), "y ~ a + C(p)", *options)

    expected = smf.ols("y ~ a + C(p)", frame).fit()
    scores = expected.model.exog * expected.resid.to_numpy()[:, None]
    position = (1000 * frame.unit + frame.t).to_numpy()
    weights = np.maximum(1 - np.abs(position[:, None] - position) / 4, 0)
    bread = expected.normalized_cov_params.to_numpy()
    covariance = bread @ scores.T @ weights @ scores @ bread * 800 / expected.df_resid
    assert_standard_errors_like(fit, expected, covariance)
