"""The functions that a formula can apply to each row, and their derivatives."""

import numpy as np
import pytest
from support import close, column, synthetic, write


@pytest.mark.parametrize(
    ("term", "function", "derivative"),
    [
        ("log2(a)", lambda d: np.log2(d.a), lambda d: np.log2(np.e) / d.a),
        ("log10(a)", lambda d: np.log10(d.a), lambda d: np.log10(np.e) / d.a),
        ("log1p(a)", lambda d: np.log(1 + d.a), lambda d: 1 / (1 + d.a)),
        ("sqrt(a)", lambda d: d.a**0.5, lambda d: d.a**-0.5 / 2),
        ("sin(a)", lambda d: np.sin(d.a), lambda d: np.cos(d.a)),
        ("cos(a)", lambda d: np.cos(d.a), lambda d: -np.sin(d.a)),
        ("asinh(a)", lambda d: np.log(d.a + np.sqrt(d.a**2 + 1)), lambda d: (d.a**2 + 1) ** -0.5),
        ("pmax(a - 9, 0)", lambda d: (d.a - 9).clip(0), lambda d: d.a > 9),
        (
            "pmin(8, 3*b, a)",
            lambda d: d.a.clip(None, 3 * d.b).clip(None, 8),
            lambda d: (d.a <= 3 * d.b) & (d.a <= 8),
        ),
        ("I(a*floor(a/4))", lambda d: d.a * (d.a // 4), lambda d: d.a // 4),
        ("I(a*round(c))", lambda d: d.a * d.c.map(round), lambda d: d.c.map(round)),
    ],
)
def test_a_function_has_the_right_values_and_derivative(regress, term, function, derivative):
    frame = synthetic()
    fit = regress.json(write("d.csv", frame), f"y ~ {term}", "--slopes", "a")
    slope, intercept = np.polyfit(function(frame), frame.y, 1)
    close(column(fit, "estimate"), [intercept, slope])
    close(column(fit, "estimate", "slopes"), [slope * derivative(frame).mean()])


@pytest.mark.parametrize(
    ("arguments", "expected"),  # from R 4
    [
        ("2.5", 2),
        ("-3.5", -4),
        ("0.15, 1", 0.1),
        ("0.45, 1", 0.4),
        ("2.675, 2", 2.67),
        ("1250, -2", 1200),
    ],
)
def test_round_matches_r(regress, arguments, expected):
    data = write("d.csv", synthetic())
    assert float(regress.ok(data, "y ~ a", "--get", f"round({arguments})")) == expected


@pytest.mark.parametrize(
    "term", ["pmin(a)", "round(a, 1, 2)", "pmax(a, b, na.rm=TRUE)", "floor(a, 1)"]
)
def test_wrong_arguments_are_refused(regress, term):
    assert "takes" in regress.refused(write("d.csv", synthetic()), f"y ~ {term}", status=2)


def test_a_step_function_has_no_marginal_effect(regress):
    data = write("d.csv", synthetic())
    assert "steps" in regress.refused(data, "y ~ floor(a)", "--slopes", "a", status=2)
