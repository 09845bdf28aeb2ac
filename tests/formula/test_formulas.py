"""The formula language. Expected columns are those of R 4's model.matrix, in our spelling."""

import contextlib

import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support import close, column, synthetic, terms, write

from regcli.errors import UsageError
from regcli.formula.parser import parse_expression, parse_formula
from regcli.formula.syntax import clean_name, quote_name
from regcli.formula.terms import expand

G = ["g[north]", "g[south]", "g[west]"]
ALL_G = ["g[east]", *G]


@pytest.fixture
def data():
    return write("d.csv", synthetic())


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a:b + c", ["Intercept", "c", "a:b"]),
        ("b + a + a:b", ["Intercept", "b", "a", "b:a"]),
        ("(a + b + c)^2", ["Intercept", "a", "b", "c", "a:b", "a:c", "b:c"]),
        ("a*b*c - a:b:c - 1", ["a", "b", "c", "a:b", "a:c", "b:c"]),
        ("0 + g + h", [*ALL_G, "h[yes]"]),
        ("0 + a + h + g", ["a", "h[no]", "h[yes]", *G]),
        ("a + a:g", ["Intercept", "a", *(f"a:{g}" for g in G)]),
        ("a:h", ["Intercept", "a:h[no]", "a:h[yes]"]),
        ("h/a", ["Intercept", "h[yes]", "h[no]:a", "h[yes]:a"]),
        ("h/g", ["Intercept", "h[yes]", *(f"h[{h}]:{g}" for g in G for h in ("no", "yes"))]),
        ("C(g, ref='south')", ["Intercept", "g[east]", "g[north]", "g[west]"]),
        ("a + a^2 + a**2 + I(a^2)", ["Intercept", "a", "a^2"]),
        ("np.log(b) + I(a/b)", ["Intercept", "log(b)", "I(a/b)"]),
        ("poly(a, 2):h + 0", [f"poly(a, 2)[{p}]:h[{h}]" for h in ("no", "yes") for p in (1, 2)]),
        ("C(a > 10)", ["Intercept", "a > 10[TRUE]"]),
        (". - g - firm - year - w", ["Intercept", "a", "b", "c", "h[yes]"]),
    ],
)
def test_terms_come_in_r_order(regress, data, right, expected):
    assert terms(regress.json(data, f"y ~ {right}")) == expected


def test_odd_names_and_column_flags(regress):
    text = (
        "Größe,class,Long.jump,a`b,1st (m)\n1,2,3,1,4\n2,1,5,7,4\n4,4,1,2,1\n3,9,2,2,0\n9,3,3,8,7\n"
    )
    by_formula = regress.json("Größe ~ class + Q('a`b') + `1st (m)` - 1", stdin=text)
    flags = ["-y", "Größe", "-x", "class", "-x", "a`b", "-x", "1st (m)", "--no-intercept"]
    assert regress.json(*flags, stdin=text)["coefficients"] == by_formula["coefficients"]
    assert terms(by_formula) == ["class", "a`b", "1st (m)"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ a +", "found the end"),
        ("y ~ (a", "expected )"),
        ("y ~ a c d", "backticks"),
        ("y ~ a/2", "I(x / 2)"),
        ("y ~ (a - 1)^2", "I("),
        ("y ~ __import__('os')", "not a function"),
        ("y ~ y + a", "is the response"),
        ("y ~ a + a*a", "x^2"),
        ("y ~ a +  + b", "single quotes"),
        ("y ~ I(year == 2010 | 2011)", "not a condition"),
        ("y ~ i.year", "C(year)"),
        ("y ~ 0", "no terms"),
        ("y ~ poly(a)", "degree"),
        ("y ~ C(g, ref='nrth')", "'north'"),
        ("y ~ . - yaer", "'year'"),
        ("y ~ a | log(b)", "fixed effect"),
        ("y ~ " + "(" * 101 + "a" + ")" * 101, "100 levels"),
        ("y ~ " + "-" * 5000 + "a", "100 levels"),
        ("y ~ " + "a + " * 25_000 + "a", "100,000 characters"),
        ("y ~ " + "*".join(f"v{n}" for n in range(40)), "5,000"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_formula_is_a_usage_error(regress, data, formula, words):
    assert words in regress.refused(data, formula, status=2)


def test_the_caret_stands_under_the_fault(regress, data):
    *_, shown, carets, _ = regress.refused(data, "y ~ a + yaer + b", status=2).splitlines()
    assert shown[carets.index("^") : len(carets)] == "yaer"


def test_a_formula_may_reach_the_limits(regress, data):
    assert terms(regress.json(data, "y ~ " + "(" * 100 + "a" + ")" * 100)) == ["Intercept", "a"]
    assert len(expand(parse_formula("y ~ " + "+".join(f"v{n}" for n in range(4999)))).terms) == 4999


PIECES = [*"~+-*/^:|&!<>=(),.`'\"[]01 ", "a", "b", "2", "1e9", "I(", "C(", "poly(", "ref=", "not"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.text(max_size=12))
def test_any_text_is_a_formula_or_a_usage_error(text):
    with contextlib.suppress(UsageError):
        assert expand(parse_formula("y~" + text), ["a", "b"]).response.label == "y"


@given(st.text(min_size=1, max_size=10).map(clean_name).filter(bool))
def test_any_name_can_be_quoted(name):
    node = parse_expression(quote_name(name))
    assert (node.kind, node.value) == ("name", name)


@pytest.mark.parametrize(
    ("mixed", "plain"),
    [
        ("y ~ a + b - A", "y ~ b"),
        ("y ~ a*g - A:G", "y ~ a + g"),
        ("y ~ log(b) + a - log(B)", "y ~ a"),
        ("y ~ a + A", "y ~ a"),
        ("y ~ a + lag(a) + b - lag(A)", "y ~ a + b"),
    ],
)
def test_spellings_of_one_column_are_one_variable(regress, mixed, plain):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), mixed, "--time", "line", "--save", "m.json")
    want = smf.ols(plain, frame).fit()
    close(sorted(column(fit, "estimate")), sorted(want.params))
    predicted = regress.json("predict", "m.json", "d.csv")
    close(column(predicted, "fitted", "predictions"), want.fittedvalues)


def test_a_slope_includes_the_terms_with_another_spelling(regress):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), "y ~ a + A^2", "--slopes", "a")
    _, linear, square = smf.ols("y ~ a + I(a**2)", frame).fit().params
    close(column(fit, "estimate", "slopes"), linear + 2 * square * frame.a.mean())


def test_the_response_is_no_predictor_in_another_spelling(regress):
    assert "is the response" in regress.refused(write("d.csv", synthetic()), "y ~ Y", status=2)


def test_columns_that_differ_only_in_case_stay_apart(regress):
    data = write("d.csv", synthetic().rename(columns={"b": "A"}))
    assert terms(regress.json(data, "y ~ a + c - A")) == ["Intercept", "a", "c"]


def test_a_column_leaves_the_dot_however_an_option_spells_it(regress):
    data = write("d.csv", synthetic()[["y", "a", "b"]])
    assert terms(regress.json(data, "y ~ . - a", "--where", "A > 0")) == ["Intercept", "b"]
