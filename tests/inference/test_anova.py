"""The type II analysis of variance."""

import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import close, synthetic, write


def variables_of(term):
    """Identify a term whatever the order of its variables."""
    return frozenset(term.split(":"))


def test_type_two_anova(regress):
    frame = synthetic()
    formula = "y ~ a*g + h*g + b"
    fit = regress.json(write("d.csv", frame), formula, "--anova")
    table = sm.stats.anova_lm(smf.ols(formula, frame).fit(), typ=2)
    expected = {variables_of(term): row for term, row in table.iterrows()}
    assert len(fit["anova"]) == 6
    for row in fit["anova"]:
        actual = [row["sum_sq"], row["df"], row["f_statistic"], row["p_value"]]
        close(actual, expected[variables_of(row["term"])], 1e-8)


def test_anova_gives_no_credit_to_an_aliased_term(regress):
    frame = synthetic()
    frame["k"] = 2 * frame.a
    frame["north"] = (frame.g == "north").astype(int)
    rows = regress.json(write("d.csv", frame), "y ~ a + k + g + north", "--anova")["anova"]
    assert [row["df"] for row in rows] == [0, 0, 2, 0]

    with_g = smf.ols("y ~ a + g", frame).fit()
    without_g = smf.ols("y ~ a + north", frame).fit()
    close(rows[2]["f_statistic"], with_g.compare_f_test(without_g)[0])
