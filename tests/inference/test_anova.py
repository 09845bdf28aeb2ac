import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import close, column, synthetic, write


def our_name(name):
    name = name.replace("[T.", "[").replace("np.", "").replace("I(c ** 2)", "c^2")
    return frozenset(name.replace("C(year)", "year").split(":"))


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
