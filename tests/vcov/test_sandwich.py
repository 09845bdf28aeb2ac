"""Sandwich standard errors, against statsmodels and the textbook formulas in 150 digits."""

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

    def uncorrected_covariance(groups):
        return model.fit(
            cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
        ).cov_params()

    covariance = (
        uncorrected_covariance(frame.firm)
        + uncorrected_covariance(frame.year)
        - uncorrected_covariance(frame.firm * 10_000 + frame.year)
    )
    errors = np.sqrt(np.diag(covariance) * 6 / 5 * 899 / 898)
    close(column(fit, "std_error"), errors)
    close(column(fit, "p_value"), 2 * stats.t.sf(np.abs(column(fit, "estimate")) / errors, 5))
    assert codes(fit) == ["few-clusters"]


@pytest.mark.parametrize(("n_clusters", "notes"), [(29, ["few-clusters"]), (30, [])])
def test_fewer_than_30_clusters_get_a_warning(regress, n_clusters, notes):
    frame = synthetic().assign(firm=np.arange(240) % n_clusters)
    assert codes(regress.json(write("d.csv", frame), "y ~ a", "--cluster", "firm")) == notes


ROWS = 48
SE_OPTIONS = {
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
        [np.ones(len(f)), *dummies(f.g), *(dummy * f.x for dummy in dummies(f.g, 0))],
        [],
    ),
    "y ~ g:x | g": lambda f: ([dummy * f.x for dummy in dummies(f.g, 0)], dummies(f.g, 0)),
    "y ~ x + z | g + h": lambda f: ([f.x, f.z], [*dummies(f.g, 0), *dummies(f.h)]),
}


# These helpers work on object arrays of mpmath's numbers.
to_mpmath = np.vectorize(mpmath.mpf, otypes=[object])


def inverse_of_cross_products(x):
    lengths = np.array([mpmath.norm(values) for values in x.T])
    unit_columns = x / lengths
    inverse = mpmath.matrix((unit_columns.T @ unit_columns).tolist()) ** -1
    return np.array(inverse.tolist()) / np.outer(lengths, lengths)


def newey_west_with_two_lags(influences):
    covariance = influences.T @ influences
    for lag in (1, 2):
        lagged = influences[lag:].T @ influences[:-lag] * (3 - lag) / 3
        covariance = covariance + lagged + lagged.T
    return covariance


def one_way_covariance(influences, labels):
    sums = np.array([influences[labels == label].sum(axis=0) for label in set(labels)])
    return sums.T @ sums


def two_way_covariance(influences, first, second):
    """Return Cameron, Gelbach and Miller's covariance, with negative eigenvalues set to zero."""
    covariance = (
        one_way_covariance(influences, first)
        + one_way_covariance(influences, second)
        - one_way_covariance(influences, first * 100 + second)
    )
    values, vectors = mpmath.eigsy(mpmath.matrix(covariance.tolist()))
    vectors = np.array(vectors.tolist())
    return vectors * [max(value, 0) for value in values] @ vectors.T


@mpmath.workdps(150)
def exact_inference(frame, reported, absorbed, errors, weighted=False):
    """Return the estimates of the reported columns and their covariance."""
    weights = frame.w.to_numpy() if weighted else np.ones(len(frame))
    root_weights = to_mpmath(weights) ** 0.5
    x = to_mpmath(np.array([*reported, *absorbed], float).T) * root_weights[:, None]
    y = to_mpmath(frame.y.to_numpy()) * root_weights
    n, k = x.shape
    n_reported = len(reported)

    bread = inverse_of_cross_products(x)
    estimates = bread @ (x.T @ y)
    residuals = y - x @ estimates
    sensitivities = x @ bread  # of each estimate to each row's response
    influences = sensitivities[:, :n_reported] * residuals[:, None]

    if errors == "classical":
        covariance = bread[:n_reported, :n_reported] * (residuals @ residuals) / (n - k)
    elif errors == "hc1":
        covariance = influences.T @ influences * n / (n - k)
    elif errors == "hc3":
        leverage = (sensitivities * x).sum(axis=1)
        inflated = influences / (1 - leverage)[:, None]
        covariance = inflated.T @ inflated
    elif errors == "hac":
        covariance = newey_west_with_two_lags(influences) * n / (n - k)
    else:
        if errors == "one-way":
            covariance = one_way_covariance(influences, frame.c1.to_numpy())
            n_clusters = frame.c1.nunique()
        else:
            covariance = two_way_covariance(influences, frame.c1.to_numpy(), frame.c2.to_numpy())
            n_clusters = min(frame.c1.nunique(), frame.c2.nunique())
        covariance = covariance * n_clusters * (n - 1) / ((n_clusters - 1) * (n - k))
    return estimates[:n_reported], covariance


def standard_errors(covariance):
    return [float(mpmath.sqrt(variance)) for variance in np.diagonal(covariance)]


def well_behaved_data(seed):
    rng = np.random.default_rng(seed)
    row = np.arange(ROWS)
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
    st.sampled_from(list(SE_OPTIONS)),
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
    frame = HAZARDS[hazard](well_behaved_data(seed), size)
    options = [*SE_OPTIONS[errors], "--block-size", block]
    if weighted:
        options += ["--weights", "w"]
    fit = regress.json(write("d.csv", frame), formula, *options)
    estimates, covariance = exact_inference(frame, *MODELS[formula](frame), errors, weighted)
    assert not {"exact-fit", "collinear"} & set(codes(fit))
    close(column(fit, "estimate"), estimates, 1e-9)
    close(column(fit, "std_error"), standard_errors(covariance), 1e-6)


@pytest.mark.parametrize("errors", ["hc1", "one-way"])
@pytest.mark.parametrize("size", [1e9, 1e15, 1e20])
class TestBesideOneHugeValue:
    @pytest.fixture
    def frame(self, size):
        return HAZARDS["one huge response"](well_behaved_data(0), size)

    @pytest.fixture
    def fit(self, regress, frame, errors):
        options = [*SE_OPTIONS[errors], "--test", "g[b] = 0, g[c] = 0", "--save", "m.json"]
        return regress.json(write("d.csv", frame), "y ~ g", *options)

    def test_standard_errors_and_f_tests(self, fit, frame, errors):
        estimates, covariance = exact_inference(frame, *MODELS["y ~ g"](frame), errors)
        scale = np.array(standard_errors(covariance))
        close(column(fit, "std_error"), scale, 1e-8)

        t = (estimates / scale).astype(float)
        correlation = (covariance / np.outer(scale, scale)).astype(float)

        def f_statistic(indices):
            block = correlation[np.ix_(indices, indices)]
            return t[indices] @ np.linalg.solve(block, t[indices]) / len(indices)

        close(fit["f_statistic"], f_statistic([1, 2, 3]), 1e-7)
        close(fit["tests"][0]["f_statistic"], f_statistic([1, 2]), 1e-7)

    def test_the_prediction_at_the_reference_level_is_the_intercept(self, regress, fit):
        (row,) = regress.json("predict", "m.json", "--at", "g=a")["predictions"]
        intercept = fit["coefficients"][0]
        close(row["conf_low"], intercept["conf_low"], 1e-7)
        close(row["conf_high"], intercept["conf_high"], 1e-7)


def test_a_large_file_with_one_huge_value_and_a_group_without(regress):
    frame = synthetic(rows=20_000)
    frame.loc[frame.query("g == 'west' & h == 'no'").index[0], "y"] = 1e13
    report = regress.json(write("d.csv", frame), "y ~ g", "--se", "hc0", "--by", "h")
    for fit, (_, rows) in zip(report["models"], frame.groupby("h"), strict=True):
        levels = rows.groupby("g").y
        variances = levels.var(ddof=0) / levels.size()
        close(column(fit, "std_error") ** 2, variances + np.r_[0, [variances.east] * 3], 1e-8)
        close(column(fit, "estimate"), levels.mean() - np.r_[0, [levels.mean().east] * 3], 1e-9)


@pytest.mark.parametrize("constant", [0, 0.1])
def test_a_level_with_a_constant_response_has_a_standard_error_of_zero(regress, constant):
    frame = well_behaved_data(1)
    frame.loc[frame.g == "a", "y"] = constant
    intercept, *slopes = regress.json(write("d.csv", frame), "y ~ g", "--se", "hc1")["coefficients"]
    assert intercept["std_error"] == 0
    assert intercept["p_value"] is None
    assert min(row["std_error"] for row in slopes) > 0.1


def test_clustering_by_the_only_factor_gives_standard_errors_of_zero(regress):
    frame = well_behaved_data(1)
    frame.loc[frame.g == "a", "y"] = 0.1
    fit = regress.json(write("d.csv", frame), "y ~ g", "--cluster", "g")
    assert not column(fit, "std_error").any()


def test_a_value_past_all_precision_is_refused(regress):
    data = write("d.csv", HAZARDS["one huge response"](well_behaved_data(0), 9.97e36))
    assert "orders of magnitude" in regress.refused(data, "y ~ g", "--se", "hc1")


@pytest.mark.parametrize("size", [1, 1e40])
@pytest.mark.parametrize("seed", range(4))
def test_negative_two_way_eigenvalues_are_removed_on_any_scale(regress, seed, size):
    frame = well_behaved_data(seed).assign(c1=lambda f: f.c1 % 3, c2=lambda f: f.c2 % 3)
    frame = frame.assign(t=1.7e9 + 1e7 * frame.w, z=frame.z * 1e11 * size, y=frame.y * size**2.5)
    fit = regress.json(write("d.csv", frame), "y ~ x + t + z", *SE_OPTIONS["two-way"])
    _, covariance = exact_inference(
        frame, [np.ones(ROWS), frame.x, frame.t, frame.z], [], "two-way"
    )
    close(column(fit, "std_error"), standard_errors(covariance), 1e-9)
    assert "covariance-adjusted" in codes(fit)


def test_every_choice_of_standard_error_is_implemented():
    assert set(STANDARD_ERRORS) == set(COVARIANCE_ESTIMATORS) - {"kernel"}


@pytest.mark.parametrize("cluster", ["level", "row"])
def test_the_f_test_of_many_dummies(regress, cluster):
    frame = synthetic(2, 900).assign(level=np.arange(900) % 90, row=np.arange(900))
    fit = regress.json(write("d.csv", frame), "y ~ C(level) + a", "--cluster", cluster)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": frame[cluster]}}
    expected = smf.ols("y ~ C(level) + a", frame).fit(**options)
    close(column(fit, "std_error"), expected.bse, 1e-6)
    if cluster == "level":
        assert fit["f_statistic"] is None
    else:
        close(fit["f_statistic"], expected.fvalue)
