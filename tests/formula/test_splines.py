"""Natural splines, compared with R and with the truncated power basis at NumPy's quantiles."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, column, same, synthetic, write


def fit_reference_spline(frame, df):
    """Fit y to a natural spline in a, and return the fitted function.

    The basis is from Hastie, Tibshirani and Friedman (2009), equations 5.4 and 5.5.
    """
    knots = np.quantile(frame.a, np.linspace(0, 1, df + 1))

    def basis(x):
        cubes = np.maximum(np.asarray(x)[:, None] - knots, 0) ** 3
        d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.c_[np.ones(len(x)), x, d[:, :-1] - d[:, -1:]]

    estimates = np.linalg.lstsq(basis(frame.a), frame.y, rcond=None)[0]
    return lambda x: basis(x) @ estimates


@given(st.integers(0, 1000), st.integers(1, 7))
def test_means_slopes_and_saved_predictions_match_the_reference(regress, seed, df):
    frame = synthetic(seed, rows=90)
    spline = fit_reference_spline(frame.query("b > 2"), df)
    points = np.array([-20, 8.5, 11, 40])  # the first and last are beyond the boundary knots
    model = [write("d.csv", frame), f"y ~ ns(a, {df})", "--where", "b > 2", "--save", "m.json"]
    scenarios = [f"--at=a={point}" for point in points]

    fit = regress.json(*model, "--slopes", "a", *scenarios)
    close(column(fit, "estimate", "means"), spline(points), 1e-7, 1e-8)
    slopes = (spline(points + 1e-4) - spline(points - 1e-4)) / 2e-4
    close(column(fit, "estimate", "slopes"), slopes, 1e-5, 1e-6)

    predicted = regress.json("predict", "m.json", write("new.csv", pd.DataFrame({"a": points})))
    close(column(predicted, "fitted", "predictions"), spline(points), 1e-7, 1e-8)


@given(
    st.lists(st.floats(-1e9, 1e9, width=32), min_size=12, max_size=40, unique=True),
    st.integers(1, 5),
    st.sampled_from([200, 10**6]),
)
def test_knots_are_exact_quantiles(regress, values, df, block_size):
    data = write("d.csv", pd.DataFrame({"x": values, "y": np.arange(len(values)) % 5}))
    options = ["--block-size", block_size, "--as", "x=number", "--save", "m"]
    regress.ok(data, f"y ~ ns(x, {df})", *options)
    (constants,) = json.loads(Path("m").read_text())["fits"][0]["constants"].values()
    expected = np.quantile(values, np.linspace(0, 1, df + 1))
    close(constants["knots"], expected, 1e-14, 1e-14 * np.ptp(values))


@pytest.mark.parametrize(
    ("term", "expected"),
    [  # from R's splines::ns; in the second, interior knots coincide with both boundary knots
        ("ns(a, 2)", [-1.28111300370, 13.35299572413, 3.52909954879]),
        (
            "ns(k, df=4)",
            [4.9146863991, -2.81178156781, 2.24428400365, 2.74797901798, -2.25079157997],
        ),
    ],
)
def test_the_coefficients_match_r(regress, term, expected):
    frame = synthetic()
    frame["k"] = frame.firm.clip(7, 14)
    close(column(regress.json(write("d.csv", frame), f"y ~ {term}"), "estimate"), expected)


def test_each_group_has_its_own_knots(regress):
    frame = synthetic()
    formula = "y ~ ns(log(b), 3)*h"
    by_group = regress.json(write("d.csv", frame), formula, "--by", "g", "--block-size", 900)
    for model, (_, rows) in zip(by_group["models"], frame.groupby("g"), strict=True):
        alone = regress.json(write("group.csv", rows), formula)
        same(model["coefficients"], alone["coefficients"])


@pytest.mark.parametrize("term", ["ns(a)", "ns(a, 0)", "ns(a, 2.5)", "ns(a, 101)"])
def test_invalid_degrees_of_freedom_are_refused(regress, term):
    assert "ns(x, 4)" in regress.refused(write("d.csv", synthetic()), f"y ~ {term}", status=2)


def test_a_spline_of_a_constant_is_refused(regress):
    assert "distinct values" in regress.refused(write("d.csv", synthetic()), "y ~ ns(0*a, 3)")


def test_a_spline_of_undefined_values_is_refused(regress):
    assert "log(c)" in regress.refused(write("d.csv", synthetic()), "y ~ ns(log(c), 3)")
