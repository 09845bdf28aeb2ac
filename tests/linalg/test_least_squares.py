"""Least squares compared with exact arithmetic, on data where floating point is most at risk."""

from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, codes, column, exact_fit, same, synthetic, write

SMALL_ROWS = 48


def assert_matches_exact_fit(fit, columns, y, std_error_rtol=1e-9):
    """Compare a fit with least squares in rational arithmetic."""
    estimates, rss, unscaled_variances = exact_fit(columns, y)
    sigma_squared = rss / (len(y) - len(columns))
    std_errors = [float(variance * sigma_squared) ** 0.5 for variance in unscaled_variances]
    close(column(fit, "estimate"), estimates, 1e-13)
    close(fit["rss"], rss, 1e-12)
    close(column(fit, "std_error"), std_errors, std_error_rtol)


@mpmath.workdps(150)
def high_precision_fit(columns, response):
    """Return the estimates and classical standard errors, from 150-digit normal equations."""
    to_mpmath = np.vectorize(mpmath.mpf, otypes=[object])
    x = to_mpmath(np.array(columns, float).T)
    y = to_mpmath(response.to_numpy())
    n, k = x.shape

    norms = np.array([mpmath.norm(values) for values in x.T])
    scaled_gram = mpmath.matrix(((x / norms).T @ (x / norms)).tolist())
    inverse_gram = np.array((scaled_gram**-1).tolist()) / np.outer(norms, norms)
    estimates = inverse_gram @ (x.T @ y)
    residuals = y - x @ estimates
    variances = np.diagonal(inverse_gram) * (residuals @ residuals) / (n - k)
    return estimates, [float(mpmath.sqrt(variance)) for variance in variances]


def dummies(labels):
    """Return a column of zeros and ones for every level, in sorted order."""
    return [(labels == level) * 1.0 for level in sorted(set(labels))]


def small_frame(seed):
    """Return well-behaved data with the predictors x and z, and the balanced factors g and h."""
    x, z, noise = np.random.default_rng(seed).normal(size=(3, SMALL_ROWS))
    row = np.arange(SMALL_ROWS)
    g = np.array(list("abcd"))[row % 4]
    h = np.array(list("pqr"))[row % 3]
    return pd.DataFrame({"x": x, "z": z, "y": noise + x, "g": g, "h": h})


# Accuracy


@given(
    seed=st.integers(0, 10**6),
    n_predictors=st.integers(1, 5),
    offset=st.sampled_from([0, 1e3, 1.7e9]),
    exponent=st.integers(-9, 9),
)
def test_random_designs_in_any_units(regress, seed, n_predictors, offset, exponent):
    rng = np.random.default_rng(seed)
    correlated = rng.normal(size=(n_predictors, 30)) + 3 * rng.normal(size=30)
    predictors = (correlated + offset) * 10.0**exponent
    frame = pd.DataFrame(predictors.T).add_prefix("x")
    frame.insert(0, "y", rng.normal(size=30))
    fit = regress.json(write("d.csv", frame), "y ~ .")
    assert_matches_exact_fit(fit, [np.ones(30), *predictors], frame.y)


@pytest.mark.parametrize(
    "rows",
    ["1,2 2,4 3,5 4,4 5,5", "1,2 2,1 3,1 4,4 5,7 6,6", "1,2 2,1 3,2 4,5 7,7"],
    ids=["short-decimals", "round-intercept", "zero-intercept"],
)
def test_round_coefficients_show_no_rounding_error(regress, rows):
    x, y = np.array([row.split(",") for row in rows.split()], float).T
    exact, _, _ = exact_fit([np.ones(len(x)), x], y)
    fit = regress.json(write("d.csv", pd.DataFrame({"x": x, "y": y})), "y ~ x")
    assert column(fit, "estimate").tolist() == [float(value) for value in exact]


def test_a_residual_of_zero_shows_no_rounding_error(regress):
    # The mean of level b is 7, but no coefficient is a round number.
    frame = pd.DataFrame({"g": list("aaaaaaabbb"), "y": [1, 2, 1, 0, 3, 1, 1, 5, 7, 9]})
    fit = regress.json(write("d.csv", frame), "y ~ g", "--residuals")
    assert abs(fit["residuals"][8]["residual"]) < 1e-28


@pytest.mark.parametrize(("degree", "copies"), [*((n, 1) for n in range(3, 12)), (8, 400)])
def test_raw_polynomials_keep_13_digits_and_their_standard_errors_12(regress, degree, copies):
    rng = np.random.default_rng(degree)
    x = rng.uniform(-9, -3, 60)
    y = rng.normal(size=60)
    frame = pd.DataFrame({"y": np.tile(y, copies), "x": np.tile(x, copies)})
    formula = f"y ~ poly(x, {degree}, raw=True)"
    fit = regress.json(write("d.csv", frame), formula, "--block-size", 40_000)

    exact_x = np.array([Fraction(value) for value in x])
    powers = [exact_x**power for power in range(degree + 1)]
    estimates, rss, unscaled_variances = exact_fit(powers, y)
    # Copying the rows multiplies both the RSS and X'X, so the copies cancel in the variances.
    df_resid = len(frame) - len(powers)
    std_errors = [float(variance * rss / df_resid) ** 0.5 for variance in unscaled_variances]
    close(column(fit, "estimate"), estimates, 1e-13)
    close(fit["rss"], rss * copies, 1e-12)
    close(column(fit, "std_error"), std_errors, 1e-12)


def test_a_large_sorted_file_with_large_means_keeps_10_digits(regress):
    rng = np.random.default_rng(1)
    t = 1.7e9 + np.arange(20_000.0)
    z = np.r_[1e7, rng.normal(size=19_999)]
    y = (1e-3 * (t - 1.7e9) + rng.normal(size=20_000) + 1e6).round(3)
    data = write("d.csv", pd.DataFrame({"y": y, "t": t, "z": z}))
    fit = regress.json(data, "y ~ t + z", "--block-size", 3000)
    estimates, _, _ = exact_fit([np.ones(20_000), t, z], y)
    close(column(fit, "estimate"), estimates, 1e-10)


def test_large_means_within_levels_and_without_an_intercept(regress):
    frame = synthetic(rows=60)
    frame["t"] = 1.7e9 + (frame.a * 10).round()
    fit = regress.json(write("d.csv", frame), "y ~ 0 + g + g:t")

    intercepts = dummies(frame.g)
    slopes = [dummy * frame.t for dummy in intercepts]
    assert_matches_exact_fit(fit, [*intercepts, *slopes], frame.y, std_error_rtol=1e-6)
    assert "uncentred" not in codes(fit)


# Collinearity


@pytest.mark.parametrize("rows", [40, 30_000])
@pytest.mark.parametrize(
    ("make_column", "explanation"),
    [
        (lambda frame: (frame.a + 273.15).round(4), "k = 273.15 + a"),
        (lambda frame: (2 * frame.a - frame.b).round(4), "k = 2*a - b"),
        (lambda frame: (frame.g == "east") * 1, "the dummy variable trap"),
        (lambda frame: frame.a * 0 + 0.1, "constant at 0.1"),
        (lambda frame: frame.a * 0, "0 in every row"),
    ],
    ids=["shifted", "combination", "dummy-trap", "constant", "zero"],
)
def test_collinear_columns_are_dropped_and_explained(regress, rows, make_column, explanation):
    data = write("d.csv", synthetic(rows=rows).assign(k=make_column))
    fit = regress.json(data, "y ~ a + b + g + k + c")
    fit_without_k = regress.json(data, "y ~ a + b + g + c")

    row_of_k = fit["coefficients"].pop(-2)
    assert row_of_k["estimate"] is None
    same(fit["coefficients"], fit_without_k["coefficients"])
    assert explanation in fit["notes"][0]["message"]
    assert explanation in regress.refused(data, "y ~ a + b + g + k", "--collinear", "error")


def test_a_small_real_difference_is_not_collinear(regress):
    frame = synthetic(rows=50)
    frame["k"] = frame.a + 1e-9 * frame.c
    fit = regress.json(write("d.csv", frame), "y ~ a + k")
    assert_matches_exact_fit(fit, [np.ones(50), frame.a, frame.k], frame.y, std_error_rtol=1e-5)


def test_nearly_collinear_columns_with_weights(regress):
    # The weights are powers of 4, so scaling the rows by their square roots is exact.
    root_weights = 2.0 ** (np.arange(50) % 4)
    frame = synthetic(rows=50).assign(w=root_weights**2)
    frame["k"] = frame.a + 1e-9 * frame.c
    fit = regress.json(write("d.csv", frame), "y ~ a + k", "--weights", "w")
    columns = [root_weights, frame.a * root_weights, frame.k * root_weights]
    assert_matches_exact_fit(fit, columns, frame.y * root_weights, std_error_rtol=1e-5)


def test_a_difference_in_the_fourteenth_digit_is_not_collinear(regress):
    frame = small_frame(3)
    frame["z"] = frame.x + 5e-14 * frame.z
    fit = regress.json(write("d.csv", frame), "y ~ x + z")
    estimates, std_errors = high_precision_fit([np.ones(SMALL_ROWS), frame.x, frame.z], frame.y)
    close(column(fit, "estimate"), estimates)
    close(column(fit, "std_error")[1:], std_errors[1:])


def test_pinv_is_the_moore_penrose_solution(regress):
    frame = synthetic()
    frame["k"] = 3 - 2 * (frame.h == "yes")
    fit = regress.json(write("d.csv", frame), "y ~ a + h + k", "--collinear", "pinv")

    x = np.c_[np.ones(240), frame.a, frame.h == "yes", frame.k]
    pseudoinverse = np.linalg.pinv(x, 1e-10)
    close(column(fit, "estimate"), pseudoinverse @ frame.y)
    close(column(fit, "std_error"), np.linalg.norm(pseudoinverse, axis=1) * fit["sigma"])


@given(seed=st.integers(0, 999), rows=st.integers(3, 30))
def test_the_later_of_any_dependent_columns_are_dropped(regress, seed, rows):
    # Some columns are zero, and some are sums and differences of a few earlier ones.
    rng = np.random.default_rng(seed)
    x = rng.integers(-3, 4, size=(rows, 20)) * (rng.random(20) < 0.9)
    for index in np.flatnonzero(rng.random(20) < 0.4):
        weights = rng.integers(-1, 2, size=index) * (rng.random(index) < 0.3)
        x[:, index] = x[:, :index] @ weights
    frame = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(size=rows))
    fit = regress.json(write("d.csv", frame), "y ~ .", "--skip-footer", 0)

    ranks = [np.linalg.matrix_rank(np.c_[np.ones(rows), x[:, :end]]) for end in range(21)]
    raises_rank = np.diff(ranks, prepend=0) > 0
    assert np.isfinite(column(fit, "estimate")).tolist() == raises_rank.tolist()


def test_more_columns_than_rows(regress):
    fit = regress.json("y ~ .", stdin="y,a,b,c\n4.5,2,7,1\n10.5,5,1,1\n")
    assert [row["estimate"] for row in fit["coefficients"]] == [0.5, 2, None, None]
    assert fit["sigma"] is None
    assert codes(fit)[-1] == "no-residual-df"


# Exact fits


@pytest.mark.parametrize("rows", [12, 30_000])
def test_an_exact_fit_reports_no_rounding_noise(regress, rows):
    frame = synthetic(rows=rows)
    frame["y"] = (32 + 1.8 * frame.a).round(5)
    fit = regress.json(write("d.csv", frame), "y ~ a + b", "--residuals", "--se", "hc1")

    close(column(fit, "estimate"), [32, 1.8, 0], 1e-13)
    assert column(fit, "std_error").tolist() == [0, 0, 0]
    assert fit["rss"] == 0
    assert fit["r_squared"] == 1
    assert codes(fit) == ["exact-fit"]
    for name in ("f_statistic", "aic", "skew", "durbin_watson"):
        assert fit[name] is None
    assert {row["residual"] for row in fit["residuals"]} == {0}
    assert {row["cooks_distance"] for row in fit["residuals"]} == {None}


def test_one_huge_row_does_not_make_a_fit_exact(regress):
    frame = small_frame(2)
    frame.loc[5, ["x", "y"]] = 1e15
    fit = regress.json(write("d.csv", frame), "y ~ x")
    _, std_errors = high_precision_fit([np.ones(SMALL_ROWS), frame.x], frame.y)
    close(column(fit, "std_error"), std_errors, 1e-4)


@pytest.mark.parametrize("effects", [["g"], ["g", "h"]])
def test_one_huge_row_does_not_make_a_fit_with_fixed_effects_exact(regress, effects):
    frame = small_frame(2)
    frame.loc[5, ["x", "y"]] = 1e12
    fit = regress.json(write("d.csv", frame), "y ~ x | " + " + ".join(effects))

    columns = [frame.x, *dummies(frame.g)]
    if "h" in effects:
        columns += dummies(frame.h)[1:]
    _, std_errors = high_precision_fit(columns, frame.y)
    close(column(fit, "std_error"), std_errors[:1], 1e-4)


# Data that cannot be fitted


@pytest.mark.parametrize(
    ("text", "formula", "reason"),
    [
        ("y,x\n0.1,1\n0.1,2\n0.1,4\n", "y ~ x", "response y is 0.1"),
        ("y,x,g\n1,1,a\n2,2,a\n,4,b\n4,3,a\n", "y ~ x + g", "g has only one level"),
        ("y,x\n1,1\n2,0\n4,3\n", "y ~ log(x)", "line 3: log(x) is infinite when x = 0"),
        ("y,x\n1,1\n2,2\n4,-inf\n", "y ~ x", "line 4: x is infinite"),
        ("y,x\n1,1\n2,2e200\n4,3\n", "y ~ x", "too large"),
        ("y,x\n1,1e-200\n2,2e-200\n4,5e-200\n", "y ~ x", "too small"),
        ("y,x\n1,1\n2,2\n4,1\n", "y ~ poly(x, 2)", "3 distinct values"),
        ("y,x\n1,\n2,\n", "y ~ x", "2 with a missing value in x"),
        ("y,x\na,1\nb,2\n", "y ~ x", "response y contains text"),
        ("y,x\n1,a\n2,b\n", "y ~ x^2", "x contains text"),
    ],
)
def test_the_error_says_why_data_cannot_be_fitted(regress, text, formula, reason):
    assert reason in regress.refused(formula, stdin=text)
