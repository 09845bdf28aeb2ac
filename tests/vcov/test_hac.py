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
