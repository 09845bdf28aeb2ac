"""An unknown function leads to its nearest equivalent, which gives the intended fit."""

import shlex
import sys

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from support import assert_fits_like, close, shell, synthetic, write

import regcli
from regcli.errors import UsageError


def suggested_text(error):
    """Return the indented line that follows the offer to rewrite."""
    return error.split("write:\n")[1].splitlines()[0].strip()


def suggested_formula(regress, data, formula, *options):
    """Return the formula that an error offers, as the shell reads it when it is pasted."""
    (pasted,) = shlex.split(suggested_text(regress.refused(data, formula, *options, status=2)))
    return pasted


@pytest.mark.parametrize(
    ("term", "intended"),
    [
        ("ln(a)", lambda d: np.log(d.a)),
        ("LOG(a)", lambda d: np.log(d.a)),
        ("math.log10(a)", lambda d: np.log10(d.a)),
        ("lgo(a)", lambda d: np.log(d.a)),
        ("sqr(a)", lambda d: np.sqrt(d.a)),
        ("square(-c)", lambda d: np.square(d.c)),
        ("cube(a)", lambda d: d.a**3),
        ("POWER(a + 1, 1/2)", lambda d: np.sqrt(d.a + 1)),
        ("pow(a^2, 0.25)", lambda d: np.sqrt(d.a)),
        ("inv(a*b)", lambda d: 1 / (d.a * d.b)),
        ("expm1(c)", lambda d: np.expm1(d.c)),
        ("logit(b/6)", lambda d: special.logit(d.b / 6)),
        ("plogis(c + 1)", lambda d: special.expit(d.c + 1)),
        ("arcsinh(c)", lambda d: np.arcsinh(d.c)),
        ("ceil(a - b)", lambda d: np.ceil(d.a - d.b)),
        ("INT(c)", lambda d: np.floor(d.c)),
        ("np.around(a, 1)", lambda d: d.a.round(1)),
        ("fabs(c + 2)", lambda d: np.abs(d.c + 2)),
        ("MOD(year + 1, 4)", lambda d: (d.year + 1) % 4),
        ("max(a, 9)", lambda d: d.a.clip(9)),
        ("LEAST(a, 9, 3*b)", lambda d: d.a.clip(None, 9).clip(None, 3 * d.b)),
        ("np.clip(a, 8, 12)", lambda d: d.a.clip(8, 12)),
        ("if_else(g == 'east', a, 0)", lambda d: d.a.where(d.g == "east", 0)),
        ("np.where(a > 9, ln(a), b)", lambda d: np.log(d.a).where(d.a > 9, d.b)),
        ("between(a, 8, 12)", lambda d: d.a.between(8, 12)),
        ("isnull(m)", lambda d: d.m.isna()),
        ("pd.notna(m)", lambda d: d.m.notna()),
        ("ISNULL(m, b)", lambda d: d.m.fillna(d.b)),
        ("coalesce(m, 0)", lambda d: d.m.fillna(0)),
        ("float(a)", lambda d: d.a),
        ("float(a > 9)", lambda d: d.a > 9),
        ("centre(a)", lambda d: d.a - d.a.mean()),
        ("standardise(a)", lambda d: stats.zscore(d.a, ddof=1)),
        ("quarter(day)", lambda d: d.day.dt.quarter),
        ("dayofweek(day)", lambda d: d.day.dt.isocalendar().day),
    ],
)
def test_the_suggested_formula_fits_what_was_meant(regress, term, intended):
    frame = synthetic()
    frame["m"] = frame.a.where(frame.h == "yes")
    frame["day"] = np.datetime64("2020-01-01") + 3 * np.arange(len(frame))
    data = write("d.csv", frame)
    fit = regress.json(data, suggested_formula(regress, data, f"y ~ {term}"))
    assert_fits_like(fit, "y ~ x", frame.assign(x=intended(frame).astype(float)))


@pytest.mark.parametrize(
    ("term", "periods"),
    [("shift(a)", 1), ("shift(a, periods=2)", 2), ("lead(a)", -1), ("lead(a, 3)", -3)],
)
def test_a_shift_becomes_a_lag(regress, term, periods):
    frame = synthetic()
    data = write("d.csv", frame)
    assert "--time" in regress.refused(data, f"y ~ {term}", status=2)
    fit = regress.json(data, suggested_formula(regress, data, f"y ~ {term}"), "--time", "line")
    assert_fits_like(fit, "y ~ x", frame.assign(x=frame.a.shift(periods)))


@pytest.mark.parametrize(
    ("term", "df"), [("s(a)", 4), ("spline(a, df=5)", 5), ("cr(a, 3)", 3), ("rcs(a, 4)", 3)]
)
def test_a_spline_becomes_a_natural_spline(regress, term, df):
    frame = synthetic()
    data = write("d.csv", frame)
    fit = regress.json(data, suggested_formula(regress, data, f"y ~ {term}"))
    knots = np.quantile(frame.a, np.linspace(0, 1, df + 1))[1:-1].tolist()
    close(fit["r_squared"], smf.ols(f"y ~ cr(a, knots={knots}) - 1", frame).fit().rsquared)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("ln(b) ~ ln(a)*g + pow(c,2) | firm", "log(b) ~ log(a)*g + I(c^2) | firm"),
        ("y ~ c(year) + exp(zscore(a))", "y ~ C(year) + exp(scale(a))"),
        ("y ~ ln(a) + lag(ln(b), 2)", "y ~ log(a) + lag(log(b), 2)"),
        ("y ~ ploy(a, 2, raw=TRUE)", "y ~ poly(a, 2, raw=TRUE)"),
        ("y ~ 1 | ln(a) ~ ln(`b`)", "y ~ 1 | log(a) ~ log(`b`)"),
    ],
)
def test_every_call_is_rewritten_and_the_rest_is_kept(regress, formula, expected):
    assert suggested_formula(regress, write("d.csv", synthetic()), formula) == expected


def test_a_condition_is_rewritten(regress):
    frame = synthetic()
    data = write("d.csv", frame)
    error = regress.refused(data, "y ~ a", "--where", "ln(b) > 1", status=2)
    fit = regress.json(data, "y ~ a", "--where", suggested_text(error))
    assert_fits_like(fit, "y ~ a", frame[np.log(frame.b) > 1])


def test_a_function_of_formulas_is_not_offered_in_a_condition(regress):
    data = write("d.csv", synthetic())
    assert "scale" not in regress.refused(data, "y ~ a", "--where", "zscore(b) > 1", status=2)
    error = regress.refused(data, "y ~ a", "--where", "scale(b) > 1", status=2)
    assert "only in a formula" in error


@pytest.mark.parametrize("term", ["foo(a)", "acosh(a)", "sinh(a)", "day(a)", "Weight(kg)"])
def test_without_an_equivalent_the_functions_are_listed(regress, term):
    error = regress.refused(write("d.csv", synthetic()), f"y ~ {term}", status=2)
    assert "Did you mean" not in error
    assert all(name in error for name in ("log1p", "poly", "weekday"))


@pytest.mark.parametrize(
    "term",
    ["cr(a, b)", "cr(a, 5, degree=2)", "cr(a, knots=c(8, 9))", "LOG(a, 2)", "pow()"],
)
def test_arguments_that_cannot_be_translated_get_only_an_example(regress, term):
    error = regress.refused(write("d.csv", synthetic()), f"y ~ {term}", status=2)
    assert "Did you mean" not in error
    assert f"no function named {term.partition('(')[0]}()" in error
    assert "The nearest equivalent" in error


@pytest.mark.parametrize("function", ["logit", "ln"])
def test_deeply_nested_calls_still_give_a_usage_error(regress, function):
    formula = "y ~ " + f"{function}(" * 100 + "a" + ")" * 100
    assert "no function named" in regress.refused(write("d.csv", synthetic()), formula, status=2)


def test_python_gets_a_string_literal():
    with pytest.raises(UsageError) as caught:
        regcli.fit(synthetic(), "y ~ iif(g == 'east', 1, 0)")
    assert suggested_text(str(caught.value)) == repr("y ~ ifelse(g == 'east', 1, 0)")


def test_a_valid_formula_does_not_import_the_table():
    data = write("d.csv", synthetic())
    run = shell(f"{sys.executable} -X importtime -m regcli {data} 'y ~ log(a)'")
    assert "regcli.formula.terms" in run.stderr
    assert "unknown_functions" not in run.stderr
