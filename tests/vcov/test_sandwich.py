import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import close, codes, column, synthetic, write

from regcli.options import STANDARD_ERRORS
from regcli.vcov.choices import COVARIANCE_ESTIMATORS


def test_two_way_clusters(regress):
    frame = synthetic(1, 900)
    fit = regress.json(write("d.csv", frame), "y ~ a", "--cluster", "firm", "--cluster", "year")
    model = smf.ols("y ~ a", frame)

    def plain(groups):
        return model.fit(
            cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
        ).cov_params()

    covariance = plain(frame.firm) + plain(frame.year) - plain(frame.firm * 10_000 + frame.year)
    errors = np.sqrt(np.diag(covariance) * 6 / 5 * 899 / 898)
    close(column(fit, "std_error"), errors)
    close(column(fit, "p_value"), 2 * stats.t.sf(np.abs(column(fit, "estimate")) / errors, 5))
    assert codes(fit) == ["few-clusters"]


ROWS = 48
ERRORS = {
    "classical": [],
    "hc1": ["--se", "hc1"],
    "hc3": ["--se", "hc3"],
    "hac": ["--se", "hac", "--lags", 2, "--time", "line"],
    "one-way": ["--cluster", "c1"],
    "two-way": ["--cluster", "c1", "--cluster", "c2"],
}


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


HAZARDS = {
    "one huge response": lambda f, size: f.assign(y=f.y.mask(f.index == 7, size)),
    "a level far away": lambda f, size: f.assign(y=f.y + size * (f.g == "c")),
    "effects in x": lambda f, size: f.assign(x=f.x + size * (f.index % 4)),
    "an offset": lambda f, size: f.assign(x=f.x + size / 1000, y=f.y + size / 10),
    "units": lambda f, size: f.assign(x=f.x * size, z=f.z / size, y=f.y * size**2),
}


@given(
    st.integers(0, 999),
    st.sampled_from(list(MODELS)),
    st.sampled_from(list(ERRORS)),
    st.sampled_from(list(HAZARDS)),
    st.sampled_from([1e3, 1e6, 1e9, 1e12]),
    st.booleans(),
    st.sampled_from([300, 10**6]),
)
def test_outliers_offsets_units_and_blocks(
    regress, seed, formula, errors, hazard, size, weighted, block
):
    if (formula, hazard) == ("y ~ g + g:x", "effects in x"):
        size = min(size, 1e9)  # x is then taken for a constant within its level
    frame = HAZARDS[hazard](tidy(seed), size)
    options = [*ERRORS[errors], "--block-size", block, *["--weights", "w"] * weighted]
    fit = regress.json(write("d.csv", frame), formula, *options)
    estimates, covariance = exact(frame, *MODELS[formula](frame), errors, weighted)
    assert not {"exact-fit", "collinear"} & set(codes(fit))
    close(column(fit, "estimate"), estimates, 1e-9)
    close(column(fit, "std_error"), errors_of(covariance), 1e-6)


@pytest.mark.parametrize("errors", ["hc1", "one-way"])
@pytest.mark.parametrize("size", [1e9, 1e15, 1e20])
def test_tests_and_predictions_beside_one_huge_value(regress, errors, size):
    frame = HAZARDS["one huge response"](tidy(0), size)
    options = [*ERRORS[errors], "--test", "g[b] = 0, g[c] = 0", "--save", "m.json"]
    fit = regress.json(write("d.csv", frame), "y ~ g", *options)
    estimates, covariance = exact(frame, *MODELS["y ~ g"](frame), errors)
    close(column(fit, "std_error"), errors_of(covariance), 1e-8)
    scale = np.array(errors_of(covariance))
    t, correlation = (estimates / scale).astype(float), covariance / np.outer(scale, scale)
    for got, slots in ((fit, [1, 2, 3]), (fit["tests"][0], [1, 2])):
        inner = correlation[np.ix_(slots, slots)].astype(float)
        close(got["f_statistic"], t[slots] @ np.linalg.solve(inner, t[slots]) / len(slots), 1e-7)
    (row,) = regress.json("predict", "m.json", "--at", "g=a")["predictions"]
    intercept = fit["coefficients"][0]
    close(
        [row["conf_low"], row["conf_high"]], [intercept["conf_low"], intercept["conf_high"]], 1e-7
    )


def test_a_large_file_with_one_huge_value_and_a_group_without(regress):
    frame = synthetic(rows=20_000)
    frame.loc[frame.query("g == 'west' & h == 'no'").index[0], "y"] = 1e13
    report = regress.json(write("d.csv", frame), "y ~ g", "--se", "hc0", "--by", "h")
    for fit, (_, own) in zip(report["models"], frame.groupby("h"), strict=True):
        levels = own.groupby("g").y
        variances = levels.var(ddof=0) / levels.size()
        close(column(fit, "std_error") ** 2, variances + np.r_[0, [variances.east] * 3], 1e-8)
        close(column(fit, "estimate"), levels.mean() - np.r_[0, [levels.mean().east] * 3], 1e-9)


def test_an_error_that_is_truly_zero_is_shown_as_zero(regress):
    frame = tidy(1)
    for level in (0, 0.1):
        data = write("d.csv", frame.assign(y=frame.y.mask(frame.g == "a", level)))
        intercept, *slopes = regress.json(data, "y ~ g", "--se", "hc1")["coefficients"]
        assert (intercept["std_error"], intercept["p_value"]) == (0, None)
        assert min(row["std_error"] for row in slopes) > 0.1
    assert not column(regress.json(data, "y ~ g", "--cluster", "g"), "std_error").any()


def test_a_value_past_all_precision_is_refused(regress):
    data = write("d.csv", HAZARDS["one huge response"](tidy(0), 9.97e36))
    assert "orders of magnitude" in regress.refused(data, "y ~ g", "--se", "hc1")


@pytest.mark.parametrize("size", [1, 1e40])
@pytest.mark.parametrize("seed", range(4))
def test_the_two_way_repair_on_any_scales(regress, seed, size):
    frame = tidy(seed).assign(c1=lambda f: f.c1 % 3, c2=lambda f: f.c2 % 3)
    frame = frame.assign(t=1.7e9 + 1e7 * frame.w, z=frame.z * 1e11 * size, y=frame.y * size**2.5)
    fit = regress.json(write("d.csv", frame), "y ~ x + t + z", *ERRORS["two-way"])
    covariance = exact(frame, [np.ones(ROWS), frame.x, frame.t, frame.z], [], "two-way")[1]
    close(column(fit, "std_error"), errors_of(covariance), 1e-9)
    assert "covariance-adjusted" in codes(fit)


def test_every_choice_of_standard_error_is_implemented():
    assert set(STANDARD_ERRORS) == set(COVARIANCE_ESTIMATORS)
