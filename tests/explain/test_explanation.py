"""The explanation of each kind of term, on data built so that the coefficients are known."""

import numpy as np
import pandas as pd
import pytest
from support import outcomes, write

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(1, 9, (2, 400))
B = RNG.random(400) < 0.5
FRAME = pd.DataFrame(
    {"x": X, "z": Z, "g": np.where(B, "b", "a"), "d": B * 1, "h": np.where(Z > 5, "q", "p")}
)
NOISE = RNG.normal(size=400)
NOISE -= np.polyval(np.polyfit(X, NOISE, 3), X)  # no trend or curvature, even by chance


def explanation(regress, formula, y, noise=1e-7):
    record = regress.json(write("d.csv", FRAME.assign(y=y + noise * NOISE)), formula, "--explain")
    return " ".join(record["explanation"])


@pytest.mark.parametrize(
    ("formula", "y", "phrases"),
    [
        (
            "y ~ x",
            3 + 2 * X,
            [
                "One unit more of x goes with y higher by 2 ",
                "when x is 0. That lies outside the data",
            ],
        ),
        (
            "y ~ x + z",
            2 * X - Z,
            ["other predictors held constant, one unit more of z goes with y lower by 1 "],
        ),
        (
            "y ~ g",
            1 + 4 * B,
            ["baseline, a", "Level b goes with y higher by 4 ", "1, is the fitted y when g is a."],
        ),
        ("y ~ d", 1 + 4 * B, ["d being 1, not 0, goes with y higher by 4 "]),
        ("y ~ 0 + g", 1 + 4 * B, ["1 for a and 5 for b"]),
        ("log(y) ~ x", 1.05**X, ["goes with y higher by 5% "]),
        ("log(y) ~ g", np.where(B, 1, 4), ["Level b goes with y lower by 75% "]),
        ("log(y) ~ log(x)", X**2, ["A 1% higher x goes with y higher by 2.01% ", "when x is 1"]),
        ("y ~ log2(x)", 3 * np.log2(X), ["Twice the x goes with y higher by 3 "]),
        ("y ~ center(x)", 2 * X, ["One unit more of x", "when x is at its mean."]),
        (
            "y ~ x + x^2",
            (X - 4) ** 2,
            ["its slope changes with its value", "lowest at x = 4, inside the data"],
        ),
        ("y ~ poly(x, 2)", X**2, ["x enters as a curve"]),
        (
            "y ~ x*g",
            X * (1 + 2 * B),
            [
                "When g is a, one unit more of x",
                "For b it is 3, and differs from that for a by 2 ",
            ],
        ),
        (
            "y ~ x*z",
            X + Z + 0.5 * X * Z,
            ["Where z is 2.8: y higher by 2.4 ", "with each unit of z it changes by 0.5 "],
        ),
        ("y ~ g*h", B + (Z > 5) * (1 + 3 * B), ["The combination of b and q adds 3 "]),
        ("y ~ x + log(x)", X + np.log(X), ["when every term is 0"]),
        ("y ~ x + I(x > 5)", X + (X > 5), ["x enters in pieces"]),
        ("y ~ x | g", 2 * X + B, ["Within the same g, one unit more of x"]),
    ],
)
def test_each_kind_of_term(regress, formula, y, phrases):
    text = explanation(regress, formula, y)
    for phrase in phrases:
        assert phrase in text
    assert "do not show what causes what" in text
    assert ("held constant" in text) == (formula == "y ~ x + z")


@pytest.mark.parametrize("formula", ["y ~ x*g + x^2", "y ~ x*z*g", "y ~ x*g + x*z"])
def test_no_slope_is_read_at_the_zero_of_another_term(regress, formula):
    text = explanation(regress, formula, X * (1 + 2 * B) + X * Z + X**2)
    assert "For b it is" not in text


def test_a_dummy_in_an_interaction_has_no_units(regress):
    text = explanation(regress, "y ~ x*d", X * (1 + 2 * B))
    assert "where d is 1, not 0, it changes by 2 " in text
    assert "unit more of d" not in text


def test_a_constant_in_an_interaction_is_read_at_its_value(regress):
    data = write("d.csv", FRAME.assign(z=4, y=2 * X + 1e-7 * NOISE))
    text = " ".join(regress.json(data, "y ~ x*z", "--explain")["explanation"])
    assert "Where z is 4: y higher by 2 " in text


def test_a_large_p_value_is_not_read_as_no_effect(regress):
    text = explanation(regress, "y ~ x", 0 * X, noise=1)
    assert "not to say that it is zero" in text
    assert "does not show that there is no link" in text
    assert "not to say that it is zero" not in explanation(regress, "y ~ x", 3 * X)


def test_doubtful_assumptions_are_named(regress):
    assert "--se hc3" in explanation(regress, "y ~ x", X + X**2 * NOISE)
    assert "raise no doubt" in explanation(regress, "y ~ x", X, noise=1)


@pytest.mark.parametrize("family", ["ols", "poisson"])
@pytest.mark.parametrize(
    "right",
    [
        "a * ifelse(g == 'east', 2, 5)",
        "g + a * ifelse(g == 'east', 2, 5)",
        "h * ifelse(g == 'east', 2, 5)",
        "a * ifelse(g == 'east', b, 0)",
        "a * ifelse(is.na(g), 1, b)",
        "a * C(ifelse(g == 'east', 2, 5))",
        "ifelse(g == 'east', 2, 5) + ifelse(g == 'west', 2, 5)",
    ],
)
def test_labels_inside_ifelse_are_not_explained_as_numbers(regress, right, family):
    arguments = [write("d.csv", outcomes()), f"n ~ {right}", "--family", family]
    text = " ".join(regress.ok(*arguments, "--explain", "--plot", "all").split())
    assert "In plain words" in text
    assert "unit more of g " not in text
