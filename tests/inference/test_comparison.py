import numpy as np
import statsmodels.formula.api as smf
from support import close, codes, column, outcomes, same, synthetic, write


def with_gaps(frame, seed):
    rng, frame = np.random.default_rng(seed), frame.astype({"firm": float, "g": object})
    for name in ("y", "a", "g", "firm", "w"):
        frame.loc[rng.choice(len(frame), 3), name] = np.nan
    frame.loc[rng.choice(len(frame), 4), "w"] = 0
    return frame


def test_formulas_on_common_rows_are_compared(regress):
    frame = with_gaps(synthetic(), 0)
    formulas = ["y ~ b", "y ~ poly(b, 2) + a", "y ~ c"]
    report = regress.json(write("d.csv", frame), *formulas, "--rows", "common")
    used = frame.dropna(subset=["y", "a"])
    small, large = (smf.ols(formula, used).fit() for formula in ("y ~ b", "y ~ b + I(b**2) + a"))
    close(column(report["models"][0], "estimate"), small.params)
    assert "common-rows" in codes(report["models"][0])
    (comparison,) = report["comparisons"]
    close(
        [comparison[name] for name in ("f_statistic", "p_value", "df")], large.compare_f_test(small)
    )
    robust = regress.json("d.csv", "y ~ b + a + c", "y ~ b", "--se", "hc1", "--rows", "common")
    (robust,) = robust["comparisons"]
    want = smf.ols("y ~ b + a + c", used).fit(cov_type="HC1").f_test("a, c").fvalue
    close([robust["f_statistic"], robust["larger"]], [want, 1])


def test_each_formula_uses_the_rows_that_it_would_use_alone(regress):
    frame = synthetic().assign(b=lambda f: f.b.where(f.h == "no"), c=lambda f: f.c.where(f.w > 1))
    formulas = ["y ~ a", "b ~ a", "y ~ a + c"]
    models = regress.json(write("d.csv", frame), *formulas)["models"]
    for fit, formula in zip(models, formulas, strict=True):
        close(column(fit, "estimate"), smf.ols(formula, frame).fit().params)
    table = " ".join(regress.ok("d.csv", *formulas, "--format", "markdown").split())
    assert "Each column uses all the rows that it can" in table
    assert "| AIC" not in table


def test_each_family_uses_its_own_rows(regress):
    frame = outcomes().assign(yes=lambda f: f.yes.mask(f.firm == 0, 0))
    families = ["--family", "ols", "--family", "logit"]
    models = regress.json(write("d.csv", frame), "yes ~ a | firm", *families)["models"]
    varies = frame.groupby("firm").yes.transform("nunique") > 1
    assert [fit["nobs"] for fit in models] == [len(frame), varies.sum()]


def test_each_kind_of_standard_error_uses_its_own_rows(regress):
    frame = synthetic().assign(firm=lambda f: f.firm.mask(f.index < 7))
    errors = ["--se", "hc1", "--se", "cluster", "--cluster", "firm"]
    models = regress.json(write("d.csv", frame), "y ~ a", *errors)["models"]
    assert [fit["nobs"] for fit in models] == [240, 233]


def test_a_neighbour_with_lags_does_not_change_the_period(regress):
    data = write("d.csv", synthetic().assign(t=np.arange(240)))
    options = ["--time", "t", "--where", "t %% 3 == 0", "--se", "hac", "--lags", "2"]
    alone = regress.json(data, "y ~ a", *options)
    beside, _ = regress.json(data, "y ~ a", "c ~ lag(a)", *options)["models"]
    same(beside, alone)


def test_the_hint_for_different_rows_gives_the_comparison(regress):
    frame = synthetic().assign(b=lambda f: f.b.mask(f.index < 10))
    arguments = [write("d.csv", frame), "y ~ a", "y ~ a + b"]
    report = regress.json(*arguments)
    assert "comparisons" not in report
    hint = report["models"][1]["notes"][-1]["message"].rpartition("add ")[2].rstrip(".")
    (comparison,) = regress.json(*arguments, *hint.split())["comparisons"]
    small, large = (smf.ols(formula, frame[10:]).fit() for formula in arguments[1:])
    close(comparison["f_statistic"], large.compare_f_test(small)[0])


def test_equally_many_but_different_rows_are_not_compared(regress):
    frame = synthetic()
    frame["c"] = frame.a.mask(frame.index == 0)
    frame["a"] = frame.a.mask(frame.index == 1)
    assert "comparisons" not in regress.json(write("d.csv", frame), "y ~ c", "y ~ a + b")


def test_models_are_compared_if_their_missing_values_are_in_the_same_rows(regress):
    frame = synthetic()
    frame.loc[:9, ["a", "b"]] = np.nan
    (comparison,) = regress.json(write("d.csv", frame), "y ~ a", "y ~ a + b")["comparisons"]
    small, large = (smf.ols(formula, frame).fit() for formula in ("y ~ a", "y ~ a + b"))
    close(comparison["f_statistic"], large.compare_f_test(small)[0])


def test_only_the_groups_with_the_same_rows_are_compared(regress):
    frame = synthetic().assign(b=lambda f: f.b.mask((f.h == "no") & (f.index < 20)))
    report = regress.json(write("d.csv", frame), "y ~ a", "y ~ a + b", "--by", "h")
    assert [row["group"] for row in report["comparisons"]] == [{"h": "yes"}]


def test_common_rows_are_not_offered_where_no_test_would_follow(regress):
    frame = synthetic()
    frame.loc[:5, "b"] = np.nan
    shown = regress(write("d.csv", frame), "y ~ a", "y ~ a + b | firm", "--cluster", "firm")
    assert shown.status == 0
    assert "--rows common" not in shown.out + shown.err
