"""Against exact arithmetic, where floating point is most at risk."""

from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, codes, column, exact_fit, same, synthetic, write


def assert_exact(fit, columns, y, errors=1e-9):
    estimates, rss, variances = exact_fit(columns, y)
    close(column(fit, "estimate"), estimates, 1e-13)
    close(fit["rss"], rss, 1e-12)
    variance = rss / (len(y) - len(columns))
    close(column(fit, "std_error"), [float(v * variance) ** 0.5 for v in variances], errors)


@given(
    st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([0, 1e3, 1.7e9]), st.integers(-9, 9)
)
def test_random_designs_in_any_units(regress, seed, size, offset, power):
    rng = np.random.default_rng(seed)
    xs = (rng.normal(size=(size, 30)) + 3 * rng.normal(size=30) + offset) * 10.0**power
    frame = pd.DataFrame({"y": rng.normal(size=30), **{f"x{n}": x for n, x in enumerate(xs)}})
    assert_exact(regress.json(write("d.csv", frame), "y ~ ."), [np.ones(30), *xs], frame.y)


@pytest.mark.parametrize(("degree", "copies"), [*((n, 1) for n in range(3, 12)), (8, 400)])
def test_raw_polynomials_keep_13_digits_and_their_errors_12(regress, degree, copies):
    rng = np.random.default_rng(degree)
    x, y = rng.uniform(-9, -3, 60), rng.normal(size=60)
    frame = pd.DataFrame({"y": np.tile(y, copies), "x": np.tile(x, copies)})
    fit = regress.json(
        write("d.csv", frame), f"y ~ poly(x, {degree}, raw=True)", "--block-size", 40_000
    )
    powers = [[Fraction(v) ** p for v in x] for p in range(degree + 1)]
    estimates, rss, variances = exact_fit(powers, y)
    close(column(fit, "estimate"), estimates, 1e-13)
    close(fit["rss"], rss * copies, 1e-12)
    errors = [float(v * rss / (len(frame) - len(powers))) ** 0.5 for v in variances]
    close(column(fit, "std_error"), errors, 1e-12)


def test_a_large_sorted_file_with_offsets_keeps_10_digits(regress):
    rng = np.random.default_rng(1)
    t = 1.7e9 + np.arange(20_000.0)
    z = np.r_[1e7, rng.normal(size=19_999)]
    y = (1e-3 * (t - 1.7e9) + rng.normal(size=20_000) + 1e6).round(3)
    fit = regress.json(
        write("d.csv", pd.DataFrame({"y": y, "t": t, "z": z})), "y ~ t + z", "--block-size", 3000
    )
    close(column(fit, "estimate"), exact_fit([np.ones(20_000), t, z], y)[0], 1e-10)


def test_offsets_within_levels_and_without_an_intercept(regress):
    frame = synthetic(rows=60).assign(t=lambda f: 1.7e9 + (f.a * 10).round())
    dummies = [(frame.g == level) * 1.0 for level in sorted(set(frame.g))]
    fit = regress.json(write("d.csv", frame), "y ~ 0 + g + g:t")
    assert_exact(fit, [*dummies, *(dummy * frame.t for dummy in dummies)], frame.y, errors=1e-6)
    assert "uncentred" not in codes(fit)


@pytest.mark.parametrize("rows", [40, 30_000])
@pytest.mark.parametrize(
    ("extra", "said"),
    [
        (lambda f: (f.a + 273.15).round(4), "k = 273.15 + a"),
        (lambda f: (2 * f.a - f.b).round(4), "k = 2*a - b"),
        (lambda f: (f.g == "east") * 1, "the dummy trap"),
        (lambda f: f.a * 0 + 0.1, "constant at 0.1"),
        (lambda f: f.a * 0, "0 in every row"),
    ],
)
def test_collinear_columns_are_dropped_and_explained(regress, rows, extra, said):
    data = write("d.csv", synthetic(rows=rows).assign(k=extra))
    fit, without = (
        regress.json(data, "y ~ a + b + g + k + c"),
        regress.json(data, "y ~ a + b + g + c"),
    )
    assert fit["coefficients"].pop(-2)["estimate"] is None
    same(fit["coefficients"], without["coefficients"])
    assert said in fit["notes"][0]["message"]
    assert said in regress.refused(data, "y ~ a + b + g + k", "--collinear", "error")


def test_a_small_real_difference_is_not_collinear(regress):
    frame = synthetic(rows=50).assign(k=lambda f: f.a + 1e-9 * f.c)
    fit = regress.json(write("d.csv", frame), "y ~ a + k")
    assert_exact(fit, [np.ones(50), frame.a, frame.k], frame.y, errors=1e-5)


def test_pinv_is_the_moore_penrose_solution(regress):
    frame = synthetic().assign(k=lambda f: 3 - 2 * (f.h == "yes"))
    x = np.c_[np.ones(240), frame.a, frame.h == "yes", frame.k]
    fit = regress.json(write("d.csv", frame), "y ~ a + h + k", "--collinear", "pinv")
    inverse = np.linalg.pinv(x, 1e-10)
    close(column(fit, "estimate"), inverse @ frame.y)
    close(column(fit, "std_error"), np.linalg.norm(inverse, axis=1) * fit["sigma"])


@pytest.mark.parametrize("rows", [12, 30_000])
def test_an_exact_fit_reports_no_rounding_noise(regress, rows):
    frame = synthetic(rows=rows).assign(y=lambda f: (32 + 1.8 * f.a).round(5))
    fit = regress.json(write("d.csv", frame), "y ~ a + b", "--residuals", "--se", "hc1")
    close(column(fit, "estimate"), [32, 1.8, 0], 1e-13)
    assert column(fit, "std_error").tolist() == [0, 0, 0]
    assert (fit["rss"], fit["r_squared"], codes(fit)) == (0, 1, ["exact-fit"])
    assert {fit[name] for name in ("f_statistic", "aic", "skew", "durbin_watson")} == {None}
    assert {(row["residual"], row["cooks_distance"]) for row in fit["residuals"]} == {(0, None)}


def test_more_columns_than_rows(regress):
    fit = regress.json("y ~ .", stdin="y,a,b,c\n4.5,2,7,1\n10.5,5,1,1\n")
    assert [row["estimate"] for row in fit["coefficients"]] == [0.5, 2, None, None]
    assert (fit["sigma"], codes(fit)[-1]) == (None, "no-residual-df")


@pytest.mark.parametrize(
    ("text", "formula", "words"),
    [
        ("y,x\n0.1,1\n0.1,2\n0.1,4\n", "y ~ x", "response y is 0.1"),
        ("y,x,g\n1,1,a\n2,2,a\n,4,b\n4,3,a\n", "y ~ x + g", "g has only one level"),
        ("y,x\n1,1\n2,0\n4,3\n", "y ~ log(x)", "line 3: log(x) is infinite at x = 0"),
        ("y,x\n1,1\n2,2\n4,-inf\n", "y ~ x", "line 4: x is infinite"),
        ("y,x\n1,1\n2,2e200\n4,3\n", "y ~ x", "too large"),
        ("y,x\n1,1e-200\n2,2e-200\n4,5e-200\n", "y ~ x", "too small"),
        ("y,x\n1,1\n2,2\n4,1\n", "y ~ poly(x, 2)", "3 distinct values"),
        ("y,x\n1,\n2,\n", "y ~ x", "2 lack x"),
        ("y,x\na,1\nb,2\n", "y ~ x", "response y holds text"),
        ("y,x\n1,a\n2,b\n", "y ~ x^2", "x holds text"),
    ],
)
def test_what_cannot_be_fitted_is_named(regress, text, formula, words):
    assert words in regress.refused(formula, stdin=text)


ROWS = 48


def dummies(labels, first=1):
    return [(labels == level) * 1.0 for level in sorted(set(labels))[first:]]


MODELS = {  # the columns that are reported, and those that are absorbed
    "y ~ x + z": lambda f: ([np.ones(len(f)), f.x, f.z], []),
    "y ~ g": lambda f: ([np.ones(len(f)), *dummies(f.g)], []),
    "y ~ g + g:x": lambda f: (
        [np.ones(len(f)), *dummies(f.g), *(own * f.x for own in dummies(f.g, 0))],
        [],
    ),
    "y ~ g:x | g": lambda f: ([own * f.x for own in dummies(f.g, 0)], dummies(f.g, 0)),
    "y ~ x + z | g + h": lambda f: ([f.x, f.z], [*dummies(f.g, 0), *dummies(f.h)]),
}


@mpmath.workdps(150)
def exact(frame, reported, absorbed, errors, weighted=False):
    """Estimates and their covariance, from the textbook formulas."""
    precise = np.vectorize(mpmath.mpf, otypes=[object])
    root = precise(frame.w.to_numpy()) ** 0.5 if weighted else precise(np.ones(len(frame)))
    x = precise(np.array([*reported, *absorbed], float).T) * root[:, None]
    y, (n, k) = precise(frame.y.to_numpy()) * root, x.shape
    scale = np.array([mpmath.norm(own) for own in x.T])
    unit = mpmath.matrix(((x / scale).T @ (x / scale)).tolist())
    bread = np.array((unit**-1).tolist()) / np.outer(scale, scale)
    estimates = bread @ (x.T @ y)
    residuals, pull = y - x @ estimates, x @ bread
    scores = pull[:, : len(reported)] * residuals[:, None]

    def clustered(labels):
        sums = np.array([scores[labels == label].sum(axis=0) for label in set(labels)])
        return sums.T @ sums

    if errors == "classical":
        covariance = bread[: len(reported), : len(reported)] * (residuals @ residuals) / (n - k)
    elif errors == "hc3":
        inflated = scores / (1 - (pull * x).sum(axis=1))[:, None]
        covariance = inflated.T @ inflated
    elif errors in ("hc1", "hac"):
        covariance = scores.T @ scores
        for lag in (1, 2) if errors == "hac" else ():
            across = scores[lag:].T @ scores[:-lag] * (3 - lag) / 3
            covariance = covariance + across + across.T
        covariance = covariance * n / (n - k)
    else:
        first, second = frame.c1.to_numpy(), frame.c2.to_numpy()
        covariance, count = clustered(first), len(set(first))
        if errors == "two-way":
            covariance = covariance + clustered(second) - clustered(first * 100 + second)
            values, vectors = mpmath.eigsy(mpmath.matrix(covariance.tolist()))
            vectors = np.array(vectors.tolist())
            covariance = vectors * [max(value, 0) for value in values] @ vectors.T
            count = min(count, len(set(second)))
        covariance = covariance * count * (n - 1) / ((count - 1) * (n - k))
    return estimates[: len(reported)], covariance


def errors_of(covariance):
    return [float(mpmath.sqrt(variance)) for variance in np.diagonal(covariance)]


def tidy(seed):
    rng, row = np.random.default_rng(seed), np.arange(ROWS)
    frame = pd.DataFrame(dict(zip("xzy", rng.normal(size=(3, ROWS)), strict=True)))
    return frame.assign(
        y=frame.y + frame.x,
        g=np.array(list("abcd"))[row % 4],
        h=np.array(list("pqr"))[row % 3],
        c1=rng.permutation(row % 8),
        c2=rng.permutation(row % 6),
        w=rng.uniform(0.5, 2, ROWS),
    )


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g", "y ~ x | g + h"])
def test_one_huge_row_makes_no_exact_fit(regress, formula):
    frame = tidy(2)
    frame.loc[5, ["x", "y"]] = 1e15 if formula == "y ~ x" else 1e12
    absorbed = [*dummies(frame.g, 0), *dummies(frame.h) * ("h" in formula)] * ("g" in formula)
    reported = [frame.x] if absorbed else [np.ones(ROWS), frame.x]
    fit = regress.json(write("d.csv", frame), formula)
    close(
        column(fit, "std_error"), errors_of(exact(frame, reported, absorbed, "classical")[1]), 1e-4
    )


def test_a_difference_in_the_fourteenth_digit_is_not_collinear(regress):
    frame = tidy(3).assign(z=lambda f: f.x + 5e-14 * f.z)
    fit = regress.json(write("d.csv", frame), "y ~ x + z")
    estimates, covariance = exact(frame, *MODELS["y ~ x + z"](frame), "classical")
    close(column(fit, "estimate"), estimates)
    close(column(fit, "std_error")[1:], errors_of(covariance)[1:])


@given(st.integers(0, 999), st.integers(3, 30))
def test_the_later_of_any_dependent_columns_are_dropped(regress, seed, rows):
    rng = np.random.default_rng(seed)
    x = rng.integers(-3, 4, size=(rows, 20)) * (rng.random(20) < 0.9)
    for made in np.flatnonzero(rng.random(20) < 0.4):
        x[:, made] = x[:, :made] @ (rng.integers(-1, 2, size=made) * (rng.random(made) < 0.3))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(size=rows))
    fit = regress.json(write("d.csv", frame), "y ~ .", "--skip-footer", 0)
    ranks = [np.linalg.matrix_rank(np.c_[np.ones(rows), x[:, :end]]) for end in range(21)]
    assert np.isfinite(column(fit, "estimate")).tolist() == (np.diff(ranks, prepend=0) > 0).tolist()
