import io

import pandas as pd
import pytest
import statsmodels.formula.api as smf
from support import close, synthetic, write

ERRORS = {
    (): {},
    **{("--se", kind): {"cov_type": kind.upper()} for kind in ("hc0", "hc1", "hc2", "hc3")},
    ("--se", "hac", "--lags", "5"): {
        "cov_type": "HAC",
        "cov_kwds": {"maxlags": 5, "use_correction": True},
    },
    ("--cluster", "firm"): {"cov_type": "cluster"},
}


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


def test_a_test_inside_an_interaction_says_where_it_holds(regress):
    data, tests = write("d.csv", synthetic()), ["h", "h, g:h", "g:h", "a"]
    flags = [word for test in tests for word in ("--test", test)]
    fit = regress.json(data, "y ~ g*h + a*log(b)", *flags)
    assert [row["when"] for row in fit["tests"]] == ["g is east", None, None, "b is 1"]
    assert "holds only when g is east" in regress.ok(data, "y ~ g*h", "--test", "h")
    text = regress.ok(data, "y ~ a", "y ~ a + b", "--test", "b", "--format", "csv")
    (row,) = pd.read_csv(io.StringIO(text)).itertuples()
    close([row.model, row.p_value], [2, smf.ols("y ~ a + b", synthetic()).fit().pvalues.b])
