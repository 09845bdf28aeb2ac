"""Quantile regression, against HiGHS and the textbook formulas on dense matrices."""

import itertools

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from support import close, codes, synthetic, write

import regcli
from regcli.models.quantile import reduction

pytestmark = pytest.mark.filterwarnings("ignore")

RESPONSES = {
    "continuous": lambda y: y,
    "whole numbers": np.round,
    "mostly zero": lambda y: np.maximum(y - 1, 0),
}
TERMS = ["x + g + d", "g*d", "0 + x + d", "0 + g + x", "x + I(2*x) + d", "1"]


def skewed(seed=0, rows=400):
    """Return heavy-tailed data with unequal variances and a rare level."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "d": rng.integers(2, size=rows)})
    frame["g"] = ["rare", "a", "b", *rng.choice(["a", "b"], rows - 3)]
    frame["w"] = rng.integers(1, 4, rows)
    return frame.assign(y=frame.x + (frame.g == "b") + (1 + frame.d) * rng.standard_t(3, rows))


def linear_program(x, y, quantile, weights=1.0):
    """Return the least loss and its coefficients, from the dual problem."""
    weights = np.broadcast_to(weights, len(y))
    bounds = np.c_[weights * (quantile - 1), weights * quantile]
    dual = optimize.linprog(-np.asarray(y), A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds)
    return -dual.fun, -dual.eqlin.marginals


def loss(residuals, quantile, weights=1.0):
    return np.sum(weights * residuals * (quantile - (residuals < 0)))


def matrix(terms, frame):
    return np.asarray(patsy.dmatrix(terms, frame))


def kernel_covariance(x, residuals, quantile):
    """Powell's sandwich, with Hall and Sheather's bandwidth."""
    z = stats.norm.ppf(quantile)
    step = (1.5 * (stats.norm.ppf(0.975) * stats.norm.pdf(z)) ** 2 / (2 * z**2 + 1) / len(x)) ** (
        1 / 3
    )
    while step > min(quantile, 1 - quantile):
        step /= 2
    spread = min(residuals.std(ddof=1), stats.iqr(residuals) / 1.34)
    bandwidth = spread * (stats.norm.ppf(quantile + step) - stats.norm.ppf(quantile - step))
    bread = np.linalg.inv(x.T * stats.norm.pdf(residuals, scale=bandwidth) @ x)
    return quantile * (1 - quantile) * bread @ x.T @ x @ bread


def fit(frame, formula="y ~ x + d", quantile=0.5, **options):
    return regcli.fit(frame, formula, quantile=quantile, **options)


@pytest.mark.parametrize("quantile", [0.005, 0.237, 0.5, 0.913])
@pytest.mark.parametrize("weights", [None, "w"])
def test_estimates_standard_errors_and_statistics(quantile, weights):
    frame = skewed().assign(d=lambda frame: frame.d + frame.x**2)
    x, y = matrix("x + d", frame), frame.y.to_numpy()
    w = frame.w.to_numpy() if weights else np.ones(len(y))
    least, estimates = linear_program(x, y, quantile, w)
    null, _ = linear_program(x[:, :1], y, quantile, w)
    covariance = kernel_covariance(x * w[:, None], w * (y - x @ estimates), quantile)

    result = fit(frame, quantile=quantile, weights=weights)
    close(result.coefficients.estimate, estimates)
    close(result.coefficients.std_error, np.sqrt(np.diag(covariance)))
    close(result.pseudo_r_squared, 1 - least / null)
    close(
        result.f_statistic, estimates[1:] @ np.linalg.solve(covariance[1:, 1:], estimates[1:]) / 2
    )
    assert result.r_squared is None


@settings(max_examples=max(settings().max_examples // 2, 20))
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([9, 30, 1500]),
    response=st.sampled_from(list(RESPONSES)),
    terms=st.sampled_from(TERMS),
    quantile=st.sampled_from([0.1, 0.5, 0.75, 0.99]),
    sample_factor=st.sampled_from([0.2, 1.0]),
)
def test_the_loss_is_least_in_any_order_of_the_rows(
    seed, rows, response, terms, quantile, sample_factor
):
    frame = skewed(seed, rows)
    frame["y"] = RESPONSES[response](frame.y)
    frame.loc[:1, "y"] = [0, 1]
    with pytest.MonkeyPatch.context() as patch:  # so that bands need repairs, and are doubled
        patch.setattr(reduction, "_SMALLEST_SAMPLE", 40)
        patch.setattr(reduction, "_SAMPLE_FACTOR", sample_factor)
        result = fit(frame, f"y ~ {terms}", quantile, weights="w")
    least, _ = linear_program(matrix(terms, frame), frame.y, quantile, frame.w)
    close(loss(result.residuals.residual, quantile, frame.w), least, atol=1e-9)

    backwards = fit(frame[::-1], f"y ~ {terms}", quantile, weights="w")
    close(backwards.coefficients.estimate, result.coefficients.estimate, atol=1e-12)


@given(seed=st.integers(0, 2**32), quantile=st.sampled_from([0.25, 0.5]))
def test_the_note_says_whether_other_vertices_fit_as_well(seed, quantile):
    rng = np.random.default_rng(seed)
    x = np.c_[np.ones(8), np.r_[0, 1, rng.integers(3, size=6)]]
    y = np.r_[0, 1, rng.integers(4, size=6)]
    pairs = [list(rows) for rows in itertools.combinations(range(8), 2) if np.ptp(x[rows, 1])]
    vertices = np.unique([np.linalg.solve(x[rows], y[rows]).round(9) + 0 for rows in pairs], axis=0)
    losses = np.array([loss(y - x @ vertex, quantile) for vertex in vertices])
    best = vertices[losses < losses.min() + 1e-7]

    result = fit({"x": x[:, 1], "y": y}, "y ~ x", quantile, skip_footer=0)
    assert ("not-unique" in codes(result.to_dict())) == (len(best) > 1)
    assert np.isclose(best, result.coefficients.estimate).all(axis=1).any()


def test_latencies_in_whole_milliseconds_give_each_levels_percentile(regress):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"region": rng.choice(["a", "b", "c"], 60_000)})
    frame["ms"] = rng.lognormal(1 + (frame.region == "c"), 0.4).round()
    arguments = [
        write("ms.csv", frame),
        "ms ~ region",
        "--quantile",
        "0.95",
        "--block-size",
        "50000",
    ]
    record = regress.json(*arguments, "--jobs", "1")
    a, b, c = frame.groupby("region").ms.agg(np.quantile, 0.95, method="inverted_cdf")
    assert [row["estimate"] for row in record["coefficients"]] == [a, b - a, c - a]
    assert "tied-responses" in codes(record)
    assert regress.json(*arguments, "--jobs", "3") == record


def test_groups_of_any_size_equal_their_fits_alone(monkeypatch):
    monkeypatch.setattr(reduction, "_CELLS_IN_MEMORY", 1000)
    frame = skewed(rows=9000).assign(site=np.repeat([0, 1, 2, 3], [20, 90, 890, 8000]))
    frame.loc[frame.site == 1, "d"] = 1
    together = fit(frame, quantile=0.8, by="site").coefficients
    for site, rows in frame.groupby("site"):
        alone = fit(rows, quantile=0.8).coefficients
        own = together.iloc[3 * site : 3 * site + 3]
        close(own[["estimate", "std_error"]], alone[["estimate", "std_error"]])


@pytest.mark.parametrize("extreme", [1e6, 1e15, 9.97e36])
def test_the_size_of_an_outlier_has_no_effect(extreme):
    frame = skewed(rows=401)
    frame.loc[5, "y"] = 1000
    _, estimates = linear_program(matrix("x", frame), frame.y, 0.5)
    frame.loc[5, "y"] = extreme
    close(fit(frame, "y ~ x").coefficients.estimate, estimates)


def test_nearly_collinear_powers_give_the_fit_of_orthogonal_ones():
    frame = skewed().assign(year=np.linspace(1990, 2020, 400))
    raw = fit(frame, "y ~ year + I(year^2) + I(year^3)")
    _, estimates = linear_program(np.vander(frame.year - 2005, 4), frame.y, 0.5)
    close(raw.residuals.fitted, np.vander(frame.year - 2005, 4) @ estimates, atol=1e-6)


def test_an_exact_fit_and_a_fit_through_most_rows():
    frame = pd.DataFrame({"x": np.arange(40) / 10})
    frame["y"] = 3 * frame.x
    assert "exact-fit" in codes(fit(frame, "y ~ x").to_dict())
    frame.loc[::8, "y"] += 5
    result = fit(frame, "y ~ x")
    close(result.coefficients.estimate, [0, 3])
    assert (result.coefficients.std_error > 0.01).all()
    assert "tied-responses" in codes(result.to_dict())


def test_warnings_about_few_rows():
    frame = skewed()
    assert "extreme-quantile" in codes(fit(frame, quantile=0.95).to_dict())
    assert "extreme-quantile" not in codes(fit(frame, quantile=0.9).to_dict())
    assert "unequal-weights" in codes(fit(frame, weights="exp(2*x)").to_dict())
    assert "unequal-weights" not in codes(fit(frame, weights="w").to_dict())


def test_residuals_are_zero_on_the_fit_and_have_no_influence():
    residuals = fit(skewed()).residuals
    assert (residuals.residual == 0).sum() == 3
    assert residuals[["leverage", "std_residual", "cooks_distance"]].isna().all(axis=None)


def test_a_saved_model_predicts_the_quantile_and_checks_its_own_data(regress):
    frame = skewed()
    path = write("data.csv", frame)
    regress(path, "y ~ x", "--quantile", "0.913", "--save", "model.json")
    x = matrix("x", frame)
    _, estimates = linear_program(x, frame.y, 0.913)
    covariance = kernel_covariance(x, frame.y - x @ estimates, 0.913)

    predicted = regcli.load("model.json").predict(frame)
    margin = stats.t.ppf(0.975, 398) * np.sqrt(np.einsum("ij,jk,ik->i", x, covariance, x))
    close(predicted.conf_high, x @ estimates + margin)
    assert predicted.pred_low.isna().all()
    assert "for the 0.913 quantile" in regress("predict", "model.json", "--at", "x=1").out
    assert regress("check", path, "--baseline", "model.json", "--max-drift", "1%").status == 0


def test_forecasts_are_refused(regress):
    path = write("data.csv", skewed().assign(t=range(400)))
    regress.ok(path, "y ~ t", "--time", "t", "--quantile", "0.9", "--save", "model.json")
    error = regress.refused("predict", "model.json", path, "--ahead", "2", status=2)
    assert "--ahead cannot be used with --quantile 0.9" in error


def test_a_table_has_a_column_for_each_quantile(regress):
    arguments = [write("data.csv", skewed()), "y ~ x", "--quantile", "0.5", "--quantile", "0.9"]
    text = regress(*arguments).out
    assert "Median" in text
    assert "Quantile 0.9" in text
    assert ",quantile," in regress(*arguments, "--format", "csv").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["y ~ x | g"], "Fixed effects cannot be used with --quantile 0.5"),
        (["y ~ 1 | x ~ z"], "Instrumental variables cannot"),
        (["y ~ x", "--cluster", "g"], "--cluster cannot"),
        (["y ~ x", "--se", "hc1"], "kernel standard errors"),
        (["y ~ x", "--family", "poisson"], "both choose the model"),
        (["y ~ x", "--collinear", "pinv"], "--collinear pinv cannot"),
        (["y ~ x", "--plot", "residuals:x"], "The plots for this model are"),
        (["y ~ x", "--report", "report.html"], "--report include them"),
        (["y ~ x", "--quantile", "95"], "Did you mean --quantile 0.95?"),
        (["y ~ x", "--quantile", "0"], "must be from 0.000001"),
        (["y ~ x", *["--quantile", "0.1"] * 100], "the limit is 100"),
        *[(["y ~ x", flag], f"{flag} cannot") for flag in ("--cv", "--select", "--explain")],
    ],
)
def test_refusals_come_before_the_data_is_read(regress, arguments, words):
    result = regress(write("broken.csv", 'y,x\n"1'), *arguments, "--quantile", "0.5")
    assert result.status == 2
    assert words in result.err


def test_too_many_coefficients_are_refused():
    with pytest.raises(regcli.DataError, match="at most 300"):
        fit(synthetic(rows=700).assign(id=np.arange(700) // 2), "y ~ C(id)")


def test_a_pasted_call_of_rq_gives_the_options(regress):
    result = regress(write("data.csv", skewed()), "rq(y ~ x, tau = c(0.1, 0.9), data = d)")
    assert "--quantile 0.1 --quantile 0.9" in result.err


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("quantile", [0.3, 0.5, 0.78])
def test_a_response_that_is_mostly_zero(monkeypatch, seed, quantile):
    monkeypatch.setattr(reduction, "_SMALLEST_SAMPLE", 100)
    monkeypatch.setattr(reduction, "_SAMPLE_FACTOR", 1)
    frame = skewed(seed, rows=6000)
    is_zero = np.random.default_rng(seed).random(len(frame)) < np.where(frame.d, 0.8, 0.4)
    frame["y"] = np.where(is_zero, 0, np.exp(frame.y.clip(-5, 5)))
    x = matrix("x + d", frame)
    least, _ = linear_program(x, frame.y, quantile)
    estimates = fit(frame, quantile=quantile).coefficients.estimate.to_numpy()
    close(loss(frame.y - x @ estimates, quantile), least)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_many_coefficients(is_discrete):
    frame = skewed(rows=1500).assign(level=np.arange(1500) % 37)
    if is_discrete:
        frame = frame.round()
    x = matrix("x + C(level)", frame)
    least, _ = linear_program(x, frame.y, 0.4)
    table = fit(frame, "y ~ C(level) + x", 0.4).coefficients
    close(loss(frame.y - x @ table.estimate.to_numpy(), 0.4), least)
