import numpy as np
import statsmodels.formula.api as smf
from support import close, codes, column, synthetic, write


def with_gaps(frame, seed):
    rng, frame = np.random.default_rng(seed), frame.astype({"firm": float, "g": object})
    for name in ("y", "a", "g", "firm", "w"):
        frame.loc[rng.choice(len(frame), 3), name] = np.nan
    frame.loc[rng.choice(len(frame), 4), "w"] = 0
    return frame


def test_several_formulas_share_their_rows_and_are_compared(regress):
    frame = with_gaps(synthetic(), 0)
    formulas = ["y ~ b", "y ~ poly(b, 2) + a", "y ~ c"]
    report = regress.json(write("d.csv", frame), *formulas)
    used = frame.dropna(subset=["y", "a"])
    small, large = (smf.ols(formula, used).fit() for formula in ("y ~ b", "y ~ b + I(b**2) + a"))
    close(column(report["models"][0], "estimate"), small.params)
    assert "common-rows" in codes(report["models"][0])
    (comparison,) = report["comparisons"]
    close(
        [comparison[name] for name in ("f_statistic", "p_value", "df")], large.compare_f_test(small)
    )
    robust = regress.json("d.csv", "y ~ b + a + c", "y ~ b", "--se", "hc1")["comparisons"][0]
    want = smf.ols("y ~ b + a + c", used).fit(cov_type="HC1").f_test("a, c").fvalue
    close([robust["f_statistic"], robust["larger"]], [want, 1])


def test_only_formulas_with_one_response_share_their_rows(regress):
    frame = synthetic().assign(b=lambda f: f.b.where(f.h == "no"), c=lambda f: f.c.where(f.w > 1))
    formulas = ["y ~ a", "b ~ a", "y ~ a + c"]
    models = regress.json(write("d.csv", frame), *formulas)["models"]
    rows = [frame.dropna(subset="c"), frame, frame]
    for fit, formula, used in zip(models, formulas, rows, strict=True):
        close(column(fit, "estimate"), smf.ols(formula, used).fit().params)
    table = " ".join(regress.ok("d.csv", *formulas, "--format", "markdown").split())
    assert "(1) and (3) use only the rows that both can. Each response has its own rows" in table
    assert ("| AIC" in table, "\nAIC" in regress.ok("d.csv", "y ~ a", "y ~ b")) == (False, True)
