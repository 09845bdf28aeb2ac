"""ns(), against R's figures and the truncated-power basis on NumPy's quantiles."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, column, same, synthetic, write


def curve(frame, df):
    """The fitted function. Hastie, Tibshirani and Friedman (2009), equations 5.4 and 5.5."""
    knots = np.quantile(frame.a, np.linspace(0, 1, df + 1))

    def basis(x):
        cubes = np.maximum(np.asarray(x)[:, None] - knots, 0) ** 3
        d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.c_[np.ones(len(x)), x, d[:, :-1] - d[:, -1:]]

    estimates = np.linalg.lstsq(basis(frame.a), frame.y, rcond=None)[0]
    return lambda x: basis(x) @ estimates


@given(st.integers(0, 1000), st.integers(1, 7))
def test_fits_slopes_and_saved_predictions(regress, seed, df):
    frame = synthetic(seed, rows=90)
    want, new = curve(frame.query("b > 2"), df), np.array([-20, 8.5, 11, 40])
    fit = [write("d.csv", frame), f"y ~ ns(a, {df})", "--where", "b > 2", "--save", "m.json"]
    record = regress.json(*fit, "--slopes", "a", *(f"--at=a={x}" for x in new))
    close(column(record, "estimate", "means"), want(new), 1e-7, 1e-8)
    slopes = (want(new + 1e-4) - want(new - 1e-4)) / 2e-4
    close(column(record, "estimate", "slopes"), slopes, 1e-5, 1e-6)
    predicted = regress.json("predict", "m.json", write("new.csv", pd.DataFrame({"a": new})))
    close(column(predicted, "fitted", "predictions"), want(new), 1e-7, 1e-8)


@given(
    st.lists(st.floats(-1e9, 1e9, width=32), min_size=12, max_size=40, unique=True),
    st.integers(1, 5),
    st.sampled_from([200, 10**6]),
)
def test_knots_are_exact_quantiles(regress, values, df, block):
    data = write("d.csv", pd.DataFrame({"x": values, "y": np.arange(len(values)) % 5}))
    regress.ok(data, f"y ~ ns(x, {df})", "--block-size", block, "--as", "x=number", "--save", "m")
    (constants,) = json.loads(Path("m").read_text())["fits"][0]["constants"].values()
    want = np.quantile(values, np.linspace(0, 1, df + 1))
    close(constants["knots"], want, 1e-14, 1e-14 * np.ptp(values))


@pytest.mark.parametrize(
    ("term", "want"),
    [  # from R's splines::ns; the second has inner knots on both outer ones
        ("ns(a, 2)", [-1.28111300370, 13.35299572413, 3.52909954879]),
        (
            "ns(k, df=4)",
            [4.9146863991, -2.81178156781, 2.24428400365, 2.74797901798, -2.25079157997],
        ),
    ],
)
def test_the_columns_are_those_of_r(regress, term, want):
    frame = synthetic().assign(k=lambda own: own.firm.clip(7, 14))
    close(column(regress.json(write("d.csv", frame), f"y ~ {term}"), "estimate"), want)


def test_each_group_has_its_own_knots(regress):
    frame, formula = synthetic(), "y ~ ns(log(b), 3)*h"
    models = regress.json(write("d.csv", frame), formula, "--by", "g", "--block-size", 900)[
        "models"
    ]
    for model, (_, rows) in zip(models, frame.groupby("g"), strict=True):
        same(model["coefficients"], regress.json(write("own.csv", rows), formula)["coefficients"])


def test_what_cannot_be_a_spline(regress):
    data = write("d.csv", synthetic())
    for term in ("ns(a)", "ns(a, 0)", "ns(a, 2.5)", "ns(a, 101)"):
        assert "ns(x, 4)" in regress.refused(data, f"y ~ {term}", status=2)
    assert "distinct values" in regress.refused(data, "y ~ ns(0*a, 3)")
    assert "log(c)" in regress.refused(data, "y ~ ns(log(c), 3)")
